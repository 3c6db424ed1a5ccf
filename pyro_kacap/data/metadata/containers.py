"""Where an image file keeps its XMP packet and its pixels. Nothing here decodes or re-encodes a picture.

The libraries that write metadata in place, Exiv2 and its bindings, are under the GPL, which would bind kacap's users.
"""

import hashlib
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pyro_kacap.data.discovery import TIFF
from pyro_kacap.errors import DataError

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_APP0, _APP1, _APP15, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xEF, 0xEE, 0xFE, 0xDA
_JPEG_XMP, _PNG_XMP, _TIFF_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"XML:com.adobe.xmp\0", 700
_LARGEST_SEGMENT, _LARGEST_PACKET = 65_535, 100_000_000
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"VP8 ", b"VP8L", b"ALPH", b"ANMF")


class Part(NamedTuple):
    """A JPEG's segment, or a PNG's or WebP's chunk."""

    kind: int | bytes
    start: int
    body: slice
    end: int


def picture_digest(path: Path) -> str | None:
    """Of a JPEG, PNG, WebP or TIFF without its metadata. None for any other file, or a damaged one."""
    digest = hashlib.sha256(b"picture")
    try:
        with path.open("rb") as file:
            for block in _pixel_blocks(file):
                digest.update(block)
    except Exception:  # it is reported when its pixels are read
        return None
    return digest.hexdigest()


def read_packet(path: Path) -> bytes | None:
    """Of a PNG or a TIFF. Pillow would decode all of the first to find it, and cannot open every one of the second."""
    with path.open("rb") as file:
        if TIFF.match(head := file.read(8)):
            import tifffile

            file.seek(0)
            with tifffile.TiffFile(file) as tiff:
                tag = tiff.pages.first.tags.get(_TIFF_XMP)
            return _read(file, slice(tag.valueoffset, tag.valueoffset + tag.valuebytecount)) if tag else None
        for part in _png_chunks(file) if head == _PNG else ():
            if part.kind == b"iTXt" and (body := _read(file, part.body)).startswith(_PNG_XMP):
                packed, text = body[len(_PNG_XMP)], body[len(_PNG_XMP) + 2 :].split(b"\0", 2)[2]
                return zlib.decompressobj().decompress(text, _LARGEST_PACKET) if packed else text
    return None


def write_with_packet(path: Path, packet: bytes, out: BinaryIO) -> None:
    """Copy the file to ``out``, with this as its XMP."""
    with path.open("rb") as file:
        head = file.read(8)
        if head.startswith(_JPEG):
            _splice(file, out, *_jpeg_change(file, packet, path))
        elif head == _PNG:
            _splice(file, out, *_png_change(file, packet))
        elif TIFF.match(head):
            _append_to_tiff(file, out, packet)
        else:
            raise DataError(f"{path} is no JPEG, PNG or TIFF, so nothing is embedded in it; export a sidecar for it.")


def _pixel_blocks(file: BinaryIO) -> Iterator[bytes]:
    head = file.read(12)
    if head.startswith(_JPEG):
        *tables, scan = _jpeg_segments(file)
        for part in tables:
            if part.kind == _ADOBE or not (part.kind == _COMMENT or _APP0 <= int(part.kind) <= _APP15):
                yield _read(file, part.body)
        # Programs keep or drop what follows the picture's end. A table between scans might hold that mark by chance.
        rest = _read(file, slice(scan.start, file.seek(0, io.SEEK_END)))
        yield rest[: rest.index(b"\xff\xd9")]
    elif head.startswith(_PNG) or (head[:4], head[8:]) == (b"RIFF", b"WEBP"):
        chunks = _png_chunks(file) if head.startswith(_PNG) else _webp_chunks(file)
        yield from (_read(file, part.body) for part in chunks if part.kind in _PIXEL_CHUNKS)
    else:
        import tifffile

        if not TIFF.match(head):
            raise ValueError("another format")
        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            page: Any
            for page in tiff.pages or [tiff.pages.first]:  # which fails if there is none
                yield repr((page.shape, str(page.dtype), int(page.photometric))).encode()
                yield b"" if page.colormap is None else page.colormap.tobytes()
                for start, size in zip(page.dataoffsets, page.databytecounts, strict=True):
                    yield from _blocks(file, start, start + size)


def _jpeg_segments(file: BinaryIO) -> Iterator[Part]:
    """Up to the first scan."""
    start, kind = 2, 0
    while kind != _SCAN:
        mark, kind, length = struct.unpack(">BBH", _read(file, slice(start, start + 4)))
        if mark != 0xFF or kind == 0xFF:  # padding
            start, kind = start + 1, 0
            continue
        yield Part(kind, start, slice(start + 4, start + 2 + length), start + 2 + length)
        start += 2 + length


def _png_chunks(file: BinaryIO) -> Iterator[Part]:
    start, kind = len(_PNG), b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", _read(file, slice(start, start + 8)))
        yield Part(kind, start, slice(start + 8, start + 8 + length), start + 12 + length)
        start += 12 + length


def _webp_chunks(file: BinaryIO) -> Iterator[Part]:
    start, size = 12, 8 + int.from_bytes(_read(file, slice(4, 8)), "little")
    while start < size:
        kind, length = struct.unpack("<4sI", _read(file, slice(start, start + 8)))
        yield Part(kind, start, slice(start + 8, start + 8 + length), start + 8 + length + length % 2)
        start += 8 + length + length % 2


def _jpeg_change(file: BinaryIO, packet: bytes, path: Path) -> tuple[bytes, int, list[Part]]:
    """A multi-picture index counts from its own place, so the packet must not grow after it."""
    if (length := 2 + len(_JPEG_XMP) + len(packet)) > _LARGEST_SEGMENT:
        raise DataError(f"{path} would have more XMP than the 64 kB that fit in a JPEG; export a sidecar for it.")
    segments = list(_jpeg_segments(file))
    old = [part for part in segments if part.kind == _APP1 and _read(file, part.body).startswith(_JPEG_XMP)]
    indexes = [
        part.start for part in segments if part.kind == _APP1 + 1 and _read(file, part.body).startswith(b"MPF\0")
    ]
    if old and indexes and old[-1].start > indexes[0]:
        raise DataError(f"{path} holds several pictures, which a new XMP would displace; export a sidecar for it.")
    place = next(part.start for part in segments if part in old or part.kind not in (_APP0, _APP1))
    return struct.pack(">BBH", 0xFF, _APP1, length) + _JPEG_XMP + packet, place, old


def _png_change(file: BinaryIO, packet: bytes) -> tuple[bytes, int, list[Part]]:
    chunks, typed = list(_png_chunks(file)), b"iTXt" + _PNG_XMP + b"\0" * 4 + packet
    old = [part for part in chunks if part.kind == b"iTXt" and _read(file, part.body).startswith(_PNG_XMP)]
    return struct.pack(">I", len(typed) - 4) + typed + struct.pack(">I", zlib.crc32(typed)), chunks[1].start, old


def _splice(file: BinaryIO, out: BinaryIO, new: bytes, place: int, old: list[Part]) -> None:
    """``place`` lies before all that is ``old``."""
    out.writelines([*_blocks(file, 0, place), new])
    for part in old:
        out.writelines(_blocks(file, place, part.start))
        place = part.end
    out.writelines(_blocks(file, place, file.seek(0, io.SEEK_END)))


def _append_to_tiff(file: BinaryIO, out: BinaryIO, packet: bytes) -> None:
    """The packet and a new first directory go to the end, so that every offset in the file stays true."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        form, first, old = tiff.tiff, tiff.pages.first.offset, tiff.pages.first.tags.get(_TIFF_XMP)
    (count,) = struct.unpack(form.tagnoformat, _read(file, slice(first, first := first + form.tagnosize)))
    table = _read(file, slice(first, first + count * form.tagsize + form.offsetsize))
    listed = (table[i : i + form.tagsize] for i in range(0, count * form.tagsize, form.tagsize))
    entries = {struct.unpack(f"{form.byteorder}H", entry[:2])[0]: entry for entry in listed}

    out.writelines(_blocks(file, 0, size := file.seek(0, io.SEEK_END)))
    start, packet = size + size % 2, packet + b" " * (len(packet) % 2)
    number = form.offsetformat[1:]
    entries[_TIFF_XMP] = struct.pack(f"{form.byteorder}HH{number}{number}", _TIFF_XMP, 1, len(packet), start)
    out.writelines([b"\0" * (size % 2), packet, struct.pack(form.tagnoformat, len(entries))])
    out.writelines([*(entries[tag] for tag in sorted(entries)), table[-form.offsetsize :]])
    out.seek(form.offsetsize)  # the header's pointer follows 4 bytes, or in a BigTIFF 8
    out.write(struct.pack(form.offsetformat, start + len(packet)))
    if old and old.valuebytecount > form.offsetsize:  # or a replaced description could still be read
        out.seek(old.valueoffset)
        out.write(b"\0" * old.valuebytecount)


def _read(file: BinaryIO, span: slice) -> bytes:
    return b"".join(_blocks(file, span.start, span.stop))


def _blocks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    while start < end:
        file.seek(start)
        if not (block := file.read(min(1 << 20, end - start))):
            raise EOFError("the file is cut short")
        start += len(block)
        yield block
