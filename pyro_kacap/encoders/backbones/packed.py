"""A plain Llama language model with its weights packed in 8 or 16 bits: the fast path for CPUs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.backbones.family import TextConfig
from pyro_kacap.encoders.backbones.layers import Backbone, Function, Layer, Layout, Pair, Remember
from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.products import Product, bfloat16_product, frozen_product, int8_product


def packed(weights: Checkpoint, stack_name: str, config: TextConfig, precision: str) -> Backbone:
    stack, pack = weights / stack_name, int8_product if precision == "int8" else bfloat16_product
    words, width, key_heads = stack.mapped("embed_tokens.weight"), config.head_dim, config.num_key_value_heads
    rates = config.rope_theta ** -(torch.arange(0, width, 2) / width).repeat(2)
    signs = torch.tensor([-1, 1]).repeat_interleave(width // 2)

    def rotary(positions: Tensor) -> Pair:
        angles = positions[0, :, None, :, None] * rates
        return angles.cos(), angles.sin() * signs

    def norm(weight: Tensor) -> Function:
        return lambda x: torch.rms_norm(x, weight.shape, weight, config.rms_norm_eps)

    def layer(own: Checkpoint) -> Layer:
        project, output = (
            _Linear(pack, own / "self_attn", "q_proj", "k_proj", "v_proj"),
            _Linear(pack, own / "self_attn", "o_proj"),
        )
        up, down = _Linear(pack, own / "mlp", "gate_proj", "up_proj"), _Linear(pack, own / "mlp", "down_proj")

        def attention(x: Tensor, layout: Layout, turns: Pair, mask: Tensor, remember: Remember) -> Tensor:
            turned, values = (
                layout.rows(project(x)).unflatten(-1, (-1, width)).transpose(1, 2).tensor_split([-key_heads], 1)
            )
            turned = torch.addcmul(turned * turns[0], turned.roll(width // 2, -1), turns[1])
            queries, keys = turned.tensor_split([-key_heads], 1)
            attended = F.scaled_dot_product_attention(queries, *remember(keys, values), mask, enable_gqa=True)
            return output(layout.tokens(attended.transpose(1, 2).flatten(2)))

        def mlp(x: Tensor) -> Tensor:
            gate, value = up(x).chunk(2, -1)
            return down(F.silu(gate) * value)

        return Layer(norm(own["input_layernorm.weight"]), attention, norm(own["post_attention_layernorm.weight"]), mlp)

    layers = [layer(stack / f"layers.{i}") for i in range(config.num_hidden_layers)]
    head = _Linear(pack, weights, "lm_head")
    if precision == "int8":  # which would round every unlikely token's gradient to 0, and so let those tokens rise
        head.pack = frozen_product
    return Backbone(lambda ids: words[ids].float(), rotary, layers, norm(stack["norm.weight"]), head)


class _Linear:
    """Layers that read the same input, as one. Their transpose is packed when a gradient first needs it."""

    def __init__(self, pack: Callable[[Tensor], Product], weights: Checkpoint, *names: str) -> None:
        self.pack, self._weights, self._names = pack, weights, names
        self.forward = pack(self._weight())

    def __call__(self, x: Tensor) -> Tensor:
        return _Differentiable.apply(x, self) if x.requires_grad else self.forward(x.float())

    @cached_property
    def backward(self) -> Product:
        return self.pack(self._weight().T)

    def _weight(self) -> Tensor:
        return self._weights.joined(*(f"{name}.weight" for name in self._names))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, linear: _Linear) -> Tensor:
        context.linear = linear
        return linear.forward(x.float())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.linear.backward(gradients[0].contiguous()), None
