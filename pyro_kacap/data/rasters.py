"""What Pillow would misread: TIFFs that are deep, have extra bands or are pyramids, and 16-bit colour PNGs."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyro_kacap.data import pixels
from pyro_kacap.data.ranges import as_floats, colour_bytes, to_bytes
from pyro_kacap.errors import ImageError

logger = logging.getLogger(__name__)
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or its remarks on odd tags would be printed

MAX_RASTER_BYTES = 8_000_000_000
_HELD_IN_MEMORY = 250_000_000  # bytes; a larger raster is unpacked to a temporary file
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_ALPHA = (1, 2)  # as the kind of an extra sample
_ORIENTATION, _GEO_KEYS, _NO_DATA = 274, 34735, 42113


def camera_raw(path: Path) -> ImageError:
    return ImageError(f"{path} is a camera raw file; develop it to JPEG or TIFF first.")


def read_tiff(path: Path) -> tuple[Image.Image, int] | None:
    """The first page and the number of pages; or None for an ordinary picture, which is Pillow's to read."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        if page.is_dng:  # its first page is only a preview
            raise camera_raw(path)
        levels: list[Any] = [level.keyframe for level in file.series[0].levels] if page.is_tiled else [page]
        if len(levels) == 1 and _is_ordinary(page) and not (file.is_bigtiff and file.byteorder == ">"):
            return None
        large = [level for level in levels if min(level.imagelength, level.imagewidth) >= pixels.REDUCED_SHORT_SIDE]
        level = large[-1] if large else levels[0]
        pixels.check_size(str(path), level.imagewidth, level.imagelength)
        if level.nbytes > MAX_RASTER_BYTES:
            raise ImageError(f"{path} unpacks to more than the limit of {MAX_RASTER_BYTES // 10**9} GB; cut it up.")
        values = level.asarray(out="memmap" if level.nbytes > _HELD_IN_MEMORY else None, squeeze=False)[:, 0]
        bands = np.moveaxis(values[..., 0], 0, -1) if len(values) > 1 else values[0]  # planes, or samples side by side
        picture = _picture(path, bands, page)
        if turn := pixels.TURNS.get(page.tags.valueof(_ORIENTATION)):
            picture = picture.transpose(turn)
        return picture, len(file.pages) if len(levels) == 1 else 1


def tiff_size(path: Path) -> tuple[int, int]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        return file.pages.first.imagewidth, file.pages.first.imagelength


def tiff_has_alpha(path: Path) -> bool:
    import tifffile

    with tifffile.TiffFile(path) as file:
        return _has_alpha(file.pages.first)


def read_deep_png(path: Path) -> Image.Image:
    import imagecodecs

    bands = imagecodecs.png_decode(path.read_bytes())
    colours = bands.shape[2] - (bands.shape[2] % 2 == 0)
    return _shown(_reduced(bands, None, colours), bands.dtype, colours, inverted=False)


def _is_ordinary(page: Any) -> bool:
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or page.bitspersample < 8:
        return True
    surveyed = _GEO_KEYS in page.tags or _NO_DATA in page.tags
    extra = page.samplesperpixel - (3 if page.photometric == _RGB else 1)
    return page.dtype == np.uint8 and not surveyed and (not extra or (extra == 1 and _has_alpha(page)))


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[0] in _ALPHA


def _picture(path: Path, bands: np.ndarray, page: Any) -> Image.Image:
    count, in_colour = bands.shape[2], page.photometric in (_RGB, _YCBCR)
    colours = 3 if in_colour or (count >= 3 and not _has_alpha(page)) else 1
    alpha = count > colours and _has_alpha(page)
    if alpha and _GEO_KEYS in page.tags:  # GDAL marks any fourth band as alpha. A real one is mostly all or nothing
        sample = bands[:: 1 + len(bands) // 256, :, colours]
        alpha = bool(np.isin(sample, (0, _opaque(bands.dtype))).mean() > 0.9)
    if count > colours + alpha or (colours == 3 and not in_colour):
        used = "the first three are taken for red, green and blue" if colours == 3 else "the first is used"
        logger.warning("%s has %d bands; %s.", path, count, used)
    written = page.tags.valueof(_NO_DATA)
    values = _reduced(bands[..., : colours + alpha], float(written.replace(",", ".")) if written else None, colours)
    return _shown(values, bands.dtype, colours, inverted=page.photometric == _WHITE_IS_ZERO)


def _reduced(bands: np.ndarray, no_data: float | None, colours: int) -> np.ndarray:
    """As floats, strip by strip, so that no full-size copy is made."""
    factor, strips = max(1, min(bands.shape[:2]) // pixels.REDUCED_SHORT_SIDE), []
    height, width = (side // factor * factor for side in bands.shape[:2])
    for top in range(0, height, 32 * factor):
        strip = as_floats(bands[top : min(height, top + 32 * factor), :width])
        if no_data is not None:
            strip[(strip[..., :colours] == as_floats(np.array(no_data))).all(-1), :colours] = np.nan
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about blocks without any data
            strips.append(np.nanmean(strip.reshape(-1, factor, width // factor, factor, strip.shape[2]), (1, 3)))
    return np.concatenate(strips)


def _shown(values: np.ndarray, stored_as: np.dtype, colours: int, inverted: bool) -> Image.Image:
    """A band after the colours is their opacity."""
    if colours == 3:
        shown = colour_bytes(values[..., :3], stored_as)
    else:
        sign = -1 if inverted else 1
        shown = to_bytes(
            sign * values[..., 0], (min(0, sign * 255), max(0, sign * 255)) if stored_as == np.uint8 else None
        )
    picture = Image.fromarray(shown)
    if values.shape[2] > colours:
        picture.putalpha(Image.fromarray(to_bytes(values[..., colours], (0, _opaque(stored_as)))))
    return pixels.upright_rgb(picture)


def _opaque(stored_as: np.dtype) -> float:
    return float(np.iinfo(stored_as).max) if stored_as.kind in "iu" else 1.0
