"""IPTC's older format (IIM), and the Photoshop resources that carry it and its digest."""

import hashlib
import struct
from collections.abc import Collection, Iterable

from pyro_kacap.data.metadata.limits import MAX_ITEMS, Allowance
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Part

Key = tuple[int, int]  # a record, and a field in it

LONGEST_CAPTION, LONGEST_TITLE, LONGEST_KEYWORD = 2_000, 64, 64  # bytes
_TEXTS = {"description": ((2, 120), LONGEST_CAPTION), "title": ((2, 5), LONGEST_TITLE)}
_KEYWORDS, _DATE, _ENCODING, _UTF8 = (2, 25), (2, 55), (1, 90), b"\x1b%G"
_VERSIONS, _BINARY = ((1, 0), (2, 0)), ((2, 0), (2, 125), (2, 200), (2, 201), (2, 202))
_IN_XMP = {
    **{5: "dc:title", 25: "dc:subject", 80: "dc:creator", 116: "dc:rights", 120: "dc:description"},
    **{40: "photoshop:Instructions", 85: "photoshop:AuthorsPosition", 90: "photoshop:City", 95: "photoshop:State"},
    **{101: "photoshop:Country", 103: "photoshop:TransmissionReference", 105: "photoshop:Headline"},
    **{110: "photoshop:Credit", 115: "photoshop:Source", 122: "photoshop:CaptionWriter"},
    **{92: "Iptc4xmpCore:Location", 100: "Iptc4xmpCore:CountryCode"},
}
_IPTC_RESOURCE, _DIGEST_RESOURCE = b"8BIM\x04\x04", b"8BIM\x04\x25"
# Windows-1252, with Latin-1 for the five bytes that it leaves out, so that no byte is lost.
_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)}


def decoded(data: bytes) -> str:
    """The mark for UTF-8 is often missing, so the Metadata Working Group has readers try it first."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data" and not data[: error.start].isascii():  # cut inside a letter
            return data[: error.start].decode()
        return data.decode("latin-1").translate(_WINDOWS)


def cut(text: str, limit: int) -> str:
    return text.encode()[:limit].decode(errors="ignore").strip()


class Iptc:
    def __init__(self, data: bytes, allowance: Allowance | None = None) -> None:
        self.changed, self._data, self._fields = False, data, list[tuple[Key, bytes]]()
        start, allowance = 0, allowance or Allowance(MAX_ITEMS)
        while data[start : start + 1] == b"\x1c" and start + 5 <= len(data):
            allowance.spend()
            record, number, length = struct.unpack_from(">BBH", data, start + 1)
            body = start + 5
            if length & 0x8000:  # the length is in that many further bytes
                body += length & 0x7FFF
                length = int.from_bytes(data[start + 5 : body])
            if body + length > len(data):
                break
            self._fields.append(((record, number), data[body : (start := body + length)]))
        self._end = start
        self._is_utf8 = (_ENCODING, _UTF8) in self._fields

    @property
    def keywords(self) -> list[str]:
        return self._values(_KEYWORDS)

    def change_keywords(self, add: Iterable[str], drop: Collection[str]) -> None:
        unwanted = {cut(word, LONGEST_KEYWORD) for word in drop}
        kept = [word for word in self.keywords if word not in unwanted]
        new = [word for word in dict.fromkeys(cut(word, LONGEST_KEYWORD) for word in add) if word not in kept]
        self._set(_KEYWORDS, kept + new)

    def texts(self, part: Part) -> list[str]:
        return self._values(_TEXTS[part][0]) if part in _TEXTS else []

    def says(self, part: Part, text: str) -> bool:
        return part not in _TEXTS or self.texts(part) == [cut(text, _TEXTS[part][1])] * bool(text)

    def set_text(self, part: Part, text: str) -> None:
        if part in _TEXTS:
            self._set(_TEXTS[part][0], [cut(text, _TEXTS[part][1])] * bool(text))

    def has_digest(self, digest: bytes) -> bool:
        """Programs differ on whether a TIFF's padding counts."""
        return digest in (_digest(self._data), _digest(self._data[: self._end]))

    def contradicts(self, packet: Packet) -> bool:
        """Some field has another value in XMP, and not only a longer one that did not fit here."""
        for number, name in _IN_XMP.items():
            ours, theirs = self._values((2, number)), packet.values(name)
            forms = {cut(text, limit) for text in theirs for limit in (32, 64, 128, 256, LONGEST_CAPTION)}
            is_longer_list = number == _KEYWORDS[1] and len(set(theirs)) > len(set(ours))
            if ours and theirs and (is_longer_list or not {*ours} <= {*theirs, *forms}):
                return True
        dates = zip(self._values(_DATE), packet.values("photoshop:DateCreated"), strict=False)
        return any(ours != theirs.replace("-", "")[:8] for ours, theirs in dates)

    def to_bytes(self, multiple: int = 1) -> bytes:
        if not self.changed:
            return self._data
        data = b"".join(_field(key, value) for key, value in self._fields) + self._data[self._end :].rstrip(b"\0")
        return data + bytes(-len(data) % multiple)

    def _values(self, key: Key) -> list[str]:
        texts = (self._decoded(value).strip("\0 \t\r\n") for found, value in self._fields if found == key)
        return [text for text in texts if text]

    def _decoded(self, value: bytes) -> str:
        is_cut = self._is_utf8 and len(value) in (LONGEST_TITLE, LONGEST_CAPTION) and value[:-3].isascii()
        return value.decode(errors="ignore") if is_cut else decoded(value)

    def _set(self, key: Key, texts: list[str]) -> None:
        if texts == self._values(key):
            return
        if not self._is_utf8:  # the mark holds for every field, so those in Latin-1 are converted
            self._fields = [
                (found, decoded(value).encode() if found[0] == 2 and found not in _BINARY else value)
                for found, value in self._fields
            ]
            for version in {*_VERSIONS} - {found for found, _ in self._fields}:
                self._replace(version, [b"\0\4"])
            self._replace(_ENCODING, [_UTF8])
        self._replace(key, [text.encode() for text in texts])
        self.changed = self._is_utf8 = True

    def _replace(self, key: Key, values: list[bytes]) -> None:
        others = [field for field in self._fields if field[0] != key]
        place = next((i for i, (found, _) in enumerate(others) if found > key), len(others))
        self._fields = [*others[:place], *((key, value) for value in values), *others[place:]]


class Resources:
    """Photoshop's. ``digest`` is of the IPTC as it was when a program last made XMP agree with it."""

    def __init__(self, data: bytes, allowance: Allowance | None = None) -> None:
        self._data, self._found = data, list[tuple[bytes, bytes]]()  # a head with its kind and name, and a body
        start, allowance = 0, allowance or Allowance(MAX_ITEMS)
        while start + 12 <= len(data) and data[start : start + 4].isalnum():
            allowance.spend()
            body = start + 12 + data[start + 6] // 2 * 2
            if (end := body + int.from_bytes(data[body - 4 : body])) > len(data):
                break
            self._found.append((data[start : body - 4], data[body:end]))
            start = end + (end - body) % 2
        self._rest = data[start:]
        self._iptc = {i: Iptc(body, allowance) for i, (head, body) in enumerate(self._found) if _is_iptc(head)}
        self.digest = next((body for head, body in self._found if head.startswith(_DIGEST_RESOURCE)), None)
        self.iptc, self._old_digest = list(self._iptc.values()), self.digest

    @property
    def changed(self) -> bool:
        return self.digest != self._old_digest or any(block.changed for block in self.iptc)

    def vouch_for(self, iptc: bytes) -> None:
        self.digest = _digest(iptc)

    def to_bytes(self) -> bytes:
        if not self.changed:
            return self._data
        found = [
            (head, self._iptc[i].to_bytes() if i in self._iptc else body) for i, (head, body) in enumerate(self._found)
        ]
        if self.digest:
            found = [each for each in found if not each[0].startswith(_DIGEST_RESOURCE)]
            found.append((_DIGEST_RESOURCE + b"\0\0", self.digest))
        return b"".join(head + len(body).to_bytes(4) + body + bytes(len(body) % 2) for head, body in found) + self._rest


def _is_iptc(head: bytes) -> bool:
    return head.startswith(_IPTC_RESOURCE)


def _field(key: Key, value: bytes) -> bytes:
    length = len(value).to_bytes(2) if len(value) < 0x8000 else b"\x80\x04" + len(value).to_bytes(4)
    return bytes([0x1C, *key]) + length + value


def _digest(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()
