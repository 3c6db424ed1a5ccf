"""`kacap fit` at Flickr8k's size and at COCO's, on random features. Both have the starter's vocabulary. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import load_posterior
from benchmarks.speed.clock import Rows, multiply_rate
from pyro_kacap import Workspace
from pyro_kacap.data import image_digest
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.text.tokens import tokenize

STEPS = {6_000: 60, 120_000: 200}  # by the number of images
CAPTIONS_EACH, _CHUNK = 5, 2_000


def measure(captions: Sequence[str]) -> Rows:
    for images, steps in STEPS.items():
        with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, KACAP_CACHE=name):
            _write_data(Path(name), images, captions)
            command = [sys.executable, "-m", "benchmarks.speed.scale", name, str(steps)]
            started, peak = time.time(), 0
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as fit:
                while fit.poll() is None:
                    peak = max(peak, _allocated(fit.pid))
                    time.sleep(0.1)
                moments = json.loads(fit.communicate()[0])
        step = float(np.median(np.diff(moments)))
        yield [
            f"a fit on {images:,} images and {CAPTIONS_EACH * images:,} captions",
            f"starts in {moments[0] - started:.0f} s, allocates {peak / 1e9:.1f} GB, and takes {step * 1000:.0f} ms a "
            f"step (matrix rate after it: {multiply_rate() / 1e9:.0f} GFLOP/s)",
        ]


def _write_data(folder: Path, count: int, captions: Sequence[str]) -> None:
    """The images are tiny distinct files. They are never decoded, since their features are in the cache."""
    starter = load_posterior().decoder
    encoders, vocabulary = starter.encoders, starter.network.vocabulary
    encoders._meanings.add(vocabulary.words, starter.network.lexicon.meanings[-len(vocabulary.words) :].numpy())
    rows = np.random.default_rng(0).standard_normal((_CHUNK, *starter.network.feature_mean.shape), np.float32)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        path.write_text(path.name)
    for start in range(0, count, _CHUNK):
        encoders._features.add([image_digest(path) for path in paths[start : start + _CHUNK]], rows)
    spelled = [[vocabulary.spellings[vocabulary.id(w)] for w in tokenize(text) if w in vocabulary] for text in captions]
    texts = islice(cycle(" ".join(words) for words in spelled if words), count * CAPTIONS_EACH)
    coco = {
        "images": [{"id": number, "file_name": path.name} for number, path in enumerate(paths)],
        "annotations": [{"image_id": i // CAPTIONS_EACH, "caption": text} for i, text in enumerate(texts)],
    }
    (folder / "captions.json").write_text(json.dumps(coco))


def _allocated(process: int) -> int:
    """Its memory apart from mapped files."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


def _first_steps(folder: Path, count: int) -> list[float]:
    moments, step = list[float](), Trainer.step

    def noted(*arguments: Any) -> dict[str, float]:
        moments.append(time.time())
        if len(moments) > count:
            raise KeyboardInterrupt
        return step(*arguments)

    with patch.object(Trainer, "step", noted), suppress(KeyboardInterrupt):
        Workspace(folder / "workspace").fit(folder / "captions.json")
    return moments


if __name__ == "__main__":
    print(json.dumps(_first_steps(Path(sys.argv[1]), int(sys.argv[2]))))
