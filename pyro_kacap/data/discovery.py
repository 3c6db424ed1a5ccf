"""Finding the images that a list of files, folders and wildcards stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyro_kacap.data import signatures

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".heic", ".heif", ".jp2", ".j2k", ".pgm", ".ppm", ".pbm", ".pnm", ".dcm", ".dicom"),
)
# These hold pictures that cannot be read. They are yielded, so that the user hears that they got no caption.
_UNREADABLE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".psd", ".svg", ".jxl", ".exr", ".cr3", ".nii", ".nii.gz")
_JUNK = {"thumbs.db", "desktop.ini", "dicomdir", "__macosx", "@eadir", "$recycle.bin", "system volume information"}


def find_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Yield files as given, even missing ones, and the images in folders, recursively and in sorted order."""
    for path in map(Path, paths):
        if is_folder(path):
            yield from _walk(path, set())
        elif not os.path.lexists(path) and (matches := _expand(path)):
            visited: set[str] = set()
            for match in matches:
                if os.path.realpath(match.parent) not in visited:  # `**` matches a folder and its contents too
                    yield from _images_at(match, visited)
        else:
            yield path


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises on names that are too long or forbidden


def is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - as above


def entries(folder: Path) -> list[Path]:
    """The sorted contents of a folder without hidden files and junk; empty if it cannot be listed."""
    try:
        return sorted((entry for entry in folder.iterdir() if not _is_junk(entry.name)), key=lambda entry: entry.name)
    except OSError:
        return []


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def _walk(folder: Path, visited: set[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in visited:
        return
    visited.add(real)
    if not os.access(folder, os.R_OK):
        yield folder  # loading it fails, so the caller reports it
    for entry in entries(folder):
        yield from _images_at(entry, visited)


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES + _UNREADABLE_SUFFIXES) or _has_image_content(path)


def _images_at(path: Path, visited: set[str]) -> Iterator[Path]:
    if is_folder(path):
        yield from _walk(path, visited)
    elif is_image_file(path):
        yield path


def _has_image_content(path: Path) -> bool:
    if not is_file(path):
        return False
    try:
        with path.open("rb") as file:
            return signatures.is_image(file.read(signatures.HEAD_BYTES))
    except OSError:
        return False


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
