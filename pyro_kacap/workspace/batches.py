"""Captions for a stream of files, a few at a time, taken from the workspace where it has them."""

import logging
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from pyro_kacap.errors import KacapError, WorkspaceError
from pyro_kacap.results import Caption
from pyro_kacap.workspace import caption_tables
from pyro_kacap.workspace.caption_tables import Job, Options
from pyro_kacap.workspace.entries import Version
from pyro_kacap.workspace.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)

CHUNK = 32
Item = TypeVar("Item")


def chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def _has_uncertainty(caption: Caption) -> bool:
    return not any(math.isnan(word.uncertainty) for word in caption.words)


class BatchCaptioner:
    """Captions by the version that is current now. Its model is loaded only if a caption is missing."""

    def __init__(
        self,
        store: Store,
        device: str,
        *,
        keep: bool,
        remember: bool = False,
        uncertainty: bool = False,
        loaded: "tuple[Version, Captioner] | None" = None,
    ) -> None:
        self._store, self._device, self._keep, self._remember = store, device, keep, remember
        self.version, self._loaded = loaded[0] if loaded else store.usable(), loaded[1] if loaded else None
        self._uncertainty, self.reused = uncertainty, 0

    @cached_property
    def _captioner(self) -> "Captioner":
        return self._loaded or self._store.load(self.version, self._device)

    def caption(self, jobs: list[tuple[Job, str]]) -> list[Caption | KacapError]:
        """Each job comes with its image's digest."""
        with self._store.reading() as db:
            kept = [caption_tables.kept_caption(db, digest, self.version.number, job) for job, digest in jobs]
        if self._uncertainty:
            kept = [caption if caption and _has_uncertainty(caption) else None for caption in kept]
        self.reused += sum(caption is not None for caption in kept)
        missing: dict[Options, list[int]] = {}
        for i, (job, _) in enumerate(jobs):
            if kept[i] is None:
                missing.setdefault(job.options, []).append(i)
        new: dict[int, Caption | KacapError] = {}
        for options, members in missing.items():
            results = self._captioner.caption_many(
                [(jobs[i][0].path, jobs[i][0].keywords) for i in members],
                keep_order=options.keep_order,
                beam=options.beam,
                exclude=options.style.exclude,
                prefix=options.style.prefix,
                max_words=options.style.max_words,
                uncertainty=self._uncertainty,
            )
            new.update(zip(members, results, strict=True))
        outcomes = [caption or new[i] for i, caption in enumerate(kept)]
        good = [(*jobs[i], caption, i in new) for i, caption in enumerate(outcomes) if isinstance(caption, Caption)]
        if self._keep and good and (new or self._remember):
            self._save(good)
        return outcomes

    def _save(self, done: list[tuple[Job, str, Caption, bool]]) -> None:
        try:
            with self._store.writing() as db:
                for job, digest, caption, is_new in done:
                    if is_new:
                        caption_tables.keep_caption(db, digest, self.version.number, job, caption)
                    if self._remember:
                        caption_tables.remember_job(db, digest, job)
        except (WorkspaceError, OSError) as error:
            log.warning("Captions are not being kept, so a rerun will write them again: %s", error)
            self._keep = False
