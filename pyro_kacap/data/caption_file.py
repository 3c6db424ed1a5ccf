"""Reading one caption file: recognise its format, then check each row and find its image."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pyro_kacap.data.delimited import delimited_rows
from pyro_kacap.data.json_formats import json_rows
from pyro_kacap.data.locator import ImageLocator
from pyro_kacap.data.records import BadRow, Dataset, Reading, Record, Row, quoted
from pyro_kacap.data.splits import apply_split_lists, normal_split
from pyro_kacap.data.tags import as_keywords, could_be_tags, is_tag_list
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_bytes
from pyro_kacap.data.workbooks import workbook_rows
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')


def read_caption_file(path: Path, reading: Reading) -> Dataset:
    locator = ImageLocator(path, reading.images, reading.need_images)
    records: list[Record] = []
    problems: list[str] = []
    may_be_tags = reading.caption_column is None
    for row in _rows(path, reading.caption_column):
        may_be_tags &= isinstance(row, BadRow) or row.keywords is None
        outcome = row.reason if isinstance(row, BadRow) else _records(row, locator)
        if isinstance(outcome, str):
            problems.append(cleaned(f"{path}, {row.place}: {outcome}."))
        else:
            records += outcome
    if not records:
        raise nothing_usable(path, problems)
    if may_be_tags:
        records = _with_tags_as_keywords(records, path)
    if not any(record.split for record in records):
        records = apply_split_lists(records, path, locator)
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


def nothing_usable(source: Path, problems: Sequence[str]) -> DataError:
    first, *others = problems or [f"{source} holds no captions; add a row for each image."]
    return DataError(f"{first[:-1]} (none of the {len(others) + 1:,} rows is usable)." if others else first)


def _rows(path: Path, caption_column: str | None) -> Iterable[Row | BadRow]:
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        return workbook_rows(path, data, caption_column)
    text = decode(data, path)
    if not text or text.isspace():
        return []
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return json_rows(path, text, caption_column)
    return delimited_rows(path, text, caption_column)


def _records(row: Row, locator: ImageLocator) -> list[Record] | str:
    """The row's records, or the reason why it has none."""
    name, keywords = cleaned(row.image), cleaned(row.keywords or "")
    captions = [caption for caption in map(cleaned, row.captions) if caption]
    if not name:
        return "it names no image; add the image's path"
    if not captions and not keywords:
        return f"{quoted(name)} has no caption and no keywords; add them, or the separator that is missing"
    if max(map(len, (keywords, *captions))) > MAX_TEXT_CHARACTERS:
        return f"its text is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it"
    split = normal_split(row.split) if row.split else None
    if row.split and split is None:
        return f"the split {quoted(row.split)} is unknown; write train, val or test"
    image = locator.locate(name)
    if isinstance(image, str):
        return image
    details = cleaned(row.group) or None, row.image_id or None, row.source or None
    return [Record(image, caption or None, keywords or None, split, *details) for caption in captions or [""]]
