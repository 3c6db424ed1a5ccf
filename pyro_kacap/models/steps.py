"""``MC3Network.forward`` one position at a time, for decoding. That is the readable path, and this the fast one.

A step is a hundred small operations on a few rows, so its time goes into calls and into reading weights, not into
arithmetic. Hence plain tensors instead of modules, and products that are worked out ahead.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.layers import HEADS, ExpandableLayer, KeysValues, slopes
from pyro_kacap.models.mc3_network import MC3Context, MC3Network
from pyro_kacap.models.network import Latents, Network
from pyro_kacap.models.priors import Bank

_FIRST_CAPACITY = 72  # keys for each image: a usual caption at beam 4. It doubles when that is too little

Affine = tuple[Tensor, Tensor]  # a bias and an (inputs, outputs) matrix


class LayerWeights(NamedTuple):
    """A layer at one value of the latent variables. Its masks must be hard, and the shut members pruned."""

    pseudo_tokens: Tensor  # (keys and values, 1, heads, tokens, head width)
    query_key_value: Affine
    output: Affine
    incoming: Affine
    outgoing: Tensor
    multiplicative: bool

    @classmethod
    def of(cls, layer: ExpandableLayer, tokens: Bank | None, units: Bank | None) -> "LayerWeights":
        attention, width = layer.self_attention, layer.self_attention.query.in_features
        query, key_value, output = attention.query, attention.key_value, attention.output
        embeddings = query.weight.new_zeros(0, width) if tokens is None else tokens.weights
        incoming, bias, outgoing = layer.units(units).weights.split([width, 1, width], -1)
        return cls(
            key_value(embeddings).view(len(embeddings), 2, 1, HEADS, width // HEADS).permute(1, 2, 3, 0, 4),
            _after(
                layer.self_norm, torch.cat([query.weight, key_value.weight]), torch.cat([query.bias, key_value.bias])
            ),
            (output.bias.detach(), output.weight.T.contiguous()),
            _after(layer.unit_norm, incoming, bias[:, 0]),
            outgoing.contiguous(),
            layer.multiplicative,
        )


@torch.no_grad()
def step_weights(network: Network, latents: Latents) -> list[LayerWeights]:
    banks = latents.banks
    return [
        LayerWeights.of(layer, banks.get(f"layer{i}_tokens"), banks.get(f"layer{i}_units"))
        for i, layer in enumerate(network.blocks)
    ]


def _after(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> Affine:
    """A linear map with the gain and the shift of the norm before it folded in."""
    return bias + weight @ norm.bias, (weight * norm.weight).T.contiguous()


def _folded(layer: ExpandableLayer, memory: KeysValues) -> tuple[Tensor, Tensor, Tensor]:
    """Cross-attention's projections multiplied into each image's few keys and values, which all its beams share."""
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
    return offsets.mT, scorers.mT, results


class Steps:
    """The preallocated key/value cache, filled at first with the pseudo-tokens.

    An image's beams share one cache, to which every step appends. A beam's attention bias hides the entries that are
    not its ancestors', so choosing new beams copies no keys.
    """

    def __init__(self, network: MC3Network, context: MC3Context, weights: list[LayerWeights] | None = None) -> None:
        self.network, self.context = network, context
        self._weights = weights or step_weights(network, context.latents)
        self._prompts = [_folded(*pair) for pair in zip(network.blocks, context.memories, strict=True)]
        (batch, width), counts = context.image.shape, [layer.pseudo_tokens.shape[3] for layer in self._weights]
        self._words_from = max(counts)
        self._starts = [self._words_from - count for count in counts]
        self._cache = context.image.new_empty(
            len(counts), 2, batch, HEADS, self._words_from + _FIRST_CAPACITY, width // HEADS
        )
        for layer, cache, start in zip(self._weights, self._cache, self._starts, strict=True):
            cache[:, :, :, start : self._words_from] = layer.pseudo_tokens
        self._bias = context.image.new_zeros(batch, HEADS, 1, self._words_from)  # (batch, heads, beams, keys)
        self._slopes = slopes(context.image.device)

    def __call__(self, previous: Tensor, pending: Tensor) -> Tensor:
        """The logits after each of (batch, beams) ``previous`` actions."""
        (batch, beams), used = previous.shape, self._bias.shape[-1]
        if used + beams > self._cache.shape[-2]:
            self._cache = F.pad(self._cache, (0, 0, 0, used + beams))
        itself = torch.eye(beams, device=previous.device).log_().expand(batch, HEADS, -1, -1)
        self._bias[..., self._words_from :].sub_(self._slopes)
        self._bias = torch.cat([self._bias, itself], -1)

        x, prompt_bias = self.network.embed(self.context, previous, pending)
        x, prompt_bias, width = x.flatten(0, 1), prompt_bias.transpose(1, 2), x.shape[-1:]
        for i, (layer, start, cache) in enumerate(zip(self._weights, self._starts, self._cache, strict=True)):
            new = _apply(layer.query_key_value, torch.layer_norm(x, width))
            new = new.view(batch, beams, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            cache.narrow(3, used, beams).copy_(new[1:])
            keys, values = cache.narrow(3, start, used + beams - start).unbind()
            attended = F.scaled_dot_product_attention(new[0], keys, values, self._bias[..., start:])
            x = _apply(layer.output, attended.transpose(1, 2).reshape_as(x)).add_(x).view(batch, beams, -1)

            offsets, scorers, results = self._prompts[i]
            scores = offsets.baddbmm(torch.layer_norm(x, width), scorers).view(batch, beams, HEADS, -1)
            x = self._transform(i, x.baddbmm_(scores.add_(prompt_bias).softmax(-1).flatten(2), results).flatten(0, 1))
        return self.network.logits(self.context, x.view(batch, beams, -1), pending)

    def keep(self, images: list[int], parents: list[list[int]]) -> None:
        """Go on with these of the batch's ``images``, each with the beams that descend from its ``parents``."""
        device = self._bias.device
        if len(images) < len(self._bias):
            rows, used = torch.tensor(images, device=device), self._bias.shape[-1]
            self.context, self._bias = self.context.select(rows), self._bias[rows]
            self._prompts = [(a[rows], b.mT[rows].mT, c[rows]) for a, b, c in self._prompts]
            moved = next((row for row, image in enumerate(images) if row != image), len(images))
            self._cache[:, :, moved : len(images), :, :used] = self._cache[..., :used, :].index_select(2, rows[moved:])
            self._cache = self._cache[:, :, : len(images)]
        index = torch.tensor(parents, device=device)[:, None, :, None]
        self._bias = self._bias.gather(2, index.expand(-1, HEADS, -1, self._bias.shape[-1]))

    def _transform(self, i: int, x: Tensor) -> Tensor:
        layer = self._weights[i]
        hidden = _apply(layer.incoming, torch.layer_norm(x, x.shape[-1:])).relu_()
        return x * (1 + hidden @ layer.outgoing) if layer.multiplicative else x.addmm_(hidden, layer.outgoing)


def _apply(affine: Affine, x: Tensor) -> Tensor:
    return torch.addmm(affine[0], x, affine[1])
