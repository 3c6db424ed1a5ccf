"""Reading a checkpoint without transformers' model classes, which take seconds to import."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from pyro_kacap.encoders.sources import WEIGHTS, shards_in


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    prefix: str = ""

    def __truediv__(self, name: str) -> "Checkpoint":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def config(self) -> dict[str, Any]:
        return json.loads((self.folder / "config.json").read_bytes())

    def mapped(self, name: str) -> Tensor:
        """Only the rows that are read take memory. Each tensor has a mapping of its own, which ends with it."""
        shard = shards_in(self.folder).get(self.prefix + name, WEIGHTS)
        with safe_open(self.folder / shard, "pt") as file, torch.inference_mode(False):
            return file.get_tensor(self.prefix + name)

    def __getitem__(self, name: str) -> Tensor:
        with torch.inference_mode(False):
            return self.mapped(name).to(torch.float32, copy=True)

    def affine(self, *names: str) -> tuple[Tensor, Tensor]:
        """The weight and the bias of a layer, or of several that read the same input."""
        return self.joined(*(f"{name}.weight" for name in names)).float(), self.joined(
            *(f"{name}.bias" for name in names)
        ).float()

    def joined(self, *names: str) -> Tensor:
        return torch.cat([*map(self.mapped, names)])
