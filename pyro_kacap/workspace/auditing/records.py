"""An audit as it is stored: the captions that it is about, and the verdicts so far. It holds no caption's text."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from pyro_kacap.data.rewriting import Original
from pyro_kacap.errors import DataError, WorkspaceError
from pyro_kacap.workspace.storage.database import explaining_full_disk
from pyro_kacap.workspace.storage.kept_captions import SEARCH_REVISION, Job
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.store import Store

FORMAT_VERSION = 1


@dataclass
class Drawn:
    """With no ``text``, the image or its request had changed by the time that it was drawn, and it does not count."""

    text: str | None = None  # the caption's fingerprint
    confidence: float = 0.0
    usable: bool | None = None

    @property
    def waits(self) -> bool:
        return self.text is not None and self.usable is None


Sample = dict[int, Drawn]  # by the image's place among the audit's


def mark_of(job: Job) -> str:
    """With the version, it decides the caption."""
    return fingerprint(f"{job.digest} {job.key}")[:16]


@dataclass(frozen=True)
class Record:
    """What is fixed when an audit begins."""

    file: Path = field(repr=False)
    version: int
    search: int
    paths: list[str]
    images: list[tuple[str, str]] = field(repr=False)  # each one's path and ``mark_of``
    seed: str

    @classmethod
    def begin(cls, store: Store, version: int, paths: list[str], jobs: list[Job]) -> "Record":
        images = [(str(job.path), mark_of(job)) for job in jobs]
        with store.writing():  # creates the workspace, and keeps another process from taking the number
            number = 1 + max((int(file.stem) for file in _files(store)), default=0)
            # The images of an earlier sample may have been taught since, so each audit draws others.
            seed = fingerprint(json.dumps([number, version, images]))[:6]
            record = cls(store.folder / "audits" / f"{number}.json", version, SEARCH_REVISION, paths, images, seed)
            _write(record.file, {name: value for name, value in vars(record).items() if name != "file"})
        return record

    def describes(self, version: int) -> bool:
        return (self.version, self.search) == (version, SEARCH_REVISION)

    def draws(self) -> Iterator[int]:
        """With replacement, so that they are independent. They end once every image has come up."""
        rng, seen = random.Random(self.seed), set[int]()
        while len(seen) < len(self.images):
            seen.add(place := int(rng.random() * len(self.images)))  # Python keeps only this method's stream for good
            yield place

    def order(self) -> Iterator[int]:
        """Each image at its first draw."""
        seen = set[int]()
        for place in self.draws():
            if place not in seen:
                seen.add(place)
                yield place

    def sample(self) -> Sample:
        if not (file := self.file.with_suffix(".verdicts")).exists():
            return {}
        with _reading(file) as stored:
            return {int(place): Drawn(**drawn) for place, drawn in stored["sample"].items()}

    @contextmanager
    def changing(self) -> Iterator[Sample]:
        with FileLock(self.file.with_suffix(".lock")):
            yield (sample := self.sample())
            _write(self.file.with_suffix(".verdicts"), {"sample": {p: asdict(each) for p, each in sample.items()}})

    def counted(self, sample: Sample) -> tuple[list[int], bool]:
        """The draws before the first that has no verdict, and whether there is none such and so each counts once.

        If later verdicts counted, a reviewer could leave out the hard cases.
        """
        places = list[int]()
        for place in self.draws():
            if place not in sample or sample[place].waits:
                return places, False
            places += [place] * (sample[place].text is not None)
        return [*dict.fromkeys(places)], True

    def threshold(self, sample: Sample, rate: float) -> float | None:
        from pyro_kacap.evaluation import bounds  # which loads SciPy, and most exports need none

        if not 0 < rate <= 1:
            raise DataError(f"A rate is a share above 0 and up to 1, as 0.9 for 90%, and not {rate}.")
        places, complete = self.counted(sample)
        return bounds.threshold_for(rate, [(sample[p].confidence, bool(sample[p].usable)) for p in places], complete)


def newest_first(store: Store) -> Iterator[Record]:
    for file in sorted(_files(store), key=lambda file: int(file.stem), reverse=True):
        with _reading(file) as stored:
            record = Record(file, images=[(path, mark) for path, mark in stored.pop("images")], **stored)
        yield record


def thresholds(store: Store, rate: float) -> dict[str, float]:
    """By ``mark_of`` each caption that an audit of the current version covers: the confidence that it needs."""
    version, found, current = store.usable().number, dict[str, float](), dict[tuple[str, ...], Record]()
    for record in newest_first(store):
        if record.describes(version):
            current.setdefault(tuple(record.paths), record)
    if not current:
        raise WorkspaceError(f"The captions of version {version} have not been audited; run `kacap audit PATH`.")
    for record in reversed(current.values()):
        if (threshold := record.threshold(record.sample(), rate)) is not None:
            found |= {mark: threshold for _, mark in record.images}
    if not found:
        raise WorkspaceError(
            f"No audit shows that {100 * rate:g}% of the captions are usable, at any confidence; "
            "judge more with `kacap audit PATH`, or ask for a lower rate."
        )
    return found


def _files(store: Store) -> list[Path]:
    return [file for file in store.folder.glob("audits/*.json") if file.stem.isdecimal()]


@contextmanager
def _reading(file: Path) -> Iterator[dict[str, Any]]:
    try:
        if (stored := json.loads(file.read_bytes())).pop("format") > FORMAT_VERSION:
            raise WorkspaceError(f"{file} is in a newer format than this kacap reads; upgrade kacap.")
        yield stored
    except (ValueError, TypeError, KeyError, AttributeError):
        raise WorkspaceError(f"{file} is damaged; restore it from a backup, or move it away.") from None


def _write(file: Path, values: dict[str, Any]) -> None:
    with explaining_full_disk(file.parent.parent), Original(file).rewriting() as stream:
        stream.write(json.dumps({"format": FORMAT_VERSION, **values}).encode())
