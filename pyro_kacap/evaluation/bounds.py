"""Bounds on the share of captions that are usable, from verdicts on independent random draws.

They hold after every verdict at once, so a reviewer may stop whenever the bound looks good. For each share that might
be the true one, the likelihood ratio of a mixture of the higher shares against it is a supermartingale. By Ville's
inequality it ever reaches 1 / error with a chance of at most that error (Howard et al., 2021, "Time-uniform,
nonparametric, nonasymptotic confidence sequences").
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from math import inf, log

from scipy.special import betainc, betaln

ERROR = 0.05
THRESHOLDS = tuple(tenths / 10 for tenths in range(1, 10))
_CONCENTRATION = 25  # of the mixture, which is then tightest at about 200 verdicts

Verdicts = Sequence[tuple[float, bool]]  # a caption's confidence, and whether it is usable


def between(usable: int, unusable: int) -> tuple[float, float]:
    return at_least(usable, unusable, ERROR / 2), round(1 - at_least(unusable, usable, ERROR / 2), 3)


@lru_cache(maxsize=2**16)
def at_least(usable: int, unusable: int, error: float) -> float:
    """In thousandths. The ratio falls as the share rises, so the last share that is ruled out is found by bisection."""
    return bisect_left(range(1, 1000), True, key=lambda n: _log_ratio(n / 1000, usable, unusable) < -log(error)) / 1000


def threshold_for(rate: float, verdicts: Verdicts, complete: bool = False) -> float | None:
    """The lowest confidence from which at least ``rate`` are usable. If all were judged, nothing is in doubt.

    Half of the error goes to the threshold 0, so that it agrees with ``between``. The others share the rest.
    """
    for threshold in (0.0, *THRESHOLDS):
        passing = [usable for confidence, usable in verdicts if confidence >= threshold]
        usable, error = sum(passing), ERROR / 2 / (len(THRESHOLDS) if threshold else 1)
        if passing and (usable / len(passing) if complete else at_least(usable, len(passing) - usable, error)) >= rate:
            return threshold
    return None


def _log_ratio(share: float, usable: int, unusable: int) -> float:
    def log_mass_above(a: float, b: float) -> float:
        return betaln(a, b) + log(tail) if (tail := betainc(b, a, 1 - share)) else -inf

    a, b = _CONCENTRATION * share, _CONCENTRATION * (1 - share)
    mixture = log_mass_above(a + usable, b + unusable) - log_mass_above(a, b)
    return mixture - usable * log(share) - unusable * log(1 - share)
