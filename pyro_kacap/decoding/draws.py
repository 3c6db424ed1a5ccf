"""Values of a posterior's latent variables, kept from one caption to the next."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch.nn.utils.rnn import pad_sequence

from pyro_kacap.models import Bank
from pyro_kacap.models.frozen import Frozen
from pyro_kacap.models.network import Latents
from pyro_kacap.posterior import Posterior

POSTERIOR_SAMPLES = 8  # J of Eq. 19
_FIELDS_KEPT = 4


class Draws:
    """Each is a function of the field. Keep one for as long as the posterior does not change."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.mean: Callable[[int], Latents] = lru_cache(_FIELDS_KEPT)(posterior.latents)
        self.samples: Callable[[int], Latents] = lru_cache(_FIELDS_KEPT)(partial(_samples, posterior))
        self.frozen: Callable[[int], Frozen] = lru_cache(_FIELDS_KEPT)(
            lambda field: Frozen.of(posterior.network, posterior.latents(field))
        )

    def __reduce__(self) -> tuple:
        return Draws, (self.posterior,)  # a copy starts with nothing kept


def _samples(posterior: Posterior, field: int) -> Latents:
    """Stacked along a new first dimension, and padded with shut members. They are seeded, so figures repeat."""
    generator = torch.Generator().manual_seed(0)
    samples = [posterior.latents(field, generator) for _ in range(POSTERIOR_SAMPLES)]
    banks = {
        name: Bank(*(pad_sequence(list(parts), True) for parts in zip(*(s.banks[name] for s in samples), strict=True)))
        for name in samples[0].banks
    }
    return Latents(banks, samples[0].words._replace(offsets=torch.stack([sample.words.offsets for sample in samples])))
