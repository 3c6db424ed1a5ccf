"""The stage at which each word of a caption is inserted (Fei et al., Eq. 8 and Algorithm 1)."""

from collections.abc import Collection, Sequence
from itertools import pairwise


def heaviest_apart(weights: Sequence[float]) -> list[int]:
    """The places of greatest total weight, no two of them neighbours. One whose weight is 0 is never taken."""
    best = [0.0, 0.0]  # best[i + 2] is the greatest total among the places up to i
    for weight in weights:
        best.append(max(best[-1], best[-2] + weight))
    taken, i = [], len(weights) - 1
    while i >= 0:
        if best[i + 2] > best[i + 1]:
            taken.append(i)
            i -= 1
        i -= 1
    return taken[::-1]


def insertion_stages(weights: Sequence[float], given: Collection[int] = ()) -> list[int]:
    """Delete the heaviest words, round after round, and play that backwards. ``given`` words have stage 0.

    The weights must be above 0, or a round might delete nothing.
    """
    left, rounds = list(range(len(weights))), list[list[int]]()
    while deleted := [left[i] for i in heaviest_apart([0.0 if place in given else weights[place] for place in left])]:
        rounds.append(deleted)
        left = sorted(set(left).difference(deleted))
    stages = [0] * len(weights)
    for stage, places in enumerate(reversed(rounds), 1):
        for place in places:
            stages[place] = stage
    return stages


def without_waiting(stages: Sequence[int]) -> list[int]:
    """Insert each word as soon as its two neighbours of that time are there. Then "none" means that a slot is done."""
    earliest = list(stages)
    edges = [-1, *(place for place, stage in enumerate(stages) if stage == 0), len(stages)]
    gaps = [(left + 1, right, 1) for left, right in pairwise(edges)]
    while gaps:
        start, end, stage = gaps.pop()
        if start < end:
            first = min(range(start, end), key=stages.__getitem__)
            earliest[first] = stage
            gaps += [(start, first, stage + 1), (first + 1, end, stage + 1)]
    return earliest
