"""A fit's state after its last whole epoch, in one file that is replaced atomically."""

import json
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.learning.svi import Trainer

logger = logging.getLogger(__name__)

_FILE = "fit.safetensors"


@dataclass
class FitState:
    """``signature`` identifies the data and the settings: a checkpoint with another one is ignored."""

    trainer: Trainer
    signature: str
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def parameters(self) -> dict[str, Tensor]:
        decoder = self.trainer.decoder
        return {**decoder.network.state_dict(prefix="network."), **decoder.guide.state_dict(prefix="guide.")}

    def keep_as_best(self) -> None:
        self.best = {name: value.clone() for name, value in self.parameters().items()}

    def restore(self, values: dict[str, Tensor]) -> None:
        for name, value in self.parameters().items():
            value.copy_(values[name])

    def save(self, folder: Path) -> None:
        moments = self.trainer.optimizer.state_dict()["state"]
        tensors = {
            **{f"now/{name}": value for name, value in self.parameters().items()},
            **{f"best/{name}": value for name, value in self.best.items()},
            **{f"{i}/{name}": value for i, state in moments.items() for name, value in state.items()},
        }
        notes = {"signature": self.signature, "epochs": json.dumps(self.epochs), "steps": str(self.trainer.steps_taken)}
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{_FILE}.partial"
        with partial.open("wb") as file:
            file.write(safetensors.torch.save({name: value.cpu().clone() for name, value in tensors.items()}, notes))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / _FILE)

    def follow_leader(self, group: ProcessGroup) -> None:
        """Only the leader has the checkpoint, and other machines may have rounded the starting weights otherwise."""
        trainer = self.trainer
        own = (self.parameters(), self.best, trainer.optimizer.state_dict(), self.epochs, trainer.steps_taken)
        now, self.best, moments, self.epochs, trainer.steps_taken = group.from_leader(own)
        if not group.leads:
            self.restore(now)
            trainer.optimizer.load_state_dict(moments)

    def resume(self, folder: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safetensors.safe_open(folder / _FILE, "pt") as file:
                notes = file.metadata()
                if notes["signature"] != self.signature:
                    return
                for key in file.keys():  # noqa: SIM118 - not a dict
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except (FileNotFoundError, safetensors.SafetensorError):
            return
        self.restore(groups.pop("now"))
        self.best = groups.pop("best", {})
        optimizer = self.trainer.optimizer
        optimizer.load_state_dict({**optimizer.state_dict(), "state": {int(i): state for i, state in groups.items()}})
        self.epochs, self.trainer.steps_taken = json.loads(notes["epochs"]), int(notes["steps"])
        logger.info("Resuming after epoch %d.", len(self.epochs))
