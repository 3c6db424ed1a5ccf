"""The small transformer under the MC³ and insertion decoders: its shape, and how it reads images and words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.layers import IN_ROWS, Dropout, ExpandableLayer, KeysValues, Layout
from pyro_kacap.models.lexicon import Lexicon, Words
from pyro_kacap.models.model import Batch, Latents, Network, Tensors, pad_rows
from pyro_kacap.models.priors import BankShape
from pyro_kacap.text import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Architecture:
    feature_tokens: int
    feature_width: int
    meaning_width: int
    aligned: bool  # the pooled feature and the words' meanings lie in one space
    fitted_words: int  # the vocabulary's size at the fit; later words have no point estimates
    words: int
    width: int = 256
    layers: int = 3
    units: int = 512  # at the fit; updates widen the banks
    pseudo_tokens: int = 48
    expandable_units: bool = True
    expandable_tokens: bool = True
    multiplicative_residual: bool = False
    standard_normal_prior: bool = False
    dropout: float = 0.1
    feature_dropout: float = 0.3

    def bank(self, kind: str) -> BankShape:
        if kind == "tokens":
            members, scale, outputs = self.pseudo_tokens, torch.ones(self.width), slice(0)
        else:
            members, outputs = self.units, slice(self.width + 1, None)
            scale = torch.tensor([self.width**-0.5] * (self.width + 1) + [self.units**-0.5] * self.width)
        return BankShape(members, scale, torch.ones_like(scale) if self.standard_normal_prior else scale, outputs)


@dataclass(frozen=True)
class Prompt(Tensors):
    """What captions are conditioned on: images, and their keywords.

    ``keywords`` holds each keyword's words, padded with 0. Below V is a word of the vocabulary; V + w is word w
    disguised as a stranger, known by its meaning alone; 2V + s is the true stranger ``strangers[s]``.
    """

    features: Tensor  # (batch, image tokens, feature width); token 0 is the pooled image
    keywords: Tensor  # (batch, keywords, words)
    strangers: Tensor  # (strangers, meaning width)
    ordered: Tensor  # (batch,) bool: only the first pending keyword may be popped


@dataclass(frozen=True)
class WordBatch(Batch):
    prompt: Prompt
    topics: Tensor  # (batch, topics): the words that the keyword head should predict, padded with 0

    def __len__(self) -> int:
        return len(self.topics)


@dataclass(frozen=True)
class Context:
    """All that a prompt contributes, worked out once for every position and beam."""

    latents: Latents
    words: Words
    word_bias: Tensor  # (batch, vocabulary)
    image: Tensor  # (batch, width)
    memories: list[KeysValues]  # for each layer, of what it cross-attends to

    def scored_by(self, product: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, words=self.words._replace(product=product))

    def select(self, rows: Tensor) -> Self:
        """The context of some of the batch's images."""
        tensors: dict = {name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, memories=[KeysValues(k[rows], v[rows]) for k, v in self.memories], **tensors)


class Transformer(Network):
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, shape: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.architecture, self.vocabulary = shape, vocabulary
        self.word_width = width = shape.width
        self.register_buffer("feature_mean", torch.zeros(shape.feature_tokens, shape.feature_width))
        self.register_buffer("feature_scale", torch.ones(shape.feature_tokens, shape.feature_width))
        self.lexicon = Lexicon(shape.fitted_words, shape.words, shape.meaning_width, width)
        self.pooled = nn.Linear(shape.feature_width, width)
        self.grid = nn.Linear(shape.feature_width, width)
        self.places = nn.Parameter(torch.randn(shape.feature_tokens, width) * 0.1)
        self.keyword = nn.Linear(3 * width, width)
        self.memory_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.topic = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.affinity_gain = nn.Parameter(torch.ones(()))
        self.feature_dropout, self.dropout = Dropout(shape.feature_dropout), Dropout(shape.dropout)
        self.blocks = [
            ExpandableLayer(
                width,
                fixed_units=None if shape.expandable_units else shape.bank("units").initial_rows(shape.units),
                multiplicative=shape.multiplicative_residual,
                dropout=shape.dropout,
            )
            for _ in range(shape.layers)
        ]
        self.layers = nn.ModuleList(self.blocks)

    def banks(self) -> dict[str, BankShape]:
        shape = self.architecture
        kinds = ["tokens"] * shape.expandable_tokens + ["units"] * shape.expandable_units
        return {f"layer{i}_{kind}": shape.bank(kind) for i in range(shape.layers) for kind in kinds}

    def read(self, prompt: Prompt, latents: Latents) -> Context:
        raise NotImplementedError

    def through_layers(
        self, context: Context, x: Tensor, bias: Tensor, prompt_bias: Tensor | None, layout: Layout = IN_ROWS
    ) -> Tensor:
        banks = context.latents.banks
        for i, (layer, memory) in enumerate(zip(self.blocks, context.memories, strict=True)):
            x = layer(x, banks.get(f"layer{i}_tokens"), banks.get(f"layer{i}_units"), bias, memory, prompt_bias, layout)
        return x

    def keyword_logits(self, context: Context) -> Tensor:
        """p(Z | image) of Eq. 15, as a distribution over the vocabulary: (batch, vocabulary)."""
        return self.topic(context.image) @ context.words.embeddings.T + context.word_bias

    def _see(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each image as one vector, and as (batch, image tokens, width)."""
        features = self.feature_dropout((features - self.feature_mean) / self.feature_scale)
        image = self.pooled(features[:, 0])
        return image, torch.cat([image[:, None], self.grid(features[:, 1:])], 1) + self.places

    def _word_bias(self, words: Words, features: Tensor) -> Tensor:
        """Adds how well the encoder itself thinks that each word suits each image, which needs no training on it."""
        pooled = features[:, 0]
        if not self.architecture.aligned:
            return words.bias.repeat(len(pooled), 1)
        cosine = F.normalize(pooled - self.feature_mean[0], dim=-1) @ self.lexicon.directions.T
        return words.bias + cosine * (self.affinity_gain * pooled.shape[-1] ** 0.5 / 2)


def keyword_parts(words: Words, keywords: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first, the mean and the last word of each of ``Prompt.keywords``, each (batch, keywords, width)."""
    inputs, in_keyword = words.inputs(keywords), (keywords > 0)[..., None]
    lengths = in_keyword.sum(2, keepdim=True).clamp_min(1)
    last = inputs.take_along_dim(lengths - 1, 2)
    return inputs[:, :, 0], (inputs * in_keyword).sum(2) / lengths[:, :, 0], last[:, :, 0]


def pad_keywords(keywords: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """Each image's keywords, each a list of word numbers, as ``Prompt.keywords``."""
    count = max(1, *map(len, keywords))
    flat = [keyword for image in keywords for keyword in [*image, *[()] * (count - len(image))]]
    return pad_rows(flat, 0).view(len(keywords), count, -1)
