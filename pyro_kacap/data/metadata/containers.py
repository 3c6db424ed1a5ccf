"""The pieces of an image file, and which of them are its pixels. Nothing here decodes or re-encodes a picture."""

import hashlib
import io
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pyro_kacap.data.discovery import TIFF
from pyro_kacap.data.metadata.limits import MAX_ITEMS, TooLarge

JPEG, PNG, WEBP = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", re.compile(rb"RIFF....WEBP", re.DOTALL)
APP0, APP1, COMMENT, _APP15, _ADOBE, _SCAN = 0xE0, 0xE1, 0xFE, 0xEF, 0xEE, 0xDA
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"VP8 ", b"VP8L", b"ALPH", b"ANMF")
_MAX_CHUNKS = 500_000  # 4 GB, in chunks of the usual size


class Piece(NamedTuple):
    """A JPEG's segment, or a PNG's or WebP's chunk."""

    kind: int | bytes
    start: int
    body: range
    end: int


class Edit(NamedTuple):
    """Bytes that take the place of those from ``start`` to ``end``."""

    start: int
    end: int
    new: bytes

    @property
    def growth(self) -> int:
        return len(self.new) - (self.end - self.start)


def picture_digest(path: Path) -> str | None:
    """Of a JPEG, PNG, WebP or TIFF without its metadata. None for any other file, or a damaged one."""
    try:
        with path.open("rb") as file:
            return stream_digest(file, path.name)
    except Exception:  # it is reported when its pixels are read
        return None


def stream_digest(file: BinaryIO, name: str) -> str:
    digest = hashlib.sha256(b"picture")
    for block in _pixel_blocks(file, name):
        digest.update(block)
    return digest.hexdigest()


def jpeg_segments(file: BinaryIO) -> Iterator[Piece]:
    """Up to the first scan."""
    start = 2
    for _ in range(MAX_ITEMS):
        mark, kind, length = struct.unpack(">BBH", read_span(file, start, start + 4))
        if mark != 0xFF or kind == 0xFF:  # padding
            start += 1
            continue
        yield Piece(kind, start, range(start + 4, start + 2 + length), start + 2 + length)
        if kind == _SCAN:
            return
        start += 2 + length
    raise TooLarge


def png_chunks(file: BinaryIO) -> Iterator[Piece]:
    start = len(PNG)
    for _ in range(_MAX_CHUNKS):
        length, kind = struct.unpack(">I4s", read_span(file, start, start + 8))
        yield Piece(kind, start, range(start + 8, start + 8 + length), start + 12 + length)
        if kind == b"IEND":
            return
        start += 12 + length
    raise TooLarge


def webp_chunks(file: BinaryIO) -> Iterator[Piece]:
    start, size = 12, 8 + int.from_bytes(read_span(file, 4, 8), "little")
    for _ in range(_MAX_CHUNKS):
        if start >= size:
            return
        kind, length = struct.unpack("<4sI", read_span(file, start, start + 8))
        yield Piece(kind, start, range(start + 8, start + 8 + length), start + 8 + length + length % 2)
        start += 8 + length + length % 2
    raise TooLarge


def splice(file: BinaryIO, out: BinaryIO, edits: Iterable[Edit]) -> None:
    """Copy the file, with edits that do not overlap."""
    place = 0
    for edit in sorted(edits):
        out.writelines(_blocks(file, place, edit.start))
        out.write(edit.new)
        place = edit.end
    out.writelines(_blocks(file, place, file.seek(0, io.SEEK_END)))


def read_span(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    if len(data := file.read(max(0, end - start))) < end - start:
        raise EOFError("the file is cut short")
    return data


def _pixel_blocks(file: BinaryIO, name: str) -> Iterator[bytes]:
    file.seek(0)
    head = file.read(12)
    if head.startswith(JPEG):
        *tables, scan = jpeg_segments(file)
        for piece in tables:
            if piece.kind == _ADOBE or not (piece.kind == COMMENT or APP0 <= int(piece.kind) <= _APP15):
                yield read_span(file, piece.body.start, piece.body.stop)
        # Programs keep or drop what follows the picture's end. A table between scans might hold that mark by chance.
        rest = read_span(file, scan.start, file.seek(0, io.SEEK_END))
        yield rest[: rest.index(b"\xff\xd9")]
    elif head.startswith(PNG) or WEBP.match(head):
        for piece in png_chunks(file) if head.startswith(PNG) else webp_chunks(file):
            if piece.kind in _PIXEL_CHUNKS:
                yield from _blocks(file, piece.body.start, piece.body.stop)
    else:
        import tifffile

        if not TIFF.match(head):
            raise ValueError("another format")
        file.seek(0)
        with tifffile.TiffFile(file, name=name) as tiff:
            page: Any
            for page in tiff.pages or [tiff.pages.first]:  # which fails if there is none
                yield repr((page.shape, str(page.dtype), int(page.photometric))).encode()
                yield b"" if page.colormap is None else page.colormap.tobytes()
                for start, size in zip(page.dataoffsets, page.databytecounts, strict=True):
                    yield from _blocks(file, start, start + size)


def _blocks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    return (read_span(file, place, min(end, place + (1 << 20))) for place in range(start, end, 1 << 20))
