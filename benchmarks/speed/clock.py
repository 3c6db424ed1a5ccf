"""Timing, and the rate that this CPU could reach."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

Rows = Iterator[list[str]]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(rounds: int, *works: Callable[[], object]) -> list[float]:
    """The median time of each. They take turns, so that a busy spell of the machine falls on all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def multiply_rate() -> float:
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / in_turns(15, partial(torch.mm, matrix, matrix))[0]


def operations(work: Callable[[], object]) -> int:
    """The floating-point operations in its matrix products."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def stage(time_taken: float, work_done: float, count: int = 1) -> str:
    return f"{time_taken / count * 1000:.1f} ms, {work_done / time_taken / multiply_rate():.0%} of the matrix rate"
