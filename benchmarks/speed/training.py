"""A step of SVI beside a plain PyTorch step of the same network without Bayesian layers."""

import random
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch.nn import functional as F

from benchmarks.common import References, load_posterior
from benchmarks.speed.clock import Rows, in_turns
from pyro_kacap import FitSettings, Record
from pyro_kacap.decoding import Decoder
from pyro_kacap.decoding.examples import shuffled_batches
from pyro_kacap.encoders.devices import fast_precision
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.fit.corpus import Corpus
from pyro_kacap.learning.fit.training import UNAIDED_SHARE
from pyro_kacap.learning.svi import Schedule, Trainer
from pyro_kacap.models.transformer import WordBatch

STEPS = 24


def measure(truth: References) -> Rows:
    starter = load_posterior().decoder
    records = [Record(image, text) for image in list(truth)[:256] for text in truth[image]]
    examples, rng = Corpus.of(records, starter.encoders, 0, False).training, random.Random(0)
    batcher = starter.batcher(examples, UNAIDED_SHARE)
    batches: Any = [
        batcher(chunk, len(examples), rng) for chunk in shuffled_batches(examples, FitSettings().batch_size, rng)
    ]

    trainer = Trainer(_untrained(starter), Schedule(steps=100 * STEPS, learning_rate=1e-3), point_estimates=True)
    plain = _untrained(starter, expandable_units=False, expandable_tokens=False)
    plain_step = partial(_plain_step, plain, torch.optim.AdamW(plain.network.train().parameters(), fused=True))
    first, second = cycle(batches), cycle(batches)
    svi, without = in_turns(STEPS, lambda: trainer.step(next(first)), lambda: plain_step(next(second)))
    yield ["an SVI step, against a plain one", f"{svi / without:.2f}× the time ({svi * 1000:.0f} ms)"]


def _untrained(like: Decoder, **changes: Any) -> Decoder:
    network = type(like.network)(replace(like.network.architecture, **changes), like.network.vocabulary)
    network.lexicon.meanings.copy_(like.network.lexicon.meanings)
    return type(like)(*initial_pair(network, like.model.tempering), like.encoders)


def _plain_step(decoder: Decoder, optimizer: torch.optim.Optimizer, batch: WordBatch) -> None:
    with fast_precision(decoder.encoders.device):
        logits = decoder.network.predict(batch, decoder.latents(0))
        costs = F.cross_entropy(logits["caption"].flatten(0, 1), batch.actions.flatten(), reduction="none")
        topics = logits["keywords"].log_softmax(-1).gather(1, batch.topics)
    optimizer.zero_grad()
    (costs @ batch.action_weights.flatten() - (topics * (batch.topics > 0)).sum()).backward()
    optimizer.step()
