"""Which image is most worth teaching next."""

import torch
from torch import Tensor
from torch.nn import functional as F

POOL = 1_000  # the images that are weighed against each other; a larger folder is sampled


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
