"""Products with frozen weights that are packed once, in 16 bits. With few rows, the time goes into reading them.

These kernels are not part of PyTorch's stable interface, so each is tried before it is trusted.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

Product = Callable[[Tensor], Tensor]  # float32 in, and out
_USUAL_ROWS = 64


def frozen_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """In float16, as a model's weights are stored, and summed in float32. Where that cannot be, it is plain."""
    weight, bias = weight.detach().float().contiguous(), None if bias is None else bias.detach().contiguous()
    if weight.is_cpu and weight.numel() and _works(_in_float16):
        return _in_float16(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)


def bfloat16_product(weight: Tensor) -> Product:
    """For CPUs with those instructions. The rows are rounded too."""
    return _in_bfloat16(weight) if _works(_in_bfloat16) else frozen_product(weight)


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
    weight, x = torch.arange(6.0).view(2, 3), torch.ones(1, 3)
    try:
        return pack(weight)(x).tolist() == [[3.0, 12.0]]
    except (RuntimeError, AttributeError):
        return False
