"""A person's own CSV or workbook, in which some cells are changed and every other byte is kept."""

import codecs
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Protocol

from pyro_kacap.data.rewriting import repair
from pyro_kacap.data.tables import delimiter_of, filled_length, guarded
from pyro_kacap.data.text import decoded_as_is, read_table
from pyro_kacap.errors import DataError

Grid = dict[int, list[str]]  # the rows that hold anything, by their number
Place = tuple[int, int, int]  # the grid's position, the row's number, and the column's position

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_QUOTED = r' *+"[^"]*+(?:""[^"]*+)*+" *+'
_ENCLOSED = re.compile(_QUOTED)
_MAX_CSV_BYTES, _MAX_CSV_CELLS, _MAX_CSV_LINES = 100_000_000, 4_000_000, 500_000


class Catalogue(Protocol):
    grids: list[Grid]  # one for each sheet

    def row_name(self, sheet: int, number: int) -> str:
        """For a message."""

    def is_fixed(self, place: Place) -> bool:
        """It holds a formula or its result, or lies under a merged cell."""

    def shown_from(self, place: Place) -> Place:
        """The cell whose text is seen there: itself, or the first of those that it is merged with."""

    def free_columns(self, sheet: int, top: int, wanted: int) -> list[int]:
        """Where columns can be added to the table whose header is in the row ``top``."""

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None: ...


def open_catalogue(path: Path) -> Catalogue:
    repair(path)
    data = read_table(path)
    if data.startswith(b"PK\x03\x04"):
        from pyro_kacap.data.xlsx.editing import Workbook  # which imports openpyxl, and that is slow

        return Workbook(path, data)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        raise DataError(f"{path} is no CSV or xlsx file, so it cannot be filled; export a new file instead.")
    return _Delimited(path, data)


class _Delimited:
    """The csv module would quote every cell anew, so each is kept as it was typed."""

    def __init__(self, path: Path, data: bytes) -> None:
        if len(data) > _MAX_CSV_BYTES:
            raise _too_large(path)
        marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
        text, encoding = decoded_as_is(data, path)
        self._path, self._encoding = path, marked or encoding
        self._mark, self._text = "\ufeff" * bool(marked), text.removeprefix("\ufeff")
        text, end = self._text, filled_length(path, self._text)
        self._delimiter = mark = delimiter_of(re.split(r"\r\n|\r|\n", text[: min(end, 1_000_000)]))
        if text.count(mark, 0, end) > _MAX_CSV_CELLS or max(text.count(c, 0, end) for c in "\r\n") > _MAX_CSV_LINES:
            raise _too_large(path)
        cell = rf"(?:{_QUOTED}(?=[{mark}\r\n]|\Z)|[^{mark}\r\n]*+)"
        self._cell = re.compile(rf"({cell})[{mark}]")
        self._spans: dict[int, tuple[int, int]] = {}  # of each row in the text, without its line's end
        self.grids: list[Grid] = [{}]
        rows = re.compile(rf'([^"\r\n]*+|{cell}(?:[{mark}]{cell})*+)(?:\r*+\n|\r|\Z)').finditer(text, 0, end)
        for number, row in enumerate(rows, 1):
            cells = list(map(_unquoted, self._typed(row[1]))) if '"' in row[1] else row[1].split(mark)
            if "".join(cells).strip():
                self._spans[number], self.grids[0][number] = row.span(1), cells

    def row_name(self, sheet: int, number: int) -> str:
        return f"row {number}"

    def is_fixed(self, place: Place) -> bool:
        return False

    def shown_from(self, place: Place) -> Place:
        return place

    def free_columns(self, sheet: int, top: int, wanted: int) -> list[int]:
        width = max(map(len, self.grids[sheet].values()))
        return list(range(width, width + wanted))

    def _typed(self, row: str) -> list[str]:
        return self._cell.findall(row + self._delimiter)

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None:
        by_row = defaultdict[int, dict[int, str]](dict)
        for (_, number, column), text in changes.items():
            by_row[number][column] = guarded(text)
        pieces, done = [self._mark], 0
        for number in sorted(by_row):
            begins, ends = self._spans[number]
            row = self._typed(self._text[begins:ends])
            for column, text in by_row[number].items():
                row += [""] * (column + 1 - len(row))
                plain = not re.search(rf'["\r\n{self._delimiter}]', text) and not row[column].startswith('"')
                row[column] = text if plain else '"' + text.replace('"', '""') + '"'
            pieces += self._text[done:begins], self._delimiter.join(row)
            done = ends
        text = "".join([*pieces, self._text[done:]])
        try:
            out.write(text.encode(self._encoding))
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise DataError(
                f'{self._path} is in {self._encoding}, which has no "{letter}"; save it as UTF-8.'
            ) from None


def _unquoted(cell: str) -> str:
    return cell.strip(" ")[1:-1].replace('""', '"') if '"' in cell and _ENCLOSED.fullmatch(cell) else cell


def _too_large(path: Path) -> DataError:
    limits = f"{_MAX_CSV_BYTES // 10**6} MB, {_MAX_CSV_LINES:,} lines or {_MAX_CSV_CELLS:,} cells"
    return DataError(f"{path} is past the limit of {limits} for a table to fill; split it.")
