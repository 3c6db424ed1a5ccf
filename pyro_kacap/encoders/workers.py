"""Encoding several images side by side. Cores that share one image wait for each other after every operation."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Thread
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 4  # each takes memory


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """The results in order. The workers divide PyTorch's threads among them, and stay only a few items ahead."""
    threads = torch.get_num_threads()
    workers = min(_MOST_WORKERS, threads, len(items))
    if workers <= 1 or not torch.backends.openmp.is_available():
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(round(threads / workers), threads))
    try:
        waiting = (pool.submit(work, item) for item in items)
        ahead = deque(islice(waiting, 2 * workers))
        while ahead:
            ahead.extend(islice(waiting, 1))
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _use_threads(own: int, usual: int) -> None:
    """With OpenMP the number is a thread's own, but the last one set is also what new threads begin with."""
    torch.get_num_threads()  # or this thread would take that number at its first operation
    torch.set_num_threads(own)
    restoring = Thread(target=torch.set_num_threads, args=(usual,))
    restoring.start()
    restoring.join()
