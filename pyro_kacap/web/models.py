"""The current model, and the one thread that captions for the page."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from pyro_kacap.web.live import LiveCaptioner
from pyro_kacap.workspace.results import Version
from pyro_kacap.workspace.store import Store

Result = TypeVar("Result")


def use_threads(count: int) -> None:
    """For the calling thread."""
    torch.get_num_threads()  # torch sets a new thread up on first use, which would undo the next line
    torch.set_num_threads(count)


class Models:
    def __init__(self, store: Store, device: str) -> None:
        self._store, self.device, self._lock = store, device, threading.Lock()
        self._loaded: tuple[Version, LiveCaptioner] | None = None
        self.spare_threads = max(1, torch.get_num_threads() - 1)
        # One caption is too small to share between cores, and sharing is very slow while other work has one of them.
        self._typing = ThreadPoolExecutor(1, initializer=use_threads, initargs=(1,))
        self.last_used = 0.0
        self.current()

    def current(self) -> tuple[Version, LiveCaptioner]:
        """Follows the workspace, so that an update or a rollback from the command line shows too."""
        with self._lock:
            version = self._store.usable()
            if self._loaded is None or self._loaded[0].number != version.number:
                self._loaded = version, self.load(version)
            return version, self._loaded[1]

    def load(self, version: Version) -> LiveCaptioner:
        return LiveCaptioner.load(self._store.model_folder(version), device=self.device)

    def promptly(self, work: Callable[..., Result], *arguments: Any) -> Result:
        self.last_used = time.monotonic()
        return self._typing.submit(work, *arguments).result()

    def close(self) -> None:
        self._typing.shutdown(cancel_futures=True)
