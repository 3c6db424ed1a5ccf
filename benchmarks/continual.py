"""What an update keeps: one field after another, many small updates, and lessons near what the starter knows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from benchmarks.rivals import writer
from benchmarks.simulation import Study, study_command
from pyro_kacap import Feedback
from pyro_kacap.decoding import Posterior
from pyro_kacap.learning import storage
from pyro_kacap.learning.update.methods import update
from pyro_kacap.models.distributions import CERTAIN


def _teach(study: Study, old: Posterior, feedback: list[Feedback], learned: Sequence[Feedback] = ()) -> Posterior:
    """As ``kacap update`` does it: the workspace passes on what earlier updates learned."""
    return storage.as_stored(update(old, feedback, learned)[0])


def _cider(study: Study, posterior: Posterior, name: str, groups: Sequence[str] = ()) -> float:
    return study.score(writer(posterior), name, groups)["CIDEr"]


def two_fields(study: Study) -> dict[str, float]:
    aerial = study.feedback("ucm", "captions", 150, 0)
    first = _teach(study, study.starter, aerial)
    second = _teach(study, first, study.feedback("medpix", "captions", 150, 0), aerial)
    shut = first.copy()
    for name, bank in shut.decoder.guide.banks.items():
        bank.mask_logit.data[shut.decoder.model.banks[name].owner != 0] = -CERTAIN
    return {
        "UCM before": _cider(study, study.starter, "ucm"),
        "UCM after UCM": _cider(study, first, "ucm"),
        "UCM after MedPix too": _cider(study, second, "ucm"),
        "UCM with the woken members shut": _cider(study, shut, "ucm"),
        "active before": sum(study.starter.decoder.guide.active_counts().values()),
        "active after UCM": sum(first.decoder.guide.active_counts().values()),
    }


def two_halves(study: Study) -> dict[str, float]:
    classes = sorted({record.group for record in study.records("ucm") if record.group})
    early, late = (study.feedback("ucm", "captions", 75, 0, half) for half in (classes[:10], classes[10:]))
    first = _teach(study, study.starter, early)
    second = _teach(study, first, late, early)
    return {
        "first ten classes": _cider(study, first, "ucm", classes[:10]),
        "first ten after the rest": _cider(study, second, "ucm", classes[:10]),
        "the other eleven": _cider(study, second, "ucm", classes[10:]),
    }


def small_updates(study: Study) -> dict[str, float]:
    feedback, posterior = study.feedback("ucm", "captions", 150, 0), study.starter
    for start in range(0, 150, 15):
        posterior = _teach(study, posterior, feedback[start : start + 15], feedback[:start])
    return {"UCM after ten updates of 15": _cider(study, posterior, "ucm")}


def everyday_photos(study: Study) -> dict[str, float]:
    """The lessons are photos that the starter was not trained on, and that are not scored."""
    source = "val" if study.split == "test" else "test"
    values = {"Flickr8k before": _cider(study, study.starter, "flickr8k")}
    for kind in ("captions", "keywords"):
        taught = _teach(study, study.starter, study.feedback("flickr8k", kind, 150, 0, split=source))
        values[f"Flickr8k after {kind}"] = _cider(study, taught, "flickr8k")
    return values


def single_images(study: Study) -> dict[str, float]:
    """Separate updates, each from one image's keywords."""
    items = [item for name in ("ucm", "medpix", "flickr8k") for item in study.feedback(name, "keywords", 2, 0)]
    complete = 0
    for item in items:
        [caption] = writer(_teach(study, study.starter, [item]))([Path(str(item.image))])
        complete += all(keyword.lower() in caption.lower() for keyword in item.keywords)
    return {"single images taught": len(items), "with all their keywords unaided": complete}


@study_command(__doc__)
def main(data: Path, results: Path, split: str) -> None:
    study = Study(data, results, split)
    for experiment in (two_fields, two_halves, small_updates, everyday_photos, single_images):
        study.once({"experiment": experiment.__name__}, partial(experiment, study))
    click.echo(study.table().select_dtypes("number").max().round(3).to_string())


if __name__ == "__main__":
    main()
