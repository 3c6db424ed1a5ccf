"""How far an image lies from those of a taught field, measured against how far they lie from each other."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Spread:
    images: Tensor
    limit: float

    @classmethod
    def of(cls, images: Tensor) -> "Spread":
        return cls(images, 0.85)

    def strangeness(self, pooled: Tensor) -> float:
        return float(self.beside(self.images, pooled).min())

    def beside(self, images: Tensor, pooled: Tensor) -> Tensor:
        return ((self.limit - images @ F.normalize(pooled, dim=-1)) * 30).sigmoid()
