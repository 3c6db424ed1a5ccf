"""The picture in a DICOM file, as a viewer would show it. No patient field is returned."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyro_kacap.data.pixels import check_size
from pyro_kacap.data.ranges import colour_bytes, to_bytes
from pyro_kacap.errors import ImageError


def read_dicom(path: Path) -> tuple[Image.Image, int]:
    """The first frame, and the number of frames."""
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
        shown = colour_bytes(values, values.dtype)
    else:
        padding = _padding(values, header)
        shown = _windowed(values, padding, header)
        shown = np.where(padding, 0, 255 - shown if photometric == "MONOCHROME1" else shown)
    return Image.fromarray(shown), int(header.get("NumberOfFrames") or 1)


def _first_frame(path: Path, syntax: Any) -> np.ndarray:
    import pydicom.pixels

    source: Any = path  # from a path, pydicom reads only the frame asked for
    if syntax is None or syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        source = pydicom.dcmread(path, force=True)
        source.file_meta.TransferSyntaxUID = syntax or pydicom.uid.ImplicitVRLittleEndian
    try:
        return pydicom.pixels.pixel_array(source, index=0)
    except RuntimeError as error:
        # GDCM lacks 12-bit JPEG and High-Throughput JPEG 2000.
        plugin = {pydicom.uid.JPEGExtended12Bit: "libjpeg"}.get(
            syntax, "openjpeg" if syntax in pydicom.uid.JPEG2000TransferSyntaxes else ""
        )
        packages = f"pylibjpeg pylibjpeg-{plugin}" if plugin else "python-gdcm"
        raise ImageError(
            f"{path} cannot be unpacked ({syntax.name}); run pip install {packages}, or save it uncompressed."
        ) from error


def _padding(values: np.ndarray, header: Any) -> np.ndarray:
    """The pixels that lie outside the scan."""
    ends = [end for end in (header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")) if end is not None]
    if not ends:
        return np.zeros(values.shape, bool)
    stored = np.array(ends).astype(values.dtype)  # some scanners write a negative one as unsigned
    return (stored.min() <= values) & (values <= stored.max())


def _windowed(values: np.ndarray, padding: np.ndarray, header: Any) -> np.ndarray:
    from pydicom import Dataset
    from pydicom.pixels import apply_modality_lut, apply_voi_lut, apply_windowing

    values = apply_modality_lut(values, _settings(header, "PixelValueTransformationSequence"))
    display = _settings(header, "FrameVOILUTSequence")
    centre, width = display.get("WindowCenter"), display.get("WindowWidth")
    if centre is not None and width is not None and (width := float(np.ravel(width)[0])) > 0:
        window = Dataset()  # pydicom takes the range of its result from these first three
        window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
        window.WindowCenter, window.WindowWidth = float(np.ravel(centre)[0]), width
        window.VOILUTFunction = display.get("VOILUTFunction") or ("LINEAR" if width > 1 else "LINEAR_EXACT")
        with np.errstate(over="ignore"):
            return to_bytes(apply_windowing(values, window), (0, 255))
    if display.get("VOILUTSequence"):
        values = apply_voi_lut(values.astype(np.int64), display)
    return to_bytes(np.where(padding, np.nan, values))


def _settings(header: Any, sequence: str) -> Any:
    """Enhanced files keep the rescale and the window in functional groups; classic ones at the top level."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header.get(groups)[0].get(sequence):
            return header.get(groups)[0].get(sequence)[0]
    return header
