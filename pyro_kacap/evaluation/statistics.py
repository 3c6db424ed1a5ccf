"""Bootstrap intervals and a paired test. Both treat the images as independent."""

from collections.abc import Iterator

import numpy as np

from pyro_kacap.evaluation.metrics import Measurement
from pyro_kacap.results import Difference, Score

RESAMPLES, _AT_ONCE = 2_000, 100


def summarise(measurement: Measurement) -> dict[str, Score]:
    """Each score with its 95% percentile interval."""
    return {
        name: Score(metric.score(), *_interval(metric.formula(_resampled_sums(metric.counts))))
        for name, metric in measurement.metrics.items()
    }


def compare(first: Measurement, second: Measurement) -> dict[str, Difference]:
    """``first`` minus ``second`` on the same images.

    The p-value is two-sided, by approximate randomisation: how often swapping the two captions of random images gives
    a difference as large.
    """
    differences = {}
    for name, ours in first.metrics.items():
        theirs, formula = second.metrics[name], ours.formula
        observed = ours.score() - theirs.score()
        resampled = formula(_resampled_sums(ours.counts)) - formula(_resampled_sums(theirs.counts))
        moved = np.concatenate([swaps @ (theirs.counts - ours.counts) for swaps in _swaps(len(ours.counts))])
        by_chance = formula(ours.counts.sum(0) + moved) - formula(theirs.counts.sum(0) - moved)
        as_large = int((np.abs(by_chance) >= abs(observed) - 1e-12).sum())
        differences[name] = Difference(observed, *_interval(resampled), (as_large + 1) / (RESAMPLES + 1))
    return differences


def _resampled_sums(counts: np.ndarray) -> np.ndarray:
    """The seed is fixed, so two systems are resampled alike."""
    rng, images = np.random.default_rng(0), len(counts)
    draws = (rng.multinomial(images, np.full(images, 1 / images), _AT_ONCE) for _ in range(RESAMPLES // _AT_ONCE))
    return np.concatenate([times @ counts for times in draws])


def _swaps(images: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return (rng.integers(0, 2, (_AT_ONCE, images)) for _ in range(RESAMPLES // _AT_ONCE))


def _interval(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
