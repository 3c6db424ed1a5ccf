"""Reading one caption file: recognise its format, then check each row and find its image."""

import re
from collections.abc import Iterable
from pathlib import Path

from pyro_kacap.data.delimited import delimited_rows
from pyro_kacap.data.json_formats import json_rows
from pyro_kacap.data.locator import ImageLocator
from pyro_kacap.data.records import BadRow, Dataset, Record, Row, quoted
from pyro_kacap.data.splits import apply_split_lists, normal_split
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, decode, read_bytes
from pyro_kacap.data.workbooks import workbook_rows
from pyro_kacap.errors import DataError

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell half an emoji, which cannot be stored or printed


def read_caption_file(path: Path, images: Path | None, caption_column: str | None) -> Dataset:
    locator = ImageLocator(path, images)
    records: list[Record] = []
    problems: list[str] = []
    for row in _rows(path, caption_column):
        outcome = row.reason if isinstance(row, BadRow) else _records(row, locator)
        if isinstance(outcome, str):
            problems.append(_whole(f"{path}, {row.place}: {outcome}."))
        else:
            records += outcome
    if not records:
        raise nothing_usable(path, problems)
    if not any(record.split for record in records):
        records = apply_split_lists(records, path, locator)
    return Dataset(tuple(records), tuple(problems))


def nothing_usable(source: Path, problems: Iterable[str]) -> DataError:
    first, *others = [*problems] or [f"{source} holds no captions; add a row for each image."]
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
    if not row.image:
        return "it names no image; add the image's path"
    if not row.captions and not row.keywords:
        return f"{quoted(row.image)} has no caption and no keywords; add them, or the separator that is missing"
    if max(map(len, (row.keywords, *row.captions))) > MAX_TEXT_CHARACTERS:
        return f"its text is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it"
    split = normal_split(row.split)
    if row.split and split is None:
        return f"the split {quoted(row.split)} is unknown; write train, val or test"
    image = locator.locate(row.image)
    if isinstance(image, str):
        return image
    keywords, group = _whole(row.keywords) or None, _whole(row.group) or None
    return [Record(image, _whole(caption) or None, keywords, split, group) for caption in row.captions or [""]]


def _whole(text: str) -> str:
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)
