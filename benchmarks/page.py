"""The page's server on loopback: the time from a keystroke to a caption, and load during an update."""

import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np

from benchmarks.common import references
from pyro_kacap import Workspace, read_captions
from pyro_kacap.evaluation import simulated_keywords

TAUGHT, CLIENTS, EACH, SECONDS = 150, 8, 10, 60

Call = Callable[..., Any]


@contextmanager
def running(folder: Path, workspace: Path) -> Iterator[tuple[str, int]]:
    """Its address, and its process id."""
    command = [sys.executable, "-m", "pyro_kacap", "serve", folder, "--workspace", workspace, "--port=0", "--no-open"]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr or () if line.startswith("Open ")).split()[1], server.pid
        finally:
            server.terminate()


@contextmanager
def serving(folder: Path, workspace: Path) -> Iterator[Call]:
    with running(folder, workspace) as (address, _), httpx.Client(timeout=120, trust_env=False) as client:
        origin, _, token = address.partition("?token=")
        client.headers["Authorization"] = f"Bearer {token}"

        def call(method: str, path: str, **body: Any) -> Any:
            response = client.request(method, f"{origin}api/{path}", json=None if method == "GET" else body)
            return response.raise_for_status().json()

        yield call


def wait_until(call: Call, condition: Callable[[dict], bool]) -> dict:
    while not condition(state := call("GET", "state")):
        time.sleep(0.5)
    return state


def timed(call: Call, *arguments: str, **body: Any) -> float:
    started = time.perf_counter()
    call(*arguments, **body)
    return time.perf_counter() - started


def report(label: str, seconds: list[float]) -> None:
    median, high = np.percentile(seconds, [50, 95]) * 1000
    click.echo(f"{label}: median {median:.0f} ms, 95th percentile {high:.0f} ms, of {len(seconds):,}")


def type_keywords(call: Call, image: dict, caption: str, rng: random.Random) -> list[float]:
    """As the page sends them: a request for each letter of three simulated keywords, and a full one at the pause."""
    path, typed = f"images/{image['id']}/caption", ", ".join(simulated_keywords(caption, 3, rng))
    call("POST", path)  # opening the image
    letters = [timed(call, "POST", path, keywords=typed[: end + 1], quick=True) for end in range(len(typed))]
    return [*letters, timed(call, "POST", path, keywords=typed)]


def teaching(data: Path, scratch: Path) -> None:
    truth, rng, folder = references(read_captions(data).records, "train"), random.Random(0), scratch / "images"
    folder.mkdir()
    chosen = rng.sample(list(truth), TAUGHT + CLIENTS * EACH)
    captions = {Path(shutil.copy(image, folder)).name: truth[image][0] for image in chosen}
    Workspace(scratch / "workspace").use("mc3")
    with serving(folder, scratch / "workspace") as call:
        wait_until(call, lambda state: state["captioned"] == state["images"])
        images = rng.sample(call("GET", "images?limit=500")["images"], len(chosen))

        def keystrokes(label: str) -> None:
            times = [type_keywords(call, image, captions[image["name"]], rng) for image in images[-30:]]
            report(f"A keystroke, {label}", [seconds for image in times for seconds in image[:-1]])
            report(f"The full answer at the pause, {label}", [image[-1] for image in times])

        def client(number: int) -> tuple[list[float], dict[str, str]]:
            times, said, stamps = [], {}, dict[str, str]()
            for turn, image in enumerate(itertools.cycle(images[TAUGHT + number :: CLIENTS])):
                if time.monotonic() > deadline:
                    break
                name, path = image["name"], f"images/{image['id']}"
                times.append(timed(call, "POST", f"{path}/caption", keywords=captions[name].split()[-2], quick=True))
                said[name] = f"{captions[name]} {turn}"
                stamps[name] = call("PUT", f"{path}/feedback", caption=said[name], stamp=stamps.get(name))["feedback"][
                    "stamp"
                ]
            return times, said

        keystrokes("with the starter")
        for image in images[:TAUGHT]:
            call("PUT", f"images/{image['id']}/feedback", caption=captions[image["name"]], stamp=None)
        call("POST", "learn")
        wait_until(call, lambda state: state["task"]["stage"] == "Learning" or state["task"]["state"] != "running")
        deadline = time.monotonic() + SECONDS
        with ThreadPoolExecutor(CLIENTS) as pool:
            outcomes = list(pool.map(client, range(CLIENTS)))  # any error ends the benchmark
        click.echo(f"After the minute, the update was {call('GET', 'state')['task']['state']}.")
        click.echo(wait_until(call, lambda state: state["task"]["state"] != "running")["task"]["message"])
        stored = {Path(item.image).name: item.caption for item in Workspace(scratch / "workspace").feedback()}
        lost = sum(stored.get(name) != text for _, said in outcomes for name, text in said.items())
        report(
            f"{CLIENTS} clients, each caption followed by feedback; {lost} lost", [t for ts, _ in outcomes for t in ts]
        )
        wait_until(call, lambda state: state["captioned"] == state["images"])
        keystrokes("after the update")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        teaching(data, Path(scratch))


if __name__ == "__main__":
    main()
