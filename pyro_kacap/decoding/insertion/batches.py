"""The insertion decoder's training pairs: a caption's stage, and what the next one inserts (Fei et al., Eq. 8)."""

import random
from collections.abc import Collection, Sequence
from itertools import chain, pairwise

import torch

from pyro_kacap.decoding.examples import Example, Span
from pyro_kacap.decoding.small.decoder import SmallDecoder, WordBatcher
from pyro_kacap.models.insertion import NONE, Canvas, InsertionBatch
from pyro_kacap.models.model import pad_rows
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.vocabulary import END, START, STRANGER

_LEAST_WEIGHT = 0.05
# One stage of each caption, drawn afresh each time, keeps training short. But a corpus this small, such as an update's,
# gets too few steps for that to teach every stage.
_EVERY_STAGE_UP_TO = 2_000


class InsertionBatcher(WordBatcher):
    """The order of the words comes from the decoder's own estimator, as it is at the time."""

    def __init__(self, decoder: SmallDecoder, corpus: Sequence[Example], unaided: float) -> None:
        super().__init__(decoder, corpus, unaided)
        self._every_stage = len(corpus) <= _EVERY_STAGE_UP_TO

    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> InsertionBatch:
        keywords, rows, images, topics, actions, weights = [], [], [], [], list[int](), list[float]()
        captions, spelled = [self.ids(example.tokens) for example in examples], self.vocabulary.lower_case
        uncertainties = self._uncertainties(examples, captions, field)
        for image, example in enumerate(examples):
            spans, topic = self.sample_keywords(example, rng)
            spans.sort()
            topics.append(self.ids(topic))
            keywords.append([self.disguised(example.tokens[start:end], rng) for start, end in spans])
            given = dict(zip(chain(*(range(*span) for span in spans)), chain(*keywords[-1]), strict=True))
            stages = self.stages(uncertainties[image][: len(example.tokens)], given, rng)
            # From the keywords or the empty caption, to the closing pair that inserts nothing.
            pairs = 1 + max(stages, default=0)
            chosen = range(pairs) if self._every_stage else [rng.randrange(pairs)]
            for stage in chosen:
                row, targets = _pair(captions[image], example.weights, spans, given, stages, stage)
                rows.append(row)
                images.append(image)
                actions += [action for action, _ in targets]
                weights += [weight * pairs / len(chosen) for _, weight in targets]  # they stand for all the pairs
        return InsertionBatch(
            prompt=self.prompt(examples, keywords, [True] * len(examples)),
            actions=torch.tensor(actions),
            action_weights=torch.tensor(weights),
            topics=pad_rows(topics, 0),
            total=total,
            field=field,
            canvas=Canvas.of(rows, images),
            bag=pad_rows([[word for word in words if is_content_word(spelled[word])] for words in captions], 0),
        )

    def stages(self, uncertainties: list[float], given: dict[int, int], rng: random.Random) -> list[int]:
        """The most uncertain words are deleted first, and so inserted last."""
        return without_waiting(insertion_stages([u + _LEAST_WEIGHT for u in uncertainties], given))

    @torch.no_grad()
    def _uncertainties(self, examples: Sequence[Example], captions: list[list[int]], field: int) -> list[list[float]]:
        decoder, network = self.decoder, self.decoder.network
        prompt = self.prompt(examples, [[] for _ in examples], [True] * len(examples)).to(decoder.encoders.device)
        uncertainty = network.word_uncertainty(network.read(prompt, decoder.latents(field))).cpu()
        return uncertainty.gather(1, pad_rows(captions, 0)).tolist()


def _pair(
    words: list[int],
    weights: Sequence[float] | None,
    spans: list[Span],
    given: dict[int, int],
    stages: list[int],
    stage: int,
) -> tuple[list[tuple[int, bool, bool]], list[tuple[int, float]]]:
    """The canvas after ``stage``, and each open slot's action in the next, with its weight."""
    inside_phrase = {place for start, end in spans for place in range(start, end - 1)}
    row, targets = [(START, False, True)], [(NONE, 1.0)]
    for place, word in enumerate(words):
        if stages[place] <= stage:
            row.append((given.get(place, word), place in given, place not in inside_phrase))
            targets += [] if place in inside_phrase else [(NONE, 1.0)]
        elif stages[place] == stage + 1:
            # A word too rare for the vocabulary is read but not predicted, so none is ever written.
            targets[-1] = (word, 0.0 if word == STRANGER else weights[place] if weights else 1.0)
    return [*row, (END, False, False)], targets


def heaviest_apart(weights: Sequence[float]) -> list[int]:
    """Algorithm 1: the places of greatest total weight, no two of them neighbours. A weight of 0 is never taken."""
    best = [0.0, 0.0]  # best[i + 2] is the greatest total among the places up to i
    for weight in weights:
        best.append(max(best[-1], best[-2] + weight))
    taken, i = [], len(weights) - 1
    while i >= 0:
        if best[i + 2] > best[i + 1]:
            taken.append(i)
            i -= 1
        i -= 1
    return taken[::-1]


def insertion_stages(weights: Sequence[float], given: Collection[int] = ()) -> list[int]:
    """Delete the heaviest words, round after round, and play that backwards. ``given`` words have stage 0.

    The weights must be above 0, or a round might delete nothing.
    """
    left, rounds = list(range(len(weights))), list[list[int]]()
    while deleted := [left[i] for i in heaviest_apart([0.0 if place in given else weights[place] for place in left])]:
        rounds.append(deleted)
        left = sorted(set(left).difference(deleted))
    stages = [0] * len(weights)
    for stage, places in enumerate(reversed(rounds), 1):
        for place in places:
            stages[place] = stage
    return stages


def without_waiting(stages: Sequence[int]) -> list[int]:
    """Insert each word as soon as its two neighbours of that time are there. Then "none" means that a slot is done."""
    earliest = list(stages)
    edges = [-1, *(place for place, stage in enumerate(stages) if stage == 0), len(stages)]
    gaps = [(left + 1, right, 1) for left, right in pairwise(edges)]
    while gaps:
        start, end, stage = gaps.pop()
        if start < end:
            first = min(range(start, end), key=stages.__getitem__)
            earliest[first] = stage
            gaps += [(start, first, stage + 1), (first + 1, end, stage + 1)]
    return earliest
