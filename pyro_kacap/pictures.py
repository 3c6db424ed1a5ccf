"""Finding pictures by what they show."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch

from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.pooled import pooled_vectors
from pyro_kacap.results import Match
from pyro_kacap.text.keywords import checked_query

_AT_ONCE = 4_096  # rows, which stay in the CPU's cache


class Pictures:
    """Image files, ready to be searched. Get them from ``Captioner.pictures``."""

    def __init__(self, encoders: Encoders, files: Iterable[str | os.PathLike[str]], progress: bool) -> None:
        self._encoders, self._files = encoders, [*map(Path, files)]
        self.vectors, failures = pooled_vectors(encoders, self._files, progress)
        self.failures = {self._files[i]: error for i, error in failures.items()}  # those that cannot be read
        self._unread = [*failures]

    def __len__(self) -> int:
        return len(self._files) - len(self._unread)

    def search(self, text: str, count: int | None = None) -> list[Match]:
        """Best first. A score is SigLIP's cosine: it orders the images for one text, and is no probability."""
        if not self._files:
            return []
        scores = cosines(self.vectors, self._encoders.sentences([checked_query(text)])[0])
        scores[self._unread] = -torch.inf
        best, rows = scores.topk(len(self) if count is None else min(count, len(self)))
        return [Match(self._files[row], score) for row, score in zip(rows.tolist(), best.tolist(), strict=True)]


def cosines(vectors: torch.Tensor, meaning: torch.Tensor) -> torch.Tensor:
    return torch.cat([part.float() @ meaning for part in vectors.split(_AT_ONCE)])
