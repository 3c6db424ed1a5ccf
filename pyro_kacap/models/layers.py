"""The expandable transformer layer (Eqs. 2 and 6 to 12). Its random parts arrive as arguments."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.priors import SHUT, Bank

HEADS = 4


class KeysValues(NamedTuple):
    keys: Tensor  # (batch, heads, length, head width)
    values: Tensor


class Dropout(nn.Module):
    """Spends a random byte on each value. ``nn.Dropout`` spends eight, which takes a tenth of a step on a CPU."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.cut = round(256 * share)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cut:
            return x
        noise = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        kept = noise.view(torch.uint8)[: x.numel()].view(x.shape) >= self.cut
        return x * kept.to(x.dtype).mul_(256 / (256 - self.cut))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def remember(self, source: Tensor) -> KeysValues:
        return KeysValues(*map(_split_heads, self.key_value(source).chunk(2, -1)))

    def forward(self, x: Tensor, memory: KeysValues, bias: Tensor) -> Tensor:
        attended = F.scaled_dot_product_attention(_split_heads(self.query(x)), *memory, attn_mask=bias)
        return self.output(attended.transpose(1, 2).flatten(2))


def _split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def _concatenate(first: KeysValues, second: KeysValues) -> KeysValues:
    batch = len(second.keys)
    return KeysValues(*(torch.cat([a.expand(batch, -1, -1, -1), b], 2) for a, b in zip(first, second, strict=True)))


def distance_bias(queries: int, keys: int, device: torch.device) -> Tensor:
    """Causal attention that fades with distance (ALiBi). No position is learned, so none is ever out of range."""
    distance = torch.arange(keys - queries, keys, device=device)[:, None] - torch.arange(keys, device=device)
    slopes = 3.0 ** -torch.arange(HEADS, device=device)
    return (-slopes[:, None, None] * distance).masked_fill(distance < 0, -torch.inf)  # (heads, queries, keys)


def feed_forward(x: Tensor, units: Bank) -> Tensor:
    """Eq. 8. A unit's row holds its input weights, its bias and its output weights."""
    width = x.shape[-1]
    incoming, bias, outgoing = units.weights.split([width, 1, width], -1)
    return F.linear(x, incoming, bias.squeeze(-1)).relu() @ (outgoing * units.mask[:, None])


class ExpandableLayer(nn.Module):
    def __init__(self, width: int, *, fixed_units: Tensor | None, multiplicative: bool, dropout: float) -> None:
        """``fixed_units`` are point-estimate feed-forward weights, for a layer that has no expandable ones."""
        super().__init__()
        self.self_norm, self.cross_norm, self.unit_norm = (nn.LayerNorm(width) for _ in range(3))
        self.self_attention, self.cross_attention = Attention(width), Attention(width)
        self.fixed_units = None if fixed_units is None else nn.Parameter(fixed_units)
        self.multiplicative = multiplicative
        self.dropout = Dropout(dropout)

    def attend_to_self(self, x: Tensor, tokens: Bank | None, past: KeysValues | None) -> tuple[Tensor, KeysValues]:
        """Eqs. 6 and 7: attend to the pseudo-tokens, to the ``past`` words and to ``x`` itself."""
        normed = self.self_norm(x)
        memory = self.self_attention.remember(normed)
        if past is None and tokens is not None:
            past = self.self_attention.remember(tokens.weights[None])
        if past is not None:
            memory = _concatenate(past, memory)
        token_count = 0 if tokens is None else len(tokens.mask)
        bias = distance_bias(x.shape[1], memory.keys.shape[2] - token_count, x.device)
        if tokens is not None:
            # Eq. 2, on the logit: a pseudo-token that was merely zeroed would still draw attention.
            bias = torch.cat([tokens.mask.clamp_min(SHUT).log().expand(*bias.shape[:2], -1), bias], -1)
        return x + self.dropout(self.self_attention(normed, memory, bias[None])), memory

    def attend_to_prompt(self, x: Tensor, prompt: KeysValues, bias: Tensor) -> Tensor:
        """Eq. 12."""
        return x + self.dropout(self.cross_attention(self.cross_norm(x), prompt, bias))

    def transform(self, x: Tensor, units: Bank | None) -> Tensor:
        """Eqs. 8 and 9."""
        if units is None:
            assert self.fixed_units is not None
            units = Bank(self.fixed_units, self.fixed_units.new_ones(len(self.fixed_units)))
        change = self.dropout(feed_forward(self.unit_norm(x), units))
        return x * (1 + change) if self.multiplicative else x + change
