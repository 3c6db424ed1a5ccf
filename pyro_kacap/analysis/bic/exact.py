"""What enumeration gives exactly for a linear-Gaussian layer, y = (mask ⊙ W)ᵀ x + noise (the paper's Eq. 24)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_kacap.models import BankPrior

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Regression:
    """Data with unit noise, rotated so that ``members`` rows carry all that depends on the weights."""

    inputs: Tensor  # (members, members)
    outputs: Tensor  # (members, output width)
    remainder: float  # the log-likelihood of the other rows

    @classmethod
    def of(cls, inputs: Tensor, outputs: Tensor) -> "Regression":
        basis, triangle = torch.linalg.qr(inputs.double())
        rotated = basis.T @ outputs.double()
        squares = float(outputs.double().square().sum() - rotated.square().sum())
        return cls(triangle, rotated, -squares / 2 - _HALF_LOG_TAU * (outputs.numel() - rotated.numel()))


def all_masks(members: int) -> Tensor:
    return (torch.arange(2**members)[:, None] >> torch.arange(members) & 1).double()


def maximum_log_likelihoods(data: Regression, masks: Tensor) -> Tensor:
    inputs = data.inputs * masks[:, None]
    weights = torch.linalg.solve(inputs.mT @ inputs + torch.diag_embed(1 - masks), inputs.mT @ data.outputs)
    squares = (data.outputs - inputs @ weights).square().sum((1, 2))
    return data.remainder - squares / 2 - _HALF_LOG_TAU * data.outputs.numel()


def log_joints(data: Regression, prior: BankPrior, masks: Tensor) -> Tensor:
    """ln p(y, mask) for each mask, with the weights and the sticks integrated out."""
    inputs = data.inputs * masks[:, None]
    spread = inputs[:, None] * prior.scale.double().T[:, None]  # (masks, output width, members, members)
    covariance = spread @ spread.mT + torch.eye(masks.shape[1])
    marginal = torch.distributions.MultivariateNormal((inputs @ prior.loc.double()).mT, covariance, validate_args=False)
    return marginal.log_prob(data.outputs.T).sum(1) + data.remainder + mask_probabilities(prior, masks).log()


def mask_probabilities(prior: BankPrior, masks: Tensor) -> Tensor:
    """p(mask). From the last member back, the chance of the rest of a mask is a polynomial in the π before it."""
    powers = torch.arange(masks.shape[1], dtype=torch.double)
    polynomial = torch.zeros(len(masks), masks.shape[1] + 1, dtype=torch.double)
    polynomial[:, 0] = 1
    for member in reversed(range(masks.shape[1])):
        is_open = masks[:, member, None] > 0
        if prior.inherited[member]:
            logit = prior.mask_logit[member].double()
            polynomial = polynomial * torch.where(is_open, logit, -logit).sigmoid()
            continue
        times_pi = polynomial.roll(1, 1)
        a, b = prior.stick_a[member], prior.stick_b[member]
        moments = torch.cat([torch.ones(1), ((a + powers) / (a + b + powers)).cumprod(0)])  # E[uᵏ] under Beta(a, b)
        polynomial = torch.where(is_open, times_pi, polynomial - times_pi) * moments
    return polynomial.sum(1).clamp_min(0)
