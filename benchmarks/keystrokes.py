"""In the page, with the vlm starter and images that it has never seen: from the last keystroke to the caption.

The bare decoder then writes the same captions, alone on the machine and with all its cores.
"""

import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from benchmarks.common import references
from benchmarks.page import report, running
from pyro_kacap import Captioner, read_captions
from pyro_kacap.evaluation import simulated_keywords

_FOLDER, _LOOKING, _BETWEEN_KEYS, _READING = 200, 1_000, 150, 1_500  # images, and three times in ms
_WRITTEN = "origin => origin.textContent.startsWith(`the model's`)"


def typed_in_page(address: str, keywords: dict[str, str], count: int) -> dict[str, float]:
    """By image. The first, which waits for the models to load, is left out."""
    seconds = {}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        origin = page.locator("#origin").element_handle()
        page.wait_for_function("origin => origin.textContent.includes('Tab')", arg=origin, timeout=0)
        for _ in range(count + 1):
            page.wait_for_timeout(_LOOKING)
            typed = keywords[name := page.locator("#name").inner_text()]
            page.keyboard.type(typed[:-1], delay=_BETWEEN_KEYS)
            started = time.perf_counter()
            page.keyboard.type(typed[-1])
            page.wait_for_function(_WRITTEN, arg=origin, polling=20)
            seconds[name] = time.perf_counter() - started
            page.wait_for_timeout(_READING)
            page.keyboard.press("Enter")
    return dict([*seconds.items()][1:])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "count", default=20, show_default=True)
def main(data: Path, count: int) -> None:
    truth, rng = references(read_captions(data).records, "train"), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KACAP_CACHE"] = str(Path(scratch, "cache"))
        (folder := Path(scratch, "images")).mkdir()
        keywords = {
            Path(shutil.copy(image, folder)).name: ", ".join(simulated_keywords(truth[image][0], 3, rng))
            for image in rng.sample(list(truth), _FOLDER)
        }
        with running(folder, Path(scratch, "workspace")) as (address, _):
            in_page = typed_in_page(address, keywords, count)
        model, bare = Captioner.starter("vlm"), []
        for name in in_page:
            model.preview(image := model.encode(folder / name), beam=1)
            started = time.perf_counter()
            model.preview(image, keywords[name], beam=4)
            bare.append(time.perf_counter() - started)
    report("In the page", list(in_page.values()))
    report("The bare decoder", bare)


if __name__ == "__main__":
    main()
