"""Whether λ helps: the starter learns UCM from 150 sets of keywords alone, with the weights and without them."""

from functools import partial
from pathlib import Path

import click

from benchmarks.paper.rivals import Method, without_lambda
from benchmarks.paper.teaching import INTERACTIONS, SEEDS, run
from benchmarks.simulation import Study, study_command


def _measure(study: Study, method: Method, seed: int) -> dict[str, float]:
    feedback = study.feedback("ucm", "keywords", INTERACTIONS, seed)
    return study.score(method(study.starter, feedback, seed), "ucm")


@study_command(__doc__)
def main(data: Path, results: Path, split: str) -> None:
    study, common = Study(data, results, split), {"data": "ucm", "feedback": "keywords", "interactions": INTERACTIONS}
    for seed in SEEDS:
        run(study, "ucm", "keywords", "kacap", INTERACTIONS, seed)
        study.once({**common, "method": "λ = 1", "seed": seed}, partial(_measure, study, without_lambda, seed))
    table = study.table().query("data == 'ucm' and feedback == 'keywords' and method in ('kacap', 'λ = 1')")
    table = table[table.interactions == INTERACTIONS].set_index(["method", "seed"]).sort_index()
    click.echo(table[["BLEU-4", "ROUGE-L", "CIDEr"]].round(3).to_string())
