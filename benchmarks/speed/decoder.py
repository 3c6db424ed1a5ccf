"""The starter's decoder beside transformers' constrained beam search, from features to text."""

import json
import random
import subprocess
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.common import References, load_posterior
from benchmarks.speed.clock import Rows, in_turns, operations, seconds, stage
from pyro_kacap.decoding import Request
from pyro_kacap.encoders import products
from pyro_kacap.models.layers import HEADS
from pyro_kacap.text.english import content_words

IMAGES, BEAM, ROUNDS = 256, 4, 8


def measure(truth: References, peer_python: str) -> Rows:
    posterior, rng = load_posterior(), random.Random(0)
    encoders, vocabulary = posterior.decoder.encoders, posterior.decoder.network.vocabulary
    known = {
        image: sorted({word.lower() for text in texts for word in content_words(text) if word.lower() in vocabulary})
        for image, texts in truth.items()
    }
    images = [image for image in known if len(known[image]) >= 10][:IMAGES]
    features = encoders.features(images).complete()[range(IMAGES)]
    one, three, ten = (
        [Request(row, tuple(rng.sample(known[image], count))) for image, row in zip(images, features, strict=True)]
        for count in (1, 3, 10)
    )
    write = partial(posterior.complete, beam=BEAM)
    jobs = [
        [list(map(vocabulary.id, request.keywords)), len(best.words) + 1]
        for request, (best, *_) in zip(three, write(three), strict=True)
    ]

    shape = asdict(posterior.decoder.network.architecture) | {
        "heads": HEADS,
        "beam": BEAM,
        "threads": torch.get_num_threads(),
    }
    command = [peer_python, "-I", str(Path(__file__).with_name("peer.py")), json.dumps(shape)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        version, theirs, alone, batches = peer.stdout.readline().strip(), [], [], []
        for turn in range(ROUNDS):
            print(json.dumps(jobs[turn::ROUNDS]), file=peer.stdin, flush=True)
            theirs += json.loads(peer.stdout.readline())
            alone += [seconds(partial(write, [request])) for request in three[turn::ROUNDS]]
            batches.append(seconds(partial(write, three)))
    ours, batch, peers = median(alone), median(batches), median(theirs)
    yield [f"one image, three keywords, against transformers {version}", _ratio(peers, ours)]
    yield [f"{IMAGES} images with different keywords, against the same", _ratio(peers * IMAGES, batch)]

    def per_word(request: Request) -> float:
        return seconds(partial(write, [request])) / len(write([request])[0][0].words)

    few, many = map(
        median, zip(*((per_word(a), per_word(b)) for a, b in zip(one[:64], ten, strict=False)), strict=True)
    )
    yield ["ten keywords against one, per word written", f"{many / few:.2f}× the time"]

    with patch.object(products, "_works", return_value=False):  # the counter cannot see packed products
        (unpacked := posterior.copy()).complete(three[:1])
    for label, requests in (("one image", three[:1]), ("each of 32", three[:32])):
        plain, measured = partial(write, requests), partial(write, requests, measured=1)
        without, whole = in_turns(9, plain, measured)
        yield [
            f"the decoder, {label}",
            stage(without, operations(partial(unpacked.complete, requests, BEAM)), len(requests)),
        ]
        yield [f"uncertainty, {label}", stage(whole - without, operations(measured) - operations(plain), len(requests))]


def _ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.1f}× as fast ({ours * 1000:,.1f} ms against {theirs * 1000:,.1f})"
