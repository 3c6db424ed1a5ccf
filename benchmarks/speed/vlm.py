"""The pretrained decoder beside its peers. DATA holds flickr8k and birds. Run nothing else meanwhile."""

import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import click
import torch

from benchmarks import backbone_rivals
from benchmarks.common import caption_all, markdown, score
from benchmarks.simulation import Study
from benchmarks.speed import vlm_peers
from benchmarks.speed.clock import Rows, in_turns, seconds
from pyro_kacap import Captioner, Workspace
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.beam import DEFAULT_BEAM
from pyro_kacap.decoding.vlm.prefix import Prefixes
from pyro_kacap.encoders import int8, towers
from pyro_kacap.encoders.devices import uses_bfloat16
from pyro_kacap.encoders.sources import REVISIONS
from pyro_kacap.text.english import content_words

_ROUNDS, _FOLDER, _TYPED, _TAUGHT, _SCORED = 3, 32, 8, 150, 100
_REVISION = REVISIONS[vlm_peers.BACKBONE]
_BFLOAT16 = uses_bfloat16(torch.device("cpu"))
_FASTER = torch.bfloat16 if _BFLOAT16 else torch.float32

stock = cache(partial(vlm_peers.Stock, revision=_REVISION))


def folder(fresh: Iterator[Path], scratch: Path, llama: tuple[Path, Path] | None) -> Rows:
    workspace, model = Workspace(scratch / "workspace"), (held := Captioner.starter("vlm"))._encoders.language_model
    images = [*islice(fresh, 16)]
    texts = [caption.text for caption in caption_all(held, images)]
    length = round(fmean(len(model.encode(f" {text}")) + 1 for text in texts))

    def generate(dtype: torch.dtype, batch: int) -> list[str]:
        return stock(dtype).write(stock(dtype).inputs(images[:batch]), length)

    works: dict[str, tuple[int, Callable[[], object]]] = {
        "kacap": (_FOLDER, lambda: list(workspace.caption([*islice(fresh, _FOLDER)], uncertainty=False)))
    }
    for dtype, batches in ((torch.float32, (1, 4)), *[(torch.bfloat16, (1, 4, 16))] * _BFLOAT16):
        generate(dtype, 1)
        works |= {f"generate, {dtype}, batches of {n}": (n, partial(generate, dtype, n)) for n in batches}
    with ExitStack() as stack:
        if llama:
            write = stack.enter_context(vlm_peers.llama_server(*llama))
            works["llama.cpp"] = 2, lambda: write([*islice(fresh, 2)], length)
        times = in_turns(_ROUNDS, *(work for _, work in works.values()))
    for (name, (count, _)), taken in zip(works.items(), times, strict=True):
        yield [f"a new folder, {length} tokens each: {name}", _against(taken / count, times[0] / _FOLDER)]


@torch.inference_mode()
def stages(fresh: Iterator[Path]) -> Rows:
    """The operations are those of the linear layers and of attention, counted from the networks' shapes."""
    captioner, images = Captioner.starter("vlm"), [*islice(fresh, 16)]
    posterior, encoders = captioner._posterior, captioner._encoders
    features, model = encoders.features(images).complete()[range(16)], encoders.language_model
    requests = [*map(Request, features)]
    texts = [best.text for best, *_ in posterior.complete(requests)]
    tokens = DEFAULT_BEAM * sum(len(model.encode(f" {text}")) + 1 for text in texts)
    prefix = partial(Prefixes(model, 0), posterior.decoder.network, list(features))
    pooling = towers.siglip_image_tower(encoders.words.folder(), encoders.device, encoders.precision)
    reading = encoders.language_model.family.image_tower(encoders.images.folder(), encoders.device, encoders.precision)
    picture = vlm_peers.Image.open(images[0]).convert("RGB")
    layers, head = 2 * 314.6e6, 2 * 47.3e6  # for each token, twice the weights of the 500M backbone

    def tower(length: int) -> float:
        return 12 * (24 * length * 768**2 + 4 * length**2 * 768)

    works: dict[str, tuple[Callable[[], object], int, float]] = {
        "decoding a file": (partial(encoders._prepared, images[0]), 1, 0.0),
        "the backbone's vision tower": (partial(reading.encode, reading.prepare(picture)[None]), 1, tower(1024)),
        "SigLIP's pooled feature": (partial(pooling.encode, pooling.prepare(picture)[None]), 1, tower(196)),
        "the prefix": (prefix, 16, layers * prefix()[1].numel()),
        "the search": (partial(posterior.complete, requests), 16, (layers + head) * tokens),
        "SigLIP's reading of the caption": (partial(encoders.sentences, texts), 16, 16 * tower(64)),
    }
    x, weight = torch.randn(1024, 768), torch.randn(3072, 768)
    linear, kind = int8.Int8Linear(weight, torch.zeros(3072)), _FASTER
    in_int8 = partial(linear._product, torch.zeros_like(x, dtype=torch.uint8), 1.0, 0, None, torch.float32, False)
    in_floats = partial(torch.nn.functional.linear, x.to(kind), weight.to(kind))
    times = in_turns(7, *(work for work, _, _ in works.values()))
    int8_time, float_time = (min(seconds(work) for _ in range(200)) for work in (in_int8, in_floats))
    peaks = {"int8": 2 * x.numel() * 3072 / int8_time, str(kind): 2 * x.numel() * 3072 / float_time}
    yield ["a large product", ", ".join(f"{rate / 1e9:.0f} GOP/s in {name}" for name, rate in peaks.items())]
    for (name, (_, count, operations)), taken in zip(works.items(), times, strict=True):
        shares = ", ".join(f"{operations / taken / rate:.0%} of {name}'s" for name, rate in peaks.items())
        yield [name, f"{taken / count * 1000:.0f} ms an image; {shares}"]


def keywords(study: Study) -> Rows:
    captioner, rng, times = Captioner.starter("vlm"), random.Random(0), list[list[float]]()
    truth = study.truth("flickr8k", "val")
    words = {
        image: sorted({w.lower() for text in texts for w in content_words(text)}) for image, texts in truth.items()
    }
    for path in [image for image in words if len(words[image]) >= 10][:_TYPED]:
        image, (one, three, ten) = captioner.encode(path), (rng.sample(words[path], count) for count in (1, 3, 10))

        def ours(typed: Sequence[str], image: object = image) -> str:
            return caption_all(captioner, [image], [typed])[0].text  # type: ignore[list-item]

        length = len(captioner._encoders.language_model.encode(f" {ours(three)}")) + 1
        inputs = stock(_FASTER).inputs([path], f"{vlm_peers.INSTRUCTION} Use the words {', '.join(three)}.")
        theirs = partial(stock(_FASTER).write, length=length, beam=DEFAULT_BEAM)
        own = partial(ours, three), partial(captioner.preview, image, three), partial(captioner.caption, image, three)
        turn = in_turns(1, *own, partial(theirs, stock(_FASTER).seen(inputs)), partial(theirs, inputs))
        times.append(turn + [seconds(partial(ours, typed)) / len(ours(typed).split()) for typed in (one, ten)])
    *whole, few, many = map(median, zip(*times, strict=True))
    names = "kacap", "its preview", "with uncertainties", "generate, given the image's tokens", "given its pixels"
    for name, taken in zip(names, whole, strict=True):
        yield [f"three keywords, {_FASTER}: {name}", _against(taken, whole[0])]
    yield ["each word, with ten keywords against one", f"{many * 1000:.0f} ms against {few * 1000:.0f}"]


def learning(study: Study) -> Rows:
    """LoRA's encoding is timed on some of the images. Its usual loop encodes each again in every pass."""
    feedback, truth = study.feedback("birds", "captions", _TAUGHT, 0), study.some("birds", _SCORED)
    starter, images, peer = Captioner.starter("vlm"), [Path(str(item.image)) for item in feedback], stock(_FASTER)
    encoders, taught, writers = starter._encoders, [], []
    encoding = seconds(partial(encoders.features, images))
    stock_encoding = median(seconds(lambda: peer.seen(peer.inputs(images[:4]))) for _ in range(3)) / 4 * _TAUGHT
    updating = seconds(lambda: taught.append(starter.update(feedback)))
    labels = [*zip(encoders.features(images)[range(_TAUGHT)], (item.caption or "" for item in feedback), strict=True)]
    tuning = seconds(lambda: writers.append(backbone_rivals.lora(encoders.language_model, labels)))
    ours = [caption.text for caption in caption_all(taught[0], list(truth))]
    theirs = writers[0](encoders.features(list(truth))[range(_SCORED)])
    for name, texts, parts in (("kacap", ours, (encoding, updating)), ("LoRA", theirs, (stock_encoding, tuning))):
        cider = score(texts, list(truth.values()))["CIDEr"]
        yield [f"{_TAUGHT} captions: {name}", f"{parts[0]:.0f} s to encode, {parts[1]:.0f} to learn; CIDEr {cider:.3f}"]


def process(fresh: Iterator[Path], scratch: Path) -> Rows:
    def run(*command: object) -> None:
        subprocess.run([sys.executable, "-m", *map(str, command)], check=True, capture_output=True)

    ours, theirs, helping = in_turns(
        _ROUNDS,
        lambda: run("pyro_kacap", "caption", "--workspace", scratch / "workspace", next(fresh)),
        lambda: run(vlm_peers.__name__, _REVISION, next(fresh), 12),
        partial(run, "pyro_kacap", "--help"),
    )
    yield ["one new image, as a whole process", f"{ours:.1f} s, against {theirs:.1f} for a minimal script"]
    yield ["`kacap --help`", f"{helping:.2f} s"]


def precisions(fresh: Iterator[Path]) -> Rows:
    def write(captioner: Captioner) -> None:
        caption_all(captioner, [*islice(fresh, 4)])

    names = ["float32", *["int8"] * int8.works_here(), *["bfloat16"] * _BFLOAT16]
    for starter in ("vlm", "mc3"):
        works = []
        for name in names:
            with patch.dict(os.environ, KACAP_PRECISION=name):
                works.append(partial(write, Captioner.starter(starter)))
        for name, taken in zip(names, in_turns(_ROUNDS, *works), strict=True):
            yield [f"new images, four at a time: {starter} in {name}", f"{taken / 4 * 1000:,.0f} ms"]


def _against(taken: float, ours: float) -> str:
    return f"{taken * 1000:,.0f} ms, {taken / ours:.2f}× kacap's"


_PARTS = "folder", "stages", "keywords", "learning", "process", "precisions"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--llama",
    nargs=2,
    type=click.Path(exists=True, path_type=Path),
    metavar="SERVER FOLDER",
    help="llama-server, and a folder with the backbone as model.gguf and mmproj.gguf.",
)
@click.option("--only", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
def main(data: Path, llama: tuple[Path, Path] | None, parts: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, KACAP_CACHE=name):
        study = Study(data, Path(name, "results"), "test")
        fresh = iter(study.truth("flickr8k", "train"))
        measures = {
            "folder": folder(fresh, Path(name), llama),
            "stages": stages(fresh),
            "keywords": keywords(study),
            "learning": learning(study),
            "process": process(fresh, Path(name)),
            "precisions": precisions(fresh),
        }
        for part in parts:
            click.echo(markdown([[part, f"on {torch.get_num_threads()} threads"], *measures[part]]))


if __name__ == "__main__":
    main()
