"""What the CPU's lower precision costs: the untaught starter's captions, image by image, against those in float32."""

import os
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from pycocoevalcap.cider.cider import Cider

from benchmarks.common import caption_all, markdown
from benchmarks.simulation import Study, study_command
from benchmarks.truth.measures import content
from pyro_kacap import Captioner
from pyro_kacap.text.tokens import is_word, token_keys

_AT_ONCE = 16  # a rerun resumes after each such run


def _written(model: Captioner, images: list[Path]) -> dict[str, Any]:
    return {"captions": [caption.text for caption in caption_all(model, images)]}


def _scores(captions: list[str], references: list[list[str]]) -> dict[str, np.ndarray]:
    def plain(texts: list[str]) -> list[str]:
        return [" ".join(filter(is_word, token_keys(text.lower()))) for text in texts]

    truths, written = dict(enumerate(map(plain, references))), {i: plain([text]) for i, text in enumerate(captions)}
    _, cider = Cider().compute_score(truths, written)
    right = [len({*content(text)} & {*content(" ".join(own))}) for text, own in zip(captions, references, strict=True)]
    return {"CIDEr": cider, "words right": np.array(right)}


@study_command(__doc__)
@click.option("--images", "count", default=400, show_default=True)
@click.option("--precision", "precisions", multiple=True, default=["float32", "int8"], help="The first is the measure.")
def main(data: Path, results: Path, split: str, count: int, precisions: list[str]) -> None:
    study, captions = Study(data, results, split), dict[str, list[str]]()
    images = [*(truth := study.some("flickr8k", count))]
    for name in precisions:
        with patch.dict(os.environ, KACAP_PRECISION=name):
            write = partial(_written, Captioner.starter())
        parts = (
            study.once({"precision": name, "from": start}, partial(write, images[start : start + _AT_ONCE]))
            for start in range(0, count, _AT_ONCE)
        )
        captions[name] = [text for part in parts for text in part["captions"]][:count]
    exact, table = _scores(captions[precisions[0]], [*truth.values()]), [["precision", "measure", "mean", "change"]]
    for name, texts in captions.items():
        for measure, values in _scores(texts, [*truth.values()]).items():
            changes = (values - exact[measure]) / exact[measure].mean()
            change = f"{changes.mean():+.1%}, with a standard error of {changes.std() / len(changes) ** 0.5:.1%}"
            table.append([name, measure, f"{values.mean():.3f}", change])
        table.append([name, "the same caption", f"{np.mean(np.array(texts) == captions[precisions[0]]):.0%}", ""])
    click.echo(markdown(table))
