"""kacap's note in XMP of who wrote each text. It holds hashes, so it says nothing of a text that was edited."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from pyro_kacap.data.metadata.iptc import LONGEST_CAPTION, LONGEST_TITLE, cut
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Part

# Each holds "source hash".
_PROPERTIES: dict[Part, str] = {
    "description": "kacap:captionSource",
    "alt-text": "kacap:altTextSource",
    "title": "kacap:titleSource",
}
# Holds "part:source:hash" for each form of a text: whole, and as IPTC cuts it.
_COPIES = "kacap:copies"


class Mark(NamedTuple):
    part: str
    source: str
    digest: str


class Marks:
    def __init__(self, packet: Packet) -> None:
        noted = ((part, value.split()) for part, name in _PROPERTIES.items() for value in packet.values(name))
        self._latest = {part: Mark(part, *words) for part, words in noted if len(words) == 2}
        copies = (word.split(":") for value in packet.values(_COPIES) for word in value.split()[:100])
        self._copies = [Mark(*words) for words in copies if len(words) == 3]

    def has(self, part: Part) -> bool:
        return part in self._latest

    def made_agree(self, part: Part) -> bool:
        """The text went into EXIF and IPTC too, so another one there is newer. Early versions wrote only XMP."""
        return self._latest.get(part) in self._copies

    def is_of(self, part: Part, text: str, source: str) -> bool:
        return self.made_agree(part) and self._latest[part] == Mark(part, source, _digest(text))

    def source(self, part: Part, text: str) -> str | None:
        """Also of a text that another program copied from another part."""
        digest = _digest(text)
        found = [mark for mark in (*self._latest.values(), *self._copies) if mark.digest == digest]
        return min(found, key=lambda mark: mark.part != part).source if found else None

    def note(self, part: Part, text: str, source: str) -> None:
        self._latest.pop(part, None)
        self._copies = [mark for mark in self._copies if mark.part != part]
        if text:
            self._latest[part] = Mark(part, source, _digest(text))
            self.note_copies(part, [text, *short_forms(text)], source)

    def note_copies(self, part: Part, texts: Iterable[str], source: str) -> None:
        self._copies += [Mark(part, source, _digest(text)) for text in texts]

    def save(self, packet: Packet) -> None:
        for part, name in _PROPERTIES.items():
            packet.set_value(name, " ".join(self._latest[part][1:]) if part in self._latest else "")
        packet.set_value(_COPIES, " ".join(":".join(mark) for mark in dict.fromkeys(self._copies)))


def short_forms(text: str) -> list[str]:
    """As IPTC's limits leave it, counted in bytes or in letters."""
    forms = (form for limit in (LONGEST_CAPTION, LONGEST_TITLE) for form in (cut(text, limit), text[:limit].strip()))
    return [form for form in forms if form != text]


def _digest(text: str) -> str:
    words = text.split(maxsplit=20_000)  # more than any caption has
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
