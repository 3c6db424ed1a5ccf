"""The pretrained networks themselves. Each brings its own preprocessing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.encoders import int8

GRID = 3

TextTower = Callable[[Sequence[str]], Tensor]  # (words, width), unit vectors


@dataclass(frozen=True)
class ImageTower:
    side: int  # of the pictures that the network reads
    prepare: Callable[[Image], Tensor]  # (3, side, side)
    encode: Callable[[Tensor], Tensor]  # (images, 1 + GRID², width): the pooled vector, then the grid


def siglip_image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    with _quiet_transformers():
        from transformers import SiglipImageProcessorPil, SiglipVisionModel

        processor = SiglipImageProcessorPil.from_pretrained(folder)
        network = SiglipVisionModel.from_pretrained(folder, use_safetensors=True).to(device).eval()
    if precision == "int8":
        layers = network.get_submodule(next(name for name, _ in network.named_modules() if name.endswith("layers")))
        int8.quantize(layers)
        if network.config.hidden_act == "gelu_pytorch_tanh":
            for layer in layers:  # the exact GELU is three times as fast, and differs by far less than the rounding
                layer.mlp.activation_fn = nn.GELU()

    def prepare(image: Image) -> Tensor:
        return processor([image], return_tensors="pt", input_data_format="channels_first").pixel_values[0]

    def encode(pixels: Tensor) -> Tensor:
        output = network(pixels.to(device))
        return _pool(output.pooler_output, _as_map(output.last_hidden_state))

    return ImageTower(network.config.image_size, prepare, encode)


def siglip_text_tower(folder: Path, device: torch.device) -> TextTower:
    with _quiet_transformers():
        from transformers import SiglipTextModel, SiglipTokenizer

        tokenizer = SiglipTokenizer.from_pretrained(folder)
        network = SiglipTextModel.from_pretrained(folder, use_safetensors=True).to(device).eval()

    def encode(words: Sequence[str]) -> Tensor:
        # SigLIP reads its answer from the last padding token, so shorter padding gives unrelated vectors.
        length = network.config.max_position_embeddings
        ids = tokenizer(list(words), padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return F.normalize(network(ids.input_ids.to(device)).pooler_output.float(), dim=-1)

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


def _as_map(tokens: Tensor) -> Tensor:
    """A transformer's patch tokens as (images, width, side, side). Class and register tokens come first, and go."""
    side = int(tokens.shape[1] ** 0.5)
    return tokens[:, -side * side :].mT.unflatten(-1, (side, side))


def _pool(pooled: Tensor, feature_map: Tensor) -> Tensor:
    grid = F.adaptive_avg_pool2d(feature_map.float().cpu(), GRID).flatten(2).mT
    return torch.cat([pooled.float().cpu()[:, None], grid], 1)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Loading one tower of two makes transformers list every weight of the other as unexpected."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
