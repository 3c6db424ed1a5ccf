"""The priors over everything that is random in the network (Eqs. 3 to 5 and 8).

A *bank* is one layer's feed-forward units, or its pseudo-tokens. Each member has a row of Gaussian weights and a mask.
A *field* is a kind of image. Field 0 is what the model was fitted on, and its members act on every image; members that
an update woke for a later field act on that field's images alone.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_kacap.models.distributions import Mask

SHUT = 1e-20  # stands for a mask of 0 where its logarithm is taken, or where Pyro wants a positive scale


class Bank(NamedTuple):
    """A value of a bank's latent variables."""

    weights: Tensor  # (members, row)
    mask: Tensor  # (members,)

    @property
    def stacked(self) -> bool:
        """Whether a first dimension holds several samples. Each then acts on an equal share of the rows, in turn."""
        return self.mask.dim() > 1

    def acting(self, owner: Tensor, field: int) -> "Bank":
        """Drop the members that are shut, or that belong to another field. The network's output is unchanged."""
        keep = acts_on(owner, field) & ((self.mask > 0) | self.mask.requires_grad)  # a shut mask has a gradient too
        return self if keep.all() else Bank(self.weights[keep], self.mask[keep])


class BankShape(NamedTuple):
    members: int  # at the fit; updates widen a bank
    fan_in_scale: Tensor  # (row,): the natural size of each weight
    prior_scale: Tensor
    outputs: slice = slice(0)  # the weights that start at 0 when a member joins a trained network, to keep it silent

    def initial_rows(self, members: int) -> Tensor:
        return torch.randn(members, len(self.fan_in_scale)) * self.fan_in_scale * 0.6


class WordOffsets(NamedTuple):
    """What updates have learned about words, for one field."""

    word: Tensor  # (rows,)
    offsets: Tensor  # (rows, width + 1): an embedding, then a bias


def acts_on(owner: Tensor, field: int) -> Tensor:
    return (owner == 0) | (owner == field)


@dataclass(frozen=True)
class Tempering:
    """The weights of the KL terms in the objective. All 1 gives the ELBO itself."""

    gaussian: float = 1.0
    mask: float = 1.0
    # True: a member's weights exist only while its mask is open (a spike and slab), so a shut member costs no KL.
    # False: the mean field of Eq. 14, in which it pays for its weights open or shut.
    slab: bool = True

    def masks(self) -> AbstractContextManager:
        return poutine.scale(scale=self.mask)

    def weights(self, mask: Tensor | None = None) -> AbstractContextManager:
        return poutine.scale(scale=self.gaussian * (mask + SHUT) if self.slab and mask is not None else self.gaussian)


def stick_breaking_logits(sticks: Tensor) -> Tensor:
    """Eq. 4: the logit of π_c = u_1 ⋯ u_c, from a sum of logarithms because the product underflows."""
    log_pi = sticks.clamp_min(SHUT).log().cumsum(-1).clamp_max(-1e-6)
    return log_pi - (-log_pi.expm1()).log()


class BankPrior(nn.Module):
    """Gaussian weights under an Indian buffet process mask.

    Members marked ``inherited`` have an earlier guide as their prior (Eq. 20); the others share out the sticks.
    """

    stick_a: Tensor  # (members,): the concentration α
    stick_b: Tensor
    inherited: Tensor  # (members,) bool
    inherited_sticks: Tensor  # (2, members), read where inherited
    mask_logit: Tensor  # (members,), read where inherited
    loc: Tensor  # (members, row)
    scale: Tensor
    owner: Tensor  # (members,) the field that each acts on

    def __init__(self, members: int, row_scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("stick_a", torch.ones(members))
        self.register_buffer("stick_b", torch.ones(members))
        self.register_buffer("inherited", torch.zeros(members, dtype=torch.bool))
        self.register_buffer("inherited_sticks", torch.ones(2, members))
        self.register_buffer("mask_logit", torch.zeros(members))
        self.register_buffer("loc", torch.zeros(members, len(row_scale)))
        self.register_buffer("scale", row_scale.repeat(members, 1))
        self.register_buffer("owner", torch.zeros(members, dtype=torch.long))

    def forward(self, name: str, tempering: Tempering) -> Bank:
        a, b = torch.where(self.inherited, self.inherited_sticks, torch.stack([self.stick_a, self.stick_b]))
        with pyro.plate(name, len(self.loc), dim=-1):
            with tempering.masks():
                sticks = pyro.sample(f"{name}.sticks", dist.Beta(a, b))
                fresh_logit = stick_breaking_logits(sticks.masked_fill(self.inherited, 1.0))
                mask = pyro.sample(f"{name}.mask", Mask(torch.where(self.inherited, self.mask_logit, fresh_logit)))
            with tempering.weights(mask):
                weights = pyro.sample(f"{name}.weights", gaussian_rows(self.loc, self.scale))
        return Bank(weights, mask)


class WordPrior(nn.Module):
    """Gaussian offsets to the embeddings and biases of taught words: one row for each word and field."""

    loc: Tensor  # (rows, width + 1)
    scale: Tensor
    word: Tensor  # (rows,)
    owner: Tensor

    def __init__(self, word: Tensor, owner: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("loc", torch.zeros(len(word), width + 1))
        self.register_buffer("scale", torch.full((len(word), width + 1), width**-0.5))
        self.register_buffer("word", word)
        self.register_buffer("owner", owner)

    def forward(self, tempering: Tempering) -> Tensor:
        return sample_word_offsets(self.loc, self.scale, tempering)


def sample_word_offsets(loc: Tensor, scale: Tensor, tempering: Tempering) -> Tensor:
    if not len(loc):  # Pyro has no empty plates
        return loc
    with pyro.plate("words", len(loc), dim=-1), tempering.weights():
        return pyro.sample("words.offsets", gaussian_rows(loc, scale))


def gaussian_rows(loc: Tensor, scale: Tensor) -> dist.Independent:
    return dist.Normal(loc, scale, validate_args=False).to_event(1)
