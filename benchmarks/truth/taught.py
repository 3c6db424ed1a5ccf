"""Teach the vlm starter one field, and measure the truth of what it writes for unseen images without keywords.

Each LESSON is DATA_SET:FEEDBACK:INTERACTIONS, as in "birds:20 captions:150"; with 0 interactions it is untaught. The
feedback is "captions", "20 captions" and then keywords, "keywords", "sentences" without their images, or for the
paintings "house style". RESULTS is a JSON Lines file of captions, and the taught models are kept in a folder beside it;
a rerun resumes both. A data set with a facts.csv is scored against that too.
"""

from pathlib import Path

import click

from benchmarks.common import markdown, score
from benchmarks.simulation import Study, study_command
from benchmarks.truth import measures
from benchmarks.truth.lessons import METHODS, Taught, written
from benchmarks.truth.measures import count_errors


def figures(study: Study, taught: Taught, texts: list[str]) -> list[str]:
    truth = study.some(taught.data, len(texts))
    references, lesson = list(truth.values()), [item.caption for item in taught.lesson(study) if item.caption]
    means = {"CIDEr": score(texts, references)["CIDEr"], **measures.words_right(texts, references)}
    counts, facts = (measures.recitations(texts, lesson), measures.stutters(texts)), ""
    if (table := study.data / taught.data / "facts.csv").exists():
        shares = measures.shop_facts(dict(zip(truth, texts, strict=True)), truth, table)
        facts = ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
    elif (claims := count_errors([(a, b[0]) for a, b in zip(texts, references, strict=True)]))["modality checkable"]:
        facts = str(claims)
    return [*(f"{value:.2f}" for value in means.values()), *map(str, counts), facts]


@study_command(__doc__)
@click.argument("lessons", nargs=-1, required=True)
@click.option("--starter", default="vlm", show_default=True)
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=["kacap"])
@click.option("--images", "count", default=100, show_default=True, help="So many are scored, chosen at random.")
@click.option("--seed", default=0, show_default=True)
def main(
    data: Path, results: Path, split: str, lessons: list[str], starter: str, methods: list[str], count: int, seed: int
) -> None:
    study = Study(data, results, split)
    table = [["lesson", "method", "CIDEr", "words", "right", "share", "recite", "stutter", "facts"]]
    for lesson in lessons:
        name, kind, interactions = lesson.split(":")
        taught = Taught(starter, name, kind, int(interactions), seed)
        for method in methods:
            table.append([lesson, method, *figures(study, taught, written(study, taught, count, method)["captions"])])
    click.echo(markdown(table))
