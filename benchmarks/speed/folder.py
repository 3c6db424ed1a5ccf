"""Images that are in no cache: a folder beside the stock encoder, and whole processes."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.speed.clock import Rows, in_turns, operations, stage
from pyro_kacap import Workspace
from pyro_kacap.data import load_image
from pyro_kacap.encoders import towers
from pyro_kacap.encoders.encoders import Encoders

ROUNDS, EACH, STOCK_BATCH = 3, 64, 8
_KACAP = (sys.executable, "-m", "pyro_kacap")


def measure(images: Sequence[Path]) -> Rows:
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, KACAP_CACHE=name):
        yield from _folders(images[: ROUNDS * EACH], Path(name))
        yield from _processes(images[ROUNDS * EACH :], Path(name))


@torch.inference_mode()
def _folders(images: Sequence[Path], scratch: Path) -> Rows:
    for number, image in enumerate(images):
        (scratch / str(number % ROUNDS)).mkdir(exist_ok=True)
        shutil.copy(image, scratch / str(number % ROUNDS))
    encoders, cpu = Encoders.named(None, torch.device("cpu")), torch.device("cpu")
    ours, stock = encoders._image_tower, towers.siglip_image_tower(encoders.images.folder(), cpu, "float32")
    pixels = torch.stack([stock.prepare(load_image(image)) for image in images[:STOCK_BATCH]])
    workspace, folders = Workspace(scratch / "workspace"), (scratch / str(number) for number in range(ROUNDS))
    workspace.use("mc3")

    alone, whole = in_turns(
        ROUNDS,
        lambda: [stock.encode(pixels) for _ in range(EACH // STOCK_BATCH // 2)],
        lambda: list(workspace.caption([next(folders)], uncertainty=False)),
    )
    alone, whole = alone / (EACH // 2), whole / EACH
    yield [
        f"a new folder in {encoders.precision}, against the stock float32 encoder alone",
        f"{alone / whole:.2f}× as fast ({whole * 1000:.0f} ms an image against {alone * 1000:.0f})",
    ]
    encoded = in_turns(5, partial(ours.encode, pixels[:2]))[0]
    yield ["the encoder, each image", stage(encoded, operations(partial(stock.encode, pixels[:2])), 2)]

    large = scratch / "large.jpg"
    Image.open(images[0]).resize((4000, 3000)).save(large, quality=90)
    small, reduced, full = in_turns(
        5, *(partial(encoders._prepared, path) for path in (images[0], large)), lambda: stock.prepare(Image.open(large))
    )
    yield ["decoding one of these images", f"{small * 1000:.1f} ms"]
    yield ["decoding a 12-megapixel JPEG", f"{reduced * 1000:.0f} ms, against {full * 1000:.0f} at full size"]


def _processes(images: Sequence[Path], scratch: Path) -> Rows:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    fresh, encoder = iter(images), Encoders.named(None, torch.device("cpu")).images.folder()
    caption = partial(run, *_KACAP, "caption", "--workspace", scratch / "workspace")
    stock, new, cached = in_turns(
        3,
        partial(run, sys.executable, Path(__file__).with_name("stock.py"), encoder, images[0]),
        lambda: caption(next(fresh)),
        partial(caption, images[0]),
    )
    yield ["`kacap caption` on a new image, against a bare script", f"{new / stock:.2f}× the time ({new:.1f} s)"]
    yield ["start-up: the same on a cached image", f"{cached:.1f} s"]
    yield ["`kacap --help`", f"{in_turns(9, partial(run, *_KACAP, '--help'))[0]:.2f} s"]
