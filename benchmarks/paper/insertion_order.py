"""The order in which the insertion decoder learns to write, in short fits from the starter on half of Flickr8k."""

import random
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import click

from benchmarks.common import score
from benchmarks.simulation import Study, study_command
from pyro_kacap import FitSettings
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.insertion import search
from pyro_kacap.decoding.insertion.batches import InsertionBatcher
from pyro_kacap.decoding.insertion.decoder import InsertionDecoder
from pyro_kacap.learning.fit.corpus import Corpus
from pyro_kacap.learning.fit.training import UNAIDED_SHARE_BESIDE_TEACHER, before_fit, teacher_examples, train
from pyro_kacap.learning.svi import seeded

IMAGES, SETTINGS = 3_000, FitSettings(decoder="insertion", epochs=1)

Order = Callable[[list[float], random.Random], list[float]]
# Each stands in for the words' uncertainties. The dynamic programme is the same, so stages stay parallel.
ORDERS: dict[str, Order] = {
    "uncertainty": lambda doubts, rng: doubts,
    "reversed": lambda doubts, rng: [1 - doubt for doubt in doubts],
    "random": lambda doubts, rng: [rng.random() for _ in doubts],
    "left to right": lambda doubts, rng: [place / len(doubts) for place in range(len(doubts))],
}


@study_command(__doc__)
def main(data: Path, results: Path, split: str) -> None:
    study = Study(data, results, split)
    encoders, truth = study.encoders, study.truth("flickr8k")
    chosen = set(random.Random(0).sample(list(study.truth("flickr8k", "train")), IMAGES))
    # With one epoch there is none to choose, so a token validation set will do.
    chosen |= set(list(study.truth("flickr8k", "val"))[:10])
    corpus = Corpus.of([record for record in study.records("flickr8k") if record.image in chosen], encoders, 0, False)
    requests = list(map(Request, encoders.features(list(truth)).complete()[range(len(truth))]))

    @cache
    def taught() -> list:
        return teacher_examples(study.starter, corpus, False)

    def measure(order: Order) -> dict[str, float]:
        class Ordered(InsertionBatcher):
            def stages(self, uncertainties: list[float], given: dict[int, int], rng: random.Random) -> list[int]:
                return super().stages(order(uncertainties, rng), given, rng)

        with seeded(0):
            posterior = before_fit(corpus, encoders, SETTINGS, study.starter, False)
        assert isinstance(posterior.decoder, InsertionDecoder)
        batcher = Ordered(posterior.decoder, corpus.training, UNAIDED_SHARE_BESIDE_TEACHER)
        train(posterior, corpus, SETTINGS, batcher, taught())
        captions = [best for best, *_ in posterior.complete(requests, 1)]
        with patch.object(search, "CONTENT_BONUS", 0.0):
            plain = [best.text for best, *_ in posterior.complete(requests, 1)]
        return score([caption.text for caption in captions], list(truth.values())) | {
            "stages": fmean(max(caption.word_stages) for caption in captions),
            "CIDEr with no content bonus": score(plain, list(truth.values()))["CIDEr"],
        }

    for name, order in ORDERS.items():
        study.once({"order": name}, partial(measure, order))
    click.echo(study.table().drop(columns="split").round(3).to_string(index=False))
