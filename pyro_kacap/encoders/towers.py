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
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.encoders import int8
from pyro_kacap.encoders.sources import WEIGHTS

GRID = 3
_loading = threading.Lock()

TextTower = Callable[[Sequence[str]], Tensor]  # (words, width), unit vectors


@dataclass(frozen=True)
class ImageTower:
    side: int  # of the pictures that the network reads
    prepare: Callable[[Image], Tensor]  # what ``encode`` reads of one image
    encode: Callable[[Tensor], Tensor]  # (images, tokens, width): the pooled vector, then a grid


def siglip_image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    with quiet_transformers():
        from transformers import SiglipImageProcessorPil, SiglipVisionModel

        processor = SiglipImageProcessorPil.from_pretrained(folder)
        network = SiglipVisionModel.from_pretrained(folder, use_safetensors=True).to(device).eval()
    _speed_up(network, precision)

    def prepare(image: Image) -> Tensor:
        planes = np.asarray(image).transpose(2, 0, 1)  # or a picture three pixels high would be taken for them
        return processor([planes], return_tensors="pt", input_data_format="channels_first").pixel_values[0]

    def encode(pixels: Tensor) -> Tensor:
        output = network(pixels.to(device))
        return _pool(output.pooler_output, _as_map(output.last_hidden_state))

    return ImageTower(network.config.image_size, prepare, encode)


def smolvlm_image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    """It gives the tokens that the language model reads, and no pooled vector. The image is one square tile."""
    with quiet_transformers():
        from transformers import Idefics3Config, Idefics3VisionTransformer
        from transformers.models.idefics3.modeling_idefics3 import Idefics3Connector

        config, names = Idefics3Config.from_pretrained(folder), {r"^model\.vision_model\.": ""}
        network = Idefics3VisionTransformer.from_pretrained(
            folder, config=config.vision_config, key_mapping=names, dtype="auto", use_safetensors=True
        ).to(device)
    with torch.device("meta"):
        connector = Idefics3Connector(config)
    with safe_open(folder / WEIGHTS, "pt") as file:
        weights = {name: file.get_tensor(f"model.connector.{name}").float() for name in connector.state_dict()}
    connector.load_state_dict(weights, assign=True)
    _speed_up(network, precision)
    side, preprocessing = (
        config.vision_config.image_size,
        json.loads((folder / "preprocessor_config.json").read_bytes()),
    )
    mean, spread = (torch.tensor(preprocessing[name])[:, None, None] for name in ("image_mean", "image_std"))

    def prepare(image: Image) -> Tensor:
        pixels = torch.from_numpy(np.array(image.resize((side, side), Resampling.LANCZOS))).permute(2, 0, 1)
        return (pixels / 255 - mean) / spread

    def encode(pixels: Tensor) -> Tensor:
        return connector.to(device)(network(pixels.to(device)).last_hidden_state).float().cpu()

    return ImageTower(side, prepare, encode)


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
        from transformers import AutoTokenizer, SiglipTextModel

        tokenizer = AutoTokenizer.from_pretrained(folder)
        network = SiglipTextModel.from_pretrained(folder, use_safetensors=True).to(device).eval()
    _speed_up(network, precision)

    def encode(words: Sequence[str]) -> Tensor:
        # SigLIP reads its answer from the last padding token, so shorter padding gives unrelated vectors.
        length = network.config.max_position_embeddings
        lower = [word.lower() for word in words]  # as SigLIP 2 was trained, although its tokenizer keeps capitals
        ids = tokenizer(
            lower, padding="max_length", padding_side="right", max_length=length, truncation=True, return_tensors="pt"
        )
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


def _speed_up(network: nn.Module, precision: str) -> None:
    """The network comes in its checkpoint's own precision, since a float32 copy on the way would triple its memory."""
    if precision == "float32":
        network.float()
        return
    layers: Any = network.get_submodule(next(name for name, _ in network.named_modules() if name.endswith("layers")))
    # The patches arrive transposed, and every layer would keep them so. A layer norm then takes nine times as long.
    layers[0].register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(), *inputs[1:]))
    if precision == "int8":
        int8.quantize(layers)
    # Rounded once, or autocast would do it for every image.
    rounded = {tensor for part in layers.modules() if isinstance(part, nn.Linear) for tensor in part.parameters()}
    for tensor in network.parameters():  # a single view of the mapped checkpoint would keep all of it in memory
        tensor.data = tensor.data.to(torch.bfloat16 if tensor in rounded else torch.float32, copy=True)
    for layer in layers:  # the exact GELU is three times as fast, and differs by far less than the rounding
        if layer.mlp.config.hidden_act == "gelu_pytorch_tanh":
            layer.mlp.activation_fn = nn.GELU()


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
