"""The insertion decoder's likelihood, with the equation numbers of Fei et al. (2023)."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_kacap.models.batch import Batch, InsertionBatch
from pyro_kacap.models.captioning import CaptionModel
from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.insertion_network import InsertionNetwork
from pyro_kacap.models.network import Context
from pyro_kacap.models.priors import SHUT


class InsertionModel(CaptionModel):
    """A caption grows in stages, and a batch holds some of those. Its observed sites, beside ``keywords``:

    ===========  ==========================  ===========================================================
    ``bag``      (batch, 1, vocabulary)      which content words the caption has (Eq. 7)
    ``order``    (batch, keywords²)          for each pair of keywords, whether the first comes first
    ``caption``  (slots,)                    a word or none for each slot of the batch's stages (Eq. 9)
    ===========  ==========================  ===========================================================
    """

    network: InsertionNetwork

    def write(
        self, batch: Batch, context: Context, keyword_logits: Tensor, captions: pyro.plate, observe: bool
    ) -> Tensor:
        assert isinstance(batch, InsertionBatch)
        scores = self.network.bag_scores(keyword_logits)
        bag = torch.zeros_like(scores).scatter_(1, batch.bag, (batch.bag > 0).to(scores.dtype))
        present = batch.prompt.keywords[..., 0] > 0
        pairs = (present[:, :, None] & present[:, None]).triu(1).flatten(1)  # the prompt has them in their true order
        precedence = self.network.precedence(context, batch.prompt.keywords)
        with captions:
            # With this variance the log-density has no constant: it is -π times the squared error.
            error = dist.Normal(scores[:, None], math.tau**-0.5, validate_args=False).to_event(1)
            pyro.sample("bag", error, obs=bag[:, None] if observe else None)
            with pyro.plate("pairs", pairs.shape[1], dim=-1), poutine.mask(mask=pairs):
                in_order = dist.Bernoulli(logits=precedence.flatten(1).float(), validate_args=False)
                pyro.sample("order", in_order, obs=pairs.float() if observe else None)

        logits = self.network.predict(context, batch)
        with (
            pyro.plate("slots", len(batch.actions), dim=-1),
            poutine.mask(mask=batch.action_weights > 0),
            poutine.scale(scale=batch.action_weights.clamp_min(SHUT) * batch.total / len(batch.topics)),
        ):
            return pyro.sample("caption", Choice(logits), obs=batch.actions if observe else None)
