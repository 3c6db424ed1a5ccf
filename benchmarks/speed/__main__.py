"""Each stage's time, and kacap against its peers. DATA is Flickr8k's folder. Run nothing else meanwhile."""

from pathlib import Path

import click
import torch

from benchmarks.common import markdown, references
from benchmarks.speed import decoder, folder, scale, training
from benchmarks.speed.clock import multiply_rate
from pyro_kacap import read_captions

PARTS = ("decoder", "folder", "training", "scale")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--peer", type=click.Path(exists=True), help="A Python that has torch and transformers 4.48.3.")
@click.option("--only", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
def main(data: Path, peer: str, parts: tuple[str, ...]) -> None:
    if "decoder" in parts and not peer:
        raise click.UsageError("The decoder is timed beside its peer; give --peer.")
    records = read_captions(data).records
    truth = references(records, "val")
    measures = {
        "decoder": lambda: decoder.measure(truth, peer),
        "folder": lambda: folder.measure(list(truth)),
        "training": lambda: training.measure(truth),
        "scale": lambda: scale.measure([record.caption or "" for record in records]),
    }
    for part in parts:
        rate = f"{multiply_rate() / 1e9:.0f} GFLOP/s in float32, on {torch.get_num_threads()} threads"
        click.echo(markdown([[part, "measured"], ["a matrix product", rate], *measures[part]()]))


main()
