"""Excel workbooks."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from pyro_kacap.data.records import BadRow, Row, quoted
from pyro_kacap.data.tables import Line, table_rows
from pyro_kacap.data.text import MAX_FILE_BYTES
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)


def workbook_rows(path: Path, data: bytes, caption_column: str | None) -> list[Row | BadRow]:
    """Read every visible sheet that holds a table of images. Others are taken for notes."""
    rows: list[Row | BadRow] = []
    refused: dict[str, DataError] = {}
    sheets = _read_sheets(path, data)
    for title, lines in sheets.items():
        try:
            rows += table_rows(path, iter(lines), caption_column)
        except DataError as error:
            refused[title] = error
    if refused and not rows:  # the longest sheet is the real table, and the others are covers
        raise refused[max(refused, key=lambda title: len(sheets[title]))]
    for title in refused:
        logger.warning("%s: the sheet %s has no clear image and caption columns and is left out.", path, quoted(title))
    return rows


def _read_sheets(path: Path, data: bytes) -> dict[str, list[Line]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(item.file_size for item in archive.infolist() if item.filename.endswith(".xml"))
        if unpacked > MAX_FILE_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**6:,} MB; save it as CSV.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and features that do not matter here
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: lines for sheet in visible if (lines := list(_lines(sheet, len(visible) > 1)))}
    except DataError:
        raise
    except Exception as error:  # a damaged archive fails in zipfile, zlib, the XML parser or openpyxl itself
        raise DataError(f"{path} is not a readable xlsx workbook; save it as xlsx or CSV.") from error


def _lines(sheet: Any, name_sheet: bool) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    prefix = f"sheet {quoted(sheet.title)}, " if name_sheet else ""
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(cells := [_shown(cell) for cell in row]):
            yield Line(f"{prefix}row {number}", cells)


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
