"""Stored feedback, and the rules by which newer feedback replaces older."""

import json
import sqlite3
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError, WorkspaceError
from pyro_kacap.feedback import IDENTITY_LENGTH, Feedback, field_name
from pyro_kacap.text import MAX_CAPTION_CHARACTERS, join_keywords, parse_keywords
from pyro_kacap.workspace.results import FeedbackItem
from pyro_kacap.workspace.storage import ledger, replaced
from pyro_kacap.workspace.storage.database import now
from pyro_kacap.workspace.storage.paths import valid_utf8
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.data import ImageLike, StoredImage

Keywords = str | Iterable[str] | None

_ITEMS = """
    SELECT *, NOT EXISTS (
        SELECT 1 FROM learned, state
        WHERE version = current_version AND learned.feedback = feedback.id AND learned.revision = feedback.revision
    ) AS pending FROM feedback
"""
_SENTENCE = "sentence-"  # begins what an item without an image has in place of the image's digest
_LARGEST_ID = 2**63 - 1
NOTHING_TO_TEACH = "There is nothing to teach; give a caption, keywords or both."


@dataclass(frozen=True)
class Label:
    """What a person says about an image."""

    keywords: tuple[str, ...]
    caption: str | None
    field: str | None = None

    @classmethod
    def of(
        cls, keywords: Keywords, caption: str | None, edited: FeedbackItem | None = None, field: str | None = None
    ) -> "Label":
        """Clean what a person typed. In an edit, ``None`` keeps a part as it is and an empty text removes it."""
        parsed = parse_keywords(edited.keywords if edited and keywords is None else keywords)
        caption = valid_utf8((edited.caption if edited and caption is None else caption) or "").strip()
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise DataError(f"The caption has {len(caption):,} characters; shorten it to {MAX_CAPTION_CHARACTERS:,}.")
        return cls(parsed, caption or None, optional_field(field) or (edited.field if edited else None))

    def __bool__(self) -> bool:
        return bool(self.keywords or self.caption)

    def replacing(self, older: "Label | FeedbackItem | None") -> "Label":
        """Newer feedback wins, except that it leaves in place each part that it does not give."""
        if older is None:
            return self
        return Label(self.keywords or older.keywords, self.caption or older.caption, self.field or older.field)

    def added_to(self, older: "Label | FeedbackItem | None") -> "Label":
        """The same, but that the keywords of both are kept."""
        keywords = parse_keywords([*(older.keywords if older else ()), *self.keywords])
        return replace(self.replacing(older), keywords=keywords)


def optional_field(name: str | None) -> str | None:
    return None if name is None else field_name(name)


def teach(store: Store, image: "ImageLike", label: Label, adding: bool = False) -> FeedbackItem:
    """With ``adding``, its keywords join those that the image has."""
    from pyro_kacap.workspace.storage.identity import copy_of

    if not label:
        raise DataError(NOTHING_TO_TEACH)
    copy = copy_of(store, image)  # first, so that an unreadable image creates no workspace
    path = valid_utf8(str(Path(image).absolute())) if isinstance(image, str | Path) else ""
    with store.writing() as db:
        if older := find(db, copy.original_digest):
            note_path(db, older, path or older.image)
            db.execute("INSERT OR REPLACE INTO images VALUES (?, ?)", (copy.original_digest, copy.data))
            return supersede(store, db, older, label.added_to(older) if adding else label.replacing(older))
        return insert(db, copy, path, label)


def supersede(store: Store, db: sqlite3.Connection, item: FeedbackItem, label: Label) -> FeedbackItem:
    """A revision by someone who may not have the item before their eyes, so what it replaces is kept."""
    if item.caption and item.caption != label.caption:
        replaced.keep_text(store, item.image, replaced.IN_FEEDBACK, "caption", item.caption)
    if not set(item.keywords) <= set(label.keywords):
        replaced.keep_text(store, item.image, replaced.IN_FEEDBACK, "keywords", join_keywords(item.keywords))
    return revise(db, item, label)


def add_sentences(db: sqlite3.Connection, sentences: Iterable[Label]) -> list[FeedbackItem]:
    """Returns the new items. A field has each sentence once."""
    rows = db.execute("SELECT caption, field FROM feedback WHERE digest GLOB ?", (_SENTENCE + "*",))
    known = {Label((), *row) for row in rows}
    new = [label for label in dict.fromkeys(sentences) if label not in known]
    return [_insert_row(db, _SENTENCE + uuid.uuid4().hex, "", label) for label in new]


def name_pending(store: Store, field: str) -> None:
    """Give a field to the pending items that have none. Their revisions stay, since they are pending already."""
    with store.writing() as db:
        db.execute(
            f"UPDATE feedback SET field = ? WHERE field IS NULL AND id IN (SELECT id FROM ({_ITEMS}) WHERE pending)",
            (field,),
        )


def rename_field(db: sqlite3.Connection, item_id: int, old: str | None, new: str | None) -> None:
    """Another name for the same field leaves nothing new to learn, so the revision stays."""
    db.execute("UPDATE feedback SET field = ? WHERE id = ? AND field IS ?", (new, item_id, old))


def correct(store: Store, item_id: int, keywords: Keywords, caption: str | None) -> FeedbackItem:
    _require(store, [item_id])
    with store.writing() as db:
        item = _get(db, item_id)
        if not (label := Label.of(keywords, caption, item)):
            raise DataError(f"That would leave feedback {item_id} empty; remove it with `kacap feedback delete`.")
        if label.keywords and not item.has_image:
            raise DataError(
                f"Feedback {item_id} is a sentence without an image, so it takes no keywords; give --caption alone."
            )
        return revise(db, item, label)


def delete(store: Store, item_ids: Sequence[int]) -> None:
    _require(store, item_ids)
    with store.writing() as db:
        for item_id in dict.fromkeys(item_ids):
            replaced.forget_caption(store, _get(db, item_id))
            delete_row(db, item_id)


def note_path(db: sqlite3.Connection, item: FeedbackItem, path: str | Path) -> None:
    db.execute("UPDATE feedback SET path = ? WHERE id = ?", (valid_utf8(str(path)), item.id))


def digest_of(db: sqlite3.Connection, start: str) -> str | None:
    """Of the image with feedback whose digest has this identity."""
    query = "SELECT digest FROM images WHERE digest BETWEEN :start AND :start || 'g'"
    row = db.execute(query, {"start": start}).fetchone() if len(start) == IDENTITY_LENGTH else None
    return row[0] if row else None


def by_digest(store: Store) -> dict[str, FeedbackItem]:
    """All feedback, oldest first."""
    with store.reading() as db:
        return {row["digest"]: _item(row) for row in db.execute(_ITEMS + "ORDER BY id")}


def snapshot(store: Store) -> dict[FeedbackItem, Feedback]:
    """All feedback as it is at this moment, oldest first, each item with the form that a model learns from."""
    from pyro_kacap.data import StoredImage

    with store.reading() as db:
        rows = db.execute(_ITEMS + "LEFT JOIN images USING (digest) ORDER BY id")
        found = [(_item(row), StoredImage(row["data"] or b"", row["digest"])) for row in rows]
    return {
        item: Feedback(copy if item.has_image else None, item.keywords, item.caption, item.field)
        for item, copy in found
    }


def answers(db: sqlite3.Connection) -> dict[str, FeedbackItem]:
    """By digest, the pending items that were given one by one since the current version took over. Oldest first."""
    rows = db.execute(_ITEMS + "WHERE pending AND changed > (SELECT answers_after FROM state) ORDER BY changed, id")
    return {row["digest"]: item for row in rows if (item := _item(row)).has_image}


def find(db: sqlite3.Connection, digest: str) -> FeedbackItem | None:
    row = db.execute(_ITEMS + "WHERE digest = ?", (digest,)).fetchone()
    return _item(row) if row else None


def learned_digests(db: sqlite3.Connection, version: int) -> list[str]:
    rows = db.execute("SELECT digest FROM feedback JOIN learned ON feedback = id WHERE version = ?", (version,))
    return [digest for (digest,) in rows]


def learned_ids(db: sqlite3.Connection) -> set[int]:
    """Of the items that the current version learned, in any revision."""
    return {item_id for (item_id,) in db.execute("SELECT feedback FROM learned, state WHERE version = current_version")}


def mark_unlearned(db: sqlite3.Connection, item_ids: Iterable[int]) -> None:
    query = "DELETE FROM learned WHERE version = (SELECT current_version FROM state) AND feedback = ?"
    db.executemany(query, [(item_id,) for item_id in item_ids])


def counts(store: Store) -> tuple[int, int, int]:
    """All items, the pending ones, and those that the current version learned and that have changed or gone since."""
    with store.reading() as db:
        total, pending = db.execute(f"SELECT count(*), total(pending) FROM ({_ITEMS})").fetchone()
        (outdated,) = db.execute(
            """SELECT count(DISTINCT learned.feedback) FROM learned, state
               WHERE version = current_version AND NOT EXISTS (
                   SELECT 1 FROM feedback WHERE feedback.id = learned.feedback AND feedback.revision = learned.revision
               )"""
        ).fetchone()
    return total, int(pending), outdated


def _require(store: Store, item_ids: Sequence[int]) -> None:
    """Checked on a read, since a write would create the workspace only to fail."""
    with store.reading() as db:
        for item_id in item_ids:
            _get(db, item_id)


def _get(db: sqlite3.Connection, item_id: int) -> FeedbackItem:
    row = db.execute(_ITEMS + "WHERE id = ?", (item_id,)).fetchone() if abs(item_id) <= _LARGEST_ID else None
    if row is None:
        raise WorkspaceError(f"There is no feedback {item_id}; `kacap feedback list` shows the ids.")
    return _item(row)


def insert(
    db: sqlite3.Connection, copy: "StoredImage", path: str, label: Label, accepted: bool | None = None
) -> FeedbackItem:
    db.execute("INSERT INTO images VALUES (?, ?)", (copy.original_digest, copy.data))
    return _insert_row(db, copy.original_digest, path, label, accepted)


def _insert_row(
    db: sqlite3.Connection, digest: str, path: str, label: Label, accepted: bool | None = None
) -> FeedbackItem:
    accepted = _is_models(db, digest, label) if accepted is None else accepted
    inserted = db.execute(
        """INSERT INTO feedback (digest, revision, path, keywords, caption, field, changed, accepted)
           VALUES (?, 1, ?, ?, ?, ?, ?, ?)""",
        (digest, path, json.dumps(label.keywords), label.caption, label.field, now(), accepted),
    )
    assert inserted.lastrowid is not None
    return _get(db, inserted.lastrowid)


def revise(db: sqlite3.Connection, item: FeedbackItem, label: Label, accepted: bool | None = None) -> FeedbackItem:
    """``accepted`` is of a new caption. By default it is so if the model has written those words for the image."""
    if label.caption != item.caption:
        (digest,) = db.execute("SELECT digest FROM feedback WHERE id = ?", (item.id,)).fetchone()
        accepted = _is_models(db, digest, label) if accepted is None else accepted
        db.execute("UPDATE feedback SET accepted = ? WHERE id = ?", (accepted, item.id))
    if label != Label(item.keywords, item.caption, item.field):  # saying the same again leaves nothing new to learn
        db.execute(
            """UPDATE feedback SET revision = revision + 1, keywords = ?, caption = ?, field = ?, changed = ?
               WHERE id = ?""",
            (json.dumps(label.keywords), label.caption, label.field, now(), item.id),
        )
    return _get(db, item.id)


def _is_models(db: sqlite3.Connection, digest: str, label: Label) -> bool:
    note = ledger.notes(db, digest).get(ledger.fingerprint(label.caption or ""))
    return bool(label.caption and note and note["by_model"])


def delete_row(db: sqlite3.Connection, item_id: int) -> None:
    db.execute("DELETE FROM images WHERE digest = (SELECT digest FROM feedback WHERE id = ?)", (item_id,))
    db.execute("DELETE FROM feedback WHERE id = ?", (item_id,))


def _item(row: sqlite3.Row) -> FeedbackItem:
    return FeedbackItem(
        id=row["id"],
        revision=row["revision"],
        image=row["path"],
        keywords=tuple(json.loads(row["keywords"])),
        caption=row["caption"],
        changed=row["changed"],
        pending=bool(row["pending"]),
        field=row["field"],
        has_image=not row["digest"].startswith(_SENTENCE),
        accepted=None if row["accepted"] is None else bool(row["accepted"]),
    )
