"""A captioner that keeps up with typing."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyro_kacap import decoding
from pyro_kacap.captioner import Captioner
from pyro_kacap.errors import KacapError
from pyro_kacap.text import parse_keywords
from pyro_kacap.web.schemas import Draft

_BEAM, _IMAGES_KEPT = 4, 64  # whatever the decoder's own default, the page needs alternatives


class LiveCaptioner(Captioner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.features = lru_cache(_IMAGES_KEPT)(self._features)

    def _features(self, path: Path, digest: str) -> Tensor:
        return self._encoders.features([path]).complete()[[0]][0]

    def draft(self, features: Tensor, keywords: str, quick: bool) -> Draft:
        """Encoding a word takes longer than writing a caption, and most unknown words are only half typed."""
        left_out: list[str] = []

        def cached_meanings(words: Sequence[str]) -> Tensor:
            known, width = self._encoders.encoded_words(words), self._posterior.network.architecture.meaning_width
            left_out.extend(set(words) - known)
            return torch.cat([self._encoders.meanings([w]) if w in known else torch.zeros(1, width) for w in words])

        request, meanings = decoding.Request(features, parse_keywords(keywords)), self._encoders.meanings
        [caption] = decoding.describe(
            self._posterior, cached_meanings if quick else meanings, [request], _BEAM, self._draws
        )
        if isinstance(caption, KacapError):
            raise caption
        return Draft(**asdict(caption), provisional=bool(left_out))

    def suggestions(self, features: Tensor, count: int) -> list[str]:
        return decoding.suggestions(self._draws or decoding.Draws(self._posterior), decoding.Request(features), count)

    def active_counts(self) -> dict[str, int]:
        return self._posterior.guide.active_counts()
