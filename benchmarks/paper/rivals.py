"""Ways to learn from feedback. Each takes the same posterior and feedback, and returns something that captions."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.simulation import Writer
from pyro_kacap import Feedback
from pyro_kacap.decoding import Candidate, Decoder, Example, Posterior, Request
from pyro_kacap.decoding.examples import features_of
from pyro_kacap.decoding.small import frozen
from pyro_kacap.learning import storage
from pyro_kacap.learning.svi import caption_cost, seeded
from pyro_kacap.learning.update import weak_labels
from pyro_kacap.learning.update.methods import update
from pyro_kacap.learning.update.training import (
    before_update,
    endless_batches,
    examples_of,
    labelled,
    with_room_for,
)
from pyro_kacap.learning.update.weak_labels import plain_labels
from pyro_kacap.models import Bank, Tempering
from pyro_kacap.models.layers import ExpandableLayer
from pyro_kacap.text.tokens import join_tokens

Method = Callable[[Posterior, list[Feedback], int], Writer]

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 25, 50, 300
_ADAPTER_WIDTH = 64


def writer(posterior: Posterior) -> Writer:
    def write(images: Sequence[Path]) -> list[str]:
        features = posterior.decoder.encoders.features(images).complete()
        requests = [Request(features[[i]][0]) for i in range(len(images))]
        return [best.text for best, *_ in posterior.complete(requests, beam=4)]

    return write


def no_update(old: Posterior, feedback: list[Feedback], seed: int) -> Writer:
    return writer(old)


def kacap_update(method: str, old: Posterior, feedback: list[Feedback], seed: int) -> Writer:
    posterior, _ = update(old, feedback, method=method, seed=seed)
    return writer(storage.as_stored(posterior))


def without_lambda(old: Posterior, feedback: list[Feedback], seed: int) -> Writer:
    """kacap's update, with every word of a weak label at full weight."""
    weighted = weak_labels._label

    def unweighted(given: Example, candidate: Candidate) -> Example:
        example = weighted(given, candidate)
        return replace(example, weights=(1.0,) * (len(example.tokens) + 1))

    with patch.object(weak_labels, "_label", unweighted):
        return kacap_update("grow", old, feedback, seed)


def nearest_caption(old: Posterior, feedback: list[Feedback], seed: int) -> Writer:
    """Copy the caption of the nearest taught image: the person's, or else the completion of their keywords."""
    taught = examples_of(feedback, old, progress=False)
    completed = old.complete([Request(features_of([item])[0], item.keywords) for item in taught], beam=4)
    captions = [join_tokens(item.tokens) or best.text for item, (best, *_) in zip(taught, completed, strict=True)]
    landmarks = F.normalize(features_of(taught)[:, 0], dim=-1)

    def write(images: Sequence[Path]) -> list[str]:
        pooled = old.decoder.encoders.features(images).complete()[range(len(images))][:, 0]
        return [captions[i] for i in (pooled @ landmarks.T).argmax(1).tolist()]

    return write


def _every_weight(decoder: Decoder) -> list[nn.Parameter]:
    return [*decoder.network.requires_grad_().parameters(), *(bank.loc for bank in decoder.guide.banks.values())]


def _adapters(decoder: Decoder) -> list[nn.Parameter]:
    """A residual bottleneck after each layer of the frozen network (Houlsby et al., 2019)."""

    def adapted(transform: Callable, bottleneck: nn.Module, x: Tensor, units: Bank | None) -> Tensor:
        x = transform(x, units)
        return x + bottleneck(x)

    width, parameters = decoder.network.architecture.width, []
    for layer in decoder.network.requires_grad_(False).layers:
        down, up = nn.Linear(width, _ADAPTER_WIDTH), nn.Linear(_ADAPTER_WIDTH, width)
        nn.init.zeros_(up.weight)
        bottleneck = nn.Sequential(nn.LayerNorm(width), down, nn.ReLU(), up)
        layer.transform = partial(adapted, layer.transform, bottleneck)
        parameters += list(bottleneck.parameters())
    return parameters


def maximum_likelihood(
    choose: Callable[[Decoder], list[nn.Parameter]],
    rate: float,
    old: Posterior,
    feedback: list[Feedback],
    seed: int,
    labels: Callable[[Posterior, list[Example]], list[list[Example]]] = plain_labels,
) -> Writer:
    """Train the chosen parameters and the taught words' embeddings with no prior, by default on the paper's labels."""
    taught = examples_of(feedback, old, progress=False)
    with seeded(seed):
        posterior = before_update(old, taught, 0, Tempering(), {}, progress=False)
        posterior = with_room_for(posterior, {example: [example] for example in taught})
        decoder = posterior.decoder
        optimizer = torch.optim.Adam([*choose(decoder), decoder.guide.words.loc], lr=rate, fused=True)
        steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _EPOCHS * len(taught) // decoder.recipe.update_batch))
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1, 3 - 3 * step / steps))
        choices = labelled(taught, partial(labels, posterior))
        decoder.network.train()
        for [batch] in islice(endless_batches(posterior, taught, choices, 0, random.Random(seed)), steps):
            optimizer.zero_grad()
            caption_cost(decoder, batch).backward()
            optimizer.step()
            decay.step()
    decoder.network.eval()
    return patch.object(frozen, "FrozenLayer", _ThroughLayer)(writer(with_room_for(posterior, choices)))


class _ThroughLayer(frozen.FrozenLayer):
    """The fast path would skip an adapter."""

    def __init__(self, layer: ExpandableLayer, tokens: Bank | None, units: Bank | None) -> None:
        super().__init__(layer, tokens, units)
        self._layer, self._units = layer, units

    def transform(self, x: Tensor) -> Tensor:
        return self._layer.transform(x, self._units)


adapter = partial(maximum_likelihood, _adapters, 3e-3)

METHODS: dict[str, Method] = {
    "kacap": partial(kacap_update, "grow"),
    "no update": no_update,
    "paper": partial(kacap_update, "paper"),
    "fine-tuning": partial(maximum_likelihood, _every_weight, 5e-4),
    "adapter": adapter,
    "nearest caption": nearest_caption,
}
