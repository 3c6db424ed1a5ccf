"""Deciding which row of a table is its header, and what each column holds."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import Row, quoted
from pyro_kacap.data.text import folded
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 100

IMAGE_NAMES = (  # best first
    *("image", "imagepath", "imagefile", "imagefilename", "imagename", "filename", "filepath", "file", "path"),
    *("img", "imgpath", "imgname", "images", "photo", "picture", "imageid", "imgid", "name", "id"),
)
CAPTION_NAMES = ("caption", "captions", "text", "description", "sentence", "sentences", "raw", "alttext", "prompt")
KEYWORD_NAMES = ("keywords", "keyword", "tags", "tag")
_SPLIT_NAMES = ("split", "partition")
_GROUP_NAMES = ("group",)
KNOWN_NAMES = frozenset(IMAGE_NAMES + CAPTION_NAMES + KEYWORD_NAMES + _SPLIT_NAMES + _GROUP_NAMES)

_LETTER = re.compile(r"[^\W\d_]")

Cells = Sequence[str]


@dataclass(frozen=True)
class Columns:
    """The position of each kind of column."""

    image: int
    captions: tuple[int, ...]
    keywords: int | None
    split: int | None
    group: int | None
    source: int | None

    def row(self, place: str, texts: Callable[[int], list[str]], image_id: str = "") -> Row:
        """`texts` gives what the row holds in one column."""
        others = (self.image, self.keywords, self.split, self.group, self.source)
        image, keywords, split, group, source = ["" if i is None else ", ".join(texts(i)) for i in others]
        captions = [text for i in self.captions for text in texts(i)]
        return Row(place, image, captions, None if self.keywords is None else keywords, split, group, image_id, source)


def plain_name(name: str) -> str:
    """`File name (required)`, `file_name` and `FileName` are one name."""
    return re.sub(r"\([^()]*\)|[\W_]", "", folded(name))


def find_header(sample: Sequence[Cells]) -> tuple[int | None, int]:
    """Return the header's position among a table's first rows, or None, and how many known names it holds."""
    filled = [i for i, cells in enumerate(sample) if sum(bool(cell.strip()) for cell in cells) > 1]
    first_data = next((i for i in filled if any(map(names_image, sample[i]))), None)
    above = [i for i in filled if first_data is None or i < first_data]
    if not above:
        return None, 0
    known = {i: len(KNOWN_NAMES.intersection(map(plain_name, sample[i]))) for i in above}
    # Among equals, the row nearest to the data is the header and the others are titles.
    best = max(above if first_data is None else reversed(above), key=known.__getitem__)
    if known[best] or (first_data is not None and len(sample[best]) <= len(sample[first_data])):
        return best, known[best]
    return None, 0


def choose_columns(path: Path, header: Cells, sample: Sequence[Cells], caption_column: str | None) -> Columns:
    """Choose by name, and by the cells of the first rows where the names do not settle it."""
    names = [plain_name(name) for name in header]
    values = [[cells[i] for cells in sample if i < len(cells) and cells[i].strip()] for i in range(len(header))]

    def named(wanted: Sequence[str]) -> list[int]:
        return [i for name in wanted for i in range(len(names)) if names[i] == name]

    def single(wanted: Sequence[str]) -> int | None:
        found = named(wanted)
        if found and names.count(names[found[0]]) > 1:
            raise DataError(f"{path} has two columns named {quoted(header[found[0]])}; rename or remove one.")
        return found[0] if found else None

    with_files = [i for i, column in enumerate(values) if sum(map(names_image, column)) > len(column) / 2]
    by_name = named(IMAGE_NAMES)
    images = [i for i in by_name if i in with_files] or with_files or by_name
    if not images:
        raise DataError(f'{path} has no column of image names among {_listed(header)}; name that column "image".')
    keywords, split, group = single(KEYWORD_NAMES), single(_SPLIT_NAMES), single(_GROUP_NAMES)
    source = next(iter(named(("source",))), None)

    if caption_column is not None:
        return Columns(images[0], _chosen(path, header, caption_column), keywords, split, group, source)
    captions = named(CAPTION_NAMES)
    if not captions:
        taken = {images[0], keywords, split, group, *with_files}
        texts = [i for i, column in enumerate(values) if i not in taken and any(map(_LETTER.search, column))]
        captions = [i for i in texts if "caption" in names[i]]
        if not captions and keywords is None:
            captions = [i for i in texts if names[i] == "comment"] or texts
            if len(captions) == 1 and names[captions[0]] not in ("comment", f"column{captions[0] + 1}"):
                logger.warning("%s: the column %s is taken for the caption.", path, quoted(header[captions[0]]))
    if len(captions) > 1:
        rivals = _listed([header[i] for i in sorted(captions)])
        raise DataError(f"{path}: the columns {rivals} could each be the caption; choose with --caption-column.")
    if not captions and keywords is None:
        raise DataError(
            f'{path} has no "caption" or "keywords" column among {_listed(header)}; '
            "add one, or choose one with --caption-column."
        )
    return Columns(images[0], tuple(captions), keywords, split, group, source)


def _chosen(path: Path, header: Cells, choice: str) -> tuple[int, ...]:
    """The columns that the user named: one, or several with commas between them."""

    def position(name: str) -> int | None:
        exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
        found = exact or [i for i, cell in enumerate(header) if plain_name(cell) == plain_name(name)]
        if len(found) > 1:
            raise DataError(f"{path} has two columns named {quoted(name)}; rename or remove one.")
        return found[0] if found else None

    for wanted in ([choice], choice.split(",")):
        positions = [i for i in map(position, wanted) if i is not None]
        if len(positions) == len(wanted):
            return tuple(positions)
    raise DataError(f"{path} has no column {quoted(choice)}; give --caption-column one of {_listed(header)}.")


def _listed(names: Cells) -> str:
    return ", ".join(quoted(name) for name in names[:20] if name.strip()) + (", ..." if len(names) > 20 else "")
