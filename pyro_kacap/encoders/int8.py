"""Linear layers in 8-bit integers, on the oneDNN kernels that PyTorch's x86 builds bring."""

from functools import cache

import torch
from torch import Tensor, nn

# Without VNNI instructions two products share a 16-bit sum, which full-range weights would overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255


class Int8Linear(nn.Module):
    """Each token gets its own range. One range for a whole tensor is ruined by the few tokens with huge values."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().float()
        self._scale = weight.abs().amax(1).clamp_min(1e-12) / _LARGEST_WEIGHT
        rounded = (weight / self._scale[:, None]).round_()
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._row_sums = rounded.sum(1) * self._scale
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach().float().clone()
        self._no_shift = torch.zeros(len(weight), dtype=torch.long)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.reshape(-1, x.shape[-1])
        lowest = tokens.amin(1, keepdim=True)
        step = ((tokens.amax(1, keepdim=True) - lowest) / _LARGEST_INPUT).clamp_min(1e-12)
        zero = (-lowest / step).round()  # a whole level, since most of a GELU's outputs are 0
        levels = (tokens * step.reciprocal()).add_(zero + 0.5).clamp_(0, _LARGEST_INPUT)
        # The direct cast to uint8 is not vectorised, and takes seven times as long as these two.
        levels = levels.to(torch.int16).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._packed, self._scale, self._no_shift, None, 1.0, 0, torch.float32, "none", [], ""
        )
        product.addcmul_(zero, self._row_sums, value=-1)
        return torch.addcmul(self._bias, product, step, out=product).view(*x.shape[:-1], -1)


def quantize(network: nn.Module) -> None:
    for name, child in network.named_children():
        if isinstance(child, nn.Linear):
            setattr(network, name, Int8Linear(child))
        else:
            quantize(child)


@cache
@torch.no_grad()
def works_here() -> bool:
    """The kernels are not part of PyTorch's stable interface, so they are tried before they are trusted."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    with torch.random.fork_rng([]):
        linear, x = nn.Linear(64, 16), torch.randn(4, 64)
    try:
        return torch.allclose(Int8Linear(linear)(x), linear(x), atol=0.1)
    except (RuntimeError, AttributeError):
        return False
