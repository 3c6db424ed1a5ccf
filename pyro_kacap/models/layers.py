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


class Layout:
    """Where a batch's tokens lie in its rows. Only attention needs rows, so the rest never computes on padding."""

    def __init__(self, present: Tensor | None = None) -> None:
        """``present`` is (batch, length). Without it the tokens are in rows already."""
        self._shape = None if present is None else present.shape
        self._places = None if present is None or present.all() else present.flatten().nonzero()[:, 0]

    def rows(self, tokens: Tensor) -> Tensor:
        if self._shape is None:
            return tokens
        if self._places is not None:
            tokens = tokens.new_zeros(self._shape.numel(), tokens.shape[1]).index_copy_(0, self._places, tokens)
        return tokens.unflatten(0, self._shape)

    def tokens(self, rows: Tensor) -> Tensor:
        if self._shape is None:
            return rows
        return rows.flatten(0, 1) if self._places is None else rows.flatten(0, 1).index_select(0, self._places)


IN_ROWS = Layout()


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def remember(self, source: Tensor, layout: Layout = IN_ROWS) -> KeysValues:
        return KeysValues(*map(_split_heads, layout.rows(self.key_value(source)).chunk(2, -1)))

    def forward(self, x: Tensor, memory: KeysValues, bias: Tensor | None, layout: Layout = IN_ROWS) -> Tensor:
        bias = None if bias is None else bias.contiguous()  # CUDA's kernels refuse any other
        attended = F.scaled_dot_product_attention(_split_heads(layout.rows(self.query(x))), *memory, attn_mask=bias)
        return self.output(layout.tokens(attended.transpose(1, 2).flatten(2)))


def _split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def for_each_row(shared: Tensor, rows: int) -> Tensor:
    """From one value, or one for each sample, to one for each row."""
    return shared[:, None].expand(-1, rows // len(shared), *shared.shape[1:]).flatten(0, 1)


def slopes(device: torch.device) -> Tensor:
    """How fast each head's attention fades with distance (ALiBi). No position is learned, so none is out of range."""
    return 3.0 ** -torch.arange(HEADS, device=device)[:, None, None]


def causal_bias(length: int, device: torch.device) -> Tensor:
    behind = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)
    return (-slopes(device) * behind).masked_fill(behind < 0, -torch.inf)[None]  # (1, heads, queries, keys)


def feed_forward(x: Tensor, units: Bank) -> Tensor:
    """Eq. 8. A unit's row holds its input weights, its bias and its output weights."""
    width = x.shape[-1]
    incoming, bias, outgoing = units.weights.split([width, 1, width], -1)
    if units.stacked:
        hidden = bias.mT.baddbmm(x.reshape(len(bias), -1, width), incoming.mT).relu()
        return (hidden * units.mask[:, None] @ outgoing).view_as(x)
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

    def forward(
        self,
        x: Tensor,
        tokens: Bank | None,
        units: Bank | None,
        bias: Tensor,
        prompt: KeysValues,
        prompt_bias: Tensor | None,
        layout: Layout,
    ) -> Tensor:
        x = self.attend_to_self(x, tokens, bias, layout)
        x = x + self.dropout(self.cross_attention(self.cross_norm(x), prompt, prompt_bias, layout))  # Eq. 12
        return self.transform(x, units)

    def attend_to_self(self, x: Tensor, tokens: Bank | None, bias: Tensor, layout: Layout) -> Tensor:
        """Eqs. 6 and 7: attend to the pseudo-tokens, and to those of ``x`` that ``bias`` shows."""
        normed = self.self_norm(x)
        memory = self.self_attention.remember(normed, layout)
        if tokens is not None:
            weights, mask = tokens if tokens.stacked else (part[None] for part in tokens)
            pairs = zip(self.self_attention.remember(weights), memory, strict=True)
            memory = KeysValues(*(torch.cat([for_each_row(first, len(own)), own], 2) for first, own in pairs))
            # Eq. 2, on the logit: a pseudo-token that was merely zeroed would still draw attention.
            shown = (mask + SHUT).log()[:, None, None]
            if tokens.stacked:
                shown, bias = (for_each_row(part, len(memory.keys)) for part in (shown, bias))
            bias = torch.cat([shown.expand(*bias.shape[:3], -1), bias], -1)
        return x + self.dropout(self.self_attention(normed, memory, bias, layout))

    def transform(self, x: Tensor, units: Bank | None) -> Tensor:
        """Eqs. 8 and 9."""
        change = self.dropout(feed_forward(self.unit_norm(x), self.units(units)))
        return x * (1 + change) if self.multiplicative else x + change

    def units(self, drawn: Bank | None) -> Bank:
        if drawn is not None:
            return drawn
        assert self.fixed_units is not None
        return Bank(self.fixed_units, self.fixed_units.new_ones(len(self.fixed_units)))
