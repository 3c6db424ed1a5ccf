"""Feedback on its way into the workspace, and out again to an update."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError, ImageError, KeywordError
from pyro_kacap.feedback import Feedback
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace import caption_tables, feedback_table
from pyro_kacap.workspace.caption_tables import fingerprint
from pyro_kacap.workspace.entries import FeedbackItem
from pyro_kacap.workspace.feedback_table import Label, clean_caption
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.wording import count, warn_of_problems

if TYPE_CHECKING:
    from pyro_kacap.data import Dataset, ImageLike, Record

log = logging.getLogger(__name__)

Keywords = str | Iterable[str] | None


def make_label(keywords: Keywords, caption: str | None) -> Label:
    return Label(parse_keywords(keywords), clean_caption(caption))


def record(store: Store, image: "ImageLike", label: Label) -> FeedbackItem:
    from pyro_kacap.data import store_image

    copy = store_image(image)  # first, so that an unreadable image creates no workspace
    path = str(Path(image).absolute()) if isinstance(image, str | Path) else ""
    with store.writing() as db:
        return feedback_table.record(db, copy.original_digest, copy.data, path, label)


def read_data(
    store: Store | None, source: Path, images: Path | None, caption_column: str | None, need_images: bool = True
) -> "Dataset":
    """As ``read_captions``, but a `.txt` that this workspace exported is never taken for a list of tags."""
    from pyro_kacap.data.captions import read_source
    from pyro_kacap.data.records import Reading

    exported: set[str] = set()
    if store and source.is_dir():
        with store.reading() as db:
            exported = caption_tables.exported_texts(db)
    return read_source(source, Reading(images, caption_column, need_images, lambda text: fingerprint(text) in exported))


def _is_the_models(store: Store, row: "Record", digest: str) -> bool:
    """A row that an export marked as the model's is a person's only if this workspace knows that it was changed."""
    if row.source == "person" or not row.caption:
        return False
    with store.reading() as db:
        by_model = {text for text, found in caption_tables.written(db, digest).items() if found["by_model"]}
    return fingerprint(row.caption) in by_model or (row.source == "model" and not by_model)


def import_table(store: Store, table: Path, images: Path | None, caption_column: str | None) -> None:
    from pyro_kacap.data import image_digest

    dataset = read_data(store, table, images, caption_column)
    problems = list(dataset.problems)

    # Rows are merged before any is stored, so that importing a table again changes nothing.
    merged: dict[str, tuple[Path, Label]] = {}
    replaced = automatic = 0
    for row in dataset.records:
        try:
            digest = image_digest(row.image)
            the_models = _is_the_models(store, row, digest)
            automatic += the_models
            if label := make_label(row.keywords, None if the_models else row.caption):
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
            record(store, image, label)
            imported += 1
        except ImageError as error:
            problems.append(str(error))

    warn_of_problems(problems, table)
    if automatic:
        log.info("Skipped %s that the model wrote and nobody changed.", count(automatic, "caption"))
    if not imported and not automatic:
        raise DataError(f"{table} has no usable row; each needs a readable image, and keywords or a caption.")
    if replaced:
        log.warning("An image keeps only its last caption, which replaced %s.", count(replaced, "earlier caption"))
    log.info("Imported feedback on %s.", count(imported, "image"))


def snapshot(store: Store) -> list[tuple[FeedbackItem, Feedback]]:
    """All feedback as it is at this moment, oldest first, each item with the form that a model learns from."""
    from pyro_kacap.data import StoredImage

    with store.reading() as db:
        return [
            (item, Feedback(StoredImage(*feedback_table.image_copy(db, item.id)), item.keywords, item.caption))
            for item in feedback_table.items(db)
        ]
