"""The one entry point for captioned data, whether a file or a folder."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from pyro_kacap.data.caption_file import nothing_usable, read_caption_file
from pyro_kacap.data.discovery import IMAGE_SUFFIXES, entries, is_file, is_folder
from pyro_kacap.data.records import Dataset, Reading, Record
from pyro_kacap.data.sidecars import read_sidecars
from pyro_kacap.data.splits import normal_split, split_in_name
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".token")
_TEXT_TABLE_WORDS = ("caption", "token", "annotation", "metadata", "description", "keyword")
_FEW_TEXT_FILES = 20


def read_captions(
    source: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None, caption_column: str | None = None
) -> Dataset:
    """Read a caption file, a folder that holds one, or a folder with a `.txt` beside each image.

    Rows that cannot be used are described in `Dataset.problems`. Raises `DataError` if no row can be used.
    """
    return read_source(Path(source), Reading(None if images is None else Path(images), caption_column))


def read_source(source: Path, reading: Reading) -> Dataset:
    if reading.images is not None and not is_folder(reading.images):
        raise DataError(f"{reading.images} is not a folder; give --images the folder that holds the images.")
    return _read_folder(source, reading) if is_folder(source) else read_caption_file(source, reading)


def _read_folder(folder: Path, reading: Reading) -> Dataset:
    refused: dict[Path, DataError] = {}
    for level in ([folder], [entry for entry in entries(folder) if is_folder(entry)]):
        tables: dict[Path, Dataset] = {}
        for path in (path for place in level for path in _possible_tables(place, reading.images)):
            try:
                tables[path] = read_caption_file(path, reading)
            except DataError as error:
                refused[path] = error
        if tables:
            _note_left_out(refused)
            return _combined(folder, tables)

    sidecars = read_sidecars(folder, reading)
    if sidecars.records:
        _note_left_out(refused)
        return sidecars
    if sidecars.problems:
        raise nothing_usable(folder, sidecars.problems)
    if refused:  # the largest is the likeliest to be the caption file
        raise refused[max(refused, key=lambda path: path.stat().st_size)]
    raise DataError(f"{folder} holds no caption file and no .txt beside an image; add one, or name the caption file.")


def _note_left_out(refused: dict[Path, DataError]) -> None:
    for path, reason in refused.items():
        if path.suffix.lower() != ".txt":  # read-me files and split lists are no surprise
            logger.warning("Left out: %s", reason)


def _possible_tables(folder: Path, images: Path | None) -> list[Path]:
    contents = entries(folder)
    pictures = [
        path for path in contents + (entries(images) if images else []) if path.suffix.lower() in IMAGE_SUFFIXES
    ]
    sidecar_stems = {path.stem for path in pictures} | {path.name for path in pictures}
    others = [path for path in contents if path.stem not in sidecar_stems]
    texts = [path for path in others if path.suffix.lower() == ".txt"]
    if len(texts) > _FEW_TEXT_FILES:
        texts = [path for path in texts if any(word in path.name.lower() for word in _TEXT_TABLE_WORDS)]
    return [
        path for path in texts + [path for path in others if path.suffix.lower() in _TABLE_SUFFIXES] if is_file(path)
    ]


def _combined(folder: Path, tables: dict[Path, Dataset]) -> Dataset:
    """One table as it is, or several that each hold one split, such as `train.csv` and `test/metadata.jsonl`."""
    if len(tables) == 1:
        [(path, dataset)] = tables.items()
        logger.info("Captions are read from %s.", path)
        return dataset
    splits = {
        path: split_in_name(path.stem) or (normal_split(path.parent.name) if path.parent != folder else None)
        for path in tables
    }
    if None in splits.values() or len(set(splits.values())) < len(tables):
        names = ", ".join(str(path.relative_to(folder)) for path in tables)
        raise DataError(f"{folder} holds several caption files ({names}); name the one to read.")
    records: list[Record] = []
    for path, dataset in tables.items():
        records += (replace(record, split=record.split or splits[path]) for record in dataset.records)
    return Dataset(tuple(records), tuple(problem for dataset in tables.values() for problem in dataset.problems))
