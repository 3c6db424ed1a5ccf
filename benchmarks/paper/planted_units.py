"""Whether SVI finds as many units as were planted, with the captioner's own layer, prior, guide and ELBO."""

import click
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_kacap.guides import BankGuide
from pyro_kacap.guides.inheritance import wake_members
from pyro_kacap.learning.svi import ExactKL_ELBO, seeded
from pyro_kacap.models import Bank, BankPrior, BankShape, Tempering
from pyro_kacap.models.layers import feed_forward

WIDTH, UNITS, POINTS, NOISE = 16, 32, 512, 0.5


def units_found(planted: int, seed: int, steps: int = 3000) -> int:
    """Fit a layer of 32 units, all open at first, to the noisy outputs of a layer of ``planted``."""
    scale, tempering = torch.full((2 * WIDTH + 1,), 0.5), Tempering()
    with seeded(seed):
        inputs = torch.randn(POINTS, WIDTH)
        teacher = Bank(torch.randn(planted, len(scale)) * scale, torch.ones(planted))
        outputs = feed_forward(inputs, teacher) + NOISE * torch.randn(POINTS, WIDTH)
        prior, posterior = BankPrior(UNITS, scale), BankGuide(UNITS, len(scale))
        wake_members(posterior, torch.arange(UNITS), BankShape(UNITS, scale / 2, scale))

        def model(x: Tensor, y: Tensor) -> None:
            mean = feed_forward(x, prior("units", tempering))
            with pyro.plate("points", len(x)):
                pyro.sample("outputs", dist.Normal(mean, NOISE).to_event(1), obs=y)

        def guide(x: Tensor, y: Tensor) -> None:
            posterior("units", tempering, temperature=0.5, pruned=False)

        optimizer = torch.optim.Adam(posterior.parameters(), lr=0.03, betas=(0.9, 0.99))
        for _ in range(steps):
            optimizer.zero_grad()
            ExactKL_ELBO().loss_and_grads(model, guide, inputs, outputs)
            optimizer.step()
    return int(posterior.active.sum())


@click.command(help=__doc__)
def main() -> None:
    for planted in (2, 4, 8, 16):
        click.echo(f"planted {planted:2}: found {[units_found(planted, seed) for seed in range(3)]}")
