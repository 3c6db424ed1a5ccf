"""The tensors that the model reads.

A caption is a sequence of *actions*. With a vocabulary of V, an action below V writes that word, and action V + k is
the paper's ``<null>`` for keyword k: it moves that keyword, whole, into the caption.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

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


def pad_rows(rows: Sequence[Sequence[float]], fill: float) -> Tensor:
    """Stack ragged rows into a tensor of ``fill``'s type, at least one column wide."""
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[fill] * (width - len(row))] for row in rows])


def pad_keywords(keywords: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """Each image's keywords, each a list of word numbers, as ``Prompt.keywords``."""
    count = max(1, *map(len, keywords))
    flat = [keyword for image in keywords for keyword in [*image, *[()] * (count - len(image))]]
    return pad_rows(flat, 0).view(len(keywords), count, -1)
