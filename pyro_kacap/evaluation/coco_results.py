"""Captions that another program wrote, in COCO's results format: ``[{"image_id": 42, "caption": "..."}]``."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyro_kacap.data.json_formats import json_entries
from pyro_kacap.data.records import BadRow, quoted
from pyro_kacap.data.text import cleaned, decode, read_bytes
from pyro_kacap.errors import DataError
from pyro_kacap.evaluation.report import Item


def read_results(path: Path, items: Sequence[Item]) -> dict[int, str]:
    """The caption for each item that has one, by the item's number."""
    numbers = _by_id(items)
    captions: dict[int, str] = {}
    for entry in json_entries(path, decode(read_bytes(path), path)):
        if isinstance(entry, BadRow):
            raise DataError(f"{path}, {entry.place}: {entry.reason}.")
        place, result = entry[0], {key.strip().casefold(): value for key, value in entry[1].items()}
        image_id, caption = result.get("image_id"), result.get("caption")
        if not isinstance(image_id, str) or not isinstance(caption, str):
            raise DataError(f'{path}, {place}: it needs an "image_id" and a "caption"; add what is missing.')
        found = numbers.get(_plain(image_id), [])
        if len(found) != 1:
            how_many = "several" if found else "none"
            raise DataError(
                f"{path}, {place}: the image_id {quoted(image_id)} fits {how_many} of the captioned images; "
                "use the data's own ids, or file names."
            )
        if found[0] in captions:
            raise DataError(f"{path}, {place}: the image {quoted(image_id)} has a second caption; keep one.")
        captions[found[0]] = cleaned(caption)
    if not captions:
        raise DataError(f"{path} holds no results; give a list of objects with an image_id and a caption.")
    return captions


def _by_id(items: Sequence[Item]) -> dict[str, list[int]]:
    """By the data's own ids. Without those, by file name, stem, or the number that ends the stem."""
    numbers: dict[str, list[int]] = {}
    for i, item in enumerate(items):
        stem = item.image.stem
        ids = [item.image_id] if item.image_id else [stem, *re.findall(r"\d+$", stem)]
        for key in {item.image.name, *map(_plain, ids)}:
            numbers.setdefault(key, []).append(i)
    return numbers


def _plain(image_id: str) -> str:
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", image_id.strip())
