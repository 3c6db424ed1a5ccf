"""Finding the images that a list of files, folders and wildcards stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".heic", ".heif", ".jp2", ".j2k", ".pgm", ".ppm", ".pbm", ".pnm", ".dcm", ".dicom"),
)
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(#\d+)?\s*$", re.IGNORECASE)
# These hold pictures that cannot be read. They are yielded, so that the user hears that they got no caption.
_UNREADABLE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".psd", ".svg", ".jxl", ".exr", ".cr3", ".nii", ".nii.gz")
_JUNK = {"thumbs.db", "desktop.ini", "dicomdir", "__macosx", "@eadir", "$recycle.bin", "system volume information"}

# A file's kind is told from its first bytes, since names are often wrong or have no extension.
HEAD_BYTES = 132
HEIC = re.compile(rb"(?!.{,36}avif)....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
# Old scanners leave out the preamble and begin with the first element of group 0002 or 0008.
DICOM = re.compile(rb".{128}DICM|[\x02\x08]\x00[\x00\x01\x05\x08\x16]\x00([A-Z]{2}|.\x00\x00\x00)", re.DOTALL)
_COMMON = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\x00|MM\x00\*|RIFF....WEBP", re.DOTALL)

# Path's own tests raise on names that are too long or forbidden.
is_folder, is_file = os.path.isdir, os.path.isfile


def find_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Yield files as given, even missing ones, and the images in folders, recursively and in sorted order."""
    for path in map(Path, paths):
        if is_folder(path):
            yield from _walk(path, set())
        elif not os.path.lexists(path) and (matches := _expand(path)):
            visited: set[str] = set()
            for match in matches:
                if os.path.realpath(match.parent) not in visited:  # `**` matches a folder and its contents too
                    yield from _walk(match, visited)
        else:
            yield path


def names_image(cell: str) -> bool:
    return bool(_IMAGE_NAME.search(cell))


def entries(folder: Path) -> list[Path]:
    """The sorted contents of a folder without hidden files and junk; empty if it cannot be listed."""
    try:
        return sorted((entry for entry in folder.iterdir() if not _is_junk(entry.name)), key=lambda entry: entry.name)
    except OSError:
        return []


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_image_file(path: Path) -> bool:
    if path.name.lower().endswith(IMAGE_SUFFIXES + _UNREADABLE_SUFFIXES):
        return True
    if not is_file(path):  # reading a pipe might never end
        return False
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return False
    return any(kind.match(head) for kind in (_COMMON, HEIC, DICOM))


def _walk(path: Path, visited: set[str]) -> Iterator[Path]:
    if not is_folder(path):
        if is_image_file(path):
            yield path
    elif (real := os.path.realpath(path)) not in visited:
        visited.add(real)
        if not os.access(path, os.R_OK):
            yield path  # loading it fails, so the caller reports it
        for entry in entries(path):
            yield from _walk(entry, visited)


def _expand(pattern: Path) -> list[Path]:
    """Expand wildcards, which the shells of Windows leave to the program."""
    # The folders that exist are taken literally, so that `trip [2024]/*.jpg` works.
    base = next((parent for parent in pattern.parents if is_folder(parent)), None)
    if base is None or not set("*?[") & set(rest := str(pattern.relative_to(base))):
        return []
    try:
        return sorted(match for match in base.glob(rest) if not any(map(_is_junk, match.relative_to(base).parts)))
    except (OSError, ValueError):
        return []
