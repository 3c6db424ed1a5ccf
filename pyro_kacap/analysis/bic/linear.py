"""Parts (a) to (c): the captioner's own prior, guide and ELBO on a layer whose evidence is known exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_kacap.guides import BankGuide
from pyro_kacap.guides.inheritance import inherit_bank, wake_members
from pyro_kacap.learning.svi import ExactKL_ELBO, seeded
from pyro_kacap.models import BankPrior, BankShape, Tempering

MEMBERS, PLANTED, PLANTED_LATER = 10, 3, 2
FIRST_DATA = 200  # behind the learned prior of an update
_STEPS, _OPEN_SHARE, _ELBO_SAMPLES = 400, 0.6, 100
_UNTEMPERED = Tempering()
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


def runs(widths: Sequence[int], sizes: Sequence[int], seeds: Sequence[int]) -> Iterator[dict[str, Any]]:
    """A fit, and an update from a learned prior, for each output width, amount of data and seed."""
    for width, seed in product(widths, seeds):
        with seeded(seed):
            signs = torch.randn(MEMBERS, width).sign()
            planted = signs * (0.7 + 0.6 * torch.rand(MEMBERS, width))  # all large enough to show in little data
            shape = BankShape(MEMBERS, torch.ones(width), torch.ones(width))
            first_prior, first = _start(shape)
            _train(first_prior, first, _draw(planted, PLANTED, FIRST_DATA))
            rows = []
            for size in sizes:
                place = {"width": width, "D": size, "seed": seed}
                rows.append({"case": "fit", **place, **_run(*_start(shape), planted, PLANTED, size)})
                prior, guide = inherit_bank(first_prior, first, shape, 0, int((~first.active).sum()))
                rows.append({"case": "update", **place, **_run(prior, guide, planted, PLANTED + PLANTED_LATER, size)})
        yield from rows


def _start(shape: BankShape) -> tuple[BankPrior, BankGuide]:
    guide = BankGuide(MEMBERS, len(shape.prior_scale))
    wake_members(guide, torch.arange(MEMBERS), shape)
    return BankPrior(MEMBERS, shape.prior_scale), guide


def _draw(weights: Tensor, units: int, size: int) -> Regression:
    inputs = torch.randn(size, MEMBERS)
    return Regression.of(inputs, inputs[:, :units] @ weights[:units] + torch.randn(size, weights.shape[1]))


def _run(prior: BankPrior, guide: BankGuide, weights: Tensor, planted: int, size: int) -> dict[str, Any]:
    data, masks, width = _draw(weights, planted, size), all_masks(MEMBERS), weights.shape[1]
    elbo = _train(prior, guide, data)
    likelihoods, joints = maximum_log_likelihoods(data, masks), log_joints(data, prior, masks)
    neurons, chosen = masks.sum(1), int((masks == guide.active).all(1).nonzero())
    by_neurons, by_parameters = (likelihoods - count * math.log(size) / 2 for count in (neurons, neurons * width))
    return {
        "planted": planted,
        "neurons": int(neurons[chosen]),
        "parameters": int(neurons[chosen]) * width,
        "new parameters": int((guide.active & ~prior.inherited).sum()) * width,
        "log-likelihood": float(likelihoods[chosen]),
        "evidence": float(joints.logsumexp(0)),
        "ELBO": elbo,
        "BIC by neurons": float(by_neurons[chosen]),
        "BIC by parameters": float(by_parameters[chosen]),
        "size by evidence": int(neurons[joints.argmax()]),
        "size by ELBO": int(neurons[chosen]),
        "size by BIC by neurons": int(neurons[by_neurons.argmax()]),
        "size by BIC by parameters": int(neurons[by_parameters.argmax()]),
    }


def _train(prior: BankPrior, guide: BankGuide, data: Regression) -> float:
    """SVI with relaxed masks and then with hard ones, as a fit does it. Returns the ELBO with the hard ones."""
    inputs, outputs = data.inputs.float(), data.outputs.float()

    def model() -> None:
        layer = prior("units", _UNTEMPERED)
        pyro.sample("y", dist.Normal(inputs @ (layer.weights * layer.mask[:, None]), 1.0).to_event(2), obs=outputs)

    def loss(pruned: bool) -> Tensor:
        return ExactKL_ELBO().differentiable_loss(model, partial(guide, "units", _UNTEMPERED, 0.5, pruned))

    others = [guide.log_scale, guide.log_stick_a, guide.log_stick_b]
    groups = [{"params": [guide.loc]}, {"params": others}, {"params": [guide.mask_logit]}]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.95), fused=True)
    with pyro.validation_enabled(False):
        for step in range(_STEPS):
            progress = step / _STEPS
            rates = (0.1 * 0.003**progress, 0.15 * (1 - progress), 0.15 * (progress > 0.15))
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
            optimizer.zero_grad()
            loss(pruned=progress >= _OPEN_SHARE).backward()
            optimizer.step()
        with torch.no_grad():
            return data.remainder - fmean(float(loss(pruned=True)) for _ in range(_ELBO_SAMPLES))
