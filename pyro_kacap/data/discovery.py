"""Finding the images that a list of files, folders and wildcards stands for."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".heic", ".heif", ".jp2", ".j2k", ".pgm", ".ppm", ".pbm", ".pnm", ".dcm", ".dicom"),
    *(".hif", ".jpf", ".jpx", ".btf", ".tf8", ".svs", ".ndpi"),
)
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(#\d+)?\s*$", re.IGNORECASE)
# These hold pictures that cannot be read. They are yielded, so that the user hears that they got no caption.
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
_UNREADABLE_SUFFIXES = (
    *RAW_SUFFIXES,
    *(".zip", ".7z", ".rar", ".tar", ".psd", ".psb", ".xcf", ".kra", ".svg", ".eps", ".emf", ".wmf", ".jxl", ".jxr"),
    *(".exr", ".hdr", ".pfm", ".tga", ".pcx", ".dds", ".ico", ".qoi", ".ecw", ".sid", ".fits", ".fit", ".fts"),
    *(
        ".nii",
        ".nii.gz",
        ".nrrd",
        ".mha",
        ".mhd",
        ".mrc",
        ".dm3",
        ".dm4",
        ".czi",
        ".lif",
        ".nd2",
        ".oib",
        ".mrxs",
        ".vsi",
    ),
)
_MASK = re.compile(r"(.+)[-_.](masklabel|mask)\.png", re.IGNORECASE)
_TEXT_SUFFIXES = (".txt", ".caption", ".tags", ".xmp", ".json")
# What systems and drives keep for themselves, besides hidden files: bins, snapshots and thumbnails.
_JUNK = re.compile(
    r"""thumbs\.db | desktop\.ini | dicomdir | ~\$.* | .*\.lrdata  # Office's locks, Lightroom's previews
    | \$recycle\.bin | (?-i:RECYCLE[RD]) | system\ volume\ information | found\.\d{3} | @gmt-[\d.-]+  # Windows
    | __macosx | network\ trash\ folder | temporary\ items | backups\.backupdb  # macOS
    | lost\+found | lost\.dir  # Linux, Android
    | \#recycle | \#snapshot | @eadir | @tmp | @sharesnap | @sharebin | @syno\w+  # Synology, Asustor
    | @recycle | @recently-snapshot | @__thumb | @transcode | network\ recycle\ bin(\ \d+)?  # QNAP
    | ~snapsho?t | trashbox | recycle\ bin\ -\ volume_\d+  # NetApp, Buffalo, Western Digital
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A person may give a folder one of these names too, so it counts only at the top of a drive.
_BINS_OF_DRIVES = ("recycled", "recycler", "recycle bin")

# A file's kind is told from its first bytes, since names are often wrong or have no extension.
HEAD_BYTES = 132
HEIC = re.compile(rb"(?!.{,36}avif)....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
# Old scanners leave out the preamble and begin with the first element of group 0002 or 0008.
DICOM = re.compile(rb".{128}DICM|[\x02\x08]\x00[\x00\x01\x05\x08\x16]\x00([A-Z]{2}|.\x00\x00\x00)", re.DOTALL)
TIFF = re.compile(rb"II[*+]\x00|MM\x00[*+]")
DEEP_PNG = re.compile(rb"\x89PNG.{20}\x10(?P<channels>.)", re.DOTALL)
_COMMON = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", re.DOTALL)

# Path's own tests raise on names that are too long or forbidden.
is_folder, is_file = os.path.isdir, os.path.isfile


def find_images(paths: Iterable[str | os.PathLike[str]], ignore: Collection[str] = ()) -> Iterator[Path]:
    """Yield files as given, even missing ones, and the images in folders, recursively and in sorted order.

    Those that match a pattern in ``ignore`` are left out, and so are those below a folder that does.
    """
    patterns = [pattern.replace("\\", "/").rstrip("/").casefold() for pattern in ignore if pattern.strip("./\\")]
    for path in map(Path, paths):
        for image in _found(path):
            below = image.parents[: max(0, len(image.parts) - len(path.parts) - 1)] if patterns else ()
            if not any(Path(str(each).casefold()).match(pattern) for pattern in patterns for each in (image, *below)):
                yield image


def _found(path: Path) -> Iterator[Path]:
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
        return sorted((entry for entry in folder.iterdir() if not is_junk(entry)), key=lambda entry: entry.name)
    except OSError:
        return []


def is_junk(path: Path) -> bool:
    if path.name.lower() in _BINS_OF_DRIVES and os.path.ismount(path.parent):
        return True
    return path.name.startswith(".") or bool(_JUNK.fullmatch(path.name))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + _UNREADABLE_SUFFIXES)


def is_picture(path: Path) -> bool:
    """An image of a format that can be read."""
    return not path.name.lower().endswith(_UNREADABLE_SUFFIXES) and is_image_file(path)


def is_image_file(path: Path) -> bool:
    if has_image_suffix(path.name):
        return True
    if path.name.lower().endswith(_TEXT_SUFFIXES) or not is_file(path):  # reading a pipe might never end
        return False
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return False
    return any(kind.match(head) for kind in (_COMMON, TIFF, HEIC, DICOM))


def _walk(path: Path, visited: set[str]) -> Iterator[Path]:
    if not is_folder(path):
        if is_image_file(path):
            yield path
    elif (real := os.path.realpath(path)) not in visited:
        visited.add(real)
        if not os.access(path, os.R_OK):
            yield path  # loading it fails, so the caller reports it
        contents = entries(path)
        masks = masks_among(contents)
        if masks:
            _note_masks(path.absolute(), len(masks), min(masks).name)
        for entry in contents:
            if entry not in masks:
                yield from _walk(entry, visited)


def masks_among(contents: list[Path]) -> set[Path]:
    """Trainers keep an image's mask beside it. A "mask.png" with no such image may be a picture of a mask."""
    named = [(entry, match[1]) for entry in contents if (match := _MASK.fullmatch(entry.name))]
    images = (entry for entry in contents if named and entry.suffix.lower() in IMAGE_SUFFIXES)
    bases = {name for image in images for name in (image.stem, image.name)}
    return {entry for entry, base in named if base in bases or entry.stem.lower().endswith("masklabel")}


@lru_cache(maxsize=1 << 16)  # once, although a command walks its folders several times
def _note_masks(folder: Path, count: int, example: str) -> None:
    logger.warning("Skipped the masks of other images in %s (%d, such as %s).", folder, count, example)


def _expand(pattern: Path) -> list[Path]:
    """Expand wildcards, which the shells of Windows leave to the program."""
    # The folders that exist are taken literally, so that `trip [2024]/*.jpg` works.
    base = next((parent for parent in pattern.parents if is_folder(parent)), None)
    if base is None or not set("*?[") & set(rest := str(pattern.relative_to(base))):
        return []
    named = Path(rest).parts

    def is_wanted(match: Path) -> bool:
        below = (match, *match.parents)[: len(match.parts) - len(base.parts)]
        return not any(is_junk(step) for step in below if step.name not in named)

    try:
        return sorted(filter(is_wanted, base.glob(rest)))
    except (OSError, ValueError):
        return []
