"""An insertion model at each beam, beside the starter's MC³: scores with no keywords, stages, and one image's time."""

from functools import partial
from pathlib import Path
from statistics import fmean, median

import click

from benchmarks.common import load_posterior, markdown, references, score
from benchmarks.speed.clock import seconds
from pyro_kacap import read_captions
from pyro_kacap.decoding import Request

TIMED = 150


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--split", default="test", show_default=True)
def main(data: Path, model: Path, split: str) -> None:
    mc3, insertion = load_posterior(), load_posterior(model)
    truth, encoders = references(read_captions(data).records, split), mc3.decoder.encoders
    requests = list(map(Request, encoders.features(list(truth)).complete()[range(len(truth))]))
    systems = {
        (name, beam or "adaptive"): partial(posterior.complete, beam=beam)
        for name, posterior, beams in (("MC³", mc3, (4, 1)), ("insertion", insertion, (1, 3, 5, None)))
        for beam in beams
    }
    # The systems take turns on each image, so that a busy spell of the machine falls on all alike.
    turns = [[seconds(partial(write, [request])) for write in systems.values()] for request in requests[:TIMED]]
    times = [median(column) for column in zip(*turns, strict=True)]

    rows = [["decoder", "beam", "BLEU-4", "ROUGE-L", "CIDEr", "stages", "ms", "against MC³ at 4", "against greedy MC³"]]
    for (system, write), time in zip(systems.items(), times, strict=True):
        captions = [best for best, *_ in write(requests)]
        scores = (f"{value:.3f}" for value in score([c.text for c in captions], list(truth.values())).values())
        stages = f"{fmean(max(caption.word_stages) for caption in captions):.1f}"
        rows.append(
            [*map(str, system), *scores, stages, f"{time * 1000:.1f}", *(f"{t / time:.2f}×" for t in times[:2])]
        )
    click.echo(markdown(rows))
