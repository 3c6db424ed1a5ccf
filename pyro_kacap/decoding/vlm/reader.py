"""The bare backbone reads each hypothesis as it is written, and scores its keywords' tokens where they stand.

The decoder sees the pending keywords and is keen to place them, so it hardly objects to "a wooden chairs". The reader
does not see them. It shares the decoder's row, and so its passes through the network.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_kacap.decoding.vlm.rows import Cursor, Keywords
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.vlm import BARE

WEIGHT = 0.5  # of its log-probabilities, beside the decoder's
# Any keyword can follow this. What one costs there is taken off, or a rare one would be put off for that alone.
ANYWHERE = " In this image we can see the"


class _Reading(NamedTuple):
    cursor: Cursor
    popped: int | None = None  # the keyword that it ends with


class Reader:
    """For one image's beam."""

    def __init__(self, keywords: Keywords, opening: Cursor, anywhere: Sequence[int] | None) -> None:
        """Without the tokens of ``ANYWHERE`` the decoder is its own reader, of the tokens that a pop did not score."""
        self._keywords, self._row, self._bare = keywords.tokens, keywords.row, anywhere is not None
        self._live: list[_Reading | None] = [None]  # none for a hypothesis that has nothing left to judge
        self._anywhere: list[list[int]] = []  # for each keyword, the columns that foresee its tokens there
        self._usual: list[list[float]] = []  # and their scores
        if keywords.tokens:
            role = BARE if self._bare else 0
            start = self._row.read(Cursor(opening.pending), opening.tokens[:1], role)
            self._live = [_Reading(self._row.read(start, opening.tokens[1:], role) if self._bare else opening)]
            lead = self._row.read(start, anywhere or (), role)
            for tokens in keywords.tokens:
                last = self._row.read(lead, tokens[:-1], role).column
                self._anywhere.append([lead.column, *range(last + 2 - len(tokens), last + 1)])

    def columns(self) -> list[int]:
        """Those whose predictions ``judge`` needs."""
        live = [reading for reading in self._live if reading]
        choosing = (reading.cursor.column for reading in live if self._bare and any(reading.cursor.pending))
        return [*choosing, *(column for own in (*map(self._inside, live), *self._anywhere) for column in own)]

    def judge(self, logits: Tensor) -> tuple[list[float], Tensor]:
        """What each hypothesis gains for the rest of a keyword that it has just popped, and would for each next pop."""
        weight = WEIGHT if self._bare else 1.0
        scores = dict(zip(self.columns(), weight * logits.log_softmax(-1).nan_to_num(NEVER), strict=True))

        def spelled(columns: Sequence[int], tokens: Sequence[int]) -> list[float]:
            return [float(scores[column][token]) for column, token in zip(columns, tokens, strict=True)]

        self._usual, self._anywhere = self._usual or [*map(spelled, self._anywhere, self._keywords)], []
        firsts, usual = [tokens[0] for tokens in self._keywords], torch.tensor([own[0] for own in self._usual])
        gains, pops = [0.0] * len(self._live), torch.zeros(len(self._live), len(firsts))
        for n, reading in enumerate(self._live):
            if reading and (k := reading.popped) is not None:
                gains[n] = sum(spelled(self._inside(reading), self._keywords[k][1:])) - sum(self._usual[k][1:])
            if reading and self._bare and any(reading.cursor.pending):
                pops[n] = scores[reading.cursor.column][firsts] - usual
        return gains, pops

    def follow(self, parents: Sequence[int], written: Sequence[Cursor]) -> None:
        """``written`` are the decoder's cursors of the new hypotheses."""
        self._live = [*map(self._after, parents, written)]

    def _after(self, parent: int, written: Cursor) -> _Reading | None:
        if not (reading := self._live[parent]) or not any((before := reading.cursor).pending):
            return None
        new = written.tokens[len(before.tokens) :]
        cursor = self._row.read(before._replace(pending=written.pending), new, BARE) if self._bare else written
        return _Reading(cursor, next((k for k, was in enumerate(before.pending) if was != written.pending[k]), None))

    def _inside(self, reading: _Reading) -> range:
        """The columns that foresee the later tokens of the keyword that it ends with."""
        length = 1 if reading.popped is None else len(self._keywords[reading.popped])
        return range(reading.cursor.column + 1 - length, reading.cursor.column)
