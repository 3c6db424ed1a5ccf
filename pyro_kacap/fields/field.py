"""One taught field, whole."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor

from pyro_kacap.feedback import field_name
from pyro_kacap.fields.facts import Facts
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.text.style import Style

_FACTS = "facts."
_STORED = ("name", "held_out_score", "diffuse", "instruction", "max_chars", "worded_for")


def unnamed(number: int, taken: Collection[str] = ()) -> str:
    return next(name for name in (f"field-{n}" for n in count(number)) if name not in taken)


@dataclass(frozen=True, eq=False)
class TaughtField:
    number: int  # it marks the field's members in the decoder, and its images in the router
    name: str
    lesson: Lesson = field(default_factory=Lesson)
    facts: Facts | None = None  # only for a decoder that reads them, and once something was said of an image
    held_out_score: float | None = None  # of the last update that was checked
    diffuse: bool = False  # no two of its captions are alike, so that a small decoder's search favours short ones
    instruction: str = ""  # these two hold wherever a request does not give its own
    max_chars: int | None = None
    worded_for: str = ""  # the instruction that it had when its units last learned

    @classmethod
    def of(
        cls, number: int, stored: Mapping[str, Any], features: Tensor, others: Mapping[str, Tensor]
    ) -> "TaughtField":
        """Its facts are left out if they are of another lesson, as after feedback was deleted from it."""
        lesson, score = Lesson.of(stored, features), stored.get("held_out_score")
        own = {name.removeprefix(_FACTS): value for name, value in others.items() if name.startswith(_FACTS)}
        facts = Facts.of(lesson, own) if stored.get("facts_of") == lesson.digest else None
        score = None if score is None else float(score)
        kept = Style.of(max_chars=stored.get("max_chars"), instruction=stored.get("instruction"))
        name, diffuse = field_name(stored["name"]), bool(stored["diffuse"])
        return cls(
            number,
            name,
            lesson,
            facts,
            score,
            diffuse,
            kept.instruction,
            kept.max_chars,
            str(stored.get("worded_for", "")),
        )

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

    @cached_property
    def usual_chances(self) -> Tensor:
        """The mean over its taught images."""
        images = self.lesson.images[[*self.lesson.said]]
        return self.facts.chances(images).sum(0) / max(1, len(images)) if self.facts else torch.zeros(0)
