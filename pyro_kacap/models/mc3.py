"""The generative story of a captioned image."""

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_kacap.models.batch import Batch
from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.lexicon import WordOffsets
from pyro_kacap.models.network import Latents, MC3Network
from pyro_kacap.models.priors import SHUT, Bank, BankPrior, Tempering, WordPrior, acts_on


class MC3Model(nn.Module):
    """p(Φ) p(Z | Φ, image) p(Y | Φ, Z, image), the joint distribution behind Eqs. 15 and 20.

    Sites, for each bank ``layer{i}_units`` and ``layer{i}_tokens``:

    ====================  =========================  ===============================================
    ``{bank}.sticks``     (members,)                 u of Eq. 4
    ``{bank}.mask``       (members,)                 ζ of Eq. 8, or v of Eq. 2
    ``{bank}.weights``    (members, row)             W of Eq. 8, or S of Eq. 3
    ``words.offsets``     (rows, width + 1)          taught words' embeddings; only after an update
    ``keywords``          (batch, topics)            Z, observed
    ``caption``           (batch, positions)         Y as actions, observed
    ====================  =========================  ===============================================
    """

    def __init__(
        self, network: MC3Network, banks: dict[str, BankPrior], words: WordPrior, tempering: Tempering
    ) -> None:
        super().__init__()
        self.network, self.words, self.tempering = network, words, tempering
        self.banks = banks
        self.layers = nn.ModuleDict(banks)

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """With ``observe=False``, each action is drawn given the batch's true actions before it."""
        banks = {name: prior(name, self.tempering) for name, prior in self.banks.items()}
        offsets = self.words(self.tempering)

        context = self.network.read(batch.prompt, self.latents(banks, offsets, batch.prompt.field))
        keyword_logits = self.network.keyword_logits(context)[:, None]
        action_logits = self.network(context, batch.actions)

        # The indices only set the plate's scale, total / batch. Without them it would permute the whole data set.
        with pyro.plate("captions", batch.total, subsample=torch.arange(len(batch.actions)), dim=-2):
            with pyro.plate("topics", batch.topics.shape[1], dim=-1), poutine.mask(mask=batch.topics > 0):
                pyro.sample("keywords", Choice(keyword_logits), obs=batch.topics if observe else None)
            with (
                pyro.plate("positions", batch.actions.shape[1], dim=-1),
                poutine.mask(mask=batch.action_weights > 0),
                poutine.scale(scale=batch.action_weights.clamp_min(SHUT)),  # λ of Eq. 20
            ):
                return pyro.sample("caption", Choice(action_logits), obs=batch.actions if observe else None)

    def latents(self, banks: dict[str, Bank], offsets: Tensor, field: int) -> Latents:
        """The part of a value of Φ that acts on images of ``field``."""
        rows = acts_on(self.words.owner, field)
        return Latents(
            {name: bank.acting(self.banks[name].owner, field) for name, bank in banks.items()},
            WordOffsets(self.words.word[rows], offsets[rows]),
        )
