"""A version's folder, which appears whole or not at all, and what it says without its model being loaded."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from pyro_kacap import settings
from pyro_kacap.errors import ModelError
from pyro_kacap.learning import descriptions, starters

UNFINISHED = ".unfinished-"


class Metadata(NamedTuple):
    """What a model's folder says without the model being loaded."""

    decoder: str
    encoder: str
    words: int
    sources: tuple[dict[str, str], ...]
    checksum: str


def read_metadata(folder: Path) -> Metadata:
    try:
        found = descriptions.read(folder)
        encoder, sources = found["about"]["image_encoder"]["name"], tuple(starters.sources_of(found))
        words = sum(word != descriptions.ERASED for word in found.get("words", ()))
        return Metadata(found["decoder"], encoder, words, sources, found["weights_sha256"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"The model in {folder} is damaged; restore it from a copy, or roll back.") from error


def starter_exists() -> bool:
    """False only in a broken installation."""
    return all(any(folder.glob("*.safetensors")) for folder in settings.STARTERS.values())


def copy_model(source: Path, folder: Path) -> None:
    # Contents only: an installed package may be read-only, and the copy must not be.
    folder.mkdir()
    for file in source.iterdir():
        if file.is_file():
            shutil.copyfile(file, folder / file.name)


def numbers_in(models: Path) -> set[int]:
    return {int(folder.name) for folder in models.glob("[0-9]*") if folder.name.isdecimal()}


def write_folder(models: Path, number: int, save: Callable[[Path], object]) -> None:
    """``save`` creates and fills the folder that it is given, which then appears whole, by a rename."""
    models.mkdir(exist_ok=True)
    try:
        save(unfinished := unfinished_in(models))
        for path in (*unfinished.rglob("*"), unfinished):
            _flush(path)
        unfinished.rename(models / str(number))
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    _flush(models)


def unfinished_in(models: Path) -> Path:
    return models / f"{UNFINISHED}{uuid.uuid4().hex}"


def _flush(path: Path) -> None:
    # Windows cannot open a folder, and some shared drives refuse to sync one.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
