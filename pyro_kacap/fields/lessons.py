"""What a field was taught, as a model keeps it: captions, each with features of its image."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.feedback import field_name
from pyro_kacap.fields.identity import UNKNOWN, among, own_row
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import tokenize

FEWEST_FOR_STYLE = 5
_FOCUS = 6.0
_USUAL_REPEATS, _LONGER = 2, 1.2


def nearness(cosines: Tensor) -> Tensor:
    """A step towards a cosine of 1 counts for more, the nearer it is."""
    return -(1.005 - cosines).log()


def neighbour_weights(cosines: Tensor) -> Tensor:
    """Along the last dimension they sum to 1, and the few nearest images have most of that."""
    return (_FOCUS * nearness(cosines)).softmax(-1)


def unnamed(number: int, taken: Collection[str] = ()) -> str:
    return next(name for name in (f"field-{n}" for n in count(number)) if name not in taken)


@dataclass(frozen=True, eq=False)
class Lesson:
    name: str
    captions: tuple[str, ...] = ()
    weak: tuple[bool, ...] = ()  # the model's completion of a person's keywords
    # (captions, the first image tokens, feature width). The pooled one is 0 for a sentence without an image.
    features: Tensor = field(default_factory=lambda: torch.zeros(0, 1, 1))
    held_out_score: float | None = None  # of the last update that was checked
    identities: tuple[str, ...] = ()  # of each caption's image

    @classmethod
    def of(cls, stored: Mapping[str, Any], features: Tensor) -> "Lesson":
        texts, score = (tuple(map(str, stored["captions"])), tuple(stored["weak"])), stored.get("held_out_score")
        identities = tuple(map(str, stored.get("identities", [UNKNOWN] * len(features))))
        name, score = field_name(stored["name"]), None if score is None else float(score)
        lesson = cls(name, *texts, features.float(), score, identities)
        if not (features.dim() == 3 and len(features) == len(lesson.captions) == len(lesson.weak) == len(identities)):
            raise ValueError("a field's captions do not match its images")
        return lesson

    def stored(self) -> dict[str, Any]:
        """All but its features."""
        return {name: getattr(self, name) for name in ("name", "captions", "weak", "identities", "held_out_score")}

    @cached_property
    def images(self) -> Tensor:
        """Unit vectors, (captions, feature width)."""
        return F.normalize(self.features[:, 0], dim=-1)

    @property
    def sentences(self) -> int:
        """How many of its captions have no image."""
        return int((~self.images.any(1)).sum())

    @cached_property
    def written(self) -> list[list[str]]:
        """The tokens of the captions that a person wrote, in lower case."""
        return [tokenize(text.lower()) for text, weak in zip(self.captions, self.weak, strict=True) if not weak]

    @property
    def styled(self) -> bool:
        """Whether a person wrote enough captions to show the field's style."""
        return len(self.written) >= FEWEST_FOR_STYLE

    @property
    def capitalized(self) -> bool:
        """Whether most of a person's captions begin with a capital, if there are any."""
        lower = sum(text[:1].islower() for text, weak in zip(self.captions, self.weak, strict=True) if not weak)
        return 2 * lower <= len(self.written)

    @cached_property
    def most_repeats(self) -> int:
        """How often one content word may stand in a caption, in the singular or the plural."""
        stems = ([word.removesuffix("s") for word in tokens if is_content_word(word)] for tokens in self.written)
        counts = (count for caption in stems for count in Counter(caption).values())
        return max([1 if self.styled else _USUAL_REPEATS, *counts])

    def longest(self, otherwise: int) -> int:
        """The usual limit on a caption's tokens."""
        if self.styled:
            return math.ceil(_LONGER * max(map(len, self.written)))
        return max([otherwise, *(len(tokenize(caption)) for caption in self.captions)])

    def cosines(self, pooled: Tensor) -> Tensor:
        """(..., captions), for (..., feature width) pooled features."""
        if not self.captions:
            return pooled.new_zeros(*pooled.shape[:-1], 0)
        return F.normalize(pooled, dim=-1) @ self.images.T

    def row_of(self, pooled: Tensor, identities: Sequence[str]) -> int | None:
        """That of the caption which was taught for this very image."""
        return own_row(self.identities, self.cosines(pooled), identities)

    def without(self, pooled: Tensor, identities: Sequence[str]) -> "Lesson":
        """Less what it says of these images."""
        return self.only([not found for found in among(self.identities, self.images, identities, pooled)])

    def with_captions(
        self, captions: Sequence[str], weak: Sequence[bool], features: Tensor, identities: Sequence[str] = ()
    ) -> "Lesson":
        """They replace what it said of the same images, and the same sentences without images."""
        identities = identities or [UNKNOWN] * len(captions)
        old, again = self.without(features[:, 0], identities), set(captions)
        old = old.only(
            [bool(image.any()) or text not in again for text, image in zip(old.captions, old.images, strict=True)]
        )
        joined = torch.cat([old.features, features]) if old.captions else features
        captions, weak, identities = (*old.captions, *captions), (*old.weak, *weak), (*old.identities, *identities)
        return replace(self, captions=captions, weak=weak, features=joined, identities=identities)

    def only(self, kept: Sequence[bool]) -> "Lesson":
        rows = [i for i, keep in enumerate(kept) if keep]
        captions, weak = tuple(self.captions[i] for i in rows), tuple(self.weak[i] for i in rows)
        identities = tuple(self.identities[i] for i in rows)
        return replace(self, captions=captions, weak=weak, features=self.features[rows], identities=identities)
