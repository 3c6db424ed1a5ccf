"""Beam search over stages of insertions, with a width that can follow the uncertainty (Fei et al., Eq. 10)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.insertion.fast import FastInsertion
from pyro_kacap.decoding.insertion.rules import Cell, Cells, Hypothesis, SlotRules, canvas_row
from pyro_kacap.decoding.small.decoder import content_mask
from pyro_kacap.models.insertion import NONE, Canvas
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import is_word
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

WIDEST_ADAPTIVE = 5
# In nats. "None", "the" and "." are each one choice against thousands, and each ends its part of the caption soon. So
# the likeliest single choice stops too early, unless content words get a bonus.
CONTENT_BONUS = 1.5
_SPARE_WORDS, _FURTHEST_BEHIND = 5, 4.0  # a slot's words beyond the beam's width; the nats by which one may trail

Option = tuple[float, int]  # a log-probability, and a word or NONE
Slot = tuple[float, list[Option]]  # the log-probability of NONE, and the likeliest words


@dataclass
class Beam:
    """The search for one image. Without a ``width`` it adapts to ``uncertainty``, the estimator's of each word."""

    rules: SlotRules
    width: int | None
    uncertainty: np.ndarray
    live: list[Hypothesis]
    finished: dict[tuple[str, ...], Hypothesis] = field(default_factory=dict)

    def current_width(self) -> int:
        """The paper's formula is lost. Ours goes from 1 to 5 with the square of the best one's mean uncertainty."""
        if self.width:
            return self.width
        size, numbers = len(self.uncertainty), [cell.number for cell in self.live[0].cells[1:-1]]
        values = [self.uncertainty[n] if n < size else 1.0 for n in numbers] or [self.uncertainty.min()]
        # Rounded up, since one stage at a width of 1 drops every rival for good, and then does no better than greedy.
        return 1 + math.ceil((WIDEST_ADAPTIVE - 1) * fmean(values) ** 2)

    def advance(self, slots: Iterator[Slot], stage: int, last: bool) -> None:
        width, fillings = self.current_width(), list[tuple[float, Cells, dict[int, int]]]()
        for cells, so_far in self.live:
            offered = {place: next(slots) for place, cell in enumerate(cells) if cell.open}
            fillings += [(so_far + gain, cells, words) for gain, words in self._fillings(cells, offered, width, last)]
        self.live, seen = [], set[tuple[str, ...]]()
        for total, cells, inserted in sorted(fillings, key=itemgetter(0), reverse=True):
            hypothesis = Hypothesis(self._with(cells, inserted, stage), total)
            if (words := hypothesis.words) not in seen:
                seen.add(words)
                if inserted:
                    self.live.append(hypothesis)
                else:
                    self._finish(hypothesis)
                if len(seen) == width:
                    break

    def best(self) -> list[Hypothesis]:
        return sorted(self.finished.values(), key=_score, reverse=True)[: self.width or WIDEST_ADAPTIVE]

    def _finish(self, hypothesis: Hypothesis) -> None:
        if cells := self.rules.finished(hypothesis.cells):
            done = hypothesis._replace(cells=cells)
            sentence = tuple(filter(is_word, done.words))
            self.finished[sentence] = max(self.finished.get(sentence, done), done, key=_score)

    def _fillings(
        self, cells: Cells, slots: dict[int, Slot], width: int, last: bool
    ) -> list[tuple[float, dict[int, int]]]:
        """The best ways to fill the slots, each with its log-probability. The surest words choose first."""
        allowance, spelled = 0 if last else self.rules.allowance(cells), self.rules.vocabulary.lower_case
        fillings: list[tuple[float, dict[int, int]]] = [(0.0, {})]
        for place, (none, words) in sorted(slots.items(), key=lambda slot: slot[1][1][0], reverse=True):
            options, extended = self._options(cells, place, none, words, width), []
            for total, inserted in fillings:
                for log_probability, word in options if len(inserted) < allowance else [(none, NONE)]:
                    # Two slots that want one thing do not know of each other, so the less sure waits for a stage.
                    waits = word == NONE or (word in inserted.values() and is_content_word(spelled[word]))
                    extended.append((total + log_probability, inserted if waits else {**inserted, place: word}))
            fillings = sorted(extended, key=itemgetter(0), reverse=True)[:width]
        return fillings

    def _options(self, cells: Cells, place: int, none: float, words: list[Option], width: int) -> list[Option]:
        options, spelled = list[Option](), self.rules.vocabulary.lower_case
        needed = self.rules.needs_word(cells, place)
        lowest = -np.inf if needed else none - _FURTHEST_BEHIND * (width > 1)
        for log_probability, word in words:
            if log_probability < lowest or len(options) == width:
                break
            if self.rules.may_insert(cells, place, spelled[word]):
                options.append((log_probability, word))
                lowest = max(lowest, log_probability - _FURTHEST_BEHIND)
        return options if needed and options else [*options, (none, NONE)]

    def _with(self, cells: Cells, inserted: dict[int, int], stage: int) -> Cells:
        grown = list(cells)
        for place in sorted(inserted, reverse=True):
            grown.insert(place + 1, Cell(inserted[place], self.rules.vocabulary.lower_case[inserted[place]], stage))
        return tuple(grown)


def _score(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability / len(hypothesis.cells)


def stage_search(
    network: FastInsertion, beams: Sequence[Beam], most_stages: int, noise: torch.Generator | None = None
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. With ``noise`` and a width of 1 it draws each action at random."""
    favour = 0.0 if noise else CONTENT_BONUS * content_mask(beams[0].rules.vocabulary)
    for stage in range(1, most_stages + 2):
        rows = [(canvas_row(hypothesis.cells), image) for image, beam in enumerate(beams) for hypothesis in beam.live]
        if not rows:
            break
        canvas = Canvas.of([row for row, _ in rows], [image for _, image in rows])
        count = _SPARE_WORDS + max(beam.width or WIDEST_ADAPTIVE for beam in beams)
        slots = _slots(network(canvas).cpu() + favour, count, noise)
        for beam in beams:
            if beam.live:
                beam.advance(slots, stage, stage > most_stages)
    return [beam.best() for beam in beams]


def _slots(logits: Tensor, count: int, noise: torch.Generator | None) -> Iterator[Slot]:
    scores, first = logits.log_softmax(-1).nan_to_num_(NEVER).clamp_min_(NEVER), len(SPECIAL_NAMES)
    if noise is not None:  # the Gumbel-max trick
        scores = scores - torch.empty_like(scores).exponential_(generator=noise).log()
    best, words = scores[:, first:].topk(min(count, scores.shape[1] - first))
    for none, values, numbers in zip(scores[:, NONE].tolist(), best.tolist(), (words + first).tolist(), strict=True):
        yield none, list(zip(values, numbers, strict=True))
