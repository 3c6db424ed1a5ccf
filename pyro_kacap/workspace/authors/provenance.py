"""Which caption an image has: a person's, one found in a file beside it or in its metadata, or else the model's."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pyro_kacap.data import sidecars
from pyro_kacap.data.records import Part, Said
from pyro_kacap.data.sidecars import TEXT_SUFFIXES, Neighbourhood
from pyro_kacap.data.tags import is_tag_list
from pyro_kacap.errors import DataError
from pyro_kacap.workspace.authors.authorship import Authorship, Origin, Place
from pyro_kacap.workspace.results import FeedbackItem
from pyro_kacap.workspace.storage import kept_captions
from pyro_kacap.workspace.storage.kept_captions import Job

Status = Literal["person", "reviewed", "unreviewed", "doubtful"]


@dataclass(frozen=True)
class Provenance:
    job: Job  # how the model would be asked
    authors: Authorship
    caption: str | None = None  # None until the model is asked
    source: Literal["person", "file", "model"] = "model"
    found: Said | None = None  # the file with the best claim to hold a person's caption
    tags: str | None = None  # those that lie with the image
    note: str | None = None  # why a file beside it is not used
    confidence: float | None = None  # of the model's caption
    doubtful: bool = False

    @property
    def feedback(self) -> FeedbackItem | None:
        return self.authors.feedback

    @property
    def is_from_file(self) -> bool:
        return self.found is not None and self.caption == self.found.whole

    @property
    def is_framed(self) -> bool:
        """Its caption comes from an earlier export, with the trigger or suffix of that."""
        said = self.found if self.is_from_file else None
        return said is not None and self.authors.is_framed(said.whole, Place.beside(said.file, said.part))

    @property
    def origin(self) -> Origin:
        """What its caption is in a file that an export writes."""
        if self.source == "model":
            return Origin.MODEL
        return Origin.FEEDBACK_COPY if self.feedback and self.caption == self.feedback.caption else Origin.FILE_COPY

    @property
    def status(self) -> Status:
        if self.source == "model":
            return "doubtful" if self.doubtful else "unreviewed"
        if self.origin is Origin.FEEDBACK_COPY and self.feedback and self.feedback.accepted is False:
            return "person"
        return "reviewed" if self.authors.is_models(self.caption or "") else "person"


def look_up(
    db: sqlite3.Connection,
    authors: Authorship,
    nearby: Neighbourhood,
    trusted: Callable[[Path], bool],
    part: Part | None = None,
) -> Provenance:
    """``part`` is the one field of the metadata to read, in place of the description or the alt text."""
    image, item = authors.image, authors.feedback
    job, asked = kept_captions.last_job(db, image, authors.digest)
    if item and item.keywords and (item.changed >= asked or not job.keywords):
        job = replace(job, keywords=item.keywords)
    if item and item.field and (item.changed >= asked or not job.field):
        job = replace(job, field=item.field)

    our_files = set(filter(authors.was_written, (nearby.sidecar(image, suffix) for suffix in TEXT_SUFFIXES)))

    def is_caption(text: str) -> bool:  # an edit of our own file gets the benefit of the doubt
        return authors.is_exported(text, image) or (bool(our_files) and not is_tag_list(text, fewest=3))

    said = [each for each in nearby.said(image, is_caption=is_caption, part=part) if trusted(each.file)]
    tags, note = (next(filter(None, texts), None) for texts in ([s.keywords for s in said], [s.problem for s in said]))
    found = _best_claim(authors, said, our_files)
    known = Provenance(job, authors, found=found, tags=tags, note=note or nearby.why_unused(image))
    if item and item.caption and not (found and found.edited and _is_newer(authors, found, item)):
        return replace(known, caption=item.caption, source="person")
    return replace(known, caption=found.whole, source="person" if found.edited else "file") if found else known


def text_in(file: Path) -> str | None:
    """Of a text file: empty if there is none yet, and None if it cannot be read."""
    try:
        return sidecars.read_sidecar(file) if file.exists() else ""
    except DataError:
        return None


def _best_claim(authors: Authorship, said: list[Said], our_files: set[Path]) -> Said | None:
    """The latest edit of an export, then a text that kacap did not write, then its copy of one that is gone."""
    originals, copies = [], []
    for each in (each for each in said if each.captions):
        origin = authors.origin(each.whole, Place.beside(each.file, each.part), each.source)
        if origin is Origin.PERSON:
            originals.append(each._replace(edited=each.edited or each.file in our_files))
        elif origin is Origin.FILE_COPY:
            copies.append(each._replace(edited=False))
    edits = sorted((each for each in originals if each.edited), key=lambda each: _changed(each.file), reverse=True)
    return next(iter([*edits, *originals, *copies]), None)


def _is_newer(authors: Authorship, edit: Said, item: FeedbackItem) -> bool:
    """An edit that was taken in is older than the feedback, even if its file was touched since."""
    taken_in = authors.was_found(edit.whole, Place.beside(edit.file, edit.part))
    return not taken_in and _changed(edit.file) > item.changed


def _changed(path: Path) -> str:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="milliseconds")
