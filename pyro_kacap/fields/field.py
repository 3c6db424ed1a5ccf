"""One taught field, whole."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.feedback import field_name
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.guides.facts import FactGuide
from pyro_kacap.models.facts import FactModel
from pyro_kacap.models.support import Calibration
from pyro_kacap.text.style import Style

_FACTS = "facts."
_FOCUS = 6.0  # the few nearest images have most of the weight
_RIVALS, _SELDOM = 8, 0.2
_MOST_AVERAGED = 500
_STORED = ("name", "diffuse", "instruction", "max_chars", "worded_for", "calibration")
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


class Said(NamedTuple):
    """Of one of a field's words."""

    chance: float  # that a person says it of this image
    usual: float  # and of an average one
    share: float = 1.0  # of the chances that it and its rivals have


def unnamed(number: int, taken: Collection[str] = ()) -> str:
    return next(name for name in (f"field-{n}" for n in count(number)) if name not in taken)


@dataclass(frozen=True, eq=False)
class TaughtField:
    number: int  # it marks the field's members in the decoder, and its images in the router
    name: str
    lesson: Lesson = field(default_factory=Lesson)
    facts: Facts | None = None  # only for a decoder that reads them, and once something was said of an image
    diffuse: bool = False  # no two of its captions are alike, so that a small decoder's search favours short ones
    instruction: str = ""  # these two hold wherever a request does not give its own
    max_chars: int | None = None
    worded_for: str = ""  # the instruction that it had when its units last learned
    calibration: Calibration = field(default_factory=Calibration)  # of the support of the model's own words

    @classmethod
    def of(
        cls, number: int, stored: Mapping[str, Any], features: Tensor, others: Mapping[str, Tensor]
    ) -> "TaughtField":
        """Its facts are left out if they are of another lesson, as after feedback was deleted from it."""
        lesson = Lesson.of(stored, features)
        own = {name.removeprefix(_FACTS): value for name, value in others.items() if name.startswith(_FACTS)}
        facts = Facts.of(lesson, own) if stored.get("facts_of") == lesson.digest else None
        kept = Style.of(max_chars=stored.get("max_chars"), instruction=stored.get("instruction"))
        name, diffuse, worded_for = field_name(stored["name"]), bool(stored["diffuse"]), stored.get("worded_for", "")
        calibration = Calibration.of(stored.get("calibration") or Calibration())
        return cls(number, name, lesson, facts, diffuse, kept.instruction, kept.max_chars, str(worded_for), calibration)

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What ``of`` takes, but for the lesson's features."""
        own = {name: getattr(self, name) for name in _STORED}
        tensors = self.facts.tensors() if self.facts else {}
        description = own | self.lesson.stored() | {"facts_of": self.facts and self.facts.learned_from}
        return description, {_FACTS + name: value for name, value in tensors.items()}

    @property
    def words(self) -> tuple[str, ...]:
        return self.facts.words if self.facts else ()

    def chances(self, pooled: Tensor, identities: Sequence[str] = ()) -> Tensor:
        """Of each of its ``words``, for one image. What a person said of this very image is certain."""
        if self.facts is None:
            return torch.zeros(0)
        row = self.lesson.row_of(pooled, identities)
        said = frozenset() if row is None else self.lesson.contents[row]
        return self.facts.chances(pooled[None])[0].maximum(torch.tensor([word.lower() in said for word in self.words]))

    def said_of(self, pooled: Tensor, words: Sequence[str], strangeness: float = 0.0) -> dict[str, Said]:
        """For each of these that was taught.

        Without facts it goes by the nearest taught images, which say nothing of one whose ``strangeness`` to them is 1.
        """
        if self.facts:
            chances, usual = self.facts.chances(pooled[None])[0], self.usual_chances
            shares = chances / (chances + (chances[self._rivals] * (self._rivals >= 0)).sum(1)).clamp_min(1e-9)
            known = dict(
                zip(map(str.lower, self.words), torch.stack([chances, usual, shares], 1).tolist(), strict=True)
            )
            return {word: Said(*known[word]) for word in words if word in known}
        said = self.lesson.said
        nearness = (-_FOCUS * (1.005 - self.lesson.cosines(pooled)[[*said]]).log()).softmax(-1)
        nearness *= min(1.0, 2 * (1 - strangeness))
        has = {word: torch.tensor([word in own for own in said.values()]).float() for word in words}
        return {word: Said(float(nearness @ row), float(row.mean())) for word, row in has.items() if row.any()}

    @cached_property
    def _rivals(self) -> Tensor:
        """(words, a few): those nearest in meaning that seldom go with it, as the other colours. -1 is none."""
        assert self.facts
        said = self.lesson.said_table(self.words).float()
        meanings, together = self.facts.model.meanings, said.T.to_sparse() @ said
        apart, meanings = together < _SELDOM * together.diagonal(), F.normalize(meanings - meanings.mean(0), dim=1)
        likeness, rivals = (meanings @ meanings.T).masked_fill(~apart, -torch.inf).topk(min(_RIVALS, len(meanings)))
        return rivals.masked_fill(likeness.isinf(), -1)

    @cached_property
    def usual_chances(self) -> Tensor:
        """The mean over its taught images, or over an even sample of them."""
        rows = [*self.lesson.said]
        images = self.lesson.images[rows[:: 1 + len(rows) // _MOST_AVERAGED]]
        return self.facts.chances(images).sum(0) / max(1, len(images)) if self.facts else torch.zeros(0)
