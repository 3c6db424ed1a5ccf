"""How far an image lies from those of a taught field, measured against how far they lie from each other."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_ALIKE = 0.95  # a cosine that is always near enough, and the only measure while there are few images
_FEWEST, _MOST_LEFT_OUT = 8, 500
_FALSE_ALARMS = 0.11
_CROWDING = 0.6  # where taught images crowd together, another must come nearer to be one of them
_SHARPNESS = 30.0
# A field reaches so far beyond the usual cosine between its nearest images, but within these bounds.
_BEYOND, _WIDEST_REACH, _NARROWEST_REACH = 0.16, 0.6, 0.75


@dataclass(frozen=True)
class Spread:
    images: Tensor  # unit vectors
    limits: Tensor  # for each, the cosine from which another image is like it
    reach: float  # the cosine from which another image is of their kind

    @classmethod
    def of(cls, images: Tensor) -> "Spread":
        """The limits are those that all but a few taught images would meet, each if it had been left out."""
        if len(images) < _FEWEST:
            return cls(images, torch.full((len(images),), _ALIKE), (_WIDEST_REACH + _NARROWEST_REACH) / 2)
        nearest = torch.cat([(part @ images.T).topk(4).values[:, 1:] for part in images.split(_MOST_LEFT_OUT)])
        rows = torch.linspace(0, len(images) - 1, min(len(images), _MOST_LEFT_OUT)).long()
        cosines = (images[rows] @ images.T).scatter(1, rows[:, None], -2.0)
        crowding_without = (nearest.sum(1) - cosines.maximum(nearest[:, 2])) / 2
        margin = (cosines - _CROWDING * crowding_without).amax(1).quantile(_FALSE_ALARMS)
        reach = (nearest[:, 0].median() - _BEYOND).clamp(_WIDEST_REACH, _NARROWEST_REACH)
        return cls(images, (margin + _CROWDING * nearest[:, :2].mean(1)).clamp_max(_ALIKE), float(reach))

    def strangeness(self, pooled: Tensor, beside: Tensor | None = None) -> float:
        """From 0 to 1, and one half at the limit. With ``beside``, only those of the taught images count."""
        images, limits = self.images, self.limits
        if beside is not None:
            images, limits = beside, limits[(beside @ images.T).argmax(1)]
        return float((_SHARPNESS * (limits - images @ F.normalize(pooled, dim=-1)).min()).sigmoid())
