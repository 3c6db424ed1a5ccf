"""A field's facts: for each of its words, the chance that a person would say it of an image. p(Z | image) of Eq. 15.

    logit = bias + gains · what SigLIP sees of the word + mask × weights · the image's place among the field's images

So a word starts from what SigLIP knows, and gets weights of its own only where its evidence pays for them. The bias and
the gains are the field's, plus the word's own departure from them. A caption shows the facts. Keywords show only some
of them, so a word that was not typed may still be one.

In some fields many images share one sentence, word for word. A mask says whether this is such a field, and the ELBO
shuts it unless what was said of one image often lies wholly within another's caption.
"""

from dataclasses import dataclass
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.distributions import Mask
from pyro_kacap.models.model import Tensors
from pyro_kacap.models.priors import Bank, BankPrior, Tempering, gaussian_rows

# The mean and scale of the field's bias, its two gains, and the logit of the share of facts that people type.
FIELD_PRIOR = torch.tensor([[-4.0, 0.5, 0.5, 0.0], [2.0, 0.5, 0.5, 1.5]])
WORD_SCALES = torch.tensor([1.5, 0.3, 0.3])  # of a word's departures from the first three
WEIGHT_SCALE, CONCENTRATION = 2.0, 40.0
_AXES = 64
_NATS = 60.0  # for a unit of cosine, so that a gain of 1 is about half of SigLIP's own
_RIVALRY = 8.0  # how much more a word competes with those nearest in meaning
STOCK_LOGIT = -2.0  # most fields have no stock sentences
_REPEATED = torch.tensor([0.05, 0.4])  # the share of images that another's caption covers: without those, and with


@dataclass(frozen=True)
class FactBatch(Tensors):
    """Images of one field, drawn from ``total``."""

    sight: Tensor  # (images, words, 2)
    place: Tensor  # (images, axes)
    said: Tensor  # (images, words): 1 where the person used the word
    typed: Tensor  # (images,) bool: as keywords, with no caption
    repeated: Tensor  # (images,): 1 if another image's caption holds all of its telling words
    telling: Tensor  # (images,) bool: it has enough of those to judge by
    total: int
    words: Tensor | None = None  # those that ``sight`` and ``said`` have, unless that is all of them


class FactLatents(NamedTuple):
    field: Tensor  # (4,)
    words: Tensor  # (words, 3)
    own: Bank  # a member for each word

    def of(self, words: Tensor | None) -> "FactLatents":
        if words is None:
            return self
        return FactLatents(self.field, self.words[words], Bank(self.own.weights[words], self.own.mask[words]))


class FactModel(nn.Module):
    """The words are in order of frequency, so that the stick-breaking prior favours weights for the common ones.

    ==================  ===============  ===========================================
    ``facts.field``     (4,)             see ``FIELD_PRIOR``
    ``facts.words``     (words, 3)       each word's departures from that
    ``facts.sticks``    (words,)         u of Eq. 4
    ``facts.mask``      (words,)         whether a word has weights of its own
    ``facts.weights``   (words, axes)    those weights
    ``facts.said``      (images, words)  observed, given that each was said at all
    ``facts.stock``     ()               whether the field has stock sentences
    ``facts.repeated``  (images,)        observed
    ==================  ===============  ===========================================
    """

    meanings: Tensor  # (words, meaning width): SigLIP's unit vectors
    centre: Tensor  # (feature width,): of the taught images
    axes: Tensor  # (feature width, axes): along which they differ most

    def __init__(self, meanings: Tensor, centre: Tensor, axes: Tensor) -> None:
        super().__init__()
        for name, value in {"meanings": meanings, "centre": centre, "axes": axes}.items():
            self.register_buffer(name, value)
        self.own = BankPrior(len(meanings), torch.full((axes.shape[1],), WEIGHT_SCALE))
        self.own.stick_a.fill_(CONCENTRATION)
        # A word is seen against all the field's words, and against its rivals: "blue" against "green" and "black".
        against_all = meanings - meanings.mean(0)
        likeness = F.normalize(against_all, dim=1) @ F.normalize(against_all, dim=1).T
        rivals = (_RIVALRY * likeness.fill_diagonal_(-10)).softmax(1)
        self._directions = _NATS * torch.stack([against_all, meanings - rivals @ meanings], 1)

    @classmethod
    def around(cls, meanings: Tensor, images: Tensor) -> "FactModel":
        """``images`` are unit vectors. Their places have a mean square length of 1, unless they are all but alike."""
        centre = images.mean(0)
        _, spreads, axes = torch.linalg.svd(images - centre, full_matrices=False)
        size = (spreads.square().sum() / len(images)).sqrt()
        return cls(meanings, centre, axes[:_AXES].T * (spreads[:_AXES] > 1e-3) / size.clamp_min(0.1))

    def read(self, images: Tensor, words: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """``FactBatch.sight`` and ``place``, of unit vectors."""
        directions = self._directions if words is None else self._directions[words]
        sight = (images[:, : self.meanings.shape[1]] @ directions.flatten(0, 1).T).unflatten(1, (-1, 2))
        return sight, (images - self.centre) @ self.axes

    def forward(self, batch: FactBatch) -> None:
        field = pyro.sample("facts.field", gaussian_rows(*FIELD_PRIOR))
        own = self.own("facts", Tempering())
        with pyro.plate("fact_words", len(self.meanings)):
            words = pyro.sample("facts.words", gaussian_rows(torch.zeros(3), WORD_SCALES))
        chances = self.logits(batch.sight, batch.place, FactLatents(field, words, own).of(batch.words)).sigmoid()
        shown = (chances * torch.where(batch.typed, field[3].sigmoid(), 1.0)[:, None]).clamp(1e-7, 1 - 1e-6)
        stock = pyro.sample("facts.stock", Mask(torch.tensor(STOCK_LOGIT)))
        with pyro.plate("images", batch.total, subsample=torch.arange(len(shown))):
            pyro.sample("facts.said", dist.Bernoulli(shown, validate_args=False).to_event(1), obs=batch.said)
            repeated = dist.Bernoulli(_REPEATED[0].lerp(_REPEATED[1], stock)).mask(batch.telling)
            pyro.sample("facts.repeated", repeated, obs=batch.repeated)
        # A word is the field's only because it was said. Ignoring that, one use among 15 would promise one in 15.
        never = (-shown).log1p().sum(0) * batch.total / len(shown)
        pyro.factor("facts.known", -(-never.expm1()).log().sum())

    @staticmethod
    def logits(sight: Tensor, place: Tensor, latents: FactLatents) -> Tensor:
        """(images, words)."""
        field, words, own = latents
        bias, gains = (field[:3] + words).split([1, 2], 1)
        return bias[:, 0] + (gains * sight).sum(-1) + own.mask * (place @ own.weights.T)
