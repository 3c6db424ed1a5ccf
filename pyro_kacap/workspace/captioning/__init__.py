"""Captioning files and folders with a workspace's current version."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from pyro_kacap.data import find_images
from pyro_kacap.data.captions import read_source
from pyro_kacap.data.records import Chosen, Reading
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import DataError, ImageError, KacapError, KeywordError
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.results import Caption
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.captioning import batches
from pyro_kacap.workspace.captioning.answers import answering_model, has_answers
from pyro_kacap.workspace.captioning.batches import BatchCaptioner
from pyro_kacap.workspace.importing.sources import warn_of_problems
from pyro_kacap.workspace.results import CaptionedFile, plural
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.feedback import Keywords, Label
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.kept_captions import Job, Known, Options, chunks
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)


class Given(NamedTuple):
    """What a user gives for one image."""

    keywords: Keywords = None  # None: the image is not listed
    prefix: str | None = None
    facts: Known = ()


class KeywordSource(NamedTuple):
    of: Callable[[Path], Given]
    catalogue: Sequence[Known] = ()


def require_images(paths: Sequence[Path], ignore: Sequence[str]) -> None:
    first = list(islice(find_images(paths, ignore), 2))
    if not first:
        raise ImageError(f"There are no images in {', '.join(map(str, paths))}; name image files or their folder.")
    if len(first) == 1 and not first[0].exists():
        raise ImageError(f"{first[0]} does not exist; check the path.")


def is_batch(paths: Sequence[Path]) -> bool:
    """A folder or a wildcard is one however few images it gives, so that scripts see one behaviour."""
    return len(paths) > 1 or not paths[0].is_file()


def root_of(paths: Sequence[Path]) -> Path:
    """The folder that holds all the paths. A wildcard counts as the folder that it starts in."""
    folders = {next(p for p in (path, *path.parents) if p.is_dir()) for path in map(absolute, paths)}
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:
        raise DataError("These images lie on several drives; name one drive at a time.") from None


def image_bar(paths: Sequence[Path], ignore: Sequence[str], progress: bool) -> tqdm:
    """The folders are walked once more for the total, so that their contents are never all in memory."""
    total = sum(1 for _ in find_images(paths, ignore)) if progress else None
    return tqdm(
        find_images(paths, ignore), total=total, unit="image", leave=False, disable=not progress, delay=1, smoothing=0
    )


def keyword_source(
    paths: Sequence[Path], keywords: Keywords, table: str | Path | None, columns: Chosen, tags: bool, options: Options
) -> KeywordSource:
    """Refuses what it can before a model is loaded."""
    shared = parse_keywords(keywords)
    if bool(shared) + bool(table) + tags > 1:
        raise ValueError("Give only one of keywords, keywords_file and tags.")
    options.style.check(shared, options.keep_order)
    if table is None:
        if any(columns):
            raise DataError("--facts, --keywords-column and --id-column name columns of --keywords-file; give one.")
        nearby = Neighbourhood()
        return KeywordSource(lambda file: Given(nearby.tags(file) if tags else shared))
    dataset = read_source(table := Path(table), Reading(columns=columns._replace(to_ask=True), among=tuple(paths)))
    warn_of_problems(dataset.problems, table)
    rows = ((row.image, Given(row.keywords or "", row.prefix, row.facts)) for row in dataset.records)
    if not (by_image := {image.resolve(): given for image, given in rows if any(given)}):
        raise DataError(f"{table} gives no keywords; it needs the columns image and keywords, or prefix.")
    return KeywordSource(lambda file: by_image.get(file.resolve(), Given()), [each.facts for each in by_image.values()])


def framed(caption: str, trigger: str, suffix: str) -> str:
    """With literal text before and after it, unless it has that already."""
    if trigger and not re.match(rf"{re.escape(trigger)}(?!(?<=\w)\w)", caption):
        caption = f"{trigger}{' ' * (not trigger[-1].isspace())}{caption}"
    if suffix and not re.search(rf"(?<!\w(?=\w)){re.escape(suffix)}$", caption):
        caption = f"{caption}{' ' * (suffix[0] not in ' ,;.:')}{suffix}"
    return caption


def caption_files(
    store: Store,
    paths: Sequence[Path],
    ignore: Sequence[str],
    source: KeywordSource,
    options: Options,
    field: str | None,
    uncertainty: bool,
    record: bool | None,
    device: str,
    progress: bool,
    group: ProcessGroup,
) -> Iterator[CaptionedFile]:
    if not group.leads:
        batches.follow(store, group, device)
        return
    batch = is_batch(paths)
    record, tally = not batch if record is None else record, Counter[str]()
    captioner = BatchCaptioner(
        store, store.usable(), device, batch, batch, uncertainty, group=group, catalogue=source.catalogue
    )
    if not batch and has_answers(store):
        captioner.captioner, captioner.reuse = answering_model(store, device), False

    def job_for(file: Path) -> Job | KacapError:
        try:
            (keywords, prefix, facts), own = source.of(file), options
            tally["unlisted"] += keywords is None
            if prefix:
                own = replace(options, style=Style.of(**replace(options.style, prefix=prefix).given()))
            return Job(file, identify(store, file), parse_keywords(keywords), own, field, facts)
        except KacapError as error:
            return error

    with batches.leading(store, group), image_bar(paths, ignore, progress) as files:
        prepared = chunks((file, job_for(file)) for file in files)
        work = ((chunk, [job for _, job in chunk if isinstance(job, Job)]) for chunk in prepared)
        for chunk, captions in captioner.caption_chunks(work):
            written = iter(captions)
            with store.reading() as db:
                taught = [feedback.find(db, job.digest) if isinstance(job, Job) else None for _, job in chunk]
            for (file, job), item in zip(chunk, taught, strict=True):
                tally["images"] += 1
                if isinstance(result := next(written) if isinstance(job, Job) else job, Caption):
                    tally["unfamiliar"] += result.unfamiliar
                    tally["doubtful"] += result.doubtful
                    tally["by_person"] += bool(item and item.caption)
                    # Only the keywords are the person's. The caption is the model's, and is no feedback.
                    if record and (label := Label.of(result.keywords, None)):
                        # Trying another field on a taught image does not move it there.
                        label = replace(label, field=None if item and item.field else field)
                        tally["recorded"] += _record(store, file, label)
                    if item and item.caption and not batch:
                        log.info("A person has captioned this image: %s", item.caption)
                yield CaptionedFile(file, result, item.caption if item else None)
    _summarise(tally, batch, captioner.reused)
    if batch and has_answers(store):
        log.warning("A batch uses only what an update has checked; `kacap update` adds your newest feedback.")


def _record(store: Store, file: Path, label: Label) -> bool:
    """Trying keywords is no wish to lose those that the image has."""
    try:
        return bool(feedback.teach(store, file, label, adding=True))
    except KeywordError:
        log.warning("%s has too many keywords to add these; `kacap teach --keywords` replaces them.", file)
        return False


def with_frame(file: CaptionedFile, trigger: str, suffix: str) -> CaptionedFile:
    if isinstance(caption := file.result, KacapError) or not (trigger or suffix):
        return file
    text, *others = (framed(text, trigger, suffix) for text in (caption.text, *caption.alternatives))
    return replace(file, result=replace(caption, text=text, alternatives=tuple(others)))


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
        verb, captions = ("is", "its caption") if unfamiliar == 1 else ("are", "their captions")
        advice = "If so, correct a few captions with `kacap teach` and run `kacap update`"
        log.warning(f"{subject} {verb} unlike anything the model has learned, so {captions} may be wrong. {advice}.")
