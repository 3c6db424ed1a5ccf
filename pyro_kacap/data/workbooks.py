"""The rows of images in an Excel workbook."""

import logging
from pathlib import Path

from pyro_kacap.data.records import BadRow, Chosen, Row, quoted
from pyro_kacap.data.tables import Line, table_rows
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)


def workbook_rows(path: Path, data: bytes, chosen: Chosen) -> list[Row | BadRow]:
    """Read every visible sheet that holds a table of images. Others are taken for notes."""
    from pyro_kacap.data.xlsx.package import Package, reading
    from pyro_kacap.data.xlsx.sheets import SheetReader  # which imports openpyxl, and that is slow

    rows: list[Row | BadRow] = []
    refused: dict[str, DataError] = {}
    with reading(path):
        sheets = {sheet.tab.title: sheet.rows for sheet in SheetReader(Package(path, data)).visible()}
    for title, grid in sheets.items():
        prefix = f"sheet {quoted(title)}, " if len(sheets) > 1 else ""
        try:
            rows += table_rows(path, (Line(f"{prefix}row {n}", cells) for n, cells in grid.items()), chosen)
        except DataError as error:
            refused[title] = error
    if refused and not rows:  # the longest sheet is the real table, and the others are covers
        raise refused[max(refused, key=lambda title: len(sheets[title]))]
    for title in refused:
        logger.warning("%s: the sheet %s has no clear image and caption columns and is left out.", path, quoted(title))
    return rows
