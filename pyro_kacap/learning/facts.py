"""Learning a field's facts from its lesson, by SVI with the KL at full weight.

They are learned from the whole lesson each time, under the same prior, which takes seconds. That counts each piece of
evidence once. Going on from the last guide would not do: a new word must learn from the earlier images that lacked it,
and feedback that was replaced must stop counting.
"""

import threading
from dataclasses import replace
from functools import lru_cache

import pyro
import safetensors.torch
import torch
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from torch import Tensor

from pyro_kacap.decoding import Posterior
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.facts import Facts
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.guides.facts import FactGuide
from pyro_kacap.learning.svi import ExactKL_ELBO, seeded
from pyro_kacap.models.facts import FactBatch, FactModel

_STEPS, _RATE, _BATCH = 250, 0.15, 256
_TELLING_BELOW, _FEWEST_TELLING = 0.2, 3  # words that are said of under a fifth of the images, and how many it takes
_one_at_a_time = threading.Lock()  # Pyro's handlers are global, and two threads may each open a model


def with_facts(posterior: Posterior, progress: bool = False) -> Posterior:
    """Each field whose lesson has changed learns its facts anew."""

    def refreshed(field: TaughtField) -> TaughtField:
        if not posterior.decoder.reads_facts or (field.facts and field.facts.learned_from == field.lesson.digest):
            return field
        return replace(field, facts=learn_facts(field.lesson, posterior.decoder.encoders, progress))

    return replace(posterior, fields={number: refreshed(field) for number, field in posterior.fields.items()})


def learn_facts(lesson: Lesson, encoders: Encoders, progress: bool = False) -> Facts | None:
    """None if nothing was said of any image."""
    if not (keys := [word.lower() for word in lesson.words]):
        return None
    rows = list(lesson.said)
    evidence = {
        "images": lesson.images[rows],
        "meanings": encoders.meanings(keys, progress),
        "said": torch.tensor([[key in words for key in keys] for words in lesson.said.values()]),
        "typed": torch.tensor([lesson.weak[row] for row in rows]),
    }
    return Facts.of(lesson, Facts(lesson.words, *_fitted(safetensors.torch.save(evidence)), lesson.digest).tensors())


@lru_cache(maxsize=8)
def _fitted(evidence: bytes) -> tuple[FactModel, FactGuide]:
    """Remembered by content, since a version whose lesson lost an item is opened again and again without its facts."""
    with _one_at_a_time, torch.inference_mode(False), torch.enable_grad(), seeded(0), pyro.get_param_store().scope():
        images, meanings, said, typed = (value for _, value in sorted(safetensors.torch.load(evidence).items()))
        said, total = said.float(), len(said)
        model, (repeated, telling) = FactModel.around(meanings, images), _repeats(said, typed)
        guide, (sight, place) = FactGuide(len(meanings), model.axes.shape[1]), model.read(images)
        optimizer = ClippedAdam({"lr": _RATE, "betas": (0.9, 0.98), "lrd": 0.1 ** (1 / _STEPS), "clip_norm": 1e3})
        svi = SVI(model, guide, optimizer, ExactKL_ELBO())
        for _ in range(_STEPS):
            some = torch.randperm(total)[:_BATCH]
            svi.step(FactBatch(sight[some], place[some], said[some], typed[some], repeated[some], telling[some], total))
    return model, guide


def _repeats(said: Tensor, typed: Tensor) -> tuple[Tensor, Tensor]:
    """``FactBatch.repeated`` and ``telling``."""
    telling = said * (said.mean(0) <= _TELLING_BELOW)
    judged, captions = telling.sum(1) >= _FEWEST_TELLING, said[~typed]
    holders = torch.cat([(part @ captions.T == part.sum(1, keepdim=True)).sum(1) for part in telling.split(_BATCH)])
    return (holders > (~typed).long()).float(), judged  # a caption holds its own words
