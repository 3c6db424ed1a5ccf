"""Qwen3-VL's dense models. They are tested with random weights only."""

import math
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor

from pyro_kacap.encoders.backbones.family import Chat, Family, library_model
from pyro_kacap.encoders.towers import ImageTower, preparing

SIDE = 12  # tokens; with the published patches that is 384 pixels


def image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    """Beside each token stand those that DeepStack takes from the tower's middle layers."""
    network = library_model(folder).model.visual.to(device)
    patch, merged, frames = (
        getattr(network.config, f"{name}_size") for name in ("patch", "spatial_merge", "temporal_patch")
    )

    def encode(pixels: Tensor) -> Tensor:
        # Patches that are merged follow each other, and a still image is a film of equal frames.
        squares = pixels.reshape(-1, 3, 1, SIDE, merged, patch, SIDE, merged, patch).permute(0, 3, 6, 4, 7, 1, 2, 5, 8)
        patches = squares.expand(-1, -1, -1, -1, -1, -1, frames, -1, -1).reshape(-1, 3 * frames * patch**2)
        grids = torch.tensor([[1, SIDE * merged, SIDE * merged]] * len(pixels), device=device)
        output = network(patches.to(device), grid_thw=grids)
        return torch.cat([output.pooler_output, *output.deepstack_features], -1).unflatten(0, (len(pixels), -1)).cpu()

    side = SIDE * merged * patch
    return ImageTower(side, preparing(folder, side, Resampling.BICUBIC), encode)


def positions(before: int, image: int, after: int) -> Tensor:
    """In time, height and width. Text advances all three, and goes on from the image's far corner."""
    side = math.isqrt(image)
    grid = torch.cartesian_prod(torch.arange(1), torch.arange(side), torch.arange(side)).T
    return torch.cat(
        [torch.arange(before).expand(3, -1), before + grid, before + side + torch.arange(after).expand(3, -1)], 1
    )


def depth(config: dict[str, Any]) -> int:
    return 1 + len(config["vision_config"]["deepstack_visual_indexes"])


# The answer is begun for it, so that the caption's first word stands after a space like any other.
_CHAT = Chat(
    "<|im_start|>user\n<|vision_start|>", "<|vision_end|>", "<|im_end|>\n<|im_start|>assistant\nCaption", "<|im_end|>"
)
FAMILY = Family(_CHAT, "model.language_model", image_tower, positions, depth)
