"""Where a PNG keeps its metadata."""

import zlib
from typing import BinaryIO

from pyro_kacap.data.metadata.blocks import SIGNATURE, Blocks, Note
from pyro_kacap.data.metadata.containers import Edit, Piece, png_chunks, read_span, splice
from pyro_kacap.data.metadata.exif import ExifBlock
from pyro_kacap.data.metadata.iptc import Iptc, Resources, decoded
from pyro_kacap.data.metadata.limits import MAX_BYTES, Allowance, TooLarge
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Part

_XMP, _PROFILE, _XMP_IN_PROFILE = b"XML:com.adobe.xmp", b"raw profile type ", b"http://ns.adobe.com/xap/1.0/\0"
_PROFILES = tuple(_PROFILE + name for name in (b"exif", b"app1", b"iptc", b"8bim", b"xmp"))
_NOTES: dict[bytes, Part | None] = {
    b"description": "description",
    b"exif:imagedescription": "description",  # ImageMagick's copy
    b"title": "title",
    b"comment": None,
}
_LONGEST_KEYWORD = 80

Block = ExifBlock | Iptc | Resources | Note


class Png(Blocks):
    def read(self, file: BinaryIO) -> None:
        self._packets, self._others = list[Piece](), list[tuple[Piece, bytes, Block]]()
        self._unpacked, damaged = Allowance(3 * MAX_BYTES), False  # counts what is passed over too
        for piece in png_chunks(file):
            if piece.kind == b"IHDR":
                self._place = piece.end
            elif piece.kind == b"eXIf" and self._affords(len(piece.body)):
                if exif := self._add_exif(read_span(file, piece.body.start, piece.body.stop)):
                    self._others.append((piece, b"", exif))
            elif piece.kind in (b"tEXt", b"zTXt", b"iTXt"):
                try:
                    self._read_text(file, piece)
                except TooLarge:
                    raise
                except (zlib.error, ValueError, IndexError):  # the other chunks are still read
                    damaged = True
        if damaged:
            raise ValueError("a text chunk is damaged")

    def write(self, file: BinaryIO, out: BinaryIO, packet: Packet) -> None:
        edits = [Edit(self._place, self._place, _chunk(b"iTXt", _XMP + bytes(5) + packet.to_bytes()))]
        edits += [Edit(piece.start, piece.end, b"") for piece in self._packets]
        edits += [
            Edit(piece.start, piece.end, _written(name, each)) for piece, name, each in self._others if each.changed
        ]
        splice(file, out, edits)

    def loss(self, file: BinaryIO) -> str | None:
        return SIGNATURE if any(piece.kind == b"caBX" for piece in png_chunks(file)) else None

    def _read_text(self, file: BinaryIO, piece: Piece) -> None:
        start, stop = piece.body.start, piece.body.stop
        keyword = read_span(file, start, min(stop, start + _LONGEST_KEYWORD)).partition(b"\0")[0]
        if (name := keyword.lower()) not in (_XMP.lower(), *_PROFILES, *_NOTES) or not self._affords(stop - start):
            return
        data, language, is_packed = read_span(file, start + len(keyword) + 1, stop), b"", piece.kind == b"zTXt"
        if piece.kind == b"iTXt":
            is_packed, (language, _, data) = bool(data[0]), data[2:].split(b"\0", 2)
        if is_packed:
            packed = data[1:] if piece.kind == b"zTXt" else data
            data = zlib.decompressobj().decompress(packed, self._bytes.left + 1)
            self._unpacked.spend(len(data))
            if not self._affords(len(data)):
                return
        if name in _PROFILES:  # ImageMagick's form: a name, a length, and lines of hexadecimal digits
            data = bytes.fromhex(data.lstrip().split(b"\n", 2)[2].decode())

        block: Block | None = None
        if name.endswith(b"xmp") or data.startswith(_XMP_IN_PROFILE):
            self.xmp.append(data.removeprefix(_XMP_IN_PROFILE))
            self._packets.append(piece)
        elif name.endswith((b"exif", b"app1")):
            block = self._add_exif(data)
        elif name in _PROFILES:
            block = self._add_iptc(data) if data.startswith(b"\x1c") else self._add_resources(data)
        elif language.lower().partition(b"-")[0] in (b"", b"x", b"en"):  # a translation stays as it is
            self.notes.append(block := Note(_NOTES[name], decoded(data).strip()))
        if block:
            self._others.append((piece, keyword, block))


def _written(keyword: bytes, block: Block) -> bytes:
    if isinstance(block, Note):
        kind, head = (b"tEXt", bytes(1)) if block.text.isascii() else (b"iTXt", bytes(5))
        return _chunk(kind, keyword + head + block.text.encode()) if block.text else b""
    data = block.to_bytes()
    if not keyword:
        return _chunk(b"eXIf", data)
    digits = data.hex("\n", -36)
    profile = f"\n{keyword[len(_PROFILE) :].decode()}\n{len(data):8d}\n{digits}\n"
    return _chunk(b"zTXt", keyword + bytes(2) + zlib.compress(profile.encode()))


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
