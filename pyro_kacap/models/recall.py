"""Recall: the captions of the nearest taught images vote for the next token, with weights that each field learns.

Every token of those captions is a vote, with a strength e. It changes the network's probability p of that token to
p + exp(e) p^κ, before all are normalised again. So κ says how far the network, which sees the image, can overrule it.
While a taught caption is learned its own votes are left out. Words that recur on like images then gain by recall,
and a detail of one image does not.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_kacap.models.model import Tensors

LONGEST_MATCH = 6  # tokens before a vote's that are compared with the caption so far
_MATCHES = torch.tensor([-7.0, -5.0, -4.0, -3.0, -2.5, -2.0, -1.5])
# Before any learning. A field's row of the site ``words.offsets`` is added to these.
_WEIGHTS = torch.cat(
    [
        _MATCHES,  # e of a function word or a piece of a word, by the length of its match
        _MATCHES - 1.5,  # the same of a content word
        torch.tensor([0.0, 0.0]),  # the logit of κ, for each of those two kinds
        torch.tensor([3.0, 1.0, -1.0]),  # the factors of ``Votes.signals``
    ]
)
_SAME_IMAGE = 14.0  # nats, for going on with the very caption that the image was taught with. No learning can show it
_GAIN = 4.0  # gives the offsets' prior a scale of about one nat
WIDTH = len(_WEIGHTS)


@dataclass(frozen=True)
class Votes(Tensors):
    """All are (places, votes)."""

    tokens: Tensor  # 0 for padding
    matched: Tensor  # how many tokens before it agree with the caption so far
    content: Tensor  # 1 if it opens a content word
    same_image: Tensor
    # (places, votes, 3): how near its image is against the nearest one; how near that is against what is usual in
    # the field; and whether the caption has the token already
    signals: Tensor


def with_recall(logits: Tensor, votes: Votes, offsets: Tensor) -> Tensor:
    """``logits`` is (places, tokens). ``offsets`` is (1, WIDTH), or that for each of several samples of equal share."""
    rows = offsets.flatten(0, -2).float()
    weights = (_WEIGHTS.to(rows) + _GAIN * rows).repeat_interleave(len(logits) // len(rows), 0)
    by_match, exponents, factors = weights.split([2 * len(_MATCHES), 2, 3], 1)
    strength = (
        by_match.gather(1, votes.matched + len(_MATCHES) * votes.content)
        + (votes.signals * factors[:, None]).sum(-1)
        + _SAME_IMAGE * (votes.same_image & (votes.matched == LONGEST_MATCH))
    )
    logits = logits.float()
    log_p = logits.gather(1, votes.tokens) - logits.logsumexp(1, keepdim=True)
    gain = strength + (exponents.sigmoid().gather(1, votes.content) - 1) * log_p
    # The votes for a token are summed at the first of them, since a row for all tokens would take far longer.
    tokens = votes.tokens.sort(1).values
    first = torch.searchsorted(tokens, votes.tokens)
    gains = torch.zeros_like(gain).scatter_add(1, first, gain.clamp_max(60).exp() * (votes.tokens > 0))
    return logits.scatter_add(1, tokens, gains.log1p())
