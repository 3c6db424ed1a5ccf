"""A TIFF directory, as TIFF files and EXIF blocks have it. A change moves nothing else, so every offset stays true."""

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO

from pyro_kacap.data.metadata.limits import MAX_BLOCKS, MAX_BYTES, Allowance

BYTE, ASCII, LONG, UNDEFINED = 1, 2, 4, 7
_TYPE_SIZES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8}  # the others have 1


@dataclass(eq=False)
class Entry:
    tag: int
    type: int
    count: int
    field: bytes  # the value if it fits, or else its offset
    span: range = range(0)  # where the value lies, if not in the field
    value: bytes = b""  # once it is read or set
    changed: bool = False


class Directory:
    """The first of a stream, or the one at ``start``."""

    def __init__(self, stream: BinaryIO, start: int | None = None) -> None:
        self._stream, self._size = stream, stream.seek(0, io.SEEK_END)
        self._allowance = Allowance(min(MAX_BYTES, 4 * self._size))
        head = self._read(0, 4)
        self.order = {b"II": "<", b"MM": ">"}[head[:2]]
        self._offset, self._count = ("Q", "Q") if b"+" in head else ("I", "H")  # BigTIFF's are longer
        self._width = struct.calcsize(self._offset)
        self._layout = struct.Struct(f"{self.order}HH{self._offset}{self._width}s")
        start = self.number(self._read(self._width, self._width)) if start is None else start
        count = self.number(self._read(start, skip := struct.calcsize(self._count)))
        Allowance(65_535).spend(count)
        table = self._read(start + skip, count * self._layout.size + self._width)
        self._span, self._next = range(start, start + skip + len(table)), table[-self._width :]
        self._entries = [Entry(*fields) for fields in self._layout.iter_unpack(table[: -self._width])]
        self._removed: list[Entry] = []
        for entry in self._entries:
            if (length := _length(entry)) > self._width:
                entry.span = range(offset := self.number(entry.field), offset + length)

    @property
    def changed(self) -> bool:
        return bool(self._removed) or any(entry.changed for entry in self._entries)

    def number(self, data: bytes) -> int:
        return int.from_bytes(data, "little" if self.order == "<" else "big")

    def find(self, tag: int) -> list[Entry]:
        """With their values. A tag can occur twice. One that points outside the stream has no value."""
        found = [entry for entry in self._entries if entry.tag == tag]
        Allowance(MAX_BLOCKS).spend(len(found))
        for entry in found:
            if not (entry.value or entry.changed or entry.span.stop > self._size):
                span = entry.span
                entry.value = self._read(span.start, len(span)) if span else entry.field[: _length(entry)]
        return found

    def set(self, entry: Entry, value: bytes, kind: int) -> None:
        """An empty value removes the entry."""
        if not value:
            self._entries.remove(entry)
            self._removed.append(entry)
        elif value != entry.value:
            entry.value, entry.type, entry.changed = value, kind, True
            entry.count = len(value) // _TYPE_SIZES.get(kind, 1)

    def put(self, tag: int, value: bytes, kind: int) -> None:
        """As the only entry with this tag."""
        first, *others = self.find(tag) or [Entry(tag, kind, 0, b"")]
        if first not in self._entries:
            self._entries.insert(sum(entry.tag < tag for entry in self._entries), first)
        for other in others:
            self.set(other, b"", kind)
        self.set(first, value, first.type if first.type in (BYTE, UNDEFINED) else kind)

    def remove_grown(self) -> None:
        for entry in [entry for entry in self._entries if entry.changed and len(entry.value) > len(entry.span)]:
            self.set(entry, b"", entry.type)

    def apply(self, out: BinaryIO) -> None:
        """To a copy of the stream. Old values are wiped, or a replaced description could still be read."""
        if not self.changed:
            return
        changed = [entry for entry in self._entries if entry.changed]
        kept = [range(2 * self._width), self._span, *(entry.span for entry in self._entries if not entry.changed)]
        free = [entry.span for entry in (*changed, *self._removed) if entry.span.stop <= self._size]
        free = [span for span in free if span and not any(_overlap(span, other) for other in kept)]
        for span in free:
            _write(out, span.start, bytes(len(span)))

        start, length = self._span.start, len(self._table())
        if length > len(self._span):  # only a first directory gains entries
            start = _append(out, bytes(length))
            _write(out, self._width, struct.pack(self.order + self._offset, start))
        for entry in changed:
            entry.field = entry.value
            if len(entry.value) > self._width:
                entry.field = struct.pack(self.order + self._offset, _place(out, entry, free))
        _write(out, self._span.start, bytes(len(self._span)))
        _write(out, start, self._table())

    def _table(self) -> bytes:
        rows = (self._layout.pack(entry.tag, entry.type, entry.count, entry.field) for entry in self._entries)
        return struct.pack(self.order + self._count, len(self._entries)) + b"".join(rows) + self._next

    def _read(self, start: int, length: int) -> bytes:
        if start + length > self._size:
            raise EOFError("the file is cut short")
        self._allowance.spend(length)
        self._stream.seek(start)
        return self._stream.read(length)


def _place(out: BinaryIO, entry: Entry, free: list[range]) -> int:
    """Where the old value was, if there is room, so that a file does not grow with every export."""
    span = entry.span
    is_its_own = span in free and sum(_overlap(span, other) for other in free) == 1
    if is_its_own and (len(entry.value) <= len(span) or span.stop == out.seek(0, io.SEEK_END)):
        _write(out, span.start, entry.value)
        return span.start
    return _append(out, entry.value)


def _length(entry: Entry) -> int:
    return entry.count * _TYPE_SIZES.get(entry.type, 1)


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _write(out: BinaryIO, start: int, data: bytes) -> None:
    out.seek(start)
    out.write(data)


def _append(out: BinaryIO, data: bytes) -> int:
    """At an even offset, as TIFF demands."""
    end = out.seek(0, io.SEEK_END)
    out.write(bytes(end % 2) + data)
    return end + end % 2
