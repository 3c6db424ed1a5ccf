"""A field's words, with the model and the guide that say which of them are true of an image."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.guides.facts import FactGuide
from pyro_kacap.models.facts import FactModel

_OF_MODEL = ("meanings", "centre", "axes")


@dataclass(frozen=True, eq=False)
class Facts:
    """They have a row for each of the ``words`` of the lesson that they were learned from."""

    words: tuple[str, ...]
    model: FactModel
    guide: FactGuide
    learned_from: str  # that lesson's digest

    @torch.no_grad()
    def chances(self, pooled: Tensor) -> Tensor:
        """(images, words): that a person who captioned each image would use each word."""
        return self.model.logits(*self.model.read(F.normalize(pooled, dim=-1)), self.guide.mean()).sigmoid()

    @property
    def has_stock_sentences(self) -> bool:
        return bool(self.guide.stock_logit > 0)

    def tensors(self) -> dict[str, Tensor]:
        """By their stored names."""
        return {name: getattr(self.model, name) for name in _OF_MODEL} | self.guide.state_dict()

    @classmethod
    def of(cls, lesson: Lesson, tensors: Mapping[str, Tensor]) -> "Facts":
        rows = {name: value.float() for name, value in tensors.items()}
        model = FactModel(*map(rows.pop, _OF_MODEL))
        guide = FactGuide(len(lesson.words), model.axes.shape[1])
        guide.load_state_dict(rows)
        return cls(lesson.words, model, guide, lesson.digest)
