"""How a field's facts become a caption: p(Y | Φ, Z, image) of Eq. 15 in a taught field.

The field's units learn its wording. A content word that few captions share is a fact of their images, and would be
recited for others if the units learned it. So each use of a word is explained in one of two ways: as the field's usual
word at that place, or as "some content word", which the fitted model chooses by looking at the image.

When a caption is written, the facts of ``models/facts.py`` weigh the choice among words. A field that has stock
sentences (the site ``facts.stock``) gives the one that the facts bear out best, and words a caption only if none is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyro
from pyro import poutine
from torch import Tensor

from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.model import Tensors
from pyro_kacap.models.priors import SHUT

USUAL_FROM = 5  # the units can be relied on to write a word that so many captions have
_AGAINST_HABIT = 3.0
_BORNE_OUT = 0.2  # people differ in what they mention, so a word with this chance is true about as often as not


@dataclass(frozen=True)
class StandIns(Tensors):
    """The places at which a caption opens a content word, and what the fitted model would have written there."""

    places: Tensor  # (words,)
    tokens: Tensor  # (words, candidates)
    shares: Tensor  # (words, candidates): for each word they sum to 1 less its ``wording_share``


def wording_share(uses: int) -> float:
    """How far a word that so many captions have is wording. Its first use shows nothing of that."""
    return 1 - 1 / max(1, uses)


def observe_stand_ins(stand_ins: StandIns, logits: Tensor, scale: float, observe: bool) -> None:
    """The site ``stand_ins``. ``logits`` are those of the site ``caption``."""
    words, candidates = stand_ins.tokens.shape
    with (
        pyro.plate("rare_words", words, dim=-2),
        pyro.plate("candidates", candidates, dim=-1),
        poutine.mask(mask=stand_ins.shares > 0),
        poutine.scale(scale=stand_ins.shares.clamp_min(SHUT) * scale),
    ):
        choice = Choice(logits[..., stand_ins.places, None, :])
        pyro.sample("stand_ins", choice, obs=stand_ins.tokens if observe else None)


def trust(novelty: float) -> float:
    """The weight of the facts. They can decide between two words only if they know both.

    ``novelty`` is the chance that a person's next word is one that the lesson lacks.
    """
    return (1 - novelty) ** 2


def left_out(dispensable: float, share: float, novelty: float) -> float:
    """The chance that a caption is learned without a word whose ``wording_share`` is ``share``.

    Units that had always seen a brand would always write one, however doubtful. So they learn to do without a word
    as far as it is a fact of one image, or the facts can be trusted to bring it back.
    """
    return dispensable * (1 - share * (1 - trust(novelty)))


def evidence(chances: Tensor, usual: Tensor, habits: Tensor, novelty: float) -> tuple[Tensor, float]:
    """What the facts add to the logit of each of the field's words, and to that of any other content word.

    ``habits`` is each word's ``wording_share``. The units would say such a word of any image, as "oil painting" of a
    drawing, so evidence against it counts for more.
    """
    log_factors = (chances.clamp_min(SHUT) / usual.clamp_min(SHUT)).log()
    own = trust(novelty) * log_factors + _AGAINST_HABIT * habits * log_factors.clamp_max(0)
    return own, trust(novelty) * math.log(novelty)


def sure_above(novelty: float) -> float:
    """The chance from which a fact is said even though the units would not say it."""
    return 1 - 0.75 * trust(novelty)


def stock_fit(chances: Sequence[float]) -> float:
    """Of a sentence whose content words have these chances. Above 0 the facts bear it out."""
    return sum(chance - _BORNE_OUT for chance in chances)
