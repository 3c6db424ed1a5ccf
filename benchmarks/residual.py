"""Eq. 9's multiplicative residual against the ordinary one, on a half-width model for one epoch."""

from pathlib import Path

import click

from pyro_kacap import Captioner, FitSettings, read_captions


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    records = read_captions(data).records
    for multiplicative in (False, True):
        settings = FitSettings(epochs=1, width=128, units=256, multiplicative_residual=multiplicative)
        loss = Captioner.fit(records, settings=settings).training["epochs"][-1]["validation_loss"]
        click.echo(f"{'multiplicative' if multiplicative else 'ordinary'}: validation loss {loss:.3f}")


if __name__ == "__main__":
    main()
