"""q(Φ) of Eq. 14. Its parameters live in modules, so two guides in one process are independent."""

from collections.abc import Mapping

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_kacap.errors import KacapError
from pyro_kacap.models import Bank, Batch, Tempering
from pyro_kacap.models.distributions import CERTAIN, Mask
from pyro_kacap.models.model import declare_parameters
from pyro_kacap.models.priors import gaussian_rows, sample_word_offsets


class GaussianRows(nn.Module):
    """Independent Gaussians. Against a Gaussian prior their KL is Eq. 16."""

    def __init__(self, rows: int, row_length: int) -> None:
        super().__init__()
        self.loc = nn.Parameter(torch.zeros(rows, row_length))
        self.log_scale = nn.Parameter(torch.zeros(rows, row_length))

    def draw(self, generator: torch.Generator | None) -> Tensor:
        """A sample, or the mean if there is no generator."""
        if generator is None:
            return self.loc
        return self.loc + self.log_scale.exp() * torch.randn(self.loc.shape, generator=generator).to(self.loc)


class WordGuide(GaussianRows):
    def forward(self, tempering: Tempering) -> Tensor:
        return sample_word_offsets(self.loc, self.log_scale.exp(), tempering)


class BankGuide(GaussianRows):
    """Beta sticks, Bernoulli masks and Gaussian weights.

    The paper relaxes the sticks to Kumaraswamy. Beta has reparameterised samples too, and its KL is Eq. 17 exactly.
    """

    def __init__(self, members: int, row_length: int) -> None:
        super().__init__(members, row_length)
        self.log_stick_a = nn.Parameter(torch.zeros(members))
        self.log_stick_b = nn.Parameter(torch.zeros(members))
        self.mask_logit = nn.Parameter(torch.zeros(members))

    @property
    def active(self) -> Tensor:
        """Members whose posterior probability is above one half."""
        return self.mask_logit > 0

    def forward(self, name: str, tempering: Tempering, temperature: float | None, pruned: bool) -> Bank:
        logits = torch.where(self.active, CERTAIN, -CERTAIN) if pruned else self.mask_logit
        with pyro.plate(name, len(self.loc), dim=-1):
            with tempering.masks():
                pyro.sample(f"{name}.sticks", dist.Beta(self.log_stick_a.exp(), self.log_stick_b.exp()))
                mask = pyro.sample(f"{name}.mask", Mask(logits, None if pruned else temperature))
            with tempering.weights(mask):
                weights = pyro.sample(f"{name}.weights", gaussian_rows(self.loc, self.log_scale.exp()))
        return Bank(weights, mask)

    def draw_bank(self, generator: torch.Generator | None) -> Bank:
        if generator is None:
            return Bank(self.loc, self.active.to(self.loc))
        uniform = torch.rand(len(self.loc), generator=generator).to(self.loc)
        return Bank(self.draw(generator), (uniform < self.mask_logit.sigmoid()).to(self.loc))


class CaptionGuide(nn.Module):
    """The guide of ``CaptionModel``.

    Masks are 0 or 1, unless ``temperature`` relaxes them for training. ``pruned`` fixes each at its likelier value.
    """

    def __init__(self, banks: dict[str, BankGuide], words: WordGuide, tempering: Tempering) -> None:
        super().__init__()
        self.banks, self.words, self.tempering = banks, words, tempering
        self.layers = nn.ModuleDict(banks)
        self.temperature: float | None = None
        self.pruned = False

    def forward(self, batch: Batch | None = None, observe: bool = True) -> None:
        declare_parameters("guide", self)
        for name, bank in self.banks.items():
            bank(name, self.tempering, self.temperature, self.pruned)
        self.words(self.tempering)

    def draw(self, generator: torch.Generator | None = None) -> tuple[dict[str, Bank], Tensor]:
        """A posterior sample, or with no generator the pruned network at its mean.

        It uses neither Pyro's handlers nor torch's random state, both of which are global.
        """
        return {name: bank.draw_bank(generator) for name, bank in self.banks.items()}, self.words.draw(generator)

    @torch.no_grad()
    def fix(self, values: Mapping[str, Tensor]) -> None:
        """Put all the mass of some sites on the given values. Sticks do not reach the network, and are passed over."""
        gaussians = {f"{name}.weights": bank for name, bank in self.banks.items()} | {"words.offsets": self.words}
        means = {site: rows.loc for site, rows in gaussians.items()}
        means |= {f"{name}.mask": bank.mask_logit for name, bank in self.banks.items()}
        for site, given in values.items():
            if site.endswith(".sticks") and site.removesuffix(".sticks") in self.banks:
                continue
            if site not in means:
                raise KacapError(f"{site!r} is no latent site of this model; give values for {', '.join(means)}.")
            value, mean = torch.as_tensor(given).to(means[site]), means[site]
            if value.squeeze().shape != mean.squeeze().shape or not value.isfinite().all():
                raise KacapError(f"{site} takes one finite value of shape {(*mean.shape,)}; got {(*value.shape,)}.")
            if site in gaussians:
                gaussians[site].log_scale.fill_(-CERTAIN)
            elif ((value == 0) | (value == 1)).all():
                value = (2 * value - 1) * CERTAIN
            else:
                raise KacapError(f"{site} is 0 or 1 for each member when captioning; round a relaxed sample.")
            mean.copy_(value.view_as(mean))

    def __getstate__(self) -> dict:
        for parameter in self.parameters():
            vars(parameter).pop("unconstrained", None)  # Pyro's weak reference, which cannot be pickled
        return super().__getstate__()

    def active_counts(self) -> dict[str, int]:
        return {name: int(bank.active.sum()) for name, bank in self.banks.items()}
