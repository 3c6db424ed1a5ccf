"""Keeps the database and the version folders in step, under crashes and between processes."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from pyro_kacap import settings
from pyro_kacap.errors import WorkspaceError
from pyro_kacap.workspace import caption_tables, database
from pyro_kacap.workspace.entries import FeedbackItem, Version, VersionKind
from pyro_kacap.workspace.version_folders import VersionFolders

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)


def captioner_class() -> "type[Captioner]":
    """Imported on demand: torch takes seconds to load, and most commands need no model."""
    from pyro_kacap.captioner import Captioner

    return Captioner


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoint = folder / "fit-checkpoint"
        self._file = folder / "kacap.sqlite"
        self._folders = VersionFolders(folder / "versions")
        if any(self._folders.numbers()) and not self._file_has_data():
            raise database.damaged(self._file, "it is missing or empty")
        self.versions()  # an unreadable file fails now, and not after slow work

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return database.reading(self._file)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. The first creates the workspace, with the starter as version 0."""
        with database.explaining_full_disk(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with database.writing(self._file) as db:
                if _current_number(db) is None and _starter_exists():
                    if not self._folders.path(0).exists():  # a killed first write may have got this far
                        self._folders.write(0, _copy_starter)
                    _insert_current(db, Version(0, "starter"))
                yield db

    @contextmanager
    def model_lock(self) -> Iterator[None]:
        """Held while versions change. Captioning and feedback never need it, and it dies with its process."""
        with self.writing():  # creates the workspace, or finds it read-only before any slow work
            pass
        lock = FileLock(self.folder / "model.lock")
        with database.explaining_full_disk(self.folder):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Another command is changing this workspace's versions; waiting for it to finish.")
                lock.acquire()
            try:
                self._folders.sweep()
                yield
            except SafetensorError as error:  # how safetensors reports a full disk
                raise WorkspaceError(
                    f"Cannot store the model in {self.folder} ({error}); check the disk's free space and try again."
                ) from error
            finally:
                lock.release()

    def versions(self) -> list[Version]:
        with self.reading() as db:
            current = _current_number(db)
            rows = db.execute(
                """SELECT *, (SELECT count(DISTINCT feedback) FROM learned WHERE version = number) AS learned
                   FROM versions ORDER BY number"""
            ).fetchall()
        if not rows:
            return [Version(0, "starter", current=True)] if _starter_exists() else []
        present = self._folders.numbers()
        return [
            Version(
                **{**dict(row), "details": json.loads(row["details"])},
                current=row["number"] == current,
                pruned=row["number"] not in present,
            )
            for row in rows
        ]

    def current(self) -> Version | None:
        return next((version for version in self.versions() if version.current), None)

    def usable(self, number: int | None = None) -> Version:
        """A version that still has its weights; the current one by default."""
        versions = self.versions()
        if not versions:
            raise WorkspaceError("This installation has no starter model; train a model with `kacap fit`.")
        found = next((v for v in versions if (v.current if number is None else v.number == number)), None)
        if found is None:
            raise WorkspaceError(f"There is no version {number}; `kacap history` lists the versions.")
        if found.pruned:
            raise WorkspaceError(
                f"The weights of version {found.number} were removed; "
                "choose another from `kacap history` and run `kacap rollback VERSION`."
            )
        return found

    def model_folder(self, version: Version) -> Path:
        return self._folders.path(version.number) if version.created else settings.STARTER_FOLDER

    def load(self, version: Version, device: str) -> "Captioner":
        return captioner_class().load(self.model_folder(version), device=device)

    def add_version(
        self,
        captioner: "Captioner",
        kind: VersionKind,
        parent: Version | None,
        details: dict[str, Any],
        learned: Sequence[FeedbackItem] = (),
    ) -> Version:
        """Store a model and make it current. The caller holds the model lock."""
        # A folder with no row was left by a kill: its number is skipped.
        number = max([0, *self._folders.numbers(), *(version.number for version in self.versions())]) + 1
        updated = parent if kind != "fit" else None  # a fit starts a new line, which has learned no feedback
        self._folders.write(number, captioner.save)
        with self.writing() as db:
            version = Version(
                number,
                kind,
                parent=parent.number if parent else None,
                previous=_current_number(db),
                fitted=updated.fitted if updated else number,
                details={"encoder": captioner.encoder_name, **details},
            )
            _insert_current(db, version)
            if updated:
                db.execute(
                    "INSERT INTO learned SELECT ?, feedback, revision FROM learned WHERE version = ?",
                    (number, updated.number),
                )
            db.executemany("INSERT INTO learned VALUES (?, ?, ?)", [(number, i.id, i.revision) for i in learned])
        return self.usable(number)

    def make_current(self, version: Version) -> Version:
        with self.writing() as db:
            db.execute("UPDATE state SET current_version = ?", (version.number,))
        return self.usable(version.number)

    def remove_weights(self, version: Version) -> None:
        self._folders.remove(version.number)
        with self.writing() as db:
            caption_tables.drop_captions(db, version.number)

    def _file_has_data(self) -> bool:
        return self._file.exists() and self._file.stat().st_size > 0


def _current_number(db: sqlite3.Connection) -> int | None:
    return db.execute("SELECT current_version FROM state").fetchone()[0]


def _insert_current(db: sqlite3.Connection, version: Version) -> None:
    details = json.dumps(version.details, default=str)
    db.execute(
        "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)",
        (version.number, version.kind, database.now(), version.parent, version.previous, version.fitted, details),
    )
    db.execute("UPDATE state SET current_version = ?", (version.number,))


def _starter_exists() -> bool:
    """False only while the starter itself is being trained, or in a broken installation."""
    return any(settings.STARTER_FOLDER.glob("*.safetensors"))


def _copy_starter(folder: Path) -> None:
    # Contents only: an installed package may be read-only, and the copy must not be.
    folder.mkdir()
    for file in settings.STARTER_FOLDER.iterdir():
        if file.is_file():
            shutil.copyfile(file, folder / file.name)
