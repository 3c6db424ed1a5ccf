"""Which caption an image has: a person's, one found in a file beside it or in its metadata, or else the model's."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pyro_kacap.data import sidecars
from pyro_kacap.data.sidecars import TEXT_SUFFIXES, Neighbourhood, Said
from pyro_kacap.data.tags import is_tag_list
from pyro_kacap.errors import DataError
from pyro_kacap.workspace import feedback, kept_captions
from pyro_kacap.workspace.kept_captions import Job, absolute, fingerprint
from pyro_kacap.workspace.results import FeedbackItem

Written = dict[str, sqlite3.Row]


@dataclass(frozen=True)
class Sidecar:
    path: Path
    text: str | None  # "" if there is none yet; None if it cannot be read
    ours: bool  # kacap wrote this text for this image, or there is no text to lose
    by_model: bool = False  # it is ours, and its text is the model's


@dataclass(frozen=True)
class Provenance:
    job: Job  # how the model would be asked
    caption: str | None  # None until the model is asked
    source: Literal["person", "file", "model"]
    feedback: FeedbackItem | None
    found: Said | None = None  # the first file with a caption that kacap did not write
    tags: str | None = None  # those that lie with the image
    note: str | None = None  # why a file beside it is not used
    confidence: float | None = None  # of the model's caption

    @property
    def is_from_file(self) -> bool:
        return self.found is not None and self.caption == self.found.captions[0]


def look_up(
    db: sqlite3.Connection, image: Path, digest: str, nearby: Neighbourhood, trusted: Callable[[Path], bool]
) -> Provenance:
    job, asked = kept_captions.last_job(db, image, digest)
    item, written = feedback.find(db, digest), kept_captions.written(db, digest)
    if item and item.keywords and (item.changed >= asked or not job.keywords):
        job = replace(job, keywords=item.keywords)
    if item and item.field and (item.changed >= asked or not job.field):
        job = replace(job, field=item.field)

    # Format 1 noted only that a .txt was written beside such an image, and not where.
    anywhere = any(row["beside"] for row in written.values())
    texts = (nearby.sidecar(image, suffix) for suffix in TEXT_SUFFIXES if written)
    our_files = {
        file for file in texts if fingerprint(place_text(file)) in written or (anywhere and file.suffix == ".txt")
    }

    def is_caption(text: str) -> bool:  # an edit of our own file gets the benefit of the doubt
        return is_exported(text, written) or (bool(our_files) and not is_tag_list(text, fewest=3))

    said, note = [], nearby.why_unused(image)
    try:
        for each in nearby.said(image, is_caption=is_caption):
            said += [each._replace(edited=each.edited or each.file in our_files)] * trusted(each.file)
    except DataError as error:
        note = str(error)
    foreign = (each for each in said if each.captions and not _is_ours(each, written))
    found = min(foreign, key=lambda each: not each.edited, default=None)
    known = Provenance(
        job, None, "model", item, found, next((each.keywords for each in said if each.keywords), None), note
    )
    if item and item.caption and not (found and found.edited and _changed(found.file) > item.changed):
        return replace(known, caption=item.caption, source="person")
    return replace(known, caption=found.captions[0], source="person" if found.edited else "file") if found else known


def read_sidecar(db: sqlite3.Connection, digest: str, path: Path) -> Sidecar:
    try:
        text = sidecars.read_sidecar(path) if path.exists() else ""
    except DataError:
        return Sidecar(path, None, ours=False)
    written = kept_captions.written(db, digest)
    exported = is_exported(text, written)
    return Sidecar(path, text, exported or not text, exported and bool(written[fingerprint(text)]["by_model"]))


def place_text(sidecar: Path) -> str:
    """What is noted of a file that kacap writes beside an image, so that other text there is known for an edit."""
    return f"written to {absolute(sidecar)}"


def is_exported(text: str, written: Written) -> bool:
    return bool((row := written.get(fingerprint(text))) and row["as_txt"])


def is_our_description(description: str, source: str | None, written: Written) -> bool:
    """Of XMP. A person's caption that another workspace wrote there is not."""
    return source == "model" or (source is not None and is_exported(description, written))


def _is_ours(said: Said, written: Written) -> bool:
    if said.file.suffix.lower() in TEXT_SUFFIXES:
        return is_exported(said.captions[0], written)
    return is_our_description(said.captions[0], said.source, written)


def _changed(path: Path) -> str:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="milliseconds")
