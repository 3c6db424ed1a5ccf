"""Reading a user's caption file or folder, with what is known of who wrote its texts."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pyro_kacap.data import Dataset, Record
from pyro_kacap.data.captions import read_source
from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import Chosen, Reading, Said
from pyro_kacap.data.text import decode, read_bytes
from pyro_kacap.errors import DataError, ImageError
from pyro_kacap.workspace.authors.authorship import Authorship, Origin, Place, judged, mark_of
from pyro_kacap.workspace.authors.receipts import NAME, Receipt, Receipts
from pyro_kacap.workspace.results import plural
from pyro_kacap.workspace.storage import ledger
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 20


def read_training_data(
    source: str | Path, *, images: str | Path | None = None, caption_column: str | None = None
) -> list[Record]:
    """The records of ``read_captions`` that have a caption. The other rows are logged, and at least one must remain."""
    return read_captioned(Store(None), Path(source), images, caption_column)


def read_captioned(
    store: Store,
    source: Path,
    images: str | Path | None,
    caption_column: str | None,
    need_images: bool = True,
    to_score: bool = False,
) -> list[Record]:
    reader = Reader(store, source)
    dataset = reader.read(images, Chosen(caption_column), need_images)
    warn_of_problems(dataset.problems, source)
    records = [record for record in dataset.records if record.caption]
    if not records:
        raise DataError(f"{source} has no captioned images; to learn from keywords alone, use `kacap update`.")
    if uncaptioned := len(dataset.records) - len(records):
        log.warning("Skipped %s with no caption.", plural(uncaptioned, "row"))
    if not (by_people := _without_the_models(reader, records, dataset.beside, to_score)):
        raise DataError(f"The model itself wrote every caption in {source}; correct some, or give a person's.")
    if automatic := len(records) - len(by_people):
        log.warning("Skipped %s that the model wrote and nobody changed.", plural(automatic, "caption"))
    return by_people


class Reader:
    """Reads a source with what is known of who wrote its texts."""

    def __init__(self, store: Store, source: Path) -> None:
        self.store, self.source, self.receipts = store, source, Receipts()
        self._authors: dict[Path, Authorship] = {}

    def read(self, images: str | Path | None, columns: Chosen, need_images: bool = True) -> Dataset:
        """A text file that an export wrote is never taken for a list of tags."""
        exported = ledger.exported_texts(self.store) if self.source.is_dir() else set()
        receipts = [Receipt(file.parent) for file in self.source.rglob(NAME)] if self.source.is_dir() else []

        def is_caption(text: str) -> bool:
            return fingerprint(text) in exported or any(receipt.has(text) for receipt in receipts)

        folder = None if images is None else Path(images)
        return read_source(self.source, Reading(folder, columns, need_images, is_caption, self._is_second_hand))

    def authors(self, image: Path) -> Authorship:
        if image not in self._authors:
            digest = identify(self.store, image)
            with self.store.reading() as db:
                self._authors[image] = Authorship(db, image, digest, self.receipts)
        return self._authors[image]

    def _is_second_hand(self, image: Path, said: Said) -> bool:
        """So that a person's own text in any of an image's files comes before what an export put in another."""
        with suppress(ImageError):
            place = Place.beside(said.file, said.part)
            return self.authors(image).origin(said.whole, place, said.source) is not Origin.PERSON
        return said.source == "model"


def _without_the_models(reader: Reader, records: list[Record], beside: bool, to_score: bool) -> list[Record]:
    """A person's reference stays even if the model wrote the same: the model was right.

    So an echo counts as the model's only in the printed output of a batch. Beside an image it may be printed output
    too, and is not learned. It is still scored against, or a score would leave out the model's best captions.
    """
    known, rows, unreadable = ledger.model_texts(reader.store), [], set[Record]()
    framed = ledger.all_notes(reader.store)
    for row in records:
        # Asking takes a pass over the image's file, which most rows of a large data set are spared.
        text, table = row.caption or "", row.file or reader.source
        suspect = fingerprint(text) in known or reader.receipts.beside(table).has(text)
        if beside or suspect or mark_of(row) or fingerprint(ledger.framed(text)) in framed:
            try:
                rows.append((row, reader.authors(row.image)))
            except ImageError:
                unreadable.add(row)
    origins = dict(zip((row for row, _ in rows), judged(rows, beside), strict=True))
    echoes = sum(origin is Origin.ECHO for origin in origins.values())
    printed = (beside and not to_score) or (2 * echoes > len(records) and _looks_printed(reader.source))
    left_out = {row for row, origin in origins.items() if origin is Origin.MODEL or (printed and origin is Origin.ECHO)}
    left_out |= {row for row, authors in rows if authors.is_framed(row.caption or "", Place.of(row, beside))}
    left_out |= {row for row in unreadable if mark_of(row) == "model"}
    return [row for row in records if row not in left_out]


def _looks_printed(source: Path) -> bool:
    if not source.is_file():
        return False
    first = decode(read_bytes(source), source).partition("\n")[0]
    return names_image(first.partition("\t")[0]) or (first.startswith('{"image": ') and '"alternatives": ' in first)


def warn_of_problems(problems: Sequence[str], source: object) -> None:
    """Report the rows of a table that could not be used."""
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("%s", problem)
    if problems:
        shown = f" (the first {_PROBLEMS_SHOWN} are shown)" if len(problems) > _PROBLEMS_SHOWN else ""
        log.warning("%s in %s%s; the other rows are used.", plural(len(problems), "problem"), source, shown)
