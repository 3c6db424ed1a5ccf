"""Deciding which row of a table is its header, and what each column holds."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import Row, quoted
from pyro_kacap.data.tags import between_commas
from pyro_kacap.data.text import folded
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 100

IMAGE_NAMES = (  # best first
    *("image", "imagepath", "imagefile", "imagefilename", "imagename", "filename", "filepath", "file", "path"),
    *("img", "imgpath", "imgname", "images", "photo", "picture", "imageid", "imgid", "sourcefile", "name", "id"),
)
CAPTION_NAMES = (
    *("caption", "captions", "text", "description", "sentence", "sentences", "raw", "alttext", "prompt"),
    *("captionabstract", "imagedescription", "descriptionabstract"),
)
KEYWORD_NAMES = ("keywords", "keyword", "tags", "tag")
_SPLIT_NAMES = ("split", "partition")
_GROUP_NAMES = ("group",)
REJECTED_NAMES = ("isrejected", "rejected", "isprecanned", "wascancelled")
KNOWN_NAMES = frozenset(IMAGE_NAMES + CAPTION_NAMES + KEYWORD_NAMES + _SPLIT_NAMES + _GROUP_NAMES)

_LETTER = re.compile(r"[^\W\d_]")
# As in "dc.description[en]", "XMP-dc:Description", "Dublin Core:Subject" or a term's whole address.
_QUALIFIER = re.compile(r"^(dc|dcterms|xmp|iptc|exif)[._]|^(https?://.*[/#]|[\w -]+:(?=\S))")
_LANGUAGE = re.compile(r"\[[^\[\]]*\]| ?@\w{2,3}(-\w+)?$")

Cells = Sequence[str]


@dataclass(frozen=True)
class Columns:
    """The position of each kind of column."""

    image: int
    captions: tuple[int, ...]
    keywords: tuple[int, ...]
    split: int | None
    group: int | None
    source: int | None
    prefix: int | None
    rejected: tuple[int, ...]
    alike: bool = False  # the columns of captions repeat one another

    def row(self, place: str, texts: Callable[[int], list[str]], image_id: str = "") -> Row:
        """`texts` gives what the row holds in one column."""
        others = (self.image, self.split, self.group, self.source, self.prefix)
        image, split, group, source, prefix = ["" if i is None else ", ".join(texts(i)) for i in others]
        captions = [text for i in self.captions for text in texts(i)]
        tags = ", ".join(dict.fromkeys(between_commas(text) for i in self.keywords for text in texts(i)))
        rejected = any(text.lower() in ("true", "1", "yes") for i in self.rejected for text in texts(i))
        captions, keywords = list(dict.fromkeys(captions)) if self.alike else captions, tags if self.keywords else None
        return Row(place, image, captions, keywords, split, group, image_id, source, prefix, rejected)


def plain_name(name: str) -> str:
    """`File name (required)`, `file_name` and `FileName` are one name. So are `dc.subject` and `keywords`."""
    bare, qualified = _QUALIFIER.subn("", _LANGUAGE.sub("", folded(name).strip()))
    plain = re.sub(r"\([^()]*\)|[\W_]", "", bare)
    return "keywords" if qualified and re.match(r"subject(\.|$)", bare) else plain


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
    if "sourcefile" in names:  # ExifTool's table. In any other, a subject may be a patient
        names = ["keywords" if name == "subject" else name for name in names]
    values = [[cells[i] for cells in sample if i < len(cells) and cells[i].strip()] for i in range(len(header))]

    def named(wanted: Sequence[str]) -> list[int]:
        return [i for name in wanted for i in range(len(names)) if names[i] == name]

    def single(wanted: Sequence[str]) -> int | None:
        found = named(wanted)
        if found and names.count(names[found[0]]) > 1:
            raise DataError(f"{path} has two columns named {quoted(header[found[0]])}; rename or remove one.")
        return found[0] if found else None

    with_files, image = _with_files(header, sample), image_column(path, header, sample)
    # Qualified columns of keywords, such as one for each vocabulary, add up.
    several = len({folded(header[i]).strip() for i in named(("keywords",))}) > 1
    first = None if several else single(KEYWORD_NAMES)
    keywords = tuple(named(("keywords",))) if several else () if first is None else (first,)
    split, group, prefix, rejected = (
        single(_SPLIT_NAMES),
        single(_GROUP_NAMES),
        single(("prefix",)),
        named(REJECTED_NAMES),
    )
    others = keywords, split, group, next(iter(named(("source",))), None), prefix, tuple(rejected)

    if caption_column is not None:
        return Columns(image, chosen_columns(path, header, caption_column), *others)
    captions, enough = named(CAPTION_NAMES), bool(keywords) or prefix is not None
    if not captions:
        taken = {image, *keywords, split, group, prefix, *rejected, *with_files, *named(("id", "uid", "uuid"))}
        texts = [i for i, column in enumerate(values) if i not in taken and any(map(_LETTER.search, column))]
        captions = [i for i in texts if "caption" in names[i]]
        if not captions and not enough:
            captions = [i for i in texts if names[i] == "comment"] or texts
            if len(captions) == 1 and names[captions[0]] not in ("comment", f"column{captions[0] + 1}"):
                logger.warning("%s: the column %s is taken for the caption.", path, quoted(header[captions[0]]))
    # A photo library writes one caption under several names.
    differ = (len({cells[i].strip() for i in captions if i < len(cells)} - {""}) > 1 for cells in sample)
    if len(captions) > 1 and (any(differ) or not any(values[i] for i in captions)):
        rivals = _listed([header[i] for i in sorted(captions)])
        raise DataError(f"{path}: the columns {rivals} could each be the caption; choose with --caption-column.")
    if not captions and not enough:
        raise DataError(
            f'{path} has no "caption" or "keywords" column among {_listed(header)}; '
            "add one, or choose one with --caption-column."
        )
    return Columns(image, tuple(captions), *others, alike=len(captions) > 1)


def image_column(path: Path, header: Cells, sample: Sequence[Cells]) -> int:
    with_files = _with_files(header, sample)
    by_name = [i for wanted in IMAGE_NAMES for i, name in enumerate(header) if plain_name(name) == wanted]
    if not (images := [i for i in by_name if i in with_files] or with_files or by_name):
        raise DataError(f'{path} has no column of image names among {_listed(header)}; name that column "image".')
    return images[0]


def _with_files(header: Cells, sample: Sequence[Cells]) -> list[int]:
    columns = ([cells[i] for cells in sample if i < len(cells) and cells[i].strip()] for i in range(len(header)))
    return [i for i, column in enumerate(columns) if sum(map(names_image, column)) > len(column) / 2]


def chosen_columns(path: Path, header: Cells, choice: str, option: str = "--caption-column") -> tuple[int, ...]:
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
    raise DataError(f"{path} has no column {quoted(choice)}; give {option} one of {_listed(header)}.")


def _listed(names: Cells) -> str:
    return ", ".join(quoted(name) for name in names[:20] if name.strip()) + (", ..." if len(names) > 20 else "")
