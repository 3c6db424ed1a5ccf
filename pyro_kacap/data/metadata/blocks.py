"""The blocks of metadata in one file, whatever its format."""

from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from pyro_kacap.data.metadata.exif import Exif, ExifBlock
from pyro_kacap.data.metadata.iptc import Iptc, Resources
from pyro_kacap.data.metadata.limits import MAX_BLOCKS, MAX_ITEMS, Allowance
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Part

SIGNATURE = "the signature of its Content Credentials"


class CannotHold(ValueError):
    """The message says why, and follows the file's name."""


@dataclass
class Note:
    """A PNG's text chunk, or a JPEG's comment."""

    part: Part | None  # None for a comment
    text: str
    changed: bool = False

    def set(self, text: str) -> None:
        self.text, self.changed = text, self.changed or text != self.text


class Blocks:
    """A format's subclass finds them, and writes back those that were changed."""

    iptc_multiple = 1  # bytes, to which IPTC is padded

    def __init__(self) -> None:
        self.xmp: list[bytes] = []
        self.exif: list[Exif] = []
        self.iptc: list[Iptc] = []
        self.resources: list[Resources] = []
        self.notes: list[Note] = []
        self._bytes, self._items, self._blocks = Allowance(), Allowance(MAX_ITEMS), Allowance(MAX_BLOCKS)
        self.is_incomplete = False  # something was too large, and is left out

    def read(self, file: BinaryIO) -> None:
        """If it fails, what was found so far stays."""

    def write(self, file: BinaryIO, out: BinaryIO, packet: Packet) -> None:
        raise CannotHold("is no JPEG, PNG or TIFF, so nothing is embedded in it")

    def loss(self, file: BinaryIO) -> str | None:
        """What any change would cost the file."""
        return None

    @property
    def iptc_is_newer(self) -> bool:
        """A program that knows nothing of XMP has changed it."""
        digest = next((each.digest for each in self.resources if each.digest), None)
        return bool(digest and self.iptc and not self.iptc[0].has_digest(digest))

    def set_text(self, part: Part, text: str) -> None:
        """Everywhere but in XMP."""
        for exif in self.exif:
            exif.set_text(part, text)
        for iptc in self.iptc:
            iptc.set_text(part, text)
        for note in self.notes:
            if note.part == part:
                note.set(text)

    def renew_digest(self) -> None:
        for resources in self.resources if self.iptc else ():
            resources.vouch_for(self.iptc[0].to_bytes(self.iptc_multiple))

    def _affords(self, size: int) -> bool:
        """A block that is too large is passed over, so that the others are still read."""
        self._blocks.spend()
        if size > self._bytes.left:
            self.is_incomplete = True
            return False
        self._bytes.spend(size)
        return True

    def _add_exif(self, data: bytes) -> ExifBlock | None:
        with suppress(EOFError, KeyError):  # no program can read it, so it is left as it is
            self.exif.append(block := ExifBlock(data))
            return block
        return None

    def _add_iptc(self, data: bytes) -> Iptc:
        self.iptc.append(block := Iptc(data, self._items))
        return block

    def _add_resources(self, data: bytes) -> Resources:
        self.resources.append(block := Resources(data, self._items))
        self.iptc += block.iptc
        return block
