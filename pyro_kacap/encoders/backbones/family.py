"""What kacap has to be told about a family of backbones. The rest it gets from transformers."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyro_kacap.encoders.towers import PLAIN, ImageTower, quiet_transformers


class Chat(NamedTuple):
    """The chat template around the image and the instruction. A stored model was trained after exactly this text."""

    before_image: str
    after_image: str
    turn: str  # it hands over to the assistant, whose caption follows after a colon and a space
    end: str  # the token that ends an answer


def in_a_row(before: int, image: int, after: int) -> Tensor:
    return torch.arange(before + image + after)[None]


class Family(NamedTuple):
    chat: Chat
    stack: str  # where transformers' model has the language model
    image_tower: Callable[[Path, torch.device, str], ImageTower]
    positions: Callable[[int, int, int], Tensor] = in_a_row  # (axes, tokens), for so many of text, image and text
    # By the configuration: how many vectors stand side by side in an image's token. The first is the language model's
    # input, and the others are added after its first layers.
    depth: Callable[[dict[str, Any]], int] = lambda config: 1


def family_named(name: str) -> Family:
    return import_module(f"{__package__}.{name}").FAMILY


def library_model(folder: Path) -> Any:
    """A new copy of transformers' own, on the CPU. The parts of it that nobody keeps are freed."""
    from transformers import AutoModelForImageTextToText

    with quiet_transformers(), torch.inference_mode(False), torch.random.fork_rng([]):
        return AutoModelForImageTextToText.from_pretrained(folder, **PLAIN).requires_grad_(False)
