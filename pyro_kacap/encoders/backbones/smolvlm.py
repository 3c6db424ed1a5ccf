"""SmolVLM and SmolVLM2. The image is one square tile."""

from functools import partial
from pathlib import Path

import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders import fast_siglip
from pyro_kacap.encoders.backbones.family import Chat, Family, library_model
from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.products import frozen_product
from pyro_kacap.encoders.towers import ImageTower, is_fast, one_by_one, preparing, quiet_transformers


def image_tower(folder: Path, device: torch.device, precision: str) -> ImageTower:
    whole, weights = Checkpoint(folder).config(), Checkpoint(folder) / "model"
    with quiet_transformers():
        from transformers import Idefics3VisionConfig

        config = Idefics3VisionConfig(**whole["vision_config"])
    projection = weights["connector.modality_projection.proj.weight"].to(device)
    if is_fast(config, precision):
        read = one_by_one(fast_siglip.vision(weights / "vision_model", config, precision))
        project = frozen_product(projection)
    else:
        network, project = library_model(folder).model.vision_model.to(device), partial(F.linear, weight=projection)

        def read(pixels: Tensor, /) -> Tensor:
            return network(pixels.to(device)).last_hidden_state

    def encode(pixels: Tensor) -> Tensor:
        """Each square of patches becomes one token."""
        states, square = read(pixels), whole["scale_factor"]
        side = config.image_size // config.patch_size // square
        squares = states.reshape(len(states), side, square, side, -1).transpose(2, 3)
        return project(squares.reshape(len(states), side * side, -1)).cpu()

    return ImageTower(config.image_size, preparing(folder, config.image_size, Resampling.LANCZOS), encode)


FAMILY = Family(
    Chat(
        before_image="<|im_start|>User:<fake_token_around_image><global-img>",
        after_image="<fake_token_around_image>",
        turn="<end_of_utterance>\nAssistant",
        end="<end_of_utterance>",
    ),
    "model.text_model",
    image_tower,
)
