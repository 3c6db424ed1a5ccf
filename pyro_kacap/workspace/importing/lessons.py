"""Taking in a table, a folder or a lesson in style as feedback."""

import logging
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from pyro_kacap.data import Dataset, Record
from pyro_kacap.data.records import Chosen
from pyro_kacap.data.sidecars import TEXT_SUFFIXES
from pyro_kacap.data.text import cleaned, decode, read_bytes
from pyro_kacap.errors import DataError, ImageError, KeywordError
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace.authors.authorship import Authorship, Origin, Place, judged, mark_of
from pyro_kacap.workspace.authors.receipts import Receipt
from pyro_kacap.workspace.importing.sources import Reader, warn_of_problems
from pyro_kacap.workspace.results import FeedbackItem, plural
from pyro_kacap.workspace.storage import feedback, ledger
from pyro_kacap.workspace.storage.database import hold_back_answers
from pyro_kacap.workspace.storage.feedback import Label
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)

_MOST_SENTENCES, _MOST_SENTENCE_BYTES = 10_000, 10_000_000


def import_table(store: Store, table: Path, images: str | Path | None, columns: Chosen, edits_only: bool) -> None:
    reader = Reader(store, table)
    dataset, tally = reader.read(images, columns), Counter[str]()
    problems, rows = list(dataset.problems), list[tuple[Record, Authorship]]()
    for row in _with_whole_texts(dataset):
        try:
            rows.append((row, reader.authors(row.image)))
        except ImageError as error:
            problems.append(str(error))

    # Rows are merged before any is stored, so that importing a table again changes nothing.
    merged: dict[str, tuple[Authorship, Label]] = {}
    found: list[tuple[Authorship, str, Place]] = []
    for (row, authors), origin in zip(rows, judged(rows, dataset.beside), strict=True):
        try:
            if edits_only and authors.is_exported_row(row.caption, row.keywords, row.source):
                tally["unedited"] += 1
                continue
            place = Place.of(row, dataset.beside)
            tally[verdict := _verdict(row, authors, place, origin)] += 1
            if label := Label.of(_keywords(row, authors, dataset.beside), row.caption if verdict == "new" else None):
                older = merged[authors.digest][1] if authors.digest in merged else None
                tally["left out"] += bool(older and label.caption and older.caption not in (None, label.caption))
                merged[authors.digest] = authors, label.added_to(older)
                found += [(authors, label.caption, place)] if label.caption and origin is Origin.PERSON else []
            tally["unedited"] += bool(row.keywords and not label)
        except (DataError, KeywordError) as error:
            problems.append(f"{row.image}: {error}")

    with store.forgetting_once():
        for authors, label in merged.values():  # a transaction each, so that other writers get their turn
            try:
                feedback.teach(store, authors.image, label)
                tally["imported"] += 1
            except ImageError as error:
                problems.append(str(error))
    if found or tally["imported"]:
        with store.writing() as db:
            hold_back_answers(db)
            for authors, caption, place in found:
                authors.note_found(db, caption, place)
    warn_of_problems(problems, table)
    _summarise(tally, table)


def _with_whole_texts(dataset: Dataset) -> list[Record]:
    """The lines of an image's text file are one caption, as in an export."""
    rows = []
    for (_, file), group in groupby(dataset.records, key=lambda row: (row.image, row.file)):
        first, *others = alike = list(group)
        if others and dataset.beside and file and file.suffix.lower() in TEXT_SUFFIXES:
            alike = [replace(first, caption="\n".join(row.caption or "" for row in alike))]
        rows += alike
    return rows


def _verdict(row: Record, authors: Authorship, place: Place, origin: Origin) -> str:
    """Only a "new" caption is taken in. An "old" one would undo what the person has said or deleted since."""
    caption, taught = row.caption or "", authors.feedback and authors.feedback.caption
    if not caption or caption == taught:
        return "new"
    if origin in (Origin.MODEL, Origin.ECHO) or authors.is_framed(caption, place):
        return "automatic"
    if origin is Origin.FILE_COPY and mark_of(row) == "file":  # going round through a table is no review
        return "automatic"
    if origin is Origin.FEEDBACK_COPY or (taught and origin is Origin.FILE_COPY and mark_of(row) != "person"):
        return "old"
    return "old" if taught and authors.was_found(caption, place) and not authors.was_found(taught, place) else "new"


def _keywords(row: Record, authors: Authorship, beside: bool) -> tuple[str, ...]:
    """Where an export wrote the feedback's keywords, only what a person added or removed there counts."""
    given = parse_keywords(row.keywords)
    files = [row.image, row.image.with_suffix(".xmp")]
    places = [Place(file, "metadata") for file in files] if beside else [Place.of(row, beside)]

    def is_copy(keyword: str) -> bool:
        return any(authors.is_copied_keyword(keyword, place) for place in places)

    if not any(map(is_copy, given)):
        return given
    taught = authors.feedback.keywords if authors.feedback else ()
    return (*(k for k in taught if k in given or not is_copy(k)), *(k for k in given if not is_copy(k)))


def _summarise(tally: Counter[str], table: Path) -> None:
    if automatic := tally["automatic"]:
        log.info("Skipped %s that the model or another program wrote and nobody changed.", plural(automatic, "caption"))
    if old := tally["old"]:
        log.info("Skipped %s that you have replaced or deleted since; `kacap teach` sets one.", plural(old, "caption"))
    if not (tally["imported"] or automatic or old or tally["unedited"]):
        raise DataError(f"{table} has no usable row; each needs a readable image, and keywords or a caption.")
    if left_out := tally["left out"]:
        log.warning(
            "An image keeps only its last caption, which replaced %s; only `kacap fit` learns several.",
            plural(left_out, "earlier caption"),
        )
    log.info("Imported feedback on %s.", plural(tally["imported"], "image"))


def import_sentences(store: Store, file: Path, field: str) -> list[FeedbackItem]:
    """One sentence a line. Returns the items that are new."""
    labels = _read_sentences(file, field)
    by_model = ledger.model_texts(store)
    receipt = Receipt(file.parent)
    with store.writing() as db:
        by_person = [
            label for label in labels if not (fingerprint(text := label.caption or "") in by_model or receipt.has(text))
        ]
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
