"""Deciding which row of a table is its header, and what each column holds."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data import shops
from pyro_kacap.data.addresses import is_address, refers_to_image
from pyro_kacap.data.records import Chosen, Row, quoted
from pyro_kacap.data.tags import between_commas, subject_terms
from pyro_kacap.data.text import cleaned, folded
from pyro_kacap.errors import DataError
from pyro_kacap.text.keywords import join_keywords
from pyro_kacap.text.known import MAX_FACT_CHARACTERS, MAX_FACTS

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 100
_SAMPLE_CELLS = 1_000  # of a row, which is enough to tell a header
_MAX_COLUMNS = 16_384  # as in a spreadsheet

IMAGE_NAMES = (  # best first
    *("image", "imagepath", "imagefile", "imagefilename", "imagename", "filename", "filepath", "file", "path"),
    *("img", "imgpath", "imgname", "images", "photo", "picture", "imagesrc", "imageurl", "productimageurl"),
    *("imagelink", "baseimage", "imageid", "imgid", "sourcefile", "name", "id"),
)
_VAGUE_NAMES = ("imageid", "imgid", "name", "id")  # an address says more than these
CAPTION_NAMES = (
    *("caption", "captions", "text", "description", "sentence", "sentences", "raw", "alttext", "prompt"),
    *("captionabstract", "imagedescription", "descriptionabstract"),
)
_OF_A_PRODUCT = ("description", "text")  # in a shop's table
KEYWORD_NAMES = ("keywords", "keyword", "tags", "tag")
_SUBJECT_NAMES = ("subject", "subjects", "subjectterms", "subjectheadings")
_SPLIT_NAMES = ("split", "partition")
_GROUP_NAMES = ("group",)
REJECTED_NAMES = ("isrejected", "rejected", "isprecanned", "wascancelled")
KNOWN_NAMES = frozenset(IMAGE_NAMES + CAPTION_NAMES + KEYWORD_NAMES + _SPLIT_NAMES + _GROUP_NAMES)

_LETTER = re.compile(r"[^\W\d_]")
# As in "dc.description[en]", "XMP-dc:Description", "Dublin Core:Subject" or a term's whole address.
_QUALIFIER = re.compile(r"^(dc|dcterms|xmp|iptc|exif)[._]|^(https?://.*[/#]|[\w -]+:(?=\S))")
_LANGUAGE = re.compile(r"\[[^\[\]]*\]| ?@\w{2,3}(-\w+)?$")

Cells = Sequence[str]


class Items(list[str]):
    """The texts of a cell that is a list. Each is one keyword, even with a comma in it."""


class Described(NamedTuple):
    """The columns whose names say that they describe the images."""

    captions: list[int]  # of the main column of images; several are rivals
    further: list[shops.Pair]  # other columns of images, each with its own
    in_shop: bool


class Asked(NamedTuple):
    """A catalogue's columns of subject terms, and of facts by their names."""

    keywords: tuple[int, ...] = ()
    facts: Mapping[str, int] = {}

    def of(self, texts: Callable[[int], list[str]]) -> tuple[str, tuple[tuple[str, str], ...]]:
        """One row's."""
        terms = ", ".join(filter(None, (subject_terms(_keywords(texts(i))) for i in self.keywords)))
        facts = ((name, cleaned(", ".join(texts(i)))[: 2 * MAX_FACT_CHARACTERS]) for name, i in self.facts.items())
        return cleaned(terms), tuple((name, value) for name, value in facts if value)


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
    further: tuple[shops.Pair, ...] = ()
    in_shop: bool = False
    asked: Asked = field(default_factory=Asked)

    def rows(self, place: str, texts: Callable[[int], list[str]]) -> Iterator[Row]:
        """One for each image that the table's row describes."""
        row = self.row(place, texts)
        if row.image or row.captions or not self.in_shop:  # a product's other sizes have rows without an image
            yield row
        if not self.further:
            return
        seen = {(row.image, *row.captions)}
        for image, captions in ((", ".join(texts(i)), texts(alt_text)) for i, alt_text in self.further):
            if image and captions and (image, *captions) not in seen:
                seen.add((image, *captions))
                yield row._replace(image=image, captions=captions, keywords=None if row.keywords is None else "")

    def row(self, place: str, texts: Callable[[int], list[str]], image_id: str = "") -> Row:
        """`texts` gives what the row holds in one column."""
        others = (self.image, self.split, self.group, self.source, self.prefix)
        image, split, group, source, prefix = ["" if i is None else ", ".join(texts(i)) for i in others]
        captions = [text for i in self.captions for text in texts(i)]
        tags = ", ".join(filter(None, dict.fromkeys(_keywords(texts(i)) for i in self.keywords)))
        rejected = any(text.lower() in ("true", "1", "yes") for i in self.rejected for text in texts(i))
        captions, keywords = list(dict.fromkeys(captions)) if self.alike else captions, tags if self.keywords else None
        terms, facts = self.asked.of(texts)
        keywords = terms if self.asked.keywords else keywords
        return Row(place, image, captions, keywords, split, group, image_id, source, prefix, rejected, facts)


def _keywords(texts: list[str]) -> str:
    if isinstance(texts, Items) or len(texts) > 1:
        return join_keywords(dict.fromkeys(part.strip() for text in texts for part in text.split("|") if part.strip()))
    return between_commas("".join(texts))


def plain_name(name: str) -> str:
    """`File name (required)`, `file_name` and `FileName` are one name. So are `dc.subject` and `keywords`."""
    bare, qualified = _QUALIFIER.subn("", _LANGUAGE.sub("", folded(name[:500]).strip()))
    plain = re.sub(r"\([^()]*\)|[\W_]", "", bare)
    return "keywords" if qualified and re.match(r"subject(\.|$)", bare) else plain


def find_header(sample: Sequence[Cells]) -> tuple[int | None, int]:
    """Return the header's position among a table's first rows, or None, and how many known names it holds."""
    texts = [list(islice(filter(str.strip, cells), _SAMPLE_CELLS)) for cells in sample]
    filled = [i for i, cells in enumerate(texts) if len(cells) > 1]
    lone = (i for i, cells in enumerate(texts) if len(cells) == 1 and filled and i > filled[0])  # yet to be filled
    first_data = next((i for i in chain(filled, lone) if any(map(refers_to_image, texts[i]))), None)
    above = [i for i in filled if first_data is None or i < first_data]
    if not above:
        return None, 0
    known = {i: len(KNOWN_NAMES.intersection(map(plain_name, texts[i]))) for i in above}
    # Among equals, the row nearest to the data is the header and the others are titles.
    best = max(above if first_data is None else reversed(above), key=known.__getitem__)
    if known[best]:
        return best, known[best]
    if first_data is None:
        return None, 0
    fits = len(sample[best]) <= max(map(len, sample[first_data:]))  # a title may have commas in it
    named = any(shops.speaks_of_image(name) and len(name.split()) < 3 for name in texts[best])
    return (best if fits or named else None), 0


def header_row(sample: Sequence[Cells], id_column: str | None) -> int | None:
    named = (i for i, cells in enumerate(sample) if id_column and has_column(cells, id_column))
    return next(named, find_header(sample)[0])


def has_column(header: Cells, name: str) -> bool:
    return plain_name(name) in map(plain_name, filter(None, header))


def asked_columns(path: Path, header: Cells, chosen: Chosen) -> Asked:
    keywords = chosen_columns(path, header, chosen.keywords, "--keywords-column") if chosen.keywords else ()
    facts = chosen_columns(path, header, chosen.facts, "--facts") if chosen.facts else ()
    if len(facts) > MAX_FACTS:
        raise DataError(f"--facts takes at most {MAX_FACTS} columns, not {len(facts)}; name fewer.")
    return Asked(keywords, {cleaned(header[i]).strip(): i for i in facts})


def choose_columns(path: Path, header: Cells, sample: Sequence[Cells], chosen: Chosen) -> Columns:
    """Choose by name, and by the cells of the first rows where the names do not settle it."""
    image = (
        chosen_columns(path, header, chosen.id, "--id-column")[0] if chosen.id else image_column(path, header, sample)
    )
    names, asked = [plain_name(name) for name in header], asked_columns(path, header, chosen)
    if "sourcefile" in names:  # ExifTool's table. In any other, a subject may be a patient
        names = ["keywords" if name == "subject" else name for name in names]

    def named(wanted: Sequence[str]) -> list[int]:
        return [i for name in wanted for i in range(len(names)) if names[i] == name]

    def single(wanted: Sequence[str]) -> int | None:
        found = named(wanted)
        if found and names.count(names[found[0]]) > 1:
            raise DataError(f"{path} has two columns named {quoted(header[found[0]])}; rename or remove one.")
        return found[0] if found else None

    with_files, described = columns_of_images(header, sample), described_columns(header, sample, image)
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

    if chosen.to_ask and not (keywords or asked.keywords):
        asked = asked._replace(keywords=tuple(i for i in named(_SUBJECT_NAMES) if i not in asked.facts.values()))
    if chosen.caption is not None:
        return Columns(
            image, chosen_columns(path, header, chosen.caption), *others, in_shop=described.in_shop, asked=asked
        )
    if chosen.to_ask and any(asked):
        return Columns(image, (), *others, in_shop=described.in_shop, asked=asked)
    captions, enough = described.captions, bool(keywords or asked.keywords) or prefix is not None
    if not captions and described.in_shop:
        if not enough:
            raise DataError(
                f"{path} describes products, and has no column of alt text; add one, or choose with --caption-column."
            )
        for i in named(_OF_A_PRODUCT):
            logger.warning(
                "%s: the column %s describes a product and not its image; --caption-column makes it the caption.",
                *(path, quoted(header[i])),
            )
    elif not captions:
        taken = {image, *keywords, split, group, prefix, *rejected, *with_files, *named(("id", "uid", "uuid"))}
        texts = [i for i in range(len(header)) if i not in taken and any(map(_LETTER.search, _values(sample, i)))]
        captions = [i for i in texts if "caption" in names[i]]
        if not captions and not enough:
            captions = [i for i in texts if names[i] == "comment"] or texts
            if len(captions) == 1 and names[captions[0]] not in ("comment", f"column{captions[0] + 1}"):
                logger.warning("%s: the column %s is taken for the caption.", path, quoted(header[captions[0]]))
    # A photo library writes one caption under several names.
    differ = (len({cells[i].strip() for i in captions if i < len(cells)} - {""}) > 1 for cells in sample)
    if len(captions) > 1 and (any(differ) or not any(_values(sample, i) for i in captions)):
        rivals = _listed([header[i] for i in sorted(captions)])
        raise DataError(f"{path}: the columns {rivals} could each be the caption; choose with --caption-column.")
    if not captions and not enough:
        raise DataError(
            f'{path} has no "caption" or "keywords" column among {_listed(header)}; '
            "add one, or choose one with --caption-column."
        )
    return Columns(
        image, tuple(captions), *others, len(captions) > 1, tuple(described.further), described.in_shop, asked
    )


def described_columns(header: Cells, sample: Sequence[Cells], image: int) -> Described:
    """In a shop's table, or one that lists addresses, alt text comes before any other text."""
    names, images = [plain_name(name) for name in header], columns_of_images(header, sample)
    by_address = any(map(is_address, _values(sample, image)))
    in_shop = shops.is_shop(header, image, by_address)
    named = [i for wanted in CAPTION_NAMES for i, name in enumerate(names) if name == wanted]
    alt_texts = [i for i in shops.alt_text_columns(header, in_shop) if i != image and i not in images]
    empty = [i for i, name in enumerate(header) if shops.speaks_of_image(name) and not _values(sample, i)]
    pairs = shops.paired(header, [image, *images, *(i for i in empty if i not in alt_texts)], alt_texts)
    further = [pair for pair in pairs if pair.image != image]
    others = {pair.alt_text for pair in further}
    own = [pair.alt_text for pair in pairs if pair.image == image] or [i for i in alt_texts if i not in others]
    if own and (in_shop or by_address):
        return Described(own, further, in_shop)
    named = [i for i in named if i not in others and not (in_shop and names[i] in _OF_A_PRODUCT)]
    if not named and {"title", "keywords", "releases"} <= set(names):  # Adobe Stock's, whose title is a sentence
        named = [names.index("title")]
    return Described(list(dict.fromkeys([*named, *own])), further, in_shop)


def image_column(path: Path, header: Cells, sample: Sequence[Cells]) -> int:
    if len(header) > _MAX_COLUMNS:
        raise DataError(f"{path} has over {_MAX_COLUMNS:,} columns, so it is no table of images; check the file.")
    names, with_files = [plain_name(name) for name in header], columns_of_images(header, sample)
    by_name = [i for wanted in IMAGE_NAMES for i, name in enumerate(names) if name == wanted]
    on_disk = [i for i in with_files if not any(map(is_address, _values(sample, i)))]
    plainly = [i for i in by_name if names[i] not in _VAGUE_NAMES and _values(sample, i)]
    best = [i for i in by_name if i in on_disk] or [i for i in by_name if i in with_files] or on_disk
    if not (images := best or plainly or with_files or by_name):
        raise DataError(f'{path} has no column of image names among {_listed(header)}; name that column "image".')
    return images[0]


def columns_of_images(header: Cells, sample: Sequence[Cells]) -> list[int]:
    """Those that mostly hold images' names or addresses. Under a fitting name, an address needs no extension."""

    def holds_images(i: int) -> bool:
        values, named = _values(sample, i), shops.speaks_of_image(header[i])
        return sum(refers_to_image(cell) or (named and is_address(cell)) for cell in values) > len(values) / 2

    filled = (i for i in range(len(header)) if header[i].strip() or i < _SAMPLE_CELLS)
    return list(filter(holds_images, islice(filled, 2 * _SAMPLE_CELLS)))


def _values(sample: Sequence[Cells], column: int) -> list[str]:
    return [cells[column] for cells in sample if column < len(cells) and cells[column].strip()]


def chosen_columns(path: Path, header: Cells, choice: str, option: str = "--caption-column") -> tuple[int, ...]:
    """The columns that the user named: one, or several with commas between them."""

    def position(name: str) -> int | None:
        exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
        found = exact or [i for i, cell in enumerate(header) if plain_name(cell) == plain_name(name)]
        if len(found) > 1:
            raise DataError(f"{path} has two columns named {quoted(name)}; rename or remove one.")
        return found[0] if found else None

    for wanted in ([choice], [name for name in choice.split(",") if name.strip()] or [choice]):
        positions = [i for i in map(position, wanted) if i is not None]
        if len(positions) == len(wanted):
            return tuple(positions)
    raise DataError(f"{path} has no column {quoted(choice)}; give {option} one of {_listed(header)}.")


def _listed(names: Cells) -> str:
    return ", ".join(quoted(name) for name in names[:20] if name.strip()) + (", ..." if len(names) > 20 else "")
