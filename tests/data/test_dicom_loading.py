import sys

import imagecodecs
import numpy as np
import pytest

from pyro_kacap.data import find_images, load_image, store_image
from pyro_kacap.errors import ImageError

pydicom = pytest.importorskip("pydicom")

VALUES = np.array([[0, 1000, 1100, 1200, 4000]], dtype=np.uint16)
WINDOWED = [0, 0, 128, 255, 255]


def scan(values=VALUES, photometric="MONOCHROME2", **fields):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(values, photometric, 8 if values.dtype == np.uint8 else 12)
    dataset.update({"SOPClassUID": pydicom.uid.CTImageStorage, "PatientName": "Doe^Jane", **fields})
    return dataset


def saved(dataset, folder):
    dataset.save_as(folder / "IM0001", enforce_file_format=True)
    return folder / "IM0001"


def greys(path):
    return np.asarray(load_image(path))[0, :, 0].tolist()


def test_found_by_content_and_scaled_to_its_range(tmp_path):
    path = saved(scan(), tmp_path)
    assert list(find_images([tmp_path])) == [path]
    assert greys(path) == [0, 64, 70, 76, 255]
    assert b"Doe" not in store_image(path).data


def test_first_window_applies_after_rescaling(tmp_path):
    dataset = scan(RescaleSlope=1, RescaleIntercept=-1000, WindowCenter=[100, 500], WindowWidth=[200, 2000])
    assert greys(saved(dataset, tmp_path)) == WINDOWED


def test_window_of_an_enhanced_file(tmp_path):
    window, group = pydicom.Dataset(), pydicom.Dataset()
    window.update({"WindowCenter": 1100, "WindowWidth": 200})
    group.FrameVOILUTSequence = [window]
    assert greys(saved(scan(SharedFunctionalGroupsSequence=[group]), tmp_path)) == WINDOWED


def test_monochrome1_is_inverted(tmp_path):
    dataset = scan(photometric="MONOCHROME1", WindowCenter=1100, WindowWidth=200)
    assert greys(saved(dataset, tmp_path)) == [255 - grey for grey in WINDOWED]


def test_first_colour_frame_is_used_with_a_note(tmp_path, caplog):
    frames = np.random.default_rng(0).integers(0, 256, (3, 4, 6, 3), dtype=np.uint8)
    assert np.array_equal(load_image(saved(scan(frames, "RGB"), tmp_path)), frames[0])
    assert "3 frames" in caplog.text


def test_deflated_and_bare_files(tmp_path):
    dataset = scan(WindowCenter=1100, WindowWidth=200)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    assert greys(saved(dataset, tmp_path)) == WINDOWED
    del dataset.file_meta
    dataset.preamble = None
    dataset.save_as(tmp_path / "bare", implicit_vr=True)
    assert greys(tmp_path / "bare") == WINDOWED


def test_missing_extra_is_named(tmp_path, monkeypatch):
    path = saved(scan(), tmp_path)
    monkeypatch.setitem(sys.modules, "pydicom.pixels", None)
    with pytest.raises(ImageError, match=r"pyro-kacap\[dicom\]"):
        load_image(path)


@pytest.mark.parametrize(("photometric", "shown"), [("MONOCHROME2", [0, 128, 255]), ("MONOCHROME1", [255, 127, 0])])
def test_padding_is_black_and_sets_no_range(tmp_path, photometric, shown):
    dataset = scan(np.array([[3900, 1000, 1100, 1200, 4000]], np.uint16), photometric)
    dataset.add_new("PixelPaddingValue", "US", 4000)
    dataset.add_new("PixelPaddingRangeLimit", "US", 3800)
    assert greys(saved(dataset, tmp_path)) == [0, *shown, 0]


def test_a_window_has_the_function_that_the_file_names(tmp_path):
    dataset = scan(WindowCenter=1100, WindowWidth=200, VOILUTFunction="SIGMOID")
    assert greys(saved(dataset, tmp_path)) == [0, 30, 128, 225, 255]


def test_12_bit_jpeg_names_a_package_that_reads_it(tmp_path):
    dataset = scan(PixelData=pydicom.encaps.encapsulate([imagecodecs.jpeg8_encode(VALUES, bitspersample=12)]))
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    with pytest.raises(ImageError, match="pylibjpeg-libjpeg"):
        load_image(saved(dataset, tmp_path))
