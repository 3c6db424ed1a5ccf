"""Where a JPEG keeps its metadata."""

import io
import struct
from typing import BinaryIO

from pyro_kacap.data.metadata.blocks import SIGNATURE, Blocks, CannotHold, Note
from pyro_kacap.data.metadata.containers import APP0, APP1, COMMENT, Edit, Piece, jpeg_segments, read_span, splice
from pyro_kacap.data.metadata.iptc import decoded
from pyro_kacap.data.metadata.limits import MAX_BYTES
from pyro_kacap.data.metadata.tiff import Directory
from pyro_kacap.data.metadata.xmp import EXTENSION, NAMESPACES, Packet, extension_name

_APP2, _APP11, _APP13, _ROOM = 0xE2, 0xEB, 0xED, 65_533  # bytes in a segment
_XMP, _EXTENDED = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXIF, _PHOTOSHOP, _PICTURES = b"Exif\0", b"Photoshop 3.0\0", b"MPF\0"
_KINDS = ((APP1, _XMP), (APP1, _EXTENDED), (APP1, _EXIF), (_APP13, _PHOTOSHOP), (_APP2, _PICTURES), (COMMENT, b""))
_NAME, _EXTENSION_HEAD = 32, 40  # bytes: an extension's name, then its whole length and this piece's offset
_PICTURE_LIST = 0xB002
_LARGEST_OLD_PHOTO = 50_000_000  # bytes


class Jpeg(Blocks):
    def read(self, file: BinaryIO) -> None:
        self._found: dict[bytes, list[Piece]] = {head: [] for _, head in _KINDS}
        self._place, self._merged = 0, list[Piece]()
        for piece in jpeg_segments(file):
            start = read_span(file, piece.body.start, min(piece.body.stop, piece.body.start + len(_EXTENDED)))
            for kind, head in _KINDS:
                if piece.kind == kind and start.startswith(head):
                    self._found[head].append(piece)
            if not self._place and (piece.kind not in (APP0, APP1) or start.startswith((_XMP, _EXTENDED))):
                self._place = piece.start

        def bodies(head: bytes, skip: int) -> list[tuple[Piece, bytes]]:
            pieces = [piece for piece in self._found[head] if self._affords(len(piece.body))]
            return [(piece, read_span(file, piece.body.start + skip, piece.body.stop)) for piece in pieces]

        self._exifs = [(piece, self._add_exif(data)) for piece, data in bodies(_EXIF, 0)]
        if resources := bodies(_PHOTOSHOP, len(_PHOTOSHOP)):  # long ones run on over several segments
            self._add_resources(b"".join(data for _, data in resources))
        self.xmp = [data for _, data in bodies(_XMP, len(_XMP))]
        self.notes = [Note(None, decoded(data).strip("\0 \r\n")) for _, data in bodies(b"", 0)]
        self._read_extension(file)

    def write(self, file: BinaryIO, out: BinaryIO, packet: Packet) -> None:
        edits = [Edit(self._place, self._place, self._xmp_segments(packet))]
        edits += [Edit(piece.start, piece.end, b"") for piece in (*self._found[_XMP], *self._merged)]
        for piece, exif in self._exifs:
            if exif and exif.changed:
                edits.append(Edit(piece.start, piece.end, _segment(APP1, exif.to_bytes(_ROOM))))
        if self.resources and self.resources[0].changed:
            data, room = self.resources[0].to_bytes(), _ROOM - len(_PHOTOSHOP)
            new = b"".join(_segment(_APP13, _PHOTOSHOP + data[i : i + room]) for i in range(0, len(data), room))
            edits += [
                Edit(piece.start, piece.end, b"" if i else new) for i, piece in enumerate(self._found[_PHOTOSHOP])
            ]
        for piece, note in zip(self._found[b""], self.notes, strict=True):
            if note.changed:
                edits.append(Edit(piece.start, piece.end, _segment(COMMENT, note.text.encode()) * bool(note.text)))
        edits += [edit for piece in self._found[_PICTURES] for edit in _corrected_pictures(file, piece, edits)]
        splice(file, out, edits)

    def loss(self, file: BinaryIO) -> str | None:
        *heads, scan = jpeg_segments(file)
        boxes = (piece.body for piece in heads if piece.kind == _APP11)
        if any(b"c2pa" in read_span(file, body.start, min(body.stop, body.start + 64)) for body in boxes):
            return SIGNATURE
        return "the preview that its camera added" if self._points_at_preview(file, scan.end) else None

    def _points_at_preview(self, file: BinaryIO, scan: int) -> bool:
        """Older cameras put one after the picture, and its offset in their maker note. A longer head displaces it."""
        if self._found[_PICTURES] or not self._exifs:
            return False
        file.seek(scan)
        rest, body = file.read(_LARGEST_OLD_PHOTO), self._exifs[0][0].body
        if (end := rest.find(b"\xff\xd9")) < 0 or (preview := rest.find(b"\xd8\xff", end) - 1) < 0:
            return False
        exif, origins = read_span(file, body.start, body.stop), (0, body.start + len(_EXIF) + 1)
        offsets = (scan + place - origin for place in (preview, end + 2) for origin in origins)
        return any(struct.pack(f"{order}I", offset) in exif for offset in offsets for order in "<>")

    def _read_extension(self, file: BinaryIO) -> None:
        """XMP past 64 kB. Most is a phone's depth map, which is left as it is; any other joins the packet."""
        pieces, named = [], b"".join(self.xmp)
        for piece in self._found[_EXTENDED]:
            head = read_span(file, start := piece.body.start + len(_EXTENDED), start + _EXTENSION_HEAD)
            pieces.append((head[:_NAME], head[-4:], start + _EXTENSION_HEAD, piece))
        for name in dict.fromkeys(name for name, *_ in pieces):
            self._blocks.spend()
            own = sorted((offset, start, piece) for each, offset, start, piece in pieces if each == name)
            if name not in named:  # left over from an earlier packet
                continue
            if sum(len(piece.body) for *_, piece in own) > 5 * MAX_BYTES:
                self.is_incomplete = True
                continue
            data = b"".join(read_span(file, start, piece.body.stop) for _, start, piece in own)
            known = (namespace for prefix, namespace in NAMESPACES.items() if prefix not in ("rdf", "xmpNote"))
            if any(namespace.rstrip("/").encode() in data for namespace in known) and self._affords(len(data)):
                self.xmp.append(data)
                self._merged += [piece for *_, piece in own]

    def _xmp_segments(self, packet: Packet) -> bytes:
        if self._merged:
            packet.remove(EXTENSION)
        keeps_extension = bool(packet.values(EXTENSION) and self._found[_EXTENDED])
        main, rest = packet.split(_ROOM - len(_XMP))
        if (rest and keeps_extension) or len(_XMP + main) > _ROOM:
            raise CannotHold("has no room for more XMP")
        head, room = _EXTENDED + extension_name(rest) + len(rest).to_bytes(4), _ROOM - len(_EXTENDED) - _EXTENSION_HEAD
        more = (_segment(APP1, head + i.to_bytes(4) + rest[i : i + room]) for i in range(0, len(rest), room))
        return _segment(APP1, _XMP + main) + b"".join(more)


def _corrected_pictures(file: BinaryIO, index: Piece, edits: list[Edit]) -> list[Edit]:
    """A multi-picture index has the first picture's length, and the others' distance from the index."""
    data = read_span(file, start := index.body.start + len(_PICTURES), index.body.stop)
    directory, corrected = Directory(io.BytesIO(data)), []
    row = struct.Struct(f"{directory.order}III4s")
    for entry in directory.find(_PICTURE_LIST):
        rows = [
            row.pack(kind, size, offset + sum(edit.growth for edit in edits if edit.start > start), rest)
            if offset
            else row.pack(kind, size and size + sum(edit.growth for edit in edits) * (number == 0), 0, rest)
            for number, (kind, size, offset, rest) in enumerate(row.iter_unpack(entry.value))
        ]
        corrected += [Edit(start + entry.span.start, start + entry.span.stop, b"".join(rows))] * bool(rows)
    return corrected


def _segment(kind: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, kind, 2 + len(body)) + body
