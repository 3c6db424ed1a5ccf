"""The texts in EXIF, or among a TIFF's tags. Only those that are there are changed."""

import io
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from pyro_kacap.data.metadata.boilerplate import is_programs_data
from pyro_kacap.data.metadata.iptc import decoded
from pyro_kacap.data.metadata.tiff import ASCII, BYTE, UNDEFINED, Directory, Entry
from pyro_kacap.data.records import Part

_DESCRIPTION, _MAKE, _MODEL, _SOFTWARE, _DETAILS, _USER_COMMENT = 270, 271, 272, 305, 34665, 37510
_WINDOWS_TITLE, _WINDOWS_COMMENT, _WINDOWS_KEYWORDS, _WINDOWS_SUBJECT = 40091, 40092, 40094, 40095
_TAGS = {"description": _DESCRIPTION, "title": _WINDOWS_TITLE}
_WINDOWS = (_WINDOWS_TITLE, _WINDOWS_COMMENT, _WINDOWS_KEYWORDS, _WINDOWS_SUBJECT)


class Exif:
    def __init__(self, stream: BinaryIO, holds_pixels: bool = False) -> None:
        """``holds_pixels``: it is a TIFF file, whose description may say how its pages make up the picture."""
        self.directory, self._details, self._holds_pixels = Directory(stream), None, holds_pixels
        for tag in (_DESCRIPTION, *_WINDOWS):  # now, while the stream is open
            self.directory.find(tag)
        self.makers = [_text(entry) for tag in (_MAKE, _MODEL, _SOFTWARE) for entry in self.directory.find(tag)]
        with suppress(EOFError, ValueError):  # the description does not depend on it
            for pointer in self.directory.find(_DETAILS)[:1]:
                (details := Directory(stream, self.directory.number(pointer.value))).find(_USER_COMMENT)
                self._details = details

    @property
    def changed(self) -> bool:
        return self.directory.changed or bool(self._details and self._details.changed)

    @property
    def keywords(self) -> list[str]:
        listed = (word for entry in self.directory.find(_WINDOWS_KEYWORDS) for word in _text(entry).split(";"))
        return [word.strip() for word in listed if word.strip()]

    def set_keywords(self, keywords: list[str]) -> None:
        if keywords != self.keywords:
            for entry in self.directory.find(_WINDOWS_KEYWORDS):
                self._set(entry, ";".join(keywords))

    def texts(self, part: Part) -> list[str]:
        return [text for text in map(_text, self._entries(part)) if text]

    def set_text(self, part: Part, text: str) -> None:
        for entry in self._entries(part):
            self._set(entry, text)

    def replace_comments(self, old: Collection[str], text: str) -> None:
        """Those that repeat a description."""
        for entry in (*self.directory.find(_WINDOWS_COMMENT), *self.directory.find(_WINDOWS_SUBJECT)):
            if _text(entry) in old:
                self._set(entry, text)
        if not self._details:
            return
        wide = "utf-16-le" if self._details.order == "<" else "utf-16-be"
        for entry in self._details.find(_USER_COMMENT):
            code, data = entry.value[:8], entry.value[8:]
            if (data.decode(wide, "replace") if code == b"UNICODE\0" else decoded(data)).strip("\0 \ufeff") in old:
                value = b"ASCII\0\0\0" + text.encode() if text.isascii() else b"UNICODE\0" + text.encode(wide)
                self._details.set(entry, value if text else b"", UNDEFINED)

    def apply(self, out: BinaryIO) -> None:
        for directory in filter(None, (self._details, self.directory)):
            directory.apply(out)

    def _entries(self, part: Part) -> list[Entry]:
        entries = self.directory.find(_TAGS[part]) if part in _TAGS else []
        return [entry for entry in entries if not (self._holds_pixels and is_programs_data(_text(entry)))]

    def _set(self, entry: Entry, text: str) -> None:
        """UTF-8 where EXIF says ASCII, as the Metadata Working Group asks."""
        encoding, kind = ("utf-16-le", BYTE) if entry.tag in _WINDOWS else ("utf-8", ASCII)
        self.directory.set(entry, f"{text}\0".encode(encoding) if text else b"", kind)


class ExifBlock(Exif):
    """As a JPEG, PNG, WebP or HEIF holds it."""

    def __init__(self, data: bytes) -> None:
        self._head = data[:6] if data.startswith(b"Exif\0") else b""
        self._data = data[len(self._head) :]
        super().__init__(io.BytesIO(self._data))

    def to_bytes(self, room: int | None = None) -> bytes:
        """If the new texts do not fit in ``room`` bytes, EXIF is left without them, and readers take XMP's."""
        self.apply(out := io.BytesIO(self._data))
        if room is not None and len(self._head) + len(out.getvalue()) > room:
            for directory in filter(None, (self._details, self.directory)):
                directory.remove_grown()
            self.apply(out := io.BytesIO(self._data))
        return self._head + out.getvalue()


def _text(entry: Entry) -> str:
    if entry.tag in _WINDOWS:
        return entry.value.decode("utf-16-le", "ignore").partition("\0")[0].strip()
    return decoded(entry.value.partition(b"\0")[0]).strip()
