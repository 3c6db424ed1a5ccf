"""Caption real photos, teach kacap two that it knows nothing about, and see what changed."""

import logging
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageOps

from pyro_kacap import Captioner, Feedback

SAMPLES = Path(str(files("skimage") / "data"))  # photos that ship with scikit-image

KEYWORDS = {"astronaut.png": "smiles, flag, orange suit", "chelsea.png": "tabby cat", "motorcycle_left.png": "garage"}
CORRECTIONS = {
    "ihc.png": "Colonic glands stained for FHL2, with a hematoxylin counterstain.",
    "hubble_deep_field.jpg": "Distant galaxies in the Hubble eXtreme Deep Field.",
}


def another_view(name: str) -> Image.Image:
    """The photo mirrored and cropped, so that it is not the image that was taught."""
    with Image.open(SAMPLES / name) as photo:
        return ImageOps.mirror(ImageOps.crop(photo, min(photo.size) // 10))


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pyro_kacap").setLevel(logging.INFO)
    starter = Captioner.starter()
    print("Captions, without keywords and with them")
    for name, keywords in KEYWORDS.items():
        print(f"  {name}\n    {starter.caption(SAMPLES / name)}")
        print(f"    [{keywords}] {starter.caption(SAMPLES / name, keywords)}")

    print("\nTeaching two corrected captions")
    taught = starter.update([Feedback(SAMPLES / name, caption=caption) for name, caption in CORRECTIONS.items()])
    assert taught.report is not None
    print(f"  new words: {', '.join(taught.report.new_words)}")
    print(f"  active units: {taught.report.units_before} before, {taught.report.units_after} after")

    print("\nAutomatic captions of other views of those images, and of a photo that was not taught")
    for name in [*CORRECTIONS, "astronaut.png"]:
        view = another_view(name)
        print(f"  {name}\n    before: {starter.caption(view)}\n    after:  {taught.caption(view)}")


if __name__ == "__main__":
    main()
