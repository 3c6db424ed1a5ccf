"""``kacap analyze``."""

from pathlib import Path

import click

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import note, result, wants_progress

_out_option = click.option("--out", type=options.PATH, default="analysis", metavar="DIR", help="Where to write.")


@click.group()
@options.workspace_option
def analyze() -> None:
    """Write tables and figures about the model and the method."""


@analyze.command()
@_out_option
@options.version_option
@options.workspace_option
def masks(out: Path, version: int | None) -> None:
    """Active units by layer, over training and across versions, and the masks against their prior."""
    for file in options.open_workspace().analyze_masks(out, version):
        result(file)


@analyze.command()
@click.argument("data", type=options.PATH, required=False)
@_out_option
@options.images_option
@options.caption_column_option
@options.seed_option
@options.workspace_option
def bic(data: Path | None, out: Path, images: Path | None, caption_column: str | None, seed: int) -> None:
    """Test the paper's Theorem 1, that the ELBO acts as a BIC.

    The test runs on a layer whose evidence is known exactly. With DATA, a caption file or a folder, it also runs on a
    small captioner.
    """
    from pyro_kacap import analysis
    from pyro_kacap.workspace.importing import read_training_data

    records = read_training_data(data, images=images, caption_column=caption_column) if data else ()
    out.mkdir(parents=True, exist_ok=True)  # a bad folder fails now, and not after minutes
    study = analysis.study_bic(records, seed=seed, progress=wants_progress())
    for line in study.verdict().splitlines():
        result(line)
    note(f"Wrote {', '.join(file.name for file in study.save(out))} in {out}.")
