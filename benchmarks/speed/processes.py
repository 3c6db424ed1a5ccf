"""Whole commands: their time and memory, and several of them under torchrun."""

import csv
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import click
import psutil

from benchmarks.simulation import Study
from benchmarks.speed import peers
from benchmarks.speed.clock import Rows, in_turns
from pyro_kacap import Workspace
from pyro_kacap.encoders.sources import REVISIONS
from pyro_kacap.workspace.storage.kept_captions import CHUNK, known_files

_TAUGHT = 150
_FOLDERS = 12, CHUNK + 4, 10 * (CHUNK + 4)  # the first chunk is encoded before the language model is loaded
_TORCHRUN = "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "-m"


def one_image(fresh: Iterator[Path], scratch: Path) -> Rows:
    ours, theirs, helping = in_turns(
        3,
        lambda: _run("pyro_kacap", "caption", "--workspace", scratch / "workspace", next(fresh)),
        lambda: _run(Path(peers.__file__), REVISIONS[peers.BACKBONE], next(fresh), 12),
        partial(_run, "pyro_kacap", "--help"),
    )
    yield ["one new image", f"{ours:.1f} s, against {theirs:.1f} for a minimal script"]
    yield ["`kacap --help`", f"{helping:.2f} s"]


def folder_memory(fresh: Iterator[Path], scratch: Path) -> Rows:
    for count in _FOLDERS:
        _, peak = _run("pyro_kacap", "caption", "--workspace", scratch / "workspace", *islice(fresh, count))
        yield [f"{count} new images", f"{peak / 1e9:.2f} GB"]


def update_memory(study: Study, names: list[str], scratch: Path) -> Rows:
    for name in names:
        with (table := scratch / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            rows = (
                (Path(str(item.image)).resolve(), item.caption) for item in study.feedback(name, "captions", _TAUGHT, 0)
            )
            csv.writer(file).writerows([("image", "caption"), *rows])
        _, peak = _run("pyro_kacap", "update", table, "--force", "--workspace", scratch / name)
        yield [f"`kacap update` on {_TAUGHT} captions: {name}", f"{peak / 1e9:.2f} GB"]


def torchrun(study: Study, scratch: Path) -> Rows:
    """A worker is killed once the first turn's captions are kept. Each has one thread, and rounding depends on that."""
    images = [*study.some("flickr8k", 2 * CHUNK + 4)]
    command = "pyro_kacap", "caption", *images, "--workspace"
    shared = *command, scratch / "two"
    with subprocess.Popen(_python(*_TORCHRUN, *shared), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not (kept := known_files(Workspace(scratch / "two")._store)):
            time.sleep(0.2)
        psutil.Process(run.pid).children()[-1].kill()
    yield ["killed", f"after {len(kept)} captions, with exit {run.returncode}"]
    together = _run(*_TORCHRUN, *shared)[0].splitlines()
    for threads in "12":
        with patch.dict(os.environ, OMP_NUM_THREADS=threads):
            alone = _run(*command, scratch / threads)[0].splitlines()
        same = sum(first == second for first, second in zip(alone, together, strict=True))
        yield [f"against one process with OMP_NUM_THREADS={threads}", f"{same} of {len(alone)} are the same"]


def _python(program: object, *arguments: object) -> list[str]:
    """A module, or a script: as a module, the peer would import this package and so kacap."""
    return [sys.executable, *["-m"] * isinstance(program, str), *map(str, (program, *arguments))]


def _run(*module: object) -> tuple[str, int]:
    """Its output, and its peak memory in bytes."""
    with subprocess.Popen(_python(*module), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"`{' '.join(map(str, module[:2]))}` failed.")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
