"""Feedback as one zip file, and merging such a file into a workspace."""

import io
import sqlite3
import zipfile
from collections import Counter
from pathlib import Path, PurePath

from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from pyro_kacap.data import StoredImage
from pyro_kacap.data.images import STORED_LONG_SIDE
from pyro_kacap.data.rewriting import Original
from pyro_kacap.errors import DataError, KacapError
from pyro_kacap.workspace.importing import archives
from pyro_kacap.workspace.results import Conflict, FeedbackItem, MergeReport
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.database import hold_back_answers
from pyro_kacap.workspace.storage.feedback import Label
from pyro_kacap.workspace.storage.kept_captions import chunks
from pyro_kacap.workspace.storage.store import Store

FORMAT_VERSION = 1
_MANIFEST = "feedback.json"
_MOST_MANIFEST_BYTES, _MOST_IMAGE_BYTES = 50_000_000, 20_000_000


class _Entry(BaseModel):
    digest: str | None = Field(pattern="^[0-9a-f]{64}$")  # of the original image; None for a sentence without one
    name: str = Field(max_length=1_000)
    keywords: list[str] = Field(fail_fast=True)
    caption: str | None
    field: str | None


class _Header(BaseModel):
    format: int


class _Manifest(_Header):
    items: list[_Entry] = Field(fail_fast=True)


def export_feedback(store: Store, file: Path) -> int:
    if not (items := feedback.by_digest(store)):
        raise DataError("There is no feedback to export; give some with `kacap teach`.")
    if file.exists():
        raise DataError(f"{file} exists already; name a new file.")
    entries = []
    with Original(file).rewriting() as out, zipfile.ZipFile(out, "w") as archive:
        for digest, item in items.items():
            if item.has_image:
                with store.reading() as db:  # a transaction each, so that writers get their turn
                    row = db.execute("SELECT data FROM images WHERE digest = ?", (digest,)).fetchone()
                if row is None:  # deleted meanwhile
                    continue
                archive.writestr(_member(digest), row["data"])
            entries.append(_entry(digest, item))
        manifest = _Manifest(format=FORMAT_VERSION, items=entries)
        archive.writestr(_MANIFEST, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)
    return len(entries)


def import_feedback(store: Store, file: Path, overwrite: bool) -> MergeReport:
    tally, conflicts = Counter[str](), list[Conflict]()
    with archives.opened(file) as archive:
        entries = _checked_entries(archive)  # all of them first, so that a damaged archive changes nothing
        for chunk in chunks(entries):
            with store.writing() as db:
                for entry, label in chunk:
                    if entry.digest is None:
                        continue
                    if ours := feedback.find(db, entry.digest):
                        conflicts += (found := _conflicts(ours, label))
                        merged = ours if found and not overwrite else _merge(store, db, ours, label)
                        tally["changed"] += merged.revision != ours.revision
                    else:
                        copy = StoredImage(_image(archive, entry.digest), entry.digest)
                        feedback.insert(db, copy, PurePath(entry.name).name, label)
                        tally["added"] += 1
                hold_back_answers(db)
    if sentences := [label for entry, label in entries if entry.digest is None]:
        with store.writing() as db:
            tally["added"] += len(feedback.add_sentences(db, sentences))
    return MergeReport(tally["added"], tally["changed"], len(entries) - tally.total(), tuple(conflicts))


def _entry(digest: str, item: FeedbackItem) -> _Entry:
    return _Entry(
        digest=digest if item.has_image else None,
        name=PurePath(item.image).name,  # its folders would tell a stranger about this machine
        keywords=list(item.keywords),
        caption=item.caption,
        field=item.field,
    )


def _checked_entries(archive: zipfile.ZipFile) -> list[tuple[_Entry, Label]]:
    file = archive.filename
    if _MANIFEST not in archive.namelist():
        raise DataError(f"{file} holds no feedback; name a file that `kacap feedback export` wrote.")
    manifest = archives.read(archive, _MANIFEST, _MOST_MANIFEST_BYTES)
    try:
        if _Header.model_validate_json(manifest).format > FORMAT_VERSION:
            raise DataError(f"{file} is in a newer format than this kacap reads; upgrade kacap.")
        entries = _Manifest.model_validate_json(manifest).items
    except ValidationError as error:
        first = error.errors()[0]
        raise archives.damaged(file, f"{' '.join([_MANIFEST, *map(str, first['loc'])])}: {first['msg']}") from None
    digests = [entry.digest for entry in entries if entry.digest]
    if len(set(digests)) < len(digests):
        raise archives.damaged(file, "it lists an image twice")
    labels = [_label(file, number, entry) for number, entry in enumerate(entries, 1)]
    for digest in digests:
        _check_image(archive, digest)
    return list(zip(entries, labels, strict=True))


def _label(file: object, number: int, entry: _Entry) -> Label:
    try:
        label = Label.of(entry.keywords, entry.caption, field=entry.field)
    except KacapError as error:
        raise archives.damaged(file, f"item {number}: {str(error).partition(';')[0]}") from None
    if not label or (entry.digest is None and (label.keywords or not label.field)):
        raise archives.damaged(file, f"item {number} is incomplete")
    return label


def _check_image(archive: zipfile.ZipFile, digest: str) -> None:
    data = _image(archive, digest)
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if max(image.size) > STORED_LONG_SIDE:
                raise ValueError("too large for a copy")
            image.load()
    except Exception as error:  # decoders raise nearly every built-in type on damaged input
        raise archives.damaged(archive.filename, f"{_member(digest)} is no small PNG image") from error


def _image(archive: zipfile.ZipFile, digest: str) -> bytes:
    return archives.read(archive, _member(digest), _MOST_IMAGE_BYTES)


def _member(digest: str) -> str:
    return f"images/{digest}.png"


def _conflicts(ours: FeedbackItem, theirs: Label) -> list[Conflict]:
    """A part that only one side has is none."""
    parts = {
        "caption": (ours.caption, theirs.caption),
        "keywords": (", ".join(sorted(ours.keywords)), ", ".join(sorted(theirs.keywords))),
        "field": (ours.field, theirs.field),
    }
    return [Conflict(ours.id, ours.image, part, a, b) for part, (a, b) in parts.items() if a and b and a != b]


def _merge(store: Store, db: sqlite3.Connection, ours: FeedbackItem, theirs: Label) -> FeedbackItem:
    keywords = theirs.keywords if theirs.keywords and set(theirs.keywords) != set(ours.keywords) else ours.keywords
    return feedback.supersede(store, db, ours, Label(keywords, theirs.caption, theirs.field).replacing(ours))
