"""A model's untaught captions of one data set, unaided and with three simulated keywords, shuffled.

RESULTS is a JSON Lines file of captions; a rerun resumes it.
"""

import random
from functools import partial
from pathlib import Path
from statistics import fmean

import click

from benchmarks.common import caption_all, markdown, score
from benchmarks.simulation import Study, study_command
from pyro_kacap import Captioner
from pyro_kacap.evaluation import contains_all, simulated_keywords
from pyro_kacap.settings import STARTERS

CHUNK = 32
WAYS = ("unaided", "keywords")


def _write(captioner: Captioner, way: str, images: list[Path], keywords: list[list[str]]) -> dict[str, list[str]]:
    return {"captions": [c.text for c in caption_all(captioner, images, keywords if way == "keywords" else ())]}


@study_command(__doc__)
@click.argument("name")
@click.option("--model", default="vlm", show_default=True, help="A starter's name, or a model's folder.")
@click.option("--images", "count", default=1_000, show_default=True, help="At most so many, chosen at random.")
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=WAYS, show_default=True)
def main(data: Path, results: Path, split: str, name: str, model: str, count: int, ways: tuple[str, ...]) -> None:
    study, captioner = Study(data, results, split), Captioner.load(STARTERS.get(model, model))
    truth, rng = study.truth(name), random.Random(0)
    images = random.Random(0).sample(list(truth), min(count, len(truth)))
    keywords = [rng.sample(words, len(words)) for words in (simulated_keywords(truth[i][0], 3, rng) for i in images)]
    written: dict[str, list[str]] = {way: [] for way in ways}
    for start in range(0, len(images), CHUNK):
        part = images[start : start + CHUNK], keywords[start : start + CHUNK]
        for way in ways:  # in turn, so that they share each image's prefix
            key = {"data": name, "model": model, "way": way, "from": start, "images": len(part[0]), "split": split}
            written[way] += study.once(key, partial(_write, captioner, way, *part))["captions"]

    table = [["", "BLEU-4", "ROUGE-L", "CIDEr", "words", "every keyword", "stops on a keyword"]]
    for way, texts in written.items():
        pairs = list(zip(texts, keywords, strict=True))
        shares = fmean(contains_all(*pair) for pair in pairs), fmean(t.rstrip(".").endswith(tuple(k)) for t, k in pairs)
        scores = (f"{value:.3f}" for value in score(texts, [truth[image] for image in images]).values())
        words = f"{fmean(len(text.split()) for text in texts):.1f}"
        table.append([way, *scores, words, *(f"{share:.0%}" if way != "unaided" else "" for share in shares)])
    click.echo(markdown(table))
