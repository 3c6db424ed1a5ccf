"""Judging an update by feedback that it has not seen."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from pyro_kacap.decoding import Example, Posterior, Request
from pyro_kacap.decoding.examples import features_of
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_keys

FEWEST_TO_HOLD_OUT, FEWEST_TO_CROSS_VALIDATE = 20, 4
_SHARE, _MOST = 0.16, 60
_LOW_AGREEMENT = 0.2


def held_out_count(examples: int) -> int:
    return 0 if examples < FEWEST_TO_HOLD_OUT else min(_MOST, max(5, round(_SHARE * examples)))


def scores(posterior: Posterior, examples: Sequence[Example], field: int | None) -> list[float]:
    """How well each automatic caption agrees with the person, from 0 to 1.

    That is the F-score of its content words against their caption, or its recall of their keywords. The likelihood
    would not do: it peaks long before the captions are at their best, and it needs a caption.
    """
    requests = [Request(features_of([example])[0], field=field) for example in examples]
    results = []
    for example, (best, *_) in zip(examples, posterior.complete(requests, beam=2), strict=True):
        written, wanted = set(filter(is_content_word, token_keys(best.text))), example.content
        out_of = (len(written) + len(wanted)) / 2 if example.tokens else len(wanted)
        results.append(len(written & wanted) / max(1, out_of))
    return results


def measure_name(examples: Sequence[Example]) -> str:
    names = {"word F-score" if example.tokens else "keyword recall" for example in examples}
    return " and ".join(sorted(names))


def choose_stage(before: Sequence[float], stages: Sequence[Sequence[float]]) -> int:
    """The gentlest stage if none beats the old model. Otherwise the last that is not clearly behind the best."""
    best = max(stages, key=fmean)
    if _lead(best, before) < 1:
        return 0
    return max(number for number, stage in enumerate(stages) if _lead(best, stage) < 1.5)


def only_recites(stages: Sequence[Sequence[float]]) -> bool:
    """Where each caption is one of a kind, agreement stays low, and more training teaches only to recite them."""
    return len(stages) >= 2 and max(map(fmean, stages)) < _LOW_AGREEMENT


def clearly_better(before: Sequence[float], after: Sequence[float]) -> bool:
    return _lead(after, before) > 2


def clearly_worse(before: Sequence[float], after: Sequence[float]) -> bool:
    return _lead(before, after) > 2.5


def _lead(first: Sequence[float], second: Sequence[float]) -> float:
    """By how many standard errors ``first`` beats ``second`` on the same images."""
    differences = [a - b for a, b in zip(first, second, strict=True)]
    return fmean(differences) / (stdev(differences) / math.sqrt(len(differences)) + 1e-6)
