"""The numbered model folders. Each appears and disappears whole, by a rename."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

_UNFINISHED = ".unfinished-"


class VersionFolders:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, number: int) -> Path:
        return self.root / str(number)

    def numbers(self) -> set[int]:
        return {int(folder.name) for folder in self.root.glob("[0-9]*") if folder.name.isdecimal()}

    def write(self, number: int, save: Callable[[Path], object]) -> None:
        """``save`` creates and fills the folder that it is given."""
        self.root.mkdir(exist_ok=True)
        unfinished = self._unfinished()
        try:
            save(unfinished)
            for path in (*unfinished.rglob("*"), unfinished):
                _flush(path)
            unfinished.rename(self.path(number))
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
        _flush(self.root)

    def remove(self, number: int) -> None:
        shutil.rmtree(self.path(number).rename(self._unfinished()))

    def sweep(self) -> None:
        """Remove what killed processes left half done. Only the holder of the model lock may."""
        for folder in self.root.glob(_UNFINISHED + "*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _unfinished(self) -> Path:
        return self.root / f"{_UNFINISHED}{uuid.uuid4().hex}"


def _flush(path: Path) -> None:
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
