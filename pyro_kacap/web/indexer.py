"""Work ahead of the person: reading every file, then encoding and captioning each image."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain, islice

from pyro_kacap.errors import KacapError
from pyro_kacap.learning.ordering import POOL, doubt
from pyro_kacap.web.collection import Collection, Entry
from pyro_kacap.web.models import Models, use_threads
from pyro_kacap.workspace import feedback, provenance
from pyro_kacap.workspace.kept_captions import BatchCaptioner, chunks
from pyro_kacap.workspace.provenance import Provenance, SidecarNames
from pyro_kacap.workspace.store import Store

_QUIET_SECONDS = 0.4  # after a keystroke
_CHUNK_SECONDS = 0.5  # what one piece of background work should take


def _is_behind(entry: Entry, version: int) -> bool:
    return entry.version != version and not entry.problem


class Indexer:
    def __init__(self, store: Store, collection: Collection, models: Models, busy: Callable[[], bool]) -> None:
        self._store, self._collection, self._models, self._busy = store, collection, models, busy
        self._names, self._stopping = SidecarNames(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.read_count = 0
        self.problem: str | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(30)

    def read(self, entries: Sequence[Entry]) -> dict[Entry, Provenance]:
        """Bring what the files and the workspace say of these images up to date. It needs no model."""
        places, found = {}, {}
        for entry in entries:
            try:
                places[entry] = entry.path, self._collection.digest(entry), self._names.of(entry.path)
            except KacapError as error:
                entry.problem, entry.digest = str(error), None
        with self._store.reading() as db:
            for entry, place in places.items():
                found[entry] = provenance.look_up(db, *place)
        for entry, description in found.items():
            sidecar = description.sidecar
            entry.beside = sidecar.text if not sidecar.ours and self._collection.is_inside(sidecar.path) else None
            entry.beside_wins = entry.beside is not None and description.caption == entry.beside
        return found

    def _run(self) -> None:
        use_threads(self._models.spare_threads)
        while not self._stopping.is_set():
            try:
                unread = self._collection.entries[self.read_count :]
                if unread:  # the first suggestions should not wait for a huge folder to be read
                    self._caption(self._collection.shuffled[:8])
                for chunk in chunks(unread):
                    if not self._wait_for_quiet():
                        return
                    self.read(chunk)
                    self.read_count += len(chunk)
                self._caption(self._collection.shuffled)
                self.problem = None
                self._stopping.wait(1)
            except (KacapError, OSError) as error:
                self.problem = str(error)
                self._stopping.wait(10)

    def _caption(self, entries: list[Entry]) -> None:
        """Returns early when another version becomes current."""
        version, model = self._models.current()
        taught = feedback.by_digest(self._store)
        pool = {*self._collection.shuffled[:POOL], *(entry for entry in entries if entry.digest in taught)}
        waiting = [entry for entry in entries if _is_behind(entry, version.number)]
        waiting.sort(key=lambda entry: entry.digest not in taught)
        for entry in waiting:
            entry.automatic = None  # another version's caption would look as if nothing had been learned
        captioner = BatchCaptioner(self._store, version, self._models.device, uncertainty=True, captioner=model)
        queue, size = iter(waiting), 1
        while self._wait_for_quiet() and self._models.current()[0].number == version.number:
            upcoming = (entry for entry in chain(self._collection.on_view, queue) if _is_behind(entry, version.number))
            if not (chunk := list(dict.fromkeys(islice(upcoming, size)))):
                return
            began, found = time.monotonic(), self.read(chunk)
            results = captioner.caption([description.job for description in found.values()])
            for (entry, description), result in zip(found.items(), results, strict=True):
                if isinstance(result, KacapError):
                    entry.problem = str(result)
                    continue
                entry.automatic, entry.doubt, entry.unfamiliar = result.text, doubt(result), result.unfamiliar
                entry.pooled = model.features(entry.path, description.job.digest)[0].clone() if entry in pool else None
                entry.version = version.number
            size = max(1, min(64, 2 * size, int(size * _CHUNK_SECONDS / (time.monotonic() - began + 1e-3))))

    def _wait_for_quiet(self) -> bool:
        """False when it is time to stop."""
        while self._busy() or time.monotonic() - self._models.last_used < _QUIET_SECONDS:
            if self._stopping.wait(0.1):
                break
        return not self._stopping.is_set()
