"""Asking about images without storing anything: whether their captions hold, their keywords, and what they show."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pyro_kacap.data import Dataset, find_images
from pyro_kacap.data.captions import read_source
from pyro_kacap.data.records import Chosen, Reading
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.data.terms import read_terms
from pyro_kacap.errors import DataError, KacapError
from pyro_kacap.progress import Bar
from pyro_kacap.results import Caption
from pyro_kacap.text.keywords import checked_count, checked_query, checked_terms
from pyro_kacap.workspace import captioning
from pyro_kacap.workspace.captioning.answers import answering_model
from pyro_kacap.workspace.importing.sources import warn_of_problems
from pyro_kacap.workspace.results import CaptionedFile, SearchResult, TaggedFile, plural
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.kept_captions import chunks
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner, EncodedImage

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Terms = str | Path | Iterable[str] | None  # a file, or the terms themselves


def check(
    store: Store,
    paths: Sequence[Path],
    ignore: Sequence[str],
    table: Path | None,
    columns: Chosen,
    field: str | None,
    device: str,
    progress: bool,
) -> list[CaptionedFile]:
    captioning.require_images(paths, ignore)
    files = [*dict.fromkeys(find_images(paths, ignore))]
    texts, rows = _in_table(table, paths, files, columns) if table else _lying_with(paths, files, columns)
    if not texts and not rows:
        where = f"{table} has no caption for these images" if table else "No caption lies with these images"
        raise DataError(f"{where}; name the table that has them with --captions.")
    if without := len(files) - len(texts) - len(rows):
        log.warning("Passed over %s without a caption.", plural(without, "image"))
    captioner = store.load(store.usable(), device)

    def checked(file: Path, image: "EncodedImage") -> list[CaptionedFile]:
        digest = identify(store, file)
        with store.reading() as db:
            taught = item.caption if (item := feedback.find(db, digest)) else None
        return [CaptionedFile(file, captioner.check(image, text, field=field), taught) for text in texts[file]]

    for file, found in _each(captioner, [*texts], checked, "Checking", progress):
        rows += [CaptionedFile(file, found)] if isinstance(found, KacapError) else found
    return sorted(rows, key=lambda row: row.result.confidence if isinstance(row.result, Caption) else 2)


def keywords(
    store: Store,
    paths: Sequence[Path],
    ignore: Sequence[str],
    count: int,
    terms: Terms,
    field: str | None,
    device: str,
    progress: bool,
) -> Iterator[TaggedFile]:
    captioning.require_images(paths, ignore)
    count, listed, captioner = checked_count(count), terms_of(terms), answering_model(store, device)
    found = _each(
        captioner,
        [*find_images(paths, ignore)],
        lambda _, image: captioner.keywords(image, count, terms=listed, field=field),
        "Finding keywords",
        progress,
    )
    return (TaggedFile(*each) for each in found)


def search(
    store: Store,
    text: str,
    paths: Sequence[Path],
    ignore: Sequence[str],
    count: int | None,
    device: str,
    progress: bool,
) -> SearchResult:
    checked_query(text)
    captioning.require_images(paths, ignore)
    files = dict.fromkeys(find_images(paths, ignore))
    pictures = store.load(store.usable(), device).pictures(files, progress=progress)
    return SearchResult(tuple(pictures.search(text, count)), pictures.failures)


def terms_of(terms: Terms) -> tuple[str, ...] | None:
    return None if terms is None else checked_terms(read_terms(Path(terms)) if isinstance(terms, str | Path) else terms)


def _each(
    captioner: "Captioner", files: list[Path], ask: Callable[[Path, "EncodedImage"], Result], work: str, progress: bool
) -> Iterator[tuple[Path, Result | KacapError]]:
    with Bar(work, len(files), progress and len(files) > 1) as bar:
        for chunk in chunks(files):
            for file, image in zip(chunk, captioner.encode_many(chunk), strict=True):
                try:
                    result = image if isinstance(image, KacapError) else ask(file, image)
                except KacapError as error:
                    result = error
                bar.update()
                yield file, result


_Found = tuple[dict[Path, list[str]], list[CaptionedFile]]  # the captions of each image that has any, and the failures


def _in_table(table: Path, paths: Sequence[Path], files: list[Path], columns: Chosen) -> _Found:
    dataset = read_source(table, Reading(captioning.root_of(paths), columns, among=tuple(paths)))
    warn_of_problems(dataset.problems, table)
    texts = _by_image(dataset)
    return {file: texts[file.resolve()] for file in files if file.resolve() in texts}, []


def _lying_with(paths: Sequence[Path], files: list[Path], columns: Chosen) -> _Found:
    """Beside or in each image; or else in the table of a folder that was named, or of the image's own."""

    @cache
    def in_folder(folder: Path) -> dict[Path, list[str]]:
        dataset = read_source(folder, Reading(columns=columns, tables_only=True))
        warn_of_problems(dataset.problems, folder)
        return _by_image(dataset)

    texts, failures, nearby = dict[Path, list[str]](), list[CaptionedFile](), Neighbourhood()
    named = [absolute(path) for path in paths if path.is_dir()]
    for file in files:
        said = [] if any(columns) else [*nearby.said(file)]
        folders = [folder for folder in named if absolute(file).is_relative_to(folder)] or [absolute(file).parent]
        beside = next((each.captions for each in said if each.captions), None)
        if own := beside or in_folder(folders[0]).get(file.resolve()):
            texts[file] = own
        elif problem := next((each.problem for each in said if each.problem), nearby.why_unused(file)):
            failures.append(CaptionedFile(file, DataError(problem)))
        elif not file.is_file():
            texts[file] = []  # reading it says what is wrong
    return texts, failures


def _by_image(dataset: Dataset) -> dict[Path, list[str]]:
    texts = defaultdict[Path, dict[str, None]](dict)
    for record in dataset.records:
        if record.caption:
            texts[record.image.resolve()][record.caption] = None
    return {image: [*own] for image, own in texts.items()}
