"""Timing."""

import time
from collections.abc import Callable, Iterator
from statistics import median

Rows = Iterator[list[str]]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(rounds: int, *works: Callable[[], object]) -> list[float]:
    """The median time of each. They take turns, so that a busy spell of the machine falls on all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def against(taken: float, ours: float) -> str:
    return f"{taken:.2f} s, {taken / ours:.2f}× kacap's"
