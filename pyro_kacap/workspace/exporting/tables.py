"""Exporting one file for all the images: CSV, a workbook, Hugging Face metadata or COCO JSON."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path

from pyro_kacap.data import find_images
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.tables import cell_texts
from pyro_kacap.data.writers import COLUMNS, TABLE_FORMATS, Exported, replacing
from pyro_kacap.errors import DataError, EditedTableError
from pyro_kacap.workspace import feedback, kept_captions
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.kept_captions import absolute, note_written
from pyro_kacap.workspace.provenance import Provenance
from pyro_kacap.workspace.results import plural
from pyro_kacap.workspace.store import Store

# As the `datasets` library finds a split in the name of a folder or a file.
_SPLIT_WORD = re.compile(
    r"(^|[-._ 0-9])(train|training|validation|valid|dev|val|test|testing|eval|evaluation)($|[-._ 0-9])"
)

Noted = list[tuple[str, str, bool]]  # an image's digest, a text, and whether that is nobody's


def write(run: Run, kind: str, out: Path | None) -> Path:
    """Returns the file; or the folder, if each split in it got one."""
    name = TABLE_FORMATS[kind].default_name
    out = out if out and out.suffix and not out.is_dir() else (out or run.root()) / name
    parts = _split_folders(run, out) if kind == "hf" else {}
    for table in parts or [out]:
        if table.exists() and not (run.choices.overwrite or run.choices.replace or _is_ours(run.store, table)):
            raise EditedTableError(table)
    for table in parts or [out]:
        try:
            _write(run, kind, table, parts.get(table))
        except _Empty as error:
            if not parts:
                raise
            run.fail(str(error), table)
    return out.parent if parts else out


class _Empty(DataError):
    """No image is left for a table."""


def _write(run: Run, kind: str, out: Path, images: Sequence[Path] | None) -> None:
    table, noted = TABLE_FORMATS[kind], Noted()
    added, cells = _added_columns(out) if kind in ("csv", "xlsx") and out.exists() else ([], {})
    with replacing(out, table.encoding, partial(_note, run.store, noted)) as file:
        rows = _rows(run, absolute(out).parent, images, noted)
        table.write(file, (row._replace(added=cells.get(row.name, [""] * len(added))) for row in rows), added)
        if not noted and run.tally["left_out"]:
            raise _Empty(f"No caption has a confidence of {run.choices.min_confidence:g}; lower --min-confidence.")
        if not noted:
            remedy = "; accept some captions, or export the model's too" * run.choices.reviewed
            raise _Empty(f"There is no caption to export{f', so {out.name} is out of date' * out.exists()}{remedy}.")


def _rows(run: Run, folder: Path, images: Sequence[Path] | None, noted: Noted) -> Iterator[Exported]:
    for chunk in run.captioned(images):
        for found in filterfalse(run.leaves_out, chunk):
            image = absolute(found.job.path)
            name = Path(os.path.relpath(image, folder) if image.drive == folder.drive else image).as_posix()
            if name != feedback.valid_utf8(name):
                run.fail(f"{image} has a name that is not text, so no table can hold it; rename it.")
                continue
            run.tally[found.source] += 1
            row = Exported(image, name, run.text(found), ", ".join(found.job.keywords), found.source)
            noted += _notes(run, found, row)
            yield row


def _notes(run: Run, found: Provenance, row: Exported) -> Noted:
    whole = kept_captions.row_text(row.caption, row.keywords, row.source)
    framed = row.caption != found.caption
    return [
        (found.job.digest, whole, framed or row.source == "file"),
        *[(found.job.digest, row.caption, True)] * run.is_nobodys(found),
    ]


def _added_columns(table: Path) -> tuple[list[str], dict[str, list[str]]]:
    """The names of those that a person added to an earlier export, and their cells by image."""
    with suppress(DataError):
        for grid in open_catalogue(table).grids[:1]:
            header, *rows = grid.values() or [[]]
            if "image" in header:
                own = [i for i, name in enumerate(header) if name not in COLUMNS]
                named = ((cell_texts(cells, header.index("image")), cells) for cells in rows)
                cells = {name[0]: [cells[i] if i < len(cells) else "" for i in own] for name, cells in named if name}
                return [header[i] for i in own], cells
    return [], {}


def _split_folders(run: Run, out: Path) -> dict[Path, list[Path]]:
    """The loader reads only a split's own folder, so each needs a table of its own. Empty if there are none."""
    home = absolute(out).parent
    if not run.root().is_relative_to(home):
        raise DataError(f"Hugging Face looks for the images below {out.name}; write it in {run.root()} or above.")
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


def _is_ours(store: Store, table: Path) -> bool:
    with store.reading() as db:
        return bool(db.execute("SELECT 1 FROM tables WHERE digest = ?", (_digest(table),)).fetchone())


def _note(store: Store, noted: Noted, table: Path) -> None:
    digest = _digest(table)
    with store.writing() as db:
        db.execute("INSERT OR IGNORE INTO tables VALUES (?)", (digest,))
        for image, text, nobodys in noted:
            note_written(db, image, text, by_model=nobodys)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
