"""The generative story of a captioned image, as far as all decoders share it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import get_plates
from torch import Tensor, nn

from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.priors import SHUT, Bank, BankPrior, BankShape, Tempering, WordOffsets, WordPrior, acts_on


@dataclass(frozen=True)
class Tensors:
    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value.to(device) for name, value in values.items() if hasattr(value, "to")})


@dataclass(frozen=True)
class Batch(Tensors):
    """Captions of one field, drawn from a data set of ``total`` captions. Each decoder adds what it reads."""

    actions: Tensor  # (batch, positions): the choices that write each caption
    action_weights: Tensor  # (batch, positions): λ of Eq. 20; 1 for a person's words, 0 for padding
    total: int
    field: int

    def __len__(self) -> int:
        return len(self.actions)


class Latents(NamedTuple):
    """A value of the latent variables that act on one field."""

    banks: dict[str, Bank]
    words: WordOffsets


class Network(nn.Module):
    """A decoder's network and its likelihood. Its parameters are point estimates; what is random is an argument."""

    word_width = 1  # of the embeddings that taught words get offsets to
    pretrained = False  # it works without its banks, so their members start silent

    def banks(self) -> dict[str, BankShape]:
        """By name: ``layer{i}_units`` and ``layer{i}_tokens``."""
        raise NotImplementedError

    def predict(self, batch: Any, latents: Latents) -> dict[str, Tensor]:
        """The parameters of each observed site. It calls nothing in Pyro, so decoding runs without its handlers."""
        raise NotImplementedError

    def likelihood(self, batch: Any, predicted: dict[str, Tensor], captions: pyro.plate, observe: bool) -> Tensor:
        """p(Y | Φ, Z, image), for a caption that is written from left to right."""
        with (
            captions,
            pyro.plate("positions", batch.actions.shape[1], dim=-1),
            poutine.mask(mask=batch.action_weights > 0),
            poutine.scale(scale=batch.action_weights.clamp_min(SHUT)),  # λ of Eq. 20
        ):
            return pyro.sample("caption", Choice(predicted["caption"]), obs=batch.actions if observe else None)


class CaptionModel(nn.Module):
    """p(Φ) p(Z | Φ, image) p(Y | Φ, Z, image), the joint distribution behind Eqs. 15 and 20.

    Its latent sites Φ, for each of the network's banks. The network's ``likelihood`` has the observed ones.

    ====================  =========================  ===============================================
    ``{bank}.sticks``     (members,)                 u of Eq. 4
    ``{bank}.mask``       (members,)                 ζ of Eq. 8, or v of Eq. 2
    ``{bank}.weights``    (members, row)             W of Eq. 8, or S of Eq. 3
    ``words.offsets``     (rows, width + 1)          taught words' embeddings; only after an update
    ====================  =========================  ===============================================
    """

    def __init__(self, network: Network, banks: dict[str, BankPrior], words: WordPrior, tempering: Tempering) -> None:
        super().__init__()
        self.network, self.banks, self.words, self.tempering = network, banks, words, tempering
        self.layers = nn.ModuleDict(banks)
        self.eval()

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """With ``observe=False``, each action is drawn given the batch's true actions before it."""
        if self.training:
            declare_parameters("network", self.network)
        banks = {name: prior(name, self.tempering) for name, prior in self.banks.items()}
        offsets = self.words(self.tempering)
        predicted = self._predict(batch, banks, offsets)
        # The indices only set the plate's scale, total / batch. Without them it would permute the whole data set.
        captions = pyro.plate("captions", batch.total, subsample=torch.arange(len(batch)), dim=-2)
        return self.network.likelihood(batch, predicted, captions, observe)

    def latents(self, banks: dict[str, Bank], offsets: Tensor, field: int) -> Latents:
        """The part of a value of Φ that acts on images of ``field``."""
        rows = acts_on(self.words.owner, field)
        return Latents(
            {name: bank.acting(self.banks[name].owner, field) for name, bank in banks.items()},
            WordOffsets(self.words.word[rows], offsets[rows]),
        )

    @property
    def concentration(self) -> float:
        """The IBP's α: the number of open members that a bank expects."""
        return float(torch.cat([prior.stick_a for prior in self.banks.values()]).median()) if self.banks else 1.0

    @concentration.setter
    def concentration(self, value: float) -> None:
        for prior in self.banks.values():
            prior.stick_a.fill_(value)

    def _predict(self, batch: Batch, banks: dict[str, Bank], offsets: Tensor) -> dict[str, Tensor]:
        """Inside a plate of particles, the network runs once for each of them."""
        plates = {plate.dim: plate.size for plate in get_plates() if plate.vectorized}
        if not plates:
            return self.network.predict(batch, self.latents(banks, offsets, batch.field))
        particles = torch.Size(plates.get(dim, 1) for dim in range(min(plates), -2))

        def part(value: Tensor, dims: int, i: int) -> Tensor:
            values = value[None].flatten(0, -1 - dims)
            return values[i % len(values)]  # a site that is conditioned on one value has no particles

        outputs = []
        for i in range(particles.numel()):
            own = {name: Bank(part(bank.weights, 2, i), part(bank.mask, 1, i)) for name, bank in banks.items()}
            outputs.append(self.network.predict(batch, self.latents(own, part(offsets, 2, i), batch.field)))
        return {site: torch.stack([each[site] for each in outputs]).unflatten(0, particles) for site in outputs[0]}


def observe_keywords(topics: Tensor, logits: Tensor, observe: bool) -> None:
    """p(Z | image) of Eq. 15: the site ``keywords``, (batch, topics). It belongs inside the plate of captions."""
    with pyro.plate("topics", topics.shape[1], dim=-1), poutine.mask(mask=topics > 0):
        pyro.sample("keywords", Choice(logits[..., None, :]), obs=topics if observe else None)


def observe_in_one_row(batch: Batch, plate: str, logits: Tensor, observe: bool) -> Tensor:
    """The site ``caption``, for a batch whose actions stand one after the other, with no padding."""
    with (
        pyro.plate(plate, len(batch.actions), dim=-1),
        poutine.mask(mask=batch.action_weights > 0),
        poutine.scale(scale=batch.action_weights.clamp_min(SHUT) * batch.total / len(batch)),
    ):
        choice = Choice(logits if logits.dim() == 2 else logits.unsqueeze(-3))  # particles lie left of two plates
        return pyro.sample("caption", choice, obs=batch.actions if observe else None)


def declare_parameters(prefix: str, module: nn.Module) -> None:
    """Show Pyro's ``SVI`` what to train.

    ``pyro.module`` would give a second model the first one's parameters, since they have the same names. Here the
    store is only written to: it holds the parameters of the model that ran last.
    """
    store = pyro.get_param_store()
    for name, parameter in module.named_parameters(prefix):
        if parameter.requires_grad and parameter.numel() and torch.is_grad_enabled():
            if name in store:
                del store[name]
            pyro.param(name, parameter)


def pad_rows(rows: Sequence[Sequence[float]], fill: float) -> Tensor:
    """Stack ragged rows into a tensor of ``fill``'s type, at least one column wide."""
    width = max(1, *map(len, rows))
    return torch.tensor([[*row, *[fill] * (width - len(row))] for row in rows])
