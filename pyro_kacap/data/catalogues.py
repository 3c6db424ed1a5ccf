"""A person's own CSV or workbook, in which some cells are changed and every other byte is kept."""

import codecs
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Protocol
from xml.sax.saxutils import escape

from pyro_kacap.data.tables import delimiter_of
from pyro_kacap.data.text import decoded_as_is, read_table
from pyro_kacap.data.workbooks import read_sheets
from pyro_kacap.data.writers import guarded, workbook_text
from pyro_kacap.errors import DataError

Grid = dict[int, list[str]]  # the rows that hold anything, by their number
Place = tuple[int, int, int]  # the grid's position, the row's number, and the column's position

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_ROW = re.compile(r"<(?P<prefix>(?:\w+:)?)row\b(?P<attributes>[^>]*)(?<!/)>(?P<cells>.*?)</(?P=prefix)row>", re.DOTALL)
_CELL = re.compile(r"<(?P<prefix>(?:\w+:)?)c\b(?P<attributes>[^>]*?)(?:/>|>.*?</(?P=prefix)c>)", re.DOTALL)


class Catalogue(Protocol):
    grids: list[Grid]  # one for each sheet

    def is_fixed(self, place: Place) -> bool: ...

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None: ...


def open_catalogue(path: Path) -> Catalogue:
    data = read_table(path)
    if data.startswith(b"PK\x03\x04"):
        return _Workbook(path, data)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        raise DataError(f"{path} is no CSV or xlsx file, so it cannot be filled; export a new file instead.")
    return _Delimited(path, data)


class _Delimited:
    """The csv module would quote every cell anew, so each is kept as it was typed."""

    def __init__(self, path: Path, data: bytes) -> None:
        marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
        text, encoding = decoded_as_is(data, path)
        self._path, self._encoding = path, marked or ("utf-8" if encoding == "ascii" else encoding)
        self._mark, text = "\ufeff" * bool(marked), text.removeprefix("\ufeff")
        self._delimiter = mark = delimiter_of(re.split(r"\r\n|\r|\n", text[:1_000_000]))
        self._rows: list[list[str]] = [[]]  # each ends with its line's end
        for cell, end in re.findall(rf'( *"[^"]*(?:""[^"]*)*" *|[^{mark}\r\n]*)([{mark}]|\r*\n|\r|\Z)', text):
            self._rows[-1].append(cell)
            if end != mark:
                self._rows[-1].append(end)
                self._rows.append([])
        rows = enumerate(([_unquoted(cell) for cell in row[:-1]] for row in self._rows), 1)
        self.grids = [{number: cells for number, cells in rows if any(map(str.strip, cells))}]

    def is_fixed(self, place: Place) -> bool:
        return False

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None:
        rows = [list(row) for row in self._rows if row]
        for (_, number, column), text in changes.items():
            row, text = rows[number - 1], guarded(text)
            row[-1:-1] = [""] * (column + 2 - len(row))
            plain = not re.search(rf'["\r\n{self._delimiter}]', text) and not row[column].startswith('"')
            row[column] = text if plain else '"' + text.replace('"', '""') + '"'
        text = self._mark + "".join(self._delimiter.join(cells) + end for *cells, end in rows)
        try:
            out.write(text.encode(self._encoding))
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise DataError(
                f'{self._path} is in {self._encoding}, which has no "{letter}"; save it as UTF-8.'
            ) from None


class _Workbook:
    """openpyxl would drop what it does not know, and every formula's result. So the sheet's XML is edited."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self._sheets = path, read_sheets(path, data)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                self._members = {item: archive.read(item) for item in archive.infolist()}
                self._texts = [archive.read(sheet.member).decode() for sheet in self._sheets]
        except Exception as error:  # a damaged archive fails in zipfile or in zlib
            raise DataError(f"{path} is damaged; save it again in a spreadsheet.") from error
        self.grids = [sheet.rows for sheet in self._sheets]
        self._formulas = {
            (i, *_position(cell, path))
            for i, text in enumerate(self._texts)
            for cell in _CELL.finditer(text)
            if re.search(r"<(\w+:)?f\b", cell[0])
        }

    def is_fixed(self, place: Place) -> bool:
        """It holds a formula, or lies under a merged cell."""
        return place in self._formulas or place[1:] in self._sheets[place[0]].covered

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None:
        by_row: dict[tuple[int, int], dict[int, str]] = {}
        for (sheet, number, column), text in changes.items():
            by_row.setdefault((sheet, number), {})[column] = text
        edited = {self._sheets[i].member: self._edited(i, by_row) for i in {sheet for sheet, _ in by_row}}
        with zipfile.ZipFile(out, "w") as archive:
            for item, data in self._members.items():
                entry = zipfile.ZipInfo(item.filename, item.date_time)
                archive.writestr(entry, edited.get(item.filename, data), item.compress_type)

    def _edited(self, sheet: int, changes: dict[tuple[int, int], dict[int, str]]) -> bytes:
        from openpyxl.utils import get_column_letter

        def row(found: re.Match) -> str:
            listed = list(_CELL.finditer(found["cells"]))
            number = _position(listed[0], self._path)[0] if listed else 0
            if (sheet, number) not in changes:
                return found[0]
            cells, p = {_position(cell, self._path)[1]: cell[0] for cell in listed}, found["prefix"]
            for column, text in changes[sheet, number].items():
                style = re.search(r""" s=["']\d+["']""", cells.get(column, "").partition(">")[0])
                opening = f'<{p}c r="{get_column_letter(column + 1)}{number}"{style[0] if style else ""} t="inlineStr">'
                value = f'<{p}t xml:space="preserve">{escape(workbook_text(text))}</{p}t>'
                cells[column] = f"{opening}<{p}is>{value}</{p}is></{p}c>"
            attributes = re.sub(r""" spans=["'][^"']*["']""", "", found["attributes"])
            return f"<{p}row{attributes}>{''.join(cells[column] for column in sorted(cells))}</{p}row>"

        # The recorded size and a row's spans are optional, and would leave out a new column.
        return re.sub(r"<(\w+:)?dimension [^>]*/>", "", _ROW.sub(row, self._texts[sheet]), count=1).encode()


def _position(cell: re.Match, path: Path) -> tuple[int, int]:
    from openpyxl.utils import column_index_from_string

    if not (named := re.search(r"""\br=["']([A-Z]+)(\d+)""", cell["attributes"])):
        raise DataError(f"{path} does not name its cells, so none can be changed; save it again in a spreadsheet.")
    return int(named[2]), column_index_from_string(named[1]) - 1


def _unquoted(cell: str) -> str:
    enclosed = re.fullmatch(r' *"([^"]*(?:""[^"]*)*)" *', cell)
    return enclosed[1].replace('""', '"') if enclosed else cell
