"""Names of splits, and the lists of image names that define them."""

import logging
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pyro_kacap.data.columns import names_image
from pyro_kacap.data.discovery import entries, is_file
from pyro_kacap.data.locator import ImageLocator
from pyro_kacap.data.records import Record
from pyro_kacap.data.text import decode, folded, read_bytes

logger = logging.getLogger(__name__)

_SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@lru_cache
def normal_split(name: str) -> str | None:
    return _SPLITS.get(folded(name).strip(" ."))


def split_in_name(name: str) -> str | None:
    """The one split that a name such as `Flickr_8k.devImages` or `captions_val2017` mentions."""
    splits = {normal_split(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def apply_split_lists(records: list[Record], table: Path, locator: ImageLocator) -> list[Record]:
    """Give each record the split whose list, beside the table, names its image."""
    splits: dict[Path, str] = {}
    for path in entries(table.parent):
        split = split_in_name(path.stem) if path.suffix.lower() == ".txt" else None
        if split is None or path == table or not is_file(path):
            continue
        for image in _listed_images(path, locator):
            if splits.setdefault(image, split) != split:
                logger.warning("%s is in two split lists; it is kept out of training.", image)
                splits[image] = max(splits[image], split, key=("train", "val", "test").index)
    images = {record.image for record in records} if splits else set()
    if images.isdisjoint(splits):
        return records
    if unlisted := images - splits.keys():
        logger.warning(
            "%d of the images in %s, such as %s, are in none of the split lists beside it and have no split.",
            *(len(unlisted), table, min(unlisted).name),
        )
    return [replace(record, split=splits.get(record.image)) for record in records]


def _listed_images(path: Path, locator: ImageLocator) -> list[Path]:
    names = [line.strip() for line in decode(read_bytes(path), path).split("\n") if line.strip()]
    if not all(names_image(name) or len(name.split()) == 1 for name in names[:20]):
        return []  # a caption or a note that happens to have such a name
    return [image for name in names if isinstance(image := locator.locate(name), Path)]
