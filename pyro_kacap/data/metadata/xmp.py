"""An XMP packet's properties. Whatever is not set is left as it is."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.dom.minidom import Attr, Document, Element, Node
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import escape, quoteattr

from defusedxml.expatbuilder import DefusedExpatBuilderNS

from pyro_kacap.data.metadata.limits import MAX_BLOCKS, MAX_BYTES, MAX_ITEMS, Allowance

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "expressionmedia": "http://ns.microsoft.com/expressionmedia/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "mwg-kw": "http://www.metadataworkinggroup.com/schemas/keywords/",
    "kacap": "urn:kacap:xmp:1.0/",
}
_PREFIXES = {namespace.rstrip("/"): prefix for prefix, namespace in NAMESPACES.items()}  # programs differ on the slash
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()
_OPENING, _CLOSING = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>', '<?xpacket end="w"?>'
EXTENSION = "xmpNote:HasExtendedXMP"


class InvalidXmp(ValueError):
    """It is no XML or no RDF, or it defines entities."""


class Property(NamedTuple):
    holder: Element  # an rdf:Description
    node: Element | Attr

    def remove(self) -> None:
        if isinstance(self.node, Attr):
            self.holder.removeAttribute(self.node.name)
        else:
            self.holder.removeChild(self.node)


class Packet:
    """Several packets of one file become one. Names are written with their usual prefix, as in ``dc:title``."""

    def __init__(self, packets: Sequence[bytes] = ()) -> None:
        Allowance(MAX_BYTES).spend(sum(map(len, packets)))
        Allowance(MAX_ITEMS).spend(sum(data.count(b"<") + data.count(b"=") for data in packets))
        (self._document, self._root), *others = [_parsed(data) for data in packets or [_EMPTY]]
        self._about = next((each.getAttributeNS(NAMESPACES["rdf"], "about") for each in elements(self._root)), "")
        self._is_merged = bool(others)
        self._ours: Element | None = None
        for _, root in others:
            for holder in elements(root):
                self._root.appendChild(self._standing_alone(holder, holder))
        self._index: dict[str, list[Property]] = {}
        for found in self._all():
            self._index.setdefault(name_of(found.node), []).append(found)

    def nodes(self, name: str) -> list[Element | Attr]:
        return [found.node for found in self._index.get(name, ())]

    def values(self, name: str) -> list[str]:
        """A list's items, or a plain value."""
        return [text for node in self.nodes(name) for text in _texts(node) if text]

    def texts(self, name: str) -> list[str]:
        """In the default language, else in English, else in the first. Each merged packet may have one."""
        return [text for text in map(_default_text, self.nodes(name)) if text]

    def set_text(self, name: str, text: str) -> None:
        """Other languages stay, unless they repeat the old text."""
        old, languages = self.texts(name), {"x-default": text}
        for item in (item for node in self.nodes(name) for item in _items(node) if text_of(item)):
            language = item.getAttribute("xml:lang") or "x-default"
            languages.setdefault(language, text if text_of(item) in old else text_of(item))
        self.remove(name)
        if any(languages.values()):
            alternatives = self._add(self._new(name), "rdf:Alt")
            for language in filter(languages.get, languages):
                self._add(alternatives, "rdf:li", languages[language]).setAttribute("xml:lang", language)

    def set_value(self, name: str, value: str) -> None:
        self.remove(name)
        if value:
            self._new(name, value)

    def add_items(self, name: str, items: Iterable[str]) -> None:
        present = self.values(name)
        if not (new := list(dict.fromkeys([*present, *items]))[len(set(present)) :]):
            return
        if not (listed := next(filter(None, map(_items, reversed(self.nodes(name)))), None)):
            self.remove(name)
            kind = "rdf:Seq" if name == "digiKam:TagsList" else "rdf:Bag"
            container, new, tag = self._add(self._new(name), kind), [*present, *new], "rdf:li"
        else:
            container, tag = _parent(listed[0]), listed[0].tagName
        for item in new:
            self._add(container, "rdf:li", item).tagName = tag

    def remove_items(self, name: str, unwanted: Collection[str]) -> None:
        if not any(value in unwanted for value in self.values(name)):
            return
        if all(value in unwanted for value in self.values(name)):
            self.remove(name)
        for item in [item for node in self.nodes(name) for item in _items(node) if text_of(item) in unwanted]:
            _parent(item).removeChild(item)

    def remove(self, name: str) -> None:
        for found in self._index.pop(name, ()):
            found.remove()

    def to_bytes(self) -> bytes:
        if self._is_merged:
            self._settle_repeats()
        used = {found.holder for found in self._all()}
        for holder in elements(self._root, "rdf:Description"):
            if holder not in used and holder is not self._ours:
                self._root.removeChild(holder)
        return f"{_OPENING}\n{_written(self._document.documentElement)}\n{_CLOSING}".encode()

    def split(self, room: int) -> tuple[bytes, bytes]:
        """A packet that fits in ``room`` bytes, and an extension with the largest properties, as a JPEG has them."""
        if (excess := len(whole := self.to_bytes()) - room) <= 0:
            return whole, b""
        document, root = _parsed(_EMPTY)
        for size, found in sorted(((_size(each.node), each) for each in self._all()), key=lambda pair: -pair[0]):
            if excess > -500:  # the extension's name needs room too
                root.appendChild(self._moved_out(found))
                excess -= size
        extension = _written(document.documentElement).encode()
        self.set_value(EXTENSION, extension_name(extension).decode())
        return self.to_bytes(), extension

    def _all(self) -> Iterator[Property]:
        """Those of the image itself. One that is nested describes a part, such as a face."""
        for holder in elements(self._root, "rdf:Description"):
            attributes = (each for each in holder.attributes.values() if each.prefix not in (None, "xmlns", "xml"))
            yield from (Property(holder, each) for each in attributes if not name_of(each).startswith("rdf:"))
            yield from (Property(holder, each) for each in elements(holder))

    def _settle_repeats(self) -> None:
        """XMP allows a property once. Lists are joined, and a second value is set aside under a name of ours."""
        self._is_merged, aside = False, []
        for name, (first, *others) in [(name, found) for name, found in self._index.items() if len(found) > 1]:
            Allowance(MAX_BLOCKS).spend(len(others))
            self._index[name] = [first]
            for other in others:
                items = _items(other.node)
                is_list = items and _items(first.node) and name_of(_parent(items[0])) != "rdf:Alt"
                if is_list and all(map(text_of, items)):
                    self.add_items(name, map(text_of, items))
                elif not (_plain(other.node) and _plain(other.node) == _plain(first.node)):
                    aside.append(self._moved_out(other))
                    continue
                other.remove()
        if aside:
            earlier = [item for node in self.nodes("kacap:setAside") for item in _items(node)]
            bag = _parent(earlier[0]) if earlier else self._add(self._new("kacap:setAside"), "rdf:Bag")
            for holder in aside:
                holder.removeAttribute("rdf:about")
                self._add(bag, "rdf:li").appendChild(holder)

    def _moved_out(self, found: Property) -> Element:
        """Into an rdf:Description of its own, which is in no document yet."""
        holder = self._standing_alone(self._description(), found.holder)
        found.remove()
        if isinstance(found.node, Attr):
            holder.setAttributeNS(found.node.namespaceURI, found.node.name, found.node.value)
        else:
            holder.appendChild(found.node)
        return holder

    def _standing_alone(self, holder: Element, place: Node | None) -> Element:
        """With the prefixes that are declared around ``place``."""
        while isinstance(place, Element):
            for name, value in place.attributes.items():
                if name.startswith("xmlns") and not holder.hasAttribute(name):
                    holder.setAttribute(name, value)
            place = place.parentNode
        if about := holder.getAttributeNodeNS(NAMESPACES["rdf"], "about"):
            about.value = self._about  # all must name the same thing
        return holder

    def _description(self) -> Element:
        holder = self._document.createElementNS(NAMESPACES["rdf"], "rdf:Description")
        holder.setAttribute("xmlns:rdf", NAMESPACES["rdf"])
        holder.setAttribute("rdf:about", self._about)
        return holder

    def _new(self, name: str, text: str = "") -> Element:
        """In an rdf:Description of our own, so that its prefixes cannot clash with another program's."""
        if self._ours is None:
            self._root.appendChild(holder := self._description())
            self._ours = holder
        prefix = name.partition(":")[0]
        self._ours.setAttribute(f"xmlns:{prefix}", NAMESPACES[prefix])
        self._index[name] = [Property(self._ours, element := self._add(self._ours, name, text))]
        return element

    def _add(self, parent: Element, name: str, text: str = "") -> Element:
        parent.appendChild(child := self._document.createElementNS(NAMESPACES[name.partition(":")[0]], name))
        if text:
            child.appendChild(self._document.createTextNode(text))
        return child


def extension_name(extension: bytes) -> bytes:
    return hashlib.md5(extension, usedforsecurity=False).hexdigest().upper().encode()


def name_of(node: Element | Attr) -> str:
    namespace = (node.namespaceURI or "").rstrip("/")
    return f"{_PREFIXES.get(namespace, namespace)}:{node.nodeName.rpartition(':')[2]}"


def elements(parent: Node, name: str | None = None) -> list[Element]:
    return [each for each in parent.childNodes if isinstance(each, Element) and name in (None, name_of(each))]


def text_of(node: Element | Attr) -> str:
    """Also of a value with qualifiers, which lies in an rdf:value."""
    if isinstance(node, Attr):
        return node.value.strip()
    inner = [value for each in (node, *elements(node, "rdf:Description")) for value in elements(each, "rdf:value")]
    texts = (each.nodeValue or "" for each in (inner[0] if inner else node).childNodes if _is_text(each))
    return "".join(texts).strip()


def _is_text(node: Node) -> bool:
    return node.nodeType in (Node.TEXT_NODE, Node.CDATA_SECTION_NODE)


def _items(node: Element | Attr) -> list[Element]:
    return [item for container in elements(node) for item in elements(container, "rdf:li")]


def _parent(element: Element) -> Element:
    assert isinstance(element.parentNode, Element)
    return element.parentNode


def _texts(node: Element | Attr) -> list[str]:
    return [text_of(item) for item in _items(node)] or [text_of(node)]


def _plain(node: Element | Attr) -> list[str]:
    """Empty for a structure."""
    return texts if all(texts := _texts(node)) else []


def _default_text(node: Element | Attr) -> str:
    def rank(item: Element) -> tuple[bool, bool]:
        language = item.getAttribute("xml:lang").lower()
        return language != "x-default", not language.startswith("en")

    return text_of(min(filter(text_of, _items(node)), key=rank, default=None) or node)


def _size(node: Element | Attr) -> int:
    return len((node.value if isinstance(node, Attr) else _written(node)).encode())


def _parsed(data: bytes) -> tuple[Document, Element]:
    # Some programs pad a packet with zeros. In UTF-16, the last character needs its own.
    text = data if b"\0" in data[:4] and data.strip(b"\0") else data.strip(b"\0 \t\r\n")
    builder = DefusedExpatBuilderNS(forbid_dtd=True)
    builder.getParser().buffer_size = len(text) + 1  # or a long text is joined line by line, in quadratic time
    try:
        document = builder.parseString(text or _EMPTY)
        if not (roots := document.getElementsByTagNameNS(NAMESPACES["rdf"], "RDF")):
            if document.documentElement.namespaceURI == "adobe:ns:meta/" and not elements(document.documentElement):
                return _parsed(_EMPTY)
            raise ValueError("no RDF")
    except (ExpatError, ValueError, LookupError, RecursionError) as error:
        raise InvalidXmp from error
    return document, roots[0]


def _written(node: Node | None) -> str:
    """minidom's own writer leaves a line break in an attribute bare, and readers then see a space."""
    if isinstance(node, Element):
        attributes = "".join(f" {name}={quoteattr(value)}" for name, value in node.attributes.items())
        content = "".join(map(_written, node.childNodes))
        return (
            f"<{node.tagName}{attributes}>{content}</{node.tagName}>" if content else f"<{node.tagName}{attributes}/>"
        )
    assert node
    return escape(node.nodeValue or "", {"\r": "&#13;"}) if _is_text(node) else node.toxml()
