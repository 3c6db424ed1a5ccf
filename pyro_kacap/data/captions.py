"""The one entry point for captioned data, whether a file or a folder."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pyro_kacap.data.discovery import IMAGE_SUFFIXES, entries, is_file, is_folder
from pyro_kacap.data.folders import read_sidecars
from pyro_kacap.data.ids import Located, located_by_id
from pyro_kacap.data.json_formats import json_rows
from pyro_kacap.data.locator import ImageLocator, apply_split_folders, apply_split_lists
from pyro_kacap.data.records import BadRow, Chosen, Dataset, Reading, Record, Row, normal_split, quoted, split_in_name
from pyro_kacap.data.tables import delimited_rows
from pyro_kacap.data.tags import as_keywords, could_be_tags, is_tag_list
from pyro_kacap.data.takeout import Takeout
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_table
from pyro_kacap.data.workbooks import workbook_rows
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".token")
_TEXT_TABLE_WORDS = ("caption", "token", "annotation", "metadata", "description", "keyword")
_FEW_TEXT_FILES = 20
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')


def read_captions(
    source: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None, caption_column: str | None = None
) -> Dataset:
    """Read a caption file, a folder that holds one, or a folder whose images have texts beside or in them.

    Rows that cannot be used are described in `Dataset.problems`. Raises `DataError` if no row can be used.
    """
    return read_source(Path(source), Reading(None if images is None else Path(images), Chosen(caption_column)))


def read_source(source: Path, reading: Reading) -> Dataset:
    if reading.images is not None and not is_folder(reading.images):
        raise DataError(f"{reading.images} is not a folder; give --images the folder that holds the images.")
    return _read_folder(source, reading) if is_folder(source) else _read_file(source, reading)


def _read_file(path: Path, reading: Reading) -> Dataset:
    locator = ImageLocator(path, reading.images, reading.need_images)
    records: list[Record] = []
    problems: list[str] = []
    chosen, may_be_tags = reading.columns, reading.columns.caption is None
    rows = list(_rows(path, chosen))
    if chosen.id or chosen.keywords or chosen.facts:  # in a catalogue, rows that are yet to be filled are no fault
        rows = [row for row in rows if isinstance(row, BadRow) or not row.is_empty]
    names = [cleaned(row.image) for row in rows if isinstance(row, Row)]
    by_id = located_by_id(names, reading.among or [reading.images or path.parent]) if chosen.id else {}
    locator.expect(name for name in names if name not in by_id)
    for row in rows:
        may_be_tags &= isinstance(row, BadRow) or row.keywords is None
        outcome = row.reason if isinstance(row, BadRow) else _records(row, by_id, locator, path)
        if isinstance(outcome, str):
            problems.append(cleaned(f"{path}, {row.place}: {outcome}."))
        else:
            records += outcome
    if not records:
        raise _nothing_usable(path, problems)
    if may_be_tags:
        records = _with_tags_as_keywords(records, path)
    if not any(record.split for record in records):
        records = apply_split_lists(records, path, locator)
    if not any(record.split for record in records):
        records = apply_split_folders(records, path)
    return Dataset(tuple(records), tuple(problems))


def _with_tags_as_keywords(records: list[Record], path: Path) -> list[Record]:
    """Data sets for image generators often keep tags in their one column of text. Terse captions are left alone."""
    sample = [record.caption or "" for record in records[:: len(records) // 1_000 + 1]]
    if 2 * sum(is_tag_list(text, fewest=3) for text in sample) <= len(sample):
        return records
    logger.warning("%s holds lists of tags, which are read as keywords; --caption-column makes them captions.", path)
    return [
        replace(record, caption=None, keywords=as_keywords(text))
        if could_be_tags(text := record.caption or "")
        else record
        for record in records
    ]


def _nothing_usable(source: Path, problems: Sequence[str]) -> DataError:
    first, *others = problems or [f"{source} holds no captions; add a row for each image."]
    return DataError(f"{first[:-1]} (none of the {len(others) + 1:,} rows is usable)." if others else first)


def _rows(path: Path, chosen: Chosen) -> Iterable[Row | BadRow]:
    data = read_table(path)
    if data.startswith(b"PK\x03\x04"):
        return workbook_rows(path, data, chosen)
    text = decode(data, path)
    if not text or text.isspace():
        return []
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return json_rows(path, text, chosen)
    return delimited_rows(path, text, chosen)


def _records(row: Row, by_id: Located, locator: ImageLocator, file: Path) -> list[Record] | str:
    """The row's records, or the reason why it has none."""
    name, keywords = cleaned(row.image), cleaned(row.keywords or "")
    captions = [caption for caption in map(cleaned, row.captions) if caption]
    if not name:
        return "it names no image; add the image's path"
    if row.rejected:
        return f"this caption of {quoted(name)} is flagged as rejected or canned, and is left out"
    if not (captions or keywords or row.prefix or row.facts):
        return f"{quoted(name)} has no caption and no keywords; add them, or the separator that is missing"
    if max(map(len, (keywords, *captions))) > MAX_TEXT_CHARACTERS:
        return f"its text is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it"
    split = normal_split(row.split) if row.split else None
    if row.split and split is None:
        return f"the split {quoted(row.split)} is unknown; write train, val or test"
    image = by_id.get(name) or locator.locate(name)
    if isinstance(image, str):
        return image
    details = cleaned(row.group) or None, row.image_id or None, row.source or None, cleaned(row.prefix) or None
    return [
        Record(image, caption or None, keywords or None, split, *details, file, None, row.facts)
        for caption in captions or [""]
    ]


def _read_folder(folder: Path, reading: Reading) -> Dataset:
    tables: dict[Path, Dataset] = {}
    refused: dict[Path, DataError] = {}
    for level in ([folder], filter(is_folder, entries(folder))):
        for path in (path for place in level for path in _possible_tables(place, reading.images)):
            try:
                tables[path] = _read_file(path, reading)
            except DataError as error:
                refused[path] = error
        if tables:
            break
    if reading.tables_only and not tables:
        for reason in (reason for path, reason in refused.items() if path.suffix.lower() != ".txt"):
            logger.warning("Left out: %s", reason)
        return Dataset((), ())
    dataset = _combined(folder, tables) if tables else read_sidecars(folder, reading)
    if dataset.records:
        for path, reason in refused.items():
            if path.suffix.lower() != ".txt":  # read-me files and split lists are no surprise
                logger.warning("Left out: %s", reason)
        return dataset
    if dataset.problems:
        raise _nothing_usable(folder, dataset.problems)
    if refused:  # the largest is the likeliest to be the caption file
        raise refused[max(refused, key=lambda path: path.stat().st_size)]
    raise DataError(
        f"{folder} holds no caption file, and no image has a .txt or a description; add one, or name the caption file."
    )


def _possible_tables(folder: Path, images: Path | None) -> list[Path]:
    contents = entries(folder)
    nearby = contents + (entries(images) if images else [])
    sidecars = {name for path in nearby if path.suffix.lower() in IMAGE_SUFFIXES for name in (path.stem, path.name)}
    takeouts = Takeout(folder).sidecars()
    others = [path for path in contents if path.stem not in sidecars and path not in takeouts]
    texts = [path for path in others if path.suffix.lower() == ".txt"]
    if len(texts) > _FEW_TEXT_FILES:
        texts = [path for path in texts if any(word in path.name.lower() for word in _TEXT_TABLE_WORDS)]
    return list(filter(is_file, texts + [path for path in others if path.suffix.lower() in _TABLE_SUFFIXES]))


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
