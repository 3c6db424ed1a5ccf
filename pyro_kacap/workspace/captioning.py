"""Captioning files and folders with a workspace's current version."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from pyro_kacap.data import find_images, image_digest, read_captions, sidecars
from pyro_kacap.data.tags import as_keywords, could_be_tags
from pyro_kacap.errors import DataError, ImageError, KacapError
from pyro_kacap.results import Caption
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace import feedback
from pyro_kacap.workspace.feedback import Keywords, Label
from pyro_kacap.workspace.importing import warn_of_problems
from pyro_kacap.workspace.kept_captions import BatchCaptioner, Job, Options, chunks
from pyro_kacap.workspace.results import CaptionedFile, plural
from pyro_kacap.workspace.store import Store

log = logging.getLogger(__name__)

KeywordSource = Callable[[Path], Keywords]  # None where it has nothing to say of an image


def require_images(paths: Sequence[Path]) -> None:
    first = list(islice(find_images(paths), 2))
    if not first:
        raise ImageError(f"There are no images in {', '.join(map(str, paths))}; name image files or their folder.")
    if len(first) == 1 and not first[0].exists():
        raise ImageError(f"{first[0]} does not exist; check the path.")


def image_bar(paths: Sequence[Path], progress: bool) -> tqdm:
    """The folders are walked once more for the total, so that their contents are never all in memory."""
    total = sum(1 for _ in find_images(paths)) if progress else None
    return tqdm(find_images(paths), total=total, unit="image", leave=False, disable=not progress, delay=1, smoothing=0)


def keyword_source(keywords: Keywords, table: str | Path | None, tags: bool, options: Options) -> KeywordSource:
    """Refuses what it can before a model is loaded."""
    shared = parse_keywords(keywords)
    if bool(shared) + bool(table) + tags > 1:
        raise ValueError("Give only one of keywords, keywords_file and tags.")
    options.style.check(shared, options.keep_order)
    if table is None:
        return _tags_beside if tags else lambda _: shared
    dataset = read_captions(table := Path(table))
    warn_of_problems(dataset.problems, table)
    by_image = {row.image.resolve(): row.keywords for row in dataset.records if row.keywords}
    if not by_image:
        raise DataError(f"{table} gives no keywords; it needs the columns image and keywords.")
    return lambda file: by_image.get(file.resolve())


def _tags_beside(image: Path) -> str | None:
    text = sidecars.read_sidecar(sidecar) if (sidecar := sidecars.find_sidecar(image)) else ""
    return as_keywords(text) if text and could_be_tags(text) else None


def caption_files(
    store: Store,
    paths: Sequence[Path],
    keywords_of: KeywordSource,
    options: Options,
    field: str | None,
    uncertainty: bool,
    record: bool | None,
    device: str,
    progress: bool,
) -> Iterator[CaptionedFile]:
    # A folder or a wildcard is a batch however few images it gives, so that scripts see one behaviour.
    batch = len(paths) > 1 or not paths[0].is_file()
    record, tally = not batch if record is None else record, Counter[str]()
    captioner = BatchCaptioner(store, store.usable(), device, keep=batch, remember=batch, uncertainty=uncertainty)
    with image_bar(paths, progress) as files:
        for chunk in chunks(files):
            jobs: dict[int, Job] = {}
            results: dict[int, Caption | KacapError] = {}
            for i, file in enumerate(chunk):
                try:
                    keywords = keywords_of(file)
                    tally["unlisted"] += keywords is None
                    jobs[i] = Job(
                        file, keywords=parse_keywords(keywords), options=options, field=field, digest=image_digest(file)
                    )
                except KacapError as error:
                    results[i] = error
            results.update(zip(jobs, captioner.caption(list(jobs.values())), strict=True))
            with store.reading() as db:
                taught = {i: feedback.find(db, job.digest) for i, job in jobs.items()}
            for i, file in enumerate(chunk):
                tally["images"] += 1
                item = taught.get(i)
                if isinstance(result := results[i], Caption):
                    tally["unfamiliar"] += result.unfamiliar
                    tally["doubtful"] += result.doubtful
                    tally["by_person"] += bool(item and item.caption)
                    # Only the keywords are the person's. The caption is the model's, and is no feedback.
                    if record and (label := Label.of(result.keywords, None)):
                        # Trying another field on a taught image does not move it there.
                        feedback.teach(store, file, replace(label, field=None if item and item.field else field))
                        tally["recorded"] += 1
                    if item and item.caption and not batch:
                        log.info("A person has captioned this image: %s", item.caption)
                yield CaptionedFile(file, result, item.caption if item else None)
    _summarise(tally, batch, captioner.reused)


def _summarise(tally: Counter[str], batch: bool, reused: int) -> None:
    if unlisted := tally["unlisted"]:
        log.warning("There were no keywords for %s, which got a caption without any.", plural(unlisted, "image"))
    if batch and reused:
        log.info("Reused %s that this version had already written.", plural(reused, "caption"))
    if tally["recorded"]:
        log.info("Recorded the keywords of %s as feedback for `kacap update`.", plural(tally["recorded"], "image"))
    if batch and tally["by_person"]:
        count = f"{tally['by_person']:,} of these images"
        log.info("A person has captioned %s; --json shows those captions, and `kacap export` uses them.", count)
    if doubtful := tally["doubtful"]:
        subject = "This caption" if tally["images"] == 1 else f"{doubtful:,} of {tally['images']:,} captions"
        verb, them = ("is", "it") if doubtful == 1 else ("are", "them")
        log.warning(f"{subject} {verb} doubtful; read {them} before you rely on {them}.")
    if unfamiliar := tally["unfamiliar"]:
        subject = "This image" if tally["images"] == 1 else f"{unfamiliar:,} of {tally['images']:,} images"
        verb, captions = ("is", "its caption is") if unfamiliar == 1 else ("are", "their captions are")
        advice = "correct a few captions with `kacap teach` and run `kacap update`"
        log.warning(f"{subject} {verb} unlike anything the model has learned, so {captions} probably wrong; {advice}.")
