"""What kacap has to be told about a family of backbones. The rest it gets from transformers."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyro_kacap.encoders.towers import PLAIN, ImageTower, quiet_transformers


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    usual: bool  # it is a Llama with none of the options, so it can be packed

    @classmethod
    def of(cls, whole: dict[str, Any]) -> "TextConfig":
        """The defaults are Llama's. A ``ValueError`` says why kacap's layers cannot be put into this model."""
        given = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, **whole.get("text_config", {})}
        if "quantization_config" in whole:
            raise ValueError("its weights are quantized, and kacap learns through plain ones")
        if {*given.get("layer_types", ())} - {"full_attention"} or given.get("use_sliding_window"):
            raise ValueError("some of its layers do not attend to the whole prompt")
        if missing := {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"} - given.keys():
            raise ValueError(f"its config.json does not give the language model's {min(missing)}")
        rope = given.get("rope_parameters") or given.get("rope_scaling") or {"rope_type": "default"}  # by version
        heads = given["num_attention_heads"]
        found = {"head_dim": given["hidden_size"] // heads, "num_key_value_heads": heads, **given, **rope}
        kind = given.get("model_type", "llama"), given["hidden_act"], rope.get("rope_type")
        options = given.get("attention_bias"), given.get("mlp_bias"), whole.get("tie_word_embeddings")
        found["usual"] = kind == ("llama", "silu", "default") and not any(options)
        return cls(**{field.name: found[field.name] for field in fields(cls)})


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
