"""A step of SVI beside a plain PyTorch step of the same network without Bayesian layers."""

import random
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch.nn import functional as F

from benchmarks.common import References
from benchmarks.speed.clock import Rows, in_turns
from pyro_kacap import FitSettings, Record, settings, storage
from pyro_kacap.devices import fast_precision
from pyro_kacap.encoders import Encoders
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.corpus import Corpus
from pyro_kacap.learning.examples import Example, TupleMaker, shuffled_batches
from pyro_kacap.learning.fitting import UNAIDED_SHARE
from pyro_kacap.learning.svi import Schedule, Trainer
from pyro_kacap.models import Batch, new_network
from pyro_kacap.posterior import Posterior

STEPS = 24


def measure(truth: References) -> Rows:
    starter, _ = storage.load_model(settings.STARTER_FOLDER)
    records = [Record(image, text) for image in list(truth)[:256] for text in truth[image]]
    corpus, rng = Corpus.of(records, Encoders.named(None, starter.device), 0, False), random.Random(0)
    examples = [Example.of(*sentence, starter.vocabulary) for sentence in corpus.training]
    maker = TupleMaker(starter, examples, UNAIDED_SHARE)
    batches = [
        maker.batch(chunk, corpus.features[[example.image for example in chunk]], len(examples), rng)
        for chunk in shuffled_batches(examples, FitSettings().batch_size, rng)
    ]

    trainer = Trainer(_untrained(starter), Schedule(steps=100 * STEPS, learning_rate=1e-3), point_estimates=True)
    plain = _untrained(starter, expandable_units=False, expandable_tokens=False)
    plain_step = partial(_plain_step, plain, torch.optim.AdamW(plain.network.train().parameters(), fused=True))
    first, second = cycle(batches), cycle(batches)
    svi, without = in_turns(STEPS, lambda: trainer.step(next(first)), lambda: plain_step(next(second)))
    yield ["an SVI step, against a plain one", f"{svi / without:.2f}× the time ({svi * 1000:.0f} ms)"]


def _untrained(like: Posterior, **changes: Any) -> Posterior:
    network = new_network(replace(like.network.architecture, **changes))
    network.lexicon.meanings.copy_(like.network.lexicon.meanings)
    model, guide = initial_pair(network, like.model.tempering)
    return replace(like, model=model, guide=guide)


def _plain_step(posterior: Posterior, optimizer: torch.optim.Optimizer, batch: Batch) -> None:
    network = posterior.network
    with fast_precision(posterior.device):
        context = network.read(batch.prompt, posterior.latents(0))
        costs = F.cross_entropy(
            network.predict(context, batch).flatten(0, 1), batch.actions.flatten(), reduction="none"
        )
        topics = network.keyword_logits(context).log_softmax(-1).gather(1, batch.topics)
    optimizer.zero_grad()
    (costs @ batch.action_weights.flatten() - (topics * (batch.topics > 0)).sum()).backward()
    optimizer.step()
