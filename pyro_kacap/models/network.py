"""What both decoders' networks share: their shape, their expandable layers, and how they read images and words.

A network is a plain function of a value of the latent variables, and all its parameters are point estimates. Nothing
in one calls Pyro, so decoding runs without its handlers.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.batch import Batch, Prompt
from pyro_kacap.models.layers import Dropout, ExpandableLayer, KeysValues
from pyro_kacap.models.lexicon import Lexicon, WordOffsets, Words
from pyro_kacap.models.priors import Bank
from pyro_kacap.models.products import Product


@dataclass(frozen=True, kw_only=True)
class Architecture:
    decoder: str = "mc3"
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

    def fan_in_scale(self, kind: str) -> Tensor:
        """The natural size of each weight in a row of a "units" or "tokens" bank."""
        if kind == "tokens":
            return torch.ones(self.width)
        return torch.cat([torch.full((self.width + 1,), self.width**-0.5), torch.full((self.width,), self.units**-0.5)])

    def prior_scale(self, kind: str) -> Tensor:
        return torch.ones_like(self.fan_in_scale(kind)) if self.standard_normal_prior else self.fan_in_scale(kind)

    def banks(self) -> dict[str, tuple[str, int]]:
        """Each bank's name, with its kind and its size at the fit."""
        kinds = {"tokens": self.pseudo_tokens * self.expandable_tokens, "units": self.units * self.expandable_units}
        return {f"layer{i}_{kind}": (kind, size) for i in range(self.layers) for kind, size in kinds.items() if size}


class Latents(NamedTuple):
    """A value of the latent variables that act on one field."""

    banks: dict[str, Bank]
    words: WordOffsets


@dataclass(frozen=True)
class Context:
    """All that a prompt contributes, worked out once for every position and beam."""

    latents: Latents
    words: Words
    word_bias: Tensor  # (batch, vocabulary)
    image: Tensor  # (batch, width)
    memories: list[KeysValues]  # for each layer, of what it cross-attends to

    def scored_by(self, product: Product) -> Self:
        return replace(self, words=self.words._replace(product=product))

    def select(self, rows: Tensor) -> Self:
        """The context of some of the batch's images."""
        tensors: dict = {name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, memories=[KeysValues(k[rows], v[rows]) for k, v in self.memories], **tensors)


class Network(nn.Module):
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shape = architecture
        width = shape.width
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
                fixed_units=None if shape.expandable_units else initial_rows(shape.units, shape.fan_in_scale("units")),
                multiplicative=shape.multiplicative_residual,
                dropout=shape.dropout,
            )
            for _ in range(shape.layers)
        ]
        self.layers = nn.ModuleList(self.blocks)

    def read(self, prompt: Prompt, latents: Latents) -> Context:
        raise NotImplementedError

    def predict(self, context: Context, batch: Batch) -> Tensor:
        """The logits of each of the batch's actions: (*actions' shape, choices)."""
        raise NotImplementedError

    def keyword_logits(self, context: Context) -> Tensor:
        """p(Z | image) of Eq. 15, as a distribution over the vocabulary: (batch, vocabulary)."""
        return self.topic(context.image) @ context.words.embeddings.T + context.word_bias

    def oddness(self, features: Tensor) -> Tensor:
        """How far each image's average grid feature lies from the fitted images', as a mean squared z-score."""
        return ((features - self.feature_mean) / self.feature_scale)[:, 1:].mean(1).square().mean(1)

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


def initial_rows(members: int, fan_in_scale: Tensor) -> Tensor:
    return torch.randn(members, len(fan_in_scale)) * fan_in_scale * 0.6
