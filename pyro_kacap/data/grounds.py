"""The colour on which a transparent picture is laid: white, unless much of its outline would vanish there."""

import numpy as np
from PIL import Image

WHITE, GREY, BLACK = 255, 128, 0

# Lengths are in pixels of the picture scaled to this side, and tones are brightnesses from 0 to 255.
_SIDE = 256
_BROAD, _FRINGE = 8, 4  # the depth from which a part is no line or letter; the rim that cutting out leaves
_DARK, _LIGHT, _PALE_LINE, _PALE_AREA = 80, 140, 190, 225
_SHADING = 4  # the least standard deviation of a photographed surface
_MUCH, _SOME = 0.25, 0.05  # shares of the outline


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
