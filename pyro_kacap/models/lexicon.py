"""Word embeddings: a frozen *meaning* from a text encoder, projected, plus a learned part for each fitted word."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.text.vocabulary import SPECIAL_NAMES, STRANGER

NEVER = -1e4  # a logit that softmax turns into 0, but that keeps sums and entropies finite


class WordOffsets(NamedTuple):
    """What updates have learned about words, for one field."""

    word: Tensor  # (rows,)
    offsets: Tensor  # (rows, width + 1): an embedding, then a bias


class Words(NamedTuple):
    embeddings: Tensor  # (vocabulary, width)
    inputs: Tensor  # (2 × vocabulary + strangers, width), numbered as in ``Prompt.keywords``
    bias: Tensor  # (vocabulary,)


class Lexicon(nn.Module):
    meanings: Tensor  # (vocabulary, meaning width), unit vectors
    meaning_mean: Tensor

    def __init__(self, fitted_words: int, words: int, meaning_width: int, width: int) -> None:
        super().__init__()
        self.register_buffer("meanings", torch.zeros(words, meaning_width))
        self.register_buffer("meaning_mean", torch.zeros(meaning_width))
        self.project = nn.Linear(meaning_width, width, bias=False)
        self.own = nn.Parameter(torch.randn(fitted_words, width) * 0.3 * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(fitted_words))

    @cached_property
    def directions(self) -> Tensor:
        """The vocabulary's centred meanings. They are frozen, and loaded before the first use."""
        return self._centred(self.meanings)

    def _centred(self, meanings: Tensor) -> Tensor:
        """Text encoders put all words in a narrow cone; only the differences between them inform."""
        return F.normalize(meanings - self.meaning_mean, dim=-1) * meanings.any(-1, keepdim=True)

    def forward(self, strangers: Tensor, taught: WordOffsets) -> Words:
        fitted, size, width = len(self.own), len(self.meanings), self.own.shape[1]
        by_meaning = torch.cat([self.project(self.directions), self.project(self._centred(strangers))])
        as_strangers = by_meaning + self.own[STRANGER]
        embeddings = torch.cat([by_meaning[:fitted] + self.own, as_strangers[fitted:size]])
        # A word that an update added starts as a middling word of its own field, and is never written in another.
        bias = torch.cat([self.bias, self.bias.new_full((size - fitted,), NEVER)])
        if len(taught.word):
            bias = bias.index_fill(0, taught.word[taught.word >= fitted], self.bias[len(SPECIAL_NAMES) :].median())
            bias = bias.index_add(0, taught.word, taught.offsets[:, -1] * width**0.5)
            embeddings = embeddings.index_add(0, taught.word, taught.offsets[:, :-1])
        return Words(embeddings, torch.cat([embeddings, as_strangers]) * width**0.5, bias)
