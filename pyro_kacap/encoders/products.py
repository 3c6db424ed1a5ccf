"""Products with frozen weights that are packed once, in 8 or 16 bits. With few rows, the time goes into reading them.

These kernels are not part of PyTorch's stable interface, so each is tried before it is trusted.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

Product = Callable[[Tensor], Tensor]  # float32 in, and out
_USUAL_ROWS, _MIXED, _ROWS_AT_ONCE = 64, 64, 256


def frozen_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """In float16, as a model's weights are stored, and summed in float32. Where that cannot be, it is plain."""
    weight, bias = weight.detach().float().contiguous(), None if bias is None else bias.detach().contiguous()
    if weight.is_cpu and weight.numel() and _works(_in_float16):
        return _in_float16(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)


def bfloat16_product(weight: Tensor) -> Product:
    """For CPUs with those instructions. The rows are rounded too."""
    return _in_bfloat16(weight) if _works(_in_bfloat16) else frozen_product(weight)


def int8_product(weight: Tensor) -> Product:
    """Without VNNI instructions two products share a 16-bit sum, which full-range weights would overflow."""
    return next((pack for pack in _IN_INT8 if _works(pack)), frozen_product)(weight)


def _in_int8(weight: Tensor, largest: int) -> Product:
    """A language model's inputs have a few huge channels, which would leave the rest no levels. So groups of channels
    are first mixed by a rotation, which the weights undo. Each row then gets its own range.
    """
    rotation = _hadamard(math.gcd(weight.shape[1], _MIXED))

    def within_one(x: Tensor) -> tuple[Tensor, Tensor]:
        groups = x.reshape(-1, len(rotation))
        mixed = torch.mm(groups, rotation, out=torch.empty_like(groups)).view(x.shape)  # `out` avoids autocast
        size = mixed.abs().amax(-1, keepdim=True).clamp_min_(1e-20)
        return mixed.div_(size), size

    levels, sizes = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight), 1)
    for rows, own, size in zip(*(part.split(_ROWS_AT_ONCE) for part in (weight, levels, sizes)), strict=True):
        scaled, size[:] = within_one(rows.float())
        own.copy_(scaled.mul_(largest).round_())
    scales, zeros = sizes[:, 0].double() / largest, torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # such tensors are deprecated; without them this is not used
        packed = torch.ops.quantized.linear_prepack(torch._make_per_channel_quantized_tensor(levels, scales, zeros, 0))
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op

    def product(x: Tensor) -> Tensor:
        x, size = within_one(x)
        return multiply(x, 1 / 127, 128, packed).mul_(size)

    return product


_IN_INT8 = [partial(_in_int8, largest=largest) for largest in (127, 63)]


@cache
@torch.inference_mode(False)
def _hadamard(size: int) -> Tensor:
    step = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return torch.kron(step, _hadamard(size // 2)) if size > 1 else torch.ones(1, 1)


def _in_float16(weight: Tensor, bias: Tensor | None = None) -> Product:
    largest = torch.finfo(torch.float16).max
    packed = torch.ops.quantized.linear_prepack_fp16(weight.clamp(-largest, largest), bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default._op  # its Python wrapper takes as long as the product
    return lambda x: multiply(x, packed)


def _in_bfloat16(weight: Tensor) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16().contiguous(), _USUAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default._op
    return lambda x: multiply(x.bfloat16(), packed, None, "none", [], "").float()


@cache
def _works(pack: Callable[[Tensor], Product]) -> bool:
    weight, x = torch.ones(16, 63), torch.ones(4, 63)  # an odd width is not mixed, so every level is the highest
    try:
        return bool((pack(weight)(x) - 63).abs().max() < 0.01)
    except (RuntimeError, AttributeError):
        return False
