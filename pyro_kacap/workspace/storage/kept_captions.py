"""What the model was asked for each image, and what it answered, so that no caption is written twice."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pyro_kacap.text.style import Style
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

Item = TypeVar("Item")
Known = tuple[tuple[str, str], ...]  # a catalogue's columns, each with its value for one image
CHUNK = 32
SEARCH_REVISION = 9  # raise it when the same model and options would give another result, so that none is stale


@dataclass(frozen=True)
class Options:
    keep_order: bool = False
    beam: int | None = None
    style: Style = field(default_factory=Style)


@dataclass(frozen=True)
class Job:
    path: Path
    digest: str
    keywords: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)
    field: str | None = None
    facts: Known = ()

    def styled(self, style: Style, field: str | None) -> "Job":
        """Whatever is set in these replaces its own."""
        return replace(
            self, options=replace(self.options, style=style.over(self.options.style)), field=field or self.field
        )

    def request(self) -> str:
        style = [*self.options.style.given().values()]
        return json.dumps([self.keywords, self.options.keep_order, self.options.beam, style, self.field, self.facts])

    @cached_property
    def key(self) -> str:
        from pyro_kacap.data.images import orientation

        precision = os.environ.get("KACAP_PRECISION", "")
        return fingerprint(f"{SEARCH_REVISION} {precision} {orientation(self.path)} {self.request()}")


def chunks(items: Iterable[Item], size: int | None = None) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size or CHUNK)):
        yield chunk


def kept(db: sqlite3.Connection, version: int, digest: str, key: str) -> dict[str, Any] | None:
    query = "SELECT result FROM captions WHERE version = ? AND digest = ? AND options = ?"
    return json.loads(row[0]) if (row := db.execute(query, (version, digest, key)).fetchone()) else None


def keep(db: sqlite3.Connection, version: int, digest: str, key: str, result: dict[str, Any]) -> None:
    db.execute("INSERT OR REPLACE INTO captions VALUES (?, ?, ?, ?)", (version, digest, key, json.dumps(result)))


def last_job(db: sqlite3.Connection, path: Path, digest: str) -> tuple[Job, str]:
    """How a batch last asked for this image, here or else under another name, and when."""
    query = "SELECT request, changed FROM files WHERE digest = ? ORDER BY path = ? DESC, changed DESC"
    if (row := db.execute(query, (digest, os.fsencode(absolute(path)))).fetchone()) is None:
        return Job(path, digest), ""
    return _job(path, digest, row["request"]), row["changed"]


def _job(path: Path, digest: str, request: str) -> Job:
    """Format 1 names no field, and format 2 no facts."""
    keywords, keep_order, beam, (exclude, *style), *rest = json.loads(request)
    name, facts = rest[0] if rest else None, rest[1] if rest[1:] else ()
    options = Options(keep_order, beam, Style(tuple(exclude), *style))
    return Job(path, digest, tuple(keywords), options, name, tuple((column, value) for column, value in facts))


def last_facts(store: Store) -> list[Known]:
    with store.reading() as db:
        return [_job(Path(), *row).facts for row in db.execute("SELECT digest, request FROM files")]


def known_files(store: Store) -> list[Path]:
    with store.reading() as db:
        return [Path(os.fsdecode(path)) for (path,) in db.execute("SELECT path FROM files")]
