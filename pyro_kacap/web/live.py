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
from pyro_kacap.web.schemas import Draft, Word

_BEAM, _IMAGES_KEPT = 4, 64  # whatever the decoder's own default, the page needs alternatives


class LiveCaptioner(Captioner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.features = lru_cache(_IMAGES_KEPT)(self._features)

    def _features(self, path: Path, digest: str) -> Tensor:
        return self._encoders.features([path]).complete()[[0]][0]

    def draft(self, features: Tensor, keywords: str, quick: bool) -> Draft:
        """A quick one has no uncertainties or warnings, which take nearly as long as the caption itself."""
        request = decoding.Request(features, parse_keywords(keywords))
        meanings = self._cached_meanings if quick else self._encoders.meanings
        [caption] = decoding.describe(
            self._posterior, meanings, [request], _BEAM, self._draws, uncertainty=not quick, warnings=not quick
        )
        if isinstance(caption, KacapError):
            raise caption
        words = [
            Word(text=w.text, keyword=w.keyword, uncertainty=None if quick else w.uncertainty) for w in caption.words
        ]
        return Draft.model_validate(asdict(caption) | {"words": words})

    def suggestions(self, features: Tensor, count: int) -> list[str]:
        return decoding.suggestions(self._draws or decoding.Draws(self._posterior), decoding.Request(features), count)

    def active_counts(self) -> dict[str, int]:
        return self._posterior.guide.active_counts()

    def _cached_meanings(self, words: Sequence[str]) -> Tensor:
        """Encoding a word takes longer than writing a caption, and most unknown words are only half typed."""
        known, width = self._encoders.encoded_words(words), self._posterior.network.architecture.meaning_width
        return torch.cat([self._encoders.meanings([w]) if w in known else torch.zeros(1, width) for w in words])
