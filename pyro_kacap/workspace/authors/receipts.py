"""The hidden file beside exported texts and tables, by which any workspace knows the model's captions in them.

It holds hashes alone. Lines are only ever added, so exports can run side by side.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.text import folded, read_bytes
from pyro_kacap.errors import DataError
from pyro_kacap.workspace.storage.ledger import fingerprint

NAME, FORMAT_VERSION = ".kacap-receipt", 1
_HEADER = f"kacap receipt {FORMAT_VERSION}: tells the model's captions in this folder from people's. Keep it with them."
_LINE = re.compile(
    rb"^(\w{16}) (\w{12}) (\w{12}) (text|metadata|catalogue|table) (model|reviewed|framed)\r?$", re.MULTILINE
)
_MOST_BYTES = 50_000_000


class Entry(NamedTuple):
    """An image is known by its pixels and by its name, since people rename images and also resize them."""

    text: str
    pixels: str
    name: str
    kind: str  # of the file that the text went into
    state: str = "model"  # "reviewed" once a person has accepted it; "framed" for a person's with a trigger

    @classmethod
    def of(cls, text: str, image: Path, digest: str, kind: str, state: str = "model") -> "Entry":
        return cls(fingerprint(text)[:16], digest[:12], fingerprint(folded(image.stem))[:12], kind, state)

    @classmethod
    def of_table(cls, table: Path) -> "Entry":
        """That the table of this name is the one which the other entries speak of."""
        return cls.of(table.name, table, "0" * 12, "table")


class Receipt:
    """Of one folder."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / NAME
        self._states, self._texts, self._in_tables = dict[str, str](), set[str](), set[str]()
        data = read_bytes(self._file, _MOST_BYTES) if self._file.is_file() else b""
        if (header := re.match(rb"kacap receipt (\d{1,9})", data)) and int(header[1]) > FORMAT_VERSION:
            raise DataError(f"{self._file} is in a newer format than this kacap reads; upgrade kacap.")
        for line in _LINE.finditer(data):
            self._take(Entry(*map(bytes.decode, line.groups())))

    def state(self, entry: Entry) -> str | None:
        return next(filter(None, map(self._states.get, _keys(entry))), None)

    def has(self, text: str) -> bool:
        """For any image."""
        return fingerprint(text)[:16] in self._texts

    def has_table(self, table: Path) -> bool:
        return self.state(Entry.of_table(table)) is not None

    def has_row(self, entry: Entry) -> bool:
        """Whether a table here was given any caption of the model's for the image."""
        return entry.pixels in self._in_tables

    def add(self, entries: Iterable[Entry]) -> None:
        """Before the texts are written, so that a kill leaves none unrecognised."""
        if new := [e for e in dict.fromkeys(entries) if any(self._states.get(key) != e.state for key in _keys(e))]:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab", buffering=0) as file:
                # The leading line break ends a line that a kill cut short.
                lines = ["" if file.tell() else _HEADER, *(" ".join(entry) for entry in new), ""]
                if file.write(data := "\n".join(lines).encode()) < len(data):
                    raise DataError(f"{self._file} cannot be written whole; check the disk's free space.")
                os.fsync(file.fileno())
            for entry in new:
                self._take(entry)

    def _take(self, entry: Entry) -> None:
        self._states |= dict.fromkeys(_keys(entry), entry.state)
        self._texts.add(entry.text)
        if entry.kind == "table":
            self._in_tables.add(entry.pixels)


class Receipts:
    """Each folder's is read once, and again when it has grown."""

    def __init__(self) -> None:
        self._read = lru_cache(maxsize=16)(lambda folder, size: Receipt(folder))
        self._written: dict[Path, Receipt] = {}

    def beside(self, file: Path) -> Receipt:
        if file.parent in self._written:
            return self._written[file.parent]
        return self._read(file.parent, receipt.stat().st_size if (receipt := file.with_name(NAME)).is_file() else 0)

    def add(self, file: Path, entries: Iterable[Entry]) -> None:
        self._written = {file.parent: self.beside(file)}
        self._written[file.parent].add(entries)


def _keys(entry: Entry) -> tuple[str, str]:
    return entry.text + entry.pixels + entry.kind, entry.text + entry.name + entry.kind
