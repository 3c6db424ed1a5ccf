"""One export: each image's caption, whatever the format, and the count of what became of them."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.data import load_image
from pyro_kacap.data.records import Part
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import DataError, ImageError, KacapError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.results import Caption
from pyro_kacap.text.style import Style
from pyro_kacap.workspace import captioning
from pyro_kacap.workspace.auditing import records
from pyro_kacap.workspace.authors import provenance
from pyro_kacap.workspace.authors.authorship import Authorship, Origin, Place
from pyro_kacap.workspace.authors.provenance import Provenance
from pyro_kacap.workspace.authors.receipts import Receipts
from pyro_kacap.workspace.captioning.batches import BatchCaptioner
from pyro_kacap.workspace.results import ExportReport
from pyro_kacap.workspace.storage import replaced
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.kept_captions import Job, Known, chunks
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)

MODEL_KEYWORDS = "model_keywords"  # a table's column
_SUPPORTED_FROM = 2 / 3  # a wrong keyword costs twice what a right one earns


@dataclass(frozen=True)
class Choices:
    style: Style  # whatever is set in it replaces that part of how each image was last captioned
    field: str | None  # and so does this
    min_confidence: float
    reviewed: bool
    overwrite: bool
    replace: bool  # an edited table, and a text whose image has a newer caption by a person
    remove_stale: bool
    trigger: str
    suffix: str
    ignore: tuple[str, ...]
    device: str
    progress: bool
    group: ProcessGroup = ALONE
    status_column: str | None = None
    part: Part | None = None  # the one field of the metadata that is written, and so the one that is read
    audited: float | None = None  # the rate at which an audit must show the model's captions to be usable
    model_keywords: int = 0
    terms: tuple[str, ...] | None = None


class Run:
    def __init__(self, store: Store, paths: Sequence[Path], choices: Choices) -> None:
        self.store, self.paths, self.choices, self.nearby = store, paths, choices, Neighbourhood()
        self.tally, self.receipts = Counter[str](), Receipts()
        self.from_table: dict[Path, tuple[tuple[str, ...], Known]] = {}  # the keywords and facts in a table to fill
        self._statuses = Counter[str]()
        self.outdated, self.stale, self.notes, self._failures = list[Path](), list[Path](), list[str](), list[str]()
        self._thresholds = None if choices.audited is None else records.thresholds(store, choices.audited)

    def report(self, out: Path | None, embedded: bool = False) -> ExportReport:
        tally = self.tally
        counts = tally["person"], tally["file"], tally["model"], tally["kept"]
        left = tally["left_out"], tally["removed"], tally["unreviewed"], tally["keywords_only"]
        named = tuple(self.outdated), tuple(self.stale), tuple(self.notes)
        statuses = self._statuses["reviewed"], self._statuses["doubtful"]
        others = tally["replaced"], tally["unaudited"], tally["tagged"]
        return ExportReport(out, *counts, tuple(self._failures), *left, *named, embedded, *statuses, *others)

    def captioned(self, paths: Sequence[Path] | None = None) -> Iterator[list[Provenance]]:
        """The model is not asked for what a reviewed export leaves out."""
        choices = self.choices
        catalogue = [facts for _, facts in self.from_table.values() if facts]
        captioner = BatchCaptioner(
            self.store, self.store.usable(), choices.device, group=choices.group, catalogue=catalogue
        )
        with captioning.image_bar(self.paths if paths is None else paths, choices.ignore, choices.progress) as files:
            for (unreviewed, found), captions in captioner.caption_chunks(map(self._looked_up, chunks(files))):
                written = iter(captions)
                results = [(each, each.caption or next(written)) for each in found]
                for each, result in results:
                    if isinstance(result, KacapError):
                        self.fail(str(result), each.job.path)
                done = [
                    replace(each, caption=r.text, confidence=r.confidence, doubtful=r.doubtful)
                    if isinstance(r, Caption)
                    else each
                    for each, r in results
                    if not isinstance(r, KacapError)
                ]
                if unreviewed or done:
                    yield unreviewed + done

    def text(self, found: Provenance) -> str:
        return captioning.framed(found.caption or "", self.choices.trigger, self.choices.suffix)

    def model_keywords(self, image: Path) -> list[str]:
        """The well supported ones, since nobody reads them before they go out."""
        choices = self.choices
        found = self._captioner.keywords(image, choices.model_keywords, terms=choices.terms, field=choices.field)
        words = [keyword.text for keyword in found if keyword.support >= _SUPPORTED_FROM]
        self.tally["tagged"] += bool(words)
        return words

    def count(self, found: Provenance) -> None:
        """A caption that went out."""
        self.tally[found.source] += 1
        self._statuses[found.status] += 1

    def authorship(self, image: Path) -> Authorship:
        digest = identify(self.store, image)
        with self.store.reading() as db:
            return Authorship(db, image, digest, self.receipts)

    def leaves_out(self, found: Provenance) -> bool:
        """And counts it if so."""
        if self._is_unreviewed(found):
            self.tally.update(unreviewed=1, keywords_only=found.feedback is not None)
            return True
        if found.confidence is None:
            return False
        audited = 0.0 if self._thresholds is None else self._thresholds.get(records.mark_of(self._styled(found.job)))
        below = audited is None or found.confidence < max(audited, self.choices.min_confidence)
        self.tally.update(left_out=below, unaudited=audited is None)
        return below

    def may_replace(self, found: Provenance, place: Place, held: Sequence[tuple[str | None, str | None]]) -> bool:
        """Whether the caption takes the place of these texts, each with its mark. None is one that cannot be read.

        If so they are kept safe, and if not they are counted.
        """
        origins = {text: found.authors.origin(text, place, mark) if text else Origin.PERSON for text, mark in held}
        ours = {Origin.MODEL, Origin.FEEDBACK_COPY, *[Origin.FILE_COPY] * (found.source != "model")}
        theirs = {text for text, origin in origins.items() if origin not in ours}
        outdated = found.source == "person" and bool(theirs - {None, found.caption, self.text(found)})
        if theirs and not (self.choices.overwrite or (outdated and self.choices.replace)):
            self.tally["kept"] += 1
            self.outdated += [place.file] * (outdated and place.file not in self.outdated[-1:])
            return False
        for text, origin in origins.items():
            if text and text != self.text(found):
                self.keep_safe(found, text, place, origin)
            elif text and origin is Origin.PERSON:  # it must not come to look like a copy of ours
                with self.store.writing() as db:
                    found.authors.note_found(db, text, place)
        return True

    def removes(self, found: Provenance, origin: Origin, file: Path) -> bool:
        """Whether the text file of an image that is left out goes. One of kacap's that stays is named."""
        if origin in (Origin.PERSON, Origin.ECHO):
            return False
        doubted = origin is Origin.MODEL and found.confidence is not None
        if not (goes := doubted or origin is Origin.FEEDBACK_COPY or self.choices.remove_stale):
            self.stale.append(file)
        return goes

    def keep_safe(self, found: Provenance, text: str, place: Place, origin: Origin) -> None:
        """Before it is replaced. The model can write its own again, and the feedback answers for its copies."""
        if origin not in (Origin.MODEL, Origin.FEEDBACK_COPY):
            replaced.keep_text(self.store, found.job.path, place.file, place.part or "caption", text)
            self.tally["replaced"] += 1

    def note_exports(self, targets: Sequence[tuple[Provenance, Place]]) -> None:
        """Of places in one folder, before they are written, so that a kill leaves no text of ours unrecognised."""
        if not targets:
            return
        with self.store.writing() as db:
            entries = [
                entry
                for found, place in targets
                for text in [self.text(found)]
                for entry in found.authors.note_export(
                    db, text, place, found.origin, framed=text != found.caption or found.is_framed
                )
                if place.kind != "metadata" or entry.state != "model"  # metadata marks the model's text by itself
            ]
        self.receipts.add(targets[0][1].file, entries)

    def fail(self, message: str, file: Path | None = None) -> None:
        self._failures.append(message if file is None or str(file) in message else f"{file}: {message}")
        log.error("Error: %s", self._failures[-1])

    @contextmanager
    def failing_alone(self, path: Path) -> Iterator[None]:
        """The other files are still written."""
        try:
            yield
        except PermissionError:
            self.fail(f"{path} may not be written; check its permissions and its folder's, or use --out.")
        except (DataError, ImageError) as error:
            self.fail(str(error))

    @cached_property
    def root(self) -> Path:
        return captioning.root_of(self.paths)

    def mirrored(self, found: Provenance, out: Path | None) -> Path | None:
        """The image's folder, in the tree under ``out`` that mirrors the images'."""
        return out and out / absolute(found.job.path).parent.relative_to(self.root)

    @cached_property
    def _captioner(self) -> "Captioner":
        return self.store.load(self.store.usable(), self.choices.device)

    def _looked_up(self, files: list[Path]) -> tuple[tuple[list[Provenance], list[Provenance]], list[Job]]:
        """Those that a reviewed export leaves out and the others; and the jobs for the captions that are missing."""
        images, respected = list(self._identified(files)), not self.choices.overwrite
        with self.store.reading() as db:
            authors = [Authorship(db, *image, self.receipts) for image in images]
            found = [provenance.look_up(db, a, self.nearby, lambda _: respected, self.choices.part) for a in authors]
        self.notes += filter(None, (each.note for each in found))
        unreviewed, others = list(filter(self._is_unreviewed, found)), list(filterfalse(self._is_unreviewed, found))
        return (unreviewed, others), [self._styled(each.job) for each in others if each.caption is None]

    def _is_unreviewed(self, found: Provenance) -> bool:
        return self.choices.reviewed and found.source != "person"

    def _styled(self, job: Job) -> Job:
        keywords, facts = self.from_table.get(absolute(job.path), ((), ()))
        asked = replace(job, keywords=keywords or job.keywords, facts=facts or job.facts)
        return asked.styled(self.choices.style, self.choices.field)

    def _identified(self, files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        for file in files:
            try:
                digest = identify(self.store, file)
                load_image(file, 1)  # a broken image is no part of a data set, whoever captioned it
                yield file, digest
            except KacapError as error:
                self.fail(str(error))
