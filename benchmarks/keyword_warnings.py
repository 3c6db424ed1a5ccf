"""How often a keyword draws a warning, and an image is called unfamiliar. Keywords are simulated."""

import random
import string
from pathlib import Path
from statistics import fmean

import click

from benchmarks.common import markdown
from benchmarks.simulation import Study
from pyro_kacap.decoding import Posterior, Request
from pyro_kacap.evaluation import simulated_keywords
from pyro_kacap.learning import storage
from pyro_kacap.learning.update.methods import update
from pyro_kacap.text.tokens import token_key, token_keys

KINDS = ("right keywords", "another image's", "an everyday photo's", "right, with one typing slip")


def mistyped(word: str, rng: random.Random) -> str:
    i, letter = rng.randrange(1, len(word) - 1), rng.choice(string.ascii_lowercase)
    left, this, after, right = word[:i], word[i], word[i + 1], word[i + 2 :]
    return left + rng.choice([after + this, after, letter + after, letter + this + after]) + right


def rates(study: Study, posterior: Posterior, name: str) -> list[float]:
    truth, rng = study.truth(name), random.Random(0)
    pools = [list(truth.values()), list(study.truth("flickr8k").values())]
    images = list(truth)[:300]
    features, unfamiliar = study.encoders.features(images).complete(), []
    warned: list[list[bool]] = [[] for _ in KINDS]
    for i, image in enumerate(images):
        said = {key for text in truth[image] for key in token_keys(text)}
        right = simulated_keywords(rng.choice(truth[image]), 4, rng)
        wrong = [simulated_keywords(rng.choice(rng.choice(pool)), 4, rng) for pool in pools]
        slips = [mistyped(word, rng) for word in right if len(word) > 3]
        others = [[word for word in words if token_key(word) not in said] for words in (*wrong, slips)]
        familiar = posterior.router.is_familiar(features[[i]][0])
        unfamiliar.append(not familiar)
        for tally, words in zip(warned, (right, *others), strict=True):
            warnings = posterior.warnings(Request(features[[i]][0], tuple(words)), familiar)
            tally += [any(warning.startswith(f'"{word}"') for warning in warnings) for word in words]
    return [fmean(unfamiliar), *map(fmean, warned)]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="test", show_default=True)
def main(data: Path, split: str) -> None:
    study, rows = Study(data, Path(), split), [["images", "model", "called unfamiliar", *KINDS]]
    for name in ("flickr8k", "ucm", "medpix"):
        models = {"starter": study.starter}
        if name != "flickr8k":
            taught, _ = update(study.starter, study.feedback(name, "captions", 150, 0))
            models["after 150 captions"] = storage.as_stored(taught)
        rows += [
            [name, label, *(f"{rate:.1%}" for rate in rates(study, model, name))] for label, model in models.items()
        ]
    click.echo(markdown(rows))


if __name__ == "__main__":
    main()
