"""Part (d): the same comparison on a small captioner and real captions.

Theorem 1 counts only the expandable layers. So the point estimates are fitted on a third of the images and frozen,
and the banks are learned afresh from subsets of the other captions.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import torch

from pyro_kacap.data import Record
from pyro_kacap.decoding import Decoder, Example
from pyro_kacap.decoding.examples import shuffled_batches
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import DataError
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.fit.training import fit
from pyro_kacap.learning.svi import ExactKL_ELBO, Schedule, Trainer, caption_cost, seeded
from pyro_kacap.models import Batch, Network, Tempering
from pyro_kacap.settings import FitSettings
from pyro_kacap.text.tokens import training_tokens

FEWEST_CAPTIONS, MOST_CAPTIONS = 600, 10_000
SUBSETS = 5  # each a third of the next
_SMALL = FitSettings(width=32, layers=1, units=32, pseudo_tokens=4, batch_size=48, learning_rate=6e-3)
_CANDIDATE_UNITS = (0, 2, 8, 32)
_STEPS, _ELBO_SAMPLES = 500, 4


def runs(records: Sequence[Record], encoders: Encoders, seed: int, progress: bool) -> Iterator[dict[str, Any]]:
    rng = random.Random(seed)
    first, later = _divide([replace(record, split=None) for record in records if record.caption], rng)
    epochs = max(2, round(1.5 * _STEPS * _SMALL.batch_size / len(first)))
    settings = replace(_SMALL, batch_size=min(_SMALL.batch_size, max(8, len(first) // 32)), epochs=epochs, seed=seed)
    backbone = fit(first, encoders, settings, progress=progress)[0].decoder
    shape = replace(backbone.network.architecture, dropout=0.0, feature_dropout=0.0)
    network = type(backbone.network)(shape, backbone.network.vocabulary).requires_grad_(False)
    network.load_state_dict(backbone.network.state_dict())

    features, tokens = encoders.features([r.image for r in later], progress), training_tokens(r.caption for r in later)
    examples = [Example(features.on_disk(i), words) for i, words in enumerate(tokens) if i not in features.failures]
    batcher: Any = backbone.batcher(examples, unaided=1.0)
    for size in sorted({max(4, len(examples) // 3**k) for k in range(SUBSETS)}):
        batches = [batcher(chunk, size, rng) for chunk in shuffled_batches(examples[:size], _SMALL.batch_size, rng)]
        # The keyword head does not depend on the banks, so its term is left out.
        batches = [replace(batch, topics=torch.zeros_like(batch.topics)) for batch in batches]
        with seeded(seed):
            row = _run(backbone, network, batches, size)
        yield {"case": "captioner", "width": network.architecture.width, "D": size, "seed": seed, **row}


def _divide(records: list[Record], rng: random.Random) -> tuple[list[Record], list[Record]]:
    if len(records) < FEWEST_CAPTIONS:
        raise DataError(f"The study needs at least {FEWEST_CAPTIONS} captions, not {len(records)}; give more data.")
    images = list(dict.fromkeys(record.image for record in records))
    images = rng.sample(images, min(len(images), len(images) * MOST_CAPTIONS // len(records)))
    first, later = set(images[: len(images) // 3]), set(images[len(images) // 3 :])
    shuffled = rng.sample(records, len(records))
    return [r for r in shuffled if r.image in first], [r for r in shuffled if r.image in later]


def _run(backbone: Decoder, network: Network, batches: list[Batch], size: int) -> dict[str, Any]:
    def fresh() -> Decoder:
        return type(backbone)(*initial_pair(network, Tempering()), backbone.encoders)

    learned = fresh()
    trainer = Trainer(learned, Schedule(steps=_STEPS, learning_rate=1e-2, scale_travel=25.0), point_estimates=False)
    for batch in islice(cycle(batches), _STEPS):
        trainer.step(batch)
    elbo, chosen = _elbo(learned, batches), _at_maximum_likelihood(learned, batches, size)

    candidates = [chosen]
    for units in _CANDIDATE_UNITS:
        nested = fresh()
        for bank in nested.guide.banks.values():
            bank.mask_logit.data[len(bank.loc) * units // _SMALL.units :] = -1
        candidates.append(_at_maximum_likelihood(nested, batches, size))
    best = {name: max(candidates, key=lambda c: c[name]) for name in ("BIC by neurons", "BIC by parameters")}
    sizes = {f"size by {name}": candidate["neurons"] for name, candidate in best.items()}
    return {**chosen, "ELBO": elbo, "size by ELBO": chosen["neurons"], **sizes}


def _elbo(decoder: Decoder, batches: list[Batch]) -> float:
    """Each batch's estimate stands for the whole data set, so they are averaged by their sizes."""
    losses = [
        ExactKL_ELBO().loss(decoder.model, decoder.guide, batch) * len(batch) / batch.total
        for batch in batches * max(_ELBO_SAMPLES, 100 // len(batches))
    ]
    return -sum(losses) * len(batches) / len(losses)


def _at_maximum_likelihood(decoder: Decoder, batches: list[Batch], size: int) -> dict[str, Any]:
    """Train the active members with no prior. Gradient descent finds a local maximum, and so a lower bound."""
    banks = decoder.guide.banks.values()
    neurons = sum(int(bank.active.sum()) for bank in banks)
    parameters = sum(bank.loc[bank.active].numel() for bank in banks)
    optimizer = torch.optim.Adam([bank.loc for bank in banks])
    for step, batch in enumerate(islice(cycle(batches), _STEPS * 3 // 5 if neurons else 0)):
        optimizer.param_groups[0]["lr"] = 0.04 * (1 - step / (_STEPS * 3 // 5))
        optimizer.zero_grad()
        caption_cost(decoder, batch).backward()
        optimizer.step()
    with torch.no_grad():
        likelihood = -sum(float(caption_cost(decoder, batch)) for batch in batches)
    return {
        "neurons": neurons,
        "parameters": parameters,
        "new parameters": parameters,
        "log-likelihood": likelihood,
        "BIC by neurons": likelihood - neurons * math.log(size) / 2,
        "BIC by parameters": likelihood - parameters * math.log(size) / 2,
    }
