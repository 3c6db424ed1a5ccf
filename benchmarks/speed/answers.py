"""Keywords that are learned as they are given: how long each set takes, and how good the facts get."""

from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import fmean, median

import torch
from torch.nn import functional as F

from benchmarks.simulation import Study
from benchmarks.speed.clock import Rows, seconds
from benchmarks.truth.measures import content
from pyro_kacap import Captioner, Feedback
from pyro_kacap.fields.field import Facts, TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.facts import learn_facts

_ANSWERS, _SCORED, _LARGE, _TIMED = 130, 100, 5_000, 12


def measure(study: Study) -> Rows:
    for name in ("fashion", "birds", "ucm"):
        answers = [replace(item, field=name) for item in study.feedback(name, "keywords", _ANSWERS, 0)]
        model, times = _one_by_one(Captioner.starter(), answers)
        [field] = model._posterior.fields.values()
        whole = learn_facts(field.lesson, model._encoders)
        assert field.facts and whole
        stepped, at_once = (_share_right(facts, model, study, name) for facts in (field.facts, whole))
        shares = f"{stepped:.3f} right, against {at_once:.3f} from one update: {stepped / at_once:.0%}"
        yield [
            f"{name}: {_ANSWERS} sets of keywords",
            f"{median(times):.2f} s, at most {max(times):.2f}; {shares}",
        ]
    answers = [replace(item, field="photos") for item in study.feedback("flickr8k", "keywords", _TIMED, 0)]
    _, times = _one_by_one(_large_field(study, answers), answers)
    yield [f"one more in a field of {_LARGE:,}", f"{median(times):.2f} s"]


def _one_by_one(model: Captioner, answers: list[Feedback]) -> tuple[Captioner, list[float]]:
    """A person has seen each image, so it is encoded. The time includes what the next caption asks of the field."""
    models, width = [model], model._posterior.router.landmarks.shape[1]
    pooled = model._encoders.pooled([item.image for item in answers if item.image], width)

    def take(item: Feedback, image: torch.Tensor) -> None:
        models[:] = [models[0].with_answers([item])]
        [(number, field)] = models[0]._posterior.fields.items()
        field.said_of(image, ["dog"]), field.lesson.uses, field.lesson.written, field.lesson.race_terms
        models[0]._posterior.router.spreads[number].strangeness(image)

    times = [seconds(partial(take, *pair)) for pair in zip(answers, pooled, strict=True)]
    return models[0], times[1:]  # the first loads SigLIP's text tower


def _share_right(facts: Facts, model: Captioner, study: Study, name: str) -> float:
    """Of each unseen image's three likeliest informative words, the share that a reference has."""
    truth = study.some(name, _SCORED)
    counts = Counter(word for texts in truth.values() for text in texts for word in {*content(text)})
    stems, most = [" ".join(content(word)) for word in facts.words], sum(map(len, truth.values())) / 2
    chances = facts.chances(model._encoders.pooled([*truth], len(facts.model.centre)))
    likeliest = (chances * torch.tensor([counts[stem] <= most for stem in stems])).topk(3).indices.tolist()
    said = [{*content(" ".join(texts))} for texts in truth.values()]
    return fmean(stems[word] in own for words, own in zip(likeliest, said, strict=True) for word in words)


def _large_field(study: Study, like: list[Feedback]) -> Captioner:
    """Flickr8k's captions, with made-up features near those of a few real images."""
    starter, generator = Captioner.starter(), torch.Generator().manual_seed(0)
    posterior, encoders = starter._posterior, starter._encoders
    real = encoders.pooled([item.image for item in like if item.image], posterior.router.landmarks.shape[1])
    noise = 0.02 * torch.randn(_LARGE, real.shape[1], generator=generator)
    pooled = F.normalize(real, dim=1)[torch.arange(_LARGE) % len(real)] + noise
    captions = tuple(texts[0] for texts in study.some("flickr8k", _LARGE, "train").values())
    names, no = tuple(map(str, range(_LARGE))), (False,) * _LARGE
    lesson = Lesson(captions, no, no, names, pooled[:, None])
    posterior = replace(posterior, router=posterior.router.with_images(pooled, 1, names))
    return Captioner(posterior.with_field(TaughtField(1, "photos", lesson, learn_facts(lesson, encoders))), {})
