"""Reading zip files that come from other people: in bounded time and memory, and never by their members' paths."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pyro_kacap.errors import DataError
from pyro_kacap.learning import descriptions

# What kacap packs is PNGs and weights, which hardly shrink, and a little JSON.
_MOST_GROWTH, _SPARE_BYTES = 10, 100_000_000
_MODEL_FILES = {descriptions.DESCRIPTION: descriptions.MOST_BYTES, descriptions.WEIGHTS: 4_000_000_000}


@contextmanager
def opened(file: Path) -> Iterator[zipfile.ZipFile]:
    if not file.is_file():
        raise DataError(f"{file} does not exist, or is not a file; check the path.")
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > _MOST_GROWTH * file.stat().st_size + _SPARE_BYTES:
                raise DataError(
                    f"{file} would unpack to {unpacked // 10**6:,} MB, too much for its size; ask for a new copy."
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise damaged(file, str(error) or "it is cut short") from error


def damaged(file: object, reason: str) -> DataError:
    return DataError(f"{file} is damaged or not a zip file that kacap reads ({reason[:200]}); ask for a new copy.")


def read(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    with archive.open(_checked(archive, name, limit)) as member:
        return member.read(limit + 1)  # with no size, it would inflate a member that lies about its own


def unpack_model(file: Path, folder: Path) -> None:
    """From a zip that has the model's files at its top, or in one folder."""
    with opened(file) as archive:
        found = [name for name in archive.namelist() if PurePosixPath(name).name == "model.json"]
        if len(found) != 1:
            raise DataError(
                f"{file} holds {'several models' if found else 'no model'}; zip the one folder that `kacap info` names."
            )
        for name, limit in _MODEL_FILES.items():
            member = _checked(archive, found[0].removesuffix("model.json") + name, limit)
            with archive.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)


def _checked(archive: zipfile.ZipFile, name: str, limit: int) -> zipfile.ZipInfo:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise damaged(archive.filename, f"it lacks {name}") from None
    if not 0 <= member.header_offset < archive.start_dir:
        raise damaged(archive.filename, f"{name} lies outside it")
    if member.file_size > limit:
        raise damaged(archive.filename, f"{name} is past the limit of {limit // 10**6:,} MB")
    # Python cannot bound the memory that the other methods take.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise damaged(archive.filename, f"{name} is encrypted, or compressed in an unusual way")
    return member
