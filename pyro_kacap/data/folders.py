"""A folder with no caption file as a data set: each image with what lies beside it or in it."""

from functools import partial
from pathlib import Path

from pyro_kacap.data.columns import plain_name
from pyro_kacap.data.discovery import find_images
from pyro_kacap.data.metadata.photo import PARTS
from pyro_kacap.data.records import Dataset, Part, Reading, Record, Said, normal_split
from pyro_kacap.data.sidecars import Neighbourhood, find_sidecar, terse_as_tags


def read_sidecars(folder: Path, reading: Reading) -> Dataset:
    """Pair the images under `reading.images`, by default `folder` itself, with the texts at that place in `folder`."""
    root, nearby = (reading.images or folder).absolute(), Neighbourhood()
    part = next((each for each in PARTS if plain_name(each) == plain_name(reading.columns.caption or "")), None)
    found: dict[Path, list[Said]] = {}
    problems, any_file = [], False
    for image in find_images([root]):
        place = folder.absolute() / image.parent.relative_to(root)
        said = [_of_part(each, part) for each in nearby.said(image, place, reading.known_caption, part)]
        unread = [each.problem for each in said if each.problem]
        if useful := [each for each in said if each.captions or each.keywords]:
            found[image] = useful
        elif part in ("alt-text", "title"):
            unread = unread or [f"{image} has no {part.replace('-', ' ')}; add one, or leave out --caption-column."]
        elif not (unread := unread or _why_nothing(image, place, nearby)):
            problems.append(f"{image} has no caption; write one in {image.stem}.txt.")
        problems += unread
        any_file |= bool(unread)

    texts = [each for said in found.values() for each in said if each.file.suffix.lower() == ".txt"]
    mostly_tags = 2 * sum(not each.captions for each in texts) >= len(texts)
    records = []
    for image, said in found.items():
        if mostly_tags:
            said = [each if reading.known_caption(", ".join(each.captions)) else terse_as_tags(each) for each in said]
        records += _records(image, said, normal_split(image.relative_to(root).parts[0]), reading)
    return Dataset(tuple(records), tuple(problems) if found or any_file else (), beside=True)


def _of_part(said: Said, part: Part | None) -> Said:
    """A text or JSON file holds a description, and no other part."""
    return said._replace(captions=[]) if part and part != (said.part or "description") else said


def _why_nothing(image: Path, place: Path, nearby: Neighbourhood) -> list[str]:
    if unused := nearby.why_unused(image, place):
        return [f"{place / unused}"]
    return [f"{empty} is empty; write a caption in it."] if (empty := find_sidecar(place / image.name)) else []


def _records(image: Path, said: list[Said], split: str | None, reading: Reading) -> list[Record]:
    keywords = next((each.keywords for each in said if each.keywords), None)
    # A person's caption in any of the files comes before the model's.
    described = min((each for each in said if each.captions), key=partial(reading.by_model, image), default=None)
    if described is None:
        return [Record(image, None, keywords, split)]
    # Naming its folder teaches a caption from a file, as it would any other file's.
    source = None if described.source == "file" else described.source
    return [
        Record(image, caption, keywords, split, source=source, file=described.file, part=described.part)
        for caption in described.captions
    ]
