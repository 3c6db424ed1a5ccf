"""Writing a batch's captions, in this process or in several under torchrun.

The first process alone reads the folder, and writes to the workspace and the files. It hands each process a chunk as
it would have captioned that chunk itself, since an image's companions can change how its numbers are rounded.
"""

import logging
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from pyro_kacap.errors import ImageError, KacapError, WorkspaceError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.results import Caption, Word
from pyro_kacap.text.known import Column
from pyro_kacap.workspace.results import Version
from pyro_kacap.workspace.storage import kept_captions
from pyro_kacap.workspace.storage.database import now
from pyro_kacap.workspace.storage.kept_captions import Item, Job, Known, chunks, last_facts
from pyro_kacap.workspace.storage.ledger import note_generated
from pyro_kacap.workspace.storage.model_folders import read_metadata
from pyro_kacap.workspace.storage.paths import absolute
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)

Results = dict[Job, Caption | KacapError]


class Share(NamedTuple):
    """What the first process asks of another."""

    jobs: list[Job]
    file_digests: list[str | None]
    uncertainty: bool
    catalogue: Sequence[Known] = ()


@dataclass
class BatchCaptioner:
    """One version's captions, taken from the workspace where it has them."""

    store: Store
    version: Version
    device: str
    keep: bool = True
    remember: bool = False  # how each file was asked for, so that an export asks in the same way
    uncertainty: bool = False
    captioner: "Captioner | None" = None  # loaded only if a caption is missing
    reuse: bool = True
    reused: int = 0
    group: ProcessGroup = ALONE
    catalogue: Sequence[Known] = ()  # the facts of all its rows; by default, those that batches were last given

    def caption(self, jobs: list[Job]) -> list[Caption | KacapError]:
        [(_, results)] = self.caption_chunks([(None, jobs)])
        return results

    def caption_chunks(
        self, work: Iterable[tuple[Item, list[Job]]]
    ) -> Iterator[tuple[Item, list[Caption | KacapError]]]:
        """Each item with its jobs' results, in order. Where a job's field is not there, the image decides."""
        for turn in chunks(work, self.group.size):
            asked = [[self._as_possible(job) for job in jobs] for _, jobs in turn]
            with self.store.reading() as db:
                kept = {job: caption for job in chain(*asked) if self.reuse and (caption := self._kept(db, job))}
            self.reused += sum(job in kept for job in chain(*asked))
            written = self._write([[job for job in jobs if job not in kept] for jobs in asked])
            results = kept | written
            new = {job: result for job, result in written.items() if isinstance(result, Caption)}
            remembered = [job for job in chain(*asked) if self.remember and isinstance(results[job], Caption)]
            if self.keep and (new or remembered):
                self._save(new, remembered)
            for (item, _), jobs in zip(turn, asked, strict=True):
                yield item, [results[job] for job in jobs]

    def write_share(self, share: Share) -> Results:
        """For the first process. Another machine may have another file under the same name."""
        results: Results = {}
        self.catalogue = share.catalogue
        for job, digest in zip(share.jobs, share.file_digests, strict=True):
            if _file_digest(job) != digest:
                remedy = "give every machine the same files under the same paths"
                results[job] = ImageError(f"{job.path} is missing or differs for process {self.group.rank}; {remedy}.")
        return results | self._write_here([job for job in share.jobs if job not in results], share.uncertainty)

    def _write(self, parts: list[list[Job]]) -> Results:
        """A part for each process."""
        ours, *theirs = parts + [[]] * (self.group.size - len(parts))
        if not any(theirs):
            return self._write_here(ours, self.uncertainty)
        self.group.from_leader(
            [None, *(Share(jobs, [*map(_file_digest, jobs)], self.uncertainty, self.catalogue) for jobs in theirs)]
        )
        written = self.group.gather(self._write_here(ours, self.uncertainty))
        return {job: result for part in written for job, result in part.items()}

    def _write_here(self, jobs: list[Job], uncertainty: bool) -> Results:
        results: Results = {}
        for options, name in dict.fromkeys((job.options, job.field) for job in jobs):
            self.captioner = self.captioner or self.store.load(self.version, self.device)
            alike = [job for job in jobs if (job.options, job.field) == (options, name)]
            captions = self.captioner.caption_many(
                [(job.path, job.keywords, self.as_facts(job.facts)) for job in alike],
                keep_order=options.keep_order,
                beam=options.beam,
                uncertainty=uncertainty,
                field=name,
                **options.style.given(),
            )
            results.update(zip(alike, captions, strict=True))
        return results

    def as_facts(self, facts: Known) -> dict[Any, str]:
        """Each column knows its values in the other rows."""
        return {self._columns.get(name) or Column(name, ()): value for name, value in facts if self._reads_text}

    @cached_property
    def _columns(self) -> dict[str, Column]:
        values = defaultdict[str, list[str]](list)
        for name, value in chain.from_iterable(self.catalogue or last_facts(self.store)):
            values[name].append(value)
        return {name: Column(name, own) for name, own in values.items()}

    def _as_possible(self, job: Job) -> Job:
        """It may have been asked of another version."""
        if (job.facts or job.options.style.instruction) and not self._reads_text:
            job = replace(job, facts=(), options=replace(job.options, style=replace(job.options.style, instruction="")))
        return replace(job, field=None) if job.field and job.field not in self._fields else job

    @cached_property
    def _reads_text(self) -> bool:
        return self.store.reads_text(self.version)

    @cached_property
    def _fields(self) -> set[str]:
        return {each.name for each in (self.captioner.fields if self.captioner else self.store.fields(self.version))}

    def _kept(self, db: sqlite3.Connection, job: Job) -> Caption | None:
        if (stored := kept_captions.kept(db, self.version.number, job.digest, job.key)) is None:
            return None
        found: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        words = found["words"] = tuple(Word(*word) for word in found["words"])
        return None if self.uncertainty and any(math.isnan(word.uncertainty) for word in words) else Caption(**found)

    def _save(self, new: dict[Job, Caption], asked: list[Job]) -> None:
        try:
            with self.store.writing() as db:
                for job, caption in new.items():
                    result = {**asdict(caption), "words": [astuple(word) for word in caption.words]}
                    kept_captions.keep(db, self.version.number, job.digest, job.key, result)
                    note_generated(db, job.digest, caption.text)
                rows = [(os.fsencode(absolute(job.path)), job.digest, job.request(), now()) for job in asked]
                db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
        except (WorkspaceError, OSError) as error:
            log.warning("Captions are not being kept, so a rerun will write them again: %s", error)
            self.keep = False


def _file_digest(job: Job) -> str | None:
    from pyro_kacap.data import image_digest

    try:
        return image_digest(job.path)
    except ImageError:
        return None


@contextmanager
def leading(store: Store, group: ProcessGroup) -> Iterator[None]:
    """After a failure the others may be at any point, so they are not told; torchrun ends them."""
    _agree(store, group)
    try:
        yield
    except GeneratorExit:
        group.from_leader(None)
        raise
    group.from_leader(None)


def follow(store: Store, group: ProcessGroup, device: str) -> None:
    """Write captions for the first process until it has no more to ask."""
    _agree(store, group)
    captioner = BatchCaptioner(store, store.usable(), device, group=group)
    while (shares := group.from_leader(None)) is not None:
        group.gather(captioner.write_share(shares[group.rank]))


def _agree(store: Store, group: ProcessGroup) -> None:
    if group.size > 1:
        group.agree(read_metadata(store.model_folder(store.usable())).checksum, "current model")
        group.agree(os.environ.get("KACAP_PRECISION", ""), "KACAP_PRECISION")
