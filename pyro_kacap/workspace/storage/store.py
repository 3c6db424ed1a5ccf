"""The workspace's folder. Keeps the database and the models' folders in step, under crashes and between processes.

A version's folder is written first, and one transaction then records it and makes it current. A folder without a row
was left by a kill between the two, and is ignored.
"""

import dataclasses
import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from pyro_kacap import settings
from pyro_kacap.errors import WorkspaceError
from pyro_kacap.learning import descriptions, starters
from pyro_kacap.results import Field
from pyro_kacap.workspace.results import FeedbackItem, Version, VersionKind
from pyro_kacap.workspace.storage import database, forgetting
from pyro_kacap.workspace.storage.model_folders import (
    UNFINISHED,
    copy_model,
    numbers_in,
    read_metadata,
    starter_exists,
    unfinished_in,
    write_folder,
)

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)

_DEFAULT_NAME = ".kacap"
_forgetting_later = ContextVar("forgetting_later", default=False)

Alongside = Callable[[sqlite3.Connection], object]  # what else is written in the transaction that changes the version


class Store:
    def __init__(self, folder: str | Path | None) -> None:
        self.folder = _locate(folder)
        self.first_starter = settings.DEFAULT_STARTER  # which one version 0 will be, until that is stored
        self._file, self.models = self.folder / "kacap.sqlite", self.folder / "versions"
        if any(numbers_in(self.models)) and not (self._file.exists() and self._file.stat().st_size):
            raise database.damaged(self._file, "it is missing or empty")
        self.versions()  # an unreadable file fails now, and not after slow work
        self.forget()  # what a kill, or an older kacap, left undone

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return database.reading(self._file)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. The first creates the workspace, with the starter as version 0."""
        changes: list[None] = []
        with database.explaining_full_disk(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with database.writing(self._file) as db:
                if _current_number(db) is None and starter_exists():
                    if not (self.models / "0").exists():  # a killed first write may have got this far
                        write_folder(self.models, 0, partial(copy_model, starters.folder(self.first_starter)))
                    details = {"starter": starters.name_of(self.models / "0")}
                    _insert_current(db, Version(0, "starter", details=details))
                with forgetting.watching(db, partial(changes.append, None)):
                    yield db
        if changes and not _forgetting_later.get():
            self.forget()

    def forget(self, *, or_fail: bool = False) -> None:
        """Take the text of deleted and replaced feedback out of the versions. It needs no model lock."""
        try:
            with self.reading() as db:
                due = forgetting.is_due(db, self.models)
            if due:
                with database.writing(self._file) as db:
                    forgetting.sweep(db, self.models)
        except (WorkspaceError, OSError) as error:
            message = (
                f"The text of deleted feedback is still in {self.models}, which could not be changed; "
                "check its permissions and the disk's free space."
            )
            if or_fail:
                raise WorkspaceError(message) from error
            log.warning(message)

    @contextmanager
    def forgetting_once(self) -> Iterator[None]:
        """For many changes to feedback in a row, each in a transaction of its own."""
        token = _forgetting_later.set(True)
        try:
            yield
        finally:
            _forgetting_later.reset(token)
            self.forget()

    @contextmanager
    def model_lock(self) -> Iterator[None]:
        """Held while versions change. Captioning and feedback never need it, and it dies with its process."""
        with self.writing() as db:  # creates the workspace, or finds it read-only before any slow work
            db.execute(f"PRAGMA user_version = {database.FORMAT_VERSION}")
        lock = FileLock(self.folder / "model.lock")
        with database.explaining_full_disk(self.folder):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Another command is changing this workspace's versions; waiting for it to finish.")
                lock.acquire()
            try:
                for folder in self.models.glob(UNFINISHED + "*"):  # what killed processes left half done
                    shutil.rmtree(folder, ignore_errors=True)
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
            return [Version(0, "starter", current=True)] if starter_exists() else []
        present = numbers_in(self.models)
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
        return self.models / str(version.number) if version.created else starters.folder(self.first_starter)

    @staticmethod
    def captioner_class() -> "type[Captioner]":
        """Imported on demand: torch takes seconds to load, and most commands need no model."""
        from pyro_kacap.captioner import Captioner

        return Captioner

    def load(self, version: Version, device: str) -> "Captioner":
        self.forget()
        return self.captioner_class().load(self.model_folder(version), device=device)

    def reads_text(self, version: Version) -> bool:
        """Whether it has a language model, which reads instructions and facts, and learns from sentences alone."""
        return read_metadata(self.model_folder(version)).decoder == "vlm"

    def require_prompts(self, needed: object) -> None:
        """Refuses once, and early, what the model would refuse for each image."""
        if needed and not self.reads_text(self.usable()):
            raise WorkspaceError("The current model cannot read an instruction or facts; run `kacap use vlm` first.")

    def fields(self, version: Version) -> tuple[Field, ...]:
        """The model is loaded only if it was saved before ``model.json`` listed them."""
        if version.kind in ("starter", "fit"):
            return ()
        try:
            listed = descriptions.read(self.model_folder(version))["fields"]
            names = [field.name for field in dataclasses.fields(Field)]
            return tuple(Field(**{name: each[name] for name in names if name in each}) for each in listed)
        except (OSError, ValueError, KeyError, TypeError):
            return self.load(version, "cpu").fields

    def add_version(
        self,
        captioner: "Captioner",
        kind: VersionKind,
        parent: Version | None,
        details: dict[str, Any],
        learned: Sequence[FeedbackItem] = (),
        alongside: Alongside = lambda db: None,
    ) -> Version:
        """Store a model and make it current. The caller holds the model lock."""
        number = self._next_number()
        updated = parent if kind != "fit" else None  # a fit starts a new line, which has learned no feedback
        with self._recording(number, captioner.save) as db:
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
            if not updated or details.get("change") == "drop":
                database.hold_back_answers(db)
            alongside(db)
        self.forget()  # what was deleted while this version was being made
        return self.usable(number)

    def add_starter(self, name: str) -> Version:
        """Make a starter current: a version that holds it, or else a new one. The caller holds the model lock."""
        wanted = read_metadata(starters.folder(name))
        for version in self.versions():
            if version.kind == "starter" and not version.pruned and read_metadata(self.model_folder(version)) == wanted:
                return self.make_current(version)
        with self._recording(number := self._next_number(), partial(copy_model, starters.folder(name))) as db:
            details = {"starter": name}
            database.hold_back_answers(db)
            _insert_current(
                db, Version(number, "starter", previous=_current_number(db), fitted=number, details=details)
            )
        return self.usable(number)

    def make_current(self, version: Version, alongside: Alongside = lambda db: None) -> Version:
        with self.writing() as db:
            alongside(db)
            database.hold_back_answers(db)
            db.execute("UPDATE state SET current_version = ?", (version.number,))
        return self.usable(version.number)

    def remove_weights(self, version: Version) -> None:
        shutil.rmtree(self.model_folder(version).rename(unfinished_in(self.models)))
        with self.writing() as db:
            db.execute("DELETE FROM captions WHERE version = ?", (version.number,))

    def remove_unrecorded(self) -> None:
        """The numbered folders that a kill left behind. The caller holds the model lock."""
        for number in numbers_in(self.models) - {version.number for version in self.versions()}:
            shutil.rmtree(self.models / str(number))

    @contextmanager
    def _recording(self, number: int, save: Callable[[Path], object]) -> Iterator[sqlite3.Connection]:
        """A version's folder, and the transaction without which it does not stay."""
        write_folder(self.models, number, save)
        try:
            with self.writing() as db:
                yield db
        except WorkspaceError:
            shutil.rmtree(self.models / str(number), ignore_errors=True)
            raise

    def _next_number(self) -> int:
        """A folder with no row was left by a kill: its number is skipped."""
        return max([0, *numbers_in(self.models), *(version.number for version in self.versions())]) + 1


def _locate(folder: str | Path | None) -> Path:
    if named := folder or os.environ.get("KACAP_WORKSPACE"):
        found = Path(named).expanduser().resolve()
    else:
        here = Path.cwd()
        candidates = (parent / _DEFAULT_NAME for parent in (here, *here.parents))
        found = next((candidate for candidate in candidates if candidate.is_dir()), here / _DEFAULT_NAME)
    if found.exists() and not found.is_dir():
        raise WorkspaceError(f"{found} is a file and cannot be a workspace; name a folder with --workspace.")
    return found


def _current_number(db: sqlite3.Connection) -> int | None:
    return db.execute("SELECT current_version FROM state").fetchone()[0]


def _insert_current(db: sqlite3.Connection, version: Version) -> None:
    details = json.dumps(version.details, default=str)
    db.execute(
        "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)",
        (version.number, version.kind, database.now(), version.parent, version.previous, version.fitted, details),
    )
    db.execute("UPDATE state SET current_version = ?", (version.number,))
