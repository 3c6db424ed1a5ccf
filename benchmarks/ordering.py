"""The page's suggested order against random order: UCM's CIDEr after correcting the first so many captions."""

import random
from functools import partial
from pathlib import Path

import click
import torch

from benchmarks.common import score
from benchmarks.rivals import METHODS
from benchmarks.simulation import Study, study_command
from pyro_kacap import Caption, Feedback
from pyro_kacap.decoding import Request
from pyro_kacap.workspace.gallery.finding import POOL, most_worth_teaching

COUNTS = (25, 50, 100)


def suggested(study: Study, images: list[Path]) -> list[Path]:
    features = study.encoders.features(images).complete()[range(len(images))]
    captions = study.starter.caption(list(map(Request, features)), 4)
    doubts = torch.tensor([1 - caption.confidence for caption in captions if isinstance(caption, Caption)])
    taught, order = torch.zeros(len(images), dtype=torch.bool), []
    for _ in range(max(COUNTS)):
        order.append(most_worth_teaching(features[:, 0], doubts, taught, ~taught))
        taught[order[-1]] = True
    return [images[i] for i in order]


def _measure(study: Study, feedback: list[Feedback], seed: int) -> dict[str, float]:
    write, values = METHODS["kacap"](study.starter, feedback, seed), {}
    for split in dict.fromkeys(("val", study.split)):
        truth = study.truth("ucm", split)
        values[split] = score(write(list(truth)), list(truth.values()))["CIDEr"]
    return values


@study_command(__doc__)
@click.option("--seeds", default=2, show_default=True)
def main(data: Path, results: Path, split: str, seeds: int) -> None:
    study = Study(data, results, split)
    truth = study.truth("ucm", "train")
    for seed in range(seeds):
        rng = random.Random(seed)
        pool = rng.sample(list(truth), POOL)
        captions = {image: rng.choice(truth[image]) for image in pool}
        for order, images in (("suggested", suggested(study, pool)), ("random", pool)):
            for count in COUNTS:
                feedback = [Feedback(image, caption=captions[image]) for image in images[:count]]
                study.once(
                    {"order": order, "interactions": count, "seed": seed}, partial(_measure, study, feedback, seed)
                )
    table = study.table().drop(columns="split").pivot(index=["order", "seed"], columns="interactions")
    click.echo(table.round(2).to_string())


if __name__ == "__main__":
    main()
