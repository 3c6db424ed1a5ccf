"""How well support and confidence tell false words and captions from true ones.

Each PART is swaps, shop, own, experts, search or time; or fit, which prints new weights and is meant for --split val.
RESULTS is a JSON Lines file of the words' evidence, so a rerun resumes, and judges by today's weights.
"""

from pathlib import Path

import click

from benchmarks.common import markdown
from benchmarks.simulation import Study, study_command
from benchmarks.speed.clock import in_turns
from benchmarks.truth.support import figures, fit, search
from benchmarks.truth.support.words import Words
from pyro_kacap.decoding.vlm.prefix import shared_prefixes

_SWAPPED, _TITLES, _RATED, _TIMED = {"flickr8k": 100, "birds": 50, "paintings": 100}, 100, 60, 16


def timed(words: Words) -> figures.Rows:
    """From cached features, but with nothing else kept of an image. A new image takes longer, and its support not."""
    images, captioner = [*words.study.some("flickr8k", _TIMED)], words.captioner
    requests = [captioner._request((image, None), None) for image in images]

    def caption(quick: bool) -> None:
        shared_prefixes(captioner._encoders.language_model)._kept.clear()
        captioner._posterior.caption(requests, uncertainty=False, quick=quick)

    def encode() -> None:
        list(captioner._encoders._encode({str(image): image for image in images}, False))

    without, judged, encoding = in_turns(2, lambda: caption(True), lambda: caption(False), encode)
    yield [
        "seconds an image: encoding, search, support",
        ", ".join(f"{t / _TIMED:.2f}" for t in (encoding, without, judged - without)),
    ]
    yield [
        "support adds, to a new image and to a cached one",
        f"{(judged - without) / (without + encoding):.0%}, {judged / without - 1:.0%}",
    ]


@study_command(__doc__)
@click.argument(
    "parts", nargs=-1, required=True, type=click.Choice(["fit", "swaps", "shop", "own", "experts", "search", "time"])
)
@click.option("--starter", default="vlm", show_default=True)
def main(data: Path, results: Path, split: str, parts: list[str], starter: str) -> None:
    study, table = Study(data, results, split), [["data", "measure", "figure"]]
    photos = Words(study, starter, "flickr8k")
    measures = {
        "swaps": {name: figures.swapped(Words(study, starter, name), count) for name, count in _SWAPPED.items()},
        "shop": {"fashion, taught": figures.shop(Words(study, starter, "fashion", 150), _TITLES)},
        "own": {"its own captions": figures.labelled(photos, starter)},
        "experts": {"flickr8k": figures.rated(photos, _RATED)},
        "search": {"flickr8k": search.found(study, photos.captioner)},
        "time": {"flickr8k": timed(photos), "copies": search.timed(photos.captioner)},
    }
    if "fit" in parts:
        click.echo(fit.weights(study, starter))
    table += [[name, *row] for part in parts for name, rows in measures.get(part, {}).items() for row in rows]
    click.echo(markdown(table))
