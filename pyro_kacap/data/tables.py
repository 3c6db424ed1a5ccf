"""Rows from a grid of cells, whether it came from delimited text or from a workbook."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.columns import SAMPLE_ROWS, Cells, Columns, choose_columns, find_header, names_image
from pyro_kacap.data.records import BadRow, Row
from pyro_kacap.errors import DataError

_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")  # the apostrophe that keeps a cell as text in a spreadsheet


class Line(NamedTuple):
    """One row of a grid. `raw` is its text, if it came from a text file."""

    place: str
    cells: Cells
    raw: str = ""


def table_rows(
    path: Path, lines: Iterator[Line | BadRow], caption_column: str | None, delimiter: str = ""
) -> Iterator[Row | BadRow]:
    """Skip the titles, read the header, and yield the rows below it."""
    lines = (line for line in lines if isinstance(line, BadRow) or any(map(str.strip, line.cells)))
    first = list(islice(lines, SAMPLE_ROWS))
    sample = [line.cells if isinstance(line, Line) else () for line in first]
    position, _ = find_header(sample)
    if position is None:
        start, header = 0, _invented_header(path, sample)
    else:
        start, header = position + 1, sample[position]
    columns = choose_columns(path, header, sample[start:], caption_column)
    # In a typed `image,caption` file, commas beyond the first can only belong to the text.
    texts = [i for i in (*columns.captions, columns.keywords) if i is not None]
    open_ended = texts == [len(header) - 1]

    for line in chain(first[start:], lines):
        if isinstance(line, BadRow):
            yield line
        elif line.cells == header:  # repeated where files were joined
            continue
        elif not delimiter or not any(map(str.strip, line.cells[len(header) :])):
            yield _row(line.place, line.cells, columns)
        elif open_ended and (cells := _split_leaving_text(line.raw, delimiter, len(header))):
            yield _row(line.place, cells, columns)
        else:
            counts = f"it has {len(line.cells)} cells where {len(header)} are expected"
            yield BadRow(line.place, f"{counts}; put double quotes around any cell that holds {delimiter!r}")


def _invented_header(path: Path, sample: Sequence[Cells]) -> Cells:
    with_images = [cells for cells in sample if len(cells) > 1 and any(map(names_image, cells))]
    if with_images:
        return [f"column {i + 1}" for i in range(min(map(len, with_images)))]
    if sample and all(len(cells) == 2 and len(cells[0].split()) == 1 for cells in sample):
        return ["image", "caption"]  # names without an extension
    raise DataError(f'{path} is not a table of images and captions; give it the columns "image" and "caption".')


def _split_leaving_text(raw: str, delimiter: str, width: int) -> list[str] | None:
    cells = raw.split(delimiter, width - 1)
    return None if any(cell.lstrip().startswith('"') for cell in cells) else cells


def _row(place: str, cells: Cells, columns: Columns) -> Row:
    def cell(position: int | None) -> str:
        text = cells[position].strip() if position is not None and position < len(cells) else ""
        return _FORMULA_GUARD.sub("", text) if text.startswith("'") else text

    captions = [caption for position in columns.captions for caption in _unpacked(cell(position))]
    keywords = None if columns.keywords is None else ", ".join(_unpacked(cell(columns.keywords)))
    split, group = cell(columns.split), cell(columns.group)
    return Row(place, cell(columns.image), captions, keywords, split, group, source=cell(columns.source))


def _unpacked(cell: str) -> list[str]:
    """A data frame writes a list into one cell as `["a", "b"]` or `['a', 'b']`."""
    if cell.startswith(('["', "['", "[]")) and cell.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(cell)
                if isinstance(items, list) and all(isinstance(item, str) for item in items):
                    return [item.strip() for item in items if item.strip()]
    return [cell] if cell else []
