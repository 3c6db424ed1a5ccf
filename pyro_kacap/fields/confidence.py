"""The chance that a caption is usable as it stands, from what can be seen without a reference."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.fields.spread import Spread
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import is_word, token_keys

_RECITED_FROM = 0.5  # the share of content words in common with a taught caption at which recitation begins
_LEARNED_FROM = 0.4  # a held-out score
_FOCUS = 6.0  # the few nearest images have most of the weight


class Signals(NamedTuple):
    """Of one caption; or the weights of a logistic regression on them, from ``benchmarks/confidence.py``."""

    constant: float
    surprise: float  # the mean negative log-probability of the model's own choices, with the costs of doubtful facts
    match: float  # SigLIP's cosine between the caption and the image
    taught: float  # 1 in a taught field
    strangeness: float  # from 0 to 1; above one half the image is unfamiliar
    recited: float  # from 0 to 1: it repeats a caption that was taught for unlike images alone
    agreement: float  # from 0 to 1: it shares its phrases with the captions of like images
    unlearned: float  # from 0 to 1: the field's held-out captions were poor, and like images do not bear this one out

    def chance(self, weights: "Signals") -> float:
        logit = sum(value * weight for value, weight in zip(self, weights, strict=True))
        return 0.0 if math.isnan(logit) else (1 + math.tanh(logit / 2)) / 2


PRETRAINED = Signals(-0.51, -1.04, 17.43, 0.45, -0.9, -1.68, 0.68, -7.74)
SMALL = Signals(2.77, -4.01, 0.0, -0.14, -0.67, -3.39, 0.0, 0.0)  # the match would double their time


def recited(text: str, pooled: Tensor, lesson: Lesson, spread: Spread | None) -> float:
    """How much of a taught caption it repeats, times how unlike the images with such captions this one is."""
    words = _content(text)
    shares = [len(words & theirs) / max(1, len(words | theirs)) for theirs in lesson.contents]
    if (most := max(shares, default=0.0)) <= _RECITED_FROM:
        return 0.0
    sources = lesson.images[[share > _RECITED_FROM for share in shares]]
    return (most - _RECITED_FROM) / (1 - _RECITED_FROM) * (spread.strangeness(pooled, sources) if spread else 1.0)


def agreement(text: str, pooled: Tensor, lesson: Lesson) -> float:
    """The F-score of its phrases against the taught captions, in which the nearest images count most."""
    ours, weights = _phrases(text), (-_FOCUS * (1.005 - lesson.cosines(pooled)).log()).softmax(-1)
    scores = (2 * len(ours & theirs) / max(1, len(ours) + len(theirs)) for theirs in _taught_phrases(lesson))
    return sum(weight * score for weight, score in zip(weights.tolist(), scores, strict=True))


def unlearned(text: str, pooled: Tensor, identities: Sequence[str], field: TaughtField, agrees: float) -> float:
    """Where every caption is one of a kind, the model recites fluently, and only the update's check shows it."""
    lesson = field.lesson
    row = lesson.row_of(pooled, identities)
    by_a_person = row is not None and not lesson.weak[row] and lesson.contents[row] == _content(text)
    if field.held_out_score is None or by_a_person:
        return 0.0
    return max(0.0, 1 - field.held_out_score / _LEARNED_FROM) * (1 - agrees)


def _phrases(text: str) -> frozenset[tuple[str, ...]]:
    keys = list(filter(is_word, token_keys(text.lower())))
    runs = (tuple(keys[i : i + n]) for n in (1, 2, 3) for i in range(len(keys) - n + 1))
    return frozenset(run for run in runs if any(map(is_content_word, run)))


@lru_cache(maxsize=8)
def _taught_phrases(lesson: Lesson) -> list[frozenset[tuple[str, ...]]]:
    return [*map(_phrases, lesson.captions)]


def _content(text: str) -> frozenset[str]:
    return frozenset(filter(is_content_word, token_keys(text.lower())))
