"""A file as it was when it was read, which is replaced or removed only if it is still so."""

import errno
import logging
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from pyro_kacap.data.rewriting import attributes, in_place
from pyro_kacap.data.rewriting.locks import folder_locked, try_lock
from pyro_kacap.data.rewriting.partials import PREFIX, Partial, partial_in, remove_if_abandoned
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

_SMALL_FOLDER = 200  # entries, which are listed in less time than one file is written
_next_sweep: dict[Path, float] = {}  # of the larger ones


class ChangedError(DataError):
    """Somebody changed, made or removed a file after kacap had read it."""


class _State(NamedTuple):
    """The dates alone would not do: programs put them back, and some drives keep them to two seconds."""

    marks: tuple[int, ...]
    digest: bytes


class Original:
    """A file as it is now. Make it before reading the contents. The file need not exist."""

    def __init__(self, path: Path, *, keep_date: bool = False) -> None:
        self.path, self._keep_date, self._file = path, keep_date, _resolved(path)
        self._stat: os.stat_result | None = None
        self._state: _State | None = None
        self._unreadable: OSError | None = None
        repair(path)
        try:
            with suppress(FileNotFoundError):
                self._stat = self._file.stat()  # before reading it moves the date of access
                self._state = _state_of(self._file)
        except OSError as error:  # whoever reads it says so better
            self._unreadable = error

    @contextmanager
    def rewriting(self, before_commit: Callable[[Path], object] = lambda finished: None) -> Iterator[BinaryIO]:
        """A stream that takes the file's place on exit. Raises ``ChangedError`` if the file is not as it was."""
        with self._naming_the_path():
            self._check_writable()
            old = self._stat if self._state else None
            folder = in_place.working_folder(self._file) if old else self._file.parent
            folder.mkdir(0o777 if folder == self._file.parent else 0o700, parents=True, exist_ok=True)
            with partial_in(folder, 0o600 if old else 0o666) as new:
                swapping = old is None or self._can_swap(new, old)
                self._say_what_is_at_risk(None if swapping else old)
                yield new.stream
                if not new.stream.closed:
                    new.stream.flush()
                try_lock(new.descriptor, shared=True)  # on a Windows share, an exclusive lock keeps readers out
                before_commit(new.path)
                os.fsync(new.descriptor)
                with folder_locked(self._file.parent):
                    self._commit(new, old, swapping)

    def remove(self) -> None:
        """Raises ``ChangedError`` if the file is not as it was. Of a symbolic link, only the link goes."""
        with self._naming_the_path(), folder_locked(self._file.parent):
            if self._unreadable:
                raise self._unreadable
            self._check_unchanged()
            self.path.unlink(missing_ok=True)

    def _commit(self, new: Partial, old: os.stat_result | None, swapping: bool) -> None:
        if old and swapping:
            swapping = self._can_swap(new, old)  # again, since writing clears the set-id bits
        self._check_unchanged()
        if swapping:
            if old and self._keep_date:
                os.utime(new.path, ns=(old.st_atime_ns, old.st_mtime_ns))
            new.stream.close()
            try:
                new.path.replace(self._file)
                return
            except OSError as error:
                if not old or error.errno != errno.EBUSY:  # which it is if the file is mounted into a container
                    raise
        assert old
        with in_place.opened_alone(self._file) as target:
            if _state_of_open(target) != self._state:
                raise self._changed()
            in_place.overwrite(self._file, target, new, old, self._keep_date)
        if self._keep_date:
            with suppress(PermissionError):  # again, since Windows and shared drives may date it when it is closed
                os.utime(self._file, ns=(old.st_atime_ns, old.st_mtime_ns))

    def _can_swap(self, new: Partial, old: os.stat_result) -> bool:
        """Whether the new file could be made like the old one in everything but its contents."""
        try:
            alike = attributes.CAN_BE_COPIED and attributes.give(new.descriptor, attributes.attributes_of(self._file))
        except FileNotFoundError:
            raise self._changed() from None
        return alike and old.st_nlink <= 1

    def _check_writable(self) -> None:
        if self._unreadable:
            raise self._unreadable
        if self._stat and not stat.S_ISREG(self._stat.st_mode):
            raise DataError(f"{self.path} is a folder or a device, and not a file; choose another name.")
        if self._file.exists() and not os.access(self._file, os.W_OK):  # a rename would get round that
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))

    def _say_what_is_at_risk(self, overwritten: os.stat_result | None) -> None:
        foreign = overwritten and sys.platform != "win32" and os.geteuid() not in (0, overwritten.st_uid)
        if overwritten and foreign and self._keep_date:
            date = datetime.fromtimestamp(overwritten.st_mtime).isoformat(" ", "seconds")
            logger.warning("%s cannot keep its date, %s, since only its owner may set that.", self.path, date)
        for program, name in (("Excel", f"~${self._file.name}"), ("LibreOffice", f".~lock.{self._file.name}#")):
            if os.path.lexists(self._file.with_name(name)):
                logger.warning(
                    "%s seems to be open in %s, where saving it would undo this export; close it without saving, "
                    "or save it and export again.",
                    *(self.path, program),
                )

    def _check_unchanged(self) -> None:
        if _resolved(self.path) != self._file or _state_of(self._file) != self._state:
            raise self._changed()

    def _changed(self) -> ChangedError:
        return ChangedError(f"{self.path} was changed meanwhile, so it is left as it is; run the export again.")

    @contextmanager
    def _naming_the_path(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # a full disk names no file, and the hidden one means nothing to a person
            named = error.filename
            if error.errno and (not isinstance(named, str | Path) or Path(named).name.startswith(PREFIX)):
                error.filename = str(self.path)
                del error.filename2
            raise


def repair(path: Path) -> None:
    """Undo a write to the file that a kill interrupted, and clear up after killed processes in its folder.

    It is cheap enough to call before reading any file.
    """
    file = _resolved(path)
    if os.path.lexists(journal := in_place.journal_of(file)):
        try:
            in_place.recover(journal)
        except OSError as error:
            raise DataError(
                f"{path} was being written when kacap was stopped, and cannot be repaired ({error.strerror or error}); "
                "run the export again from the same account, with room on the disk."
            ) from error
    for folder in {file.parent, journal.parent}:
        _sweep(folder)


def _sweep(folder: Path) -> None:
    """A large folder is listed only now and then, so that listing takes a hundredth of the time at most."""
    if (started := time.monotonic()) < _next_sweep.get(folder, 0):
        return
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return
    left = [folder / name for name in names if name.startswith(PREFIX)]
    if len(names) > _SMALL_FOLDER:
        _next_sweep[folder] = started + 100 * (time.monotonic() - started)
    for path in left:
        if path.suffix == in_place.SUFFIX:
            with suppress(OSError, DataError):  # that is said when its own file is wanted
                in_place.recover(path)
        else:
            remove_if_abandoned(path)


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _state_of(file: Path) -> _State | None:
    try:
        if not stat.S_ISREG(file.stat().st_mode):  # reading a pipe might never end
            return _State((), b"")
        with file.open("rb", buffering=0) as stream:
            return _state_of_open(stream)
    except FileNotFoundError:
        return None


def _state_of_open(stream: BinaryIO) -> _State:
    digest = xxhash.xxh3_128()
    while block := stream.read(1 << 18):
        digest.update(block)
    now = os.fstat(stream.fileno())  # afterwards, to see a change that is made during the reading
    return _State((now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_mode, now.st_nlink), digest.digest())
