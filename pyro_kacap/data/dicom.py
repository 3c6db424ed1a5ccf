"""DICOM pixels as a viewer would show them. No patient field leaves this module."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyro_kacap.data.pixels import check_size, to_bytes
from pyro_kacap.errors import ImageError


def read_dicom(path: Path) -> tuple[Image.Image, int]:
    """Return the first frame and the number of frames."""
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
