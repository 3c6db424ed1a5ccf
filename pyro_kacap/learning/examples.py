"""MC³'s training tuples: (image, keywords, caption), with the keywords drawn afresh each time."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from pyro_kacap.models import Batch, Prompt
from pyro_kacap.models.batch import pad_keywords, pad_rows
from pyro_kacap.posterior import Posterior
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import is_word, token_key, tokenize
from pyro_kacap.text.vocabulary import END, SPECIAL_NAMES, STRANGER

MOST_KEYWORDS = 5
FREQUENCY_THRESHOLD = 0.1  # the paper's: a word in more of the captions than this is not informative
_COMMON_WORD_ODDS = 0.5  # people type "dog" all the same, so such a word is drawn half as often instead of never
_PHRASE_SHARE = 0.15
_ORDERED_SHARE = 0.3

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Example:
    image: int  # its place among the features
    words: tuple[int, ...]
    keywords: tuple[tuple[int, ...], ...] = ()  # a person's; without them some are drawn from the caption
    weights: tuple[float, ...] | None = None  # λ for each word and for <end>; None for a person's caption

    @classmethod
    def of(cls, image: int, tokens: Sequence[str], keywords: Sequence[str], vocabulary: Vocabulary) -> "Example":
        given = tuple(tuple(map(vocabulary.id, tokenize(keyword))) for keyword in keywords)
        return cls(image, tuple(map(vocabulary.id, tokens)), given)


class TupleMaker:
    """Turns examples into batches. ``unaided`` is the share of captions that are shown with no keywords."""

    def __init__(self, posterior: Posterior, corpus: Sequence[Example], unaided: float) -> None:
        vocabulary, meaning_width = posterior.vocabulary, posterior.network.architecture.meaning_width
        self._size, self._unaided, self._no_strangers = len(vocabulary), unaided, torch.zeros(0, meaning_width)
        self._counts = Counter(chain.from_iterable(set(example.words) for example in corpus))
        self._common = FREQUENCY_THRESHOLD * len(corpus)
        keys = list(enumerate(map(token_key, vocabulary.words), len(SPECIAL_NAMES)))
        self._content = {i for i, key in keys if is_content_word(key)}
        self._words = {i for i, key in keys if is_word(key)}

    def batch(
        self, examples: Sequence[Example], features: Tensor, total: int, rng: random.Random, field: int = 0
    ) -> Batch:
        keywords, ordered, actions, weights, topics = [], [], [], [], []
        for example in examples:
            spans, topic = self._keywords(example, rng)
            topics.append(topic)
            ordered.append(rng.random() < _ORDERED_SHARE)
            if ordered[-1]:
                spans.sort()
            keywords.append([self._disguised(example.words[start:end], rng) for start, end in spans])
            steps = self._steps(example, spans)
            actions.append([action for action, _ in steps])
            weights.append([weight for _, weight in steps])
        prompt = Prompt(features, pad_keywords(keywords), self._no_strangers, torch.tensor(ordered), field)
        return Batch(prompt, pad_rows(actions, END), pad_rows(weights, 0.0), pad_rows(topics, 0), total)

    def _keywords(self, example: Example, rng: random.Random) -> tuple[list[Span], list[int]]:
        """The keywords that the decoder is given, in random order, and the words that the keyword head learns."""
        spans = self._given_spans(example) or self._drawn_spans(example.words, rng)
        spans = rng.sample(spans, min(len(spans), MOST_KEYWORDS))
        topic = [word for start, end in spans for word in example.words[start:end] if word in self._content]
        # A model's own completions always go without: their keywords become ordinary words to predict.
        return [] if rng.random() < self._unaided or example.weights is not None else spans, topic

    def _steps(self, example: Example, spans: list[Span]) -> list[tuple[int, float]]:
        words = (*example.words, END)
        pops = {start: (k, end) for k, (start, end) in enumerate(spans)}
        steps, i = [], 0
        while i < len(words):
            weight = 1.0 if example.weights is None else example.weights[i]
            if i in pops:
                steps.append((self._size + pops[i][0], weight))
                i = pops[i][1]
            else:
                # A word too rare for the vocabulary is read but not predicted, so none is ever written.
                steps.append((words[i], 0.0 if words[i] == STRANGER else weight))
                i += 1
        return steps

    def _given_spans(self, example: Example) -> list[Span]:
        spans: list[Span] = []
        for keyword in sorted(example.keywords, key=len, reverse=True):
            places = ((i, i + len(keyword)) for i in range(len(example.words)))
            found = (span for span in places if example.words[span[0] : span[1]] == keyword and _is_free(span, spans))
            if STRANGER not in keyword and (first := next(found, None)):
                spans.append(first)
        return spans

    def _drawn_spans(self, words: tuple[int, ...], rng: random.Random) -> list[Span]:
        # A keyword stands where its word first does: decoding never writes a pending keyword as an ordinary word.
        firsts = [i for i, word in enumerate(words) if word in self._content and words.index(word) == i]
        firsts.sort(key=lambda i: rng.expovariate(_COMMON_WORD_ODDS if self._counts[words[i]] > self._common else 1))
        spans: list[Span] = []
        for last in firsts[: rng.randint(1, MOST_KEYWORDS)]:
            start = max(0, last - rng.choice((1, 1, 2, 3))) if rng.random() < _PHRASE_SHARE else last
            if not self._words.issuperset(words[start:last]):
                start = last
            if _is_free((start, last + 1), spans):
                spans.append((start, last + 1))
        return spans

    def _disguised(self, words: tuple[int, ...], rng: random.Random) -> list[int]:
        """Pass some words off as never seen, rare ones most often, so that the model learns to place strangers."""
        return [
            word + self._size * (word in self._content and rng.random() < 0.1 + 8 / (16 + self._counts[word]))
            for word in words
        ]


def _is_free(span: Span, taken: list[Span]) -> bool:
    return all(span[1] <= start or end <= span[0] for start, end in taken)


def shuffled_batches(examples: Sequence[Example], size: int, rng: random.Random) -> list[list[Example]]:
    """One epoch. Captions of like length go together, within pools of a few batches, to save padding."""
    order = rng.sample(list(examples), len(examples))
    batches = []
    for start in range(0, len(order), 6 * size):
        pool = sorted(order[start : start + 6 * size], key=lambda example: len(example.words))
        count = -(-len(pool) // size)
        batches += [pool[len(pool) * i // count : len(pool) * (i + 1) // count] for i in range(count)]
    rng.shuffle(batches)
    return batches
