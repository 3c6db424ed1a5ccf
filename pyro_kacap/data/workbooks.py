"""Excel workbooks, as the text that a person sees in each cell."""

import io
import logging
import re
import warnings
import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple

from pyro_kacap.data.records import BadRow, Row, quoted
from pyro_kacap.data.tables import Line, table_rows
from pyro_kacap.data.text import MAX_FILE_BYTES
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell [^>]*ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


class Sheet(NamedTuple):
    title: str
    member: str  # its XML's name in the archive
    rows: dict[int, list[str]]  # by their number, without the empty ones
    covered: set[tuple[int, int]]  # the row's number and the column's position, where a merged cell reaches from above


def workbook_rows(path: Path, data: bytes, caption_column: str | None) -> list[Row | BadRow]:
    """Read every visible sheet that holds a table of images. Others are taken for notes."""
    rows: list[Row | BadRow] = []
    refused: dict[str, DataError] = {}
    sheets = {sheet.title: sheet.rows for sheet in read_sheets(path, data)}
    for title, grid in sheets.items():
        prefix = f"sheet {quoted(title)}, " if len(sheets) > 1 else ""
        try:
            rows += table_rows(path, (Line(f"{prefix}row {n}", cells) for n, cells in grid.items()), caption_column)
        except DataError as error:
            refused[title] = error
    if refused and not rows:  # the longest sheet is the real table, and the others are covers
        raise refused[max(refused, key=lambda title: len(sheets[title]))]
    for title in refused:
        logger.warning("%s: the sheet %s has no clear image and caption columns and is left out.", path, quoted(title))
    return rows


def read_sheets(path: Path, data: bytes) -> list[Sheet]:
    """The visible ones that hold anything."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(item.file_size for item in archive.infolist())
        if unpacked > MAX_FILE_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**6:,} MB; save it as CSV.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and features that do not matter here
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            return [read for read in map(_sheet, visible) if read.rows]
    except DataError:
        raise
    except Exception as error:  # a damaged archive fails in zipfile, zlib, the XML parser or openpyxl itself
        raise DataError(f"{path} is not a readable xlsx workbook; save it as xlsx or CSV.") from error


def _sheet(sheet: Any) -> Sheet:
    from openpyxl.utils import column_index_from_string

    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    grid = enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)
    read = Sheet(sheet.title, sheet._worksheet_path, {number: cells for number, cells in grid if any(cells)}, set())
    # Only openpyxl's slow mode knows of merged cells, and it makes an object of every cell that they cover.
    last = max(read.rows, default=0)
    for letters, top, bottom in _MERGED.findall(sheet.parent._archive.read(read.member)):
        column = column_index_from_string(letters.decode()) - 1
        shared = "".join(read.rows.get(int(top), [])[column : column + 1])
        for number in filter(read.rows.__contains__, range(int(top) + 1, min(int(bottom), last) + 1)):
            cells = read.rows[number]
            cells += [""] * (column + 1 - len(cells))
            cells[column] = shared
            read.covered.add((number, column))
    return read


def _shown(cell: Any) -> str:
    """The text that a person sees in the cell."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)  # 007 is stored as 7 with the format 000
    return re.sub("(_x000D_|\r)\n?", "\n", str(value))
