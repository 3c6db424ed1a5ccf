"""The tensors that the model reads.

To MC³ a caption is a sequence of *actions*. With a vocabulary of V, an action below V writes that word, and action
V + k is the paper's ``<null>`` for keyword k: it moves that keyword, whole, into the caption. The insertion decoder
takes one action for each slot of a *canvas*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class _Tensors:
    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value.to(device) for name, value in values.items() if hasattr(value, "to")})


@dataclass(frozen=True)
class Prompt(_Tensors):
    """What captions are conditioned on: images of one field, and their keywords.

    ``keywords`` holds each keyword's words, padded with 0. Below V is a word of the vocabulary; V + w is word w
    disguised as a stranger, known by its meaning alone; 2V + s is the true stranger ``strangers[s]``.
    """

    features: Tensor  # (batch, image tokens, feature width); token 0 is the pooled image
    keywords: Tensor  # (batch, keywords, words)
    strangers: Tensor  # (strangers, meaning width)
    ordered: Tensor  # (batch,) bool: only the first pending keyword may be popped
    field: int = 0


@dataclass(frozen=True)
class Batch(_Tensors):
    """Captions to learn from, drawn from a data set of ``total`` captions."""

    prompt: Prompt
    actions: Tensor  # (batch, positions), padded with <end>
    action_weights: Tensor  # (batch, positions): λ of Eq. 20; 1 for a person's words, 0 for padding
    topics: Tensor  # (batch, topics): the words that the keyword head should predict, padded with 0
    total: int


@dataclass(frozen=True)
class Canvas(_Tensors):
    """Unfinished captions, each between ``<start>`` and ``<end>``. A slot lies after every word but the last."""

    words: Tensor  # (rows, length), numbered as in ``Prompt.keywords``
    present: Tensor  # (rows, length) bool: not padding
    given: Tensor  # (rows, length) bool: part of a keyword
    open: Tensor  # (rows, length) bool: the slot after this word can take one
    image: Tensor  # (rows,): its place in the prompt

    @classmethod
    def of(cls, rows: Sequence[Sequence[tuple[int, bool, bool]]], images: Sequence[int]) -> Self:
        """Each row lists (word, given, open)."""
        length = max(map(len, rows))
        words, given, is_open = np.array(
            [[*row, *[(-1, False, False)] * (length - len(row))] for row in rows], np.int64
        ).transpose(2, 0, 1)
        parts = np.maximum(words, 0), words >= 0, given > 0, is_open > 0, np.array(images, np.int64)
        return cls(*map(torch.from_numpy, parts))


@dataclass(frozen=True)
class InsertionBatch(Batch):
    """One stage of each caption. Its ``actions`` and their weights are (slots,): the canvas's open slots, in order."""

    canvas: Canvas
    bag: Tensor  # (batch, words): the caption's content words, padded with 0


def pad_rows(rows: Sequence[Sequence[float]], fill: float) -> Tensor:
    """Stack ragged rows into a tensor of ``fill``'s type, at least one column wide."""
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[fill] * (width - len(row))] for row in rows])


def pad_keywords(keywords: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """Each image's keywords, each a list of word numbers, as ``Prompt.keywords``."""
    count = max(1, *map(len, keywords))
    flat = [keyword for image in keywords for keyword in [*image, *[()] * (count - len(image))]]
    return pad_rows(flat, 0).view(len(keywords), count, -1)
