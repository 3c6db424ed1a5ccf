"""How far an image lies from those of a taught field, measured against how far they lie from each other."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

_ALIKE = 0.95  # a cosine that is always near enough, and the only measure while there are few images
_FEWEST, _MOST_LEFT_OUT = 8, 500
_FALSE_ALARMS = 0.05
_CENTRING = 0.6  # the share of the taught images' mean that is taken off, so that what tells them apart counts more
_NEIGHBOURS = 3  # one alone may be an oddity that happens to be near
_CROWDING = 0.8  # where taught images crowd together, another must come nearer to be one of them
_SHARPNESS, _CENTRED_SHARPNESS = 30.0, 12.0
# A field reaches so far beyond the usual cosine between its nearest images, but within these bounds.
_BEYOND, _WIDEST_REACH, _NARROWEST_REACH = 0.16, 0.6, 0.75


@dataclass(frozen=True)
class Spread:
    images: Tensor  # unit vectors
    centre: Tensor
    limits: Tensor  # for each, the centred cosine from which another image is like it. The best few are averaged
    reach: float  # the cosine from which another image is of their kind

    @classmethod
    def of(cls, images: Tensor) -> "Spread":
        """The limits are those that all but a few taught images would meet, each if it had been left out."""
        centre = _CENTRING * images.mean(0)
        if len(images) < _FEWEST:
            return cls(images, centre, torch.full((len(images),), torch.inf), (_WIDEST_REACH + _NARROWEST_REACH) / 2)
        points, rows = (
            _centred(images, centre),
            torch.linspace(0, len(images) - 1, min(len(images), _MOST_LEFT_OUT)).long(),
        )
        nearest, cosines = _nearest(points), (points[rows] @ points.T).scatter(1, rows[:, None], -2.0)
        crowding_without = (nearest.sum(1) - cosines.maximum(nearest[:, 2])) / 2
        margin = (cosines - _CROWDING * crowding_without).topk(_NEIGHBOURS).values.mean(1).quantile(_FALSE_ALARMS)
        reach = (_nearest(images)[:, 0].median() - _BEYOND).clamp(_WIDEST_REACH, _NARROWEST_REACH)
        return cls(images, centre, margin + _CROWDING * nearest[:, :2].mean(1), float(reach))

    def strangeness(self, pooled: Tensor) -> float:
        """From 0 to 1, and one half at the limit."""
        image = F.normalize(pooled, dim=-1)
        short = (self.limits - self._points @ _centred(image, self.centre)).sort().values[:_NEIGHBOURS].mean()
        return float(
            (_CENTRED_SHARPNESS * short).minimum(_SHARPNESS * (_ALIKE - (self.images @ image).max())).sigmoid()
        )

    @cached_property
    def _points(self) -> Tensor:
        return _centred(self.images, self.centre)


def _centred(images: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(images - centre, dim=-1)


def _nearest(points: Tensor) -> Tensor:
    """Each one's cosines to the three nearest others."""
    return torch.cat([(part @ points.T).topk(4).values[:, 1:] for part in points.split(_MOST_LEFT_OUT)])
