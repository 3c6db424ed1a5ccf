"""How well confidence tells good captions from bad, on the captions that ``benchmarks.truth`` left in RESULTS.

A caption counts as usable if its content words have an F-score of at least 0.4 against a person's caption. Words
that are in over a third of the data set's captions do not count.
"""

from collections import Counter
from itertools import chain
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.stats import spearmanr

from benchmarks.common import markdown
from benchmarks.simulation import Study, study_command
from pyro_kacap.evaluation import measure
from pyro_kacap.fields.confidence import PRETRAINED, SMALL, Signals
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_keys

_USABLE_FROM, _RIDGE = 0.4, 0.3
_BOUNDS = {"agreement": (0, None)} | dict.fromkeys(("surprise", "strangeness", "recited", "unlearned"), (None, 0))


def usable(pairs: list[tuple[str, list[str]]]) -> list[bool]:
    def content(text: str) -> set[str]:
        return set(filter(is_content_word, token_keys(text.lower())))

    said = [content(truth) for _, truths in pairs for truth in truths]
    common = {word for word, count in Counter(chain(*said)).items() if 3 * count > len(said)}
    words = ([content(text) - common for text in (caption, *truths)] for caption, truths in pairs)
    return [
        any(2 * len(ours & t) >= _USABLE_FROM * max(1, len(ours) + len(t)) for t in theirs) for ours, *theirs in words
    ]


def captions(study: Study, starter: str) -> pd.DataFrame:
    frames = []
    for key, values in ((row["key"], row["values"]) for row in study.rows()):
        if "signals" in values and (key["split"], key["starter"]) == (study.split, starter):
            pairs = list(zip(values["captions"], study.some(key["data"], key["images"]).values(), strict=True))
            frames.append(
                pd.DataFrame(values["signals"], columns=Signals._fields).assign(
                    lesson=f"{key['data']}:{key['feedback']}:{key['interactions']} {key['method']}",
                    entropy=values["entropy"],
                    cider=measure(pairs, meteor=False)[0].metrics["CIDEr"].counts[:, 0],
                    usable=usable(pairs),
                )
            )
    return pd.concat(frames)


def fitted(table: pd.DataFrame, used: list[str]) -> Signals:
    """A logistic regression, with a light ridge on the standardised weights."""
    inputs, sign = table[used].to_numpy(), 2 * table.usable.to_numpy() - 1
    scale = np.maximum(inputs.std(0), 0.01)

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, -sign * (inputs @ weights)).sum() + _RIDGE * np.square(weights * scale).sum()

    bounds = [_BOUNDS.get(name, (None, None)) for name in used]
    weights = dict(zip(used, minimize(loss, np.zeros(len(used)), bounds=bounds).x.round(2).tolist(), strict=True))
    return Signals(*(weights.get(name, 0.0) for name in Signals._fields))


def plot(table: pd.DataFrame, file: Path) -> None:
    bins = table.groupby(np.minimum(table.confidence // 0.1, 9))
    means, figure = bins[["confidence", "usable"]].mean(), Figure(figsize=(4.4, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.plot(means.confidence, means.usable, marker="o")
    for point, count in zip(means.to_numpy(), bins.size(), strict=True):
        axes.annotate(str(count), point, xytext=(5, -11), textcoords="offset points", fontsize=8)
    axes.set(xlabel="confidence", ylabel="share that is usable", title="Beside each point, its number of captions")
    figure.savefig(file, dpi=110)


@study_command(__doc__)
@click.option("--starter", default="vlm", show_default=True)
@click.option("--fit", is_flag=True, help="Print new weights, and judge by those. Use it with --split val.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="A file for the calibration plot.")
def main(data: Path, results: Path, split: str, starter: str, fit: bool, out: Path | None) -> None:
    table, weights = captions(Study(data, results, split), starter), PRETRAINED if starter == "vlm" else SMALL
    if fit:
        click.echo(weights := fitted(table, [name for name in Signals._fields if table[name].any()]))
    table["confidence"] = [Signals(*row).chance(weights) for row in table[list(Signals._fields)].to_numpy()]
    rows = [["lesson", "usable", "confidence", "its rank correlation", "entropy's", "CIDEr of the two halves"]]
    for lesson, part in table.groupby("lesson"):
        ranked, half = part.sort_values("confidence", ascending=False).cider.to_numpy(), len(part) // 2
        figures = part.usable.mean(), part.confidence.mean()
        correlations = (spearmanr(values, part.cider).statistic for values in (part.confidence, -part.entropy))
        halves = f"{ranked[:half].mean():.2f}, {ranked[half:].mean():.2f}"
        rows.append([str(lesson), *(f"{value:.2f}" for value in (*figures, *correlations)), halves])
    click.echo(markdown(rows))
    if out:
        plot(table, out)


if __name__ == "__main__":
    main()
