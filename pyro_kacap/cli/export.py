"""``kacap export``."""

from pathlib import Path
from typing import Any

import click

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import note, result, wants_progress


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.PATH)
@click.option(
    "--format",
    type=click.Choice(["txt", "csv", "hf", "coco"]),
    help="A .txt for each image, CSV, Hugging Face metadata.jsonl or COCO JSON.  [default: by --out, else txt]",
)
@click.option("--out", type=options.PATH, help="The file or folder to write.  [default: beside the images]")
@click.option("--reviewed", is_flag=True, help="Only captions that a person wrote or accepted.")
@click.option("--overwrite", is_flag=True, help="Ignore and replace files that kacap did not write.")
@options.style_options
@options.device_option
@options.workspace_option
def export(paths: tuple[Path, ...], **choices: Any) -> None:
    """Write out the captions of files or folders.

    A person's caption wins over the model's. Images with neither are captioned now. With no PATH, every image that
    was taught, or captioned in a batch, is exported.
    """
    report = options.open_workspace().export(paths or None, progress=wants_progress(), **choices)
    written, *notes = report.messages
    result(written)
    for line in notes:
        note(line)
    if report.failures:
        click.get_current_context().exit(1)
