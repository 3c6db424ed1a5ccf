"""The peak memory of ``kacap caption``, on a folder of images from under IMAGES and on one of ten times as many."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from pyro_kacap import Workspace
from pyro_kacap.data import find_images


def peak_bytes(images: list[Path], starter: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "images")
        folder.mkdir()
        for number, image in enumerate(images):
            (folder / f"{number}{image.suffix}").symlink_to(image.resolve())
        Workspace(f"{scratch}/workspace").use(starter)
        command = [sys.executable, "-m", "pyro_kacap", "caption", str(folder), "--workspace", f"{scratch}/workspace"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            captions = sum(1 for _ in process.stdout)
            _, status, usage = os.wait4(process.pid, 0)
        if status or captions != len(images):
            raise click.ClickException(f"kacap wrote {captions} captions for {len(images)} images.")
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@click.command(help=__doc__)
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--starter", default="mc3", show_default=True)
@click.option("--size", default=800, show_default=True, help="Of the smaller folder.")
def main(images: Path, starter: str, size: int) -> None:
    found = list(find_images([images]))
    if len(found) < 10 * size:
        raise click.ClickException(f"{images} holds {len(found):,} images, and {10 * size:,} are needed.")
    random.Random(0).shuffle(found)
    for count in (size, 10 * size):
        click.echo(f"{count:,} images: {peak_bytes(found[:count], starter) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
