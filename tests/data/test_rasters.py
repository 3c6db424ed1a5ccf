"""Scientific and survey images: missing values, hot pixels, bands, and what cannot be read."""

import imagecodecs
import numpy as np
import pytest
import tifffile

from pyro_kacap.data import find_images, load_image
from pyro_kacap.data.images import image_size
from pyro_kacap.errors import ImageError

COLOUR = np.kron(np.array([[[200, 40, 0], [0, 140, 60]], [[150, 200, 255], [9, 9, 9]]]), np.ones((8, 8, 1))).astype(
    "u1"
)
RAMP = np.kron(np.linspace(0, 1, 8)[None], np.ones((16, 2)))
GEO, NO_DATA = (34735, "H", 4, (1, 1, 0, 0)), 42113


@pytest.fixture
def read(tmp_path):
    def read(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return np.asarray(load_image(tmp_path / "a.tif")).astype(int)

    return read


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("dtype", "gain"), [("u1", 1), ("u2", 257), (">u2", 16), ("f4", 1 / 255), ("f8", 40), ("i2", 4)]
)
def test_colour_is_the_same_at_any_depth_and_in_any_layout(read, tmp_path, dtype, gain, planar, compression):
    values = (COLOUR.astype(float) * gain).astype(dtype)
    values, layout = (np.moveaxis(values, 2, 0), "separate") if planar else (values, "contig")
    assert (read(values, photometric="rgb", planarconfig=layout, compression=compression) == COLOUR).all()
    assert image_size(tmp_path / "a.tif") == (16, 16)


@pytest.mark.parametrize(("dtype", "missing"), [("f4", "-9999"), ("i2", "-32768"), ("u2", "65535"), ("f4", "nan")])
def test_cells_without_data_are_black_and_set_no_range(read, dtype, missing):
    values = 200 + 70 * RAMP
    values[:4] = float(missing)
    shown = read(values.astype(dtype), extratags=[(NO_DATA, "s", 0, missing)])[..., 0]
    assert (shown[:4] == 0).all()
    assert abs(shown[4:] - 255 * RAMP[4:]).max() <= 4


@pytest.mark.parametrize("defect", [np.s_[5, 5], np.s_[:, 5], np.s_[5, 5:7]])
def test_hot_pixels_set_no_range(read, tmp_path, defect):
    grey, colour = (100 + 700 * RAMP).astype("u2"), COLOUR.astype("u2") * 16
    grey[defect] = colour[defect] = 65535
    assert abs(read(grey)[8, 8:, 0] - 255 * RAMP[8, 8:]).max() <= 1
    assert (read(colour, photometric="rgb")[8:, 8:] == COLOUR[8:, 8:]).all()
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(colour))
    assert (np.asarray(load_image(tmp_path / "a.png"))[8:, 8:] == COLOUR[8:, 8:]).all()


def test_a_picture_of_single_bright_points_keeps_them(read):
    stars = np.full((16, 16), 100, "u2")
    stars[3, 3] = 4000
    assert read(stars)[3, 3, 0] == 255


def test_a_measured_band_is_no_alpha_but_a_mask_is(read, caplog):
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"], "extratags": [GEO]}
    assert (read(np.dstack([COLOUR, (30 + 60 * RAMP).astype("u1")]), **options) == COLOUR).all()
    assert "has 4 bands" in caplog.text
    masked = read(np.dstack([COLOUR, (255 * (RAMP > 0.5)).astype("u1")]), **options)
    assert (masked[:, :8] == 255).all()
    assert (masked[:, 8:] == COLOUR[:, 8:]).all()


@pytest.mark.parametrize("count", [4, 7])
def test_a_stack_of_bands_is_in_colour_with_a_note(read, caplog, count):
    bands = np.moveaxis(np.dstack([COLOUR] * 3)[..., :count], 2, 0).astype("u2") * 16
    assert (read(bands, photometric="minisblack", planarconfig="separate") == COLOUR).all()
    assert f"has {count} bands; the first three" in caplog.text


def test_a_deep_tiff_is_turned_upright_and_reduced(read):
    large = np.kron(COLOUR, np.ones((100, 200, 1), "u2")) * 257
    shown = read(large, photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert (shown.shape, shown[0, -1].tolist()) == ((1600, 800, 3), [200, 40, 0])


def test_a_slide_is_read_at_the_smallest_level_that_is_enough(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.svs", bigtiff=True) as file:
        for level, side in enumerate((1600, 800, 400)):
            options = {"subfiletype": 1} if level else {"subifds": 2}
            file.write(np.full((side, side, 3), level, "u1"), tile=(256, 256), compression="zlib", **options)
    [found] = find_images([tmp_path])
    assert load_image(found).getpixel((0, 0)) == (1, 1, 1)


@pytest.mark.parametrize("name", ["a.NEF", "a.orf", "a.raf", "dng.tif"])
def test_a_camera_raw_file_is_refused_and_its_preview_is_not_used(tmp_path, name):
    tifffile.imwrite(tmp_path / name, COLOUR, extratags=[(50706, "B", 4, (1, 4, 0, 0))] * name.startswith("dng"))
    [found] = find_images([tmp_path])
    with pytest.raises(ImageError, match="camera raw"):
        load_image(found)


def test_masks_are_skipped_with_a_note_and_patterns_leave_files_out(tmp_path, caplog):
    names = ["a.jpg", "a-masklabel.png", "a_mask.png", "tribal_mask.png", "b.czi", "Thumbs/a.jpg", "x/c_small.JPG"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path], ["thumbs/", "*_small.jpg", tmp_path.name])
    assert [path.name for path in found] == ["a.jpg", "b.czi", "tribal_mask.png"]
    assert "masks of other images" in caplog.text
