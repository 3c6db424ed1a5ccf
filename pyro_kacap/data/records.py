"""What the caption readers produce."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Record:
    """One caption of an image, or its keywords as typed, or both. `split` is "train", "val", "test" or None."""

    image: Path
    caption: str | None = None
    keywords: str | None = None
    split: str | None = None
    group: str | None = None
    image_id: str | None = None  # as COCO and Karpathy files number their images
    source: str | None = None  # who wrote the caption, in a table that kacap exported


@dataclass(frozen=True)
class Dataset:
    """The usable records of a source, and one sentence for each row that was left out."""

    records: tuple[Record, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """How to read a source."""

    images: Path | None = None
    caption_column: str | None = None
    need_images: bool = True  # False: a row is kept even if its image is missing
    known_caption: Callable[[str], bool] = lambda text: False  # a `.txt` that is a caption, however it looks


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


class BadRow(NamedTuple):
    """A row that cannot be used, with the cause and the remedy."""

    place: str
    reason: str


def quoted(text: str) -> str:
    """A value from a file, made short and single-line for a message."""
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= 100 else f'"{text[:60]}...{text[-37:]}"'
