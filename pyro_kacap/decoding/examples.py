"""What a decoder learns from: images' features with text, and keywords that are drawn afresh each time."""

import random
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.fields.identity import UNKNOWN
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import is_word, token_key, tokenize

MOST_KEYWORDS = 5
ORDERED_SHARE = 0.3
FREQUENCY_THRESHOLD = 0.1  # the paper's: a word in more of the captions than this is not informative
_COMMON_WORD_ODDS = 0.5  # people type "dog" all the same, so such a word is drawn half as often instead of never
_PHRASE_SHARE = 0.15

Span = tuple[int, int]


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    features: np.ndarray  # (image tokens, feature width); a view of the cache, so it stays on disk until it is read
    tokens: Sequence[str]  # the caption's; empty if a person gave keywords alone
    keywords: tuple[str, ...] = ()  # a person's; without them some are drawn from the caption
    weights: tuple[float, ...] | None = None  # λ for each token and for the end; None for a person's caption
    identity: str = UNKNOWN  # of a taught image

    @property
    def has_image(self) -> bool:
        """What stands in for a missing one has no pooled feature."""
        return bool(self.features[0].any())

    @property
    def typed(self) -> list[str]:
        return [token for keyword in self.keywords for token in tokenize(keyword)]

    @property
    def content(self) -> set[str]:
        """The keys of its content words."""
        return set(filter(is_content_word, map(token_key, [*self.tokens, *self.typed])))


def features_of(examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.stack([example.features for example in examples])).float()


def pooled_of(examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.stack([example.features[0] for example in examples])).float()


def identities_in(examples: Iterable[Example]) -> list[str]:
    return [example.identity for example in examples]


class KeywordSampler:
    """Chooses the keywords that a caption is shown with. Words that are not ``known`` are never among them."""

    def __init__(self, corpus: Sequence[Example], unaided: float, known: Container[str] | None = None) -> None:
        self._unaided, self._known, self._common = unaided, known, FREQUENCY_THRESHOLD * len(corpus)
        self.counts = Counter(chain.from_iterable(set(map(token_key, example.tokens)) for example in corpus))

    def __call__(self, example: Example, rng: random.Random) -> tuple[list[Span], list[str]]:
        """The keywords that the decoder is given, in random order, and the words that a keyword head learns."""
        keys = self._keys(example.tokens)
        spans = self._given(keys, example.keywords) or self._drawn(keys, rng)
        spans = rng.sample(spans, min(len(spans), MOST_KEYWORDS))
        topics = [key for start, end in spans for key in keys[start:end] if is_content_word(key)]
        # A person's keywords are true of the image, also where their caption does not have them.
        for key in self._keys(example.typed):
            if key not in keys and is_content_word(key):
                topics.insert(rng.randint(0, len(topics)), key)
        # A model's own completions always go without: their keywords become ordinary words to predict.
        return [] if rng.random() < self._unaided or example.weights is not None else spans, topics

    def _keys(self, tokens: Sequence[str]) -> list[str]:
        """An unknown word becomes a blank, which is no word."""
        return [token_key(token) if self._known is None or token in self._known else " " for token in tokens]

    def _given(self, keys: list[str], keywords: Sequence[str]) -> list[Span]:
        known = (self._keys(tokenize(keyword)) for keyword in keywords)
        wanted = sorted((keyword for keyword in known if " " not in keyword), key=len, reverse=True)
        return [span for span in spans_of(keys, wanted) if span]

    def _drawn(self, keys: list[str], rng: random.Random) -> list[Span]:
        # A keyword stands where its word first does: decoding never writes a pending keyword as an ordinary word.
        firsts = [i for i, key in enumerate(keys) if is_content_word(key) and keys.index(key) == i]
        firsts.sort(key=lambda i: rng.expovariate(_COMMON_WORD_ODDS if self.counts[keys[i]] > self._common else 1))
        spans: list[Span] = []
        for last in firsts[: rng.randint(1, MOST_KEYWORDS)]:
            start = max(0, last - rng.choice((1, 1, 2, 3))) if rng.random() < _PHRASE_SHARE else last
            if not all(map(is_word, keys[start:last])):
                start = last
            if _is_free((start, last + 1), spans):
                spans.append((start, last + 1))
        return spans


def spans_of(keys: list[str], keywords: Sequence[list[str]]) -> list[Span | None]:
    """Where each keyword first stands among ``keys``, if anywhere. None overlap, and longer keywords choose first."""
    spans: list[Span | None] = [None] * len(keywords)
    for k, keyword in sorted(enumerate(keywords), key=lambda entry: -len(entry[1])):
        places, taken = ((i, i + len(keyword)) for i in range(len(keys))), [span for span in spans if span]
        spans[k] = next((span for span in places if keys[span[0] : span[1]] == keyword and _is_free(span, taken)), None)
    return spans


def _is_free(span: Span, taken: list[Span]) -> bool:
    return all(span[1] <= start or end <= span[0] for start, end in taken)


def shuffled_batches(examples: Sequence[Example], size: int, rng: random.Random) -> list[list[Example]]:
    """One epoch. Captions of like length go together, within pools of a few batches, to save padding."""
    order = rng.sample(list(examples), len(examples))
    batches = []
    for start in range(0, len(order), 6 * size):
        pool = sorted(order[start : start + 6 * size], key=lambda example: len(example.tokens))
        count = -(-len(pool) // size)
        batches += [pool[len(pool) * i // count : len(pool) * (i + 1) // count] for i in range(count)]
    rng.shuffle(batches)
    return batches
