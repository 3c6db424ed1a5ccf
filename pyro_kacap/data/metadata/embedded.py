"""What an image file says of itself, and writing a new XMP packet into it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, IptcImagePlugin

from pyro_kacap.data.images import opened
from pyro_kacap.data.metadata import containers
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.writers import replacing
from pyro_kacap.errors import DataError, ImageError

_IPTC_CAPTION, _IPTC_KEYWORDS = (2, 120), (2, 25)
# What cameras and scientific programs write where a person's description belongs. Photo libraries copy it into XMP.
_NO_DESCRIPTION = re.compile(
    r"(\w+ ){0,2}digital camera|sony dsc|samsung csc|lead technologies.*|default|dav|oznor|untitled|dcim\b\S*"
    r"|(?:\{\s*[\x22]|<\?xml|<ome |imagej=|aperio ).*|[\W_]*",
    re.IGNORECASE | re.DOTALL,
)


class Embedded(NamedTuple):
    packet: Packet
    description: str  # XMP's, else IPTC's
    keywords: list[str]
    in_exif: str  # cameras and scientific programs fill this with notes of their own, so it is never read as a caption


def read_embedded(image: Path) -> Embedded:
    """Raises ``DataError`` if its XMP cannot be read."""
    iptc, exif = {}, ""
    try:
        data = containers.read_packet(image)
    except Exception as error:  # a damaged file fails in many ways
        raise DataError(f"The metadata of {image} cannot be read ({error}); replace it with a good copy.") from error
    with suppress(ImageError), opened(image) as picture:
        if picture.format != "PNG":
            data = data or picture.info.get("xmp")
            exif = str(picture.getexif().get(ExifTags.Base.ImageDescription, "")).strip("\0 ")
        iptc = IptcImagePlugin.getiptcinfo(picture) or {}
    packet = Packet(data.encode() if isinstance(data, str) else data, image)
    texts = [packet.description, *_iptc_texts(iptc.get(_IPTC_CAPTION))]
    description = next((text for text in texts if is_description(text)), "")
    return Embedded(packet, description, packet.keywords or _iptc_texts(iptc.get(_IPTC_KEYWORDS)), exif)


def embed(image: Path, packet: bytes) -> None:
    """The file is the old one or the new one at every moment. A link is followed, and stays a link."""

    def check(written: Path) -> None:
        if not (before := containers.picture_digest(image)) or containers.picture_digest(written) != before:
            raise ValueError("its pixels would not be the same")

    try:
        with replacing(image.resolve(), before_rename=check) as out:
            containers.write_with_packet(image, packet, out.buffer)
    except (OSError, DataError):
        raise
    except Exception as error:  # a damaged file fails in many ways
        raise DataError(f"{image} is damaged or too large ({error}), so nothing is embedded in it.") from error


def is_description(text: str) -> bool:
    return not _NO_DESCRIPTION.fullmatch(text)


def _iptc_texts(value: bytes | list[bytes] | None) -> list[str]:
    """IPTC's mark for UTF-8 is often missing, so the Metadata Working Group has readers try it first."""
    texts = []
    for data in filter(None, value if isinstance(value, list) else [value]):
        try:
            texts.append(data.decode())
        except UnicodeDecodeError:
            texts.append(data.decode("cp1252", "replace"))
    return [text for text in (text.strip("\0 ") for text in texts) if text]
