"""The insertion transformer and the uncertainty estimator of Fei et al. (2023), with that paper's equation numbers."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.batch import Batch, Canvas, InsertionBatch, Prompt
from pyro_kacap.models.layers import Attention, KeysValues, Layout, slopes
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.network import Architecture, Context, Latents, Network, keyword_parts
from pyro_kacap.text.vocabulary import END, START, STRANGER

NONE = END  # the action that leaves a slot empty; <end> itself is on the canvas from the start
_MOST_COUNTED = 16  # longer canvases look this long
_LEAST_SCORE = 1e-3  # below it the estimator says only that a word is unlikely


@dataclass(frozen=True)
class InsertionContext(Context):
    regions: Tensor  # (batch, image tokens, width)


class InsertionNetwork(Network):
    """Every part that MC³ lacks starts at zero, so that MC³'s weights make a working start."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.width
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

    def predict(self, context: Context, batch: Batch) -> Tensor:
        assert isinstance(batch, InsertionBatch)
        return self(context, batch.canvas)

    def forward(self, context: Context, canvas: Canvas) -> Tensor:
        """Eq. 5: the logits of a word or of ``NONE`` for each open slot, row by row: (slots, vocabulary)."""
        layout, banks = Layout(canvas.present), context.latents.banks
        inputs = context.words.inputs(canvas.words)
        x, bias = self._embed(context, canvas, inputs, layout), two_way_bias(canvas.present)
        for i, (layer, memory) in enumerate(zip(self.blocks, context.memories, strict=True)):
            x = layer.attend_to_self(x, banks.get(f"layer{i}_tokens"), bias, layout)
            x = layer.attend_to_prompt(x, KeysValues(*(part[canvas.image] for part in memory)), None, layout)
            x = layer.transform(x, banks.get(f"layer{i}_units"))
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
