"""Predictions averaged over draws from the posterior, and their entropy (Eq. 19)."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pyro_kacap.decoding.drafts import Draft
from pyro_kacap.models import Prompt
from pyro_kacap.models.batch import pad_rows
from pyro_kacap.models.network import Latents
from pyro_kacap.posterior import Posterior
from pyro_kacap.text.vocabulary import END

POSTERIOR_SAMPLES = 8  # J of Eq. 19
_FIELDS_KEPT = 4


class Draws:
    """The mean and the samples of a posterior, by field. Keep one for as long as the posterior does not change.

    The samples are seeded, so the same input gets the same figures.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._means: dict[int, Latents] = {}
        self._samples: dict[int, list[Latents]] = {}

    def mean(self, field: int) -> Latents:
        if (mean := self._means.get(field)) is None:
            mean = self.posterior.latents(field)
            self._means = _with_newest(self._means, field, mean)
        return mean

    def samples(self, field: int) -> list[Latents]:
        if (samples := self._samples.get(field)) is None:
            generator = torch.Generator().manual_seed(0)
            samples = [self.posterior.latents(field, generator) for _ in range(POSTERIOR_SAMPLES)]
            self._samples = _with_newest(self._samples, field, samples)
        return samples


def _with_newest(kept: dict, key: int, value: object) -> dict:
    return dict([*kept.items(), (key, value)][-_FIELDS_KEPT:])


def sampled_predictions(draws: Draws, prompt: Prompt, actions: Tensor) -> Iterator[Tensor]:
    """Each sample's probabilities of every action, given the ``actions`` before it: (batch, positions, actions)."""
    network, context = draws.posterior.network, None
    for latents in draws.samples(prompt.field):
        # Only taught words make the reading of the prompt depend on the draw.
        if context is None or len(latents.words.word):
            context = network.read(prompt, latents)
        yield network(context._replace(latents=latents), actions).softmax(-1)


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp_min(1e-30).log()).sum(-1)


def uncertainties(draws: Draws, prompt: Prompt, drafts: Sequence[Draft]) -> list[list[float]]:
    """Eq. 19 for every action, over ln V."""
    actions = pad_rows([draft.actions for draft in drafts], END).to(draws.posterior.device)
    predictions = sampled_predictions(draws, prompt, actions)
    mean = sum(predictions, next(predictions)) / POSTERIOR_SAMPLES
    return (entropy(mean) / math.log(len(draws.posterior.vocabulary))).nan_to_num(1.0).clamp(0, 1).tolist()
