"""The insertion transformer and the uncertainty estimator of Fei et al. (2023), with that paper's equation numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.layers import Attention, KeysValues, Layout, slopes
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.model import Latents, Tensors, observe_in_one_row, observe_keywords
from pyro_kacap.models.transformer import (
    Architecture,
    Context,
    Prompt,
    Transformer,
    WordBatch,
    keyword_parts,
)
from pyro_kacap.text.vocabulary import END, START, STRANGER, Vocabulary

NONE = END  # the action that leaves a slot empty; <end> itself is on the canvas from the start
_MOST_COUNTED = 16  # longer canvases look this long
_LEAST_SCORE = 1e-3  # below it the estimator says only that a word is unlikely


@dataclass(frozen=True)
class Canvas(Tensors):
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
class InsertionBatch(WordBatch):
    """One stage of each caption. Its ``actions`` and their weights are (slots,): the canvas's open slots, in order."""

    canvas: Canvas
    bag: Tensor  # (batch, words): the caption's content words, padded with 0


@dataclass(frozen=True)
class InsertionContext(Context):
    regions: Tensor  # (batch, image tokens, width)


class InsertionNetwork(Transformer):
    """Every part that MC³ lacks starts at zero, so that MC³'s weights make a working start."""

    def __init__(self, shape: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__(shape, vocabulary)
        width = shape.width
        self.regions = Attention(width)
        self.log_bag_size = nn.Parameter(torch.tensor(math.log(5.0)))
        self.order = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.neighbours = nn.Linear(2 * width, width, bias=False)
        self.canvas_length = nn.Parameter(torch.zeros(_MOST_COUNTED + 1, width))
        self.marks = nn.Parameter(torch.zeros(2, width))  # for a keyword's words, and for all words beside a keyword
        self.slot = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, width + 1))
        for layer in (self.regions.output, self.neighbours, self.slot[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def read(self, prompt: Prompt, latents: Latents) -> InsertionContext:
        words = self.lexicon(prompt.strangers, latents.words)
        image, tokens = self._see(prompt.features)
        memory = self.memory_norm(tokens)
        return InsertionContext(
            latents=latents,
            words=words,
            word_bias=self._word_bias(words, prompt.features),
            image=image,
            memories=[layer.cross_attention.remember(memory) for layer in self.blocks],
            regions=memory,
        )

    def keyword_logits(self, context: Context) -> Tensor:
        """The keyword head is the estimator: self-attention over the image's features, read at the pooled one."""
        assert isinstance(context, InsertionContext)
        attended = self.regions(context.regions[:, :1], self.regions.remember(context.regions), None)
        return super().keyword_logits(replace(context, image=context.image + attended[:, 0]))

    def bag_scores(self, keyword_logits: Tensor) -> Tensor:
        """Eq. 6: the chance that each word is in the caption, if that draws a few keywords from the head."""
        return -torch.expm1(-(keyword_logits.float().log_softmax(-1) + self.log_bag_size).exp())

    def word_uncertainty(self, context: Context) -> Tensor:
        """(batch, vocabulary), from 0 to 1. No bag holds a stop word, so those come out as the most uncertain."""
        scores = self.bag_scores(self.keyword_logits(context)).nan_to_num(0.0)
        return scores.clamp_min(_LEAST_SCORE).log() / math.log(_LEAST_SCORE)

    def predict(self, batch: InsertionBatch, latents: Latents) -> dict[str, Tensor]:
        context = self.read(batch.prompt, latents)
        return {
            "keywords": self.keyword_logits(context),
            "order": self.precedence(context, batch.prompt.keywords).flatten(1).float(),
            "caption": self(context, batch.canvas),
        }

    def likelihood(
        self, batch: InsertionBatch, predicted: dict[str, Tensor], captions: pyro.plate, observe: bool
    ) -> Tensor:
        """A caption grows in stages, and a batch holds some of those. The observed sites, beside ``keywords``:

        ===========  ==========================  ===========================================================
        ``bag``      (batch, 1, vocabulary)      which content words the caption has (Eq. 7)
        ``order``    (batch, keywords²)          for each pair of keywords, whether the first comes first
        ``caption``  (slots,)                    a word or none for each slot of the batch's stages (Eq. 9)
        ===========  ==========================  ===========================================================
        """
        scores = self.bag_scores(predicted["keywords"])
        bag = scores.new_zeros(scores.shape[-2:]).scatter_(1, batch.bag, (batch.bag > 0).to(scores.dtype))
        present = batch.prompt.keywords[..., 0] > 0
        pairs = (present[:, :, None] & present[:, None]).triu(1).flatten(1)  # the prompt has them in their true order
        with captions:
            observe_keywords(batch.topics, predicted["keywords"], observe)
            # With this variance the log-density has no constant: it is -π times the squared error.
            error = dist.Normal(scores[..., None, :], math.tau**-0.5, validate_args=False).to_event(1)
            pyro.sample("bag", error, obs=bag[:, None] if observe else None)
            with pyro.plate("pairs", pairs.shape[1], dim=-1), poutine.mask(mask=pairs):
                in_order = dist.Bernoulli(logits=predicted["order"], validate_args=False)
                pyro.sample("order", in_order, obs=pairs.float() if observe else None)
        return observe_in_one_row(batch, "slots", predicted["caption"], observe)

    def forward(self, context: Context, canvas: Canvas) -> Tensor:
        """Eq. 5: the logits of a word or of ``NONE`` for each open slot, row by row: (slots, vocabulary)."""
        layout, inputs = Layout(canvas.present), context.words.inputs(canvas.words)
        by_row = replace(context, memories=[KeysValues(k[canvas.image], v[canvas.image]) for k, v in context.memories])
        x = self._embed(context, canvas, inputs, layout)
        x = self.through_layers(by_row, x, two_way_bias(canvas.present), None, layout)
        return self._logits(context, canvas, layout.tokens(inputs), x, layout.tokens(canvas.open))

    def precedence(self, context: Context, keywords: Tensor) -> Tensor:
        """(batch, keywords, keywords): the logit that one of ``Prompt.keywords`` comes before another."""
        keyword = self.keyword(torch.cat(keyword_parts(context.words, keywords), -1))
        leads, follows = self.order(keyword + context.image[:, None]).chunk(2, -1)
        before = leads @ follows.mT * leads.shape[-1] ** -0.5
        return before - before.mT

    def _embed(self, context: Context, canvas: Canvas, inputs: Tensor, layout: Layout) -> Tensor:
        """Attention knows distances alone, so each of the (rows, length, width) inputs is also shown its neighbours."""
        padded = F.pad(inputs * canvas.present[..., None], (0, 0, 1, 1))
        beside = layout.tokens(torch.cat([padded[:, :-2], padded[:, 2:]], -1))
        length = F.embedding(canvas.present.sum(1).clamp_max(_MOST_COUNTED), self.canvas_length)
        whole = context.image[canvas.image] + length + canvas.given.any(1, keepdim=True) * self.marks[1]
        x = layout.tokens(inputs + whole[:, None] + canvas.given[..., None] * self.marks[0])
        return self.dropout(x + self.neighbours(beside))

    def _logits(self, context: Context, canvas: Canvas, inputs: Tensor, x: Tensor, is_open: Tensor) -> Tensor:
        """From each token's input and output, which are (tokens, width), and whether the slot after it is open."""
        left = is_open.nonzero()[:, 0]
        x, right = self.output_norm(x), left + 1
        change, emptiness = self.slot(torch.cat([slots := x[left], x[right]], -1)).split([x.shape[1], 1], -1)
        slots = slots + change
        logits = context.words.scores(slots) + context.word_bias[canvas.image[canvas.open.nonzero()[:, 0]]]
        # A slot is empty if its next word is the one on its right, which is a question that MC³ can answer already.
        none = (slots * inputs[right]).sum(-1) * x.shape[1] ** -0.5 + emptiness[:, 0]
        logits[:, NONE] = none.to(logits.dtype)
        logits[:, START] = logits[:, STRANGER] = NEVER
        return logits


def two_way_bias(present: Tensor) -> Tensor:
    """No causal mask. A head that looks far back looks only a little ahead, and the reverse, to tell the two apart."""
    places, fading = torch.arange(present.shape[1], device=present.device), slopes(present.device)
    behind = places[:, None] - places
    bias = torch.where(behind >= 0, -fading * behind, fading.flip(0) * behind)
    return torch.where(present[:, None, None], bias, -torch.inf)  # (rows, heads, queries, keys)
