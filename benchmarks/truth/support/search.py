"""How often ``search`` finds a photo by its own caption, and how long it takes."""

import tempfile
import time
from pathlib import Path

import torch
from PIL import Image
from torch.nn import functional as F
from transformers import AutoModel, AutoProcessor

from benchmarks.simulation import Study
from benchmarks.speed.clock import in_turns, seconds
from benchmarks.truth.support.figures import Rows
from pyro_kacap import Captioner

_PHOTOS, _COPIES = 1_000, 100_000


def found(study: Study, captioner: Captioner) -> Rows:
    """By each photo's first caption."""
    texts = {image: own[0] for image, own in study.some("flickr8k", _PHOTOS).items()}

    def ours() -> dict[str, list[int]]:
        pictures = captioner.pictures(texts)
        return {"ranks": [[m.image for m in pictures.search(text)].index(image) for image, text in texts.items()]}

    @torch.no_grad()
    def stock() -> dict[str, list[int]]:
        folder = captioner._encoders.words.folder()
        model, prepare = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
        pixels = (prepare(images=Image.open(image).convert("RGB"), return_tensors="pt") for image in texts)
        tokens = prepare(text=[*texts.values()], padding="max_length", return_tensors="pt").input_ids
        images = torch.cat([model.vision_model(**each).pooler_output for each in pixels])
        scores = torch.cat([model.text_model(part).pooler_output for part in tokens.split(32)]) @ F.normalize(images).T
        return {"ranks": (scores > scores.diagonal()[:, None]).sum(1).tolist()}

    for name, measure in {"kacap": ours, "stock SigLIP": stock}.items():
        ranks = study.once({"search": name, "images": len(texts)}, measure)["ranks"]
        yield [f"{name}: among the first five of {len(ranks):,}", f"{sum(rank < 5 for rank in ranks) / len(ranks):.1%}"]


def timed(captioner: Captioner) -> Rows:
    """Copies are encoded once, and after that cost what other images do."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.png") for number in range(_COPIES)]
        Image.new("RGB", (16, 16)).save(files[0])
        for file in files[1:]:
            file.write_bytes(files[0].read_bytes())
        time.sleep(2)  # a file that was just written is always read again
        pictures = captioner.pictures(files)
        yield [f"opening {_COPIES:,} cached files", f"{seconds(lambda: captioner.pictures(files)):.1f} s"]
        yield ["ranking them, with reading the text", f"{in_turns(5, lambda: pictures.search('a dog', 20))[0]:.2f} s"]
