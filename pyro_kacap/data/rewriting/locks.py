"""Locks that leave no file beside a person's, and that end with their process."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_state_path

if sys.platform != "win32":
    import fcntl

_PATIENCE = 120  # seconds; another process may be copying a large image


def private_folder() -> Path:
    """One that only this account can read."""
    return user_state_path("kacap", appauthor=False) / "rewriting"


def try_lock(descriptor: int, *, shared: bool = False) -> bool | None:
    """False if another has the lock, and None if the system or the drive has no such locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def wait_for_lock(descriptor: int, path: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while try_lock(descriptor) is False:
        if time.monotonic() > deadline:
            raise _busy(path)
        time.sleep(0.005)


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """The folder bears the lock, since a file may not exist yet, and stops being the same file when it is replaced."""
    with ExitStack() as held:
        if sys.platform == "win32":  # which cannot lock a folder
            private_folder().mkdir(0o700, parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(private_folder() / "lock", timeout=_PATIENCE))
            except Timeout:
                raise _busy(folder) from None
        else:
            with suppress(PermissionError, FileNotFoundError):  # a drop box cannot be opened
                held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                wait_for_lock(descriptor, folder)
        yield


def sync_folder(folder: Path) -> None:
    with suppress(OSError), ExitStack() as held:  # Windows and some shared drives refuse
        held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        os.fsync(descriptor)


def _busy(path: Path) -> OSError:
    return OSError(errno.EBUSY, "Another program keeps it locked", str(path))
