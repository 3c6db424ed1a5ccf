"""The captions of the taught images that are nearest to an image, as votes for ``models/recall.py``."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from pyro_kacap.encoders.language_model import LanguageModel
from pyro_kacap.fields.identity import COPY
from pyro_kacap.fields.lessons import Lesson, nearness
from pyro_kacap.models.recall import LONGEST_MATCH, Votes
from pyro_kacap.text.english import is_content_word

_NEAREST = 16
_BEFORE_THE_START = -1


class Neighbours(NamedTuple):
    tokens: Tensor  # (votes,)
    before: Tensor  # (votes, LONGEST_MATCH): the tokens before each, the last first
    content: Tensor
    same_image: Tensor
    nearness: Tensor  # (votes, 2): the first two of ``Votes.signals``


class TaughtCaptions:
    def __init__(self, lesson: Lesson | None, model: LanguageModel) -> None:
        self._lesson, self._model = lesson or Lesson(""), model

    def near(self, pooled: Tensor, identities: Sequence[str] = (), leave_out: bool = False) -> Neighbours | None:
        """With ``leave_out``, as if this image had not been taught."""
        if not self._lesson.captions:
            return None
        cosines, own = self._lesson.cosines(pooled), torch.zeros(len(self._lesson.captions), dtype=torch.bool)
        if (row := self._lesson.row_of(pooled, identities)) is not None:
            cosines[row], own[row] = 1.0, True
        usable = self._lesson.images.any(1) & ~(own & leave_out) & pooled.any()
        cosines, rows = cosines.masked_fill(~usable, -2).topk(min(_NEAREST, int(usable.sum())))
        captions = [(*self._model.encode(f" {self._lesson.captions[i]}"), self._model.end) for i in rows.tolist()]
        tokens = torch.tensor([token for caption in captions for token in caption], dtype=torch.long)
        before = [_last(caption[:place]) for caption in captions for place in range(len(caption))]
        lengths = torch.tensor([*map(len, captions)], dtype=torch.long)
        cosines = cosines.repeat_interleave(lengths)
        near, nearest = nearness(cosines), nearness(cosines[:1]).expand_as(cosines)
        return Neighbours(
            tokens,
            torch.tensor(before, dtype=torch.long).view(-1, LONGEST_MATCH),
            opens_content_word(self._model)[tokens].long(),
            own[rows].repeat_interleave(lengths),
            torch.stack([near - nearest, nearest - self._usual_nearness], 1),
        )

    @cached_property
    def _usual_nearness(self) -> float:
        """Of a taught image to the nearest that is no near copy of it."""
        images = self._lesson.images[self._lesson.images.any(1)]
        cosines = images[:: 1 + len(images) // 500] @ images.T
        nearest = F.pad(cosines.masked_fill(cosines > COPY, 0), (0, 1)).amax(1)
        return float(nearness(nearest[nearest > 0].median() if nearest.any() else torch.tensor(COPY)))


def votes(places: Sequence[tuple[Neighbours | None, Sequence[int]]]) -> Votes | None:
    """For places in captions: each with its image's neighbours, if the field has any, and the tokens written so far."""
    found = []
    for neighbours, written in places:
        if neighbours is None:
            return None
        tokens, before, content, same_image, near = neighbours
        matched = (before == torch.tensor(_last(written))).cumprod(1).sum(1)
        repeated = (tokens[:, None] == torch.tensor(written, dtype=torch.long)).any(1) * content
        found.append((tokens, matched, content, same_image, torch.cat([near, repeated[:, None]], 1)))
    return Votes(*(pad_sequence(list(part), batch_first=True) for part in zip(*found, strict=True)))


@lru_cache(maxsize=1)
def opens_content_word(model: LanguageModel) -> Tensor:
    return torch.tensor([len(text) > 1 and text[0] == " " and is_content_word(text[1:]) for text in model.spellings])


def _last(tokens: Sequence[int]) -> list[int]:
    return [*tokens[: -LONGEST_MATCH - 1 : -1], *[_BEFORE_THE_START] * LONGEST_MATCH][:LONGEST_MATCH]
