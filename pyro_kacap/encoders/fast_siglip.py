"""SigLIP's networks on the CPU's kernels, in int8 or bfloat16. transformers' own are the readable path.

SmolVLM's vision tower is one of them. They read one image or sentence at a time, so its result depends on no other.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.devices import has_amx, uses_bfloat16
from pyro_kacap.encoders.int8 import Int8Linear
from pyro_kacap.encoders.products import frozen_product

Network = Callable[[Tensor], Tensor]

_TOKENS_AT_ONCE = 256  # with more, a feed-forward layer's activations leave the CPU's cache
_SCORES_AT_ONCE = 2**21
_LOWEST_GELU = -0.171


def vision(weights: Checkpoint, config: Any, precision: str) -> Network:
    """From (3, side, side) pixels to (patches, width) states."""
    kernel, bias = weights.affine("embeddings.patch_embedding")
    places, encoder = weights["embeddings.position_embedding.weight"], _encoder(weights, config, precision)
    norm = _norm(weights, "post_layernorm", config)
    return lambda pixels: norm(
        encoder(places + F.conv2d(pixels[None], kernel, bias, config.patch_size)[0].flatten(1).T)
    )


def pooling(weights: Checkpoint, config: Any) -> Network:
    """From the patches' states to one vector, by a learned query."""
    (query, *keys_values), biases = (weights[f"attention.in_proj_{part}"].chunk(3) for part in ("weight", "bias"))
    probe = F.linear(weights["probe"][0], query, biases[0])
    remembered, norm = (
        frozen_product(torch.cat(keys_values), torch.cat(biases[1:])),
        _norm(weights, "layernorm", config),
    )
    output, up, down = (frozen_product(*weights.affine(name)) for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2"))

    def pool(states: Tensor) -> Tensor:
        q, k, v = (_heads(part, config.num_attention_heads) for part in (probe, *remembered(states).chunk(2, 1)))
        x = output(F.scaled_dot_product_attention(q, k, v).view(1, -1))
        return (x + down(F.gelu(up(norm(x)), approximate="tanh")))[0]

    return pool


def text(weights: Checkpoint, config: Any, precision: str) -> Network:
    """From a sentence's padded tokens to its vector."""
    words, places = weights.mapped("embeddings.token_embedding.weight"), weights["embeddings.position_embedding.weight"]
    encoder, norm = _encoder(weights, config, precision), _norm(weights, "final_layer_norm", config)
    head = weights.affine("head")
    return lambda ids: F.linear(norm(encoder(places + words[ids])[-1]), *head)


class _Bfloat16Linear:
    """As ``Int8Linear``."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weights = weight.bfloat16(), bias.bfloat16()

    def of_normed(self, x: Tensor, dtype: torch.dtype, gelu: bool = False) -> Tensor:
        product = F.linear(x.bfloat16(), *self._weights)
        return F.gelu(product) if gelu else product  # it is faster than the tanh form, and differs less than rounding

    def add_to(self, residual: Tensor, x: Tensor, lowest: float | None = None) -> None:
        residual.add_(F.linear(x, *self._weights))


def _encoder(weights: Checkpoint, config: Any, precision: str) -> Network:
    layers = [_layer(weights / f"encoder.layers.{i}", config, precision) for i in range(config.num_hidden_layers)]

    def encode(x: Tensor) -> Tensor:
        x = x.contiguous()
        for layer in layers:
            layer(x)
        return x

    return encode


def _layer(weights: Checkpoint, config: Any, precision: str) -> Callable[[Tensor], None]:
    """It works in place, on (tokens, width)."""
    linear, heads = Int8Linear if precision == "int8" else _Bfloat16Linear, config.num_attention_heads
    joined = weights.affine(*(f"self_attn.{part}_proj" for part in "qkv"))
    for part in joined:
        part[: config.hidden_size] *= (config.hidden_size // heads) ** -0.5
    queries_keys_values = linear(*joined)
    output, up, down = (linear(*weights.affine(name)) for name in ("self_attn.out_proj", "mlp.fc1", "mlp.fc2"))
    first_norm, second_norm = (_norm(weights, f"layer_norm{i}", config) for i in (1, 2))
    dtype = torch.bfloat16 if uses_bfloat16(torch.device("cpu")) else torch.float32

    def layer(x: Tensor) -> None:
        attended = _attend(*_heads(queries_keys_values.of_normed(first_norm(x), dtype), 3 * heads).chunk(3))
        output.add_to(x, attended.transpose(0, 1).flatten(1))
        for tokens in x.split(_TOKENS_AT_ONCE):
            down.add_to(tokens, up.of_normed(second_norm(tokens), torch.float32, gelu=True), _LOWEST_GELU)

    return layer


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Each is (heads, tokens, head width). Without AMX, PyTorch's fused kernel gains nothing from bfloat16."""
    if queries.dtype == torch.float32 or has_amx():
        return F.scaled_dot_product_attention(queries[None], keys[None], values[None], scale=1.0)[0]
    heads = max(1, _SCORES_AT_ONCE // queries.shape[1] ** 2)
    groups = zip(*(part.contiguous().split(heads) for part in (queries, keys.mT, values)), strict=True)
    return torch.cat([(q @ k).softmax(-1) @ v for q, k, v in groups])


def _heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(1, (count, -1)).transpose(0, 1)


def _norm(weights: Checkpoint, name: str, config: Any) -> Network:
    affine = weights.affine(name)
    return lambda x: F.layer_norm(x, x.shape[-1:], *affine, config.layer_norm_eps)
