"""Filling the caption column of a person's own table: matching its rows to images, and finding the cells."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, get_args

from pyro_kacap.data import find_images
from pyro_kacap.data.catalogues import Catalogue, Place, open_catalogue
from pyro_kacap.data.columns import (
    SAMPLE_ROWS,
    Asked,
    Cells,
    asked_columns,
    chosen_columns,
    columns_of_images,
    described_columns,
    has_column,
    header_row,
    image_column,
    plain_name,
)
from pyro_kacap.data.ids import Located, located_by_id
from pyro_kacap.data.locator import ImageLocator
from pyro_kacap.data.records import Chosen, quoted
from pyro_kacap.data.rewriting import Original
from pyro_kacap.data.tables import cell_texts
from pyro_kacap.data.text import cleaned
from pyro_kacap.errors import DataError, KeywordError
from pyro_kacap.progress import Bar
from pyro_kacap.text import join_keywords, parse_keywords
from pyro_kacap.workspace.authors import authorship
from pyro_kacap.workspace.authors.provenance import Provenance, Status
from pyro_kacap.workspace.exporting.run import MODEL_KEYWORDS, Run
from pyro_kacap.workspace.results import plural
from pyro_kacap.workspace.storage.paths import absolute

Changes = dict[Place, str]
STATUSES = get_args(Status)


class Cell(NamedTuple):
    place: Place
    image: Path  # absolute
    text: str  # what it holds now
    label: str  # such as "row 7"
    status: Place | None
    also: tuple[Path, ...] = ()  # the images of the rows below that it is merged with, and so describes too
    keywords: str = ""  # these two are its row's
    facts: tuple[tuple[str, str], ...] = ()
    for_keywords: Place | None = None  # an empty cell for the model's


class Matched(NamedTuple):
    cells: list[Cell]
    headers: dict[Place, str]  # of the columns to add
    fixed: int  # how many cells cannot be filled
    notes: list[str]


class _Layout(NamedTuple):
    top: int  # the header's row
    pairs: list[tuple[int, int]]  # a column that names images, and that of their captions
    status: int | None  # of the first pair
    added: dict[int, str]
    passed_over: list[str]  # other columns of images
    asked: Asked
    for_keywords: int | None


class _Entry(NamedTuple):
    name: str
    place: Place
    text: str
    status: Place | None
    for_keywords: Place | None
    keywords: str
    facts: tuple[tuple[str, str], ...]


class _StatusError(DataError):
    """Unlike other faults of a header, it does not mean that the sheet is only a cover or notes."""


def match(
    catalogue: Catalogue,
    table: Path,
    paths: Sequence[Path],
    root: Path | None,
    ignore: Collection[str],
    chosen: Chosen,
    status_column: str | None,
    tagged: bool = False,
) -> Matched:
    """``paths`` are the images that were named, if any, and ``root`` is the folder that holds them."""
    entries, headers, refused, notes = list[_Entry](), dict[Place, str](), [], []
    for sheet in range(len(catalogue.grids)):
        try:
            layout = _layout(catalogue, sheet, table, chosen, status_column, tagged)
        except _StatusError:
            raise
        except DataError as error:
            refused.append(error)
            continue
        headers |= {(sheet, layout.top, column): name for column, name in layout.added.items()}
        entries += _entries(catalogue, sheet, layout)
        notes += [
            f"The images in the column {name} have no column for their captions; "
            f"add one with --id-column {name} --caption-column NAME."
            for name in layout.passed_over[:1]
        ]
    if not entries:
        raise refused[0] if refused else DataError(f"{table} has no rows; add one for each image.")

    names = list(dict.fromkeys(entry.name for entry in entries))
    located = located_by_id(names, paths or [table.parent], ignore) if chosen.id else {}
    located |= _by_name([name for name in names if name not in located], table, paths, root)
    cells, fixed, unmatched = dict[Place, Cell](), [], []
    for name, place, text, status, for_keywords, keywords, facts in entries:
        label = catalogue.row_name(*place[:2])
        if isinstance(image := located[name], str):
            unmatched.append(f"{label}: {image}")
        elif not catalogue.is_fixed(place):
            cells[place] = Cell(place, image, text, label, status, (), keywords, facts, for_keywords)
        else:
            fixed.append(label)
            if above := cells.get(catalogue.shown_from(place)):
                cells[above.place] = above._replace(also=(*above.also, image))
    if not cells and not fixed:
        raise DataError(f"{table}, {unmatched[0]} (no row has an image).")
    if unmatched:
        notes.append(f"Left {plural(len(unmatched), 'row')} without an image as they were, such as {unmatched[0]}.")
    if fixed:
        listed = "; ".join(fixed[:5]) + "; ..." * (len(fixed) > 5)
        notes.append(f"Did not fill {plural(len(fixed), 'cell')} under a merged cell or with a formula: {listed}.")
    used = {place[0] for place in cells}
    headers = {place: name for place, name in headers.items() if place[0] in used}
    return Matched(list(cells.values()), headers, len(fixed), notes)


def _layout(
    catalogue: Catalogue, sheet: int, table: Path, chosen: Chosen, status_column: str | None, tagged: bool
) -> _Layout:
    id_column, caption_column, grid = chosen.id, chosen.caption, catalogue.grids[sheet]
    numbers, sample = list(islice(grid, SAMPLE_ROWS)), list(islice(grid.values(), SAMPLE_ROWS))
    if (first := header_row(sample, id_column)) is None:
        raise DataError(f"{table} has no header with {quoted(id_column or 'image')}; add one, or correct --id-column.")
    top, header, rows = numbers[first], sample[first], sample[first + 1 :]
    key = chosen_columns(table, header, id_column, "--id-column")[0] if id_column else image_column(table, header, rows)
    captions, further, in_shop = described_columns(header, rows, key)
    if caption_column:
        captions = list(chosen_columns(table, header, caption_column)) if has_column(header, caption_column) else []
        key = next((image for image, alt_text in further if [alt_text] == captions and not id_column), key)
    if len(captions) > 1:
        rivals = ", ".join(quoted(header[i]) for i in sorted(captions))
        raise DataError(f"{table}: the columns {rivals} could each be the caption; choose with --caption-column.")
    if key in captions:
        raise DataError(f"{table}: the column {quoted(header[key])} names the images; choose another for the captions.")

    caption_name = header[captions[0]] if captions else caption_column or "caption"
    new = [caption_name] * (not captions)
    new += [MODEL_KEYWORDS] * (tagged and not has_column(header, MODEL_KEYWORDS))
    status = for_keywords = None
    if status_column:
        if plain_name(status_column) == plain_name(caption_name):
            raise _StatusError(
                f"{table}: {quoted(status_column)} is the column of captions; choose another status column."
            )
        if has_column(header, status_column):
            status = chosen_columns(table, header, status_column, "--status-column")[0]
        else:
            new.append(status_column)
    free = catalogue.free_columns(sheet, top, len(new)) if new else []
    pairs = [(key, captions[0] if captions else free[0]), *([] if caption_column or id_column else further)]
    if status is not None:
        _check_status(catalogue, sheet, table, top, status, pairs)
    elif status_column:
        status = free[-1]
    if tagged:
        for_keywords = free[not captions] if MODEL_KEYWORDS in new else chosen_columns(table, header, MODEL_KEYWORDS)[0]
    others = columns_of_images(header, rows) if in_shop and not (captions or id_column) else []
    passed_over = [quoted(header[i]) for i in others if i not in dict(pairs)]
    asked = asked_columns(table, header, chosen)
    if {*asked.keywords, *asked.facts.values()} & set(captions):
        raise DataError(
            f"{table}: the column {quoted(caption_name)} is the one to fill; the model cannot also read it."
        )
    return _Layout(top, pairs, status, dict(zip(free, new, strict=True)), passed_over, asked, for_keywords)


def _check_status(
    catalogue: Catalogue, sheet: int, table: Path, top: int, status: int, pairs: list[tuple[int, int]]
) -> None:
    grid = catalogue.grids[sheet]
    column = f"{table}: the column {quoted(grid[top][status])}"
    if any(status in pair for pair in pairs):
        raise _StatusError(f"{column} holds the images or their captions; choose another status column.")
    for number, cells in grid.items():
        text = _text(cells, status) if number > top and cells != grid[top] else ""
        if text and text.lower() not in STATUSES:
            where = catalogue.row_name(sheet, number)
            raise _StatusError(
                f"{column} holds other text, such as {quoted(text)} in {where}; choose another status column."
            )


def _entries(catalogue: Catalogue, sheet: int, layout: _Layout) -> Iterator[_Entry]:
    grid = catalogue.grids[sheet]
    for number, cells in grid.items():
        if number <= layout.top or cells == grid[layout.top]:
            continue
        status = None if layout.status is None else (sheet, number, layout.status)
        empty = None if (i := layout.for_keywords) is None or _text(cells, i) else (sheet, number, i)
        for key, caption in layout.pairs:
            if name := _text(cells, key):
                free = status if status and not catalogue.is_fixed(status) else None
                yield _Entry(
                    name,
                    (sheet, number, caption),
                    _text(cells, caption),
                    free,
                    empty if empty and not catalogue.is_fixed(empty) else None,
                    *layout.asked.of(partial(cell_texts, cells)),
                )
            status = empty = None


def _text(cells: Cells, column: int) -> str:
    return cleaned(", ".join(cell_texts(cells, column)))


def _by_name(names: list[str], table: Path, paths: Sequence[Path], root: Path | None) -> Located:
    chosen = set(map(absolute, find_images(paths))) if names else set()
    locator = ImageLocator(table, root if paths else None, must_exist=True)
    locator.expect(names)

    def locate(name: str) -> Path | str:
        found = locator.locate(name)
        if isinstance(found, str):
            return found.replace("name its folder with --images", "name its folder").replace(", or use --images", "")
        image = absolute(found)
        return image if not chosen or image in chosen else f"{quoted(name)} is not among the images named"

    return {name: locate(name) for name in names}


def fill(run: Run, table: Path, columns: Chosen) -> None:
    """A cell is filled if it is empty, or holds what kacap last put there."""
    original, catalogue, place = Original(table), open_catalogue(table), authorship.Place(table, "catalogue")
    root, tagged = run.root if run.paths else None, bool(run.choices.model_keywords)
    matched = match(catalogue, table, run.paths, root, run.choices.ignore, columns, run.choices.status_column, tagged)
    run.tally["kept"] += matched.fixed
    run.notes += matched.notes
    cells, changes = defaultdict[Path, list[Cell]](list), dict(matched.headers)
    for cell in matched.cells:
        try:
            run.from_table[cell.image] = parse_keywords(cell.keywords), cell.facts
            cells[cell.image].append(cell)
        except KeywordError as error:
            run.fail(f"{table}, {cell.label}: {error}")

    wanted = {image for image, own in cells.items() if _may_change(run, image, own, place)}
    for cell in (cell for own in cells.values() for cell in own if cell.image not in wanted):
        run.tally["kept"] += 1
        changes |= _status(cell, "person")
    for chunk in run.captioned([image for image in cells if image in wanted]):
        filled = list[Provenance]()
        for found in chunk:
            left_out = run.leaves_out(found)
            for cell in cells[found.job.path]:
                if not left_out and run.may_replace(found, place, [(cell.text, None)] * bool(cell.text)):
                    changes |= {cell.place: run.text(found)} | _status(cell, found.status)
                    run.count(found)
                    filled += [found, *(replace(found, authors=run.authorship(other)) for other in cell.also)]
                elif cell.text:
                    changes |= _of_unfilled(run, found, cell, place)
        run.note_exports([(found, place) for found in filled])
    with Bar("Finding keywords", len(matched.cells), run.choices.progress and tagged) as bar:
        for cell in matched.cells * tagged:
            with run.failing_alone(cell.image):
                if cell.for_keywords:
                    changes[cell.for_keywords] = join_keywords(run.model_keywords(cell.image))
            bar.update()
    if changes := {where: text for where, text in changes.items() if text != _text_at(catalogue, where)}:
        with original.rewriting() as out:
            catalogue.write(changes, out)


def _may_change(run: Run, image: Path, cells: list[Cell], place: authorship.Place) -> bool:
    """The model is spared an image whose cells are all a person's, unless its feedback could replace them."""
    if run.choices.overwrite or not all(cell.text for cell in cells):
        return True
    with run.failing_alone(image):
        authors = run.authorship(image)
        taught = bool(authors.feedback and authors.feedback.caption)
        return taught or any(authors.origin(cell.text, place) is not authorship.Origin.PERSON for cell in cells)
    return False


def _of_unfilled(run: Run, found: Provenance, cell: Cell, place: authorship.Place) -> Changes:
    """The cell's text stays, unless it is a copy of feedback that was deleted."""
    origin = found.authors.origin(cell.text, place)
    if origin is authorship.Origin.FEEDBACK_COPY:
        return {cell.place: ""} | _status(cell, "")
    if origin in (authorship.Origin.MODEL, authorship.Origin.ECHO):
        return _status(cell, "doubtful" if found.doubtful else "unreviewed")
    return _status(cell, "reviewed" if found.authors.is_models(cell.text) else "person")


def _status(cell: Cell, word: str) -> Changes:
    return {cell.status: word} if cell.status else {}


def _text_at(catalogue: Catalogue, where: Place) -> str:
    sheet, row, column = where
    cells = catalogue.grids[sheet].get(row, [])
    return cells[column] if column < len(cells) else ""
