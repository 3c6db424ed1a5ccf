"""Which taught image an image is. Its features cannot say: two scans may differ in one small detail."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.data import ImageLike, StoredImage, image_digest
from pyro_kacap.data.metadata.containers import picture_digest
from pyro_kacap.feedback import IDENTITY_LENGTH

UNKNOWN = ""  # of a sentence, a cluster's centre, and each image of a model from before identities were stored
# The cosines of pooled features that have to stand in for an unknown identity.
COPY, _SAME_FEATURES = 0.99, 0.99999


def identities_of(image: ImageLike) -> tuple[str, ...]:
    """It is taught under the first. A stored copy goes by its original, and a file by its pixel data or its bytes."""
    if isinstance(image, StoredImage):
        return (image.original_digest[:IDENTITY_LENGTH],)
    picture = picture_digest(Path(image)) if isinstance(image, str | os.PathLike) else None
    return tuple(digest[:IDENTITY_LENGTH] for digest in (picture, image_digest(image)) if digest)


def among(ours: Sequence[str], our_pooled: Tensor, theirs: Sequence[str], their_pooled: Tensor) -> list[bool]:
    """For each of our images, whether it is one of theirs."""
    known = set(theirs) - {UNKNOWN}
    found = [identity in known for identity in ours]
    if (rows := _unknown(ours)) and (others := _unknown(theirs)):
        same = (_cosines(our_pooled[rows], their_pooled[others]) > _SAME_FEATURES).any(1)
        for row, is_same in zip(rows, same.tolist(), strict=True):
            found[row] = is_same
    return found


def own_row(taught: Sequence[str], cosines: Tensor, identities: Sequence[str]) -> int | None:
    """Which of the ``taught`` images is this one, given its cosine to each.

    Failing its identity, it is one with the very same features, as the same pixels have in another kind of file.
    """
    for identity in identities:
        if identity != UNKNOWN and identity in taught:
            return taught.index(identity)
    if not taught:
        return None
    nearest = int(cosines.argmax())
    return nearest if cosines[nearest] > (COPY if taught[nearest] == UNKNOWN else _SAME_FEATURES) else None


def identified(
    taught: Sequence[str], taught_pooled: Tensor, images: Sequence[str], pooled: Tensor, learned: Sequence[bool]
) -> tuple[str, ...]:
    """``taught``, with each unknown identity taken from the nearest of the ``images``, if it can be that one.

    An image that was ``learned`` is there, though perhaps from another copy. Any other must have the same features.
    """
    found = list(taught)
    if (rows := _unknown(taught)) and images:
        cosines, nearest = _cosines(taught_pooled[rows], pooled).max(1)
        for row, cosine, image in zip(rows, cosines.tolist(), nearest.tolist(), strict=True):
            if cosine > (COPY if learned[image] else _SAME_FEATURES):
                found[row] = images[image]
    return tuple(found)


def _unknown(identities: Sequence[str]) -> list[int]:
    return [row for row, identity in enumerate(identities) if identity == UNKNOWN]


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    return torch.mm(F.normalize(first, dim=-1), F.normalize(second, dim=-1).T)
