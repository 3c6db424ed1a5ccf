"""Filling the caption column of a person's own table."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pyro_kacap.data import catalogues
from pyro_kacap.data.records import Chosen
from pyro_kacap.data.rewriting import Original
from pyro_kacap.errors import KeywordError
from pyro_kacap.progress import Bar
from pyro_kacap.text import join_keywords, parse_keywords
from pyro_kacap.workspace.authorship import Origin, Place
from pyro_kacap.workspace.exporting.catalogue_rows import Cell, match
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.provenance import Provenance

Changes = dict[catalogues.Place, str]


def fill(run: Run, table: Path, columns: Chosen) -> None:
    """A cell is filled if it is empty, or holds what kacap last put there."""
    original, catalogue, place = Original(table), catalogues.open_catalogue(table), Place(table, "catalogue")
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


def _may_change(run: Run, image: Path, cells: list[Cell], place: Place) -> bool:
    """The model is spared an image whose cells are all a person's, unless its feedback could replace them."""
    if run.choices.overwrite or not all(cell.text for cell in cells):
        return True
    with run.failing_alone(image):
        authors = run.authorship(image)
        taught = bool(authors.feedback and authors.feedback.caption)
        return taught or any(authors.origin(cell.text, place) is not Origin.PERSON for cell in cells)
    return False


def _of_unfilled(run: Run, found: Provenance, cell: Cell, place: Place) -> Changes:
    """The cell's text stays, unless it is a copy of feedback that was deleted."""
    origin = found.authors.origin(cell.text, place)
    if origin is Origin.FEEDBACK_COPY:
        return {cell.place: ""} | _status(cell, "")
    if origin in (Origin.MODEL, Origin.ECHO):
        return _status(cell, "doubtful" if found.doubtful else "unreviewed")
    return _status(cell, "reviewed" if found.authors.is_models(cell.text) else "person")


def _status(cell: Cell, word: str) -> Changes:
    return {cell.status: word} if cell.status else {}


def _text_at(catalogue: catalogues.Catalogue, where: catalogues.Place) -> str:
    sheet, row, column = where
    cells = catalogue.grids[sheet].get(row, [])
    return cells[column] if column < len(cells) else ""
