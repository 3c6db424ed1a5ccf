"""Word embeddings: a frozen *meaning* from a text encoder, projected, plus a learned part for each fitted word."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.priors import WordOffsets
from pyro_kacap.text.vocabulary import SPECIAL_NAMES, STRANGER

NEVER = -1e4  # a logit that softmax turns into 0, but that keeps sums and entropies finite


class Words(NamedTuple):
    embeddings: Tensor  # (vocabulary, width)
    bias: Tensor  # (vocabulary,)
    disguised: Tensor  # (vocabulary, width): each word as it would be if it had never been seen
    strangers: Tensor  # (strangers, width)
    # How taught words differ from the above in each of several samples, which share out the rows as a bank's do.
    deviations: WordOffsets | None = None
    product: Callable[[Tensor], Tensor] | None = None  # a faster way to multiply by the embeddings

    def varied(self, mean: WordOffsets, samples: WordOffsets) -> "Words":
        return (
            self._replace(deviations=samples._replace(offsets=samples.offsets - mean.offsets))
            if len(mean.word)
            else self
        )

    def known(self, ids: Tensor) -> Tensor:
        rows = F.embedding(ids, self.embeddings)
        if self.deviations is None:
            return rows
        word, offsets = self.deviations
        is_word = (ids.reshape(len(offsets), -1, 1) == word).to(rows.dtype)
        return rows + (is_word @ offsets[..., :-1]).view_as(rows)

    def inputs(self, ids: Tensor) -> Tensor:
        """What the network reads for words that are numbered as in ``Prompt.keywords``."""
        size, width = self.embeddings.shape
        rows = torch.where((ids < size)[..., None], self.known(ids % size), F.embedding(ids % size, self.disguised))
        if len(self.strangers):
            stranger = ids - 2 * size
            rows = torch.where((stranger < 0)[..., None], rows, F.embedding(stranger.clamp_min(0), self.strangers))
        return rows * width**0.5

    def scores(self, x: Tensor) -> Tensor:
        """Each word's logit, apart from its bias."""
        scores = self.product(x) if self.product else F.linear(x, self.embeddings)
        if self.deviations is None:
            return scores
        (word, offsets), width = self.deviations, x.shape[-1]
        change = F.pad(x, (0, 1), value=width**0.5).view(len(offsets), -1, width + 1) @ offsets.mT
        return scores.index_add_(-1, word, change.view(*x.shape[:-1], -1))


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
        self._frozen: tuple[object, tuple[Tensor, Tensor]] | None = None

    @cached_property
    def directions(self) -> Tensor:
        """The vocabulary's centred meanings. They are frozen, and loaded before the first use."""
        return self._centred(self.meanings)

    def _centred(self, meanings: Tensor) -> Tensor:
        """Text encoders put all words in a narrow cone; only the differences between them inform."""
        return F.normalize(meanings - self.meaning_mean, dim=-1) * meanings.any(-1, keepdim=True)

    def forward(self, strangers: Tensor, taught: WordOffsets) -> Words:
        embeddings, disguised = self._tables()
        fitted, (size, width) = len(self.own), embeddings.shape
        # A word that an update added starts as a middling word of its own field, and is never written in another.
        bias = torch.cat([self.bias, self.bias.new_full((size - fitted,), NEVER)])
        if len(taught.word):
            bias = bias.index_fill(0, taught.word[taught.word >= fitted], self.bias[len(SPECIAL_NAMES) :].median())
            bias = bias.index_add(0, taught.word, taught.offsets[:, -1] * width**0.5)
            embeddings = embeddings.index_add(0, taught.word, taught.offsets[:, :-1])
        return Words(embeddings, bias, disguised, self.project(self._centred(strangers)) + self.own[STRANGER])

    def _tables(self) -> tuple[Tensor, Tensor]:
        """Kept while the point estimates are not being trained, since they cost as much as writing a caption."""
        weight, frozen = self.project.weight, self._frozen
        training = torch.is_grad_enabled() and weight.requires_grad
        edits = [part._version for part in (weight, self.own) if not part.is_inference()]  # those count none
        state = (edits, weight.device, torch.is_autocast_enabled("cpu"))
        if not training and frozen is not None and frozen[0] == state:
            return frozen[1]
        by_meaning = self.project(self.directions)
        disguised = by_meaning + self.own[STRANGER]
        tables = torch.cat([by_meaning[: len(self.own)] + self.own, disguised[len(self.own) :]]), disguised
        self._frozen = None if training else (state, tables)
        return tables
