"""Queries on stored feedback, and the rule by which newer feedback replaces older."""

import json
import sqlite3
from dataclasses import dataclass

from pyro_kacap.errors import DataError, WorkspaceError
from pyro_kacap.text import MAX_CAPTION_CHARACTERS
from pyro_kacap.workspace.database import now
from pyro_kacap.workspace.entries import FeedbackItem

_ITEMS = """
    SELECT *, NOT EXISTS (
        SELECT 1 FROM learned, state
        WHERE version = current_version AND learned.feedback = feedback.id AND learned.revision = feedback.revision
    ) AS pending FROM feedback
"""
_LARGEST_ID = 2**63 - 1


@dataclass(frozen=True)
class Label:
    """What a person says about an image."""

    keywords: tuple[str, ...]
    caption: str | None

    def __bool__(self) -> bool:
        return bool(self.keywords or self.caption)

    def replacing(self, older: "Label | FeedbackItem | None") -> "Label":
        """Newer feedback wins, except that keywords alone never displace a caption."""
        return Label(self.keywords, self.caption or (older.caption if older else None))


def clean_caption(caption: str | None) -> str | None:
    caption = _storable(caption or "").strip()
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise DataError(f"The caption has {len(caption):,} characters; shorten it to {MAX_CAPTION_CHARACTERS:,}.")
    return caption or None


def items(db: sqlite3.Connection) -> list[FeedbackItem]:
    return [_item(row) for row in db.execute(_ITEMS + "ORDER BY id")]


def by_digest(db: sqlite3.Connection) -> dict[str, FeedbackItem]:
    return {row["digest"]: _item(row) for row in db.execute(_ITEMS)}


def get(db: sqlite3.Connection, item_id: int) -> FeedbackItem:
    row = db.execute(_ITEMS + "WHERE id = ?", (item_id,)).fetchone() if abs(item_id) <= _LARGEST_ID else None
    if row is None:
        raise WorkspaceError(f"There is no feedback {item_id}; `kacap feedback list` shows the ids.")
    return _item(row)


def find(db: sqlite3.Connection, digest: str) -> FeedbackItem | None:
    row = db.execute(_ITEMS + "WHERE digest = ?", (digest,)).fetchone()
    return _item(row) if row else None


def image_copy(db: sqlite3.Connection, item_id: int) -> tuple[bytes, str]:
    """The stored copy of an item's image, and the digest of the original."""
    return tuple(
        db.execute("SELECT data, digest FROM feedback JOIN images USING (digest) WHERE id = ?", (item_id,)).fetchone()
    )


def record(db: sqlite3.Connection, digest: str, copy: bytes, path: str, label: Label) -> FeedbackItem:
    path = _storable(path)
    if older := find(db, digest):
        db.execute("UPDATE feedback SET path = ? WHERE id = ?", (path or older.image, older.id))
        return revise(db, older, label.replacing(older))
    db.execute("INSERT INTO images VALUES (?, ?)", (digest, copy))
    inserted = db.execute(
        "INSERT INTO feedback (digest, revision, path, keywords, caption, changed) VALUES (?, 1, ?, ?, ?, ?)",
        (digest, path, json.dumps(label.keywords), label.caption, now()),
    )
    assert inserted.lastrowid is not None
    return get(db, inserted.lastrowid)


def revise(db: sqlite3.Connection, item: FeedbackItem, label: Label) -> FeedbackItem:
    if label != Label(item.keywords, item.caption):  # saying the same again leaves nothing new to learn
        db.execute(
            "UPDATE feedback SET revision = revision + 1, keywords = ?, caption = ?, changed = ? WHERE id = ?",
            (json.dumps(label.keywords), label.caption, now(), item.id),
        )
    return get(db, item.id)


def delete(db: sqlite3.Connection, item_id: int) -> None:
    db.execute("DELETE FROM images WHERE digest = (SELECT digest FROM feedback WHERE id = ?)", (item_id,))
    db.execute("DELETE FROM feedback WHERE id = ?", (item_id,))


def learned_digests(db: sqlite3.Connection, version: int) -> list[str]:
    rows = db.execute("SELECT digest FROM feedback JOIN learned ON feedback = id WHERE version = ?", (version,))
    return [digest for (digest,) in rows]


def count(db: sqlite3.Connection) -> int:
    return db.execute("SELECT count(*) FROM feedback").fetchone()[0]


def count_pending(db: sqlite3.Connection) -> int:
    return db.execute(f"SELECT count(*) FROM ({_ITEMS}) WHERE pending").fetchone()[0]


def count_outdated(db: sqlite3.Connection) -> int:
    return db.execute(
        """SELECT count(DISTINCT learned.feedback) FROM learned, state
           WHERE version = current_version AND NOT EXISTS (
               SELECT 1 FROM feedback WHERE feedback.id = learned.feedback AND feedback.revision = learned.revision
           )"""
    ).fetchone()[0]


def _item(row: sqlite3.Row) -> FeedbackItem:
    return FeedbackItem(
        id=row["id"],
        revision=row["revision"],
        image=row["path"],
        keywords=tuple(json.loads(row["keywords"])),
        caption=row["caption"],
        changed=row["changed"],
        pending=bool(row["pending"]),
    )


def _storable(text: str) -> str:
    """File names and arguments can hold bytes that are not UTF-8, which SQLite refuses."""
    return text.encode("utf-8", "replace").decode("utf-8")
