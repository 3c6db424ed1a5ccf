"""Caption real photos, teach kacap a house style from eight of them, and caption others before and after."""

import csv
import logging
from importlib.resources import files
from pathlib import Path

from pyro_kacap import Captioner, Feedback

SAMPLES = Path(str(files("skimage") / "data"))  # photos that ship with scikit-image

KEYWORDS = {"astronaut.png": "smiles, flag, orange suit", "chelsea.png": "tabby cat", "coffee.png": "espresso, saucer"}
with Path(__file__).with_name("lesson.csv").open(encoding="utf-8", newline="") as file:
    LESSON = {row["image"]: row["caption"] for row in csv.DictReader(file)}
UNSEEN = ("chelsea.png", "coffee.png", "grass.png")


def teach(starter: Captioner) -> Captioner:
    """The photos have nothing in common, so their field is given a name, by which it is asked for later."""
    lesson = [Feedback(SAMPLES / name, caption=caption, field="archive") for name, caption in LESSON.items()]
    return starter.update(lesson, progress=True)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pyro_kacap").setLevel(logging.INFO)
    starter = Captioner.starter()
    print("Captions, without keywords and with them")
    for name, keywords in KEYWORDS.items():
        print(f"  {name}\n    {starter.caption(SAMPLES / name)}")
        print(f"    [{keywords}] {starter.caption(SAMPLES / name, keywords)}")

    print(f"\nTeaching a house style from {len(LESSON)} captions, such as: {LESSON['camera.png']}")
    taught = teach(starter)
    assert taught.report is not None
    print(f"  {taught.report.check}")

    print("\nPhotos that were not taught, and whose subjects the lesson never named")
    for name in UNSEEN:
        before, after = starter.caption(SAMPLES / name), taught.caption(SAMPLES / name, field="archive")
        print(f"  {name}\n    before: {before}\n    after:  {after}")


if __name__ == "__main__":
    main()
