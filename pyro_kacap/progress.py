"""Progress bars on a terminal, which a program can also listen to."""

from collections.abc import Callable
from contextvars import ContextVar

from tqdm import tqdm

# Called with a bar's description, the work done and the total, whether or not the bar is shown.
listener: ContextVar[Callable[[str, int, int], object] | None] = ContextVar("listener", default=None)


class Bar(tqdm):
    def __init__(self, description: str, total: int, shown: bool) -> None:
        super().__init__(desc=description, total=total, leave=False, disable=None if shown else True, smoothing=0.05)
        self._description, self.done = description, 0

    def update(self, n: int = 1) -> None:
        super().update(n)
        self.done += n
        if listen := listener.get():
            listen(self._description, self.done, self.total)
