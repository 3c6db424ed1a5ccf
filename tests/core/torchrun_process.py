"""Run by torchrun: saves the gradient of one step, and then fits through the command with a cache of its own."""

import os
import random
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from toy_world import example, random_posterior

from pyro_kacap.cli import main
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.learning.svi import Schedule, Trainer

# Five, so that the parts are unequal. With these weights and given keywords, a batch does not depend on chance.
WORDS = ["red", "dog", "runs", "on", "grass"]
EXAMPLES = [example(f"{w} dog {WORDS[2 + i % 2]}", [w], (0.5, 1.0, 1.0, 1.0), seed=i) for i, w in enumerate(WORDS)]


@patch("pyro_kacap.encoders.devices.uses_bfloat16", lambda device: False)  # its rounding would hide a small error
def gradients(group):
    decoder, found = random_posterior(WORDS).decoder, {}
    trainer = Trainer(decoder, Schedule(steps=10, learning_rate=1e-3), point_estimates=True, group=group)
    parameters = [*decoder.model.named_parameters(), *decoder.guide.named_parameters()]
    trainer.optimizer.register_step_pre_hook(
        lambda *_: found.update({name: p.grad for name, p in parameters if p.grad is not None})
    )
    part, weight = group.part_of_batch(EXAMPLES)
    torch.manual_seed(3)
    trainer.step(decoder.batcher(EXAMPLES, 1.0)(part, 20, random.Random(0)), data_weight=weight)
    return found


if __name__ == "__main__":
    group, encode = ProcessGroup.launched(), Encoders._encode
    torch.save(gradients(group), f"gradients{group.rank}.pt")

    def counted(self, images, progress):
        with Path(f"encoded{group.rank}.txt").open("a") as file:
            file.writelines(f"{image}\n" for image in images.values())
        return encode(self, images, progress)

    Encoders._encode = counted
    os.environ["KACAP_CACHE"] = f"cache{group.rank}"
    main([*sys.argv[1:], "--workspace", f"workspace{group.rank}"])
