"""A model's captions with and without simulated keywords, and the state of its masks."""

import random
from pathlib import Path

import click
import pandas as pd
import torch

from benchmarks.common import caption_all, references, score
from pyro_kacap import Captioner, read_captions
from pyro_kacap.evaluation import contains_all, simulated_keywords


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="A model's folder. Default: the starter.")
@click.option("--split", default="test", show_default=True)
def main(data: Path, model: Path | None, split: str) -> None:
    captioner = Captioner.load(model) if model else Captioner.starter("mc3")
    truth = references(read_captions(data).records, split)
    images, truths, rng = list(truth), list(truth.values()), random.Random(0)
    in_order = [simulated_keywords(captions[0], 3, rng) for captions in truths]
    shuffled = [rng.sample(keywords, len(keywords)) for keywords in in_order]

    rows = {}
    for name, keywords in (
        ("none", [[] for _ in images]),
        ("three, in order", in_order),
        ("three, shuffled", shuffled),
    ):
        texts = [c.text for c in caption_all(captioner, images, keywords, keep_order=keywords is in_order)]
        rows[name] = score(texts, truths)
        if min(map(len, truths)) > 1:
            rows[name]["CIDEr, first reference left out"] = score(texts, [t[1:] for t in truths])["CIDEr"]
        if any(keywords):
            covered = [contains_all(text, words) for text, words in zip(texts, keywords, strict=True)]
            rows[name]["coverage"] = sum(covered) / len(covered)
    click.echo(pd.DataFrame(rows).T.round(3).to_string())

    for name, bank in captioner.guide.banks.items():
        undecided = int(torch.logical_and(bank.mask_logit.sigmoid() > 0.1, bank.mask_logit.sigmoid() < 0.9).sum())
        click.echo(f"{name}: {int(bank.active.sum())} of {len(bank.active)} active, {undecided} between 0.1 and 0.9")


if __name__ == "__main__":
    main()
