"""A field's learning curve, and what it says about teaching more.

Learning the field again from half its lesson would take minutes. So two quick stand-ins are scored on each taught
image with that image left out, once with the whole lesson and once with half of it.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.text.english import is_content_word

Item = TypeVar("Item")

_FEWEST_IMAGES, _FEWEST_CAPTIONS, _HALVES = 12, 10, 8
_RIDGE, _LIKELIEST = 0.5, 3
_WORTH_IT = 0.03  # gained by the last doubling


class Curve(NamedTuple):
    """A score from 0 to 1, with half of the examples and with all."""

    half: float
    whole: float

    @property
    def gain(self) -> float:
        return self.whole - self.half


def advice(name: str, lesson: Lesson) -> str:
    """Keywords teach facts in a fraction of a caption's time, so captions are advised only for their wording."""
    facts, wording = facts_curve(lesson), wording_curve(lesson)
    if wording is None:
        have = f"{name} has {len(lesson.written)}"
        return (
            f"Teach whole captions next: it takes about {2 * _FEWEST_CAPTIONS} to learn a field's wording, and {have}."
        )
    if facts is None:
        return f"Teach more images next, by keywords or captions: {name} has too few to tell what it can learn."
    grew = (
        f"From half of its lesson to all of it, the words that {name} gets right went from {facts.half:.0%} to "
        f"{facts.whole:.0%}, and the phrasing that it knows from {wording.half:.0%} to {wording.whole:.0%}."
    )
    if (gain := max(facts.gain, wording.gain)) < _WORTH_IT:
        if gain + math.sqrt(facts.whole * (1 - facts.whole) / (_LIKELIEST * len(lesson.said))) < _WORTH_IT:
            return f"More teaching of the same kind is unlikely to help much. {grew}"
        return f"It is not yet clear whether more teaching will help; keywords are the quickest way to see. {grew}"
    if wording.gain > 2 * max(facts.gain, _WORTH_IT / 2):
        return f"More teaching is likely to help, and whole captions more than keywords. {grew}"
    return f"More teaching is likely to help, and keywords nearly as much as captions, in less time. {grew}"


def facts_curve(lesson: Lesson) -> Curve | None:
    """The share of an image's likeliest words that the person used, by a ridge regression on the pooled features.

    Words that are said of most images do not count, and nor do images with keywords alone, unless most are such.
    """
    rows, counts = list(lesson.said), Counter(word for words in lesson.said.values() for word in words)
    words = [word for word in map(str.lower, lesson.words) if 2 * counts[word] <= len(rows)]
    if len(rows) < _FEWEST_IMAGES or len(words) < _LIKELIEST:
        return None
    said = torch.tensor([[word in own for word in words] for own in lesson.said.values()]).double()
    images = lesson.images[rows].double()
    return _curve(range(len(rows)), lambda some: _words_right(images[some], said[some]))


def wording_curve(lesson: Lesson) -> Curve | None:
    """The share of a caption's pairs of neighbours that another caption has. Every content word stands for any."""
    if len(lesson.written) < _FEWEST_CAPTIONS:
        return None
    return _curve(lesson.written, _phrasing_known)


def _curve(items: Sequence[Item], score: Callable[[list[Item]], float]) -> Curve:
    rng = random.Random(0)
    halves = (score(rng.sample(items, len(items) // 2)) for _ in range(_HALVES))
    return Curve(fmean(halves), score([*items]))


def _words_right(images: Tensor, said: Tensor) -> float:
    centred, mean = images - images.mean(0), said.mean(0)
    axes, spreads, _ = torch.linalg.svd(centred, full_matrices=False)
    kept = spreads.square() / (spreads.square() + _RIDGE * centred.square().sum(1).mean() + 1e-9)
    fitted, own_share = mean + axes * kept @ (axes.T @ (said - mean)), axes.square() @ kept + 1 / len(images)
    left_out = (fitted - own_share[:, None] * said) / (1 - own_share[:, None]).clamp_min(1e-9)
    return float(said.gather(1, left_out.topk(_LIKELIEST).indices).mean())


def _phrasing_known(captions: list[list[str]]) -> float:
    pairs = [set(pairwise(["", *("…" if is_content_word(t) else t for t in tokens), ""])) for tokens in captions]
    counts = Counter(pair for own in pairs for pair in own)
    return fmean(fmean(counts[pair] > 1 for pair in own) for own in pairs)
