"""A field's name is only its label. Each change of one is noted, so that an earlier name still finds its field."""

import os
import sqlite3
from collections.abc import Collection
from pathlib import Path

from pyro_kacap.workspace.storage import database
from pyro_kacap.workspace.storage.store import Store


def rename(db: sqlite3.Connection, old: str, new: str) -> None:
    """It leaves nothing new to learn, so the feedback's revisions stay."""
    db.execute("UPDATE feedback SET field = ? WHERE field = ?", (new, old))
    db.execute("UPDATE folders SET field = ? WHERE field = ?", (new, old))
    db.execute("INSERT INTO renames (old, new, changed) VALUES (?, ?, ?)", (old, new, database.now()))


def renames(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT count(*) FROM renames").fetchone()[0])


def now(db: sqlite3.Connection, name: str | None, since: int) -> str | None:
    """What a field is called that had this name after so many renames."""
    for old, new in db.execute("SELECT old, new FROM renames WHERE number > ? ORDER BY number", (since,)):
        name = new if name == old else name
    return name


def go_back(db: sqlite3.Connection, known: Collection[str], made: str) -> None:
    """To the names that are ``known`` to a version, of fields that were renamed since it was ``made``."""
    later = db.execute("SELECT old, new FROM renames WHERE changed >= ? ORDER BY number DESC", (made,)).fetchall()
    for (name,) in db.execute("SELECT field FROM feedback UNION SELECT field FROM folders").fetchall():
        then = name
        for old, new in later:
            then = old if then == new and then not in known else then
        if then != name and then in known:
            rename(db, name, then)


def kept_for(store: Store, folder: Path) -> str | None:
    with store.reading() as db:
        row = db.execute("SELECT field FROM folders WHERE path = ?", (os.fsencode(folder),)).fetchone()
    return row[0] if row else None


def keep_for(store: Store, folder: Path, name: str | None) -> None:
    with store.writing() as db:
        db.execute("DELETE FROM folders WHERE path = ?", (os.fsencode(folder),))
        db.executemany("INSERT INTO folders VALUES (?, ?)", [(os.fsencode(folder), name)] * bool(name))
