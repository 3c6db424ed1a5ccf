"""Progress bars on a terminal, which a program can also listen to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

Listener = Callable[[str, int, int], object]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def on_progress(listener: Listener) -> Iterator[None]:
    """Within this block, call ``listener`` with each bar's description, work done and total, even if none is shown."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Bar(tqdm):
    def __init__(self, description: str, total: int, shown: bool) -> None:
        super().__init__(desc=description, total=total, leave=False, disable=None if shown else True, smoothing=0.05)
        self._description, self.done = description, 0

    def update(self, n: int = 1) -> None:
        super().update(n)
        self.done += n
        if listen := _listener.get():
            listen(self._description, self.done, self.total)
