"""Exporting one file for all the images: CSV, a workbook, Hugging Face metadata or COCO JSON."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse, starmap
from pathlib import Path
from typing import get_args

from pyro_kacap.data import Record, find_images, writers
from pyro_kacap.data.captions import read_source
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.columns import KNOWN_NAMES, plain_name
from pyro_kacap.data.records import Reading
from pyro_kacap.data.rewriting import Original
from pyro_kacap.data.tables import cell_texts, guarded
from pyro_kacap.data.writers import COLUMNS, Exported
from pyro_kacap.errors import DataError, EditedTableError
from pyro_kacap.settings import export_formats
from pyro_kacap.text import join_keywords
from pyro_kacap.workspace.authors.authorship import Origin, Place
from pyro_kacap.workspace.authors.provenance import Provenance, Status
from pyro_kacap.workspace.exporting.run import MODEL_KEYWORDS, Run
from pyro_kacap.workspace.results import plural
from pyro_kacap.workspace.storage import replaced
from pyro_kacap.workspace.storage.paths import absolute, name_from, valid_utf8
from pyro_kacap.workspace.storage.store import Store

# As the `datasets` library finds a split in the name of a folder or a file.
_SPLIT_WORD = re.compile(
    r"(^|[-._ 0-9])(train|training|validation|valid|dev|val|test|testing|eval|evaluation)($|[-._ 0-9])"
)


def check_status_column(name: str, into_table: bool) -> None:
    if not into_table:
        raise DataError("--status-column names a table's column; give --into, or a table's --format, such as csv.")
    if not plain_name(name) or plain_name(name) in {*KNOWN_NAMES, *COLUMNS, plain_name(MODEL_KEYWORDS)}:
        raise DataError(f'A column called "{name}" would be taken for another; give --status-column status.')


def write(run: Run, kind: str, out: Path | None) -> Path:
    """Returns the file; or the folder, if each split in it got one."""
    name = export_formats()[kind].file
    out = out if out and out.suffix and not out.is_dir() else (out or run.root) / name
    parts = split_folders(run, out) if kind == "hf" else {}
    for table in [_Table(run, kind, path) for path in parts or [out]]:  # all are checked before any is written
        try:
            table.write(parts.get(table.path))
        except _Empty as error:
            if not parts:
                raise
            run.fail(str(error), table.path)
    return out.parent if parts else out


class _Empty(DataError):
    """No image is left for a table."""


class _Table:
    def __init__(self, run: Run, kind: str, path: Path) -> None:
        self.run, self.kind, self.path, self.original = run, kind, path, Original(path)
        self.edited = path.exists() and not _is_ours(run.store, path)
        if self.edited and not (run.choices.overwrite or run.choices.replace):
            raise EditedTableError(path)
        self.place, self.written = Place(path, "table"), 0
        self.added, self.cells, self.orphans = list[str](), dict[str, list[str]](), dict[Path, Record]()
        try:
            if path.exists() and kind in ("csv", "xlsx"):
                self.added, self.cells = _added_columns(path)
            if path.exists() and not self.edited:
                # A person's caption may have no other home by now. Those that the new table lacks stay listed here.
                self.orphans = _peoples_rows(path)
        except DataError:
            self.edited = True  # what cannot be read is kept whole

    def write(self, images: Sequence[Path] | None) -> None:
        run, status, added, cells = self.run, self.run.choices.status_column, self.added, self.cells
        tagged = [MODEL_KEYWORDS] * bool(run.choices.model_keywords)
        own = [i for i, name in enumerate(added) if name not in tagged and not _holds_statuses(cells.values(), i)]
        if status in [added[i] for i in own]:
            raise DataError(
                f'{self.path} has a column of its own called "{status}"; give --status-column another name.'
            )

        def with_cells(found: Provenance, row: Exported) -> Exported:
            kept = [cells[row.name][i] if row.name in cells else "" for i in own]
            keywords = [guarded(join_keywords(run.model_keywords(row.image))) for _ in tagged]
            return row._replace(added=[*[found.status] * bool(status), *keywords, *kept])

        with self.original.rewriting(self._keep_what_it_replaces) as file:
            names = [*filter(None, [status]), *tagged, *(added[i] for i in own)]
            getattr(writers, export_formats()[self.kind].writer)(file, starmap(with_cells, self._rows(images)), names)
            if not self.written and run.tally["unaudited"]:
                raise _Empty("No audit covers these captions; audit these images, and export with no other options.")
            if not self.written and run.tally["left_out"]:
                raise _Empty(f"No caption has a confidence of {run.choices.min_confidence:g}; lower --min-confidence.")
            if not self.written:
                outdated = f", so {self.path.name} is out of date" * self.path.exists()
                remedy = "; accept some captions, or export the model's too" * run.choices.reviewed
                raise _Empty(f"There is no caption to export{outdated}{remedy}.")

    def _rows(self, images: Sequence[Path] | None) -> Iterator[tuple[Provenance, Exported]]:
        run, folder = self.run, absolute(self.path).parent
        for chunk in run.captioned(images):
            rows = []
            for found in filterfalse(run.leaves_out, map(self._with_orphan, chunk)):
                image = absolute(found.job.path)
                name = name_from(folder, image)
                if name != valid_utf8(name):
                    run.fail(f"{image} has a name that is not text, so no table can hold it; rename it.")
                    continue
                row = Exported(image, name, run.text(found), join_keywords(found.job.keywords), found.source)
                if image in self.orphans and self.orphans[image].caption == row.caption:
                    del self.orphans[image]
                run.count(found)
                rows.append((found, row))
            self._note(rows)
            self.written += len(rows)
            yield from rows

    def _with_orphan(self, found: Provenance) -> Provenance:
        """A person's caption in the old table comes before the model's."""
        if (old := self.orphans.get(image := absolute(found.job.path))) is None or old.caption is None:
            return found
        if found.authors.origin(old.caption, self.place, old.source) in (Origin.FEEDBACK_COPY, Origin.MODEL):
            del self.orphans[image]
        elif found.source == "model" and not self.run.choices.overwrite:
            return replace(found, caption=old.caption, source="file", confidence=None)
        return found

    def _note(self, rows: list[tuple[Provenance, Exported]]) -> None:
        if not rows:
            return
        self.run.note_exports([(found, self.place) for found, _ in rows])
        with self.run.store.writing() as db:
            for found, row in rows:
                found.authors.note_row(db, row.caption, row.keywords, row.source)
                found.authors.note_keywords(db, list(found.job.keywords), self.place)

    def _keep_what_it_replaces(self, finished: Path) -> None:
        run = self.run
        if self.edited:
            replaced.keep_file(run.store, "", self.path)
        for image, old in self.orphans.items():
            replaced.keep_text(run.store, image, self.path, "caption", old.caption or "")
        run.tally["replaced"] += self.edited + len(self.orphans)
        with run.store.writing() as db:
            db.execute("INSERT OR IGNORE INTO tables VALUES (?)", (_digest(finished),))


def _peoples_rows(table: Path) -> dict[Path, Record]:
    rows = read_source(table, Reading(need_images=False)).records
    return {absolute(row.image): row for row in rows if row.caption and row.source != "model"}


def _holds_statuses(rows: Iterable[list[str]], column: int) -> bool:
    """An earlier export's column of them would be out of date."""
    words = {cells[column] for cells in rows} - {""}
    return bool(words) and words <= set(get_args(Status))


def _added_columns(table: Path) -> tuple[list[str], dict[str, list[str]]]:
    """The names of those that a person added to an earlier export, and their cells by image."""
    for grid in open_catalogue(table).grids[:1]:
        header, *rows = grid.values() or [[]]
        if "image" in header:
            own = [i for i, name in enumerate(header) if name not in COLUMNS]
            named = ((cell_texts(cells, header.index("image")), cells) for cells in rows)
            cells = {name[0]: [cells[i] if i < len(cells) else "" for i in own] for name, cells in named if name}
            return [header[i] for i in own], cells
    return [], {}


def _is_ours(store: Store, table: Path) -> bool:
    with store.reading() as db:
        return bool(db.execute("SELECT 1 FROM tables WHERE digest = ?", (_digest(table),)).fetchone())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def split_folders(run: Run, out: Path) -> dict[Path, list[Path]]:
    """Each split's table, with its images. Empty if there are none."""
    home = absolute(out).parent
    if not run.root.is_relative_to(home):
        raise DataError(f"Hugging Face looks for the images below {out.name}; write it in {run.root} or above.")
    tables, odd = dict[Path, list[Path]](), []
    for image in map(absolute, find_images(run.paths, run.choices.ignore)):
        *folders, name = image.relative_to(home).parts
        depth = next((i + 1 for i, folder in enumerate(folders) if _SPLIT_WORD.search(folder)), 0)
        tables.setdefault(home.joinpath(*folders[:depth], out.name), []).append(image)
        odd += [name] * bool(_SPLIT_WORD.search(name))
    outside = tables.get(home / out.name, [])
    remedy = 'load them with load_dataset("imagefolder", data_files="FOLDER/**")'
    if len(tables) > bool(outside):
        if outside:
            folder = next(table.parent for table in tables if table.parent != home).name
            run.notes.append(
                f"The datasets library takes {folder} for a split, "
                f"and would lose {plural(len(outside), 'image')} outside such folders; {remedy}."
            )
        return tables
    if odd:
        run.notes.append(
            f"The datasets library takes a word in the name {odd[0]} for a split, "
            f"and would lose rows; rename such files ({len(odd):,}), or {remedy}."
        )
    return {}
