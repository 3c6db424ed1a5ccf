"""Changing feedback as the page does: only if it is still what the person last saw."""

import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import ConflictError, DataError
from pyro_kacap.workspace.results import FeedbackItem
from pyro_kacap.workspace.storage import forgetting, ledger
from pyro_kacap.workspace.storage.feedback import (
    NOTHING_TO_TEACH,
    Keywords,
    Label,
    delete_row,
    find,
    insert,
    optional_field,
    revise,
)
from pyro_kacap.workspace.storage.paths import valid_utf8
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.data import StoredImage

_CHANGED_ELSEWHERE = "This image's feedback was changed elsewhere since you opened it."


def edit_if_unchanged(
    store: Store,
    copy: "StoredImage",
    image: Path,
    stamp: str | None,
    keywords: Keywords,
    caption: str | None,
    field: str | None,
) -> FeedbackItem:
    with store.writing() as db:
        older = _unchanged(db, copy.original_digest, stamp)
        if not (label := Label.of(keywords, caption, older, field)):
            raise DataError(NOTHING_TO_TEACH)
        return revise(db, older, label) if older else insert(db, copy, valid_utf8(str(image)), label)


def delete_if_unchanged(store: Store, digest: str, stamp: str | None) -> None:
    with store.writing() as db:
        if older := _unchanged(db, digest, stamp):
            delete_row(db, older.id)


def swap(
    db: sqlite3.Connection,
    digest: str,
    was: Label,
    wanted: Label,
    field: str | None,
    accepted: bool,
    copy: "StoredImage | None",
    image: Path,
) -> FeedbackItem | None:
    """As ``Gallery.revise``. ``copy`` is for an image that had no feedback a moment ago."""
    older = find(db, digest)
    if (Label(older.keywords, older.caption) if older else Label((), None)) not in (was, wanted):
        raise ConflictError(_CHANGED_ELSEWHERE)
    if not wanted:
        if older:
            delete_row(db, older.id)
        return None
    wanted = replace(wanted, field=(older.field if older else None) if field is None else optional_field(field or None))
    if older:
        return revise(db, older, wanted, accepted)
    if copy is None:
        raise ConflictError(_CHANGED_ELSEWHERE)
    return insert(db, copy, valid_utf8(str(image)), wanted, accepted)


def restore(store: Store, db: sqlite3.Connection, digest: str, earlier: FeedbackItem) -> FeedbackItem | None:
    """The item has just got back what it said ``earlier``. It gets back its date too, and is as learned as it was."""
    item = find(db, digest)
    if item and (item.id, item.keywords, item.caption) == (earlier.id, earlier.keywords, earlier.caption):
        query = "UPDATE feedback SET changed = ?, accepted = ? WHERE id = ?"
        db.execute(query, (earlier.changed, earlier.accepted, item.id))
        forgetting.take_back(db, store.models, digest, item, earlier.revision)
    return find(db, digest)


def edition(store: Store) -> str:
    """Differs after any change to the feedback, a field's name or the versions."""
    with store.reading() as db:
        row = db.execute(
            """SELECT (SELECT group_concat(id || ' ' || revision || ' ' || coalesce(field, '')) FROM feedback),
               (SELECT count(*) FROM renames), (SELECT count(*) FROM versions), (SELECT current_version FROM state)"""
        ).fetchone()
    return ledger.fingerprint(repr(tuple(row)))[:12]


def _unchanged(db: sqlite3.Connection, digest: str, stamp: str | None) -> FeedbackItem | None:
    item = find(db, digest)
    if (item.stamp if item else None) != stamp:
        raise ConflictError(_CHANGED_ELSEWHERE)
    return item
