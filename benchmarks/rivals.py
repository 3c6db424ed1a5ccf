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

from pyro_kacap import Feedback, storage
from pyro_kacap.decoding import Candidate, Meanings, Request, complete
from pyro_kacap.encoders import Encoders
from pyro_kacap.learning import lessons, updating, weak_labels
from pyro_kacap.learning.course import BATCH_SIZE, labelled, lesson_batches, open_course, with_room_for
from pyro_kacap.learning.examples import Example
from pyro_kacap.learning.lessons import Lesson
from pyro_kacap.learning.svi import seeded
from pyro_kacap.learning.weak_labels import plain_labels
from pyro_kacap.models import Bank, Tempering, frozen
from pyro_kacap.models.layers import ExpandableLayer
from pyro_kacap.posterior import Posterior
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.tokens import join_tokens

Writer = Callable[[Sequence[Path]], list[str]]
Method = Callable[[Posterior, Encoders, list[Feedback], int], Writer]

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 25, 50, 300
_ADAPTER_WIDTH = 64


def writer(posterior: Posterior, encoders: Encoders) -> Writer:
    def write(images: Sequence[Path]) -> list[str]:
        features = encoders.features(images).complete()
        requests = [Request(features[[i]][0]) for i in range(len(images))]
        return [best.text for best, *_ in complete(posterior, encoders.meanings, requests, beam=4)]

    return write


def no_update(old: Posterior, encoders: Encoders, feedback: list[Feedback], seed: int) -> Writer:
    return writer(old, encoders)


def kacap_update(method: str, old: Posterior, encoders: Encoders, feedback: list[Feedback], seed: int) -> Writer:
    posterior, _ = updating.update(old, encoders, feedback, method=method, seed=seed)
    return writer(storage.as_stored(posterior), encoders)


def without_lambda(old: Posterior, encoders: Encoders, feedback: list[Feedback], seed: int) -> Writer:
    """kacap's update, with every word of a weak label at full weight."""
    weighted = weak_labels._example

    def unweighted(candidate: Candidate, vocabulary: Vocabulary) -> Example:
        example = weighted(candidate, vocabulary)
        return replace(example, weights=(1.0,) * (len(example.words) + 1))

    with patch.object(weak_labels, "_example", unweighted):
        return kacap_update("grow", old, encoders, feedback, seed)


def nearest_caption(old: Posterior, encoders: Encoders, feedback: list[Feedback], seed: int) -> Writer:
    """Copy the caption of the nearest taught image: the person's, or else the completion of their keywords."""
    taught = lessons.prepare(feedback, encoders, progress=False)
    completed = complete(old, encoders.meanings, [Request(item.features, item.keywords) for item in taught], beam=4)
    captions = [join_tokens(item.caption) or best.text for item, (best, *_) in zip(taught, completed, strict=True)]
    landmarks = F.normalize(lessons.pooled(taught), dim=-1)

    def write(images: Sequence[Path]) -> list[str]:
        pooled = encoders.features(images).complete().pooled(range(len(images)))
        return [captions[i] for i in (pooled @ landmarks.T).argmax(1).tolist()]

    return write


def _every_weight(posterior: Posterior) -> list[nn.Parameter]:
    return [*posterior.network.requires_grad_().parameters(), *(bank.loc for bank in posterior.guide.banks.values())]


def _adapters(posterior: Posterior) -> list[nn.Parameter]:
    """A residual bottleneck after each layer of the frozen network (Houlsby et al., 2019)."""

    def adapted(transform: Callable, bottleneck: nn.Module, x: Tensor, units: Bank | None) -> Tensor:
        x = transform(x, units)
        return x + bottleneck(x)

    width, parameters = posterior.network.architecture.width, []
    for layer in posterior.network.requires_grad_(False).layers:
        down, up = nn.Linear(width, _ADAPTER_WIDTH), nn.Linear(_ADAPTER_WIDTH, width)
        nn.init.zeros_(up.weight)
        bottleneck = nn.Sequential(nn.LayerNorm(width), down, nn.ReLU(), up)
        layer.transform = partial(adapted, layer.transform, bottleneck)  # type: ignore[assignment, arg-type]
        parameters += list(bottleneck.parameters())
    return parameters


def maximum_likelihood(
    choose: Callable[[Posterior], list[nn.Parameter]],
    rate: float,
    old: Posterior,
    encoders: Encoders,
    feedback: list[Feedback],
    seed: int,
    labels: Callable[[Posterior, Meanings, list[Lesson]], list[list[Example]]] = plain_labels,
) -> Writer:
    """Train the chosen parameters and the taught words' embeddings with no prior, by default on the paper's labels."""
    taught = lessons.prepare(feedback, encoders, progress=False)
    with seeded(seed):
        posterior = open_course(old, encoders, taught, 0, Tempering(), {}, progress=False)
        network = posterior.network
        optimizer = torch.optim.Adam([*choose(posterior), posterior.guide.words.loc], lr=rate, fused=True)
        steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _EPOCHS * len(taught) // BATCH_SIZE))
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1, 3 - 3 * step / steps))
        choices = labelled(posterior, taught, partial(labels, posterior, encoders.meanings))
        for batch in islice(lesson_batches(posterior, taught, choices, 0, random.Random(seed)), steps):
            logits = network.train()(network.read(batch.prompt, posterior.latents(0)), batch.actions)
            costs = F.cross_entropy(logits.flatten(0, 1), batch.actions.flatten(), reduction="none")
            optimizer.zero_grad()
            (costs @ batch.action_weights.flatten()).backward()
            optimizer.step()
            decay.step()
    network.eval()
    return patch.object(frozen, "FrozenLayer", _ThroughLayer)(writer(with_room_for(posterior, choices), encoders))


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
