"""The insertion decoder's training pairs: a stage of a caption, and what the next one inserts."""

import random
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from pyro_kacap.learning.examples import Example, Span, TupleMaker
from pyro_kacap.learning.stages import insertion_stages, without_waiting
from pyro_kacap.models import Prompt
from pyro_kacap.models.batch import Canvas, InsertionBatch, pad_keywords, pad_rows
from pyro_kacap.models.insertion_network import NONE, InsertionNetwork
from pyro_kacap.posterior import Posterior
from pyro_kacap.text.vocabulary import END, START, STRANGER

_LEAST_WEIGHT = 0.05
# One stage of each caption, drawn afresh each time, keeps training short. But a corpus this small, such as an update's,
# gets too few steps for that to teach every stage.
_EVERY_STAGE_UP_TO = 2_000


class PairMaker(TupleMaker):
    """The order of the words comes from the posterior's own estimator, as it is at the time."""

    def __init__(self, posterior: Posterior, corpus: Sequence[Example], unaided: float) -> None:
        super().__init__(posterior, corpus, unaided)
        self._posterior, self._every_stage = posterior, len(corpus) <= _EVERY_STAGE_UP_TO

    def batch(
        self, examples: Sequence[Example], features: Tensor, total: int, rng: random.Random, field: int = 0
    ) -> InsertionBatch:
        keywords, rows, images, topics, actions, weights = [], [], [], [], list[int](), list[float]()
        uncertainties = self._uncertainties(examples, features, field)
        for image, example in enumerate(examples):
            spans, topic = self._keywords(example, rng)
            spans.sort()
            topics.append(topic)
            keywords.append([self._disguised(example.words[start:end], rng) for start, end in spans])
            given = dict(zip(chain(*(range(*span) for span in spans)), chain(*keywords[-1]), strict=True))
            stages = self.stages(uncertainties[image][: len(example.words)], given, rng)
            # From the keywords or the empty caption, to the closing pair that inserts nothing.
            pairs = 1 + max(stages, default=0)
            chosen = range(pairs) if self._every_stage else [rng.randrange(pairs)]
            for stage in chosen:
                row, targets = _pair(example, spans, given, stages, stage)
                rows.append(row)
                images.append(image)
                actions += [action for action, _ in targets]
                weights += [weight * pairs / len(chosen) for _, weight in targets]  # they stand for all the pairs
        return InsertionBatch(
            prompt=self._prompt(features, keywords, field),
            actions=torch.tensor(actions),
            action_weights=torch.tensor(weights),
            topics=pad_rows(topics, 0),
            total=total,
            canvas=Canvas.of(rows, images),
            bag=pad_rows([[word for word in example.words if word in self._content] for example in examples], 0),
        )

    def stages(self, uncertainties: list[float], given: dict[int, int], rng: random.Random) -> list[int]:
        """The most uncertain words are deleted first, and so inserted last."""
        return without_waiting(insertion_stages([u + _LEAST_WEIGHT for u in uncertainties], given))

    @torch.no_grad()
    def _uncertainties(self, examples: Sequence[Example], features: Tensor, field: int) -> list[list[float]]:
        posterior, network = self._posterior, self._posterior.network
        assert isinstance(network, InsertionNetwork)
        prompt = self._prompt(features, [[] for _ in examples], field).to(posterior.device)
        uncertainty = network.word_uncertainty(network.read(prompt, posterior.latents(field))).cpu()
        return uncertainty.gather(1, pad_rows([example.words for example in examples], 0)).tolist()

    def _prompt(self, features: Tensor, keywords: list[list[list[int]]], field: int) -> Prompt:
        ordered = torch.ones(len(features), dtype=torch.bool)
        return Prompt(features, pad_keywords(keywords), self._no_strangers, ordered, field)


def _pair(
    example: Example, spans: list[Span], given: dict[int, int], stages: list[int], stage: int
) -> tuple[list[tuple[int, bool, bool]], list[tuple[int, float]]]:
    """The canvas after ``stage``, and each open slot's action in the next, with its weight."""
    inside_phrase = {place for start, end in spans for place in range(start, end - 1)}
    row, targets = [(START, False, True)], [(NONE, 1.0)]
    for place, word in enumerate(example.words):
        if stages[place] <= stage:
            row.append((given.get(place, word), place in given, place not in inside_phrase))
            targets += [] if place in inside_phrase else [(NONE, 1.0)]
        elif stages[place] == stage + 1:
            # A word too rare for the vocabulary is read but not predicted, so none is ever written.
            targets[-1] = (word, 0.0 if word == STRANGER else example.weights[place] if example.weights else 1.0)
    return [*row, (END, False, False)], targets
