"""A new folder, each of its stages, and a keystroke's caption, beside the peers."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.common import caption_all
from benchmarks.simulation import Study
from benchmarks.speed import peers
from benchmarks.speed.clock import Rows, against, in_turns, seconds
from pyro_kacap import Captioner, Workspace, on_words
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.beam import DEFAULT_BEAM
from pyro_kacap.decoding.vlm.prefix import Prefixes
from pyro_kacap.encoders import int8, towers
from pyro_kacap.encoders.devices import uses_bfloat16
from pyro_kacap.encoders.sources import REVISIONS
from pyro_kacap.models.vlm import VlmNetwork
from pyro_kacap.text.english import content_words

_ROUNDS, _FOLDER, _TYPED = 3, 8, 8
_PRECISIONS = [torch.float32, *[torch.bfloat16] * uses_bfloat16(torch.device("cpu"))]
stock = cache(partial(peers.Stock, revision=REVISIONS[peers.BACKBONE]))


def folder(fresh: Iterator[Path], scratch: Path, llama: tuple[Path, Path] | None) -> Rows:
    """The models are loaded beforehand, and stay so."""
    with patch.dict(os.environ, KACAP_PRECISION="float32"):
        exact = Captioner.starter()
    caption_all(exact, [next(fresh)])
    workspace, held, images = Workspace(scratch / "workspace"), Captioner.starter(), [*islice(fresh, _FOLDER)]
    length = round(fmean(_tokens(held, caption.text) for caption in caption_all(held, images)))

    def generate(dtype: torch.dtype, batch: int) -> list[str]:
        return stock(dtype).write(stock(dtype).inputs(images[:batch]), length)

    works: dict[str, tuple[int, Callable[[], object]]] = {
        "kacap": (_FOLDER, lambda: list(workspace.caption([*islice(fresh, _FOLDER)], uncertainty=False))),
        "kacap in float32": (4, lambda: caption_all(exact, [*islice(fresh, 4)])),
    }
    for dtype in _PRECISIONS:
        generate(dtype, 1)
        works |= {f"generate, {dtype}, batches of {n}": (n, partial(generate, dtype, n)) for n in (1, _FOLDER)}
    with ExitStack() as stack:
        if llama:
            write = stack.enter_context(peers.llama_server(*llama))
            works["llama.cpp"] = 4, lambda: write([*islice(fresh, 4)], length)
        times = in_turns(_ROUNDS, *(work for _, work in works.values()))
    for (name, (count, _)), taken in zip(works.items(), times, strict=True):
        yield [f"each image, {length} tokens: {name}", against(taken / count, times[0] / _FOLDER)]


@torch.inference_mode()
def stages(fresh: Iterator[Path]) -> Rows:
    """The operations are those of the linear layers and of the towers' attention, counted from their shapes."""
    captioner, images = Captioner.starter(), [*islice(fresh, _FOLDER)]
    posterior, encoders = captioner._posterior, captioner._encoders
    features, model = encoders.features(images).complete()[range(_FOLDER)], encoders.language_model
    requests = [*map(Request, features)]
    found = [best for best, *_ in posterior.complete(requests)]
    pooling = towers.siglip_image_tower(encoders.words.folder(), encoders.device, encoders.precision)
    reading = model.family.image_tower(encoders.images.folder(), encoders.device, encoders.precision)
    picture = Image.open(images[0]).convert("RGB")

    def tower(length: int) -> float:
        return 12 * (24 * length * 768**2 + 4 * length**2 * 768)

    def support() -> None:
        for request, best in zip(requests, found, strict=True):
            posterior.judge(request).supported(best.words)

    works: dict[str, tuple[Callable[[], object], int, float]] = {
        "decoding a file": (partial(encoders._prepared, images[0]), 1, 0.0),
        "the vision tower": (partial(reading.encode, reading.prepare(picture)[None]), 1, tower(1024)),
        "SigLIP": (partial(pooling.encode, pooling.prepare(picture)[None]), 1, tower(196)),
    }
    for name, work, head in (
        ("the prefix", partial(Prefixes(model, 0), posterior.decoder.network, [*features]), 0.0),
        ("the search", partial(posterior.complete, requests), 47.3e6),
        ("support", support, 0.0),
    ):
        with patch.object(VlmNetwork, "_through_layers", autospec=True, side_effect=VlmNetwork._through_layers) as run:
            work()
        works[name] = work, _FOLDER, 2 * (314.6e6 + head) * sum(int(call.args[3].sum()) for call in run.call_args_list)
    times, peaks = in_turns(_ROUNDS, *(work for work, _, _ in works.values())), _peaks()
    yield ["a large product", ", ".join(f"{rate / 1e9:.0f} GOP/s in {name}" for name, rate in peaks.items())]
    for (name, (_, count, operations)), taken in zip(works.items(), times, strict=True):
        share = operations / taken / max(peaks.values())
        yield [name, f"{taken / count * 1000:.0f} ms an image; {share:.0%} of the peak"]


def keystroke(study: Study) -> Rows:
    """llama.cpp has no beam search, so it is no peer here."""
    captioner, rng, times, peer = Captioner.starter(), random.Random(0), list[list[float]](), stock(_PRECISIONS[-1])
    for path, texts in study.some("flickr8k", _TYPED).items():
        words = rng.sample(sorted({word.lower() for text in texts for word in content_words(text)}), 3)
        captioner.preview(image := captioner.encode(path), beam=1)
        heard, started = list[float](), perf_counter()
        with on_words(lambda _, heard=heard: heard.append(perf_counter())):  # type: ignore[misc]
            text = captioner.preview(image, words).text
        ours = [perf_counter() - started, [*heard, perf_counter()][0] - started]
        ours += [seconds(partial(write, image, words)) for write in (captioner.preview, captioner.caption)]
        seen = peer.seen(peer.inputs([path], f"{peers.INSTRUCTION} Use the words {', '.join(words)}."))
        times.append([*ours, seconds(partial(peer.write, seen, _tokens(captioner, text), DEFAULT_BEAM))])
    names = "kacap", "its first words", "the same keywords again", "then support and uncertainty", "generate"
    for name, taken in zip(names, medians := [*map(median, zip(*times, strict=True))], strict=True):
        yield [f"three keywords: {name}", against(taken, medians[0])]


def _tokens(captioner: Captioner, text: str) -> int:
    return len(captioner._encoders.language_model.encode(f" {text}")) + 1


def _peaks() -> dict[str, float]:
    x, weight = torch.randn(1024, 768), torch.randn(3072, 768)
    works = {str(kind): partial(torch.nn.functional.linear, x.to(kind), weight.to(kind)) for kind in _PRECISIONS}
    if int8.works_here():
        product = int8.Int8Linear(weight, torch.zeros(3072))._product
        works["int8"] = partial(product, torch.zeros_like(x), 1.0, 0, None, torch.float32, False)
    return {name: 2 * x.numel() * 3072 / min(seconds(work) for _ in range(50)) for name, work in works.items()}
