"""What a gallery remembers of a file. One that changes is replaced by a new record."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyro_kacap.results import DOUBTFUL_BELOW, Span
from pyro_kacap.workspace.gallery.texts import folded
from pyro_kacap.workspace.gallery.watch import Signature
from pyro_kacap.workspace.results import FeedbackItem, GalleryImage
from pyro_kacap.workspace.storage.kept_captions import Job
from pyro_kacap.workspace.storage.paths import valid_utf8


class Judged(NamedTuple):
    """What the model makes of a caption: its own, or one that the image has already."""

    text: str
    confidence: float
    marked: tuple[Span, ...]
    unfamiliar: bool = False


@dataclass(slots=True, eq=False)
class GalleryFile:
    name: str
    path: Path
    signature: Signature = ()  # of the file, when the digest was taken
    digest: str = ""
    id: str = ""  # empty until the file is read
    copies: tuple[str, ...] = ()  # the names of the other files with its pixels
    is_copy: bool = False  # one of those stands for it
    problem: str | None = None
    note: str | None = None
    beside: str | None = None
    tags: str | None = None
    job: Job | None = None  # how the model is to be asked. None: it must be read again first
    item: FeedbackItem | None = None  # its feedback when it was read
    from_file: str | None = None  # a caption that lies with it, unless newer feedback has one
    done_for: object = None  # the version, field and wording that gave the three below
    automatic: Judged | None = None
    checked: Judged | None = None
    vector: np.ndarray | None = None  # SigLIP's
    encoding: threading.Lock = field(default_factory=threading.Lock)

    @property
    def order(self) -> str:
        """As ``find_images`` has them: a folder's contents stand together."""
        return self.name.replace("/", "\0")

    def status(self, item: FeedbackItem | None) -> str:
        if self.problem:
            return "unreadable"
        if item:
            return "taught" if item.caption else "keywords"
        if self.from_file:
            return "file"
        if self.automatic is None:
            return "waiting"
        return "doubtful" if self.automatic.confidence < DOUBTFUL_BELOW or self.automatic.unfamiliar else "automatic"

    def has_status(self, status: str, item: FeedbackItem | None) -> bool:
        if status != "doubted":
            return self.status(item) == status
        return bool(self.existing(item) and (judged := self.judged(item)) and judged.confidence < DOUBTFUL_BELOW)

    def existing(self, item: FeedbackItem | None) -> str | None:
        """Its caption, unless that is the model's."""
        return self.from_file or (item.caption if item else None)

    def caption(self, item: FeedbackItem | None) -> str | None:
        return self.existing(item) or (self.automatic.text if self.automatic else None)

    def judged(self, item: FeedbackItem | None) -> Judged | None:
        """Of its present caption."""
        if self.problem or not (text := self.existing(item)):
            return None if self.problem else self.automatic
        return self.checked if self.checked and self.checked.text == text else None

    def matches(self, terms: Iterable[str], item: FeedbackItem | None) -> bool:
        texts = self.name, *self.copies, self.caption(item) or "", self.beside or self.tags or ""
        text = folded(" ".join([*texts, *(item.keywords if item else ())]))
        return all(term in text for term in terms)

    def image(self, item: FeedbackItem | None) -> GalleryImage:
        problem, note = (text and valid_utf8(text) for text in (self.problem, self.note))
        confidence = judged.confidence if (judged := self.judged(item)) else None
        return GalleryImage(
            self.id,
            self.name,
            self.path,
            self.status(item),
            self.caption(item),
            self.beside,
            item,
            problem,
            None if self.existing(item) else confidence,
            note,
            self.tags,
            bool(self.from_file),
            self.copies,
            self.job.facts if self.job else (),
            judged.marked if judged else (),
            confidence if self.existing(item) else None,
        )
