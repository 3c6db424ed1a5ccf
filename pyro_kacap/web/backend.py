"""What runs beside the requests: a thread that keeps up with typing, two that work ahead, and the long tasks."""

import asyncio
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import torch
from fastapi import Depends, Request

from pyro_kacap import Audit, AuditItem, Captioner, Gallery, KacapError, Workspace, stop_when
from pyro_kacap.web.schemas import EditOutcome
from pyro_kacap.web.tasks import Tasks

Result = TypeVar("Result")
BEAM = 4  # whatever the decoder's own default, the page needs alternatives
_QUIET_SECONDS = 0.4  # after a keystroke


class Backend:
    def __init__(self, workspace: Workspace, folder: Path, device: str, field: str | None = None) -> None:
        self.workspace, self.device, self.run = workspace, device, uuid.uuid4().hex
        self.gallery = Gallery(workspace, folder, field=field, device=device)
        self.gallery.field = field or self.gallery.kept_field
        self.place = uuid.uuid5(uuid.NAMESPACE_URL, f"{self.gallery.folder.as_uri()} {workspace.folder.as_uri()}").hex
        spare_threads = max(1, torch.get_num_threads() - 1)
        self.tasks = Tasks(workspace, self.gallery.folder, device, spare_threads)
        # By version, since an old model has to be loaded to list them.
        self.learned_fields = lru_cache(1)(lambda _: {field.name: field for field in workspace.fields()})
        # By the gallery's edition, so that an idle page reads no feedback.
        self.waiting = lru_cache(1)(lambda _: (workspace.status().pending, sorted(workspace.unlearned_fields())))
        self.made: dict[str, EditOutcome] = {}  # by each edit's token, for when its reply is lost
        self.audit: Audit | None = None
        self.drawn: dict[int, AuditItem] = {}
        self.problem: str | None = None  # what stops the indexing
        # One caption is too small to share between cores, and sharing is very slow while other work has one of them.
        self._typing = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(1,))
        self._ahead = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(spare_threads,))
        self._last_ahead: Future[object] | None = None
        self._indexing = threading.Thread(target=self._index, args=(spare_threads,), daemon=True)
        self._waiting, self._last_typed, self._stopping = 0, 0.0, threading.Event()

    def start(self) -> None:
        self._indexing.start()

    def stop(self) -> None:
        self.tasks.stop()
        self._stopping.set()
        self._indexing.join(30)
        for executor in (self._typing, self._ahead):
            executor.shutdown(cancel_futures=True)

    def field_in(self, model: Captioner) -> str | None:
        """The page's field, once the model has it. Until then the image decides."""
        return chosen if (chosen := self.gallery.field) in [field.name for field in model.fields] else None

    async def run_first(self, work: Callable[[], Result], hang_up: Callable[[], Awaitable[object]]) -> Result:
        """Run what a person is waiting for, unless ``hang_up`` returns before it is done. Indexing pauses for it."""

        def while_wanted() -> Result:
            with stop_when(hung_up.done):
                return work()

        hung_up = asyncio.ensure_future(hang_up())
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._typing.submit(while_wanted))
        finally:
            hung_up.cancel()
            self._waiting, self._last_typed = self._waiting - 1, time.monotonic()

    def encode_ahead(self, image_id: str) -> None:
        """A failure shows when the image is opened."""
        self._last_ahead = self._ahead.submit(self.gallery.encode, image_id)

    def _index(self, threads: int) -> None:
        _use_threads(threads)
        while not self._stopping.is_set():
            try:
                for _ in self.gallery.index():
                    while self._should_pause() and not self._stopping.wait(0.1):
                        pass
                    if self._stopping.is_set():
                        return
                self.problem = None
            except (KacapError, OSError) as error:
                self.problem = str(error)
            self._stopping.wait(10 if self.problem else 1)

    def _should_pause(self) -> bool:
        typing = self._waiting > 0 or time.monotonic() - self._last_typed < _QUIET_SECONDS
        return typing or self.tasks.running() or not (self._last_ahead is None or self._last_ahead.done())


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


BackendDep = Annotated[Backend, Depends(_backend)]


async def _run_first(backend: BackendDep, request: Request) -> Callable[[Callable[[], Any]], Awaitable[Any]]:
    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    return partial(backend.run_first, hang_up=hang_up)


RunFirst = Annotated[Callable[[Callable[[], Any]], Awaitable[Any]], Depends(_run_first)]


def _use_threads(count: int) -> None:
    """For the calling thread."""
    torch.get_num_threads()  # torch sets a new thread up on first use, which would undo the next line
    torch.set_num_threads(count)
