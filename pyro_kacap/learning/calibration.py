"""Learning how far a field's support can be believed, by SVI with the last guide as the prior."""

from collections.abc import Sequence

import pyro
import torch
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from torch import Tensor

from pyro_kacap.learning.svi import ExactKL_ELBO
from pyro_kacap.models.priors import gaussian_rows
from pyro_kacap.models.support import Calibration, calibration_model

_STEPS, _RATE = 150, 0.1


def calibrated(prior: Calibration, words: Sequence[tuple[float, bool]]) -> Calibration:
    """Each is a word of the model's own: its logit before any calibration, and whether the person said it too."""
    if not words:
        return prior

    def guide(logits: Tensor, said: Tensor, prior: Calibration) -> None:
        loc = pyro.param("support.loc", torch.tensor(prior.loc))
        log_scale = pyro.param("support.log_scale", torch.tensor(prior.scale).log())
        pyro.sample("support.calibration", gaussian_rows(loc, log_scale.exp()))

    with torch.enable_grad(), pyro.get_param_store().scope():
        optimizer = ClippedAdam({"lr": _RATE, "lrd": 0.05 ** (1 / _STEPS), "clip_norm": 1e3})
        svi, (logits, said) = SVI(calibration_model, guide, optimizer, ExactKL_ELBO()), torch.tensor(words).T
        for _ in range(_STEPS):
            svi.step(logits, said, prior)
        loc, log_scale = pyro.param("support.loc"), pyro.param("support.log_scale")
    return Calibration(tuple(loc.tolist()), tuple(log_scale.exp().tolist()))
