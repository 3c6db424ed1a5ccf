"""Drawing an audit's sample, taking its verdicts, and saying what they show."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pyro_kacap.data import find_images
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import DataError, ImageError, KacapError, WorkspaceError
from pyro_kacap.evaluation import bounds
from pyro_kacap.progress import Bar
from pyro_kacap.results import Caption
from pyro_kacap.workspace import captioning
from pyro_kacap.workspace.auditing import records, tables
from pyro_kacap.workspace.auditing.records import Drawn, Record, mark_of
from pyro_kacap.workspace.authors import provenance
from pyro_kacap.workspace.authors.authorship import Authorship
from pyro_kacap.workspace.authors.provenance import Provenance
from pyro_kacap.workspace.authors.receipts import Receipts
from pyro_kacap.workspace.captioning.batches import BatchCaptioner
from pyro_kacap.workspace.results import AuditItem, AuditResult, plural
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.kept_captions import CHUNK, Job
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)


class Audit:
    """Of the captions that an export of some paths would take from the model. Get one from ``Workspace.audit``.

    Every verdict is stored at once, and only the images that are drawn are captioned.
    """

    def __init__(
        self, store: Store, paths: Sequence[Path], ignore: Sequence[str], restart: bool, device: str, progress: bool
    ) -> None:
        self._store, self._progress, self._receipts, self._nearby = store, progress, Receipts(), Neighbourhood()
        self.failures: list[str] = []  # of the files that could not be read or captioned
        captioning.require_images(paths := sorted({*map(absolute, paths)}), ignore)
        version, named = store.usable(), [*map(str, paths), *(f"without {pattern}" for pattern in sorted(ignore))]
        earlier = [] if restart else [record for record in records.newest_first(store) if record.paths == named]
        if found := next((r for r in earlier if r.describes(version.number)), earlier[0] if earlier else None):
            self._record = found
            self._note_new_images(paths, ignore)
        else:
            self._record = Record.begin(store, version.number, named, self._models_jobs(paths, ignore))
        self._captioner = BatchCaptioner(store, store.usable(), device)

    @property
    def outdated(self) -> bool:
        """Another version is current now, or kacap itself writes otherwise than it did."""
        return not self._record.describes(self._store.usable().number)

    def draw(self, count: int = 1) -> list[AuditItem]:
        """The next captions that have no verdict, and fewer only when none is left."""
        if self.outdated or not self._record.describes(self._captioner.version.number):
            raise WorkspaceError(
                f"This audit is outdated: it is of the captions that version {self._record.version} wrote. "
                "Begin another with `kacap audit --restart`."
            )
        sample, items = self._record.sample(), list[AuditItem]()
        places = (place for place in self._record.order() if place not in sample or sample[place].waits)
        with Bar("Captioning the sample", count, self._progress and count > CHUNK) as bar:
            while chunk := [*islice(places, min(CHUNK, count - len(items)))]:
                items += (new := self._captioned(chunk))
                bar.update(len(new))
        return items

    def judge(self, item: AuditItem, usable: bool | None) -> None:
        """Say whether the caption can be used as it stands. ``None`` takes a verdict back."""
        with self._record.changing() as sample:
            if (drawn := sample.get(item.number)) is None or drawn.text != _fingerprint(item.caption.text):
                raise WorkspaceError(f"The caption of {item.path} was not drawn for this audit; take one from `draw`.")
            drawn.usable = usable

    def write_sample(self, table: str | Path, count: int = 100) -> int:
        """Write the next captions to a new .csv or .xlsx file, with a column for verdicts. Returns their number."""
        tables.require_new(table := Path(table))
        if not (items := self.draw(count)):
            raise DataError("Every caption has a verdict, so there is no sample to write.")
        tables.write(table, {self._label(item.number): item for item in items})
        return len(items)

    def read_verdicts(self, table: str | Path) -> int:
        """Take the verdicts from such a file: all, or none if one cannot be read. Returns their number."""
        verdicts, edited = dict[int, bool](), 0
        with self._record.changing() as sample:
            places = {self._label(place): place for place, drawn in sample.items() if drawn.text}
            for where, label, caption, usable in tables.read(Path(table)):
                if (place := places.get(label)) is None:
                    raise DataError(f"{where}: this is not from the audit of these paths; name those that it is for.")
                if usable and caption is not None and _fingerprint(caption) != sample[place].text:
                    usable, edited = False, edited + 1
                if verdicts.setdefault(place, usable) != usable:
                    raise DataError(f"{where}: an earlier row gives this caption the other verdict; remove one.")
                sample[place].usable = usable
        if edited:
            log.warning("Counted %s as not usable, since the text in the table was edited.", plural(edited, "caption"))
        return len(verdicts)

    def result(self, rate: float = 0.9) -> AuditResult:
        """What the verdicts so far show, and the confidence from which at least ``rate`` of the captions are usable."""
        record, sample = self._record, self._record.sample()
        places, complete = record.counted(sample)
        usable = sum(bool(sample[place].usable) for place in places)
        exact = complete and places
        low, high = (usable / len(places),) * 2 if exact else bounds.between(usable, len(places) - usable)
        return AuditResult(
            version=record.version,
            outdated=self.outdated,
            captions=len(record.images) - sum(drawn.text is None for drawn in sample.values()),
            judged=len({*places}),
            usable=sum(bool(sample[place].usable) for place in {*places}),
            waiting=sum(drawn.usable is not None for drawn in sample.values()) - len({*places}),
            low=low,
            high=high,
            rate=rate,
            threshold=record.threshold(sample, rate),
        )

    def _captioned(self, places: Sequence[int]) -> list[AuditItem]:
        jobs = {place: job for place in places if (job := self._unchanged_job(place))}
        captions = dict(zip(jobs, self._captioner.caption([*jobs.values()]), strict=True))
        items = []
        with self._record.changing() as sample:
            for place in places:
                before = sample.get(place, Drawn())
                if isinstance(caption := captions.get(place), Caption):
                    drawn = Drawn(_fingerprint(caption.text), caption.confidence)
                    sample[place] = replace(drawn, usable=before.usable) if drawn.text == before.text else drawn
                    items.append(AuditItem(place, jobs[place].path, caption))
                elif before.usable is None:  # if it was seen it counts, or mending bad ones would raise the bound
                    sample[place] = replace(before, usable=False) if before.text else before
                if isinstance(caption, KacapError):
                    self._fail(caption, jobs[place].path)
        return items

    def _unchanged_job(self, place: int) -> Job | None:
        path, mark = self._record.images[place]
        if not Path(path).parent.is_dir():  # a drive may be unplugged, and its images must not all be written off
            raise ImageError(f"{Path(path).parent} is missing; bring it back, or begin again with --restart.")
        if Path(path).exists() and (found := self._looked_up(Path(path))) and mark_of(found.job) == mark:
            return found.job
        log.warning("%s or its keywords have changed since this audit began, so it cannot be judged.", path)
        return None

    def _models_jobs(self, paths: Sequence[Path], ignore: Sequence[str]) -> list[Job]:
        with captioning.image_bar(paths, ignore, self._progress) as files:
            jobs = [found.job for found in map(self._looked_up, files) if found and found.source == "model"]
        if not jobs:
            raise DataError("None of these images needs the model's caption, so there is nothing to audit.")
        return [*{mark_of(job): job for job in jobs}.values()]  # copies of an image have one caption

    def _note_new_images(self, paths: Sequence[Path], ignore: Sequence[str]) -> None:
        known, marks = ({*column} for column in zip(*self._record.images, strict=True))
        others = filter(None, (self._looked_up(file) for file in find_images(paths, ignore) if str(file) not in known))
        if new := sum(found.source == "model" and mark_of(found.job) not in marks for found in others):
            log.warning("This audit does not cover %s added since it began; --restart does.", plural(new, "image"))

    def _looked_up(self, file: Path) -> Provenance | None:
        try:
            digest = identify(self._store, file)
            with self._store.reading() as db:
                authors = Authorship(db, file, digest, self._receipts)
                return provenance.look_up(db, authors, self._nearby, lambda _: True)
        except ImageError as error:
            self._fail(error, file)
            return None

    def _fail(self, error: KacapError, file: Path) -> None:
        self.failures.append(str(error) if str(file) in str(error) else f"{file}: {error}")
        log.error("Error: %s", self.failures[-1])

    def _label(self, place: int) -> str:
        return f"s{self._record.seed}_{place}"  # which no spreadsheet takes for a number or a date


def _fingerprint(text: str) -> str:
    return fingerprint(text)[:16]
