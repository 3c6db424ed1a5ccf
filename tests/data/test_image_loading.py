import hashlib
import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from pyro_kacap.data import image_digest, load_image, store_image
from pyro_kacap.errors import ImageError

RAMP = np.tile(np.linspace(0, 1, 64), (32, 1))


@pytest.fixture
def picture():
    return Image.fromarray((np.dstack([RAMP, 1 - RAMP, RAMP**2]) * 255).astype(np.uint8))


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def png(width, height, depth, rows):
    """An RGB PNG of a kind that Pillow cannot write."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def test_ordinary_jpeg_is_untouched(tmp_path, picture):
    picture.resize((1024, 1000)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as plain:
        assert load_image(tmp_path / "a.jpg").tobytes() == plain.convert("RGB").tobytes()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "PNG"), ("LA", "PNG"), ("P", "GIF"), ("RGBA", "WEBP"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "BMP")],
)
def test_formats_are_recognised_by_content(tmp_path, picture, mode, kind):
    converted = picture.quantize() if mode == "P" else picture.convert(mode)
    converted.save(tmp_path / "a.JPG", kind)
    loaded = load_image(tmp_path / "a.JPG")
    assert loaded.mode == "RGB"
    assert distance(loaded, converted.convert("RGB")) < 4


def test_heic(tmp_path, picture, monkeypatch):
    pytest.importorskip("pillow_heif").from_pillow(picture).save(tmp_path / "a.heic", quality=95)
    assert distance(load_image(tmp_path / "a.heic"), picture) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"pyro-kacap\[heic\]"):
        load_image(tmp_path / "a.heic")


@pytest.mark.parametrize("size", [8, 1600])
@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("P", {"transparency": 0})])
def test_transparency_is_laid_on_white(tmp_path, size, mode, options):
    Image.new(mode, (size, size)).save(tmp_path / "a.png", **options)
    assert np.asarray(load_image(tmp_path / "a.png")).min() == 255


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_is_applied_once(tmp_path, picture, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
    assert distance(load_image(load_image(tmp_path / name)), picture) < 4
    assert distance(load_image(store_image(tmp_path / name)), picture) < 4


def test_first_page_is_used_with_a_note(tmp_path, picture, caplog):
    picture.save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert distance(load_image(tmp_path / "a.tif"), picture) == 0
    assert "2 frames" in caplog.text


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high"),
    [
        ("a.png", "u2", 0, 65535),
        ("a.png", "u2", 300, 4095),
        ("a.tif", ">u2", 0, 4095),
        ("a.tif", "i4", -1000, 3000),
        ("a.tif", "f4", -0.1, 0.3),
    ],
)
def test_deep_grey_is_scaled_to_its_range(tmp_path, name, dtype, low, high):
    Image.fromarray((low + RAMP * (high - low)).astype(dtype)).save(tmp_path / name)
    assert distance(load_image(tmp_path / name).getchannel(0), RAMP * 255) < 1


def test_missing_values_do_not_set_the_range():
    values = RAMP.astype(np.float32)
    values[0, :3] = np.nan, np.inf, -3.4e38
    assert distance(load_image(Image.fromarray(values)).getchannel(0), RAMP * 255) < 1


def test_twelve_bit_colour_is_not_black(tmp_path):
    rows = (np.dstack([RAMP] * 3) * 4095).astype(">u2")
    (tmp_path / "a.png").write_bytes(png(64, 32, 16, b"".join(b"\0" + row.tobytes() for row in rows)))
    assert distance(load_image(tmp_path / "a.png").getchannel(0), RAMP * 255) < 10


@pytest.mark.parametrize("name", ["a.jpg", "a.bmp"])
def test_large_images_are_reduced(tmp_path, picture, name):
    picture.resize((2001, 1601), Image.Resampling.NEAREST).save(tmp_path / name)
    loaded = load_image(tmp_path / name)
    assert loaded.size == (1001, 801)
    assert distance(loaded.resize(picture.size), picture) < 2


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_size_limit_is_checked_before_decoding(tmp_path, side):
    (tmp_path / "a.png").write_bytes(png(side, side, 8, b""))
    with pytest.raises(ImageError, match="250 megapixels"):
        load_image(tmp_path / "a.png")


def test_bad_files_are_named(tmp_path, picture):
    picture.resize((400, 400)).save(whole := io.BytesIO(), "JPEG")
    (tmp_path / "half.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "folder.jpg").mkdir()
    zipfile.ZipFile(tmp_path / "zip.jpg", "w").close()
    causes = {"half": "damaged", "empty": "is empty", "folder": "not a file", "zip": "not an image", "no": "not exist"}
    for stem, cause in causes.items():
        with pytest.raises(ImageError, match=rf"{stem}\.jpg.*{cause}"):
            load_image(tmp_path / f"{stem}.jpg")


def test_digests(tmp_path, picture):
    picture.save(path := tmp_path / "a.png")
    assert image_digest(str(path)) == hashlib.sha256(path.read_bytes()).hexdigest()
    assert image_digest(picture) == image_digest(picture.copy())
    assert image_digest(Image.new("L", (2, 3))) != image_digest(Image.new("L", (3, 2)))
    assert image_digest(Image.new("P", (2, 2), (255, 0, 0))) != image_digest(Image.new("P", (2, 2), (0, 0, 255)))
    with pytest.raises(ImageError, match="does not exist"):
        image_digest(tmp_path / "gone.png")


@pytest.mark.parametrize(("size", "kept"), [((64, 32), (64, 32)), ((2000, 1000), (1024, 512)), ((9000, 2), (2048, 1))])
def test_stored_copy_is_small_and_outlives_the_file(tmp_path, picture, size, kept):
    picture.resize(size).save(path := tmp_path / "a.bmp")
    stored, digest = store_image(path), image_digest(path)
    path.unlink()
    assert load_image(stored).size == kept
    assert stored.original_digest == digest
    assert image_digest(stored) == hashlib.sha256(stored.data).hexdigest()
    assert store_image(stored) is stored


def test_stored_copy_is_lossless(picture):
    assert load_image(store_image(picture)).tobytes() == picture.tobytes()


def test_importing_stays_light():
    code = "import sys, pyro_kacap.data; sys.exit(any(name in sys.modules for name in ('torch', 'pandas')))"
    subprocess.run([sys.executable, "-c", code], check=True)
