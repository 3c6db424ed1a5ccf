"""Finding pictures by what they show. A file that has not changed since its vector was cached is not read again."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.encoders.cache import RowCache
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import ImageError
from pyro_kacap.progress import Bar
from pyro_kacap.results import Match
from pyro_kacap.text.keywords import checked_query

_RANKED_AT_ONCE = 4_096  # rows, which stay in the CPU's cache
_AT_ONCE = 64
_SETTLED_NS = 2 * 10**9  # FAT keeps times in steps of two seconds, so a newer file could change again unseen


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
    return torch.cat([part.float() @ meaning for part in vectors.split(_RANKED_AT_ONCE)])


def pooled_vectors(encoders: Encoders, files: Sequence[Path], progress: bool) -> tuple[Tensor, dict[int, ImageError]]:
    """Unit vectors in the space of the words' meanings, in float16. Those of the files that failed are 0."""
    cache = cache_of(encoders)
    stamps, failures = [*map(stamp, files)], dict[int, ImageError]()
    rows = cache.find(filter(None, stamps))
    found = [rows.get(own or "", -1) for own in stamps]
    unknown = [i for i, row in enumerate(found) if row < 0]
    with Bar("Encoding images", len(unknown), progress and len(unknown) > _AT_ONCE) as bar:
        for part in (unknown[start : start + _AT_ONCE] for start in range(0, len(unknown), _AT_ONCE)):
            for i, result in zip(part, encoders.pooled_rows([files[i] for i in part], cache), strict=True):
                if isinstance(result, ImageError):
                    failures[i] = result
                else:
                    found[i] = result
            if settled := {own: found[i] for i in part if (own := stamps[i]) and i not in failures}:
                cache.add([*settled], cache.mapped()[[*settled.values()]])
            bar.update(len(part))
    if len(failures) == len(files):
        return torch.zeros(len(files), encoders.meaning_width, dtype=torch.float16), failures
    vectors = torch.from_numpy(np.asarray(cache.mapped()[found]))
    vectors[[*failures]] = 0
    return vectors, failures


def cache_of(encoders: Encoders) -> RowCache:
    return RowCache(f"images-pooled-{encoders.words.fingerprint}-{encoders.precision}")


def stamp(file: Path) -> str | None:
    """The time of the last change of status is in it, since programs put the time of modification back."""
    try:
        status = file.stat()
    except OSError:
        return None
    if abs(time.time_ns() - status.st_mtime_ns) < _SETTLED_NS:
        return None
    name = os.fsencode(file.name).decode("latin-1")  # some network drives give all files one number
    return f"{name} {status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
