"""What a workspace remembers of the texts that the model wrote and that went into files. ``authorship.py`` reads it.

A note is the hash of a phrase, so that no deleted text stays in the database. The phrases are stored data.
"""

import hashlib
import sqlite3

from pyro_kacap.workspace.storage.store import Store

Notes = dict[str, sqlite3.Row]  # of one image, by the phrase's fingerprint


def fingerprint(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode("utf-8", "replace")).hexdigest()[:32]


def of_a_person(text: str) -> str:
    return f"by a person: {text}"


def framed(text: str) -> str:
    return f"framed: {text}"


def note(db: sqlite3.Connection, digest: str, phrase: str, *, by_model: bool = False, as_txt: bool = False) -> None:
    """``as_txt``: the phrase is a text that went into a file of the image's own."""
    db.execute(
        """INSERT INTO written VALUES (?, ?, ?, ?, 0) ON CONFLICT (digest, text) DO UPDATE SET
           by_model = by_model OR excluded.by_model, as_txt = as_txt OR excluded.as_txt""",
        (digest, fingerprint(phrase), by_model, as_txt),
    )


def note_generated(db: sqlite3.Connection, digest: str, caption: str) -> None:
    """A model that recites what a person wrote does not become its author."""
    taught = db.execute("SELECT 1 FROM feedback WHERE digest = ? AND caption = ?", (digest, caption)).fetchone()
    if not taught and fingerprint(of_a_person(caption)) not in notes(db, digest):
        note(db, digest, caption, by_model=True)


def notes(db: sqlite3.Connection, digest: str) -> Notes:
    return {row["text"]: row for row in db.execute("SELECT * FROM written WHERE digest = ?", (digest,))}


def accepted_unchanged(store: Store) -> set[str]:
    """The digests of the images whose taught caption is one that the model wrote for them."""
    with store.reading() as db:
        rows = db.execute("SELECT digest, caption, text FROM feedback JOIN written USING (digest) WHERE by_model")
        return {digest for digest, caption, text in rows if caption and fingerprint(caption) == text}


def all_notes(store: Store) -> set[str]:
    with store.reading() as db:
        return {text for (text,) in db.execute("SELECT text FROM written")}


def exported_texts(store: Store) -> set[str]:
    with store.reading() as db:
        return {text for (text,) in db.execute("SELECT text FROM written WHERE as_txt")}


def model_texts(store: Store) -> set[str]:
    with store.reading() as db:
        return {text for (text,) in db.execute("SELECT text FROM written WHERE by_model")}
