"""The hidden files in which new contents are put together, and removing those that a killed process left."""

import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pyro_kacap.data.rewriting.locks import try_lock

PREFIX = ".kacap-"  # hidden, so no reader takes it for data
# The second form is that of earlier versions, which held no lock and began with their process's number.
_NAME = re.compile(rf"{re.escape(PREFIX)}(?:[0-9a-f]{{16}}|(?P<process>\d{{1,9}})-\d+)\.partial")
_ABANDONED = 24 * 3600  # seconds without a write, where nothing better shows that its writer is gone


class Partial(NamedTuple):
    path: Path
    descriptor: int  # holds the lock, even if the stream is closed
    stream: BinaryIO


@contextmanager
def partial_in(folder: Path, mode: int) -> Iterator[Partial]:
    """A new file, locked for as long as it is in use. It is removed afterwards, unless it was renamed."""

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, mode)

    while True:
        path = folder / f"{PREFIX}{secrets.token_hex(8)}.partial"
        with ExitStack() as held:
            held.callback(_remove, path)
            stream = open(path, "x+b", opener=create)  # noqa: SIM115
            held.callback(_close, stream)
            # Windows removes no file that is open, and renames none either.
            descriptor = stream.fileno() if sys.platform == "win32" else os.dup(stream.fileno())
            if descriptor != stream.fileno():
                held.callback(os.close, descriptor)
            if try_lock(descriptor) is not False and path.exists():  # else a sweep came before the lock
                yield Partial(path, descriptor, stream)
                return


def remove_if_abandoned(path: Path) -> None:
    if not (named := _NAME.fullmatch(path.name)):
        return
    with suppress(OSError), ExitStack() as held:
        if sys.platform == "win32":
            gone: bool | None = True  # if it is not, the removal fails
        elif named["process"]:
            gone = None if _is_running(int(named["process"])) else True  # the number may be another's by now
        elif os.access(path, os.R_OK | os.W_OK):
            held.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK))
            gone = try_lock(descriptor)
        else:
            gone = None
        if gone or (gone is None and time.time() - path.lstat().st_mtime > _ABANDONED):
            path.unlink()


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _close(stream: BinaryIO) -> None:
    with suppress(OSError):  # on a full disk it fails once more, which would hide the first error
        stream.close()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
