"""Loading, identifying and keeping images."""

import hashlib
import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageFile, UnidentifiedImageError

from pyro_kacap.data import pixels
from pyro_kacap.data.discovery import DICOM, HEAD_BYTES, HEIC
from pyro_kacap.errors import ImageError

logger = logging.getLogger(__name__)

STORED_SHORT_SIDE = 512
STORED_LONG_SIDE = 2048

# A list, because some of Pillow's other readers start outside programs (EPS runs Ghostscript).
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")


@dataclass(frozen=True)
class StoredImage:
    """An encoder-sized PNG copy of a taught image, and the digest of the image that it was made from."""

    data: bytes = field(repr=False)
    original_digest: str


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
        if not DICOM.match(_head(Path(image))):
            return _decode(Path(image), name, enough)
        frame, frames = pixels.read_dicom(Path(image))
        _note_frames(name, frames)
        return pixels.upright_rgb(frame)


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
        if DICOM.match(_head(path)):
            return pixels.read_dicom(path)[0].size
        with _open(path) as opened:
            return opened.size


def store_image(image: ImageLike) -> StoredImage:
    """Return a small lossless copy, without metadata, that can outlive the original."""
    if isinstance(image, StoredImage):
        return image
    copy = load_image(image)
    scale = min(STORED_SHORT_SIDE / min(copy.size), STORED_LONG_SIDE / max(copy.size))
    if scale < 1:
        size = (max(1, round(copy.width * scale)), max(1, round(copy.height * scale)))
        copy = copy.resize(size, Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    copy.save(buffer, "PNG")
    return StoredImage(buffer.getvalue(), image_digest(image))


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
    with _open(source) as opened:
        pixels.check_size(name, *opened.size)
        if opened.format in ("JPEG", "MPO"):  # the further frames of a camera's MPO are only previews
            opened.draft(None, (enough, enough))
        elif opened.format != "HEIF":
            _note_frames(name, getattr(opened, "n_frames", 1))
        deep_colour = opened.mode == "RGB" and any("RGB;16" in str(tile[3]) for tile in opened.tile or ())
        result = pixels.upright_rgb(opened)
    return pixels.brightened(result) if deep_colour else result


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
