"""Beam search from left to right, under the rules. Each decoder brings its actions, and the loop that scores them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.rules import Hypothesis, Rules, Verdict
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.progress import check_wanted
from pyro_kacap.text.tokens import is_word

DEFAULT_BEAM = 4
# What placing a keyword is expected to cost, in nats. Without it every hypothesis would put that cost off.
PENDING_COST = 1.3
_SPARE_WORDS = 12  # words considered beyond the beam's width, since the rules turn some down

Option = tuple[int, int, float]  # a parent, an action, and the total log-probability
Options = tuple[list[int], list[int], list[float]]  # their columns, best first


@dataclass(frozen=True, kw_only=True)
class ActionRules(Rules):
    """The rules, for a decoder's numbered actions."""

    end: int

    def forced(self, so_far: Hypothesis) -> int | None:
        """The next action, where there is no choice."""
        return None

    def judge(self, so_far: Hypothesis, action: int) -> Verdict:
        raise NotImplementedError

    def extend(self, so_far: Hypothesis, action: int, log_probability: float) -> Hypothesis:
        raise NotImplementedError


@dataclass
class Beam:
    """The search for one image."""

    rules: ActionRules
    width: int
    length_exponent: float
    live: list[Hypothesis]
    finished: dict[tuple[str, ...], Hypothesis] = field(default_factory=dict)

    def advance(self, options: Options) -> list[int]:
        """Extend the live hypotheses by the best options that the rules allow. Returns the new hypotheses' parents."""
        check_wanted()
        if (forced := self.rules.forced(self.live[0])) is not None:
            self.live = [self.rules.extend(self.live[0], forced, 0.0)]
            return [0]
        chosen = self.chosen(options)
        if self.rules.room is not None:
            # A complete short sentence is seldom among the likeliest, but it is better than a long one cut off.
            chosen += [
                each for each in zip(*options, strict=True) if each[1] == self.rules.end and self.is_fluent(each)
            ]

        live, parents = [], []
        for option in chosen:
            hypothesis = self.extended(option)
            if option[1] == self.rules.end:
                self._finish(hypothesis)
            else:
                live.append(hypothesis)
                parents.append(option[0])
        if len(self.finished) >= self.width and live and self.rank(live[0]) < self.rank(self.best()[0]):
            live, parents = [], []
        self.live = live
        return parents

    def chosen(self, options: Options) -> list[Option]:
        by_verdict: list[list[Option]] = [[] for _ in range(len(Verdict))]
        for option in zip(*options, strict=True):
            if option[0] < len(self.live):
                by_verdict[self.rules.judge(self.live[option[0]], option[1])].append(option)
                if len(by_verdict[0]) == self.width:
                    break
        return next(filter(None, by_verdict), [])[: self.width]

    def is_fluent(self, option: Option) -> bool:
        return option[0] < len(self.live) and self.rules.judge(self.live[option[0]], option[1]) == Verdict.FLUENT

    def extended(self, option: Option) -> Hypothesis:
        return self.rules.extend(self.live[option[0]], *option[1:])

    def rank(self, hypothesis: Hypothesis) -> tuple[int, float]:
        """How whole it is, as far as this beam can tell, and then its score."""
        return 0, hypothesis.score(self.length_exponent)

    def best(self) -> list[Hypothesis]:
        return sorted(self.finished.values(), key=self.rank, reverse=True)[: self.width]

    def _finish(self, hypothesis: Hypothesis) -> None:
        if self.rules.style.excluded_in(hypothesis.words):
            return
        # Hypotheses that differ only in punctuation, or in which "a" was the keyword, are one sentence.
        sentence = tuple(filter(is_word, hypothesis.words))
        self.finished[sentence] = max(self.finished.get(sentence, hypothesis), hypothesis, key=self.rank)


def best_options(
    logits: Tensor,
    so_far: np.ndarray,
    pending: np.ndarray,
    width: int,
    words: slice,
    always: Sequence[int],
    noise: torch.Generator | None,
    pending_cost: float = PENDING_COST,
    rewards: Tensor | None = None,
) -> Iterator[Options]:
    """For each image each hypothesis's likeliest ``words``, and every pop and ``always``, so that one is legal."""
    log_probabilities = ranks = logits.log_softmax(-1) if rewards is None else logits.log_softmax(-1).add_(rewards)
    if noise is not None:  # the Gumbel-max trick
        ranks = ranks - torch.empty_like(ranks).exponential_(generator=noise).log()
    (batch, beams, choices), size = logits.shape, logits.shape[-1] - pending.shape[-1]
    best = ranks[..., words].topk(min(width + _SPARE_WORDS, words.stop - words.start), sorted=False).indices.numpy()

    # The rest is small, and NumPy's calls cost a third of PyTorch's.
    actions = np.empty((batch, beams, best.shape[-1] + len(always) + choices - size), np.int64)
    actions[..., : best.shape[-1]], actions[..., best.shape[-1] :] = (
        best + words.start,
        [*always, *range(size, choices)],
    )
    index = torch.from_numpy(actions)
    totals = so_far + np.fmax(log_probabilities.gather(-1, index).numpy(), NEVER)
    if noise is None:
        outlook = totals - pending_cost * (pending.sum(-1, keepdims=True) - (actions >= size))
    else:
        outlook = ranks.gather(-1, index).numpy()
    order = (-outlook).reshape(batch, -1).argsort(kind="stable")
    places = order + order.shape[1] * np.arange(batch)[:, None]
    columns = order // actions.shape[-1], actions.take(places), totals.take(places)
    return zip(*(column.tolist() for column in columns), strict=True)
