"""The guide of ``FactModel``."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyro
import torch
from torch import Tensor, nn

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
    FactModel,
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

    @torch.no_grad()
    def carried_over(self, old: FactModel, new: FactModel, rows: Tensor) -> "FactGuide":
        """One for the ``new`` model that says what this does. ``rows`` has each word's here, or -1 for a new word."""
        guide, known = FactGuide(len(rows), new.axes.shape[1]), rows >= 0
        guide.field.load_state_dict(self.field.state_dict())
        guide.stock_logit.copy_(self.stock_logit)
        # The axes have turned, and their centre has moved.
        turn, own, rows = torch.linalg.pinv(new.axes) @ old.axes, self.own, rows[known]
        moved = own.active * (own.loc @ ((new.centre - old.centre) @ old.axes))
        guide.words.loc[known] = (self.words.loc + moved[:, None] * torch.eye(3)[0])[rows]
        guide.words.log_scale[known], guide.own.mask_logit[known] = self.words.log_scale[rows], own.mask_logit[rows]
        guide.own.loc[known] = own.loc[rows] @ turn.T
        if turn.numel():
            shares = turn.square() / turn.square().sum(1, keepdim=True).clamp_min(1e-12)
            guide.own.log_scale[known] = own.log_scale[rows] @ shares.T
        for name in ("log_stick_a", "log_stick_b"):  # a stick belongs to its place, and not to a word
            getattr(guide.own, name)[: len(own.loc)] = getattr(own, name)[: len(known)]
        return guide

    @contextmanager
    def only(self, words: Tensor) -> Iterator[None]:
        """Within it these words learn, and what all words share learns only if they all do."""
        with ExitStack() as hooks:
            for name, parameter in self.named_parameters():
                shared = name.startswith("field") or "stick" in name
                moves = (words.all() if shared else words) if name != "stock_logit" else torch.tensor(False)
                hooks.enter_context(parameter.register_hook(moves.view(-1, *[1] * (parameter.dim() - 1)).mul))
            yield

    def mean(self) -> FactLatents:
        """With each mask at its likelier value."""
        return FactLatents(self.field.loc[0], self.words.loc, self.own.draw_bank(None))
