"""What runs beside the requests: a thread that keeps up with typing, one that works ahead, and the long tasks."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

from pyro_kacap import Captioner, Gallery, KacapError, Workspace
from pyro_kacap.web.tasks import Tasks

Result = TypeVar("Result")
_QUIET_SECONDS = 0.4  # after a keystroke


class Backend:
    def __init__(self, workspace: Workspace, folder: Path, device: str, field: str | None = None) -> None:
        self.workspace, self.device = workspace, device
        self.gallery = Gallery(workspace, folder, field=field, device=device)
        spare_threads = max(1, torch.get_num_threads() - 1)
        self.tasks = Tasks(workspace.folder, device, spare_threads)
        self.problem: str | None = None  # what stops the indexing
        # One caption is too small to share between cores, and sharing is very slow while other work has one of them.
        self._typing = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(1,))
        self._indexing = threading.Thread(target=self._index, args=(spare_threads,), daemon=True)
        self._last_typed, self._stopping = 0.0, threading.Event()

    def start(self) -> None:
        self._indexing.start()

    def stop(self) -> None:
        self.tasks.stop()
        self._stopping.set()
        self._indexing.join(30)
        self._typing.shutdown(cancel_futures=True)

    def field_in(self, model: Captioner) -> str | None:
        """The page's field, once the model has it. Until then the image decides."""
        return next((field.name for field in model.fields if field.name == self.gallery.field), None)

    def run_first(self, work: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Run what a person is waiting for. Indexing pauses for it."""
        self._last_typed = time.monotonic()
        return self._typing.submit(work, *arguments, **options).result()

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
        return self.tasks.running() or time.monotonic() - self._last_typed < _QUIET_SECONDS


def _use_threads(count: int) -> None:
    """For the calling thread."""
    torch.get_num_threads()  # torch sets a new thread up on first use, which would undo the next line
    torch.set_num_threads(count)
