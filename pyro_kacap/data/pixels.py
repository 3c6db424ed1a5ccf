"""Turning a Pillow image or a DICOM file into upright 8-bit RGB of a modest size."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from pyro_kacap.errors import ImageError

MAX_PIXELS = 250_000_000  # above the 200 megapixels of the largest phone cameras
REDUCED_SHORT_SIDE = 768

_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_NO_DATA = 1e30  # survey rasters mark empty cells with the largest float
_TURNS = {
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
    result = _reduced(image)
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
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged EXIF fails in many ways, and none of them spoils the pixels
        return None


def to_bytes(values: np.ndarray, window: tuple[float, float] | None = None) -> np.ndarray:
    """Map `window`, by default the values' own range, onto 0-255. Missing values become black."""
    values = values.astype(np.float32)
    known = np.abs(values) < _NO_DATA
    if window is None:
        window = (float(values[known].min()), float(values[known].max())) if known.any() else (0.0, 1.0)
    low, high = window
    if high <= low:
        return np.full(values.shape, 128, dtype=np.uint8)
    scaled = (np.where(known, values, low) - low) / (high - low)
    return np.rint(scaled.clip(0, 1) * 255).astype(np.uint8)


def brightened(image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 10- to 14-bit data nearly black."""
    values = np.asarray(image)
    return Image.fromarray(to_bytes(values)) if 0 < values.max() < 64 else image


def _reduced(image: Image.Image) -> Image.Image:
    factor = min(image.size) // REDUCED_SHORT_SIDE
    if factor < 2:
        return _rgb_or_float(image)
    # Strip by strip, so that no conversion makes a second full-size copy.
    width, height = image.size
    result = Image.new("F" if image.mode in _DEEP_MODES else "RGB", (-(-width // factor), -(-height // factor)))
    step = 32 * factor
    for top in range(0, height, step):
        strip = image.crop((0, top, width, min(top + step, height)))
        result.paste(_rgb_or_float(strip).reduce(factor), (0, top // factor))
    return result


def _rgb_or_float(image: Image.Image) -> Image.Image:
    if image.mode in _DEEP_MODES:  # Pillow's own conversion would clip these at 255
        values = np.asarray(image, dtype=np.float32)
        return Image.fromarray(np.where(np.abs(values) < _NO_DATA, values, np.float32("nan")))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def read_dicom(path: Path) -> tuple[Image.Image, int]:
    """The first frame as a viewer would show it, and the number of frames. No patient field is returned."""
    try:
        import pydicom.pixels
    except ImportError:
        raise ImageError(f'{path} is a DICOM file; to read it, run pip install "pyro-kacap[dicom]".') from None

    header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    if "Rows" not in header:
        raise ImageError(f"{path} is a DICOM file that holds no picture; leave it out.")
    check_size(str(path), header.Columns, header.Rows)
    values = _first_frame(path, header.file_meta.get("TransferSyntaxUID"))

    photometric = header.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, header)
    if values.ndim == 3:
        shown = values if values.dtype == np.uint8 else to_bytes(values)
    else:
        shown = _windowed(values, header)
    frames = int(header.get("NumberOfFrames") or 1)
    return Image.fromarray(255 - shown if photometric == "MONOCHROME1" else shown), frames


def _first_frame(path: Path, syntax: Any) -> np.ndarray:
    import pydicom.pixels

    source: Any = path  # from a path, pydicom reads only the frame asked for
    if syntax is None or syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        source = pydicom.dcmread(path, force=True)
        source.file_meta.TransferSyntaxUID = syntax or pydicom.uid.ImplicitVRLittleEndian
    try:
        return pydicom.pixels.pixel_array(source, index=0)
    except RuntimeError as error:
        raise ImageError(
            f"{path} cannot be unpacked ({syntax.name}); run pip install python-gdcm, or save it uncompressed."
        ) from error


def _windowed(values: np.ndarray, header: Any) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    values = apply_modality_lut(values, _settings(header, "PixelValueTransformationSequence"))
    display = _settings(header, "FrameVOILUTSequence")
    centre, width = display.get("WindowCenter"), display.get("WindowWidth")
    if centre is not None and width is not None:
        centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
        if width > 0:
            return to_bytes(values, (centre - width / 2, centre + width / 2))
    if display.get("VOILUTSequence"):
        values = apply_voi_lut(values.astype(np.int64), display)
    return to_bytes(values)


def _settings(header: Any, sequence: str) -> Any:
    """Enhanced files keep the rescale and the window in functional groups; classic ones at the top level."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header.get(groups)[0].get(sequence):
            return header.get(groups)[0].get(sequence)[0]
    return header
