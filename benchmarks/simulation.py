"""A simulated user, the data that they teach from, and a file of results that lets a benchmark resume."""

import json
import random
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import click
import pandas as pd

from benchmarks.common import References, load_posterior, references, score
from pyro_kacap import Feedback, Record, read_captions
from pyro_kacap.decoding import Posterior
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.evaluation import simulated_keywords

Writer = Callable[[Sequence[Path]], list[str]]
# How many of the interactions are corrected captions. The others are keywords alone.
CORRECTED = {"captions": 10**9, "20 captions": 20, "keywords": 0}


class Study:
    """``data`` holds a folder for each data set. Scores are taken on ``split``."""

    def __init__(self, data: Path, results: Path, split: str) -> None:
        self.data, self.results, self.split = data, results, split
        self.records: Callable[[str], tuple[Record, ...]] = cache(lambda name: read_captions(data / name).records)

    @cached_property
    def starter(self) -> Posterior:
        """The small one, which the papers' experiments use."""
        return load_posterior()

    @property
    def encoders(self) -> Encoders:
        return self.starter.decoder.encoders

    def truth(self, name: str, split: str | None = None, groups: Collection[str | None] = ()) -> References:
        return references((r for r in self.records(name) if not groups or r.group in groups), split or self.split)

    def some(self, name: str, count: int, split: str | None = None) -> References:
        """Chosen at random, so that a smaller choice is the beginning of a larger one."""
        truth = self.truth(name, split)
        return {image: truth[image] for image in random.Random(0).sample(list(truth), len(truth))[:count]}

    def feedback(
        self, name: str, kind: str, count: int, seed: int, groups: Collection[str | None] = (), split: str = "train"
    ) -> list[Feedback]:
        """For each of ``count`` random images, one reference: whole, or as 1 to 5 of its content words, shuffled."""
        wanted, everything, rng = self.truth(name, split, groups), self.truth(name, split), random.Random(seed)
        items: list[Feedback] = []
        for image in rng.sample(list(everything), len(everything)):
            caption = rng.choice(everything[image])
            keywords = simulated_keywords(caption, rng.randint(1, 5), rng)
            rng.shuffle(keywords)
            if image in wanted and keywords and len(items) < count:
                corrected = len(items) < CORRECTED[kind]
                items.append(Feedback(image, caption=caption) if corrected else Feedback(image, tuple(keywords)))
        return items

    def score(self, write: Writer, name: str, groups: Collection[str | None] = ()) -> dict[str, float]:
        truth = self.truth(name, groups=groups)
        return score(write(list(truth)), list(truth.values()))

    def once(self, key: dict[str, Any], measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Measure and record, unless the results file has this key already."""
        key = {**key, "split": self.split}
        if not any(row["key"] == key for row in self.rows()):
            line = json.dumps({"key": key, "values": measure()})
            with self.results.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
            click.echo(line[:300], err=True)
        return next(row["values"] for row in self.rows() if row["key"] == key)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame([row["key"] | row["values"] for row in self.rows() if row["key"]["split"] == self.split])

    def rows(self) -> list[dict[str, Any]]:
        lines = self.results.read_text("utf-8").splitlines() if self.results.exists() else []
        return [json.loads(line) for line in lines]


def study_command(description: str | None) -> Callable[[Callable], click.Command]:
    """The arguments that every simulation takes."""

    def decorate(function: Callable) -> click.Command:
        function = click.option("--split", default="test", show_default=True)(function)
        function = click.argument("results", type=click.Path(dir_okay=False, path_type=Path))(function)
        function = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))(function)
        return click.command(help=description)(function)

    return decorate
