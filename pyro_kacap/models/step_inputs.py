"""What MC³ reads at a step of decoding, looked up in tables. Working it out would take a sixth of the step."""

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.models.mc3_network import Constraints, MC3Context, MC3Network

_MOST_TABULATED = 5  # keywords; the table has a row for every subset of them


class StepInputs:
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
