"""``InsertionNetwork.forward`` for decoding. That is the readable path, and this the fast one.

Indices are worked out in NumPy, whose calls cost a third of PyTorch's.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.decoding.small.frozen import FoldedPrompt, FrozenStack
from pyro_kacap.models.insertion import NONE, Canvas, InsertionNetwork, two_way_bias
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.transformer import Context
from pyro_kacap.text.vocabulary import START, STRANGER


class FastInsertion:
    """Every word sees every other, so there is no cache: only the images' side is kept between stages."""

    def __init__(self, network: InsertionNetwork, context: Context, stack: FrozenStack) -> None:
        self._stack = stack
        self._neighbours, self._hidden, self._change = map(stack.product, (network.neighbours, *network.slot[::2]))
        self._norm, self._words, self._device = network.output_norm, context.words, context.image.device
        self._prompts = [FoldedPrompt.of(*pair) for pair in zip(network.blocks, context.memories, strict=True)]
        self._word_bias = context.word_bias.clone()
        self._word_bias[:, START] = self._word_bias[:, STRANGER] = NEVER
        # For each image and length: a word on a canvas with no keyword, one beside a keyword, and a keyword's own.
        marks = F.pad(network.marks.flip(0).cumsum(0), (0, 0, 1, 0))
        self._extras = (context.image[:, None, None] + (network.canvas_length[:, None] + marks)).flatten(0, 2)
        self._lengths = len(network.canvas_length)

    def __call__(self, canvas: Canvas) -> Tensor:
        """The canvas is on the CPU."""
        inputs, x = self._embed(canvas)
        (rows, length), present = canvas.present.shape, canvas.present.numpy()
        bias = _distance_bias(length, self._stack.most_tokens, self._device)
        if not present.all():
            padding = self._tensor(np.where(present, 0, -np.inf).astype(np.float32))
            bias = bias + F.pad(padding, (self._stack.most_tokens, 0))[:, None, None]

        def remember(layer: int, new: Tensor) -> Tensor:
            return torch.cat([self._stack.layers[layer].pseudo_tokens.expand(-1, rows, -1, -1, -1), new], 3)

        prompts = self._prompts
        if len(self._word_bias) > 1:  # one image's rows can share its prompt, with no copy
            prompts = [prompt.select(canvas.image.to(self._device)) for prompt in prompts]
        x = self._stack(x, remember, bias, prompts)
        return self._logits(canvas, inputs.flatten(0, 1), x.flatten(0, 1))

    def _embed(self, canvas: Canvas) -> tuple[Tensor, Tensor]:
        present, given, (size, width) = canvas.present.numpy(), canvas.given.numpy(), self._words.embeddings.shape
        ids = canvas.words.to(self._device)
        if canvas.words.numpy().max() < size:
            inputs = torch.embedding(self._words.embeddings, ids).mul_(width**0.5)
        else:
            inputs = self._words.inputs(ids)
        padded = F.pad(inputs if present.all() else inputs * self._tensor(present[..., None]), (0, 0, 1, 1))
        x = self._neighbours(torch.cat([padded[:, :-2], padded[:, 2:]], -1)).add_(inputs)
        whole = 3 * (canvas.image.numpy() * self._lengths + np.minimum(present.sum(1), self._lengths - 1))
        return inputs, x.add_(torch.embedding(self._extras, self._tensor((whole + given.any(1))[:, None] + given)))

    def _logits(self, canvas: Canvas, inputs: Tensor, x: Tensor) -> Tensor:
        left, width = np.flatnonzero(canvas.open.numpy()), x.shape[1]
        sides = self._norm(torch.embedding(x, self._tensor(left[:, None] + (0, 1)))).flatten(1)
        hidden = self._hidden(sides)
        change = self._change(hidden * torch.special.ndtr(hidden))  # GELU, whose own kernel is slow to start
        slots, images = sides[:, :width] + change[:, :width], canvas.image.numpy()[left // canvas.open.shape[1]]
        logits = self._stack.word_scores(slots).add_(torch.embedding(self._word_bias, self._tensor(images)))
        none = torch.linalg.vecdot(slots, torch.embedding(inputs, self._tensor(left + 1)))
        logits[:, NONE] = change[:, width].add(none, alpha=width**-0.5)
        return logits

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@lru_cache(maxsize=32)
def _distance_bias(length: int, pseudo_tokens: int, device: torch.device) -> Tensor:
    return F.pad(two_way_bias(torch.ones(1, length, dtype=torch.bool, device=device)), (pseudo_tokens, 0))
