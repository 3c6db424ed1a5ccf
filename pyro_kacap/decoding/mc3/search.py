"""Batched beam search over MC³'s actions, with a key/value cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pyro_kacap.decoding.beam import ActionRules, Beam, best_options
from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.rules import Hypothesis, Verdict
from pyro_kacap.text.vocabulary import END, SPECIAL_NAMES, START

_FILLER = Hypothesis(())


@dataclass(frozen=True, kw_only=True)
class WordRules(ActionRules):
    end: int = END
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


def beam_search(
    cache: KVCache,
    rules: Sequence[WordRules],
    width: int,
    length_exponent: float = 1.0,
    noise: torch.Generator | None = None,
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. With ``noise`` and a width of 1 it draws each action at random."""
    running = beams = [Beam(rule, width, length_exponent, [rule.start()]) for rule in rules]
    slots, words = cache.context.present.shape[1], slice(END + 1, len(rules[0].vocabulary))
    while True:
        # Short beams are filled up with empty hypotheses, whose results nobody reads.
        filled = max(len(beam.live) for beam in running)
        rows = [[*beam.live, *[_FILLER] * (filled - len(beam.live))] for beam in running]
        previous = np.array([[h.actions[-1] if h.actions else START for h in row] for row in rows], np.int64)
        pending = np.array([[h.pending + (False,) * (slots - len(h.pending)) for h in row] for row in rows])
        so_far = np.array([[[h.log_probability] for h in row] for row in rows])
        options = best_options(cache.step(previous, pending).cpu(), so_far, pending, width, words, [END], noise)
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
