"""Linear maps whose weights no longer change, on the kernel that suits a few rows best."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

Product = Callable[[Tensor], Tensor]


def frozen_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """Where it can, it keeps the weights in float16, as a stored model does. Inputs and sums stay in float32."""
    weight, bias = weight.detach().contiguous(), None if bias is None else bias.detach().contiguous()
    if weight.is_cpu and weight.numel() and _packing_works():
        return _packed(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)


def _packed(weight: Tensor, bias: Tensor | None) -> Product:
    largest = torch.finfo(torch.float16).max
    packed = torch.ops.quantized.linear_prepack_fp16(weight.clamp(-largest, largest), bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default._op  # its Python wrapper takes as long as the product
    return lambda x: multiply(x, packed)


@cache
def _packing_works() -> bool:
    """FBGEMM is only in some builds of PyTorch, and not part of its stable interface."""
    weight, x = torch.arange(6.0).view(2, 3), torch.ones(1, 3)
    try:
        return torch.equal(_packed(weight, None)(x), x @ weight.T)
    except (RuntimeError, AttributeError):
        return False
