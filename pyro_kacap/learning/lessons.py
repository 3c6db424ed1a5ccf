"""Feedback made ready to learn from, and sorted into fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_kacap.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.learning.corpus import shortened
from pyro_kacap.models.atlas import Atlas
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, tokenize


@dataclass(frozen=True, eq=False)
class Lesson:
    features: Tensor  # (image tokens, feature width)
    keywords: tuple[str, ...]
    caption: list[str]  # a person's, as tokens; empty if they gave keywords alone

    @property
    def typed(self) -> list[str]:
        return [token for keyword in self.keywords for token in tokenize(keyword)]

    @property
    def content(self) -> set[str]:
        """The keys of the content words that the person used."""
        return set(filter(is_content_word, map(token_key, self.caption + self.typed)))


def prepare(feedback: Sequence[Feedback], encoders: Encoders, progress: bool) -> list[Lesson]:
    keywords = [parse_keywords(item.keywords) for item in feedback]
    captions = shortened([tokenize(item.caption or "") for item in feedback])
    for i, (typed, caption) in enumerate(zip(keywords, captions, strict=True)):
        if not typed and not caption:
            raise KacapError(f"Feedback item {i + 1} has neither keywords nor a caption; give it one or leave it out.")
    features = encoders.features([item.image for item in feedback], progress).complete()
    return [Lesson(features[[i]][0], keywords[i], captions[i]) for i in range(len(feedback))]


def pooled(lessons: Sequence[Lesson]) -> Tensor:
    return torch.stack([lesson.features[0] for lesson in lessons])


def by_field(atlas: Atlas, lessons: Sequence[Lesson]) -> dict[int, list[Lesson]]:
    """A lesson joins the taught field that it resembles. Those that resemble none found a new field together."""
    groups: dict[int, list[Lesson]] = {}
    if lessons:
        for lesson, field in zip(lessons, atlas.fields_to_teach(pooled(lessons)).tolist(), strict=True):
            groups.setdefault(field, []).append(lesson)
    return groups
