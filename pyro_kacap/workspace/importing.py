"""Reading a user's caption files: as data to fit or to score on, or as feedback."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pyro_kacap.data import Dataset, Record
from pyro_kacap.data.captions import read_source
from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import Reading
from pyro_kacap.data.text import cleaned, decode, read_bytes
from pyro_kacap.errors import DataError, ImageError, KeywordError
from pyro_kacap.workspace import feedback, kept_captions
from pyro_kacap.workspace.feedback import Label
from pyro_kacap.workspace.identity import identify
from pyro_kacap.workspace.kept_captions import fingerprint
from pyro_kacap.workspace.provenance import is_exported
from pyro_kacap.workspace.results import FeedbackItem, plural
from pyro_kacap.workspace.store import Store

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 20
_MOST_SENTENCES, _MOST_SENTENCE_BYTES = 10_000, 10_000_000


def read_training_data(
    source: str | Path, *, images: str | Path | None = None, caption_column: str | None = None
) -> list[Record]:
    """The records of ``read_captions`` that have a caption. The other rows are logged, and at least one must remain."""
    return read_captioned(None, Path(source), images, caption_column)


def read_captioned(
    store: Store | None, source: Path, images: str | Path | None, caption_column: str | None, need_images: bool = True
) -> list[Record]:
    dataset = _read(store, source, images, caption_column, need_images)
    warn_of_problems(dataset.problems, source)
    records = [record for record in dataset.records if record.caption]
    if not records:
        raise DataError(f"{source} has no captioned images; to learn from keywords alone, use `kacap update`.")
    if uncaptioned := len(dataset.records) - len(records):
        log.warning("Skipped %s with no caption.", plural(uncaptioned, "row"))
    if not (by_people := _without_the_models(store, source, records, dataset.beside)):
        raise DataError(f"The model itself wrote every caption in {source}; correct some, or give a person's.")
    if automatic := len(records) - len(by_people):
        log.warning("Skipped %s that the model wrote and nobody changed.", plural(automatic, "caption"))
    return by_people


def _without_the_models(store: Store | None, source: Path, records: list[Record], beside: bool) -> list[Record]:
    """A person's caption stays even if the model wrote the same: the model was right.

    So one that nothing marks is the model's only if an export put it there, or if the file is the printed output
    of a batch.
    """
    known = kept_captions.model_texts(store) if store else set()
    certain, alike = {row for row in records if row.source == "model"}, set[Record]()
    for row in records if known else ():
        if store and (row in certain or (not row.source and fingerprint(row.caption or "") in known)):
            with suppress(ImageError):
                digest, caption = identify(store, row.image), row.caption or ""
                with store.reading() as db:
                    item, written = feedback.find(db, digest), kept_captions.written(db, digest)
                if (item and item.caption == caption) or not _is_the_models(store, row, digest):
                    certain.discard(row)
                elif (
                    is_exported(caption, written)
                    if beside
                    else fingerprint(kept_captions.cell_text(caption)) in written
                ):
                    certain.add(row)
                else:
                    alike.add(row)
    left_out = certain | alike if 2 * len(alike) > len(records) and _looks_printed(source) else certain
    return [row for row in records if row not in left_out]


def _looks_printed(source: Path) -> bool:
    if not source.is_file():
        return False
    first = decode(read_bytes(source), source).partition("\n")[0]
    return names_image(first.partition("\t")[0]) or (first.startswith('{"image": ') and '"alternatives": ' in first)


def import_table(
    store: Store, table: Path, images: str | Path | None, caption_column: str | None, edits_only: bool
) -> None:
    dataset = _read(store, table, images, caption_column)
    problems = list(dataset.problems)

    # Rows are merged before any is stored, so that importing a table again changes nothing.
    merged: dict[str, tuple[Path, Label]] = {}
    replaced = automatic = unedited = 0
    for row in dataset.records:
        try:
            digest = identify(store, row.image)
            if edits_only and _is_as_exported(store, row, digest):
                unedited += 1
                continue
            the_models = _is_the_models(store, row, digest)
            automatic += the_models
            if label := Label.of(row.keywords, None if the_models else row.caption):
                older = merged[digest][1] if digest in merged else None
                replaced += bool(older and older.caption and label.caption)
                merged[digest] = row.image, label.replacing(older)
        except ImageError as error:
            problems.append(str(error))
        except (DataError, KeywordError) as error:
            problems.append(f"{row.image}: {error}")

    imported = 0
    for image, label in merged.values():  # a transaction each, so that other writers get their turn
        try:
            feedback.teach(store, image, label)
            imported += 1
        except ImageError as error:
            problems.append(str(error))

    warn_of_problems(problems, table)
    if automatic:
        log.info("Skipped %s that the model or another program wrote and nobody changed.", plural(automatic, "caption"))
    if not (imported or automatic or unedited):
        raise DataError(f"{table} has no usable row; each needs a readable image, and keywords or a caption.")
    if replaced:
        log.warning("An image keeps only its last caption, which replaced %s.", plural(replaced, "earlier caption"))
    log.info("Imported feedback on %s.", plural(imported, "image"))


def import_sentences(store: Store, file: Path, field: str) -> list[FeedbackItem]:
    """One sentence a line. Returns the items that are new."""
    labels = _read_sentences(file, field)
    by_model = kept_captions.model_texts(store)
    with store.writing() as db:
        by_person = [label for label in labels if fingerprint(label.caption or "") not in by_model]
        added = feedback.add_sentences(db, by_person)
    if automatic := len(labels) - len(by_person):
        log.info("Skipped %s that the model wrote and nobody changed.", plural(automatic, "sentence"))
    if repeated := len(by_person) - len(added):
        log.info("Skipped %s that this field already has.", plural(repeated, "sentence"))
    return added


def _read_sentences(file: Path, field: str) -> list[Label]:
    labels: list[Label] = []
    for number, line in enumerate(decode(read_bytes(file, _MOST_SENTENCE_BYTES), file).split("\n"), 1):
        if not any(map(str.isalnum, sentence := cleaned(line))):
            continue
        if len(labels) == _MOST_SENTENCES:
            raise DataError(f"{file} has more than {_MOST_SENTENCES:,} sentences; choose the most typical ones.")
        try:
            labels.append(Label.of(None, sentence, field=field))
        except DataError as error:
            raise DataError(f"{file}, line {number}: {error}") from None
    if not labels:
        raise DataError(f"{file} has no sentences; write one on each line.")
    return labels


def warn_of_problems(problems: Sequence[str], source: object) -> None:
    """Report the rows of a table that could not be used."""
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("%s", problem)
    if problems:
        shown = f" (the first {_PROBLEMS_SHOWN} are shown)" if len(problems) > _PROBLEMS_SHOWN else ""
        log.warning("%s in %s%s; the other rows are used.", plural(len(problems), "problem"), source, shown)


def _read(
    store: Store | None, source: Path, images: str | Path | None, caption_column: str | None, need_images: bool = True
) -> Dataset:
    """As ``read_captions``, but a `.txt` that this workspace exported is never taken for a list of tags."""
    exported = kept_captions.exported_texts(store) if store and source.is_dir() else set()
    folder = None if images is None else Path(images)
    return read_source(source, Reading(folder, caption_column, need_images, lambda text: fingerprint(text) in exported))


def _is_as_exported(store: Store, row: Record, digest: str) -> bool:
    with store.reading() as db:
        written = kept_captions.written(db, digest)
    return fingerprint(kept_captions.row_text(row.caption, row.keywords, row.source)) in written


def _is_the_models(store: Store, row: Record, digest: str) -> bool:
    """A row that an export marked as the model's is a person's only if this workspace knows that it was changed.

    Nor does a file's caption, or one with a trigger, become a person's by going round through a table.
    """
    if not row.caption:
        return False
    with store.reading() as db:
        by_model = {text for text, found in kept_captions.written(db, digest).items() if found["by_model"]}
    if fingerprint(kept_captions.row_text(row.caption, row.keywords, row.source)) in by_model:
        return True
    unknown = row.source in ("model", "file") and not by_model
    return row.source != "person" and (fingerprint(row.caption) in by_model or unknown)
