"""``MC3Network.forward`` one position at a time, for decoding. That is the readable path, and this the fast one."""

from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.models.frozen import FoldedPrompt, Frozen
from pyro_kacap.models.layers import HEADS, slopes
from pyro_kacap.models.mc3_network import MC3Context, MC3Network
from pyro_kacap.models.step_inputs import StepInputs

_FIRST_CAPACITY = 72  # keys for each image: a usual caption at beam 4. It doubles when that is too little


class Steps:
    """The preallocated key/value cache, filled at first with the pseudo-tokens.

    An image's beams share one cache, to which every step appends. A beam's attention bias hides the entries that are
    not its ancestors', so choosing new beams copies no keys.
    """

    def __init__(self, network: MC3Network, context: MC3Context, frozen: Frozen | None = None) -> None:
        self._layers, word_scores, _ = frozen or Frozen.of(network, context.latents)
        self.network, self.context = network, replace(context.scored_by(word_scores), memories=[])
        self._inputs = StepInputs(network, self.context)
        self._prompts = [FoldedPrompt.of(*pair) for pair in zip(network.blocks, context.memories, strict=True)]
        (batch, width), counts = context.image.shape, [layer.pseudo_tokens.shape[3] for layer in self._layers]
        self._words_from = max(counts)
        self._starts = [self._words_from - count for count in counts]
        self._cache = context.image.new_empty(
            len(counts), 2, batch, HEADS, self._words_from + _FIRST_CAPACITY, width // HEADS
        )
        for layer, cache, start in zip(self._layers, self._cache, self._starts, strict=True):
            cache[:, :, :, start : self._words_from] = layer.pseudo_tokens
        self._bias = context.image.new_zeros(batch, HEADS, 1, self._words_from)  # (batch, heads, beams, keys)
        self._slopes = slopes(context.image.device)

    def __call__(self, previous: np.ndarray, pending: np.ndarray) -> Tensor:
        """The logits after each of (batch, beams) ``previous`` actions."""
        (batch, beams), used = previous.shape, self._bias.shape[-1]
        if used + beams > self._cache.shape[-2]:
            self._cache = F.pad(self._cache, (0, 0, 0, used + beams))
        self._bias[..., self._words_from :].sub_(self._slopes)
        self._bias = torch.cat([self._bias, _only_itself(batch, beams, self._bias.device)], -1)

        x, constraints = self._inputs(previous, pending)
        prompt_bias = constraints.prompt_bias.unsqueeze(2)
        for layer, prompt, start, cache in zip(self._layers, self._prompts, self._starts, self._cache, strict=True):
            new = layer.query_key_value(x)
            cache.narrow(3, used, beams).copy_(new[1:])
            keys, values = cache.narrow(3, start, used + beams - start).unbind()
            x = layer.attend(x, new[0], keys, values, self._bias[..., start:])
            x = layer.transform(prompt.attend(x, prompt_bias))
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


@lru_cache(maxsize=64)
def _only_itself(batch: int, beams: int, device: torch.device) -> Tensor:
    return torch.eye(beams, device=device).log_().expand(batch, HEADS, -1, -1)
