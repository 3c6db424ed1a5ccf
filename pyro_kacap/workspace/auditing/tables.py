"""A sample as a table, for a reviewer who works in a spreadsheet."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.columns import plain_name
from pyro_kacap.data.rewriting import Original
from pyro_kacap.data.tables import cell_texts
from pyro_kacap.data.writers import Exported, write_csv, write_workbook
from pyro_kacap.errors import DataError
from pyro_kacap.text import join_keywords
from pyro_kacap.workspace.results import AuditItem
from pyro_kacap.workspace.storage.paths import absolute, name_from, valid_utf8

_USABLE, _SAMPLE = "usable", "sample"
_MEANINGS = {"": None} | dict.fromkeys(("y", "yes", "1", "true", "ok", "usable", "✓", "✔"), True)
_MEANINGS |= dict.fromkeys(("n", "no", "0", "false", "unusable", "not usable", "✗", "✘"), False)


class Verdict(NamedTuple):
    where: str
    sample: str
    caption: str | None  # None if the table has lost it
    usable: bool


def require_new(table: Path) -> None:
    if table.suffix.lower() not in (".csv", ".xlsx"):
        raise DataError(f"A sample is written as .csv or .xlsx, and {table} is neither; give it such a name.")
    if table.exists():
        raise DataError(f"{table} exists, and may hold verdicts; choose another name.")


def write(table: Path, items: Mapping[str, AuditItem]) -> None:
    """Each row is marked as the model's, so that the table is never learned as a person's captions."""
    folder = absolute(table).parent

    def row(sample: str, item: AuditItem) -> Exported:
        name = name_from(folder, item.path)
        keywords = join_keywords(item.caption.keywords)
        return Exported(item.path, valid_utf8(name), item.caption.text, keywords, "model", ["", sample])

    write = write_csv if table.suffix.lower() == ".csv" else write_workbook
    with Original(table).rewriting() as file:
        write(file, [row(*each) for each in items.items()], [_USABLE, _SAMPLE])


def read(table: Path) -> Iterator[Verdict]:
    """Its rows may have been sorted, and rows or columns added. Those without a verdict are passed over."""
    catalogue = open_catalogue(table)
    rows = ((sheet, number, cells) for sheet, grid in enumerate(catalogue.grids) for number, cells in grid.items())
    header = next((row for row in rows if {_USABLE, _SAMPLE} <= {*map(plain_name, row[2])}), None)
    if header is None:
        raise DataError(f'{table} lacks the columns "{_USABLE}" and "{_SAMPLE}"; fill in a table from `audit --out`.')
    sheet, names = header[0], [*map(plain_name, header[2])]
    for number, cells in ((number, cells) for own, number, cells in rows if own == sheet):
        texts = {name: " ".join(cell_texts(cells, column)) for column, name in reversed([*enumerate(names)])}
        where = f"{table}, {catalogue.row_name(sheet, number)}"
        if (answer := texts[_USABLE].lower().rstrip(".")) not in _MEANINGS and texts[_SAMPLE]:
            raise DataError(f'{where}: "{texts[_USABLE][:40]}" is no verdict; write yes or no.')
        if (usable := _MEANINGS.get(answer)) is not None:
            yield Verdict(where, texts[_SAMPLE], texts.get("caption") or None, usable)
