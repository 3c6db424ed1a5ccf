"""The folders that Hugging Face's loader takes for splits, each of which needs a table of its own."""

import re
from pathlib import Path

from pyro_kacap.data import find_images
from pyro_kacap.errors import DataError
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.kept_captions import absolute
from pyro_kacap.workspace.results import plural

# As the `datasets` library finds a split in the name of a folder or a file.
_SPLIT_WORD = re.compile(
    r"(^|[-._ 0-9])(train|training|validation|valid|dev|val|test|testing|eval|evaluation)($|[-._ 0-9])"
)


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
