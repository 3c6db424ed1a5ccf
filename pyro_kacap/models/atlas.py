"""The model's summary of the images that it has learned from. It decides an image's field, and whether it is new."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

FITTED_LANDMARKS = 256
_NEAR_COPY = 0.9  # the cosine above which two images show much the same thing


@dataclass(frozen=True)
class Atlas:
    """Landmarks among the pooled features: cluster centres of the fitted images (field 0), and each taught image."""

    landmarks: Tensor  # (landmarks, feature width), unit vectors
    fields: Tensor  # (landmarks,)
    familiar_above: float  # the cosine to the nearest landmark that all but a few unseen images of field 0 exceed
    oddness_weight: float  # what makes the oddness of unseen images of field 0 vary as much as that cosine does
    typical_above: float  # the cosine less the weighted oddness that all but a few of them exceed
    narrow_fields: frozenset[int] = frozenset()  # these take only near copies of their taught images

    @classmethod
    def of(cls, pooled: Tensor, unseen: Tensor, oddness: Tensor) -> "Atlas":
        """Summarise training images by spherical k-means. ``unseen`` images of the same kind set the thresholds."""
        points = F.normalize(pooled, dim=-1)
        centres = points[torch.linspace(0, len(points) - 1, min(FITTED_LANDMARKS, (len(points) + 3) // 4)).long()]
        for _ in range(15):
            sums = torch.zeros_like(centres).index_add(0, (points @ centres.T).argmax(1), points)
            centres = F.normalize(sums[sums.any(1)], dim=-1)
        return cls(centres, torch.zeros(len(centres), dtype=torch.long), *thresholds(centres, unseen, oddness))

    def locate(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's field, and whether a landmark is near. The field is the nearest one's, or 0 if none is near."""
        cosines = F.normalize(pooled, dim=-1) @ self.landmarks.T
        for field in self.narrow_fields:
            cosines = cosines.masked_fill((self.fields == field) & (cosines < _NEAR_COPY), -torch.inf)
        closeness, nearest = cosines.max(1)
        familiar = closeness >= self.familiar_above
        return self.fields[nearest] * familiar, familiar

    def is_typical(self, pooled: Tensor, oddness: Tensor) -> Tensor:
        """Whether each image is like those learned from. The cosine alone would pass most aerial images as photos."""
        closeness = (F.normalize(pooled, dim=-1) @ self.landmarks.T).amax(1)
        return (self.locate(pooled)[0] > 0) | (closeness - self.oddness_weight * oddness >= self.typical_above)

    def fields_to_teach(self, pooled: Tensor) -> Tensor:
        """For each image the nearest taught field, if that is near enough to be familiar, else the next unused one."""
        cosines = (F.normalize(pooled, dim=-1) @ self.landmarks.T).masked_fill(self.fields == 0, -torch.inf)
        closeness, nearest = cosines.max(1)
        return torch.where(closeness >= self.familiar_above, self.fields[nearest], self.fields.max() + 1)

    def with_images(self, pooled: Tensor, field: int) -> "Atlas":
        """Add taught images. Each replaces a landmark that lies on top of it, so that it ends up in ``field``."""
        points = F.normalize(pooled, dim=-1)
        kept = (self.landmarks @ points.T).amax(1) < 0.9995
        fields = torch.cat([self.fields[kept], torch.full((len(points),), field)])
        return replace(self, landmarks=torch.cat([self.landmarks[kept], points]), fields=fields)


def thresholds(landmarks: Tensor, unseen: Tensor, oddness: Tensor) -> tuple[float, float, float]:
    closeness = (F.normalize(unseen, dim=-1) @ landmarks.T).amax(1)
    weight = closeness.std(correction=0) / oddness.std(correction=0).clamp_min(1e-3)
    return float(closeness.quantile(0.02)), float(weight), float((closeness - weight * oddness).quantile(0.02))
