"""Batched beam search over MC³'s actions, with a key/value cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.drafts import Draft, Rules, Verdict
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.steps import Steps
from pyro_kacap.text.tokens import is_word
from pyro_kacap.text.vocabulary import END, START

LENGTH_EXPONENT, DIFFUSE_LENGTH_EXPONENT = 1.0, 1.5
# What placing a keyword is expected to cost, in nats. Without it the beam fills with drafts that put that cost off.
PENDING_COST = 1.3
_SPARE_WORDS = 12  # words considered beyond the beam's width, since the rules turn some down
_FILLER = Draft(())

Options = tuple[list[int], list[int], list[float]]  # parents, actions and total log-probabilities, best first


@dataclass
class _Beam:
    """The search for one image."""

    rules: Rules
    width: int
    length_exponent: float
    live: list[Draft]
    finished: dict[tuple[str, ...], Draft] = field(default_factory=dict)

    def advance(self, options: Options) -> list[int]:
        """Extend the live drafts by the best options that the rules allow. Returns the new drafts' parents."""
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
            draft = self.rules.extend(self.live[parent], action, total)
            if action == END:
                self._finish(draft)
            else:
                live.append(draft)
                parents.append(parent)
        if len(self.finished) >= self.width and live and self._score(live[0]) < self._score(self.best()[0]):
            live, parents = [], []
        self.live = live
        return parents

    def best(self) -> list[Draft]:
        return sorted(self.finished.values(), key=self._score, reverse=True)[: self.width]

    def _finish(self, draft: Draft) -> None:
        if self.rules.style.excluded_in(draft.words):
            return
        # Drafts that differ only in punctuation, or in which "a" was the keyword, are one sentence.
        sentence = tuple(filter(is_word, draft.words))
        self.finished[sentence] = max(self.finished.get(sentence, draft), draft, key=self._score)

    def _score(self, draft: Draft) -> float:
        return draft.score(self.length_exponent)


def beam_search(
    steps: Steps,
    rules: Sequence[Rules],
    width: int,
    *,
    length_exponent: float = LENGTH_EXPONENT,
    noise: torch.Generator | None = None,
) -> list[list[Draft]]:
    """Each image's finished drafts, best first. With ``noise`` and a width of 1 it draws each action at random."""
    running = beams = [_Beam(rule, width, length_exponent, [rule.start()]) for rule in rules]
    slots = steps.context.present.shape[1]
    while True:
        # Short beams are filled up with empty drafts, whose results nobody reads.
        filled = max(len(beam.live) for beam in running)
        rows = [[*beam.live, *[_FILLER] * (filled - len(beam.live))] for beam in running]
        previous = np.array(
            [[draft.actions[-1] if draft.actions else START for draft in row] for row in rows], np.int64
        )
        pending = np.array([[d.pending + (False,) * (slots - len(d.pending)) for d in row] for row in rows])
        so_far = np.array([[[draft.log_probability] for draft in row] for row in rows])
        options = _options(steps(previous, pending).cpu(), so_far, pending, width + _SPARE_WORDS, noise)
        parents = [beam.advance(choices) for beam, choices in zip(running, options, strict=True)]

        if not (unfinished := _gaps_filled([bool(found) for found in parents])):
            return [beam.best() for beam in beams]
        running, most = [running[image] for image in unfinished], max(map(len, parents))
        steps.keep(unfinished, [parents[image] + [0] * (most - len(parents[image])) for image in unfinished])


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
