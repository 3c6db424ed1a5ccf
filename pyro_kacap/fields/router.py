"""A nearest-neighbour summary of the images that a model has learned from. It is no part of the Pyro model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field as attribute, replace
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.fields.identity import UNKNOWN, among

FITTED_LANDMARKS = 256
# Cosines in SigLIP's space, set on validation images: between two images, and between an image and a sentence.
_SAME_KIND, _MATCHING = 0.65, 0.04
_MATCH_SHARPNESS = 60.0
_TAUGHT_FIRST = 0.0005  # a taught image wins over a fitted centre that is as near, but for rounding
_NEAR_COPY = 0.9  # the cosine above which two images show much the same thing
_FRINGE = 0.04  # of a cosine, beyond a field's reach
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


@dataclass(frozen=True)
class Router:
    """Landmarks among the pooled features: cluster centres of the fitted images (field 0), and each taught image."""

    feature_mean: Tensor  # (image tokens, feature width), of the images of the first fit
    feature_scale: Tensor
    landmarks: Tensor  # (landmarks, feature width), unit vectors
    fields: Tensor  # (landmarks,)
    familiar_above: float  # the cosine to the nearest landmark that all but a few unseen images of field 0 exceed
    oddness_weight: float  # what makes the oddness of unseen images of field 0 vary as much as that cosine does
    typical_above: float  # the cosine less the weighted oddness that all but a few of them exceed
    narrow_fields: frozenset[int] = frozenset()  # these take only near copies of their taught images
    sentences: Tensor = attribute(default_factory=lambda: torch.zeros(0, 1))  # SigLIP's unit vectors of fitted text
    identities: tuple[str, ...] = ()  # of each landmark; unknown if left out
    unworded: frozenset[int] = frozenset()  # fields that only answers have taught. Their captions are still the fit's
    last_spreads: Mapping[int, Spread] = attribute(default_factory=dict)  # they stand while their fields hardly grow

    def __post_init__(self) -> None:
        object.__setattr__(self, "identities", self.identities or (UNKNOWN,) * len(self.landmarks))
        if len(self.identities) != len(self.landmarks):
            raise ValueError("its landmarks do not match their identities")

    @classmethod
    def of(cls, features: Tensor, unseen: Tensor, earlier: "Router | None" = None) -> "Router":
        """Summarise training images by spherical k-means. ``unseen`` images of the same kind set the thresholds."""
        if earlier and earlier.feature_mean.any():
            mean, scale = earlier.feature_mean, earlier.feature_scale
        else:
            # The floor keeps a feature that hardly varies here from being blown up on other images.
            mean, spread = features.mean(0), features.std(0, correction=0)
            scale = spread.clamp_min(max(0.5 * float(spread.mean()), 1e-3))
        points = F.normalize(features[:, 0], dim=-1)
        centres = points[torch.linspace(0, len(points) - 1, min(FITTED_LANDMARKS, (len(points) + 3) // 4)).long()]
        for _ in range(15):
            sums = torch.zeros_like(centres).index_add(0, (points @ centres.T).argmax(1), points)
            centres = F.normalize(sums[sums.any(1)], dim=-1)
        router = cls(mean, scale, centres, torch.zeros(len(centres), dtype=torch.long), 0.0, 0.0, 0.0)
        closeness, oddness = router._closeness_and_oddness(unseen)
        weight = float(closeness.std(correction=0) / oddness.std(correction=0).clamp_min(1e-3))
        familiar, typical = (float(values.quantile(0.02)) for values in (closeness, closeness - weight * oddness))
        router = replace(router, sentences=earlier.sentences) if earlier else router
        return replace(router, familiar_above=familiar, oddness_weight=weight, typical_above=typical)

    @classmethod
    def without_images(cls, tokens: int, width: int, sentences: Tensor | None = None) -> "Router":
        """For a model that was fitted on text alone. It knows the images that match one of its ``sentences``."""
        nowhere, field = torch.zeros(1, width), torch.zeros(1, dtype=torch.long)
        router = cls(torch.zeros(tokens, width), torch.ones(tokens, width), nowhere, field, _SAME_KIND, 0.0, _NEAR_COPY)
        return router if sentences is None else replace(router, sentences=sentences)

    def field_of(self, features: Tensor, identities: Sequence[str] = ()) -> int:
        """The one that the image was taught in, or else the nearest landmark's, or 0 if none is near."""
        if not self.fields.any():
            return 0
        for identity in identities:
            if identity in self._taught_in:
                return self._taught_in[identity]
        cosines = self.landmarks @ F.normalize(features[0], dim=-1)
        cosines += _TAUGHT_FIRST * (self.fields > 0)
        for field in self.narrow_fields:
            cosines = cosines.masked_fill((self.fields == field) & (cosines < _NEAR_COPY), -torch.inf)
        closeness, field = cosines.max(), int(self.fields[cosines.argmax()])
        # Without fitted images to compete for it, an image must come within the field's own reach.
        alone = field and not self.landmarks[self.fields == 0].any()
        return field if closeness >= (self.spreads[field].reach if alone else self.familiar_above) else 0

    def fields_to_teach(self, pooled: Tensor, identities: Sequence[str]) -> list[int]:
        """For each image the field that it was taught in, or else the nearest taught one.

        That is 0 if none is near, or if another such image is nearer.
        """
        points = F.normalize(pooled, dim=-1)
        closeness, nearest = (points @ self.landmarks.T).masked_fill(self.fields == 0, -torch.inf).max(1)
        founders = F.pad(points @ points[closeness < self.familiar_above].T, (0, 1), value=self.familiar_above)
        fields = (self.fields[nearest] * (closeness >= founders.amax(1))).tolist()
        return [self._taught_in.get(identity) or field for identity, field in zip(identities, fields, strict=True)]

    def is_familiar(self, features: Tensor, field: int | None = None) -> bool:
        return self.strangeness(features, self.field_of(features) if field is None else field) <= 0.5

    def strangeness(self, features: Tensor, field: int) -> float:
        """From 0 to 1. Above one half, an image is unlike what the fit saw and what ``field`` was taught.

        For the fit, the cosine alone would pass most aerial images as photos. Its sentences vouch for an image only
        outside the taught fields, whose captions do not come from them, and not for one of nearly the same kind.
        """
        closeness, oddness = self._closeness_and_oddness(features[None])
        typical = bool(closeness - self.oddness_weight * oddness >= self.typical_above)
        if spread := self.spreads.get(field):
            otherwise = self.strangeness(features, 0) if field in self.unworded else 0.5 if typical else 1.0
            return min(spread.strangeness(features[0]), otherwise)
        pooled = F.normalize(features[0], dim=-1)
        for spread in () if typical else (self.spreads[each] for each in self.spreads.keys() - self.unworded):
            if (spread.images @ pooled).max() >= spread.reach - _FRINGE:
                return spread.strangeness(pooled)
        matches = self.sentences @ F.normalize(features[0, : self.sentences.shape[1]], dim=-1)
        return (
            0.0
            if typical
            else float((_MATCH_SHARPNESS * (_MATCHING - F.pad(matches, (0, 1), value=-1).max())).sigmoid())
        )

    def with_images(self, pooled: Tensor, field: int, identities: Sequence[str] = ()) -> "Router":
        """Add taught images. Each replaces the landmark that it had, so that it ends up in ``field``."""
        points = F.normalize(pooled[pooled.any(1)], dim=-1)
        added = [*compress(identities, pooled.any(1).tolist())] or [UNKNOWN] * len(points)
        kept = ~torch.tensor(among(self.identities, self.landmarks, added, points))
        fields = torch.cat([self.fields[kept], torch.full((len(points),), field)])
        identities = (*compress(self.identities, kept.tolist()), *added)
        return replace(self, landmarks=torch.cat([self.landmarks[kept], points]), fields=fields, identities=identities)

    def without(self, field: int) -> "Router":
        """One blank landmark is left if there would be none."""
        kept, narrow = self.fields != field, self.narrow_fields - {field}
        blank = int(not kept.any())
        landmarks, fields = F.pad(self.landmarks[kept], (0, 0, 0, blank)), F.pad(self.fields[kept], (0, blank))
        identities = tuple(compress(self.identities, kept.tolist()))
        return replace(self, landmarks=landmarks, fields=fields, narrow_fields=narrow, identities=identities)

    def identities_in(self, field: int) -> list[str]:
        return [*compress(self.identities, (self.fields == field).tolist())]

    @cached_property
    def _taught_in(self) -> dict[str, int]:
        pairs = zip(self.identities, self.fields.tolist(), strict=True)
        return {identity: field for identity, field in pairs if identity != UNKNOWN}

    @cached_property
    def spreads(self) -> dict[int, Spread]:
        def of(field: int) -> Spread:
            images, last = self.landmarks[self.fields == field], self.last_spreads.get(field)
            return last if last and 0 <= len(images) - len(last.images) <= len(images) // 100 else Spread.of(images)

        return {field: of(field) for field in set(self.fields.tolist()) - {0}}

    def _closeness_and_oddness(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The cosine to the nearest landmark of field 0, and the mean squared z-score of the average grid feature."""
        closeness = (F.normalize(features[:, 0], dim=-1) @ self.landmarks.T).masked_fill(self.fields > 0, -1).amax(1)
        return closeness, ((features - self.feature_mean) / self.feature_scale)[:, 1:].mean(1).square().mean(1)
