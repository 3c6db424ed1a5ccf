"""Laying keywords and captions out as tokens after the prefix. Training and the search both do it here.

All that belongs to an image shares one row: several captions, or all the hypotheses of a beam. A set of columns is the
bits of an integer.
"""

from collections.abc import Sequence
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.vlm import KEYWORD, MOST_COUNTED, TOPIC, Choices, Tokens


class Token(NamedTuple):
    id: int
    position: int  # from the end of the prefix; below 0 it stands in the user's turn, and does not see the rest
    role: int
    sees: int


class Row:
    def __init__(self, start: int, turn: int) -> None:
        """``start`` is the token before a caption, and ``turn`` the number of them after the instruction."""
        self.start, self.turn = start, turn
        self.taken = 0  # columns that the network has been through
        self.new: list[Token] = []

    def add(self, token: int, position: int, role: int, sees: int = 0) -> int:
        column = self.taken + len(self.new)
        self.new.append(Token(token, position, role, sees | 1 << column))
        return column

    def read(self, cursor: "Cursor", tokens: Sequence[int], role: int, shown: int = 0) -> "Cursor":
        """The caption goes on with these tokens, which also see the columns ``shown``."""
        pending, column, columns, written = cursor
        for position, token in enumerate(tokens, len(written)):
            column = self.add(token, position, role, columns | shown)
            columns |= 1 << column
        return Cursor(pending, column, columns, (*written, *tokens))

    def add_topic(self) -> int:
        return self.add(self.start, -self.turn, TOPIC)


class Cursor(NamedTuple):
    """Where a caption stands."""

    pending: tuple[bool, ...]
    column: int = 0  # of its last token
    columns: int = 0
    tokens: tuple[int, ...] = ()  # the start token first


class Keywords:
    """A caption's keywords, in a row. All stand at the end of the instruction, so that their order does not show."""

    def __init__(self, row: Row, tokens: Sequence[Sequence[int]], ordered: bool) -> None:
        self.row, self.tokens, self._ordered = row, tokens, ordered
        self._columns: list[int] = []
        for keyword in tokens:
            own = 0
            for position, token in enumerate(keyword, -max(row.turn, len(keyword))):
                own |= 1 << row.add(token, position, KEYWORD, own)
            self._columns.append(own)
        self.last_columns = [own.bit_length() - 1 for own in self._columns]

    def open(self, prefix: Sequence[int] = ()) -> Cursor:
        return self._write(Cursor((True,) * len(self.tokens)), [self.row.start, *prefix])

    def after(self, cursor: Cursor, action: int, size: int) -> Cursor:
        """``size`` is the backbone's number of tokens."""
        if action < size:
            return self._write(cursor, [action])
        pending = tuple(waiting and k != action - size for k, waiting in enumerate(cursor.pending))
        return self._write(cursor._replace(pending=pending), self.tokens[action - size])

    def poppable(self, pending: tuple[bool, ...]) -> Sequence[bool]:
        """In order, the first alone may be popped: the paper's algorithm. A caption sees only these."""
        return [waiting and not any(pending[:k]) for k, waiting in enumerate(pending)] if self._ordered else pending

    def _write(self, cursor: Cursor, tokens: Sequence[int]) -> Cursor:
        shown = sum(compress(self._columns, self.poppable(cursor.pending)))
        return self.row.read(cursor, tokens, min(sum(cursor.pending), MOST_COUNTED), shown)


def take_tokens(rows: Sequence[Row], prefix_present: Tensor, ends: Tensor) -> tuple[Tokens, list[int]]:
    """The rows' new tokens, and for each row what turns its columns into places among the network's outputs."""
    length, prefix, taken = max(len(row.new) for row in rows), prefix_present.shape[1], rows[0].taken
    padded = [[*row.new, *[Token(0, 0, 0, 0)] * (length - len(row.new))] for row in rows]
    ids, positions, roles = torch.tensor([[token[:3] for token in row] for row in padded]).unbind(-1)
    size = (taken + length) // 8 + 1
    bits = np.frombuffer(b"".join(token.sees.to_bytes(size, "little") for row in padded for token in row), np.uint8)
    sees = np.unpackbits(bits.reshape(len(rows), length, size), -1, taken + length, "little")
    in_turn = torch.arange(prefix) >= prefix - rows[0].turn
    of_prefix = prefix_present.cpu()[:, None] & ~(in_turn & (positions[..., None] < 0))
    present = torch.arange(length) < torch.tensor([len(row.new) for row in rows])[:, None]
    shifts = list(accumulate((len(row.new) for row in rows[:-1]), initial=-taken))
    for row in rows:
        row.taken, row.new = taken + length, []
    visible = torch.cat([of_prefix, torch.from_numpy(sees).bool()], -1)
    return Tokens(ids, positions + ends[:, None], roles, present, visible), shifts


def choices(places: Sequence[tuple[Keywords, Cursor]], end: int, slots: int) -> Choices:
    """A pending keyword can be written only by popping it, and the end is the last constraint of all."""
    first, poppable, barred = [], [], []
    for keywords, cursor in places:
        spare = slots - len(keywords.tokens)
        first.append([tokens[0] for tokens in keywords.tokens] + [0] * spare)
        poppable.append([*keywords.poppable(cursor.pending), *[False] * spare])
        waiting = list(compress(keywords.tokens, cursor.pending))
        barred.append([end * bool(waiting), *(tokens[0] for tokens in waiting if len(tokens) == 1)])
    return Choices(pad_rows(first, 0), pad_rows(poppable, False), pad_rows(barred, 0))
