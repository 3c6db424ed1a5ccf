"""The generative story of a captioned image, as far as both decoders share it."""

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_kacap.models.batch import Batch
from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.lexicon import WordOffsets
from pyro_kacap.models.network import Context, Latents, Network
from pyro_kacap.models.priors import Bank, BankPrior, Tempering, WordPrior, acts_on


class CaptionModel(nn.Module):
    """p(Φ) p(Z | Φ, image) p(Y | Φ, Z, image), the joint distribution behind Eqs. 15 and 20.

    Sites, for each bank ``layer{i}_units`` and ``layer{i}_tokens``:

    ====================  =========================  ===============================================
    ``{bank}.sticks``     (members,)                 u of Eq. 4
    ``{bank}.mask``       (members,)                 ζ of Eq. 8, or v of Eq. 2
    ``{bank}.weights``    (members, row)             W of Eq. 8, or S of Eq. 3
    ``words.offsets``     (rows, width + 1)          taught words' embeddings; only after an update
    ``keywords``          (batch, topics)            Z, observed
    ``caption``           as ``batch.actions``       Y as actions, observed
    ====================  =========================  ===============================================
    """

    def __init__(self, network: Network, banks: dict[str, BankPrior], words: WordPrior, tempering: Tempering) -> None:
        super().__init__()
        self.network, self.words, self.tempering = network, words, tempering
        self.banks = banks
        self.layers = nn.ModuleDict(banks)

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """With ``observe=False``, each action is drawn given the batch's true actions before it."""
        banks = {name: prior(name, self.tempering) for name, prior in self.banks.items()}
        offsets = self.words(self.tempering)

        context = self.network.read(batch.prompt, self.latents(banks, offsets, batch.prompt.field))
        keyword_logits = self.network.keyword_logits(context)
        # The indices only set the plate's scale, total / batch. Without them it would permute the whole data set.
        captions = pyro.plate("captions", batch.total, subsample=torch.arange(len(batch.topics)), dim=-2)
        with captions, pyro.plate("topics", batch.topics.shape[1], dim=-1), poutine.mask(mask=batch.topics > 0):
            pyro.sample("keywords", Choice(keyword_logits[:, None]), obs=batch.topics if observe else None)
        return self.write(batch, context, keyword_logits, captions, observe)

    def write(
        self, batch: Batch, context: Context, keyword_logits: Tensor, captions: pyro.plate, observe: bool
    ) -> Tensor:
        """p(Y | Φ, Z, image), which each decoder has its own way."""
        raise NotImplementedError

    def latents(self, banks: dict[str, Bank], offsets: Tensor, field: int) -> Latents:
        """The part of a value of Φ that acts on images of ``field``."""
        rows = acts_on(self.words.owner, field)
        return Latents(
            {name: bank.acting(self.banks[name].owner, field) for name, bank in banks.items()},
            WordOffsets(self.words.word[rows], offsets[rows]),
        )
