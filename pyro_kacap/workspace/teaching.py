"""Feedback on its way into the workspace, and out again to an update."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError, ImageError, KeywordError
from pyro_kacap.feedback import Feedback
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace import feedback_table
from pyro_kacap.workspace.entries import FeedbackItem
from pyro_kacap.workspace.feedback_table import Label, clean_caption
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.wording import count, warn_of_problems

if TYPE_CHECKING:
    from pyro_kacap.data import ImageLike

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


def import_table(store: Store, table: Path, images: Path | None, caption_column: str | None) -> None:
    from pyro_kacap.data import image_digest, read_captions

    dataset = read_captions(table, images=images, caption_column=caption_column)
    problems = list(dataset.problems)

    # Rows are merged before any is stored, so that importing a table again changes nothing.
    merged: dict[str, tuple[Path, Label]] = {}
    replaced = 0
    for row in dataset.records:
        try:
            if label := make_label(row.keywords, row.caption):
                digest = image_digest(row.image)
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
    if not imported:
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
