"""A transparent picture is laid on a ground that shows it."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from pyro_kacap.data import image_digest, load_image, store_image
from pyro_kacap.data.images import orientation, reading_key

SHIRT = [(150, 60), (360, 60), (480, 180), (400, 230), (380, 460), (130, 460), (110, 230), (30, 180)]


def drawn(draw, size=(512, 512)):
    image = Image.new("RGBA", size)
    draw(ImageDraw.Draw(image))
    return image


def house(colour="white", door=(0, 0, 0, 0), **outline):
    def draw(pen):
        pen.polygon(
            [(256, 40), (470, 240), (400, 240), (400, 450), (112, 450), (112, 240), (42, 240)], colour, **outline
        )
        pen.rectangle((230, 340, 285, 450), door)

    return drawn(draw)


def lines(colour, side=512):
    return drawn(lambda pen: [pen.line((9, y, side - 9, side - y), colour) for y in range(9, side, 99)], (side, side))


def logo(text, icon=None):
    def draw(pen):
        pen.text((220, 50), "Harbour", text, ImageFont.load_default(90))
        if icon:
            pen.ellipse((20, 20, 190, 190), icon)

    return drawn(draw, (640, 210))


def shirt(darkest=205, lightest=255):
    folds = np.add.outer(np.sin(np.arange(512) / 60), np.sin(np.arange(512) / 25)) / 4 + 0.5
    cloth = Image.fromarray((darkest + folds * (lightest - darkest)).astype(np.uint8)).convert("RGBA")
    cloth.putalpha(drawn(lambda pen: pen.polygon(SHIRT, "white")).getchannel("A"))
    return cloth


def fringed():
    """As a program makes it that smooths colour and opacity apart."""
    return Image.merge("RGBA", [band.filter(ImageFilter.GaussianBlur(1)) for band in house().split()])


def ground(image):
    return load_image(image).getpixel((0, 0))


VANISHING = {
    "white": house,
    "cream": lambda: house("#fff8e0"),
    "translucent": lambda: house((255, 255, 255, 90)),
    "with a red door": lambda: house(door="red"),
    "with a grey fringe": fringed,
    "an icon": lambda: house().resize((24, 24)),
    "small in a large canvas": lambda: house().resize((64, 64)).crop((-900, -900, 600, 600)),
    "grey lines": lambda: lines("#ddd"),
    "yellow lines": lambda: lines("yellow"),
    "hairlines on a large sheet": lambda: lines("white", 2400),
    "pale text": lambda: logo("#d8e4f0"),
    "white text beside an orange icon": lambda: logo("white", "orangered"),
}
ORDINARY = {
    "black": lambda: house("black"),
    "yellow": lambda: house("yellow"),
    "white with an outline": lambda: house(outline="black", width=4),
    "a cut-out with a white rim": lambda: house("brown", "brown", outline="white", width=4),
    "faint black": lambda: house((0, 0, 0, 20)),
    "black hairlines": lambda: lines("black", 2400),
    "a white shirt": shirt,
    "a brightly lit shirt": lambda: shirt(228),
    "a shirt with deep folds": lambda: shirt(90),
    "white text on a badge": lambda: Image.alpha_composite(
        drawn(lambda pen: pen.rounded_rectangle((9, 9, 630, 200), 40, "navy"), (640, 210)), logo("white")
    ),
}


@pytest.mark.parametrize("name", VANISHING)
def test_what_would_vanish_on_white_is_laid_on_black(name):
    assert ground(VANISHING[name]()) == (0, 0, 0)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_cut_out_stays_on_white(name):
    assert ground(ORDINARY[name]()) == (255, 255, 255)


def test_white_and_black_together_are_laid_on_grey():
    assert ground(logo("white", "black")) == (128, 128, 128)


def test_a_white_picture_on_a_faint_veil_shows():
    veiled = Image.alpha_composite(Image.new("RGBA", (512, 512), (255, 255, 255, 20)), house())
    assert load_image(veiled).getextrema() == ((20, 255),) * 3


def save_palette(image, path):
    indexed = image.getchannel("A").point(lambda opacity: opacity // 255).convert("P")
    indexed.putpalette([255] * 6)  # the transparent entry is white too
    indexed.save(path, transparency=0, optimize=False)


WRITERS = {
    "rgba.png": Image.Image.save,
    "rgba.webp": lambda image, path: image.save(path, lossless=True),
    "rgba.tif": Image.Image.save,
    "grey.png": lambda image, path: image.convert("LA").save(path),
    "palette.png": save_palette,
    "palette.gif": save_palette,
    "keyed.png": lambda image, path: image.convert("RGB").save(path, transparency=(0, 0, 0)),
    "deep.tif": lambda image, path: tifffile.imwrite(path, np.asarray(image, "u2") * 257, extrasamples=[2]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_transparency_shows_the_picture_and_has_new_keys(tmp_path, name):
    WRITERS[name](house(), path := tmp_path / name)
    assert ImageChops.difference(load_image(path), house().convert("RGB")).getbbox() is None
    # Those under which features, stored copies and captions of the picture on white were kept.
    assert reading_key(path) not in (image_digest(path), f"{image_digest(path)}/2")
    assert orientation(path) != "None 2"
    assert store_image(path).reading == reading_key(path)


def test_what_was_kept_of_opaque_images_stays_valid(tmp_path):
    house().convert("RGB").save(path := tmp_path / "opaque.png")
    assert (reading_key(path), orientation(path)) == (image_digest(path), "None 2")
    assert reading_key(house()) != image_digest(house())
