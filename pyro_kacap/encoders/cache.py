"""Encoder outputs on disk, by key: a file of float16 rows that is mapped into memory, and an SQLite index of it."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from pyro_kacap.cache import most_table_bytes, table_folder
from pyro_kacap.errors import KacapError


def as_stored(values: np.ndarray) -> np.ndarray:
    return values.clip(-65504, 65504).astype(np.float16)


class RowCache:
    """Rows are written before they are indexed, so an interrupted writer loses only its last few."""

    def __init__(self, name: str) -> None:
        self.folder = table_folder(name)
        self._data = self.folder / "rows.f16"

    def find(self, keys: Iterable[str]) -> dict[str, int]:
        """The row of each key that has one."""
        with self._index() as index:
            found = (index.execute("SELECT key, row FROM rows WHERE key = ?", (key,)).fetchone() for key in keys)
            return dict(filter(None, found))

    def add(self, keys: Sequence[str], values: np.ndarray) -> dict[str, int]:
        rows = as_stored(values)
        with self._index() as index:
            index.execute("BEGIN IMMEDIATE")  # keeps other processes off the end of the data file
            index.execute("INSERT OR IGNORE INTO shape VALUES (0, ?)", (json.dumps(rows.shape[1:]),))
            first = self._count(index)
            self._data.touch()
            with self._data.open("r+b") as data:
                data.seek(first * rows[0].nbytes)
                data.write(rows.tobytes())
                data.flush()
                os.fsync(data.fileno())
            added = list(zip(keys, range(first, first + len(keys)), strict=True))
            index.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", added)
            index.commit()
        return dict(added)

    def is_full(self) -> bool:
        return (self._data.stat().st_size if self._data.exists() else 0) >= most_table_bytes()

    def mapped(self) -> np.ndarray:
        """All rows so far."""
        with self._index() as index:
            shape = json.loads(index.execute("SELECT shape FROM shape").fetchone()[0])
            return np.memmap(self._data, np.float16, "r", shape=(self._count(index), *shape))

    @staticmethod
    def _count(index: sqlite3.Connection) -> int:
        return int(index.execute("SELECT coalesce(max(row) + 1, 0) FROM rows").fetchone()[0])

    @contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.folder / "index.sqlite", timeout=60, isolation_level=None)) as index:
                index.execute("CREATE TABLE IF NOT EXISTS rows (key TEXT NOT NULL UNIQUE, row INTEGER PRIMARY KEY)")
                index.execute("CREATE TABLE IF NOT EXISTS shape (id INTEGER PRIMARY KEY, shape TEXT NOT NULL)")
                yield index
        except (sqlite3.Error, OSError, ValueError) as error:
            raise KacapError(
                f"The feature cache in {self.folder} cannot be used ({error}); "
                "run `kacap clear-cache`, free some space, or set KACAP_CACHE to another place."
            ) from error
