"""A network's layers at one value of the latent variables, for decoding. ``models/layers.py`` is the readable path.

A pass is a hundred small operations on a few rows, so its time goes into calls and into reading weights, not into
arithmetic. Hence plain functions instead of modules, packed weights, and products that are worked out ahead.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.encoders.products import Product, frozen_product
from pyro_kacap.models import Bank, Latents
from pyro_kacap.models.layers import HEADS, ExpandableLayer, KeysValues
from pyro_kacap.models.transformer import Transformer


class FoldedPrompt(NamedTuple):
    """Cross-attention's projections multiplied into each image's few keys and values, which all its beams share."""

    offsets: Tensor  # (batch, 1, heads × tokens)
    scorers: Tensor  # (batch, heads × tokens, width)
    results: Tensor  # (batch, heads × tokens, width)

    @classmethod
    def of(cls, layer: ExpandableLayer, memory: KeysValues) -> "FoldedPrompt":
        query, output, norm = layer.cross_attention.query, layer.cross_attention.output, layer.cross_norm
        batch, _, tokens, head_width = memory.keys.shape
        keys, values = (part.transpose(0, 1).flatten(1, 2) for part in memory)  # (heads, batch × tokens, head width)
        keys = keys * head_width**-0.5
        scorers = keys @ query.weight.view(HEADS, head_width, -1)
        offsets = (scorers @ norm.bias)[..., None] + keys @ query.bias.view(HEADS, -1, 1)
        results = values @ output.weight.T.view(HEADS, head_width, -1) + output.bias / HEADS
        offsets, scorers, results = (
            part.unflatten(1, (batch, tokens)).transpose(0, 1).flatten(1, 2)
            for part in (offsets, scorers * norm.weight, results)
        )
        return cls(offsets.mT, scorers, results)

    def select(self, rows: Tensor) -> "FoldedPrompt":
        return FoldedPrompt(*(part.index_select(0, rows) for part in self))

    def attend(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Eq. 12, in place on (batch, rows, width). The bias is (batch, rows, 1, tokens)."""
        rows = x.view(len(self.offsets), -1, x.shape[-1])  # a single image's prompt serves the whole batch
        scores = self.offsets.baddbmm(torch.layer_norm(rows, x.shape[-1:]), self.scorers.mT)
        scores = scores.view(*rows.shape[:2], HEADS, -1)
        rows.baddbmm_((scores if bias is None else scores.add_(bias)).softmax(-1).flatten(2), self.results)
        return x


class FrozenLayer:
    """Its masks must be hard, and the shut members pruned."""

    def __init__(self, layer: ExpandableLayer, tokens: Bank | None, units: Bank | None) -> None:
        attention, width = layer.self_attention, layer.self_attention.query.in_features
        query, key_value = attention.query, attention.key_value
        embeddings = query.weight.new_zeros(0, width) if tokens is None else tokens.weights
        incoming, bias, outgoing = layer.units(units).weights.split([width, 1, width], -1)
        # (keys and values, 1, heads, tokens, head width)
        self.pseudo_tokens = key_value(embeddings).view(-1, 2, 1, HEADS, width // HEADS).permute(1, 2, 3, 0, 4)
        self._query_key_value = _after(
            layer.self_norm,
            frozen_product(torch.cat([query.weight, key_value.weight]), torch.cat([query.bias, key_value.bias])),
        )
        self._output = frozen_product(attention.output.weight, attention.output.bias)
        self._incoming = _after(layer.unit_norm, frozen_product(incoming, bias[:, 0]))
        self._outgoing = frozen_product(outgoing.T)
        self._multiplicative = layer.multiplicative

    def query_key_value(self, x: Tensor) -> Tensor:
        """From (batch, rows, width) to (3, batch, heads, rows, head width)."""
        return self._query_key_value(x).view(*x.shape[:2], 3, HEADS, -1).permute(2, 0, 3, 1, 4)

    def attend(self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        attended = F.scaled_dot_product_attention(queries, keys, values, bias.contiguous())  # as CUDA needs it
        return self._output(attended.transpose(1, 2).reshape_as(x)).add_(x)

    def transform(self, x: Tensor) -> Tensor:
        change = self._outgoing(self._incoming(x).relu_())
        return x * (1 + change) if self._multiplicative else change.add_(x)


class FrozenStack:
    @torch.no_grad()
    def __init__(self, network: Transformer, latents: Latents) -> None:
        banks, lexicon = latents.banks, network.lexicon
        self.layers = [
            FrozenLayer(layer, banks.get(f"layer{i}_tokens"), banks.get(f"layer{i}_units"))
            for i, layer in enumerate(network.blocks)
        ]
        self.word_scores = frozen_product(lexicon(lexicon.meanings[:0], latents.words).embeddings)
        # Any other of the network's linear layers, packed at its first use.
        self.product: Callable[[nn.Linear], Product] = cache(lambda linear: frozen_product(linear.weight, linear.bias))
        self.most_tokens = max(layer.pseudo_tokens.shape[3] for layer in self.layers)
        self.starts = [self.most_tokens - layer.pseudo_tokens.shape[3] for layer in self.layers]

    def __call__(
        self,
        x: Tensor,
        remember: Callable[[int, Tensor], Tensor],
        bias: Tensor,
        prompts: list[FoldedPrompt],
        prompt_bias: Tensor | None = None,
    ) -> Tensor:
        """``remember`` turns a layer's new keys and values into all that it attends to, pseudo-tokens first."""
        for i, (layer, prompt, start) in enumerate(zip(self.layers, prompts, self.starts, strict=True)):
            new = layer.query_key_value(x)
            keys, values = remember(i, new[1:]).unbind()
            x = layer.attend(x, new[0], keys, values, bias[..., start:])
            x = layer.transform(prompt.attend(x, prompt_bias))
        return x


def _after(norm: nn.LayerNorm, product: Product) -> Callable[[Tensor], Tensor]:
    arguments = norm.normalized_shape, norm.weight.detach(), norm.bias.detach()
    return lambda x: product(torch.layer_norm(x, *arguments))
