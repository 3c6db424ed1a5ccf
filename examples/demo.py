"""Caption real photos, teach kacap a kind of image that it cannot name, and caption others of that kind."""

import logging
from importlib.resources import files
from pathlib import Path

from PIL import Image

from pyro_kacap import Captioner, Feedback

SAMPLES = Path(str(files("skimage") / "data"))  # photos that ship with scikit-image

KEYWORDS = {"astronaut.png": "smiles, flag, orange suit", "chelsea.png": "tabby cat", "coffee.png": "espresso, saucer"}
CORRECTION = "Colonic glands stained for FHL2, with a hematoxylin counterstain."


def quarters(name: str) -> list[Image.Image]:
    with Image.open(SAMPLES / name) as photo:
        side = min(photo.size) // 2
        return [photo.crop((x, y, x + side, y + side)) for y in (0, side) for x in (0, side)]


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pyro_kacap").setLevel(logging.INFO)
    starter = Captioner.starter("vlm")
    print("Captions, without keywords and with them")
    for name, keywords in KEYWORDS.items():
        print(f"  {name}\n    {starter.caption(SAMPLES / name)}")
        print(f"    [{keywords}] {starter.caption(SAMPLES / name, keywords)}")

    print(f"\nTeaching the upper half of a microscope slide, as two images: {CORRECTION}")
    tiles = quarters("ihc.png")
    taught = starter.update([Feedback(tile, caption=CORRECTION) for tile in tiles[:2]], progress=True)
    assert taught.report is not None
    print(f"  active units: {taught.report.units_before} before, {taught.report.units_after} after")

    print("\nAutomatic captions of images that were not taught")
    unseen = {"lower left": tiles[2], "lower right": tiles[3], "astronaut.png": Image.open(SAMPLES / "astronaut.png")}
    for name, image in unseen.items():
        print(f"  {name}\n    before: {starter.caption(image)}\n    after:  {taught.caption(image)}")


if __name__ == "__main__":
    main()
