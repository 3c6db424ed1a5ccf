"""A starter that is taught one lesson, and what it and its rivals then write for unseen images without keywords."""

import csv
import math
import resource
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import click

from benchmarks.simulation import Study
from benchmarks.truth.rivals import RIVALS
from pyro_kacap import Captioner, Feedback
from pyro_kacap.decoding import Posterior, Request
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.guides import without_updates
from pyro_kacap.learning.update import held_out

_SENTENCES, _HOUSE_STYLE = "sentences", "house style"
_NO_FACTS, _NO_UNITS = "no facts", "no units"
_TRAINED_OTHERWISE = _NO_MASKS, _IN_TEN = "no masks", "ten updates"
METHODS = ("kacap", _NO_FACTS, _NO_UNITS, *_TRAINED_OTHERWISE, *RIVALS)


class Taught(NamedTuple):
    starter: str
    data: str
    feedback: str
    interactions: int
    seed: int = 0

    def lesson(self, study: Study) -> list[Feedback]:
        if self.feedback == _HOUSE_STYLE:
            with Path(__file__).with_name("house_style.csv").open(encoding="utf-8", newline="") as file:
                rows = list(csv.DictReader(file))[: self.interactions]
            return [Feedback(study.data / self.data / row["image"], caption=row["caption"]) for row in rows]
        if self.feedback != _SENTENCES:
            return study.feedback(*self[1:])
        captioned = self._replace(feedback="captions").lesson(study)
        return [Feedback(None, caption=item.caption, field=self.data) for item in captioned]

    def model(self, study: Study, method: str = "kacap") -> Captioner:
        if not self.interactions:
            return Captioner.starter(self.starter)
        name = "-".join(map(str, [*self, *[method] * (method in _TRAINED_OTHERWISE)]))
        if not (folder := study.results.with_suffix(".models") / name).exists():
            starter, feedback = Captioner.starter(self.starter), self.lesson(study)
            starter._encoders.features([item.image for item in feedback if item.image])
            started, model = time.perf_counter(), _updated(starter, feedback, method, self.seed)
            seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            model.save(folder)
            assert model.report
            click.echo(f"{name}: learned in {seconds:.0f} s; the process's peak so far is {peak:.1f} GB", err=True)
            click.echo(f"{model.fields} {model.report.check}{' REFUSED' * model.report.clearly_worse}", err=True)
        return Captioner.load(folder)


def _updated(model: Captioner, feedback: list[Feedback], method: str, seed: int) -> Captioner:
    size = math.ceil(len(feedback) / 10) if method == _IN_TEN else len(feedback)
    with ExitStack() as patches:
        if method == _NO_MASKS:  # they stay open, since they cannot move
            patches.enter_context(patch.object(VlmDecoder, "recipe", VlmDecoder.recipe._replace(update_mask_step=0.0)))
        if method == _IN_TEN:  # cross-validation would treble the time, and leaves the model as it is
            patches.enter_context(patch.object(held_out, "FEWEST_TO_CROSS_VALIDATE", math.inf))
        for start in range(0, len(feedback), size):
            model = model.update(feedback[start : start + size], learned=feedback[:start], seed=seed)
    return model


def written(study: Study, taught: Taught, count: int, method: str = "kacap") -> dict[str, Any]:
    key = {**taught._asdict(), "method": method, "images": count}
    return study.once(key, partial(_write, study, taught, list(study.some(taught.data, count)), method))


def _write(study: Study, taught: Taught, images: list[Path], method: str) -> dict[str, Any]:
    captioner = taught.model(study, method)
    encoders, posterior = captioner._encoders, captioner._posterior
    features = encoders.features(images).complete()[range(len(images))]
    if method not in RIVALS:
        named = next((n for n, field in posterior.fields.items() if field.lesson.sentences), None)  # none is routed
        return _captions(_ablated(posterior, method), [Request(image, field=named) for image in features])
    captions = {item.image: item.caption for item in taught.lesson(study) if item.image and item.caption}
    lessons = encoders.features([*captions]).complete()[range(len(captions))]
    texts = RIVALS[method](encoders.language_model, [*zip(lessons, captions.values(), strict=True)])(features)
    # The same router: an image that it leaves to the starter gets the starter's caption.
    own = written(study, taught, len(images))["captions"]
    return {
        "captions": [a if posterior.router.field_of(f) else b for a, b, f in zip(texts, own, features, strict=True)]
    }


def _ablated(posterior: Posterior, method: str) -> Posterior:
    decoder = posterior.decoder
    if method == _NO_UNITS:
        return replace(
            posterior, decoder=type(decoder)(*without_updates(decoder.model, decoder.guide), decoder.encoders)
        )
    if method == _NO_FACTS:
        return replace(posterior, fields={n: replace(field, facts=None) for n, field in posterior.fields.items()})
    return posterior


def _captions(posterior: Posterior, requests: list[Request]) -> dict[str, Any]:
    """With each word's uncertainty, which ``support/`` sets beside its support."""
    best = [found[0] for found in posterior.complete(requests, measured=1, quick=True)]
    return {
        "captions": [caption.text for caption in best],
        "entropy": [{word.text.lower(): word.uncertainty for word in caption.words} for caption in best],
    }
