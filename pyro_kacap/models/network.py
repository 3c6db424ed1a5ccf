"""The MC³ decoder (Eqs. 10 to 13) and the keyword head, as plain functions of a value of the latent variables.

Every parameter in this module is a point estimate. Nothing here calls Pyro, so decoding runs without its handlers.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.batch import Prompt
from pyro_kacap.models.layers import Dropout, ExpandableLayer, KeysValues
from pyro_kacap.models.lexicon import NEVER, Lexicon, WordOffsets, Words
from pyro_kacap.models.priors import Bank
from pyro_kacap.text.vocabulary import END, START, STRANGER

MOST_COUNTED = 5  # more pending keywords than training ever shows look like this many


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


class Context(NamedTuple):
    """All that a prompt contributes, worked out once for every position and beam."""

    latents: Latents
    words: Words
    word_bias: Tensor  # (batch, vocabulary)
    image: Tensor  # (batch, width)
    memories: list[KeysValues]  # for each layer, of the image tokens and then the keywords
    keywords: Tensor  # (batch, keywords, width)
    first_words: Tensor  # (batch, keywords, width)
    popped_inputs: Tensor  # (batch, keywords, width): what the next position reads after a pop
    same_word: Tensor  # (batch, keywords): the word that a one-word keyword is, else <stranger>
    present: Tensor  # (batch, keywords) bool
    ordered: Tensor  # (batch,) bool

    def select(self, rows: Tensor) -> "Context":
        """The context of some of the batch's images."""
        tensors: dict = {name: value[rows] for name, value in self._asdict().items() if isinstance(value, Tensor)}
        return self._replace(memories=[KeysValues(k[rows], v[rows]) for k, v in self.memories], **tensors)


class MC3Network(nn.Module):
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
        self.phrase = nn.Linear(width, width, bias=False)
        self.next_keyword = nn.Linear(width, width, bias=False)
        self.pending_count = nn.Parameter(torch.randn(MOST_COUNTED + 1, width) * 0.1)
        self.memory_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.pointer = nn.Linear(width, width)
        self.topic = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.affinity_gain = nn.Parameter(torch.ones(()))
        self.feature_dropout, self.dropout = Dropout(shape.feature_dropout), Dropout(shape.dropout)
        self.layers = nn.ModuleList(
            ExpandableLayer(
                width,
                fixed_units=None if shape.expandable_units else initial_rows(shape.units, shape.fan_in_scale("units")),
                multiplicative=shape.multiplicative_residual,
                dropout=shape.dropout,
            )
            for _ in range(shape.layers)
        )

    def read(self, prompt: Prompt, latents: Latents) -> Context:
        words = self.lexicon(prompt.strangers, latents.words)
        features = (prompt.features - self.feature_mean) / self.feature_scale
        features = self.feature_dropout(features)
        image = self.pooled(features[:, 0])
        image_tokens = torch.cat([image[:, None], self.grid(features[:, 1:])], 1) + self.places

        in_keyword = prompt.keywords > 0
        lengths = in_keyword.sum(-1, keepdim=True)  # (batch, keywords, 1)
        first_ids = prompt.keywords[..., 0]
        last_ids = prompt.keywords.gather(-1, (lengths - 1).clamp_min(0)).squeeze(-1)
        first, last = words.inputs(torch.stack([first_ids, last_ids]))
        mean = (words.inputs(prompt.keywords) * in_keyword[..., None]).sum(2) / lengths.clamp_min(1)
        keywords = self.keyword(torch.cat([first, mean, last], -1))
        size = len(words.bias)
        in_vocabulary = (lengths.squeeze(-1) == 1) & (first_ids < 2 * size)

        memory = self.memory_norm(torch.cat([image_tokens, keywords], 1))  # Z̃ of Eq. 12
        return Context(
            latents=latents,
            words=words,
            word_bias=words.bias + self._affinity(prompt.features[:, 0]),
            image=image,
            memories=[layer.cross_attention.remember(memory) for layer in self._layers()],
            keywords=keywords,
            first_words=first,
            popped_inputs=last + self.phrase(mean - last),
            same_word=torch.where(in_vocabulary, first_ids % size, STRANGER),
            present=in_keyword[..., 0],
            ordered=prompt.ordered,
        )

    def oddness(self, features: Tensor) -> Tensor:
        """How far each image's average grid feature lies from the fitted images', as a mean squared z-score."""
        return ((features - self.feature_mean) / self.feature_scale)[:, 1:].mean(1).square().mean(1)

    def keyword_logits(self, context: Context) -> Tensor:
        """p(Z | image) of Eq. 15, as a distribution over the vocabulary: (batch, vocabulary)."""
        return self.topic(context.image) @ context.words.embeddings.T + context.word_bias

    def forward(self, context: Context, actions: Tensor) -> Tensor:
        """The logits of every action given those before it: (batch, positions, vocabulary + keywords)."""
        previous = F.pad(actions[:, :-1], (1, 0), value=START)
        pops = len(context.words.bias) + torch.arange(context.present.shape[1], device=actions.device)
        pending = context.present[:, None] & ((previous[..., None] == pops).cumsum(1) == 0)
        x, prompt_bias = self._embed(context, previous, pending)
        for i, layer in enumerate(self._layers()):
            x, _ = layer.attend_to_self(x, context.latents.banks.get(f"layer{i}_tokens"), None)
            x = self._finish_layer(i, x, context, prompt_bias)
        return self._logits(context, x, pending)

    def step(
        self, context: Context, previous: Tensor, pending: Tensor, cache: list[KeysValues] | None
    ) -> tuple[Tensor, list[KeysValues]]:
        """One position of ``forward`` for each of (batch, beams). The cache's rows are the flattened beams."""
        x, prompt_bias = self._embed(context, previous, pending)
        grown = []
        for i, layer in enumerate(self._layers()):
            tokens = context.latents.banks.get(f"layer{i}_tokens")
            alone, memory = layer.attend_to_self(x.flatten(0, 1)[:, None], tokens, cache[i] if cache else None)
            x = self._finish_layer(i, alone.view_as(x), context, prompt_bias)
            grown.append(memory)
        return self._logits(context, x, pending), grown

    def _layers(self) -> list[ExpandableLayer]:
        return list(self.layers)  # type: ignore[arg-type]

    def _affinity(self, pooled: Tensor) -> Tensor:
        """How well the encoder itself thinks that each word suits each image. It needs no training on the word."""
        if not self.architecture.aligned:
            return pooled.new_zeros(len(pooled), 1)
        cosine = F.normalize(pooled - self.feature_mean[0], dim=-1) @ self.lexicon.directions.T
        return cosine * (self.affinity_gain * pooled.shape[-1] ** 0.5 / 2)

    def _embed(self, context: Context, previous: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs of Eq. 11, and the attention bias that shows each position only its pending keywords."""
        size = len(context.words.bias)
        rows = torch.arange(len(previous), device=previous.device)[:, None]
        x = torch.where(
            (previous < size)[..., None],
            F.embedding(previous.clamp_max(size - 1), context.words.embeddings) * self.architecture.width**0.5,
            context.popped_inputs[rows, (previous - size).clamp_min(0)],
        )
        up_next = _first_pending(pending) & context.ordered[:, None, None]
        x = x + context.image[:, None] + F.embedding(pending.sum(-1).clamp_max(MOST_COUNTED), self.pending_count)
        x = x + up_next.to(x.dtype) @ self.next_keyword(context.keywords)
        bias = F.pad(torch.where(pending, 0.0, -torch.inf), (self.architecture.feature_tokens, 0))
        return self.dropout(x), bias[:, None]

    def _finish_layer(self, i: int, x: Tensor, context: Context, prompt_bias: Tensor) -> Tensor:
        layer = self._layers()[i]
        x = layer.attend_to_prompt(x, context.memories[i], prompt_bias)
        return layer.transform(x, context.latents.banks.get(f"layer{i}_units"))

    def _logits(self, context: Context, x: Tensor, pending: Tensor) -> Tensor:
        """Eq. 13, with one ``<null>`` for each keyword."""
        x = self.output_norm(x)
        # A pop is scored like the keyword's first word, plus a pointer that learns what being a keyword changes.
        pops = (x @ context.first_words.mT + self.pointer(x) @ context.keywords.mT) * x.shape[-1] ** -0.5
        pops = pops.masked_fill(~poppable(pending, context.ordered), NEVER)
        # A pending keyword can be written only by popping it, and <end> is the last constraint of all.
        barred = torch.where(pending, context.same_word[:, None], STRANGER)
        barred = torch.cat([barred, torch.where(pending.any(-1, keepdim=True), END, START)], -1)
        logits = torch.cat([x @ context.words.embeddings.T + context.word_bias[:, None], pops], -1)
        return logits.scatter_add_(-1, barred, logits.new_full(barred.shape, NEVER))


def initial_rows(members: int, fan_in_scale: Tensor) -> Tensor:
    return torch.randn(members, len(fan_in_scale)) * fan_in_scale * 0.6


def poppable(pending: Tensor, ordered: Tensor) -> Tensor:
    """Which of (batch, positions, keywords) may be popped. In order it is the first alone: the paper's algorithm."""
    return torch.where(ordered[:, None, None], _first_pending(pending), pending)


def _first_pending(pending: Tensor) -> Tensor:
    return pending & (pending.cumsum(-1) == 1)
