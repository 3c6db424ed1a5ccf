"""Turning a Pillow image into upright 8-bit RGB of a modest size."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

from pyro_kacap.data.grounds import ground_for
from pyro_kacap.data.ranges import as_floats, to_bytes
from pyro_kacap.errors import ImageError

MAX_PIXELS = 250_000_000  # above the 200 megapixels of the largest phone cameras
REDUCED_SHORT_SIDE = 768

_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def too_large(name: str) -> ImageError:
    return ImageError(f"{name} is past the limit of {MAX_PIXELS // 10**6} megapixels; scale it down or cut it up.")


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(name)
    if width * height == 0:
        raise ImageError(f"{name} has no pixels; replace it with a good copy.")


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return a new RGB image that carries none of the original's metadata."""
    image.load()  # first, because Pillow turns a TIFF upright itself while loading it
    result = _reduced(image, _conversion(image))
    if result.mode == "F":
        values = np.asarray(result)
        white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        result = Image.fromarray(to_bytes(-values if white_is_zero else values)).convert("RGB")
    if (turn := upright_turn(image)) is not None:
        result = result.transpose(turn)
    result.info = {}
    return result


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged EXIF fails in many ways, and none of them spoils the pixels
        return None


def _reduced(image: Image.Image, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    factor = min(image.size) // REDUCED_SHORT_SIDE
    if factor < 2:
        return convert(image)
    # Strip by strip, so that no conversion makes a second full-size copy.
    width, height = image.size
    result = Image.new(convert(image.crop((0, 0, 1, 1))).mode, (-(-width // factor), -(-height // factor)))
    step = 32 * factor
    for top in range(0, height, step):
        strip = image.crop((0, top, width, min(top + step, height)))
        result.paste(convert(strip).reduce(factor), (0, top // factor))
    return result


def _conversion(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """To RGB or to floats, for the image or a strip of it."""
    if image.mode in _DEEP_MODES:  # Pillow's own conversion would clip these at 255
        return lambda part: Image.fromarray(as_floats(np.asarray(part)))
    if not image.has_transparency_data:
        return lambda part: part.convert("RGB")
    ground = (ground_for(_reduced(image, lambda part: part.convert("RGBA"))),) * 3
    return lambda part: Image.alpha_composite(Image.new("RGBA", part.size, ground), part.convert("RGBA")).convert("RGB")
