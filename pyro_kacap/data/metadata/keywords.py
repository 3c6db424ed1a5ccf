"""Keywords as photo libraries keep them: a flat list, and hierarchies in several forms."""

import html
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from xml.dom.minidom import Attr, Element

from pyro_kacap.data.metadata.limits import MAX_ITEMS, Allowance
from pyro_kacap.data.metadata.xmp import Packet, elements, name_of, text_of

Branch = tuple[str, ...]  # from the top of a hierarchy down to a keyword

FLAT, _LIGHTROOM, _DIGIKAM = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
_SEPARATORS = {
    **dict.fromkeys((_LIGHTROOM, "mediapro:CatalogSets", "expressionmedia:CatalogSets", "acdsee:keywords"), "|"),
    **dict.fromkeys((_DIGIKAM, "MicrosoftPhoto:LastKeywordXMP", "MicrosoftPhoto:LastKeywordIPTC"), "/"),
}
_DEEPEST = 20
_MODELS = "kacap"  # the branch of the model's keywords
_PROGRAMS_BRANCHES = (_MODELS, "darktable", "_Digikam_Internal_Tags_")
_UNNAMED_FACES = {("People", name) for name in ("Unknown", "Unconfirmed", "Ignored")}
# digiKam's labels, where their branch was lost, and the machine tags of geotaggers and Flickr.
_BOOKKEEPING = re.compile(
    r"(Color|Pick) Label \w+|Scanned for Faces|(Original|Intermediate|Current) Version|_Digikam_\w+"
    r"|geotagged|\w{1,30}:\w{1,30}=.*"
)
_DARKTABLES_OWN = re.compile(r"darktable|changed|exported|printed|format|local-copy|jpe?g|png|tiff?|dng|cr[23]|nef|arw")


class Keywords:
    """``flat`` is the flat list that counts, which may be IPTC's."""

    def __init__(self, packet: Packet, flat: Sequence[str]) -> None:
        self._packet, self.flat = packet, list(flat)
        Allowance(MAX_ITEMS).spend(sum(item.count("|") for item in flat))
        listed, branches = set(flat), dict[str, Branch]()  # by how they are written with slashes
        self._nested = [*_categories(packet), *_structures(packet)]
        for branch in self._nested:
            branches.setdefault("/".join(branch), branch)
        for name, separator in _SEPARATORS.items():
            for item in packet.values(name):
                branch = _split(item, "|") if separator == "|" else _split_at_slashes(item, listed, name)
                branches.setdefault(item if separator == "/" else "/".join(branch), branch)
        self.persons = _persons([branches.get(item) or _split(item, "|") for item in flat], list(branches.values()))
        self.models = tuple(branch[1] for branch in branches.values() if len(branch) == 2 and branch[0] == _MODELS)

    def for_model(self, words: Sequence[str]) -> list[str]:
        """Without any that the file has for another reason, since it would come to look like the model's."""
        taken = {word.lower() for word in (*self.persons, *(word for word in self.flat if word not in self.models))}
        return [word for word in words if word.lower() not in taken and "|" not in word]

    def set_models(self, words: Sequence[str]) -> tuple[list[str], set[str]]:
        """Returns what the flat list gained and lost."""
        words, packet = self.for_model(words), self._packet
        gone = {*self.models} - {*words}
        if words and not packet.values(_LIGHTROOM):  # a library that finds a hierarchy reads no other list
            packet.add_items(_LIGHTROOM, self.persons)
        packet.add_items(FLAT, [*self.flat, *words])
        packet.remove_items(FLAT, dropped := gone - {*self.persons})
        for name, separator in _SEPARATORS.items():
            if name == _LIGHTROOM or (packet.values(name) and not name.endswith("CatalogSets")):
                packet.add_items(name, [_MODELS + separator + word for word in words if separator not in word])
            packet.remove_items(name, {_MODELS + separator + word for word in gone})
        return words, dropped

    def change(self, add: Sequence[str], drop: Collection[str]) -> None:
        """In every list that the packet has, since each library reads its own first. No hierarchy loses a branch."""
        if add and not self._packet.values(FLAT):  # or a reader would miss those in IPTC
            self._packet.add_items(FLAT, self.flat)
        self._packet.add_items(FLAT, add)
        for name, separator in _SEPARATORS.items():
            if self._packet.values(name) and not name.endswith("CatalogSets"):  # which may be albums
                self._packet.add_items(name, [word for word in add if separator not in word])
        for name in (FLAT, *_SEPARATORS, "lr:weightedFlatSubject"):
            self._packet.remove_items(name, drop)

    def copy_to(self, packet: Packet) -> None:
        packet.add_items(FLAT, self.flat)
        for name in _SEPARATORS:
            packet.add_items(name, self._packet.values(name))
        packet.add_items(_LIGHTROOM, ["|".join(branch) for branch in self._nested])


def _persons(flat: list[Branch], hierarchy: list[Branch]) -> tuple[str, ...]:
    """Libraries repeat every level of a hierarchy in the flat list, where only the last one names a thing."""
    branches = [branch for branch in (*hierarchy, *(each for each in flat if len(each) > 1)) if branch]
    named = [branch[-1] for branch in branches if not _is_bookkeeping(branch)]
    unwanted = {level for branch in branches for level in branch} - {*named}
    words = [branch[-1] for branch in flat if branch]
    if "darktable" in words and not branches and {"exported", "changed", "format"} & {*words}:
        unwanted |= set(filter(_DARKTABLES_OWN.fullmatch, words))
    wanted = (word for word in dict.fromkeys([*words, *named]) if word not in unwanted)
    return tuple(word for word in wanted if not _BOOKKEEPING.fullmatch(word))


def _is_bookkeeping(branch: Branch) -> bool:
    return (len(branch) > 1 and branch[0] in _PROGRAMS_BRANCHES) or branch in _UNNAMED_FACES


def _split(item: str, separator: str) -> Branch:
    return tuple(level.strip() for level in item.rsplit(separator, _DEEPEST) if level.strip())


def _split_at_slashes(item: str, flat: Collection[str], name: str) -> Branch:
    """The flat list shows that "AC/DC" is one keyword, unless it is Windows', which has whole branches there."""
    levels = _split(item, "/")
    for start in range(name != _DIGIKAM, len(levels)):
        if (last := "/".join(levels[start:])) in flat:
            return (*levels[:start], last)
    return levels


def _categories(packet: Packet) -> Iterator[Branch]:
    """ACDSee's, which are XML inside a text."""
    for text in packet.values("acdsee:categories"):
        Allowance(MAX_ITEMS).spend(text.count("<"))
        above: list[str] = []
        for tag in re.finditer(r"</Category>|<Category\b([^<>]*)>([^<]*)", text):
            if tag[1] is None:
                del above[-1:]
            else:
                above.append(html.unescape(tag[2]).strip())
                if '"1"' in tag[1] and above[-1]:
                    yield tuple(above[-_DEEPEST:])


def _structures(packet: Packet) -> Iterator[Branch]:
    """The Metadata Working Group's. A keyword with no children applies, unless it says otherwise."""
    for node in packet.nodes("mwg-kw:Keywords"):
        yield from _below(_fields(node).get("mwg-kw:Hierarchy"), ())


def _below(listed: Element | Attr | None, above: Branch) -> Iterable[Branch]:
    if not isinstance(listed, Element) or len(above) > _DEEPEST:
        return
    for fields in (_fields(item) for bag in elements(listed) for item in elements(bag, "rdf:li")):
        if word := fields.get("mwg-kw:Keyword"):
            children, applied = fields.get("mwg-kw:Children"), fields.get("mwg-kw:Applied")
            if text_of(applied).lower() == "true" if applied else not children:
                yield (*above, text_of(word))
            yield from _below(children, (*above, text_of(word)))


def _fields(node: Element | Attr) -> dict[str, Element | Attr]:
    """Of a structure, in any of RDF's ways to write one."""
    holders = [node, *elements(node, "rdf:Description")] if isinstance(node, Element) else []
    fields = (field for each in holders for field in (*each.attributes.values(), *each.childNodes))
    return {name_of(field): field for field in fields if isinstance(field, Element | Attr)}
