"""kacap and its rivals on the same 150 simulated interactions. RESULTS is a JSON Lines file; a rerun resumes it."""

import time
from functools import partial
from pathlib import Path

import click

from benchmarks.paper.rivals import METHODS
from benchmarks.simulation import CORRECTED, Study, study_command

INTERACTIONS, SEEDS = 150, range(3)
LESSONS = [("ucm", kind) for kind in CORRECTED] + [("medpix", "captions"), ("medpix", "keywords")]


def run(study: Study, name: str, kind: str, method: str, count: int, seed: int) -> None:
    key = {"data": name, "feedback": kind, "method": method, "interactions": count, "seed": seed}
    study.once(key, partial(_measure, study, name, kind, method, count, seed))


def _measure(study: Study, name: str, kind: str, method: str, count: int, seed: int) -> dict[str, float]:
    feedback = study.feedback(name, kind, count, seed)
    study.encoders.features([item.image for item in feedback if item.image])
    started = time.perf_counter()
    write = METHODS[method](study.starter, feedback, seed)
    values = {"seconds": time.perf_counter() - started, **study.score(write, name)}
    # Captioning all the photos again costs as much as a rival's training, and one seed shows what rivals forget.
    trained = method not in ("no update", "nearest caption")
    if count == INTERACTIONS and name == "ucm" and (method == "kacap" or (trained and seed == 0)):
        values["Flickr8k CIDEr"] = study.score(write, "flickr8k")["CIDEr"]
    return values


@study_command(__doc__)
@click.option("--method", "methods", type=click.Choice(list(METHODS)), multiple=True, help="Default: all.")
def main(data: Path, results: Path, split: str, methods: tuple[str, ...]) -> None:
    study = Study(data, results, split)
    for seed in SEEDS:
        for name, kind in LESSONS:
            for method in methods or METHODS:
                if method != "no update" or seed == 0:
                    run(study, name, kind, method, INTERACTIONS, seed)
    table = study.table().query(f"interactions == {INTERACTIONS}").drop(columns=["interactions", "seed", "split"])
    click.echo(table.groupby(["data", "feedback", "method"]).agg(["mean", "std"]).round(3).to_string())
