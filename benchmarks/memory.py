"""The small starter's peak memory in ``kacap caption``, on folders of 800 and 8,000 images from under IMAGES."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from pyro_kacap import Workspace
from pyro_kacap.data import find_images

SIZES = (800, 8_000)


def peak_bytes(images: list[Path]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "images")
        folder.mkdir()
        for number, image in enumerate(images):
            (folder / f"{number}{image.suffix}").symlink_to(image.resolve())
        Workspace(f"{scratch}/workspace").use("mc3")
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
def main(images: Path) -> None:
    found = list(find_images([images]))
    if len(found) < max(SIZES):
        raise click.ClickException(f"{images} holds {len(found):,} images, and {max(SIZES):,} are needed.")
    random.Random(0).shuffle(found)
    for size in SIZES:
        click.echo(f"{size:,} images: {peak_bytes(found[:size]) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
