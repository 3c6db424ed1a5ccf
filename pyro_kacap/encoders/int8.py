"""Linear layers in 8-bit integers, on the oneDNN kernels that PyTorch's x86 builds bring."""

from functools import cache

import torch
from torch import Tensor

_STEPS = 254  # of the 255, so that 0 can fall on a whole level


class Int8Linear:
    """It uses its input up."""

    def __init__(self, weight: Tensor, bias: Tensor, largest: int | None = None) -> None:
        self._scale = weight.amax(1).maximum(-weight.amin(1)).clamp_min(1e-12) / (largest or _largest_weight())
        rounded = (weight / self._scale[:, None]).round_()
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._row_sums, self._bias = rounded.sum(1) * self._scale, bias
        self._no_shift = torch.zeros(len(weight), dtype=torch.long)

    def of_normed(self, x: Tensor, dtype: torch.dtype, gelu: bool = False) -> Tensor:
        """After a layer norm all tokens are of a size, so they share a range, and the kernel does all the rest."""
        lowest, highest = map(float, x.aminmax())
        step = max(max(highest, 0) - min(lowest, 0), 1e-12) / _STEPS
        zero = int(-min(lowest, 0) / step) + 1
        levels = torch.add(torch.tensor(zero + 0.5), x, alpha=1 / step, out=x)
        return self._product(levels, step, zero, self._bias, dtype, gelu)

    def add_to(self, residual: Tensor, x: Tensor, lowest: float | None = None) -> None:
        """Each token gets its own range. A shared one would be ruined by the few tokens with huge values."""
        x = x.float()
        least = x.amin(1, keepdim=True) if lowest is None else lowest
        step = ((x.amax(1, keepdim=True) - least) / _STEPS).clamp_min(1e-12)
        zero = (-least / step).ceil()
        product = self._product(x.mul_(1 / step).add_(zero + 0.5), 1.0, 0, None, torch.float32, False)
        residual.addcmul_(product.addcmul_(zero, self._row_sums, value=-1), step).add_(self._bias)

    def _product(
        self, levels: Tensor, step: float, zero: int, bias: Tensor | None, dtype: torch.dtype, gelu: bool
    ) -> Tensor:
        # The direct cast to uint8 is not vectorised, and takes seven times as long as these two.
        inputs = levels.to(torch.int16).to(torch.uint8), step, zero
        after: tuple[str, list, str] = ("gelu", [], "tanh") if gelu else ("none", [], "")
        weights = self._packed, self._scale, self._no_shift, bias
        return torch.ops.onednn.qlinear_pointwise(*inputs, *weights, 1.0, 0, dtype, *after)


def works_here() -> bool:
    return _largest_weight() > 0


@cache
@torch.no_grad()
def _largest_weight() -> int:
    """The kernels are not part of PyTorch's stable interface, so they are tried before they are trusted.

    Without VNNI instructions two products share a 16-bit sum, which full-range weights would overflow.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return 0
    for largest in (127, 63):
        try:
            linear = Int8Linear(torch.ones(16, 64), torch.ones(16), largest)
            if (linear.of_normed(torch.ones(4, 64), torch.float32, gelu=True) - 65).abs().max() < 0.5:
                return largest
        except (RuntimeError, AttributeError):
            break
    return 0
