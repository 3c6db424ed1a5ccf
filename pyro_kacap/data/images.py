"""Loading, identifying and keeping images."""

import hashlib
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from pyro_kacap.data import pixels, rasters
from pyro_kacap.data.dicom import read_dicom
from pyro_kacap.data.discovery import DEEP_PNG, DICOM, HEAD_BYTES, HEIC, RAW_SUFFIXES, TIFF
from pyro_kacap.errors import ImageError

logger = logging.getLogger(__name__)

STORED_SHORT_SIDE = 512
STORED_LONG_SIDE = 2048
# When a kind of image is read otherwise, give it a number that none has had, so that nothing kept of it is stale.
_MEASUREMENTS_READ = 2  # TIFF, DICOM and 16-bit pixels
_TRANSPARENCY_READ = 3
_MAY_BE_DEEP = re.compile(rb"P[25f]\s|....jP  |\xff\x4f\xff\x51", re.DOTALL)  # PGM and JPEG 2000
_READING = re.compile(rb"tEXtkacap-reading\0([0-9a-f]{64}/\d+);")

# A list, because some of Pillow's other readers start outside programs (EPS runs Ghostscript).
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")


@dataclass(frozen=True)
class StoredImage:
    """An encoder-sized PNG copy of a taught image, and the digest of the image that it was made from."""

    data: bytes = field(repr=False)
    original_digest: str

    @property
    def reading(self) -> str:
        """The ``reading_key`` of that image, when the copy was made."""
        noted = _READING.search(self.data[:200])
        return noted[1].decode().removesuffix("/1") if noted else self.original_digest


ImageLike = str | os.PathLike[str] | Image.Image | StoredImage


def load_image(image: ImageLike, enough: int = pixels.REDUCED_SHORT_SIDE) -> Image.Image:
    """Return the image as upright 8-bit RGB, reduced if it is very large. Raises `ImageError`.

    A JPEG is decoded at the smallest size that leaves its short side ``enough`` pixels.
    """
    name = _name(image)
    with _explained(name):
        if isinstance(image, Image.Image):
            pixels.check_size(name, *image.size)
            return pixels.upright_rgb(image)
        if isinstance(image, StoredImage):
            return _decode(io.BytesIO(image.data), name, enough)
        head = _head(path := Path(image))
        if DICOM.match(head):
            read: tuple[Image.Image, int] | None = read_dicom(path)
        elif (deep := DEEP_PNG.match(head)) and deep["channels"] != b"\0":
            with _open(path) as header:
                pixels.check_size(name, *header.size)
                read = rasters.read_deep_png(path), 1
                read[0].info = header.info  # its orientation
        else:
            read = rasters.read_tiff(path) if TIFF.match(head) else None
        if read is None:
            return _decode(path, name, enough)
        _note_frames(name, read[1])
        return pixels.upright_rgb(read[0])


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Its header, as Pillow reads it. Raises `ImageError`."""
    with _explained(str(path)):
        _head(path)
        with _open(path) as image:
            yield image


def reading_key(image: ImageLike) -> str:
    """Differs whenever ``load_image`` could give other pixels: for other bytes, or since a reading was corrected."""
    digest = image_digest(image)
    if isinstance(image, StoredImage):
        return digest
    if isinstance(image, Image.Image):
        return f"{digest}/{_TRANSPARENCY_READ}" if image.has_transparency_data else digest
    with _explained(_name(image)), Path(image).open("rb") as file:
        head = file.read(HEAD_BYTES)
    if _may_be_transparent(Path(image)):
        return f"{digest}/{_TRANSPARENCY_READ}"
    measured = any(kind.match(head) for kind in (TIFF, DICOM, DEEP_PNG, _MAY_BE_DEEP))
    return f"{digest}/{_MEASUREMENTS_READ}" if measured else digest


def orientation(path: Path) -> str:
    """How it is turned, and the revision of the reading: what can differ between files with the same pixels."""
    turn = None
    with suppress(ImageError), opened(path) as image:
        turn = pixels.upright_turn(image) if image.format != "PNG" or "exif" in image.info else None
    return f"{turn} {_TRANSPARENCY_READ if _may_be_transparent(path) else _MEASUREMENTS_READ}"


def _may_be_transparent(path: Path) -> bool:
    """From the header alone."""
    with suppress(ImageError), _explained(str(path)):
        head = _head(path)
        if head.startswith(b"\xff\xd8") or DICOM.match(head):
            return False
        if TIFF.match(head):
            return rasters.tiff_has_alpha(path)
        with _open(path) as image:
            return image.has_transparency_data
    return False


def image_digest(image: ImageLike) -> str:
    """Return the SHA-256 of a file's bytes, of a stored copy's bytes, or of a Pillow image's pixels."""
    if isinstance(image, StoredImage):
        return hashlib.sha256(image.data).hexdigest()
    with _explained(_name(image)):
        if isinstance(image, Image.Image):
            digest = hashlib.sha256(image.tobytes())
            # The same bytes show another picture under another palette or orientation.
            looks = (image.getpalette(None), image.info.get("transparency"), pixels.upright_turn(image))
            digest.update(repr((image.mode, image.size, looks)).encode())
            return digest.hexdigest()
        digest = hashlib.sha256()
        with _regular_file(Path(image)).open("rb", buffering=0) as file:
            while block := file.read(1 << 16):  # ``hashlib.file_digest`` clears 256 kB for every file, however small
                digest.update(block)
        return digest.hexdigest()


def image_size(path: Path) -> tuple[int, int]:
    """Return the width and height as stored, from the header alone where the format allows."""
    with _explained(str(path)):
        if DICOM.match(head := _head(path)):
            return read_dicom(path)[0].size
        if TIFF.match(head):
            return rasters.tiff_size(path)
        with _open(path) as image:
            return image.size


def store_image(image: ImageLike, digest: str | None = None) -> StoredImage:
    """Return a small lossless copy, without the original's metadata, that can outlive it. It goes by ``digest``."""
    if isinstance(image, StoredImage):
        return image
    copy = load_image(image)
    scale = min(STORED_SHORT_SIDE / min(copy.size), STORED_LONG_SIDE / max(copy.size))
    if scale < 1:
        size = (max(1, round(copy.width * scale)), max(1, round(copy.height * scale)))
        copy = copy.resize(size, Image.Resampling.LANCZOS)
    buffer, note, key = io.BytesIO(), PngImagePlugin.PngInfo(), reading_key(image)
    note.add_text("kacap-reading", f"{key};" if "/" in key else f"{key}/1;")
    copy.save(buffer, "PNG", pnginfo=note)
    return StoredImage(buffer.getvalue(), digest or key.partition("/")[0])


def _name(image: ImageLike) -> str:
    if isinstance(image, Image.Image):
        return str(getattr(image, "filename", "") or "The image")
    return "The stored image" if isinstance(image, StoredImage) else os.fspath(image)


def _regular_file(path: Path) -> Path:
    if path.exists() and not path.is_file():  # reading a pipe or a device might never end
        raise ImageError(f"{path} is not a file, or is a folder that cannot be listed; name an image file.")
    return path


def _head(path: Path) -> bytes:
    """The first bytes of a file, once the reader that they call for is ready."""
    with _regular_file(path).open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise ImageError(f"{path} is empty; replace it with a good copy.")
    if path.suffix.lower() in RAW_SUFFIXES and not head.startswith(b"\xff\xd8"):  # a TIFF among them is only a preview
        raise rasters.camera_raw(path)
    if HEIC.match(head):
        try:
            from pillow_heif import register_heif_opener
        except ImportError:
            raise ImageError(f'{path} is a HEIC file; to read it, run pip install "pyro-kacap[heic]".') from None
        register_heif_opener()
    return head


def _open(source: Path | io.BytesIO) -> ImageFile.ImageFile:
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's limit is lower than ours, and can only be set globally
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, pixels.MAX_PIXELS // 2)  # it refuses at twice this
    return Image.open(source, formats=[known for known in _FORMATS if known in Image.OPEN])


def _decode(source: Path | io.BytesIO, name: str, enough: int) -> Image.Image:
    with _open(source) as image:
        pixels.check_size(name, *image.size)
        if image.format in ("JPEG", "MPO"):  # the further frames of a camera's MPO are only previews
            image.draft(None, (enough, enough))
        elif image.format != "HEIF":
            _note_frames(name, getattr(image, "n_frames", 1))
        return pixels.upright_rgb(image)


def _note_frames(name: str, frames: int) -> None:
    if frames > 1:
        logger.warning("%s has %d frames; the first is used.", name, frames)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into one sentence about the file."""
    try:
        with warnings.catch_warnings():
            # They concern metadata and a size that is checked here, and pydicom's may quote patient fields.
            warnings.filterwarnings("ignore", module="PIL|pydicom")
            yield
    except ImageError:
        raise
    except FileNotFoundError:
        raise ImageError(f"{name} does not exist; check the path.") from None
    except PermissionError:
        raise ImageError(f"{name} may not be read; check its permissions.") from None
    except Image.DecompressionBombError:
        raise pixels.too_large(name) from None
    except MemoryError:
        raise ImageError(f"{name} does not fit in memory; scale it down.") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name} is not an image in a known format; convert it to PNG or JPEG.") from None
    except Exception as error:  # decoders raise nearly every built-in type on damaged input
        cause = " ".join(str(error).split())[:120]
        raise ImageError(f"{name} is damaged or incomplete ({cause}); replace it with a good copy.") from error
