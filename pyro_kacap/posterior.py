"""Everything that learning produces and decoding needs, apart from the frozen encoders."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_kacap.guides import CaptionGuide
from pyro_kacap.models import CaptionModel, Network
from pyro_kacap.models.atlas import Atlas
from pyro_kacap.models.network import Latents
from pyro_kacap.text import Vocabulary


@dataclass(frozen=True)
class Posterior:
    model: CaptionModel
    guide: CaptionGuide
    vocabulary: Vocabulary
    atlas: Atlas
    longest_caption: int  # in tokens, among the captions learned from
    capitalized: bool  # most of those captions begin with a capital
    diffuse_fields: frozenset[int] = frozenset()  # where no two captions are alike, so that search favours short ones

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def device(self) -> torch.device:
        return self.network.feature_mean.device

    def latents(self, field: int, generator: torch.Generator | None = None) -> Latents:
        """A sample of what acts on ``field``, or with no generator the pruned network at its mean."""
        return self.model.latents(*self.guide.draw(generator), field)

    def is_familiar(self, features: Tensor) -> bool:
        return bool(self.atlas.is_typical(features[:1], self.network.oddness(features[None].to(self.device)).cpu()))

    def to(self, device: torch.device) -> "Posterior":
        self.model.to(device)
        self.guide.to(device)
        return self
