"""Changing some cells of a workbook, and keeping every other cell and part."""

import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from xml.sax.saxutils import escape

from pyro_kacap.data.records import quoted
from pyro_kacap.data.xlsx.cells import (
    COLUMNS,
    LONGEST_CELL,
    Block,
    block_of,
    cell_name,
    escaped,
    position_of,
    workbook_text,
)
from pyro_kacap.data.xlsx.excel_tables import ExcelTable, grown, tables_on
from pyro_kacap.data.xlsx.formulas import outdated
from pyro_kacap.data.xlsx.package import Package, reading
from pyro_kacap.data.xlsx.sheets import Sheet, SheetReader
from pyro_kacap.errors import DataError

Place = tuple[int, int, int]  # the sheet's position, the row's number, and the column's position
_Edits = dict[int, dict[int, str | None]]  # by row and column: a new text, or None to drop a formula's old result

_CELL = re.compile(r"<(?P<prefix>(?:\w+:)?)c\b(?P<attributes>[^>]*?)(?:/>|>.*?</(?P=prefix)c\s*>)", re.DOTALL)
_RESULT = re.compile(r"<((?:\w+:)?)v\b[^>]*?(?:/>|>[^<]*</\1v\s*>)")
# What the schema puts after <calcPr>.
_AFTER_SETTINGS = re.compile(
    r"<((?:\w+:)?)(?:oleSize|customWorkbookViews|pivotCaches|smartTagPr|smartTagTypes|webPublishing|fileRecoveryPr"
    r"|webPublishObjects|extLst)\b|</((?:\w+:)?)workbook\s*>"
)


class Workbook:
    def __init__(self, path: Path, data: bytes) -> None:
        with reading(path):
            self._path, self._package = path, Package(path, data)
            self._reader = SheetReader(self._package)
            self._sheets = self._reader.visible()
            self._tables = {tab.title: tables_on(self._package, tab) for tab in self._package.tabs}
        self.grids = [sheet.rows for sheet in self._sheets]
        self._formulas = {(i, *formula[:2]) for i, sheet in enumerate(self._sheets) for formula in sheet.formulas}

    def row_name(self, sheet: int, number: int) -> str:
        return f"sheet {quoted(self._sheets[sheet].tab.title)}, " * (len(self._sheets) > 1) + f"row {number}"

    def is_fixed(self, place: Place) -> bool:
        in_array = _block_at(self._sheets[place[0]].arrays, place)
        return self.shown_from(place) != place or place in self._formulas or bool(in_array)

    def shown_from(self, place: Place) -> Place:
        merge = _block_at(self._sheets[place[0]].merges, place)
        return (place[0], merge.top, merge.left) if merge else place

    def free_columns(self, sheet: int, top: int, wanted: int) -> list[int]:
        """Next to the Table whose header that row is, if there is room, and else to the right of all."""
        read = self._sheets[sheet]
        rows = [cells for number, cells in read.rows.items() if number >= top]
        formulas = {formula.column for formula in read.formulas if formula.row >= top}
        edges = [block.right + 1 for block in read.merges.get(top, [])]

        def is_free(column: int) -> bool:
            taken = column in formulas or self.is_fixed((sheet, top, column))
            return not taken and not any(column < len(cells) and cells[column] for cells in rows)

        beside = [table.block.right + 1 for table in self._tables[read.tab.title] if table.block.top == top][:1]
        last = max(*map(len, rows), *edges, max(formulas, default=-1) + 1)
        first = next((first for first in beside if all(map(is_free, range(first, first + wanted)))), last)
        if first + wanted > COLUMNS:
            raise DataError(f"{self._path} has no room for another column; add one for the captions yourself.")
        return list(range(first, first + wanted))

    def write(self, changes: Mapping[Place, str], out: BinaryIO) -> None:
        if any(len(text) > LONGEST_CELL for text in changes.values()):
            raise DataError(f"A cell of {self._path} holds {LONGEST_CELL:,} characters at most; use a CSV file.")
        with reading(self._path):
            parts = self._edited_parts(changes)
            damaged = self._package.archive.testzip()
        if damaged:
            raise DataError(f"{self._path} is damaged; save it again in a spreadsheet.")
        with zipfile.ZipFile(out, "w") as archive:
            archive.comment = self._package.archive.comment
            for item in self._package.archive.infolist():
                entry = zipfile.ZipInfo(item.filename, item.date_time)
                entry.compress_type, entry.external_attr = item.compress_type, item.external_attr
                if item.filename in parts:
                    archive.writestr(entry, parts[item.filename])
                else:
                    with self._package.archive.open(item) as old, archive.open(entry, "w") as new:
                        shutil.copyfileobj(old, new)

    @cached_property
    def _all_sheets(self) -> list[Sheet]:
        """A hidden sheet, or one with nothing but formulas, may read the captions too."""
        shown = {sheet.tab for sheet in self._sheets}
        others = (tab for tab in self._package.tabs if tab not in shown)
        with_formulas = (tab for tab in others if re.search(rb"[<:]f[\s>]", self._package.read(tab.member)))
        return self._sheets + [self._reader.read(tab) for tab in with_formulas]

    def _edited_parts(self, changes: Mapping[Place, str]) -> dict[str, bytes]:
        package, edits = self._package, defaultdict[str, _Edits](lambda: defaultdict(dict))
        changed = {(self._sheets[sheet].tab.title, column) for sheet, _, column in changes}
        # LibreOffice ignores the request to recalculate, but works out any formula that has no result.
        for read, formula in outdated(package, self._all_sheets, self._tables, changed):
            edits[read.tab.member][formula.row][formula.column] = None
        for (sheet, number, column), text in changes.items():
            edits[self._sheets[sheet].tab.member][number][column] = workbook_text(text)

        parts = {}
        for read in (read for read in self._all_sheets if read.tab.member in edits):
            own = edits[read.tab.member]
            parts[read.tab.member] = _edited_sheet(package.read(read.tab.member), read, own)
            for table in self._tables[read.tab.title]:
                parts[table.member] = grown(package.read(table.member), table, _header(table, own))
        if changes and any(read.formulas for read in self._all_sheets):
            parts[package.book] = _recalculating(package.read(package.book).decode()).encode()
        return parts


def _block_at(by_row: Mapping[int, list[Block]], place: Place) -> Block | None:
    _, number, column = place
    return next((block for block in by_row.get(number, ()) if block.left <= column <= block.right), None)


def _header(table: ExcelTable, edits: _Edits) -> dict[int, str]:
    return {column: text for column, text in edits.get(table.block.top, {}).items() if text}


def _edited_sheet(xml: bytes, sheet: Sheet, edits: _Edits) -> bytes:
    pieces, done, view = list[bytes | memoryview](), 0, memoryview(xml)
    for number in sorted(edits, key=sheet.spans.__getitem__):
        begins, ends = sheet.spans[number]
        pieces += view[done:begins], _edited_row(xml[begins:ends].decode(), number, edits[number]).encode()
        done = ends
    pieces[0] = _with_size(bytes(pieces[0]).decode(), {column for row in edits.values() for column in row}).encode()
    return b"".join([*pieces, view[done:]])


def _edited_row(xml: str, number: int, edits: Mapping[int, str | None]) -> str:
    """``xml`` is the row without its end tag."""
    opening = re.match(r"<((?:\w+:)?)row\b[^>]*>", xml)
    assert opening
    cells, column, done, p = dict[int, str](), -1, opening.end(), opening[1]
    for cell in _CELL.finditer(xml, done):
        named = re.search(r"""\sr\s*=\s*["']([^"']+)""", cell["attributes"])
        column = position_of(named[1])[1] if named else column + 1
        cells[column], done = xml[done : cell.end()], cell.end()
    for column, text in edits.items():
        if text is None:
            cells[column] = _without_result(cells[column])
            continue
        style = re.search(r"""\ss=["']\d+["']""", cells.get(column, "").partition(">")[0])
        start = f'<{p}c r="{cell_name(number, column)}"{style[0] if style else ""} t="inlineStr">'
        cells[column] = f'{start}<{p}is><{p}t xml:space="preserve">{escape(escaped(text))}</{p}t></{p}is></{p}c>'
    # A row's spans are optional, and would leave out a new column.
    start = re.sub(r"""\sspans=["'][^"']*["']""", "", opening[0])
    return start + "".join(cells[column] for column in sorted(cells)) + xml[done:]


def _without_result(cell: str) -> str:
    start, _, rest = cell.partition(">")
    return re.sub(r"""\st=["']\w+["']""", "", start) + ">" + _RESULT.sub("", rest)


def _with_size(head: str, columns: Collection[int]) -> str:
    """Some readers stop at the size that a sheet records."""

    def widened(found: re.Match[str]) -> str:
        block = block_of(found[2])
        return f"{found[1]}{block._replace(left=min(block.left, *columns), right=max(block.right, *columns))}"

    return re.sub(r"""(<(?:\w+:)?dimension\s+ref=["'])([A-Z]+\d+(?::[A-Z]+\d+)?)""", widened, head, count=1)


def _recalculating(book: str) -> str:
    if settings := re.search(r"<(?:\w+:)?calcPr\b[^>]*?(?=/?>)", book):
        if re.search(r"""\sfullCalcOnLoad=["'](1|true)""", settings[0]):
            return book
        tag = re.sub(r"""\sfullCalcOnLoad=["']\w*["']""", "", settings[0]).rstrip() + ' fullCalcOnLoad="1"'
        return book[: settings.start()] + tag + book[settings.end() :]
    following = _AFTER_SETTINGS.search(book)
    assert following
    tag = f'<{following[1] or following[2] or ""}calcPr fullCalcOnLoad="1"/>'
    return book[: following.start()] + tag + book[following.start() :]
