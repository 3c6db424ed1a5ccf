"""Captioning files and folders with a workspace's current version."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from pyro_kacap.errors import DataError, ImageError, KacapError
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace import teaching
from pyro_kacap.workspace.entries import CaptionedFile
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.wording import count, warn_of_problems

log = logging.getLogger(__name__)

Request = tuple[Path, teaching.Keywords]


def is_one_file(paths: Sequence[Path]) -> bool:
    """A folder or a wildcard is a batch however few images it gives, so that scripts see one behaviour."""
    return len(paths) == 1 and paths[0].is_file()


def gather_requests(paths: Sequence[Path], keywords: teaching.Keywords, table: Path | None) -> list[Request]:
    """Everything that can be refused before a model is loaded."""
    from pyro_kacap.data import find_images, read_captions

    shared = parse_keywords(keywords)
    if shared and table:
        raise ValueError("Give keywords or keywords_file, not both.")
    files = list(find_images(paths))
    if not files:
        raise ImageError(f"There are no images in {', '.join(map(str, paths))}; name image files or their folder.")
    if len(files) == 1 and not files[0].exists():
        raise ImageError(f"{files[0]} does not exist; check the path.")
    if table is None:
        return [(file, shared) for file in files]

    dataset = read_captions(table)
    warn_of_problems(dataset.problems, table)
    by_image = {row.image.resolve(): row.keywords for row in dataset.records if row.keywords}
    if not by_image:
        raise DataError(f"{table} gives no keywords; it needs the columns image and keywords.")
    requests: list[Request] = [(file, by_image.get(file.resolve())) for file in files]
    if unlisted := sum(listed is None for _, listed in requests):
        log.warning("%s has no keywords for %s, which will be captioned without any.", table, count(unlisted, "image"))
    return requests


def caption_files(
    store: Store, requests: list[Request], *, keep_order: bool, beam: int, record: bool, device: str, progress: bool
) -> Iterator[CaptionedFile]:
    captioner = store.load(store.usable(), device)
    results = captioner.caption_many(requests, keep_order=keep_order, beam=beam)
    recorded = unfamiliar = 0
    with tqdm(results, total=len(requests), unit="image", leave=False, disable=not progress, delay=1) as bar:
        for (file, keywords), result in zip(requests, bar, strict=True):
            if not isinstance(result, KacapError):
                unfamiliar += result.unfamiliar
                # Only the keywords are the person's. The caption is the model's, and is not stored.
                if record and (label := teaching.make_label(keywords, None)):
                    teaching.record(store, file, label)
                    recorded += 1
            yield CaptionedFile(file, result)

    if recorded:
        log.info("Recorded the keywords of %s as feedback for `kacap update`.", count(recorded, "image"))
    if unfamiliar:
        subject = "This image" if len(requests) == 1 else f"{unfamiliar:,} of {len(requests):,} images"
        verb, captions = ("is", "its caption is") if unfamiliar == 1 else ("are", "their captions are")
        log.warning(
            "%s %s unlike anything the model has learned, so %s probably wrong; "
            "correct a few captions with `kacap teach` and run `kacap update`.",
            subject,
            verb,
            captions,
        )
