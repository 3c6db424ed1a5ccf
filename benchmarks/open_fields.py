"""The vlm starter and its rivals, taught one field and scored on unseen images without keywords.

Each LESSON is DATA_SET:FEEDBACK:INTERACTIONS, as in "birds:20 captions:150". The feedback "sentences" is captions
without their images. RESULTS is a JSON Lines file of captions, and the taught models are kept in a folder beside it; a
rerun resumes both.
"""

import resource
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click

from benchmarks.backbone_rivals import RIVALS
from benchmarks.common import markdown, score
from benchmarks.false_statements import count_errors
from benchmarks.simulation import Study, study_command
from pyro_kacap import Captioner, Feedback
from pyro_kacap.decoding import Request
from pyro_kacap.text.style import Style

_SENTENCES = "sentences"
_PASTED = "pasted"  # each image is given the caption of the taught image that is least like it


class Taught(NamedTuple):
    starter: str
    data: str
    feedback: str
    interactions: int
    seed: int = 0

    def lesson(self, study: Study) -> list[Feedback]:
        if self.feedback != _SENTENCES:
            return study.feedback(*self[1:])
        captioned = self._replace(feedback="captions").lesson(study)
        return [Feedback(None, caption=item.caption, field=self.data) for item in captioned]

    def model(self, study: Study) -> Captioner:
        if not self.interactions:
            return Captioner.starter(self.starter)
        if not (folder := study.results.with_suffix(".models") / "-".join(map(str, self))).exists():
            starter, feedback = Captioner.starter(self.starter), self.lesson(study)
            starter._encoders.features([item.image for item in feedback if item.image])
            started = time.perf_counter()
            starter.update(feedback, seed=self.seed).save(folder)
            seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            click.echo(
                f"{folder.name}: learned in {seconds:.0f} s; the process's peak so far is {peak:.1f} GB", err=True
            )
        return Captioner.load(folder)


def captions_of(captioner: Captioner, images: list[Path], pasted: bool) -> dict[str, Any]:
    """With what ``benchmarks.confidence`` judges them by."""
    posterior, features = captioner._posterior, captioner._encoders.features(images).complete()
    named = next((field for field, lesson in posterior.lessons.items() if lesson.sentences), None)  # none is routed
    requests = [Request(features[[i]][0], field=named) for i in range(len(images))]
    if pasted:
        [(field, lesson)] = posterior.lessons.items()
        texts = (lesson.captions[int(lesson.cosines(request.features[0]).argmin())] for request in requests)
        requests = [
            Request(r.features, style=Style(prefix=t.rstrip(". "), max_words=len(t.rstrip(". ").split())), field=field)
            for r, t in zip(requests, texts, strict=True)
        ]
    best = [found[0] for found in posterior.complete(requests, measured=1, quick=True)]
    best = [replace(caption, surprise=0.0) for caption in best] if pasted else best  # a recited caption is certain
    return {
        "captions": [caption.text for caption in best],
        "entropy": [fmean(word.uncertainty for word in caption.words) for caption in best],
        "signals": posterior.signals(requests, best),
    }


def written(study: Study, taught: Taught, count: int, method: str = "kacap") -> dict[str, Any]:
    key = {**taught._asdict(), "method": method, "images": count}
    return study.once(key, partial(_write, study, taught, list(study.some(taught.data, count)), method))


def _write(study: Study, taught: Taught, images: list[Path], method: str) -> dict[str, Any]:
    captioner = taught.model(study)
    if method in ("kacap", _PASTED):
        return captions_of(captioner, images, method == _PASTED)
    encoders, posterior = captioner._encoders, captioner._posterior
    lessons = encoders.features([item.image for item in study.feedback(*taught[1:]) if item.image]).complete()
    [lesson], everything = posterior.lessons.values(), lessons[range(len(lessons.rows))]
    labels = [(image, lesson.captions[int(lesson.cosines(image[0]).argmax())]) for image in everything]
    features = encoders.features(images).complete()[range(len(images))]
    texts = RIVALS[method](encoders.language_model, labels)(features)
    # The same router: an image that it leaves to the starter gets the starter's caption.
    own = written(study, taught, len(images))["captions"]
    return {
        "captions": [a if posterior.router.field_of(f) else b for a, b, f in zip(texts, own, features, strict=True)]
    }


@study_command(__doc__)
@click.argument("lessons", nargs=-1, required=True)
@click.option("--starter", default="vlm", show_default=True)
@click.option("--method", "methods", type=click.Choice(["kacap", _PASTED, *RIVALS]), multiple=True, default=["kacap"])
@click.option("--images", "count", default=100, show_default=True, help="So many are scored, chosen at random.")
@click.option("--seed", default=0, show_default=True)
def main(
    data: Path, results: Path, split: str, lessons: list[str], starter: str, methods: list[str], count: int, seed: int
) -> None:
    study, table = Study(data, results, split), [["lesson", "method", "BLEU-4", "ROUGE-L", "CIDEr", "claims"]]
    for lesson in lessons:
        name, kind, interactions = lesson.split(":")
        truths = list(study.some(name, count).values())
        for method in methods:
            texts = written(study, Taught(starter, name, kind, int(interactions), seed), count, method)["captions"]
            claims = count_errors([(text, true[0]) for text, true in zip(texts, truths, strict=True)])
            scores = (f"{value:.3f}" for value in score(texts, truths).values())
            table.append([lesson, method, *scores, str(claims) if claims["side checkable"] else ""])
    click.echo(markdown(table))


if __name__ == "__main__":
    main()
