"""Finding the file that a table's image name stands for, and its split in the lists beside the table."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from pyro_kacap.data.addresses import Downloads, is_address, names_several
from pyro_kacap.data.discovery import IMAGE_SUFFIXES, entries, find_images, is_file, is_folder, names_image
from pyro_kacap.data.records import Record, normal_split, quoted, split_in_name
from pyro_kacap.data.text import decode, folded, read_bytes

logger = logging.getLogger(__name__)

_IMAGE_FOLDER = re.compile(
    r"image|img|photo|picture|dataset|^(pics|scans|tiles|frames|jpe?gs?|pngs?|data|(train|val|test)\d*)$", re.IGNORECASE
)
_LABEL_STUDIO = re.compile(
    r".*/data/(upload/(\d+/)?(?P<upload>([0-9a-f]{8}-)?(?P<own>.+))|local-files/\?d=(?P<local>.+))"
)
_ANNOTATION_FOLDER = re.compile(r"annotations?$|captions?$|(^|[\W_])text$", re.IGNORECASE)


class ImageLocator:
    """Looks for a name as written, then forgives letter case, a missing extension and a moved folder.

    It never picks among several files, since a caption on the wrong image is worse than a reported row.
    """

    def __init__(self, table: Path, images: Path | None, must_exist: bool) -> None:
        self._must_exist = must_exist
        self._home = table.absolute().parent
        self._images = images
        self._folders = [images.absolute()] if images else _obvious_folders(table.absolute())
        self._found: dict[str, Path | str] = {}

    def expect(self, names: Iterable[str]) -> None:
        """Given all of a table's names beforehand, it sees where two web addresses fit one file."""
        for name in names:
            if is_address(name) and not names_several(name):
                self._downloads.expect(name)

    def locate(self, name: str) -> Path | str:
        """Return the file, or the reason why there is none."""
        if name not in self._found:
            found = self._search(name)
            # Label Studio puts a prefix on an upload, and names a file on disk by an address.
            if isinstance(found, str) and (served := _LABEL_STUDIO.fullmatch(name)):
                tried = (
                    self._search(unquote(own) if "/" not in own else f"/{unquote(own)}")
                    for own in served.group("upload", "own", "local")
                    if own
                )
                found = next((path for path in tried if isinstance(path, Path)), found)
            self._found[name] = found if self._must_exist or isinstance(found, Path) else self._home / name
        return self._found[name]

    def _search(self, written: str) -> Path | str:
        if names_several(written) and not any(_file_in(folder, written) for folder in [*self._folders, self._home]):
            return f"{quoted(written)} names several images; give each a row of its own"
        if is_address(written) and not (written.startswith(("//", "www.")) and _file_in(self._home, written)):
            return self._downloads.locate(written)
        name = re.sub(r"#\d+$", "", written).replace("\\", "/")
        for folder in [*self._folders, self._home] if self._images else [self._home]:
            if path := _file_in(folder, written) or (_file_in(folder, name) if name != written else None):
                return path
        matches = [path for folder in self._folders if (path := _file_in(folder, name))] or self._near_matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            return f"{quoted(written)} could be {matches[0]} or {matches[1]}; give its path, or use --images"
        return f"the image {quoted(written)} was not found; correct its path, or name its folder with --images"

    def _near_matches(self, name: str) -> list[Path]:
        *folders, file = [part for part in folded(name).split("/") if part not in ("", ".")] or [""]
        candidates = self._index.get(file, [])
        if not folders:
            return [path for path, _ in candidates]
        matches = [
            path for path, _ in candidates if folded(path.parent.as_posix()).split("/")[-len(folders) :] == folders
        ]
        # A path from another computer, or from before the images moved: keep only its end.
        moved = self._images is not None or bool(PureWindowsPath(name).anchor)
        if matches or not moved or any(is_folder((base / name).parent) for base in self._folders):
            return matches
        return [path for path, below in candidates if not below or folders[-len(below) :] == below]

    @cached_property
    def _files(self) -> dict[Path, Path]:
        """Each image, and the folder that was searched for it."""
        # The table's own folder is not searched in depth: it may be the user's home.
        beside = [] if self._images else entries(self._home)
        found = {path: self._home for path in beside if path.suffix.lower() in IMAGE_SUFFIXES}
        return found | {path: folder for folder in self._folders for path in find_images([folder])}

    @cached_property
    def _downloads(self) -> Downloads:
        return Downloads(self._files)

    @cached_property
    def _index(self) -> dict[str, list[tuple[Path, list[str]]]]:
        """By name and by stem: each image, and its subfolders below the folder that was searched."""
        index = defaultdict(list)
        for path, folder in self._files.items():
            below = [folded(part) for part in path.parts[len(folder.parts) : -1]]
            for key in {folded(path.name), folded(path.stem)}:
                index[key].append((path, below))
        return index


def _file_in(folder: Path, name: str) -> Path | None:
    # Joined as text first: building a Path for every miss is a large part of reading a big table.
    return folder / name if is_file(os.path.join(folder, name)) else None  # noqa: PTH118


def _obvious_folders(table: Path) -> list[Path]:
    beside = [entry for entry in entries(table.parent) if not entry.suffix[1:].isalpha() and is_folder(entry)]
    obvious = [folder for folder in beside if _IMAGE_FOLDER.search(folder.name) or folder.name == table.stem]
    if not obvious and _ANNOTATION_FOLDER.search(table.parent.name):  # annotations/captions.json beside images/
        around = entries(table.parent.parent)
        obvious = [path for path in around if _IMAGE_FOLDER.search(path.name) and is_folder(path)]
    return obvious or (beside if len(beside) == 1 else [])


def apply_split_lists(records: list[Record], table: Path, locator: ImageLocator) -> list[Record]:
    """Give each record the split whose list, beside the table, names its image."""
    splits: dict[Path, str] = {}
    for path in entries(table.parent):
        split = split_in_name(path.stem) if path.suffix.lower() == ".txt" else None
        if split is None or path == table or not is_file(path):
            continue
        for image in _listed_images(path, locator):
            if splits.setdefault(image, split) != split:
                logger.warning("%s is in two split lists; it is kept out of training.", image)
                splits[image] = max(splits[image], split, key=("train", "val", "test").index)
    images = {record.image for record in records} if splits else set()
    if images.isdisjoint(splits):
        return records
    if unlisted := images - splits.keys():
        logger.warning(
            "%d of the images in %s, such as %s, are in none of the split lists beside it and have no split.",
            *(len(unlisted), table, min(unlisted).name),
        )
    return [replace(record, split=splits.get(record.image)) for record in records]


def apply_split_folders(records: list[Record], table: Path) -> list[Record]:
    """Give each record the split that a folder of its image is named for, unless "train" is one class among others."""
    home = table.absolute().parent
    splits = {
        folder: next(filter(None, map(normal_split, folder.relative_to(home).parts)), None)
        if folder.is_relative_to(home)
        else None
        for folder in {record.image.parent for record in records}
    }
    if None in splits.values() or len(set(splits.values())) < 2:
        return records
    return [replace(record, split=splits[record.image.parent]) for record in records]


def _listed_images(path: Path, locator: ImageLocator) -> list[Path]:
    names = [line.strip() for line in decode(read_bytes(path), path).split("\n") if line.strip()]
    if not all(names_image(name) or len(name.split()) == 1 for name in names[:20]):
        return []  # a caption or a note that happens to have such a name
    return [image for name in names if isinstance(image := locator.locate(name), Path)]
