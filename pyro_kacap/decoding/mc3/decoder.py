"""MC³ as a ``Decoder``, and its training tuples: (image, keywords, caption)."""

import random
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from pyro_kacap.decoding.beam import DEFAULT_BEAM
from pyro_kacap.decoding.decoder import Piece, Request, Search
from pyro_kacap.decoding.examples import ORDERED_SHARE, Example, Span
from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.mc3.search import WordRules, beam_search
from pyro_kacap.decoding.rules import Hypothesis
from pyro_kacap.decoding.small.decoder import SmallDecoder, WordBatcher, Written
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.models.mc3 import MC3Context, MC3Network
from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.transformer import Context, Prompt, WordBatch
from pyro_kacap.text.tokens import token_keys, tokenize
from pyro_kacap.text.vocabulary import END, STRANGER


class MC3Batcher(WordBatcher):
    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> WordBatch:
        keywords, ordered, actions, weights, topics = [], [], [], [], []
        for example in examples:
            spans, topic = self.sample_keywords(example, rng)
            topics.append(self.ids(topic))
            ordered.append(rng.random() < ORDERED_SHARE)
            if ordered[-1]:
                spans.sort()
            keywords.append([self.disguised(example.tokens[start:end], rng) for start, end in spans])
            steps = self.steps(example, spans)
            actions.append([action for action, _ in steps])
            weights.append([weight for _, weight in steps])
        prompt = self.prompt(examples, keywords, ordered)
        return WordBatch(pad_rows(actions, END), pad_rows(weights, 0.0), total, field, prompt, pad_rows(topics, 0))

    def steps(self, example: Example, spans: list[Span]) -> list[tuple[int, float]]:
        words = (*self.ids(example.tokens), END)
        pops = {start: (k, end) for k, (start, end) in enumerate(spans)}
        steps, i = [], 0
        while i < len(words):
            weight = 1.0 if example.weights is None else example.weights[i]
            if i in pops:
                steps.append((len(self.vocabulary) + pops[i][0], weight))
                i = pops[i][1]
            else:
                # A word too rare for the vocabulary is read but not predicted, so none is ever written.
                steps.append((words[i], 0.0 if words[i] == STRANGER else weight))
                i += 1
        return steps


class MC3Decoder(SmallDecoder):
    name, network_class = "mc3", MC3Network
    stored_names: ClassVar[dict[str, str]] = SmallDecoder.stored_names | {
        "phrase": "phrase",
        "next_keyword": "next_keyword",
        "pending_count": "pending_count",
        "pointer": "pointer",
    }

    def batcher(self, corpus: Sequence[Example], unaided: float) -> MC3Batcher:
        return MC3Batcher(self, corpus, unaided)

    def write(
        self, prompt: Prompt, context: Context, stack: FrozenStack, requests: Sequence[Request], search: Search
    ) -> list[list[Written]]:
        assert isinstance(context, MC3Context)
        rules, cache = [self.rules(r, search.longest) for r in requests], KVCache(self.network, context, stack)
        found = beam_search(cache, rules, search.beam or DEFAULT_BEAM, search.length_exponent, search.noise)
        return [
            [self._written(hypothesis, request, len(rule.opening)) for hypothesis in finished]
            for finished, request, rule in zip(found, requests, rules, strict=True)
        ]

    def retrace(self, context: Context, captions: Sequence[Written]) -> Tensor:
        actions = pad_rows([caption.path for caption in captions], END).to(self.encoders.device)
        guessed = [
            row * actions.shape[1] + place
            for row, (pieces, path) in enumerate(captions)
            for place, piece in enumerate(pieces, len(path) - len(pieces) - 1)
            if not piece.keyword
        ]
        return self.network(context, actions).flatten(0, 1)[guessed]

    def rules(self, request: Request, longest: int) -> WordRules:
        vocabulary, prefix = self.network.vocabulary, tokenize(request.style.opening)
        pops = iter(range(len(vocabulary), len(vocabulary) + len(prefix)))
        return WordRules(
            [tuple(key.lower() for key in token_keys(keyword)) for keyword in self.poppable(request)],
            request.ordered,
            longest,
            request.room,
            request.style,
            vocabulary=vocabulary.lower_case,
            opening=tuple(vocabulary.id(word) if word in vocabulary else next(pops) for word in prefix),
        )

    def _written(self, hypothesis: Hypothesis, request: Request, opening: int) -> Written:
        words, keywords = self.vocabulary, self.poppable(request)
        actions = hypothesis.actions
        pieces = [
            Piece(words[action], False, stage)
            if action < len(words)
            else Piece(keywords[action - len(words)], True, stage)
            for stage, action in enumerate(actions[opening:-1], 1)
        ]
        return Written(pieces, actions)
