"""``MC3Network.forward`` one position at a time, for decoding. That is the readable path, and this the fast one."""

from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.decoding.small.frozen import FoldedPrompt, FrozenStack
from pyro_kacap.models.layers import HEADS, slopes
from pyro_kacap.models.mc3 import Constraints, MC3Context, MC3Network

_FIRST_CAPACITY = 72  # keys for each image: a usual caption at beam 4. It doubles when that is too little
_MOST_TABULATED = 5  # keywords; the table has a row for every subset of them


class KVCache:
    """The preallocated key/value cache, filled at first with the pseudo-tokens.

    An image's beams share one cache, to which every step appends. A beam's attention bias hides the entries that are
    not its ancestors', so choosing new beams copies no keys.
    """

    def __init__(self, network: MC3Network, context: MC3Context, stack: FrozenStack) -> None:
        self.network, self._stack, self._words_from = network, stack, stack.most_tokens
        self.context = replace(context.scored_by(stack.word_scores), memories=[])
        self._inputs = _InputTables(network, self.context)
        self._prompts = [FoldedPrompt.of(*pair) for pair in zip(network.blocks, context.memories, strict=True)]
        (batch, width), capacity = context.image.shape, self._words_from + _FIRST_CAPACITY
        self._cache = context.image.new_empty(len(stack.layers), 2, batch, HEADS, capacity, width // HEADS)
        for layer, cache, start in zip(stack.layers, self._cache, stack.starts, strict=True):
            cache[:, :, :, start : self._words_from] = layer.pseudo_tokens
        self._bias = context.image.new_zeros(batch, HEADS, 1, self._words_from)  # (batch, heads, beams, keys)
        self._slopes = slopes(context.image.device)

    def step(self, previous: np.ndarray, pending: np.ndarray) -> Tensor:
        """The logits after each of (batch, beams) ``previous`` actions."""
        (batch, beams), used = previous.shape, self._bias.shape[-1]
        if used + beams > self._cache.shape[-2]:
            self._cache = F.pad(self._cache, (0, 0, 0, used + beams))
        self._bias[..., self._words_from :].sub_(self._slopes)
        self._bias = torch.cat([self._bias, _only_itself(batch, beams, self._bias.device)], -1)

        def remember(layer: int, new: Tensor) -> Tensor:
            cache, start = self._cache[layer], self._stack.starts[layer]
            cache.narrow(3, used, beams).copy_(new)
            return cache.narrow(3, start, used + beams - start)

        x, constraints = self._inputs(previous, pending)
        x = self._stack(x, remember, self._bias, self._prompts, constraints.prompt_bias.unsqueeze(2))
        return self.network.logits(self.context, x, constraints)

    def keep(self, images: list[int], parents: list[list[int]]) -> None:
        """Go on with these of the batch's ``images``, each with the beams that descend from its ``parents``.

        Only the images that change their place are copied.
        """
        device = self._bias.device
        if (count := len(images)) < len(self._bias):
            rows, used = torch.tensor(images, device=device), self._bias.shape[-1]
            self.context, self._bias = self.context.select(rows), self._bias[rows]
            self._inputs.keep(images, self.context)
            moved = (rows != torch.arange(count, device=device)).nonzero()[:, 0]
            for part in (self._cache[..., :used, :].movedim(2, 0), *chain(*self._prompts)):
                part[moved] = part[rows[moved]]
            self._cache = self._cache[:, :, :count]
            self._prompts = [FoldedPrompt(*(part[:count] for part in prompt)) for prompt in self._prompts]
        index = torch.tensor(parents, device=device)[:, None, :, None]
        self._bias = self._bias.gather(2, index.expand(-1, HEADS, -1, self._bias.shape[-1]))


class _InputTables:
    """What MC³ reads at a step, looked up. Working it out would take a sixth of the step."""

    def __init__(self, network: MC3Network, context: MC3Context) -> None:
        self._network, self._context, self._device = network, context, context.image.device
        (batch, slots), width = context.present.shape, context.image.shape[1]
        self._images = np.arange(batch)[:, None]  # of the context, those still being captioned
        self._size, self._scale = len(context.words.bias), width**0.5
        # A pop reads word 0's embedding like any other action, so its row takes that off again. Row 0 is for words.
        popped = context.popped_inputs.flatten(0, 1) - context.words.embeddings[0] * self._scale
        self._popped = torch.cat([popped.new_zeros(1, width), popped])
        self._tables: list[Tensor] = []
        if slots <= _MOST_TABULATED:
            self._bits = 1 << np.arange(slots)
            subsets = self._tensor(np.arange(2**slots)[:, None] & self._bits > 0).expand(batch, -1, -1)
            self._tables = [part.flatten(0, 1) for part in network.constraints(context, subsets)]

    def __call__(self, previous: np.ndarray, pending: np.ndarray) -> tuple[Tensor, Constraints]:
        """From (batch, beams) actions and (batch, beams, keywords) flags, the first layer's input."""
        slots, pops = pending.shape[-1], previous >= self._size
        if self._tables:
            rows = self._tensor(pending @ self._bits + (self._images << slots))
            constraints = Constraints(*[torch.embedding(table, rows) for table in self._tables])
        else:
            constraints = self._network.constraints(self._context, self._tensor(pending))
        x = constraints.inputs
        if pops.any():
            rows = self._tensor((previous + self._images * slots + 1 - self._size) * pops)
            x, previous = x + torch.embedding(self._popped, rows), previous * ~pops
        words = torch.embedding(self._context.words.embeddings, self._tensor(previous))
        return x.add(words, alpha=self._scale), constraints

    def keep(self, images: list[int], context: MC3Context) -> None:
        self._images, self._context = self._images[images], context

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@lru_cache(maxsize=64)
def _only_itself(batch: int, beams: int, device: torch.device) -> Tensor:
    return torch.eye(beams, device=device).log_().expand(batch, HEADS, -1, -1)
