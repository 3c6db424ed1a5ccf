"""CSV and its relatives: tabs, semicolons, bars, and Flickr's token files."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pyro_kacap.data.columns import SAMPLE_ROWS, find_header, names_image
from pyro_kacap.data.records import BadRow, Row
from pyro_kacap.data.tables import Line, table_rows

_DELIMITERS = "\t,;|"
_TOKEN_LINE = re.compile(r"([^\t,;|]+?)#\d+(?:[\t ]+(.*))?")  # name.jpg#0, a tab, the caption


def delimited_rows(path: Path, text: str, caption_column: str | None) -> Iterator[Row | BadRow]:
    lines = text.split("\n")  # not splitlines, which also breaks at characters that a caption may hold
    lines = ["" if line.startswith("```") else line for line in lines] if text.startswith("```") else lines
    first = _TOKEN_LINE.fullmatch(next((line.strip() for line in lines if line.strip()), "")[:1000])
    if first and first[2] and names_image(first[1]):
        return _token_rows(lines)
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(lines, candidate))
    return table_rows(path, _parse(lines, delimiter), caption_column, delimiter)


def _token_rows(lines: list[str]) -> Iterator[Row | BadRow]:
    """Token files have no quoting: a quotation mark there is part of the caption."""
    for number, line in enumerate(lines, 1):
        if match := _TOKEN_LINE.fullmatch(line.strip()):
            yield Row(f"line {number}", match[1], [match[2]] if match[2] else [])
        elif line.strip():
            yield BadRow(f"line {number}", "it is malformed; write name.jpg#0, a tab, and the caption")


def _fit(lines: list[str], delimiter: str) -> tuple[int, int, int]:
    """How well a delimiter explains the first rows. csv.Sniffer is misled by titles and by commas in captions."""
    parsed = (line.cells for line in _parse(lines, delimiter) if isinstance(line, Line) and line.raw.strip())
    sample = [cells for cells in islice(parsed, SAMPLE_ROWS) if len(cells) > 1]
    return find_header(sample)[1], sum(any(map(names_image, cells)) for cells in sample), len(sample)


def _parse(lines: list[str], delimiter: str) -> Iterator[Line | BadRow]:
    """Parse row by row, so that a stray quotation mark costs one row and not the rest of the file."""
    start = 0
    while start < len(lines):
        raw, place = lines[start], f"line {start + 1}"
        cells: list[str] | None
        if '"' in raw:
            cells, length = _quoted_row(lines, start, delimiter) or (_loose_row(raw, delimiter), 1)
        else:
            cells, length = raw.split(delimiter), 1
        if cells is None:
            yield BadRow(place, "a quotation mark is never closed; close it or remove it")
        else:
            yield Line(place, cells, raw)
        start += length


def _quoted_row(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int] | None:
    """The cells of a well-formed row that begins at `start`, and the number of lines that it takes."""

    def row_lines() -> Iterator[str]:
        for i in range(start, len(lines)):
            name, found, _ = lines[i].partition(delimiter)
            if i > start and found and names_image(name) and len(name.split()) == 1:
                return  # the next row, so the open quotation mark was a stray one
            yield lines[i] + "\n"

    reader = csv.reader(row_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None


def _loose_row(raw: str, delimiter: str) -> list[str] | None:
    """Read a line as a person meant it: quotation marks count only where they enclose a whole cell."""
    mark = re.escape(delimiter)
    cells = []
    for enclosed, bare in re.findall(rf' *"((?:[^"]|"")*)" *{mark}|([^{mark}]*){mark}', raw + delimiter):
        # Programs that write tabs or bars often quote nothing, so there a lone mark is just text.
        if delimiter in ",;" and bare.lstrip().startswith('"') and bare.count('"') % 2:
            return None
        cells.append(bare or enclosed.replace('""', '"'))
    return cells
