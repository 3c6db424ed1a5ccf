"""An audit's bounds, against exact probabilities."""

import numpy as np
import pytest

from pyro_kacap.evaluation import bounds


@pytest.mark.parametrize("share", [0.5, 0.8735, 0.97])
def test_the_bound_holds_after_every_verdict_at_once(share):
    never_wrong = np.ones(1)  # the chance of each count of usable captions, with no wrong bound on the way there
    for judged in range(1, 61):
        never_wrong = np.convolve(never_wrong, [1 - share, share])
        found = (bounds.between(usable, judged - usable) for usable in range(judged + 1))
        never_wrong *= [low <= share <= high for low, high in found]
    assert 0.95 <= never_wrong.sum() < 0.9999


def test_the_bound_begins_wide_and_closes_in_on_the_share():
    assert bounds.between(0, 0) == (0, 1)
    found = [bounds.between(9 * tens, tens) for tens in (1, 10, 100, 10_000)]
    lows, highs = zip(*found, strict=True)
    assert list(lows) == sorted(lows)
    assert list(highs) == sorted(highs, reverse=True)
    assert 0.89 < lows[-1] < 0.9 < highs[-1] < 0.91


def test_the_threshold_is_the_lowest_that_the_verdicts_bear_out():
    verdicts = [(0.65, True)] * 200 + [(0.35, True), (0.35, False)] * 50
    assert [bounds.threshold_for(rate, verdicts) for rate in (0.7, 0.9, 0.99)] == [0, 0.4, None]
    assert bounds.threshold_for(0.9, verdicts[:20]) is None
    assert bounds.threshold_for(0.9, verdicts[:20], complete=True) == 0
    assert bounds.threshold_for(0.9, [(0.05, False)], complete=True) is None
