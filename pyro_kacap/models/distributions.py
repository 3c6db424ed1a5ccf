"""Two small distributions that Pyro lacks."""

from typing import ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import register_kl
from torch.nn.functional import logsigmoid

CERTAIN = 30.0  # a logit whose probability is 0 or 1 for every purpose, yet leaves no denormal numbers behind


class Mask(TorchDistribution):
    """Bernoulli masks, whose samples carry gradients. A ``temperature`` relaxes them to the Concrete distribution.

    Without one they are 0 or 1, with a relaxed sample's gradient (the straight-through estimator).
    Its density and KL are the Bernoulli's either way. Pyro would reject a ``RelaxedBernoulli`` guide against a
    ``Bernoulli`` prior, and torch's Bernoulli KL is infinite once a probability rounds to 0 or 1.
    """

    arg_constraints: ClassVar[dict] = {"logits": constraints.real}
    support = constraints.boolean  # so that Pyro's continuous autoguides refuse it
    has_rsample = True

    def __init__(self, logits: Tensor, temperature: float | None = None) -> None:
        self.logits, self.temperature = logits, temperature
        super().__init__(logits.shape, validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: None = None) -> "Mask":
        return Mask(self.logits.expand(batch_shape), self.temperature)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        uniform = torch.rand(self._extended_shape(sample_shape), device=self.logits.device)
        noisy = self.logits + uniform.logit(eps=1e-7)
        relaxed = (noisy / (self.temperature or 1.0)).clamp(-CERTAIN, CERTAIN).sigmoid()
        return relaxed if self.temperature else (noisy > 0) + (relaxed - relaxed.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        return value * logsigmoid(self.logits) + (1 - value) * logsigmoid(-self.logits)


@register_kl(Mask, Mask)
def _mask_kl(q: Mask, p: Mask) -> Tensor:
    """Eq. 18, without its stray logarithms."""
    probability = q.logits.sigmoid()
    return q.log_prob(probability) - p.log_prob(probability)


class Choice(TorchDistribution):
    """A categorical distribution that scores through the fused ``log_softmax``, which torch's own does not."""

    arg_constraints: ClassVar[dict] = {}
    support = constraints.nonnegative_integer

    def __init__(self, logits: Tensor, batch_shape: tuple[int, ...] | None = None) -> None:
        self.logits = logits
        super().__init__(torch.Size(logits.shape[:-1] if batch_shape is None else batch_shape), validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: None = None) -> "Choice":
        return Choice(self.logits, batch_shape)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return torch.distributions.Categorical(logits=self.logits.expand(*self.batch_shape, -1)).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        rows, value = self.logits.float().log_softmax(-1), value.expand(self.batch_shape)
        if rows.shape[-2:-1] == (1,):  # several choices from each row, which would be large if it were repeated
            return rows.expand(*value.shape[:-1], 1, -1).gather(-1, value[..., None, :]).squeeze(-2)
        return rows.expand(*value.shape, -1).gather(-1, value[..., None]).squeeze(-1)
