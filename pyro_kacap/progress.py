"""Progress bars on a terminal, which a program can also listen to; and a way to stop a caption that nobody wants."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from pyro_kacap.errors import StoppedError

Listener = Callable[[str, int, int], object]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_unwanted: ContextVar[Callable[[], bool]] = ContextVar("unwanted", default=bool)
words_listener: ContextVar[Callable[[str], object] | None] = ContextVar("words_listener", default=None)


@contextmanager
def on_words(listener: Callable[[str], object]) -> Iterator[None]:
    """Within this block, call ``listener`` with a single caption's first words, as soon as they cannot change."""
    token = words_listener.set(listener)
    try:
        yield
    finally:
        words_listener.reset(token)


@contextmanager
def on_progress(listener: Listener) -> Iterator[None]:
    """Within this block, call ``listener`` with each bar's description, work done and total, even if none is shown."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def stop_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Within this block, captioning raises ``StoppedError`` at its next step once ``condition`` returns true."""
    token = _unwanted.set(condition)
    try:
        yield
    finally:
        _unwanted.reset(token)


def check_wanted() -> None:
    if _unwanted.get()():
        raise StoppedError("The caption was no longer wanted.")


class Bar(tqdm):
    def __init__(self, description: str, total: int, shown: bool) -> None:
        super().__init__(desc=description, total=total, leave=False, disable=None if shown else True, smoothing=0.05)
        self._description, self.done = description, 0

    def update(self, n: int = 1) -> None:
        super().update(n)
        self.done += n
        if listen := _listener.get():
            listen(self._description, self.done, self.total)
