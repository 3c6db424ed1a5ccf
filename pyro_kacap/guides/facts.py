"""The guide of ``FactModel``."""

import math

import pyro
import torch
from torch import nn

from pyro_kacap.guides.mean_field import BankGuide, GaussianRows
from pyro_kacap.models import Tempering
from pyro_kacap.models.distributions import Mask
from pyro_kacap.models.facts import (
    CONCENTRATION,
    FIELD_PRIOR,
    STOCK_LOGIT,
    WEIGHT_SCALE,
    WORD_SCALES,
    FactBatch,
    FactLatents,
)
from pyro_kacap.models.model import declare_parameters
from pyro_kacap.models.priors import gaussian_rows

_TEMPERATURE = 0.5  # of the masks, while they are learned


class FactGuide(nn.Module):
    """It starts at the prior's mean, with narrower Gaussians and with the masks ajar."""

    def __init__(self, words: int, axes: int) -> None:
        super().__init__()
        self.field, self.words, self.own = GaussianRows(1, 4), GaussianRows(words, 3), BankGuide(words, axes)
        self.stock_logit = nn.Parameter(torch.tensor([STOCK_LOGIT]))
        with torch.no_grad():
            self.field.loc.copy_(FIELD_PRIOR[0])
            for rows, scale in ((self.field, FIELD_PRIOR[1]), (self.words, WORD_SCALES), (self.own, WEIGHT_SCALE)):
                rows.log_scale.copy_(torch.as_tensor(scale).log() - 1)
            self.own.mask_logit.fill_(2.0)
            self.own.log_stick_a.fill_(math.log(CONCENTRATION))

    def forward(self, batch: FactBatch | None = None) -> None:
        declare_parameters("facts", self)
        pyro.sample("facts.field", gaussian_rows(self.field.loc[0], self.field.log_scale[0].exp()))
        self.own("facts", Tempering(), _TEMPERATURE, pruned=False)
        with pyro.plate("fact_words", len(self.words.loc)):
            pyro.sample("facts.words", gaussian_rows(self.words.loc, self.words.log_scale.exp()))
        pyro.sample("facts.stock", Mask(self.stock_logit[0], _TEMPERATURE))

    def mean(self) -> FactLatents:
        """With each mask at its likelier value."""
        return FactLatents(self.field.loc[0], self.words.loc, self.own.draw_bank(None))
