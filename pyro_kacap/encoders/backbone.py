"""The frozen parts of a Llama language model, as ``models/vlm.py`` calls them: transformers' own, or packed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.products import Product, bfloat16_product, frozen_product

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    """What kacap reads of a ``LlamaConfig``. That class takes seconds to import."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    usual: bool  # it has none of Llama's options, so it can be packed

    @classmethod
    def of(cls, given: dict[str, Any]) -> "TextConfig":
        rope = given.get("rope_parameters") or given.get("rope_scaling") or {"rope_type": "default"}  # by version
        options = given.get("hidden_act", "silu"), rope.get("rope_type"), given.get("attention_bias"), given.get("mlp_bias")
        found = {"head_dim": given["hidden_size"] // given["num_attention_heads"], **given, **rope}
        found["usual"] = options[:2] == ("silu", "default") and not any(options[2:])
        return cls(**{field.name: found[field.name] for field in fields(cls)})


class Layer(NamedTuple):
    attention_norm: Function
    queries_keys_values: Function  # side by side
    attention_output: Function
    mlp_norm: Function
    mlp: Function


class Backbone(NamedTuple):
    embed: Function
    rotary: Callable[[Tensor], tuple[Tensor, Tensor]]  # the cosines and sines for some positions
    layers: Sequence[Layer]
    norm: Function
    head: Function
    head_width: int


def plain(network: Any) -> Backbone:
    def joined(attention: Any, x: Tensor) -> Tensor:
        return torch.cat([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)], -1)

    stack = network.model
    layers = [
        Layer(
            each.input_layernorm,
            partial(joined, each.self_attn),
            each.self_attn.o_proj,
            each.post_attention_layernorm,
            each.mlp,
        )
        for each in stack.layers
    ]
    rotary = partial(stack.rotary_emb, stack.norm.weight)
    return Backbone(stack.embed_tokens, rotary, layers, stack.norm, network.lm_head, network.config.head_dim)


def packed(weights: Checkpoint, config: TextConfig, bfloat16: bool) -> Backbone:
    """The weights are published in bfloat16, so they lose next to nothing in either kind of 16 bits."""
    stack, pack = weights / "model.text_model", bfloat16_product if bfloat16 else frozen_product
    words = stack.mapped("embed_tokens.weight")
    rates = config.rope_theta ** -(torch.arange(0, config.head_dim, 2) / config.head_dim).repeat(2)

    def rotary(positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[..., None] * rates
        return angles.cos(), angles.sin()

    def norm(weight: Tensor) -> Function:
        return lambda x: torch.rms_norm(x, weight.shape, weight, config.rms_norm_eps)

    def layer(own: Checkpoint) -> Layer:
        up, down = _Linear(pack, own / "mlp", "gate_proj", "up_proj"), _Linear(pack, own / "mlp", "down_proj")

        def mlp(x: Tensor) -> Tensor:
            gate, value = up(x).chunk(2, -1)
            return down(F.silu(gate) * value)

        return Layer(
            norm(own["input_layernorm.weight"]),
            _Linear(pack, own / "self_attn", "q_proj", "k_proj", "v_proj"),
            _Linear(pack, own / "self_attn", "o_proj"),
            norm(own["post_attention_layernorm.weight"]),
            mlp,
        )

    layers = [layer(stack / f"layers.{i}") for i in range(config.num_hidden_layers)]
    head = _Linear(pack, weights, "lm_head")
    return Backbone(lambda ids: words[ids].float(), rotary, layers, norm(stack["norm.weight"]), head, config.head_dim)


class _Linear:
    """Layers that read the same input, as one. Their transpose is packed when a gradient first needs it."""

    def __init__(self, pack: Callable[[Tensor], Product], weights: Checkpoint, *names: str) -> None:
        self._pack, self._weights, self._names = pack, weights, names
        self.forward = pack(self._weight())

    def __call__(self, x: Tensor) -> Tensor:
        return _Differentiable.apply(x, self) if x.requires_grad else self.forward(x.float())

    @cached_property
    def backward(self) -> Product:
        return self._pack(self._weight().T)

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
