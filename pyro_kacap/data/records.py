"""What the caption readers produce, and the names of splits."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from pyro_kacap.data.text import folded

Part = Literal["description", "alt-text", "title"]  # of a photo's metadata

_SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Record:
    """One caption of an image, or its keywords as typed, or both. `split` is "train", "val", "test" or None."""

    image: Path
    caption: str | None = None
    keywords: str | None = None
    split: str | None = None
    group: str | None = None
    image_id: str | None = None  # as COCO and Karpathy files number their images
    source: str | None = None  # who wrote the caption, in a table or in XMP that kacap exported
    prefix: str | None = None  # the words that the model's caption is to begin with
    file: Path | None = field(default=None, compare=False)  # the table, sidecar or image that gave the caption
    part: Part | None = field(default=None, compare=False)  # of that file, if it is metadata
    facts: tuple[tuple[str, str], ...] = ()  # the columns that were asked for as such, each with its value


@dataclass(frozen=True)
class Dataset:
    """The usable records of a source, and one sentence for each row that was left out."""

    records: tuple[Record, ...]
    problems: tuple[str, ...]
    beside: bool = field(default=False, compare=False)  # they lay with the images, and not in a table


class Said(NamedTuple):
    """What one file, or one part of its metadata, says of an image."""

    file: Path
    captions: list[str]
    keywords: str = ""
    source: str | None = None  # whose the caption is, if kacap wrote that into its XMP and nobody has edited it
    edited: bool = False  # kacap wrote that, and the caption is another now
    part: Part | None = None  # None for a file that is not metadata
    problem: str | None = None  # why the file, or some of it, cannot be read
    passage: str = ""  # a text file's captions, as they stand there

    @property
    def whole(self) -> str:
        """As one caption: all the sentences of a text file, or the first of a JSON file's captions."""
        return (self.passage or self.captions[0]) if self.captions else ""


class Chosen(NamedTuple):
    """The columns that a user named. Each but ``id`` may be several, with commas between them."""

    caption: str | None = None
    id: str | None = None  # the images' files are named after its values
    keywords: str | None = None
    facts: str | None = None
    to_ask: bool = False  # the table says what to write, so its captions do not matter


@dataclass(frozen=True)
class Reading:
    """How to read a source."""

    images: Path | None = None
    columns: Chosen = field(default_factory=Chosen)
    need_images: bool = True  # False: a row is kept even if its image is missing
    known_caption: Callable[[str], bool] = lambda text: False  # a `.txt` that is a caption, however it looks
    by_model: Callable[[Path, Said], bool] = lambda image, said: said.source == "model"
    among: tuple[Path, ...] = ()  # the files and folders in which ids are looked up; by default, ``images``
    tables_only: bool = False  # a folder without a table then gives no records, and no error


class Row(NamedTuple):
    """A row as the file has it, before its image is looked for. `place` is, for instance, "line 7"."""

    place: str
    image: str
    captions: list[str]
    keywords: str | None = None  # None: the file has no column for them
    split: str = ""
    group: str = ""
    image_id: str = ""
    source: str = ""
    prefix: str = ""
    rejected: bool = False
    facts: tuple[tuple[str, str], ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (any(self.captions) or self.keywords or self.prefix or self.facts)


class BadRow(NamedTuple):
    """A row that cannot be used, with the cause and the remedy."""

    place: str
    reason: str


def quoted(text: str) -> str:
    """A value from a file, made short and single-line for a message."""
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= 100 else f'"{text[:60]}...{text[-37:]}"'


@lru_cache
def normal_split(name: str) -> str | None:
    return _SPLITS.get(folded(name).strip(" ."))


def split_in_name(name: str) -> str | None:
    """The one split that a name such as `Flickr_8k.devImages` or `captions_val2017` mentions."""
    splits = {normal_split(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} - {None}
    return splits.pop() if len(splits) == 1 else None
