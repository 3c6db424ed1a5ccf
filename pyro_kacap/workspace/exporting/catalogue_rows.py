"""Matching the rows of a person's own table to images, and finding the cells to fill."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data import find_images
from pyro_kacap.data.catalogues import Catalogue, Grid, Place
from pyro_kacap.data.columns import (
    CAPTION_NAMES,
    SAMPLE_ROWS,
    Cells,
    chosen_columns,
    find_header,
    image_column,
    plain_name,
)
from pyro_kacap.data.discovery import is_picture
from pyro_kacap.data.locator import ImageLocator
from pyro_kacap.data.records import quoted
from pyro_kacap.data.tables import cell_texts
from pyro_kacap.data.text import cleaned, folded
from pyro_kacap.errors import DataError
from pyro_kacap.workspace.kept_captions import absolute
from pyro_kacap.workspace.results import plural

STATUSES = ("person", "reviewed", "unreviewed", "doubtful")

Locate = Callable[[str], Path | str]  # a cell's image, or the reason why it has none


class Cell(NamedTuple):
    place: Place
    image: Path  # absolute
    text: str  # what it holds now
    label: str  # such as "row 7"
    status: Place | None


class Matched(NamedTuple):
    cells: list[Cell]
    headers: dict[Place, str]  # of the columns to add
    fixed: int  # how many cells cannot be filled
    notes: list[str]


class _Layout(NamedTuple):
    top: int  # the header's row
    key: int  # the column that names the image
    caption: int
    status: int | None
    added: dict[int, str]


def match(
    catalogue: Catalogue,
    table: Path,
    paths: Sequence[Path],
    root: Path | None,
    ignore: Collection[str],
    id_column: str | None,
    caption_column: str | None,
    status_column: str | None,
) -> Matched:
    """``paths`` are the images that were named, if any, and ``root`` is the folder that holds them."""
    locate = _by_id(paths or [table.parent], ignore) if id_column else _by_name(table, paths, root)
    cells, headers, fixed, refused, unmatched = list[Cell](), dict[Place, str](), 0, [], []
    for sheet, grid in enumerate(catalogue.grids):
        try:
            layout = _layout(table, grid, id_column, caption_column, status_column)
        except DataError as error:
            refused.append(error)
            continue
        headers |= {(sheet, layout.top, column): name for column, name in layout.added.items()}
        for number, name, text in _rows(grid, layout):
            place, status = (sheet, number, layout.caption), None
            if layout.status is not None and not catalogue.is_fixed((sheet, number, layout.status)):
                status = sheet, number, layout.status
            if isinstance(image := locate(name), str):
                unmatched.append(f"row {number}: {image}")
            elif catalogue.is_fixed(place):
                fixed += 1
            else:
                cells.append(Cell(place, absolute(image), text, f"row {number}", status))
    if not cells and not fixed:
        if unmatched:
            raise DataError(f"{table}, {unmatched[0]} (no row has an image).")
        raise refused[0] if refused else DataError(f"{table} has no rows; add one for each image.")
    notes = []
    if unmatched:
        notes.append(f"Left {plural(len(unmatched), 'row')} without an image as they were, such as {unmatched[0]}.")
    return Matched(cells, headers, fixed, notes)


def _layout(
    table: Path, grid: Grid, id_column: str | None, caption_column: str | None, status_column: str | None
) -> _Layout:
    numbers, sample = list(islice(grid, SAMPLE_ROWS)), list(islice(grid.values(), SAMPLE_ROWS))
    named = (i for i, cells in enumerate(sample) if id_column and plain_name(id_column) in map(plain_name, cells))
    if (top := next(named, find_header(sample)[0])) is None:
        raise DataError(f"{table} has no header with {quoted(id_column or 'image')}; add one, or correct --id-column.")
    header, rows = sample[top], sample[top + 1 :]
    key = chosen_columns(table, header, id_column, "--id-column")[0] if id_column else image_column(table, header, rows)
    if caption_column:
        present = plain_name(caption_column) in map(plain_name, header)
        captions = chosen_columns(table, header, caption_column) if present else ()
    else:
        captions = tuple(i for i, name in enumerate(header) if plain_name(name) in CAPTION_NAMES)
    if len(captions) > 1:
        rivals = ", ".join(quoted(header[i]) for i in captions)
        raise DataError(f"{table}: the columns {rivals} could each be the caption; choose with --caption-column.")
    if key in captions:
        raise DataError(f"{table}: the column {quoted(header[key])} names the images; choose another for the captions.")
    width = max(map(len, grid.values()))
    added = {} if captions else {width: caption_column or "caption"}
    status = None
    if status_column and plain_name(status_column) in map(plain_name, header):
        status = chosen_columns(table, header, status_column, "--status-column")[0]
    elif status_column:
        added[status := width + len(added)] = status_column
    return _Layout(numbers[top], key, captions[0] if captions else width, status, added)


def _rows(grid: Grid, layout: _Layout) -> Iterator[tuple[int, str, str]]:
    def text(cells: Cells, i: int) -> str:
        return cleaned(", ".join(cell_texts(cells, i)))

    rows = ((number, cells) for number, cells in grid.items() if number > layout.top and cells != grid[layout.top])
    return ((n, text(cells, layout.key), text(cells, layout.caption)) for n, cells in rows if text(cells, layout.key))


def _by_name(table: Path, paths: Sequence[Path], root: Path | None) -> Locate:
    chosen = set(map(absolute, find_images(paths)))
    locator = ImageLocator(table, root if paths else None, must_exist=True)

    def locate(name: str) -> Path | str:
        found = locator.locate(name)
        if isinstance(found, str):
            return found.replace("name its folder with --images", "name its folder").replace(", or use --images", "")
        return found if not chosen or absolute(found) in chosen else f"{quoted(name)} is not among the images named"

    return locate


def _by_id(paths: Sequence[Path], ignore: Collection[str]) -> Locate:
    """An id is a file's name without its extension. A name cannot hold a slash, so any mark may stand for another."""
    exact, loose = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for image in filter(is_picture, find_images(paths, ignore)):
        for name in (image.stem, image.name):
            exact[folded(name)].append(image)
            loose[_unmarked(name)].append(image)

    def locate(name: str) -> Path | str:
        match exact.get(folded(name)) or loose.get(_unmarked(name), []):
            case [image]:
                return image
            case [first, second, *_]:
                return f"{quoted(name)} could be {first} or {second}"
        return f"no image is named {quoted(name)}"

    return locate


def _unmarked(name: str) -> str:
    return re.sub(r"[\W_]+", "-", folded(name)).strip("-")
