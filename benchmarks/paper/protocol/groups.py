"""Three groups of each data set, each divided into images for pre-training, for interaction, and held out."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from pyro_kacap import Record, read_captions
from pyro_kacap.evaluation import simulated_keywords
from pyro_kacap.evaluation.report import Item, items_of
from pyro_kacap.text.tokens import token_keys

INTERACTIONS, MOST_PHOTOS = 50, 600  # in each group

# A photo joins the first group whose words occur in at least three of its five captions.
PHOTO_WORDS = {
    "transport": "bike bikes biker bicycle bicycles cyclist motorcycle motorcycles motorbike car cars truck bus train "
    "boat kayak canoe raft plane airplane scooter",
    "sport": "football soccer baseball basketball hockey tennis rugby cricket player players skateboard skateboarder "
    "snowboard snowboarder skier skiing surfer surfing surfboard climber",
    "animals": "dog dogs puppy puppies horse horses bird birds cat cow sheep duck",
}
MERGED = {
    "medpix": {
        "head": ["Head"],
        "spine and muscles": ["Spine and Muscles"],
        "trunk": ["Thorax", "Abdomen", "Reproductive and Urinary System"],
    },
    "ucm": {
        "built-up": [
            *("buildings", "denseresidential", "mediumresidential", "mobilehomepark", "sparseresidential"),
            *("storagetanks", "tenniscourt"),
        ],
        "open land": ["agricultural", "baseballdiamond", "beach", "chaparral", "forest", "golfcourse", "river"],
        "transport": ["airplane", "freeway", "harbor", "intersection", "overpass", "parkinglot", "runway"],
    },
}


@dataclass(frozen=True)
class Division:
    pretraining: list[Record]
    interaction: list[Item]  # each with 1 to 5 simulated keywords of its first reference, shuffled
    held_out: list[Item]


def divide(data: Path, name: str) -> Division:
    rng, division = random.Random(0), Division([], [], [])
    cases = _cases(data / name)
    for group, items in sorted(_grouped(name, items_of(read_captions(data / name).records), rng).items()):
        by_case: dict[str, list[Item]] = {}
        for item in items:
            by_case.setdefault(cases.get(item.image.name, item.image.name), []).append(replace(item, group=group))
        queue = rng.sample(list(by_case.values()), len(by_case))
        division.pretraining.extend(
            Record(item.image, text) for item in _take(queue, len(items) // 3) for text in item.references
        )
        for item in _take(queue, INTERACTIONS)[:INTERACTIONS]:
            item.references = rng.sample(item.references, len(item.references))
            item.keywords = simulated_keywords(item.references[0], rng.randint(1, 5), rng)
            rng.shuffle(item.keywords)
            division.interaction.append(item)
        division.held_out.extend(item for case in queue for item in case)
    return division


def _take(cases: list[list[Item]], count: int) -> list[Item]:
    """Whole cases, because the images of one patient often share a caption."""
    taken: list[Item] = []
    while len(taken) < count:
        taken += cases.pop()
    return taken


def _cases(folder: Path) -> dict[str, str]:
    if not (folder / "captions.csv").exists():
        return {}
    table = pd.read_csv(folder / "captions.csv", dtype=str)
    return {Path(image).name: case for image, case in zip(table.image, table.case, strict=True)}


def _grouped(name: str, items: list[Item], rng: random.Random) -> dict[str, list[Item]]:
    if name in MERGED:
        return {group: [item for item in items if item.group in parts] for group, parts in MERGED[name].items()}
    words = {group: set(text.split()) for group, text in PHOTO_WORDS.items()}
    groups: dict[str, list[Item]] = {group: [] for group in words}
    for item in items:
        votes = {group: sum(not words[group].isdisjoint(token_keys(t)) for t in item.references) for group in words}
        if found := next((group for group in words if votes[group] >= 3), None):
            groups[found].append(item)
    return {group: rng.sample(photos, min(len(photos), MOST_PHOTOS)) for group, photos in groups.items()}
