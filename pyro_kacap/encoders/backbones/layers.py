"""The frozen parts of a language model, as ``models/vlm.py`` calls them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from torch import Tensor

Function = Callable[[Tensor], Tensor]
Pair = tuple[Tensor, Tensor]
Remember = Callable[[Tensor, Tensor], Pair]  # from the new keys and values to all of them


class Layout(Protocol):
    def rows(self, tokens: Tensor) -> Tensor:
        """From (tokens, width) to (images, length, width), with padding."""

    def tokens(self, rows: Tensor) -> Tensor:
        """And back."""


class Layer(NamedTuple):
    attention_norm: Function
    attention: Callable[[Tensor, Layout, Pair, Tensor, Remember], Tensor]  # with the rotations, and a mask to add
    mlp_norm: Function
    mlp: Function


class Backbone(NamedTuple):
    embed: Function
    rotary: Callable[[Tensor], Pair]  # for (axes, images, length) positions
    layers: Sequence[Layer]
    norm: Function
    head: Function


class _Cache(NamedTuple):
    """All that transformers' attention asks of one."""

    remember: Remember

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Pair:
        return self.remember(keys, values)


def of_library(stack: Any, head: Function) -> Backbone:
    """Every part is transformers' own module."""

    def attend(attention: Any, x: Tensor, layout: Layout, rotary: Pair, mask: Tensor, remember: Remember) -> Tensor:
        return layout.tokens(attention(layout.rows(x), rotary, mask, _Cache(remember))[0])

    def rotary(positions: Tensor) -> Pair:
        return stack.rotary_emb(stack.norm.weight, positions.squeeze(0))

    layers = [
        Layer(each.input_layernorm, partial(attend, each.self_attn), each.post_attention_layernorm, each.mlp)
        for each in stack.layers
    ]
    return Backbone(stack.embed_tokens, rotary, layers, stack.norm, head)
