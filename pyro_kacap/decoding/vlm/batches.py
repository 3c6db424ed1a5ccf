"""Whole captions as the network reads them in one pass: to learn from, or to measure their uncertainty."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_kacap.decoding.examples import Example, KeywordSampler, features_of, pooled_of
from pyro_kacap.decoding.vlm.neighbours import Neighbours, TaughtCaptions
from pyro_kacap.decoding.vlm.prefix import Prefixes, shared_prefixes
from pyro_kacap.decoding.vlm.rows import Keywords, Row, choices, take_tokens
from pyro_kacap.encoders.language_model import LanguageModel
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.vlm import VlmBatch, VlmNetwork
from pyro_kacap.text.tokens import join_tokens, token_key

_ORDERED_SHARE = 0.15


class Written(NamedTuple):
    image: int
    keywords: Sequence[Sequence[int]]
    ordered: bool
    actions: Sequence[int]
    weights: Sequence[float]  # for each action
    opening: Sequence[int] = ()  # the tokens of a user's prefix
    topics: Sequence[int] = ()
    neighbours: Neighbours | None = None


def lay_out(
    captions: Sequence[Written],
    prefixes: Prefixes,
    prefix: tuple[Tensor, Tensor],
    model: LanguageModel,
    total: int,
    field: int,
) -> VlmBatch:
    neighbours = {caption.image: caption.neighbours for caption in captions}
    rows = [Row(prefixes.start, prefixes.turn, neighbours[i]) for i in range(len(prefix[1]))]
    topic_columns, places, images = [row.add_topic() for row in rows], [], []
    for caption in captions:
        keywords = Keywords(rows[caption.image], caption.keywords, caption.ordered)
        places.append((keywords, keywords.open(caption.opening)))
        for action in caption.actions[:-1]:
            places.append((keywords, keywords.after(places[-1][1], action, model.config.vocab_size)))
        images += [caption.image] * len(caption.actions)
    tokens, shifts = take_tokens(rows, prefix[1])
    slots, shift = max(1, *(len(caption.keywords) for caption in captions)), torch.tensor(shifts)[images]
    actions, allowed = (
        torch.tensor([a for caption in captions for a in caption.actions]),
        choices(places, model.end, slots),
    )
    # A word that begins with a pending keyword's token cannot be written, so it is read but not learned.
    writable = (allowed.barred != actions[:, None]).all(1)
    return VlmBatch(
        actions=actions,
        action_weights=torch.tensor([weight for caption in captions for weight in caption.weights]) * writable,
        total=total,
        field=field,
        prefix=prefix[0],
        tokens=tokens,
        choices=allowed,
        columns=torch.tensor([cursor.column for _, cursor in places]) + shift,
        keyword_columns=pad_rows([keywords.last_columns for keywords, _ in places], 0) + shift[:, None],
        topic_columns=torch.tensor([topic_columns[c.image] + shifts[c.image] for c in captions]),
        topics=pad_rows([caption.topics for caption in captions], 0),
    )


class VlmBatcher:
    def __init__(
        self,
        network: VlmNetwork,
        model: LanguageModel,
        corpus: Sequence[Example],
        unaided: float,
        lesson: Lesson | None,
    ) -> None:
        self._network, self._model, self._sample_keywords = network, model, KeywordSampler(corpus, unaided)
        self._prefixes, self._taught = shared_prefixes(model), TaughtCaptions(lesson, model)

    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> VlmBatch:
        distinct = {id(example.features): example for example in examples}
        images, prefix = list(distinct), self._prefixes(self._network, list(features_of([*distinct.values()])))
        captions = [self._written(example, images.index(id(example.features)), rng) for example in examples]
        return lay_out(captions, self._prefixes, prefix, self._model, total, field)

    def _written(self, example: Example, image: int, rng: random.Random) -> Written:
        (spans, topics), ordered = self._sample_keywords(example, rng), rng.random() < _ORDERED_SHARE
        spans, words, encode = sorted(spans) if ordered else spans, list(example.tokens), self._model.encode
        if any(start == 0 for start, _ in spans):  # people do not type the capital that opens a sentence
            words[0] = token_key(words[0])
        pops = {start: k for k, (start, _) in enumerate(spans)}
        inside = {place for start, end in spans for place in range(start + 1, end)}
        weights, steps, text = example.weights or (1.0,) * (len(words) + 1), [], ""
        for place in range(len(words)):
            before, text = text, f" {join_tokens(words[: place + 1])}"
            if place in pops:
                steps.append((self._model.config.vocab_size + pops[place], weights[place]))
            elif place not in inside:
                steps += [(token, weights[place]) for token in encode(text[len(before) :])]
        actions, action_weights = zip(*steps, (self._model.end, weights[-1]), strict=True)
        keywords = [encode(f" {join_tokens(words[start:end])}") for start, end in spans]
        first_tokens = [encode(f" {topic}")[0] for topic in topics[:1]]
        neighbours = self._taught.near(pooled_of([example])[0], (example.identity,), leave_out=True)
        return Written(image, keywords, ordered, actions, action_weights, (), first_tokens, neighbours)
