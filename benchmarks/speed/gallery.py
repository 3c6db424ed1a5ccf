"""A gallery of 50,000 images in one folder, in Chromium: opening, searching, noticing a file, and lying idle.

Encoding so many would take days. So the images are tiny, and what an earlier run would have left of each, its kept
caption and SigLIP's vector, is made up.
"""

import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.speed.clock import Rows, seconds
from pyro_kacap import Caption, Workspace, pictures
from pyro_kacap.workspace.captioning.batches import BatchCaptioner
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.kept_captions import Job

_WORDS, _IDLE_SECONDS, _ROUNDS = ("dog", "ball", "snow", "beach", "child", "grass", "boat", "heron"), 50, 5


def draw(file: Path, number: int) -> None:
    Image.new("RGB", (16, 16), tuple(number.to_bytes(3))).save(file)


def prepare(folder: Path, workspace: Workspace, count: int) -> None:
    folder.mkdir(parents=True)
    files, rng, store = [folder / f"{number}.png" for number in range(count)], random.Random(0), workspace._store
    for number, file in enumerate(files):
        draw(file, number)
    version, encoders = workspace.use("mc3"), workspace.load()._encoders
    texts = (f"A {rng.choice(_WORDS)} and a {rng.choice(_WORDS)}." for _ in files)
    captions = {
        Job(f, identify(store, f)): Caption(t, (), (), (), False, confidence=0.7)
        for f, t in zip(files, texts, strict=True)
    }
    BatchCaptioner(store, version, "cpu")._save(captions, [])
    vectors = torch.nn.functional.normalize(torch.randn(count, encoders.meaning_width))
    pictures.cache_of(encoders).add([str(pictures.stamp(file)) for file in files], vectors.numpy())


@contextmanager
def running(folder: Path, workspace: Path) -> Iterator[tuple[str, int]]:
    """The server's address, and its process id."""
    command = [sys.executable, "-m", "pyro_kacap", "serve", folder, "--workspace", workspace, "--port=0", "--no-open"]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr or () if line.startswith("Open ")).split()[1], server.pid
        finally:
            server.terminate()


def measure(scratch: Path, count: int = 50_000) -> Rows:
    folder, workspace, rows = scratch / "images", Workspace(scratch / "workspace"), list[list[str]]()
    prepare(folder, workspace, count)
    began = time.perf_counter()
    with running(folder, workspace.folder) as (address, pid), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def until(selector: str, text: str) -> None:
            page.wait_for_function(
                "([s, text]) => document.querySelector(s)?.innerText.includes(text)",
                arg=[selector, text],
                timeout=0,
                polling=20,
            )

        def timed(label: str, step: Callable[[int], object]) -> None:
            times = [seconds(partial(step, turn)) for turn in range(_ROUNDS)]
            rows.append([label, f"{median(times):.1f} s, and at most {max(times):.1f} s"])

        def search(text: str) -> None:
            with page.expect_response(lambda response: f"search={text}&" in response.url) as answer:
                page.locator("#search").fill(text)
            until("#cards label", answer.value.json()["images"][0]["name"])

        def reopen(_: int) -> None:
            page.reload()
            until("#range", "1–48")

        def add(turn: int) -> None:
            draw(folder / f"!new{turn}.png", count + turn)
            until("#cards", f"!new{turn}.png")

        page.goto(f"{address}#gallery")
        until("#range", "1–48")
        rows.append(["from the command to the first page", f"{time.perf_counter() - began:.0f} s"])
        until("#counts", "images ·")
        rows.append(["and until every file is read again", f"{time.perf_counter() - began:.0f} s"])
        time.sleep(_IDLE_SECONDS / 4)  # it still loads what a search in the pictures needs
        server = psutil.Process(pid)
        rows.append(["idle: the server's share of a core", f"{server.cpu_percent(_IDLE_SECONDS):.0f}%"])
        timed("opening the gallery", reopen)
        timed("showing a new file", add)
        until("#counts", "images ·")
        timed("a search in the texts", lambda turn: search(_WORDS[turn]))
        page.locator("#search-in").select_option("pictures")
        timed("a search in the pictures", lambda turn: search(_WORDS[-1 - turn] + "s"))
    yield from rows
