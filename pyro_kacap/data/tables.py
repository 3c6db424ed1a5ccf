"""Tables: CSV with any usual separator, and Flickr's token files."""

import ast
import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.addresses import refers_to_image
from pyro_kacap.data.columns import SAMPLE_ROWS, Cells, Items, choose_columns, find_header, header_row
from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import BadRow, Chosen, Row
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS
from pyro_kacap.errors import DataError

_DELIMITERS = "\t,;|"
_BLANK = _DELIMITERS + ' "\r\n'
_LONGEST_ROW = 4_000_000  # characters
_SAMPLE_CHARACTERS = 20_000  # of a line, by which its separator is told
_SPREADSHEET_ROWS = 1_048_576
_TOKEN_LINE = re.compile(r"([^\t,;|]+?)#\d+(?:[\t ]+(.*))?")  # name.jpg#0, a tab, the caption
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")  # the apostrophe that keeps a cell as text in a spreadsheet


class Line(NamedTuple):
    """One row of a grid. `raw` is its text, if it came from a text file."""

    place: str
    cells: Cells
    raw: str = ""


def table_rows(
    path: Path, lines: Iterator[Line | BadRow], chosen: Chosen, delimiter: str = ""
) -> Iterator[Row | BadRow]:
    """Skip the titles, read the header, and yield the rows below it."""
    lines = (line for line in lines if isinstance(line, BadRow) or "".join(line.cells).strip())
    first = list(islice(lines, SAMPLE_ROWS))
    sample = [line.cells if isinstance(line, Line) else () for line in first]
    position = header_row(sample, chosen.id)
    if position is None:
        start, header = 0, _invented_header(path, sample)
    else:
        start, header = position + 1, sample[position]
    columns = choose_columns(path, header, sample[start:], chosen)
    # In a typed `image,caption` file, commas beyond the first can only belong to the text.
    texts = [*columns.captions, *columns.keywords]
    open_ended = texts == [len(header) - 1]

    for line in chain(first[start:], lines):
        if isinstance(line, BadRow):
            yield line
        elif line.cells == header:  # repeated where files were joined
            continue
        elif not delimiter or not "".join(line.cells[len(header) :]).strip():
            yield from columns.rows(line.place, partial(cell_texts, line.cells))
        elif open_ended and not any(cell.lstrip().startswith('"') for cell in line.raw.split(delimiter, texts[0])):
            yield from columns.rows(line.place, partial(cell_texts, line.raw.split(delimiter, texts[0])))
        else:
            counts = f"it has {len(line.cells)} cells where {len(header)} are expected"
            yield BadRow(line.place, f"{counts}; put double quotes around any cell that holds {delimiter!r}")


def _invented_header(path: Path, sample: Sequence[Cells]) -> Cells:
    with_images = [cells for cells in sample if len(cells) > 1 and any(map(refers_to_image, filter(None, cells)))]
    if with_images:
        return [f"column {i + 1}" for i in range(min(map(len, with_images)))]
    if sample and all(len(cells) == 2 and len(cells[0].split()) == 1 for cells in sample):
        return ["image", "caption"]  # names without an extension
    raise DataError(f'{path} is not a table of images and captions; give it the columns "image" and "caption".')


def guarded(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def cell_texts(cells: Cells, column: int) -> list[str]:
    """A cell's text, or the items of a list that a data frame wrote into it as `["a", "b"]` or `['a', 'b']`."""
    cell = _FORMULA_GUARD.sub("", cells[column].strip()) if column < len(cells) else ""
    if cell.startswith(('["', "['", "[]")) and cell.endswith("]") and len(cell) <= 10 * MAX_TEXT_CHARACTERS:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(cell)
                if isinstance(items, list) and all(isinstance(item, str) for item in items):
                    return Items(item.strip() for item in items if item.strip())
    return [cell] if cell else []


def delimited_rows(path: Path, text: str, chosen: Chosen) -> Iterator[Row | BadRow]:
    text = text[: filled_length(path, text)]
    lines = text.split("\n")  # not splitlines, which also breaks at characters that a caption may hold
    if max(map(len, lines)) > _LONGEST_ROW:
        raise DataError(f"{path} has a line of over {_LONGEST_ROW // 10**6} MB, so it is no table; check the file.")
    lines = ["" if line.startswith("```") else line for line in lines] if text.startswith("```") else lines
    first = _TOKEN_LINE.fullmatch(next((line.strip() for line in lines if line.strip()), "")[:1000])
    if first and first[2] and names_image(first[1]):
        return _token_rows(lines)
    delimiter = delimiter_of(lines)
    return table_rows(path, _parse(lines, delimiter), chosen, delimiter)


def filled_length(path: Path, text: str) -> int:
    """Where the last line that holds anything ends, since a spreadsheet may save a million empty rows after it.

    Refuses a large text that is little but separators, which would take far more memory than its size suggests.
    """
    last = len(text.rstrip(_BLANK))
    end = found.end() if (found := re.compile(r"\r*\n|\r").search(text, last)) else len(text)
    if end > _SPREADSHEET_ROWS:
        counts = {mark: text.count(mark, 0, end) for mark in _BLANK}
        lines, cells = max(counts["\n"], counts["\r"]), sum(counts[mark] for mark in _DELIMITERS)
        content = end - sum(counts.values())
        if lines > _SPREADSHEET_ROWS / 4 + content / 4 or cells > 10 * _SPREADSHEET_ROWS + content:
            raise DataError(f"{path} is almost all empty rows or cells; remove them, or check the file.")
    return end


def delimiter_of(lines: list[str]) -> str:
    return max(_DELIMITERS, key=lambda candidate: _fit(lines, candidate))


def _token_rows(lines: list[str]) -> Iterator[Row | BadRow]:
    """A quotation mark is part of the caption, unless a spreadsheet has plainly added it."""
    for number, line in enumerate(lines, 1):
        if match := _TOKEN_LINE.fullmatch(line.strip()):
            caption = match[2] or ""
            if re.fullmatch(r'"(?=.*(?:""|\S,))(?:[^"]|"")*"', caption):
                caption = caption[1:-1].replace('""', '"')
            yield Row(f"line {number}", match[1], [caption])
        elif line.strip():
            yield BadRow(f"line {number}", "it is malformed; write name.jpg#0, a tab, and the caption")


def _fit(lines: list[str], delimiter: str) -> tuple[int, int, int]:
    """How well a delimiter explains the first rows. csv.Sniffer is misled by titles and by commas in captions."""
    filled = (line for line in lines if line.strip())
    start = [line[:_SAMPLE_CHARACTERS] for line in islice(filled, 50 * SAMPLE_ROWS)]  # a cell may have many lines
    parsed = (line.cells for line in _parse(start, delimiter) if isinstance(line, Line))
    sample = [cells for cells in islice(parsed, SAMPLE_ROWS) if len(cells) > 1]
    with_images = sum(any(map(refers_to_image, filter(None, cells))) for cells in sample)
    return find_header(sample)[1], with_images, len(sample)


def _parse(lines: list[str], delimiter: str) -> Iterator[Line | BadRow]:
    """Parse row by row, so that a stray quotation mark costs one row and not the rest of the file."""
    start = 0
    while start < len(lines):
        raw, place, length = lines[start], f"line {start + 1}", 1
        if '"' not in raw:  # most rows, for which a reader of their own is slow
            yield Line(place, raw.split(delimiter), raw)
        else:
            rest = _row_lines(lines, start, delimiter)
            reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                yield Line(place, next(reader), raw)
                length = reader.line_num
            except csv.Error:
                yield _typed_row(place, raw, delimiter)
        start += length


def _row_lines(lines: list[str], start: int, delimiter: str) -> Iterator[str]:
    yield lines[start] + "\n"
    for i in range(start + 1, len(lines)):
        name, found, _ = lines[i].partition(delimiter)
        if found and names_image(name) and len(name.split()) == 1:
            return  # the next row, so the open quotation mark was a stray one
        yield lines[i] + "\n"


def _typed_row(place: str, raw: str, delimiter: str) -> Line | BadRow:
    """Quotation marks count only where they enclose a whole cell. Lenient parsers drop those of `"Stop" on a sign`."""
    mark = re.escape(delimiter)
    cells = re.findall(rf' *"((?:[^"]|"")*)" *{mark}|([^{mark}]*){mark}', raw + delimiter)
    # Programs that write tabs or bars often quote nothing, so there a lone mark is just text.
    if delimiter in ",;" and any(bare.lstrip().startswith('"') and bare.count('"') % 2 for _, bare in cells):
        return BadRow(place, "a quotation mark is never closed; close it or remove it")
    return Line(place, [bare or enclosed.replace('""', '"') for enclosed, bare in cells], raw)
