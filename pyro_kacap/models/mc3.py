"""MC³'s likelihood: a caption is written from left to right."""

import pyro
from pyro import poutine
from torch import Tensor

from pyro_kacap.models.batch import Batch
from pyro_kacap.models.captioning import CaptionModel
from pyro_kacap.models.distributions import Choice
from pyro_kacap.models.network import Context
from pyro_kacap.models.priors import SHUT


class MC3Model(CaptionModel):
    """Its ``caption`` site is (batch, positions)."""

    def write(
        self, batch: Batch, context: Context, keyword_logits: Tensor, captions: pyro.plate, observe: bool
    ) -> Tensor:
        logits = self.network.predict(context, batch)
        with (
            captions,
            pyro.plate("positions", batch.actions.shape[1], dim=-1),
            poutine.mask(mask=batch.action_weights > 0),
            poutine.scale(scale=batch.action_weights.clamp_min(SHUT)),  # λ of Eq. 20
        ):
            return pyro.sample("caption", Choice(logits), obs=batch.actions if observe else None)
