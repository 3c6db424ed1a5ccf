"""Which files have come, changed or gone below a folder. It looks, since network drives send no events."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.discovery import is_junk

Signature = tuple[int, ...]

_FEW = 1_000  # entries, which can all be looked at each time
_SWEPT_A_SECOND, _BETWEEN_LOOKS = 1_000, 0.3  # of more than that; and seconds
_SETTLED_NS = 2 * 10**9  # FAT keeps times in steps of two seconds, so a newer folder could change again unseen


def signature(file: Path | os.DirEntry[str]) -> Signature:
    """Empty if it is gone. Two files can swap names and have one size and one date, so it holds more than those."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Listing(NamedTuple):
    changed: int | None  # the folder's time, once that can be trusted
    files: dict[str, tuple[int, Signature]]  # each one's number in the folder too
    folders: set[str]


class Watch:
    """A folder's time shows that a name came or went. A file that is edited in place shows only in a sweep of all."""

    def __init__(self, root: Path) -> None:
        self._root, self._listings = root, dict[Path, _Listing]()
        self._next_look = self._next_sweep = 0.0

    def changes(self, at_once: bool = False) -> list[Path]:
        """Since the last call. In a huge folder it looks less often, unless it must ``at_once``."""
        if (now := time.monotonic()) < self._next_look and not at_once:
            return []
        sweep, changed = now >= self._next_sweep, list[Path]()
        before, self._listings, waiting = self._listings, {}, [self._root]
        while waiting:
            old = before.pop(folder := waiting.pop(), _Listing(None, {}, set()))
            new = self._listings[folder] = _listed(folder, old, sweep)
            waiting += (folder / name for name in new.folders)
            if new.files is not old.files and new.files != old.files:
                changed += (folder / name for name in {name for name, _ in new.files.items() ^ old.files.items()})
        changed += (folder / name for folder, gone in before.items() for name in gone.files)
        if (entries := sum(len(each.files) + 1 for each in self._listings.values())) > _FEW:
            self._next_look = time.monotonic() + _BETWEEN_LOOKS
            self._next_sweep = time.monotonic() + entries / _SWEPT_A_SECOND if sweep else self._next_sweep
        return changed

    def names(self, folder: Path) -> list[str]:
        return [*self._listings[folder].files] if folder in self._listings else []


def _listed(folder: Path, old: _Listing, sweep: bool) -> _Listing:
    """A link to a folder counts as a file: what it leads to lies outside, or is listed where it is."""
    files, folders = dict[str, tuple[int, Signature]](), set[str]()
    with suppress(OSError):
        if (changed := folder.stat().st_mtime_ns) == old.changed and not sweep:
            return old
        with os.scandir(folder) as entries:
            for entry in entries:
                known = old.files.get(entry.name)
                if known and not sweep and known[0] == entry.inode():
                    files[entry.name] = known
                elif known or not is_junk(folder / entry.name):
                    if entry.is_dir(follow_symlinks=False):
                        folders.add(entry.name)
                    else:
                        files[entry.name] = entry.inode(), signature(entry)
        return _Listing(changed if abs(time.time_ns() - changed) > _SETTLED_NS else None, files, folders)
    return _Listing(None, {}, set())
