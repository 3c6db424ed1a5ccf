"""The default starter's time and memory, beside its peers. Run nothing else meanwhile."""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import click
import torch

from benchmarks.common import markdown
from benchmarks.simulation import Study
from benchmarks.speed import answers, captions, gallery, processes, update

_OF_NEW_IMAGES = "folder", "stages", "one-image", "folder-memory"  # these get an empty cache
_PARTS = *_OF_NEW_IMAGES, "keystroke", "answers", "update", "update-memory", "torchrun", "gallery"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", type=click.Choice(_PARTS), nargs=-1, required=True)
@click.option(
    "--llama",
    nargs=2,
    type=click.Path(exists=True, path_type=Path),
    metavar="SERVER FOLDER",
    help="llama-server, built for this CPU, and a folder with the backbone at 8 bits as model.gguf and mmproj.gguf.",
)
@click.option("--field", "fields", multiple=True, default=["fashion", "birds", "ucm", "paintings", "medpix"])
@click.option("--split", default="test", show_default=True)
def main(data: Path, parts: list[str], llama: tuple[Path, Path] | None, fields: list[str], split: str) -> None:
    for part in parts:
        with (
            tempfile.TemporaryDirectory() as name,
            patch.dict(os.environ, KACAP_CACHE=name) if part in (*_OF_NEW_IMAGES, "gallery") else nullcontext(),
        ):
            study = Study(data, (scratch := Path(name)) / "results", split)
            fresh = iter(study.truth("flickr8k", "train"))
            measures = {
                "folder": captions.folder(fresh, scratch, llama),
                "stages": captions.stages(fresh),
                "keystroke": captions.keystroke(study),
                "answers": answers.measure(study),
                "update": update.measure(study),
                "one-image": processes.one_image(fresh, scratch),
                "folder-memory": processes.folder_memory(fresh, scratch),
                "update-memory": processes.update_memory(study, fields, scratch),
                "torchrun": processes.torchrun(study, scratch),
                "gallery": gallery.measure(scratch),
            }
            click.echo(markdown([[part, f"on {torch.get_num_threads()} threads"], *measures[part]]))
