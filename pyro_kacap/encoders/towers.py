"""The pretrained networks themselves. Each brings its own preprocessing."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders import fast_siglip
from pyro_kacap.encoders.checkpoints import Checkpoint

GRID = 3
PLAIN = {"dtype": torch.float32, "use_safetensors": True}
_loading = threading.Lock()

TextTower = Callable[[Sequence[str]], Tensor]  # (words, width), unit vectors


@dataclass(frozen=True)
class ImageTower:
    side: int  # of the pictures that the network reads
    prepare: Callable[[Image], Tensor]  # what ``encode`` reads of one image
    encode: Callable[[Tensor], Tensor]  # (images, tokens, width): the pooled vector, then a grid


def siglip_image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    with quiet_transformers():
        from transformers import SiglipVisionConfig

        config, weights = SiglipVisionConfig.from_pretrained(folder), Checkpoint(folder) / "vision_model"
        if is_fast(config, precision):
            read, pool = fast_siglip.vision(weights, config, precision), fast_siglip.pooling(weights / "head", config)

            def encode(pixels: Tensor) -> Tensor:
                states = [*map(read, pixels)]
                return _pool(torch.stack([*map(pool, states)]), _as_map(torch.stack(states)))

        else:
            from transformers import SiglipVisionModel

            network = SiglipVisionModel.from_pretrained(folder, **PLAIN).to(device)

            def encode(pixels: Tensor) -> Tensor:
                output = network(pixels.to(device))
                return _pool(output.pooler_output, _as_map(output.last_hidden_state))

    return ImageTower(config.image_size, preparing(folder, config.image_size, Resampling.BICUBIC), encode)


def joined(pooling: ImageTower, reading: ImageTower) -> ImageTower:
    """One tower's pooled vector, then the other's tokens. Zeros fill up the narrower of the two."""

    def prepare(image: Image) -> Tensor:
        return torch.cat([tower.prepare(image).flatten() for tower in (pooling, reading)])

    def encode(pixels: Tensor) -> Tensor:
        first, second = pixels.tensor_split([3 * pooling.side**2], 1)
        pooled = pooling.encode(first.unflatten(1, (3, pooling.side, -1)))[:, :1]
        tokens = reading.encode(second.unflatten(1, (3, reading.side, -1)))
        width = max(pooled.shape[-1], tokens.shape[-1])
        return torch.cat([F.pad(part, (0, width - part.shape[-1])) for part in (pooled, tokens)], 1)

    return ImageTower(max(pooling.side, reading.side), prepare, encode)


def siglip_text_tower(folder: Path, device: torch.device, precision: str) -> TextTower:
    with quiet_transformers():
        from transformers import AutoTokenizer, SiglipTextConfig

        tokenizer, config = AutoTokenizer.from_pretrained(folder), SiglipTextConfig.from_pretrained(folder)
        if is_fast(config, precision):
            read = one_by_one(fast_siglip.text(Checkpoint(folder) / "text_model", config, precision))
        else:
            from transformers import SiglipTextModel

            network = SiglipTextModel.from_pretrained(folder, **PLAIN).to(device)

            def read(ids: Tensor, /) -> Tensor:
                return network(ids.to(device)).pooler_output.float()

    def encode(words: Sequence[str]) -> Tensor:
        # SigLIP reads its answer from the last padding token, so shorter padding gives unrelated vectors.
        length = config.max_position_embeddings
        lower = [word.lower() for word in words]  # as SigLIP 2 was trained, although its tokenizer keeps capitals
        ids = tokenizer(
            lower, padding="max_length", padding_side="right", max_length=length, truncation=True, return_tensors="pt"
        )
        return F.normalize(read(ids.input_ids), dim=-1)

    return encode


def timm_image_tower(folder: Path, device: torch.device) -> ImageTower:
    import timm

    network = timm.create_model(f"local-dir:{folder}", pretrained=True).to(device).eval()
    config = timm.data.resolve_model_data_config(network)

    def encode(pixels: Tensor) -> Tensor:
        output = network.forward_features(pixels.to(device))
        if output.dim() == 3:
            feature_map = _as_map(output)
        else:
            feature_map = output if output.shape[1] == network.num_features else output.permute(0, 3, 1, 2)
        pooled = network.forward_head(output, pre_logits=True)
        return _pool(pooled if pooled.shape == feature_map.shape[:2] else feature_map.mean((2, 3)), feature_map)

    return ImageTower(max(config["input_size"]), timm.data.create_transform(**config), encode)


def is_fast(config: Any, precision: str) -> bool:
    return precision != "float32" and config.hidden_act == "gelu_pytorch_tanh"


def one_by_one(network: fast_siglip.Network) -> fast_siglip.Network:
    return lambda batch: torch.stack([*map(network, batch)])


def preparing(folder: Path, side: int, usual_filter: Resampling) -> Callable[[Image], Tensor]:
    """As transformers' image processors do it, which take seconds to import."""
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    mean, spread = (torch.tensor(settings.get(name, 0.5)).view(-1, 1, 1) for name in ("image_mean", "image_std"))

    def prepare(image: Image) -> Tensor:
        pixels = np.array(image.resize((side, side), settings.get("resample", usual_filter)))
        return (torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255 - mean) / spread

    return prepare


def _as_map(tokens: Tensor) -> Tensor:
    """A transformer's patch tokens as (images, width, side, side). Class and register tokens come first, and go."""
    side = int(tokens.shape[1] ** 0.5)
    return tokens[:, -side * side :].mT.unflatten(-1, (side, side))


def _pool(pooled: Tensor, feature_map: Tensor) -> Tensor:
    grid = F.adaptive_avg_pool2d(feature_map.float().cpu(), GRID).flatten(2).mT
    return torch.cat([pooled.float().cpu()[:, None], grid], 1)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Loading one tower of two makes transformers list every weight of the other as unexpected."""
    from transformers.utils import logging

    with _loading:  # loading changes global state, in transformers and in torch
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
