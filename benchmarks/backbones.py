"""Bare backbones side by side: how often their choice of a content word is true, and what they write.

Each has its own way with words, which a starter replaces. So the first measure gives all of them the same wording: a
person's caption up to a content word. The second makes them begin with "A", and stop within 13 words.
"""

import time
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import torch

from benchmarks.common import markdown
from benchmarks.simulation import Study, study_command
from benchmarks.truth.measures import words_right
from pyro_kacap import FitSettings
from pyro_kacap.decoding import Example, Posterior, Request
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.decoding.vlm.worth import opens_content_word
from pyro_kacap.encoders.sources import REVISIONS
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import initial_pair
from pyro_kacap.models import Tempering
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import token_keys, tokenize

_REFERENCES = 3  # of each image


def bare(name: str) -> Posterior:
    encoders, router = VlmDecoder.encoders_named(name, torch.device("cpu")), Router.without_images(1, 1)
    network = VlmDecoder.new_network([], router, encoders, VlmDecoder.recipe.settings(FitSettings()), None, False)
    return Posterior(VlmDecoder(*initial_pair(network, Tempering()), encoders).bare(), router, 30, True, closed=True)


@torch.no_grad()
def true_choices(decoder: Any, features: Any, references: list[str]) -> list[bool]:
    """At each content word of a reference but its first word: whether any reference has the backbone's choice."""
    model = decoder.encoders.language_model
    examples = [Example(features, tokenize(f"{t[0].upper()}{t[1:].rstrip(' .')}.")) for t in references[:_REFERENCES]]
    batcher, content = decoder.batcher(examples, unaided=1.0), opens_content_word(model)
    captions = [batcher._written(example, ()) for example in examples]
    batch = batcher._laid_out(examples, captions, len(examples), 0)
    logits = decoder.network.predict(batch, decoder.mean(0))["caption"][:, : len(content)]
    said = {model.encode(f" {key}")[0] for text in references for key in token_keys(text) if is_content_word(key)}
    steps = zip(
        logits.masked_fill(~content, NEVER).argmax(1),
        batch.actions,
        (p for c in captions for p in c.opened),
        strict=True,
    )
    return [int(choice) in said for choice, action, place in steps if place and content[action]]


def measured(study: Study, name: str, data: str, count: int) -> dict[str, Any]:
    posterior, truth = bare(name), study.some(data, count)
    features, style = posterior.decoder.encoders.features(list(truth)).complete(), Style(prefix="A", max_words=13)
    choices = [
        c for i, own in enumerate(truth.values()) for c in true_choices(posterior.decoder, features.on_disk(i), own)
    ]
    started = time.process_time()
    found = posterior.complete([Request(image, style=style) for image in features[range(len(truth))]], beam=2)
    captions, seconds = [best.text for best, *_ in found], (time.process_time() - started) / len(truth)
    return {"true": fmean(choices), "choices": len(choices), "seconds": seconds, "captions": captions} | words_right(
        captions, [*truth.values()]
    )


@study_command(__doc__)
@click.argument("names", nargs=-1, required=True)
@click.option("--backbone", "backbones", multiple=True, default=[name for name in REVISIONS if "SmolVLM" in name])
@click.option("--images", "count", default=24, show_default=True)
def main(data: Path, results: Path, split: str, names: list[str], backbones: list[str], count: int) -> None:
    study, table = (
        Study(data, results, split),
        [["backbone", "images", "true choices", "of", "words", "right", "seconds"]],
    )
    for backbone in backbones:
        for name in names:
            row = study.once(
                {"backbone": backbone, "data": name, "images": count}, partial(measured, study, backbone, name, count)
            )
            figures = (f"{row[key]:.2f}" for key in ("words", "right", "seconds"))
            table.append([backbone, name, f"{row['true']:.0%}", row["choices"], *figures])
    click.echo(markdown(table))


if __name__ == "__main__":
    main()
