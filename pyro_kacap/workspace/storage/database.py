"""The SQLite file: its schema, its transactions, and its failures in a user's words."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from pyro_kacap.errors import WorkspaceError

FORMAT_VERSION = 4
BUSY_SECONDS = 60

_FORMAT_1 = (
    # AUTOINCREMENT, because `learned` goes on naming an id after its item is deleted.
    """CREATE TABLE feedback (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest TEXT NOT NULL UNIQUE,
        revision INTEGER NOT NULL,
        path TEXT NOT NULL,
        keywords TEXT NOT NULL,
        caption TEXT,
        changed TEXT NOT NULL
    )""",
    "CREATE TABLE images (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TABLE versions (
        number INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        created TEXT NOT NULL,
        parent INTEGER,
        previous INTEGER,
        fitted INTEGER NOT NULL,
        details TEXT NOT NULL
    )""",
    """CREATE TABLE learned (
        version INTEGER NOT NULL,
        feedback INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        PRIMARY KEY (version, feedback, revision)
    ) WITHOUT ROWID""",
    """CREATE TABLE captions (
        version INTEGER NOT NULL,
        digest TEXT NOT NULL,
        options TEXT NOT NULL,
        result TEXT NOT NULL,
        PRIMARY KEY (version, digest, options)
    )""",
    "CREATE TABLE files (path BLOB PRIMARY KEY, digest TEXT NOT NULL, request TEXT NOT NULL, changed TEXT NOT NULL)",
    "CREATE INDEX files_by_digest ON files (digest)",
    """CREATE TABLE written (
        digest TEXT NOT NULL,
        text TEXT NOT NULL,
        by_model INTEGER NOT NULL,
        as_txt INTEGER NOT NULL,
        beside INTEGER NOT NULL,
        PRIMARY KEY (digest, text)
    ) WITHOUT ROWID""",
    "CREATE TABLE tables (digest TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE state (current_version INTEGER)",
    "INSERT INTO state VALUES (NULL)",
)
_FORMAT_2 = (
    "ALTER TABLE feedback ADD COLUMN field TEXT",
    "CREATE TABLE field_files (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
)
_FORMAT_3 = (
    "ALTER TABLE feedback ADD COLUMN accepted INTEGER",
    "CREATE TABLE renames (number INTEGER PRIMARY KEY, old TEXT NOT NULL, new TEXT NOT NULL, changed TEXT NOT NULL)",
    "CREATE TABLE folders (path BLOB PRIMARY KEY, field TEXT NOT NULL)",
)
_HOLD_BACK = "UPDATE state SET answers_after = (SELECT coalesce(max(changed), '') FROM feedback)"
_FORMAT_4 = ("ALTER TABLE state ADD COLUMN answers_after TEXT", _HOLD_BACK)
# Each leads from the format before it. An empty file has format 0.
_MIGRATIONS = (_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4)
# A temporary view hides the table of its name, so that reading an earlier format writes nothing.
_AS_FORMAT_3 = (
    "renames (number, old, new, changed) AS SELECT 0, 0, 0, 0 WHERE 0",
    "folders (path, field) AS SELECT 0, 0 WHERE 0",
)
_AS_FORMAT_4 = "state AS SELECT *, NULL AS answers_after FROM main.state"
_VIEWS = {
    1: ("feedback AS SELECT *, NULL AS field, NULL AS accepted FROM main.feedback", *_AS_FORMAT_3, _AS_FORMAT_4),
    2: ("feedback AS SELECT *, NULL AS accepted FROM main.feedback", *_AS_FORMAT_3, _AS_FORMAT_4),
    3: (_AS_FORMAT_4,),
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def hold_back_answers(db: sqlite3.Connection) -> None:
    """The feedback so far waits for an update. Otherwise a rollback, say, would be learned again at once."""
    db.execute(_HOLD_BACK)


@contextmanager
def reading(file: Path) -> Iterator[sqlite3.Connection]:
    """A consistent view. A file that nothing was stored in yet reads as empty, and is not created."""
    if file.exists():
        with _transaction(file, "BEGIN") as db:
            if found := _format_of(db, file):
                for view in _VIEWS.get(found, ()):
                    db.execute(f"CREATE TEMP VIEW {view}")
                yield db
                return
    with _transaction(Path(":memory:"), "BEGIN") as db:
        _migrate(db, 0)
        yield db


@contextmanager
def writing(file: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. Other writers wait for it, so do no slow work inside."""
    with _transaction(file, "BEGIN IMMEDIATE") as db:
        if (found := _format_of(db, file)) < FORMAT_VERSION:
            _migrate(db, found)
        yield db


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_full(folder) from error
        raise


@contextmanager
def _transaction(file: Path, begin: str) -> Iterator[sqlite3.Connection]:
    # The default rollback journal, since WAL fails on network drives and read-only folders.
    try:
        with closing(sqlite3.connect(file, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA secure_delete = ON")  # a deleted scan must really leave the file
            db.execute(begin)
            yield db
            db.commit()
    except sqlite3.DatabaseError as error:
        raise _explain(error, file) from error


def _format_of(db: sqlite3.Connection, file: Path) -> int:
    found = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT_VERSION:
        raise WorkspaceError(
            f"The workspace {file.parent} has format {found}, newer than the format {FORMAT_VERSION} "
            "that this kacap reads; upgrade kacap."
        )
    if found > 0:
        return found
    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise damaged(file, "it is not a kacap database")
    return 0


def _migrate(db: sqlite3.Connection, found: int) -> None:
    for statement in chain.from_iterable(_MIGRATIONS[found:]):
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _explain(error: sqlite3.DatabaseError, file: Path) -> WorkspaceError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:  # the low byte is the primary result code
        case sqlite3.SQLITE_FULL:
            return _disk_full(file.parent)
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return WorkspaceError(f"Another program keeps {file} locked; close it and try again.")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM | sqlite3.SQLITE_IOERR:
            return WorkspaceError(f"Cannot use {file} ({error}); check its permissions and the disk's free space.")
    return damaged(file, str(error))


def damaged(file: Path, reason: str) -> WorkspaceError:
    return WorkspaceError(f"{file} is damaged ({reason}); restore it from a backup, or use another --workspace.")


def _disk_full(folder: Path) -> WorkspaceError:
    return WorkspaceError(
        f"The disk is full, but everything already stored in {folder} is safe; "
        "free some space (`kacap prune` removes old versions) and try again."
    )
