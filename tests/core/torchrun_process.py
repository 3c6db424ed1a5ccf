"""Run by torchrun: saves the gradient of one step, and then fits through the command with a cache of its own."""

import os
import random
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from toy_world import random_posterior

from pyro_kacap.cli import main
from pyro_kacap.encoders import Encoders
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.learning.examples import Example, TupleMaker
from pyro_kacap.learning.svi import Schedule, Trainer

# Five, so that the parts are unequal. With these weights and given keywords, a batch does not depend on chance.
EXAMPLES = [Example(i, (3 + i, 4, 5 + i % 2), ((3 + i,),), (0.5, 1.0, 1.0, 1.0)) for i in range(5)]


@patch("pyro_kacap.devices.uses_bfloat16", lambda device: False)  # its rounding would hide a small error
def gradients(group):
    posterior = random_posterior(["red", "dog", "runs", "on", "grass"])
    features = torch.randn(5, 3, 5, generator=torch.Generator().manual_seed(0))
    trainer = Trainer(posterior, Schedule(steps=10, learning_rate=1e-3), point_estimates=True, group=group)
    part, weight = group.part_of_batch(EXAMPLES)
    maker = TupleMaker(posterior, EXAMPLES, 1.0)
    torch.manual_seed(3)
    trainer.step(maker.batch(part, features[[example.image for example in part]], 20, random.Random(0)), weight)
    parameters = [*posterior.model.named_parameters(), *posterior.guide.named_parameters()]
    return {name: parameter.grad for name, parameter in parameters if parameter.grad is not None}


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
