"""Which blocks a file has, by its format. JPEG and PNG have modules of their own."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pyro_kacap.data.discovery import RAW_SUFFIXES, TIFF
from pyro_kacap.data.images import opened
from pyro_kacap.data.metadata.blocks import SIGNATURE, Blocks, CannotHold
from pyro_kacap.data.metadata.containers import JPEG, PNG, WEBP, read_span, splice, webp_chunks
from pyro_kacap.data.metadata.exif import Exif
from pyro_kacap.data.metadata.jpeg import Jpeg
from pyro_kacap.data.metadata.limits import MAX_BYTES
from pyro_kacap.data.metadata.png import Png
from pyro_kacap.data.metadata.tiff import BYTE, LONG, UNDEFINED
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.errors import ImageError

_XMP, _IPTC, _PHOTOSHOP, _C2PA, _HAMAMATSU = 700, 33723, 34377, 52545, 65420


class Sidecar(Blocks):
    def read(self, file: BinaryIO) -> None:
        self.xmp = [file.read(MAX_BYTES + 1)]

    def write(self, file: BinaryIO, out: BinaryIO, packet: Packet) -> None:
        out.write(packet.to_bytes())


class Tiff(Blocks):
    iptc_multiple = 4

    def __init__(self, is_raw: bool) -> None:
        super().__init__()
        self._is_raw = is_raw

    def read(self, file: BinaryIO) -> None:
        self.exif.append(Exif(file, holds_pixels=True))
        self._tags = self.exif[0].directory
        self._own = [(entry, self._add_iptc(entry.value)) for entry in self._tags.find(_IPTC) if entry.value]
        photoshop = self._tags.find(_PHOTOSHOP)
        self._add_resources(photoshop[0].value if photoshop else b"")
        self.xmp = [entry.value for entry in self._tags.find(_XMP)]

    def write(self, file: BinaryIO, out: BinaryIO, packet: Packet) -> None:
        if self._is_raw or self._tags.find(_HAMAMATSU):
            raise CannotHold("is a maker's own kind of TIFF, which a change could damage")
        self._tags.put(_XMP, packet.to_bytes(), BYTE)
        for entry, block in self._own:
            if block.changed:
                self._tags.set(
                    entry, block.to_bytes(self.iptc_multiple), UNDEFINED if entry.type == UNDEFINED else LONG
                )
        if self.resources[0].changed:
            self._tags.put(_PHOTOSHOP, self.resources[0].to_bytes(), BYTE)
        splice(file, out, [])
        self.exif[0].apply(out)

    def loss(self, file: BinaryIO) -> str | None:
        return SIGNATURE if self._tags.find(_C2PA) else None


class WebP(Blocks):
    def read(self, file: BinaryIO) -> None:
        for piece in webp_chunks(file):
            if piece.kind in (b"XMP ", b"EXIF") and self._affords(len(piece.body)):
                add = self.xmp.append if piece.kind == b"XMP " else self._add_exif
                add(read_span(file, piece.body.start, piece.body.stop))


class Heif(Blocks):
    """HEIC and AVIF, as Pillow reads them."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def read(self, file: BinaryIO) -> None:
        info = {}
        with suppress(ImageError), opened(self._path) as image:  # it is reported when its pixels are read
            info = image.info
        if (exif := info.get("exif")) and self._affords(len(exif)):
            self._add_exif(exif)
        if xmp := info.get("xmp"):
            self.xmp.append(xmp.encode() if isinstance(xmp, str) else xmp)


def blocks_of(path: Path, head: bytes) -> Blocks:
    """Not yet read. ``head`` is the file's first twelve bytes."""
    if path.suffix.lower() == ".xmp":
        return Sidecar()
    if head.startswith(JPEG):
        return Jpeg()
    if head.startswith(PNG):
        return Png()
    if TIFF.match(head):
        return Tiff(is_raw=path.suffix.lower() in RAW_SUFFIXES)
    if WEBP.match(head):
        return WebP()
    return Heif(path) if head[4:8] == b"ftyp" else Blocks()
