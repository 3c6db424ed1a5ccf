"""Gradient steps on the ELBO, and the schedule that takes the masks from open, through relaxed, to pruned."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pyro_kacap.devices import fast_precision
from pyro_kacap.errors import KacapError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.learning.elbo import elbo_terms
from pyro_kacap.models import Batch
from pyro_kacap.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    masks_from: float = 0.1  # until this share of the steps the masks stay open, so that members can earn their place
    pruned_from: float = 0.7  # from here on the masks are fixed, and the survivors adapt to the pruned network
    decay_from: float = 0.4  # from here on the learning rate falls to 0
    temperatures: tuple[float, float] = (0.67, 0.4)
    word_pace: float = 1.0  # the word offsets' learning rate, relative to the units'
    mask_travel: float = 120.0  # how far a mask's logit could move over the whole run
    scale_travel: float = 15.0  # the same for a weight's log-scale


class Objective(nn.Module):
    """The loss as one module, which is what DistributedDataParallel wraps."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__()
        self.model, self.guide = posterior.model, posterior.guide

    def forward(self, batch: Batch, data_weight: float) -> dict[str, Tensor]:
        """Every process has the whole KL and its own estimate of the likelihood, so their average has the KL once."""
        return elbo_terms(self.model, self.guide, batch, data_weight=data_weight)


class Trainer:
    """SVI on a posterior, in place. Point estimates train only if ``point_estimates`` is set.

    With ``only_field``, the members and words of every other field stay exactly at their prior.
    """

    def __init__(
        self,
        posterior: Posterior,
        schedule: Schedule,
        *,
        point_estimates: bool,
        only_field: int | None = None,
        group: ProcessGroup = ALONE,
    ) -> None:
        self.posterior, self.schedule, self.steps_taken = posterior, schedule, 0
        model, guide, rate = posterior.model, posterior.guide, schedule.learning_rate
        network = list(model.network.requires_grad_(point_estimates).parameters()) * point_estimates
        self._objective = group.averaging(Objective(posterior))
        banks = guide.banks
        self._held: list[tuple[nn.Module, Tensor]] = []
        if only_field is not None:
            self._held = [(bank, model.banks[name].owner != only_field) for name, bank in banks.items()]
            self._held.append((guide.words, model.words.owner != only_field))
        groups = [
            {"params": [p for p in network if p.dim() > 1], "peak": rate, "weight_decay": 0.1},
            {"params": [p for p in network if p.dim() <= 1], "peak": 3 * rate},
            {"params": [guide.words.loc], "peak": rate * schedule.word_pace},
            {"params": [b.loc for name, b in banks.items() if name.endswith("units")], "peak": rate},
            {"params": [b.loc for name, b in banks.items() if name.endswith("tokens")], "peak": 16 * rate},
            {
                "params": [rows.log_scale for rows in (guide.words, *banks.values())],
                "peak": min(0.05, schedule.scale_travel / schedule.steps),
            },
            {
                "params": [p for b in banks.values() for p in (b.mask_logit, b.log_stick_a, b.log_stick_b)],
                "peak": min(0.3, schedule.mask_travel / schedule.steps),
                # A settled mask's gradient comes in rare bursts, which a short memory would forget.
                "betas": (0.9, 0.999),
            },
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-12, weight_decay=0.0, fused=True)

    def step(self, batch: Batch, data_weight: float = 1.0) -> dict[str, float]:
        """Returns the loss's terms, per caption of the data set. ``data_weight`` evens out a group's unequal parts."""
        model = self.posterior.model
        self._follow_schedule()
        model.train()
        with fast_precision(self.posterior.device):
            terms = self._objective(batch.to(self.posterior.device), data_weight)
        loss = torch.stack(list(terms.values())).sum() / batch.total
        model.eval()
        if not loss.isfinite():
            raise KacapError("Training diverged and nothing was stored; try another seed or a lower learning rate.")
        self.optimizer.zero_grad()
        loss.backward()
        for module, rows in self._held:
            for parameter in module.parameters():
                if parameter.grad is not None:
                    parameter.grad[rows] = 0
        self.optimizer.step()
        self.steps_taken += 1
        return {name: term.item() / batch.total for name, term in terms.items()}

    def _follow_schedule(self) -> None:
        schedule, guide = self.schedule, self.posterior.guide
        progress = (self.steps_taken + 0.5) / schedule.steps
        hot, cold = schedule.temperatures
        guide.temperature = hot * math.pow(cold / hot, min(1.0, progress / schedule.pruned_from))
        guide.pruned = progress >= schedule.pruned_from
        *weights, masks = self.optimizer.param_groups
        for group in weights:
            group["lr"] = group["peak"] * min(progress / 0.04, 1.0, (1 - progress) / (1 - schedule.decay_from))
        masks["lr"] = masks["peak"] * (schedule.masks_from <= progress < schedule.pruned_from)


@torch.no_grad()
def caption_loss(posterior: Posterior, batches: Iterable[Batch]) -> float:
    """The pruned network's negative log-likelihood per action."""
    loss = weight = 0.0
    for batch in (batch.to(posterior.device) for batch in batches):
        context = posterior.network.read(batch.prompt, posterior.latents(batch.prompt.field))
        logits = posterior.network.predict(context, batch)
        costs = nn.functional.cross_entropy(logits.flatten(0, -2), batch.actions.flatten(), reduction="none")
        loss += float(costs @ batch.action_weights.flatten())
        weight += float(batch.action_weights.sum())
    return loss / weight


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a run, and give the caller's random state back afterwards."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        yield
