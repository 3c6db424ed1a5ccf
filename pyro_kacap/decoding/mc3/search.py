"""Batched beam search over MC³'s actions, with a key/value cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.rules import Hypothesis, Rules, Verdict
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.tokens import is_word
from pyro_kacap.text.vocabulary import END, SPECIAL_NAMES, START

# What placing a keyword is expected to cost, in nats. Without it every hypothesis would put that cost off.
PENDING_COST = 1.3
_SPARE_WORDS = 12  # words considered beyond the beam's width, since the rules turn some down
_FILLER = Hypothesis(())

Options = tuple[list[int], list[int], list[float]]  # parents, actions and total log-probabilities, best first


@dataclass(frozen=True, kw_only=True)
class ActionRules(Rules):
    vocabulary: Sequence[str]  # in lower case
    opening: tuple[int, ...] = ()  # the actions that write the prefix

    def forced(self, so_far: Hypothesis) -> int | None:
        """The next action of the prefix, if that is not finished."""
        return self.opening[len(so_far.actions)] if len(so_far.actions) < len(self.opening) else None

    def judge(self, so_far: Hypothesis, action: int) -> Verdict:
        if action >= len(self.vocabulary):
            return self.judge_pop(so_far, action - len(self.vocabulary))
        if action >= len(SPECIAL_NAMES):
            return self.judge_word(so_far, self.vocabulary[action])
        return self.judge_end(so_far) if action == END else Verdict.ILLEGAL

    def extend(self, so_far: Hypothesis, action: int, log_probability: float) -> Hypothesis:
        size = len(self.vocabulary)
        added = action - size if action >= size else None if action == END else self.vocabulary[action]
        return self.after(so_far, action, log_probability, added, len(so_far.actions) >= len(self.opening))


@dataclass
class _Beam:
    """The search for one image."""

    rules: ActionRules
    width: int
    length_exponent: float
    live: list[Hypothesis]
    finished: dict[tuple[str, ...], Hypothesis] = field(default_factory=dict)

    def advance(self, options: Options) -> list[int]:
        """Extend the live hypotheses by the best options that the rules allow. Returns the new hypotheses' parents."""
        if (forced := self.rules.forced(self.live[0])) is not None:
            self.live = [self.rules.extend(self.live[0], forced, 0.0)]
            return [0]
        by_verdict: list[list[tuple[int, int, float]]] = [[] for _ in range(len(Verdict))]
        for option in zip(*options, strict=True):
            if option[0] < len(self.live):
                by_verdict[self.rules.judge(self.live[option[0]], option[1])].append(option)
                if len(by_verdict[0]) == self.width:
                    break
        chosen = next(filter(None, by_verdict), [])[: self.width]

        if self.rules.room is not None:
            # A complete short sentence is seldom among the likeliest, but it is better than a long one cut off.
            chosen += [
                (parent, END, total)
                for parent, action, total in zip(*options, strict=True)
                if action == END
                and parent < len(self.live)
                and self.rules.judge(self.live[parent], END) == Verdict.FLUENT
            ]

        live, parents = [], []
        for parent, action, total in chosen:
            hypothesis = self.rules.extend(self.live[parent], action, total)
            if action == END:
                self._finish(hypothesis)
            else:
                live.append(hypothesis)
                parents.append(parent)
        if len(self.finished) >= self.width and live and self._score(live[0]) < self._score(self.best()[0]):
            live, parents = [], []
        self.live = live
        return parents

    def best(self) -> list[Hypothesis]:
        return sorted(self.finished.values(), key=self._score, reverse=True)[: self.width]

    def _finish(self, hypothesis: Hypothesis) -> None:
        if self.rules.style.excluded_in(hypothesis.words):
            return
        # Hypotheses that differ only in punctuation, or in which "a" was the keyword, are one sentence.
        sentence = tuple(filter(is_word, hypothesis.words))
        self.finished[sentence] = max(self.finished.get(sentence, hypothesis), hypothesis, key=self._score)

    def _score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.score(self.length_exponent)


def beam_search(
    cache: KVCache,
    rules: Sequence[ActionRules],
    width: int,
    length_exponent: float = 1.0,
    noise: torch.Generator | None = None,
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. With ``noise`` and a width of 1 it draws each action at random."""
    running = beams = [_Beam(rule, width, length_exponent, [rule.start()]) for rule in rules]
    slots = cache.context.present.shape[1]
    while True:
        # Short beams are filled up with empty hypotheses, whose results nobody reads.
        filled = max(len(beam.live) for beam in running)
        rows = [[*beam.live, *[_FILLER] * (filled - len(beam.live))] for beam in running]
        previous = np.array([[h.actions[-1] if h.actions else START for h in row] for row in rows], np.int64)
        pending = np.array([[h.pending + (False,) * (slots - len(h.pending)) for h in row] for row in rows])
        so_far = np.array([[[h.log_probability] for h in row] for row in rows])
        options = _options(cache.step(previous, pending).cpu(), so_far, pending, width + _SPARE_WORDS, noise)
        parents = [beam.advance(choices) for beam, choices in zip(running, options, strict=True)]

        if not (unfinished := _gaps_filled([bool(found) for found in parents])):
            return [beam.best() for beam in beams]
        running, most = [running[image] for image in unfinished], max(map(len, parents))
        cache.keep(unfinished, [parents[image] + [0] * (most - len(parents[image])) for image in unfinished])


def _gaps_filled(stays: list[bool]) -> list[int]:
    """The images that stay. The last ones take the places of those that leave, so that few have to move."""
    count = sum(stays)
    last = (image for image in range(count, len(stays)) if stays[image])
    return [image if stays[image] else next(last) for image in range(count)]


def _options(
    logits: Tensor, so_far: np.ndarray, pending: np.ndarray, count: int, noise: torch.Generator | None
) -> Iterator[Options]:
    """For each image the likeliest words of every beam, and always <end> and every pop, so that one is legal."""
    log_probabilities = ranks = logits.log_softmax(-1)
    if noise is not None:  # the Gumbel-max trick
        ranks = ranks - torch.empty_like(ranks).exponential_(generator=noise).log()
    (batch, beams, choices), size = logits.shape, logits.shape[-1] - pending.shape[-1]
    words = ranks[..., END + 1 : size].topk(min(count, size - END - 1), sorted=False).indices.numpy()

    # The rest is small, and NumPy's calls cost a third of PyTorch's.
    actions = np.empty((batch, beams, words.shape[-1] + 1 + choices - size), np.int64)
    actions[..., : words.shape[-1]], actions[..., words.shape[-1] :] = words + END + 1, [END, *range(size, choices)]
    index = torch.from_numpy(actions)
    totals = so_far + np.fmax(log_probabilities.gather(-1, index).numpy(), NEVER)
    if noise is None:
        outlook = totals - PENDING_COST * (pending.sum(-1, keepdims=True) - (actions >= size))
    else:
        outlook = ranks.gather(-1, index).numpy()
    order = (-outlook).reshape(batch, -1).argsort(kind="stable")
    places = order + order.shape[1] * np.arange(batch)[:, None]
    columns = order // actions.shape[-1], actions.take(places), totals.take(places)
    return zip(*(column.tolist() for column in columns), strict=True)
