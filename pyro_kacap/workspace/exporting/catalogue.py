"""Filling the caption column of a person's own table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from pyro_kacap.data import find_images
from pyro_kacap.data.catalogues import Grid, Place, open_catalogue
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
from pyro_kacap.data.writers import replacing
from pyro_kacap.errors import DataError
from pyro_kacap.workspace import kept_captions
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.identity import identify
from pyro_kacap.workspace.kept_captions import absolute, cell_text, fingerprint, note_written
from pyro_kacap.workspace.results import plural

Locate = Callable[[str], Path | str]  # a cell's image, or the reason why it has none


def fill(run: Run, table: Path, id_column: str | None, caption_column: str | None) -> None:
    """A cell is filled if it is empty, or holds what kacap last put there."""
    catalogue, changes, cells = (
        open_catalogue(table),
        dict[Place, str](),
        defaultdict[Path, list[tuple[Place, str]]](list),
    )
    read_at, locate = table.stat().st_mtime_ns, _by_id(run, table) if id_column else _by_name(run, table)
    refused, unmatched = [], []
    for sheet, grid in enumerate(catalogue.grids):
        try:
            top, key, column = _columns(table, grid, id_column, caption_column)
        except DataError as error:
            refused.append(error)
            continue
        if column >= len(grid[top]):
            changes[sheet, top, column] = caption_column or "caption"
        for number, name, text in _rows(grid, top, key, column):
            if isinstance(image := locate(name), str):
                unmatched.append(f"row {number}: {image}")
            elif catalogue.is_fixed((sheet, number, column)):
                run.tally["kept"] += 1
            else:
                cells[absolute(image)].append(((sheet, number, column), text))
    if not cells and not run.tally["kept"]:
        raise (
            DataError(f"{table}, {unmatched[0]} (no row has an image).")
            if unmatched
            else refused[0]
            if refused
            else DataError(f"{table} has no rows; add one for each image.")
        )
    if unmatched:
        run.notes.append(f"Left {plural(len(unmatched), 'row')} without an image as they were, such as {unmatched[0]}.")

    wanted = [image for image, places in cells.items() if _may_change(run, image, [text for _, text in places])]
    for chunk in run.captioned(wanted):
        with run.store.writing() as db:
            for found in (found for found in chunk if not run.leaves_out(found)):
                written, text = kept_captions.written(db, found.job.digest), run.text(found)
                for place, old in cells[absolute(found.job.path)]:
                    if not old or fingerprint(cell_text(old)) in written or not run.keeps(found, old, table):
                        changes |= {place: text} if text != old else {}
                        run.tally[found.source] += 1
                        note_written(db, found.job.digest, cell_text(text), by_model=False)
                if run.is_nobodys(found):
                    note_written(db, found.job.digest, text, by_model=True)
    if table.stat().st_mtime_ns != read_at:
        raise DataError(f"{table} was saved again meanwhile, so it is left as it is; run the export again.")
    if changes:
        with replacing(table.resolve()) as out:
            catalogue.write(changes, out.buffer)


def _columns(table: Path, grid: Grid, id_column: str | None, caption_column: str | None) -> tuple[int, int, int]:
    """The header's row, the column that names the image, and the captions', which may be a new one."""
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
    return numbers[top], key, captions[0] if captions else max(map(len, grid.values()))


def _rows(grid: Grid, top: int, key: int, column: int) -> Iterator[tuple[int, str, str]]:
    def text(cells: Cells, i: int) -> str:
        return cleaned(", ".join(cell_texts(cells, i)))

    rows = ((number, cells) for number, cells in grid.items() if number > top and cells != grid[top])
    return ((number, text(cells, key), text(cells, column)) for number, cells in rows if text(cells, key))


def _may_change(run: Run, image: Path, texts: list[str]) -> bool:
    """The model is spared an image whose cells are all a person's, unless its feedback could replace them."""
    if run.choices.overwrite or not all(texts):
        return True
    with run.failing_alone(image):
        digest = identify(run.store, image)
        with run.store.reading() as db:
            ours = any(fingerprint(cell_text(text)) in kept_captions.written(db, digest) for text in texts)
            if ours or db.execute("SELECT 1 FROM feedback WHERE digest = ? AND caption != ''", (digest,)).fetchone():
                return True
        run.tally["kept"] += len(texts)
    return False


def _by_name(run: Run, table: Path) -> Locate:
    chosen = set(map(absolute, find_images(run.paths)))
    locator = ImageLocator(table, run.root() if run.paths else None, must_exist=True)

    def locate(name: str) -> Path | str:
        found = locator.locate(name)
        if isinstance(found, str):
            return found.replace("name its folder with --images", "name its folder").replace(", or use --images", "")
        return found if not chosen or absolute(found) in chosen else f"{quoted(name)} is not among the images named"

    return locate


def _by_id(run: Run, table: Path) -> Locate:
    """An id is a file's name without its extension. A name cannot hold a slash, so any mark may stand for another."""
    exact, loose = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for image in filter(is_picture, find_images(run.paths or [table.parent], run.choices.ignore)):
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
