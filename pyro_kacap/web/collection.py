"""The images of the served folder, and what is known of each. Requests name them by id, never by path."""

import hashlib
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.data import find_images, image_digest
from pyro_kacap.errors import ImageError, KacapError

if TYPE_CHECKING:
    from torch import Tensor


class Unknown(KacapError):
    """No image of the folder has this id."""


@dataclass(slots=True, eq=False)
class Entry:
    id: str
    name: str
    path: Path
    signature: tuple[int, int] | None = None  # the file's size and time when the digest was taken
    digest: str | None = None
    problem: str | None = None
    beside: str | None = None
    beside_wins: bool = False  # it is a caption, and no newer feedback has one
    version: int | None = None  # that gave the three below
    automatic: str | None = None
    doubt: float = 0.0
    unfamiliar: bool = False
    pooled: "Tensor | None" = None


class Collection:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ImageError(f"{folder} is not a folder; name the folder that holds the images.")
        self.folder = folder.resolve()
        found = [self._entry(path) for path in find_images([self.folder])]
        self.entries = [entry for entry in found if self.is_inside(entry.path)]
        self.outside = len(found) - len(self.entries)
        if not self.entries:
            links = ", only links to images elsewhere" if found else ""
            raise ImageError(f"There are no images in {folder}{links}; name the folder that holds them.")
        self.shuffled = random.Random(0).sample(self.entries, len(self.entries))
        self.on_view: list[Entry] = []  # the gallery's last page, which is captioned before the rest
        self._by_id = {entry.id: entry for entry in self.entries}

    def __getitem__(self, image_id: str) -> Entry:
        entry = self._by_id.get(image_id)
        if entry is None or not self.is_inside(entry.path):  # the file may have become a link since
            raise Unknown("The folder has no such image.")
        return entry

    def digest(self, entry: Entry) -> str:
        """Hashed again only if the file has changed."""
        try:
            status = entry.path.stat()
        except OSError:
            raise ImageError(f"{entry.name} is no longer in the folder; put it back, or skip it.") from None
        signature = status.st_size, status.st_mtime_ns
        if entry.digest is None or entry.signature != signature:
            entry.digest, entry.signature = image_digest(entry.path), signature
            entry.problem = entry.version = entry.automatic = entry.pooled = None
        return entry.digest

    def _entry(self, path: Path) -> Entry:
        name = os.fsencode(str(path).removeprefix(str(self.folder)).lstrip(os.sep).replace(os.sep, "/"))
        return Entry(hashlib.sha256(name).hexdigest()[:16], name.decode("utf-8", "replace"), path)

    def is_inside(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(os.path.join(self.folder, ""))  # noqa: PTH118 - adds the separator
