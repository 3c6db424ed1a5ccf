"""Which of a gallery's images to show, in what order, and which to teach next."""

import json
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.errors import DataError
from pyro_kacap.pictures import cosines
from pyro_kacap.workspace.gallery.files import GalleryFile
from pyro_kacap.workspace.gallery.texts import search_terms
from pyro_kacap.workspace.results import FeedbackItem

Taught = Mapping[str, FeedbackItem]  # by digest
Place = tuple[float, str]  # in an order. A page lies between two, so it does not move when other images leave the list
POOL = 1_000  # the images that are weighed against each other; a larger folder is sampled


def matching(files: list[GalleryFile], query: str, status: str | None, taught: Taught) -> list[GalleryFile]:
    found = [file for file in files if file.has_status(status, taught.get(file.digest))] if status else files
    return (
        [file for file in found if file.matches(terms, taught.get(file.digest))]
        if (terms := search_terms(query))
        else found
    )


def by_confidence(
    files: list[GalleryFile], order: str, existing: bool, taught: Taught
) -> list[tuple[Place, GalleryFile]]:
    """That of the model's captions, or of the ``existing`` ones. The others come last."""

    def rank(file: GalleryFile) -> float:
        item = taught.get(file.digest)
        if not (judged := file.judged(item)) or bool(file.existing(item)) != existing:
            return math.inf
        return judged.confidence if order == "doubtful" else -judged.confidence

    return _placed(files, [0.0] * len(files) if order == "files" else [*map(rank, files)])


def by_picture(files: list[GalleryFile], meaning: Tensor) -> list[tuple[Place, GalleryFile]]:
    """Without those that SigLIP has not seen yet."""
    seen, vectors = _vectors(files)
    return _placed(seen, (-cosines(vectors, meaning)).round(decimals=5).tolist()) if seen else []


def place_of(text: str | None, otherwise: float) -> Place:
    try:
        rank, name = json.loads(text) if text else (otherwise, "\U0010ffff" * (otherwise > 0))
        return float(rank), str(name)
    except (ValueError, TypeError):
        raise DataError("This is no place in the gallery; give the `end` of a page.") from None


def suggested(files: list[GalleryFile], taught: Taught, is_open: Callable[[GalleryFile], bool]) -> GalleryFile | None:
    """A skipped image counts as taught, or its twin would come next."""
    pool, vectors = _vectors([*files[:POOL], *(file for file in files[POOL:] if file.digest in taught)])
    if not any(candidates := [*map(is_open, pool)]):
        return None
    judged = (file.judged(taught.get(file.digest)) for file in pool)
    doubts, allowed = torch.tensor([1 - each.confidence if each else 0.5 for each in judged]), torch.tensor(candidates)
    return pool[most_worth_teaching(vectors.float(), doubts, ~allowed, allowed)]


def _placed(files: Sequence[GalleryFile], ranks: Sequence[float]) -> list[tuple[Place, GalleryFile]]:
    return sorted(
        (((rank, file.order), file) for rank, file in zip(ranks, files, strict=True)), key=lambda pair: pair[0]
    )


def _vectors(files: list[GalleryFile]) -> tuple[list[GalleryFile], Tensor]:
    found = {file: vector for file in files if (vector := file.vector) is not None}
    return [*found], torch.from_numpy(np.array([*found.values()], np.float16))


def most_worth_teaching(pooled: Tensor, doubts: Tensor, taught: Tensor, candidates: Tensor) -> int:
    """The candidate that would bring the most doubtful images nearer to a taught one. The last two are boolean.

    The most uncertain image alone is often an oddity, and so is the one farthest from all that were taught. This
    greedy facility location prefers the middle of a crowd that nobody has described yet.
    """
    points = F.normalize(pooled - pooled.mean(0), dim=-1)
    likeness = points @ points.T
    covered = (likeness * taught).amax(1, keepdim=True).clamp_min(0)
    gains = doubts @ (likeness - covered).clamp_min_(0)
    return int(gains.masked_fill(~candidates, -torch.inf).argmax())
