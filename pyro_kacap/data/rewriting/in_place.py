"""Writing into the file itself, under a journal from which an interrupted write is undone.

A journal holds the new contents, the old contents, an `_Entry` in JSON, and that entry's length in eight bytes.
"""

import json
import logging
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from pyro_kacap.data.rewriting import attributes
from pyro_kacap.data.rewriting.locks import folder_locked, private_folder, sync_folder, try_lock, wait_for_lock
from pyro_kacap.data.rewriting.partials import PREFIX, Partial
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

SUFFIX = ".journal"
_BLOCK = 1 << 20


class _Entry(NamedTuple):
    name: str  # the file's path from the journal's folder
    new_size: int
    old_size: int
    accessed: int
    modified: int
    keep_date: bool


def working_folder(file: Path) -> Path:
    """Where access lists cannot be copied, a copy beside the file would be open to all who may read the folder."""
    return file.parent if attributes.CAN_BE_COPIED else private_folder()


def journal_of(file: Path) -> Path:
    return working_folder(file) / f"{PREFIX}{xxhash.xxh3_64_hexdigest(os.fsencode(_name(file)))}{SUFFIX}"


@contextmanager
def opened_alone(file: Path) -> Iterator[BinaryIO]:
    """With a lock on the file itself, since a hard link may lie in another folder."""
    with file.open("r+b", buffering=0) as stream:
        wait_for_lock(stream.fileno(), file)
        yield stream


def overwrite(file: Path, target: BinaryIO, new: Partial, old: os.stat_result, keep_date: bool) -> None:
    """The partial file becomes the journal. The caller holds the folder's lock."""
    try_lock(new.descriptor)
    with open(new.descriptor, "r+b", buffering=0, closefd=False) as log:
        entry = _Entry(_name(file), log.seek(0, os.SEEK_END), old.st_size, old.st_atime_ns, old.st_mtime_ns, keep_date)
        _copy(target, 0, entry.old_size, log, entry.new_size)
        described = json.dumps(entry).encode()
        _write(log, described + len(described).to_bytes(8))
        os.fsync(log.fileno())
    new.stream.close()
    try_lock(new.descriptor, shared=True)
    journal = new.path.replace(journal_of(file))
    sync_folder(journal.parent)
    with journal.open("rb") as log:
        try:
            _fill(target, log, 0, entry.new_size)
        except BaseException:
            _undo(file, target, log, entry)  # if this fails too, the journal stays for the next run
            log.close()
            journal.unlink()
            raise
    if keep_date:
        _set_dates(file, entry)
    if stat.S_IMODE(os.fstat(target.fileno()).st_mode) != stat.S_IMODE(old.st_mode):
        with suppress(OSError):
            file.chmod(stat.S_IMODE(old.st_mode))  # writing clears the set-id bits
    journal.unlink()


def recover(journal: Path) -> None:
    """Put back the file that a killed process left half written. One that is still writing is waited for."""
    with suppress(FileNotFoundError):  # its writer has finished
        with journal.open("rb") as log:
            file = journal.parent / _entry(journal, log).name
        if not file.parent.is_dir():  # on a drive that is not plugged in
            return
        with folder_locked(file.parent):
            with journal.open("rb") as log:
                _recover(journal, log, file)
            journal.unlink()


def _recover(journal: Path, log: BinaryIO, file: Path) -> None:
    entry = _entry(journal, log)
    if not _is_trusted(journal, file):
        raise PermissionError(f"{journal} belongs to another account")
    if file.is_file() and not file.is_symlink():
        with opened_alone(file) as target:
            if _holds(target, log, 0, entry.new_size):
                if entry.keep_date:
                    _set_dates(file, entry)
                return
            if _is_half_written(target, log, entry):
                _undo(file, target, log, entry)
                logger.warning("%s was being written when kacap was stopped, and is now as it was before.", file)
                return
    # Whoever changed it since may have started from the half-written file, so neither version can go.
    kept = journal.with_name(f".before-kacap-{secrets.token_hex(4)}{file.suffix}")
    with open(kept, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
        try:
            attributes.give(copy.fileno(), attributes.attributes_of(log.fileno()))
            _fill(copy, log, entry.new_size, entry.old_size)
        except BaseException:
            copy.close()
            kept.unlink()
            raise
    logger.warning(
        "%s was being written when kacap was stopped, and was changed or moved since; what it held before is in %s.",
        *(file, kept),
    )


def _name(file: Path) -> str:
    return file.name if attributes.CAN_BE_COPIED else str(file)


def _entry(journal: Path, log: BinaryIO) -> _Entry:
    with suppress(ValueError, TypeError, OSError, RecursionError):
        end = log.seek(-8, os.SEEK_END)
        length = min(int.from_bytes(log.read(8)), _BLOCK)
        start = log.seek(end - length)
        entry = _Entry(*json.loads(log.read(length)))
        if entry.new_size + entry.old_size == start and journal_of(journal.parent / entry.name) == journal:
            return entry
    raise DataError(f"{journal}, a record of an interrupted export, is damaged; check the files there and remove it.")


def _is_trusted(journal: Path, file: Path) -> bool:
    """In a folder such as /tmp anybody could leave a journal for a file that is not theirs to change."""
    if sys.platform == "win32" or not journal.parent.stat().st_mode & stat.S_ISVTX:
        return True
    return journal.lstat().st_uid in (0, os.geteuid(), file.lstat().st_uid if file.exists() else 0)


def _holds(target: BinaryIO, log: BinaryIO, start: int, size: int) -> bool:
    return target.seek(0, os.SEEK_END) == size and all(
        _block(target, 0, size, at) == _block(log, start, size, at) for at in range(0, size, _BLOCK)
    )


def _is_half_written(target: BinaryIO, log: BinaryIO, entry: _Entry) -> bool:
    """Each byte is the old one or the new. After a power cut they come in any order, and added ones may be zero."""
    size = target.seek(0, os.SEEK_END)
    if not min(entry.old_size, entry.new_size) <= size <= max(entry.old_size, entry.new_size):
        return False
    for at in range(0, size, _BLOCK):
        found = _block(target, 0, size, at)
        sides = found, _block(log, 0, entry.new_size, at), _block(log, entry.new_size, entry.old_size, at)
        now, new, old = (np.frombuffer(side.ljust(len(found), b"\0"), np.uint8, len(found)) for side in sides)
        if ((now != new) & (now != old)).any():
            return False
    return True


def _undo(file: Path, target: BinaryIO, log: BinaryIO, entry: _Entry) -> None:
    if target.seek(0, os.SEEK_END) > entry.old_size:
        target.truncate(entry.old_size)  # first, to make room on a full disk
    _fill(target, log, entry.new_size, entry.old_size)
    _set_dates(file, entry)


def _set_dates(file: Path, entry: _Entry) -> None:
    with suppress(PermissionError):  # only its owner can, which was said beforehand
        os.utime(file, ns=(entry.accessed, entry.modified))


def _fill(target: BinaryIO, log: BinaryIO, start: int, size: int) -> None:
    _copy(log, start, size, target, 0)
    target.truncate(size)
    os.fsync(target.fileno())


def _copy(source: BinaryIO, start: int, size: int, target: BinaryIO, to: int) -> None:
    target.seek(to)
    for at in range(0, size, _BLOCK):
        _write(target, _block(source, start, size, at))


def _block(source: BinaryIO, start: int, size: int, at: int) -> bytes:
    source.seek(start + at)
    wanted, data = min(_BLOCK, size - at), b""
    while len(data) < wanted and (more := source.read(wanted - len(data))):
        data += more
    return data


def _write(target: BinaryIO, data: bytes) -> None:
    while data:  # without a buffer, which would write its rest when the file is closed
        data = data[target.write(data) :]
