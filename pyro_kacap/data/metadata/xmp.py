"""An XMP packet: its description and keywords, and a note of who wrote the description. All else is left as it is."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.dom.minidom import Element, Node
from xml.parsers.expat import ExpatError

from defusedxml import minidom

from pyro_kacap.data.writers import NOT_XML
from pyro_kacap.errors import DataError

_RDF, _DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
_OURS, _XMLNS = "urn:kacap:xmp:1.0/", "http://www.w3.org/2000/xmlns/"
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()
_OPENING, _CLOSING = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>', '<?xpacket end="w"?>'


class Packet:
    def __init__(self, data: bytes | None, path: Path) -> None:
        try:
            # Some programs pad a packet with zeros. In UTF-16, the last character needs its own.
            text = data if data and b"\0" in data[:4] else (data or b"").strip(b"\0 \t\r\n")
            self._document = minidom.parseString(text or _EMPTY, forbid_dtd=True)
            self._root = self._document.getElementsByTagNameNS(_RDF, "RDF")[0]
        except (ExpatError, ValueError, LookupError, RecursionError) as error:
            raise DataError(f"The XMP of {path} is not valid, or defines entities; write it again.") from error

    @property
    def description(self) -> str:
        """In the default language, else in English, else in the first."""
        item = self._default_item()
        return _text(item) if item else self._simple(_DC, "description")

    @property
    def keywords(self) -> list[str]:
        return [text for text in map(_text, self._items("subject")) if text] or [
            *filter(None, [self._simple(_DC, "subject")])
        ]

    @property
    def source(self) -> str | None:
        """Whose the description was when kacap wrote it; None if kacap did not, or if it was edited since."""
        source, _, digest = self._simple(_OURS, "captionSource").partition(" ")
        return source if digest == _digest(self.description) else None

    @property
    def edited(self) -> bool:
        return self.source is None and bool(self._simple(_OURS, "captionSource"))

    def with_caption(self, caption: str, keywords: Iterable[str], source: str) -> bytes:
        """Keywords are added to those that it has, and the description in other languages stays."""
        old, caption = self.description, NOT_XML.sub(" ", caption).strip()
        texts = {"x-default": caption}
        for item in self._items("description"):
            texts.setdefault(
                item.getAttribute("xml:lang") or "x-default", caption if _text(item) == old else _text(item)
            )
        subjects = {keyword.casefold(): keyword for keyword in self.keywords}
        for keyword in keywords:
            subjects.setdefault(keyword.casefold(), NOT_XML.sub(" ", keyword))

        about = next((each.getAttributeNS(_RDF, "about") for each in self._descriptions()), "")
        for name in ((_DC, "description"), (_DC, "subject"), (_OURS, "captionSource")):
            self._remove(*name)
        # In a description of its own, so that its prefixes cannot clash with another program's.
        holder = self._add(self._root, _RDF, "rdf:Description")
        for prefix, namespace in {"rdf": _RDF, "dc": _DC, "kacap": _OURS}.items():
            holder.setAttribute(f"xmlns:{prefix}", namespace)
        holder.setAttribute("rdf:about", about)
        languages = self._add(self._add(holder, _DC, "dc:description"), _RDF, "rdf:Alt")
        for language, text in texts.items():
            self._add(languages, _RDF, "rdf:li", text).setAttribute("xml:lang", language)
        if subjects:
            bag = self._add(self._add(holder, _DC, "dc:subject"), _RDF, "rdf:Bag")
            for subject in subjects.values():
                self._add(bag, _RDF, "rdf:li", subject)
        self._add(holder, _OURS, "kacap:captionSource", f"{source} {_digest(caption)}")
        assert self._document.documentElement
        return f"{_OPENING}\n{self._document.documentElement.toxml()}\n{_CLOSING}".encode()

    def _descriptions(self) -> list[Element]:
        """Those of the image itself. One that is nested describes a part, such as a face."""
        return list(_children(self._root, _RDF, "Description"))

    def _properties(self, namespace: str, name: str) -> list[Element]:
        return [found for each in self._descriptions() for found in _children(each, namespace, name)]

    def _items(self, name: str) -> list[Element]:
        lists = (each for found in self._properties(_DC, name) for each in found.childNodes)
        return [item for each in lists for item in _children(each, _RDF, "li")]

    def _default_item(self) -> Element | None:
        def rank(item: Element) -> tuple[bool, bool]:
            language = item.getAttribute("xml:lang").lower()
            return language != "x-default", not language.startswith("en")

        return min(filter(_text, self._items("description")), key=rank, default=None)

    def _simple(self, namespace: str, name: str) -> str:
        """A plain value is an element or an attribute."""
        attributes = (each.getAttributeNS(namespace, name).strip() for each in self._descriptions())
        return next(filter(None, [*map(_text, self._properties(namespace, name)), *attributes]), "")

    def _remove(self, namespace: str, name: str) -> None:
        for holder in self._descriptions():
            for found in list(_children(holder, namespace, name)):
                holder.removeChild(found)
            if holder.hasAttributeNS(namespace, name):
                holder.removeAttributeNS(namespace, name)
            attributes = holder.attributes.values()
            if not any(isinstance(child, Element) for child in holder.childNodes) and all(
                each.namespaceURI in (_RDF, _XMLNS) for each in attributes
            ):
                self._root.removeChild(holder)

    def _add(self, parent: Element, namespace: str, name: str, text: str = "") -> Element:
        parent.appendChild(child := self._document.createElementNS(namespace, name))
        if text:
            child.appendChild(self._document.createTextNode(text))
        return child


def _children(parent: Node, namespace: str, name: str) -> Iterator[Element]:
    elements = (child for child in parent.childNodes if isinstance(child, Element))
    return (child for child in elements if (child.namespaceURI, child.localName) == (namespace, name))


def _text(element: Element) -> str:
    kinds = Node.TEXT_NODE, Node.CDATA_SECTION_NODE
    return "".join(child.nodeValue or "" for child in element.childNodes if child.nodeType in kinds).strip()


def _digest(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
