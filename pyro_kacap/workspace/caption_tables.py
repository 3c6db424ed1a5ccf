"""Queries on the model's kept captions, on how each file was last asked for, and on what kacap has written."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any

from pyro_kacap.results import Caption, Word
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.database import now

SEARCH_REVISION = 1  # raise it when the same model and options would give another result, so that none is stale


@dataclass(frozen=True)
class Options:
    keep_order: bool = False
    beam: int | None = None
    style: Style = field(default_factory=Style)


@dataclass(frozen=True)
class Job:
    path: Path
    keywords: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)

    def request(self) -> str:
        return json.dumps([self.keywords, *astuple(self.options)])

    def key(self) -> str:
        return fingerprint(f"{SEARCH_REVISION} {os.environ.get('KACAP_PRECISION', '')} {self.request()}")


def fingerprint(text: str) -> str:
    """Texts are remembered by this alone, so that deleted feedback leaves the file."""
    return hashlib.sha256(" ".join(text.split()).encode("utf-8", "replace")).hexdigest()[:32]


def kept_caption(db: sqlite3.Connection, digest: str, version: int, job: Job) -> Caption | None:
    query = "SELECT result FROM captions WHERE version = ? AND digest = ? AND options = ?"
    if (row := db.execute(query, (version, digest, job.key())).fetchone()) is None:
        return None
    found: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(row[0]).items()}
    found["words"] = tuple(Word(*word) for word in found["words"])
    return Caption(**found)


def keep_caption(db: sqlite3.Connection, digest: str, version: int, job: Job, caption: Caption) -> None:
    result = json.dumps({**asdict(caption), "words": [astuple(word) for word in caption.words]})
    db.execute("INSERT OR REPLACE INTO captions VALUES (?, ?, ?, ?)", (version, digest, job.key(), result))
    note_written(db, digest, caption.text, by_model=True)


def drop_captions(db: sqlite3.Connection, version: int) -> None:
    db.execute("DELETE FROM captions WHERE version = ?", (version,))


def remember_job(db: sqlite3.Connection, digest: str, job: Job) -> None:
    db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", (_stored(job.path), digest, job.request(), now()))


def last_job(db: sqlite3.Connection, path: Path, digest: str) -> tuple[Job, str]:
    """How a batch last asked for this image, here or else under another name, and when."""
    query = "SELECT request, changed FROM files WHERE digest = ? ORDER BY path = ? DESC, changed DESC"
    if (row := db.execute(query, (digest, _stored(path))).fetchone()) is None:
        return Job(path), ""
    keywords, keep_order, beam, (exclude, prefix, max_words) = json.loads(row["request"])
    return Job(path, tuple(keywords), Options(keep_order, beam, Style(tuple(exclude), prefix, max_words))), row[1]


def known_files(db: sqlite3.Connection) -> Iterator[Path]:
    return (Path(os.fsdecode(path)) for (path,) in db.execute("SELECT path FROM files"))


def note_written(
    db: sqlite3.Connection, digest: str, text: str, *, by_model: bool, as_txt: bool = False, beside: bool = False
) -> None:
    """``beside``: the `.txt` lies beside the image, and not in a folder of its own."""
    db.execute(
        """INSERT INTO written VALUES (?, ?, ?, ?, ?) ON CONFLICT (digest, text) DO UPDATE SET
           by_model = by_model OR excluded.by_model, as_txt = as_txt OR excluded.as_txt,
           beside = beside OR excluded.beside""",
        (digest, fingerprint(text), by_model, as_txt, beside),
    )


def written(db: sqlite3.Connection, digest: str) -> dict[str, sqlite3.Row]:
    """What kacap has written for an image, by the text's fingerprint."""
    return {row["text"]: row for row in db.execute("SELECT * FROM written WHERE digest = ?", (digest,))}


def exported_texts(db: sqlite3.Connection) -> set[str]:
    return {text for (text,) in db.execute("SELECT text FROM written WHERE as_txt")}


def _stored(path: Path) -> bytes:
    return os.fsencode(os.path.abspath(path))  # noqa: PTH100 - resolving would replace a link with its target
