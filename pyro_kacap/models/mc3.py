"""The MC³ decoder (Eqs. 10 to 13).

A caption is a sequence of *actions*. With a vocabulary of V, an action below V writes that word, and action V + k is
the paper's ``<null>`` for keyword k: it *pops* that keyword, whole, into the caption.
"""

from dataclasses import dataclass
from typing import NamedTuple

import pyro
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.layers import causal_bias
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.model import Latents, observe_keywords
from pyro_kacap.models.transformer import (
    Architecture,
    Context,
    Prompt,
    Transformer,
    WordBatch,
    keyword_parts,
)
from pyro_kacap.text.vocabulary import END, START, STRANGER, Vocabulary

MOST_COUNTED = 5  # more pending keywords than training ever shows look like this many


@dataclass(frozen=True)
class MC3Context(Context):
    """Its memories hold the image tokens and then the keywords."""

    pop_embeddings: Tensor  # (batch, keywords, width)
    pop_bias: Tensor  # (batch, 1, keywords)
    popped_inputs: Tensor  # (batch, keywords, width): what the next position reads after a pop
    upcoming: Tensor  # (batch, keywords, width): what a position reads while this keyword must come next
    same_word: Tensor  # (batch, keywords): the word that a one-word keyword is, else <stranger>
    present: Tensor  # (batch, keywords) bool
    ordered: Tensor  # (batch,) bool


class Constraints(NamedTuple):
    """All that the pending keywords do to a position. Each part is (batch, positions, ...)."""

    inputs: Tensor  # (width,): Eq. 11's, apart from the previous action
    prompt_bias: Tensor  # (image tokens + keywords,): it hides the keywords that are placed
    pop_bias: Tensor  # (keywords,)
    barred: Tensor  # (keywords + 1,): words that cannot be written


class MC3Network(Transformer):
    def __init__(self, shape: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__(shape, vocabulary)
        width = shape.width
        self.phrase = nn.Linear(width, width, bias=False)
        self.next_keyword = nn.Linear(width, width, bias=False)
        self.pending_count = nn.Parameter(torch.randn(MOST_COUNTED + 1, width) * 0.1)
        self.pointer = nn.Linear(width, width)

    def read(self, prompt: Prompt, latents: Latents) -> MC3Context:
        words = self.lexicon(prompt.strangers, latents.words)
        image, image_tokens = self._see(prompt.features)
        first, mean, last = keyword_parts(words, prompt.keywords)
        keywords = self.keyword(torch.cat([first, mean, last], -1))
        size, first_ids = len(words.bias), prompt.keywords[..., 0]
        in_vocabulary = ((prompt.keywords > 0).sum(-1) == 1) & (first_ids < 2 * size)

        memory = self.memory_norm(torch.cat([image_tokens, keywords], 1))  # Z̃ of Eq. 12
        return MC3Context(
            latents=latents,
            words=words,
            word_bias=self._word_bias(words, prompt.features),
            image=image,
            memories=[layer.cross_attention.remember(memory) for layer in self.blocks],
            # A pop is scored like the keyword's first word, plus a pointer that learns what being a keyword changes.
            pop_embeddings=(first + keywords @ self.pointer.weight) * first.shape[-1] ** -0.5,
            pop_bias=(keywords @ self.pointer.bias)[:, None] * first.shape[-1] ** -0.5,
            popped_inputs=last + self.phrase(mean - last),
            upcoming=self.next_keyword(keywords) * prompt.ordered[:, None, None],
            same_word=torch.where(in_vocabulary, first_ids % size, STRANGER),
            present=first_ids > 0,
            ordered=prompt.ordered,
        )

    def predict(self, batch: WordBatch, latents: Latents) -> dict[str, Tensor]:
        context = self.read(batch.prompt, latents)
        return {"keywords": self.keyword_logits(context), "caption": self(context, batch.actions)}

    def likelihood(self, batch: WordBatch, predicted: dict[str, Tensor], captions: pyro.plate, observe: bool) -> Tensor:
        with captions:
            observe_keywords(batch.topics, predicted["keywords"], observe)
        return super().likelihood(batch, predicted, captions, observe)

    def forward(self, context: MC3Context, actions: Tensor) -> Tensor:
        """The logits of every action given those before it: (batch, positions, vocabulary + keywords)."""
        previous = F.pad(actions[:, :-1], (1, 0), value=START)
        pops = len(context.words.bias) + torch.arange(context.present.shape[1], device=actions.device)
        pending = context.present[:, None] & ((previous[..., None] == pops).cumsum(1) == 0)
        constraints = self.constraints(context, pending)
        x = self.dropout(self.embed(context, previous) + constraints.inputs)
        x = self.through_layers(context, x, causal_bias(x.shape[1], x.device), constraints.prompt_bias[:, None])
        return self.logits(context, x, constraints)

    def constraints(self, context: MC3Context, pending: Tensor) -> Constraints:
        """``pending`` is (batch, positions, keywords)."""
        first = pending & (pending.cumsum(-1) == 1)
        counted = F.embedding(pending.sum(-1).clamp_max(MOST_COUNTED), self.pending_count)
        # In order, the first alone may be popped: the paper's algorithm.
        poppable = torch.where(context.ordered[:, None, None], first, pending)
        # A pending keyword can be written only by popping it, and <end> is the last constraint of all.
        barred = torch.where(pending, context.same_word[:, None], STRANGER)
        return Constraints(
            inputs=context.image[:, None] + counted + first.to(counted.dtype) @ context.upcoming,
            prompt_bias=F.pad(torch.where(pending, 0.0, -torch.inf), (self.architecture.feature_tokens, 0)),
            pop_bias=torch.where(poppable, context.pop_bias, NEVER),
            barred=torch.cat([barred, torch.where(pending.any(-1, keepdim=True), END, START)], -1),
        )

    def embed(self, context: MC3Context, previous: Tensor) -> Tensor:
        """What Eq. 11 reads of the action before each position."""
        size = len(context.words.bias)
        rows = torch.arange(len(previous), device=previous.device)[:, None]
        return torch.where(
            (previous < size)[..., None],
            context.words.known(previous.clamp_max(size - 1)) * self.architecture.width**0.5,
            context.popped_inputs[rows, (previous - size).clamp_min(0)],
        )

    def logits(self, context: MC3Context, x: Tensor, constraints: Constraints) -> Tensor:
        """Eq. 13, with one ``<null>`` for each keyword."""
        x, barred = self.output_norm(x), constraints.barred
        pops = constraints.pop_bias.baddbmm(x, context.pop_embeddings.mT)
        logits = torch.cat([context.words.scores(x) + context.word_bias[:, None], pops], -1)
        return logits.scatter_add_(-1, barred, logits.new_full(barred.shape, NEVER))
