"""Who wrote a text that stands in a file. Every reader, writer and learner asks here.

A text is a person's, unless kacap can show that the model wrote exactly that text for that image. It shows so by this
workspace's ledger, by the receipt beside the file, or by the mark in the image's metadata.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pyro_kacap.data.metadata.photo import PARTS, Metadata
from pyro_kacap.data.records import Part, Record
from pyro_kacap.errors import DataError
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace.authors.receipts import Entry, Receipts
from pyro_kacap.workspace.storage import feedback, ledger
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.paths import absolute


class Origin(Enum):
    PERSON = auto()  # kacap did not put it there
    FILE_COPY = auto()  # a person's, which kacap copied from another file. That may be gone, so this one counts
    FEEDBACK_COPY = auto()  # a person's, which kacap copied from the feedback. It follows that, also in deletion
    MODEL = auto()  # the model's, and kacap put it there
    ECHO = auto()  # the model wrote these very words for this image, but kacap did not put them there


class Place(NamedTuple):
    """Where a text stands. A "table" is one that an export made, and a "catalogue" is any other."""

    file: Path
    kind: Literal["text", "metadata", "catalogue", "table"]
    part: Part | None = None

    @classmethod
    def beside(cls, file: Path, part: Part | None = None) -> "Place":
        return cls(file, "metadata" if part else "text", part)

    @classmethod
    def of(cls, record: Record, beside: bool) -> "Place":
        file = record.file or record.image
        return cls.beside(file, record.part) if beside else cls(file, "table" if mark_of(record) else "catalogue")

    @property
    def is_the_images_own(self) -> bool:
        return self.kind in ("text", "metadata")


def mark_of(record: Record) -> str | None:
    """A catalogue may have a column called source for other ends."""
    mark = (record.source or "").lower()
    return mark if mark in ("person", "file", "model") else None


class Authorship:
    """Of the texts about one image, as the workspace is now."""

    def __init__(self, db: sqlite3.Connection, image: Path, digest: str, receipts: Receipts) -> None:
        self.image, self.digest, self._receipts = image, digest, receipts
        self.feedback, self._notes = feedback.find(db, digest), ledger.notes(db, digest)

    def origin(self, text: str, place: Place, mark: str | None = None) -> Origin:
        """``mark`` is whose the file says it is. Metadata vouches for that with a hash; a table's cell does not."""
        taught = self.feedback is not None and fingerprint(self.feedback.caption or "") == fingerprint(text)
        if self.was_found(text, place):
            return Origin.PERSON
        if self._noted(self._phrase("copied from a file", text, place)):
            return Origin.FILE_COPY
        if self._noted(self._phrase("copied from feedback", text, place)):
            # A person may have accepted the model's caption, and taken that back.
            return Origin.MODEL if self._noted(text, "by_model") and not taught else Origin.FEEDBACK_COPY
        if mark != "person" and (mark != "file" or place.kind == "table") and self._is_placed(text, place, mark):
            return Origin.FEEDBACK_COPY if taught else Origin.MODEL
        if older := self._origin_in_format_2(text, place, mark):
            return older
        return Origin.ECHO if not (taught or mark in ("person", "file")) and self.is_models(text) else Origin.PERSON

    def is_models(self, text: str) -> bool:
        """Wherever it stands."""
        return self._noted(text, "by_model") or fingerprint(text) in self._marked

    def is_framed(self, text: str, place: Place) -> bool:
        """A person's caption with an export's trigger or suffix, which is never to be learned."""
        return self._noted(ledger.framed(text)) or self._in_receipt(text, place) == "framed"

    def is_exported(self, text: str, file: Path) -> bool:
        """Into a text file. It is then one caption, however it looks."""
        return self._noted(text, "as_txt") or self._receipts.beside(file).has(text)

    def was_written(self, file: Path) -> bool:
        """Whether an export wrote for this image to that very file, so that another text there is an edit."""
        anywhere = file.suffix == ".txt" and any(row["beside"] for row in self._notes.values())  # as format 1 noted it
        return anywhere or self._noted(f"written to {absolute(file)}")

    def was_exported_to(self, table: Path) -> bool:
        """By any workspace."""
        return self.was_written(table) or self._receipts.beside(table).has_table(table)

    def was_found(self, text: str, place: Place) -> bool:
        """Whether it was read there as a person's own."""
        return self._noted(self._phrase("found", text, place))

    def knows_row(self, table: Path, mark: str) -> bool:
        """Whether it is known what an export gave this image, so that another caption under that mark is an edit."""
        if mark == "file":
            return bool(self._notes)
        entry = Entry.of("", self.image, self.digest, "table")
        return self._receipts.beside(table).has_row(entry) or any(row["by_model"] for row in self._notes.values())

    def is_copied_keyword(self, keyword: str, place: Place) -> bool:
        return self._noted(self._phrase("keyword from feedback", keyword, place._replace(part=None)))

    def is_exported_row(self, caption: str | None, keywords: str | None, source: str | None) -> bool:
        """Whether no cell of it was edited."""
        return self._noted(_row_phrase(caption, keywords, source))

    def note_row(self, db: sqlite3.Connection, caption: str, keywords: str, source: str) -> None:
        self._note(db, _row_phrase(caption, keywords, source))

    def note_found(self, db: sqlite3.Connection, text: str, place: Place) -> None:
        self._note(db, self._phrase("found", text, place), ledger.of_a_person(text))

    def note_keywords(self, db: sqlite3.Connection, keywords: list[str], place: Place) -> None:
        """Those that an export adds to the file. The feedback's are to follow it."""
        taught = (keyword for keyword in keywords if self.feedback and keyword in self.feedback.keywords)
        self._note(db, *(self._phrase("keyword from feedback", each, place._replace(part=None)) for each in taught))

    def note_export(
        self, db: sqlite3.Connection, text: str, place: Place, origin: Origin, framed: bool = False
    ) -> list[Entry]:
        """Before the text is written. Returns what the receipt beside the file must say."""
        by_model = origin is Origin.MODEL
        if by_model or place.is_the_images_own:
            ledger.note(db, self.digest, text, by_model=by_model, as_txt=place.is_the_images_own)
        self._note(db, f"written to {absolute(place.file)}", *[ledger.framed(text)] * (framed and not by_model))
        entry = Entry.of(text, self.image, self.digest, place.kind)
        if by_model:
            self._note(db, *[f"in a catalogue: {text}"] * (place.kind == "catalogue"))
            return [entry, *[Entry.of_table(place.file)] * (place.kind == "table")]
        how = "copied from a file" if origin is Origin.FILE_COPY else "copied from feedback"
        self._note(db, self._phrase(how, text, place), ledger.of_a_person(text))
        if framed or self._in_receipt(text, place):
            return [entry._replace(state="framed" if framed else "reviewed")]
        return []

    def _in_receipt(self, text: str, place: Place) -> str | None:
        return self._receipts.beside(place.file).state(Entry.of(text, self.image, self.digest, place.kind))

    def _is_placed(self, text: str, place: Place, mark: str | None) -> bool:
        if mark == "model" and place.kind == "metadata":
            return True
        if state := self._in_receipt(text, place):
            return state == "model"
        if not self._noted(text, "by_model"):
            return False
        if place.is_the_images_own:
            return self._noted(text, "as_txt")
        return mark == "model" or self._noted(f"in a catalogue: {text}")

    def _origin_in_format_2(self, text: str, place: Place, mark: str | None) -> Origin | None:
        """Earlier releases noted that they had copied a person's text, but not from where."""
        written_here = mark or place.kind == "text" or self.was_written(place.file)
        own = place.is_the_images_own and self._noted(text, "as_txt") and written_here
        copied = own or (place.kind == "catalogue" and self._noted(f"in a catalogue: {text}"))
        if not copied or self._noted(ledger.of_a_person(text)):
            return None
        return Origin.FEEDBACK_COPY if self.feedback and self.feedback.caption == text else Origin.FILE_COPY

    @cached_property
    def _marked(self) -> set[str]:
        """Other programs copy a description into files of their own, and leave its mark behind."""
        found = set()
        sidecars = (self.image.with_name(f"{stem}.xmp") for stem in (self.image.name, self.image.stem))
        for file in (self.image, *filter(Path.is_file, sidecars)):
            with suppress(DataError):
                metadata = Metadata(file)
                found |= {fingerprint(t.text) for part in PARTS for t in metadata.held(part) if t.source == "model"}
        return found

    def _phrase(self, what: str, text: str, place: Place) -> str:
        """It names the kind of place and not its path, so that it holds when the folder is moved or copied."""
        where: list[object] = [place.kind, place.part]
        if place.is_the_images_own:
            file, image = absolute(place.file), absolute(self.image)
            where += ["inside" if file == image else file.suffix.lower(), file.parent == image.parent]
        return f"{what} {where}: {text}"

    def _noted(self, phrase: str, flag: str | None = None) -> bool:
        return (row := self._notes.get(fingerprint(phrase))) is not None and (flag is None or bool(row[flag]))

    def _note(self, db: sqlite3.Connection, *phrases: str) -> None:
        for phrase in phrases:
            ledger.note(db, self.digest, phrase)


def judged(rows: Sequence[tuple[Record, Authorship]], beside: bool) -> list[Origin]:
    """Of the captions of a source that is to be learned from.

    A table's mark stays when its caption is edited. So the mark decides, unless the table is known to be one whose
    captions kacap has a record of: by its path, or because some of those captions are still in it.
    """
    places = [Place.of(row, beside) for row, _ in rows]
    origins = [
        authors.origin(row.caption, place, mark_of(row)) if row.caption else Origin.PERSON
        for (row, authors), place in zip(rows, places, strict=True)
    ]
    known = {
        place.file
        for (_, authors), place, origin in zip(rows, places, origins, strict=True)
        if origin not in (Origin.PERSON, Origin.ECHO) or authors.was_exported_to(place.file)
    }
    for i, ((row, authors), place) in enumerate(zip(rows, places, strict=True)):
        mark = mark_of(row) if place.kind == "table" and row.caption else None
        if mark in ("model", "file") and origins[i] in (Origin.PERSON, Origin.ECHO):
            edited = place.file in known and authors.knows_row(place.file, mark)
            if not edited or authors.is_exported_row(row.caption, row.keywords, mark):
                origins[i] = Origin.MODEL if mark == "model" else Origin.FILE_COPY
    return origins


def _row_phrase(caption: str | None, keywords: str | None, source: str | None) -> str:
    return f"{source} | {', '.join(parse_keywords(keywords))} | {caption}"
