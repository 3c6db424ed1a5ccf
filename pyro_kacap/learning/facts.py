"""Learning a field's facts from its lesson, by SVI with the KL at full weight.

The prior stays the same, and the likelihood is always the whole lesson's. That counts each piece of evidence once.
With the last guide as the prior, a new word could not learn from the earlier images that lacked it, and feedback that
was replaced would go on counting. An update starts afresh; one more answer starts from the last guide.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from pyro_kacap.fields.field import Facts, TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.guides.facts import FactGuide
from pyro_kacap.learning.svi import ExactKL_ELBO, seeded
from pyro_kacap.models.facts import FactBatch, FactModel

_STEPS, _RATE, _BATCH = 250, 0.15, 256
_STEPS_FOR_AN_ANSWER, _MOST_CELLS = 25, 100_000  # a cell is one word of one image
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
    if not lesson.words:
        return None
    meanings = encoders.meanings([word.lower() for word in lesson.words], progress)
    evidence = dict(zip(("images", "said", "typed"), _evidence(lesson), strict=True)) | {"meanings": meanings}
    return Facts.of(lesson, Facts(lesson.words, *_fitted(safetensors.torch.save(evidence)), lesson.digest).tensors())


def stepped_facts(lesson: Lesson, last: TaughtField | None, encoders: Encoders) -> Facts | None:
    """For a lesson that has a few answers more than the ``last``.

    In a large field one answer tells next to nothing of the words that it lacks, so those are left as they are.
    """
    if not (last and last.facts and lesson.words):
        return learn_facts(lesson, encoders)
    answers = lesson.said_by_image.items() - last.lesson.said_by_image.items()
    (images, said, typed), before = _evidence(lesson), last.facts
    if (steps := max(1, len(answers)) * _STEPS_FOR_AN_ANSWER) >= _STEPS and 10 * len(answers) > len(images):
        return learn_facts(lesson, encoders)
    keys, rows = [word.lower() for word in lesson.words], {word.lower(): i for i, word in enumerate(before.words)}
    heard, everything = {word for _, words in answers for word in words}, said.numel() <= _MOST_CELLS
    moving = torch.tensor([everything or key in heard or key not in rows for key in keys])
    with _learning():
        meanings, old = encoders.meanings(keys), before.model
        model = FactModel.around(meanings, images) if everything else FactModel(meanings, old.centre, old.axes)
        guide = before.guide.carried_over(old, model, torch.tensor([rows.get(key, -1) for key in keys]))
        if moving.any():
            # Nothing is judged of stock sentences here: answers are no captions.
            words, unjudged = None if everything else moving.nonzero()[:, 0], torch.zeros_like(typed)
            seen = *model.read(images, words), said[:, moving].float()
            batch = FactBatch(*seen, typed, unjudged.float(), unjudged, len(images), words)
            with guide.only(moving):
                _run(model, guide, lambda: batch, min(steps, _STEPS // 2))
    return Facts(lesson.words, model, guide, lesson.digest)


def _evidence(lesson: Lesson) -> tuple[Tensor, Tensor, Tensor]:
    """The images, what was said of each, and whether as keywords alone."""
    rows = list(lesson.said)
    return lesson.images[rows], lesson.said_table(lesson.words), torch.tensor([lesson.weak[row] for row in rows])


@lru_cache(maxsize=8)
def _fitted(evidence: bytes) -> tuple[FactModel, FactGuide]:
    """Remembered by content, since a version whose lesson lost an item is opened again and again without its facts."""
    with _learning():
        images, meanings, said, typed = (value for _, value in sorted(safetensors.torch.load(evidence).items()))
        said, total = said.float(), len(said)
        model, (repeated, telling) = FactModel.around(meanings, images), _repeats(said, typed)
        guide, (sight, place) = FactGuide(len(meanings), model.axes.shape[1]), model.read(images)

        def batch() -> FactBatch:
            some = torch.randperm(total)[:_BATCH]
            return FactBatch(sight[some], place[some], said[some], typed[some], repeated[some], telling[some], total)

        _run(model, guide, batch, _STEPS)
    return model, guide


@contextmanager
def _learning() -> Iterator[None]:
    with _one_at_a_time, torch.inference_mode(False), torch.enable_grad(), seeded(0), pyro.get_param_store().scope():
        yield


def _run(model: FactModel, guide: FactGuide, batch: Callable[[], FactBatch], steps: int) -> None:
    optimizer = ClippedAdam({"lr": _RATE, "betas": (0.9, 0.98), "lrd": 0.1 ** (1 / steps), "clip_norm": 1e3})
    svi = SVI(model, guide, optimizer, ExactKL_ELBO())
    for _ in range(steps):
        svi.step(batch())


def _repeats(said: Tensor, typed: Tensor) -> tuple[Tensor, Tensor]:
    """``FactBatch.repeated`` and ``telling``."""
    telling = said * (said.mean(0) <= _TELLING_BELOW)
    judged, captions = telling.sum(1) >= _FEWEST_TELLING, said[~typed]
    holders = torch.cat([(part @ captions.T == part.sum(1, keepdim=True)).sum(1) for part in telling.split(_BATCH)])
    return (holders > (~typed).long()).float(), judged  # a caption holds its own words
