"""Turning a Pillow image into upright 8-bit RGB of a modest size."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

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
WHITE, GREY, BLACK = 255, 128, 0

# Lengths are in pixels of the picture scaled to this side, and tones are brightnesses from 0 to 255.
_SIDE = 256
_BROAD, _FRINGE = 8, 4  # the depth from which a part is no line or letter; the rim that cutting out leaves
_DARK, _LIGHT, _PALE_LINE, _PALE_AREA = 80, 140, 190, 225
_SHADING = 4  # the least standard deviation of a photographed surface
_MUCH, _SOME = 0.25, 0.05  # shares of the outline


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


def ground_for(picture: Image.Image) -> int:
    """The grey level for an RGBA picture. A white logo gets black, or grey if it has black parts too."""
    alpha = picture.getchannel("A")
    if (box := alpha.getbbox()) is None or alpha.getextrema()[0] == 255:
        return WHITE
    from scipy import ndimage  # slow to import, and most images need none of it

    tone, opacity, vivid = _layers(picture, box)
    on_white = WHITE - opacity * (WHITE - tone)
    drawn = opacity > 0.02
    outline = drawn & ~ndimage.binary_erosion(drawn, border_value=1)
    if not outline.any():  # a veil over the whole frame, whose picture may lie in its opacity alone
        return BLACK if on_white.min() >= _PALE_LINE and np.ptp(opacity * tone) > 2 * np.ptp(on_white) else WHITE
    light = drawn & (on_white >= _LIGHT)
    parts, count = ndimage.label(light)

    def means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each pixel, over its part."""
        total, weight = (np.bincount(parts.ravel(), each.ravel(), count + 1) for each in (values * weights, weights))
        return (total / np.maximum(weight, 1e-9))[parts]

    depth = ndimage.distance_transform_edt(light)
    inner, part_tone = depth > _FRINGE, means(tone, opacity)
    shaded = means((on_white - means(on_white, inner)) ** 2, inner) >= _SHADING**2
    pale_area = (part_tone >= _PALE_AREA) & (means(vivid, opacity) < 0.5) & ~shaded
    vanishing = light & np.where(means(depth >= _BROAD, light) > 0, pale_area, part_tone >= _PALE_LINE)
    vanishing &= ~ndimage.binary_dilation(drawn & ~light, iterations=_FRINGE)
    if vanishing[outline].mean() < _MUCH:
        return WHITE
    return GREY if ndimage.binary_dilation(on_white < _DARK, iterations=2)[outline].mean() >= _SOME else BLACK


def _layers(picture: Image.Image, box: tuple[int, int, int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's tone, its opacity, and whether its colour is strong, as yellow is although it is light."""
    left, top, right, bottom = box
    margin = 2 + max(right - left, bottom - top) // 64
    around = max(0, left - margin), max(0, top - margin), right + margin, bottom + margin
    part = picture.crop((*around[:2], min(picture.width, around[2]), min(picture.height, around[3])))
    width, height = (max(1, round(side * _SIDE / max(part.size))) for side in part.size)
    small = part.resize((width, height), Image.Resampling.BOX)
    values = np.asarray(small, float)
    return np.asarray(small.convert("L"), float), values[..., 3] / 255, values[..., :3].min(-1) < _LIGHT
