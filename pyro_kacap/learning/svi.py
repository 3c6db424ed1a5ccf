"""The ELBO, Pyro's SVI on it, and the schedule that takes the masks from open, through relaxed, to pruned."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import ELBO, SVI
from pyro.optim import PyroOptim
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor, nn
from torch.distributions import kl_divergence

from pyro_kacap.decoding import Decoder
from pyro_kacap.encoders.devices import fast_precision
from pyro_kacap.errors import KacapError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.models import Batch


class ExactKL_ELBO(ELBO):
    """The negative ELBO of Eqs. 15 and 20, with every KL in closed form.

    It equals ``TraceMeanField_ELBO``. That class also evaluates the density of every weight, which exact KL terms
    never use, and silently samples a KL that it does not know. This one raises instead.
    """

    data_weight = 1.0  # of the likelihood
    terms: dict[str, Tensor]  # those of the last loss, by the last part of their sites' names

    def differentiable_loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> Tensor:
        terms: dict[str, Any] = defaultdict(float)
        for model_trace, guide_trace in self._get_traces(model, guide, args, kwargs):
            for name, site in model_trace.nodes.items():
                if site["type"] != "sample":
                    continue
                if site["is_observed"]:
                    cost = -self.data_weight * site["fn"].log_prob(site["value"])
                else:
                    cost = kl_divergence(guide_trace.nodes[name]["fn"], site["fn"])
                cost = scale_and_mask(cost, site["scale"], site["mask"]).sum()
                terms[name.rpartition(".")[2]] += cost / self.num_particles
        self.terms = {name: term.detach() for name, term in terms.items()}
        return torch.stack(list(terms.values())).sum()

    @torch.no_grad()
    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        loss.backward()
        return loss.item()

    def _get_trace(self, model: Callable, guide: Callable, args: tuple, kwargs: dict) -> tuple[Any, Any]:
        guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
        model_trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(*args, **kwargs)
        return prune_subsample_sites(model_trace), guide_trace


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
    fastest_masks: float = 0.3  # and in one step
    scale_travel: float = 15.0  # the same for a weight's log-scale


class _JointOptimizer(PyroOptim):
    """One torch optimizer for all parameters. Pyro's own makes one for each, which rules out the fused kernel."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, held: list[tuple[nn.Module, Tensor]], group: ProcessGroup
    ) -> None:
        super().__init__(type(optimizer), {})
        self._optimizer, self._held, self._group = optimizer, held, group

    def __call__(self, params: Iterable[Tensor]) -> None:
        # Every process has the whole KL and its own estimate of the likelihood, so their average has the KL once.
        in_order = (parameter for part in self._optimizer.param_groups for parameter in part["params"])
        self._group.average([parameter.grad for parameter in in_order if parameter.grad is not None])
        for module, rows in self._held:
            for parameter in module.parameters():
                if parameter.grad is not None:
                    parameter.grad[rows] = 0
        self._optimizer.step()
        self._optimizer.zero_grad()


class Trainer:
    """SVI on a decoder, in place. Point estimates train only if ``point_estimates`` is set.

    With ``only_field``, the members and words of every other field stay exactly at their prior.
    """

    def __init__(
        self,
        decoder: Decoder,
        schedule: Schedule,
        *,
        point_estimates: bool,
        only_field: int | None = None,
        group: ProcessGroup = ALONE,
    ) -> None:
        self.decoder, self.schedule, self.steps_taken = decoder, schedule, 0
        model, guide, rate = decoder.model, decoder.guide, schedule.learning_rate
        network = list(model.network.requires_grad_(point_estimates).parameters()) * point_estimates
        banks = guide.banks
        held: list[tuple[nn.Module, Tensor]] = []
        self._idle: list[nn.Module] = []
        if only_field is not None:
            held = [(bank, model.banks[name].owner != only_field) for name, bank in banks.items()]
            self._idle = [bank for bank, rows in held if rows.all()]
            held.append((guide.words, model.words.owner != only_field))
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
                "peak": min(schedule.fastest_masks, schedule.mask_travel / schedule.steps),
                # A settled mask's gradient comes in rare bursts, which a short memory would forget.
                "betas": (0.9, 0.999),
            },
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-12, weight_decay=0.0, fused=True)
        fast_model = fast_precision(decoder.encoders.device)(model) if decoder.recipe.autocast else model
        self._elbo = ExactKL_ELBO()
        self._svi = SVI(fast_model, guide, _JointOptimizer(self.optimizer, held, group), self._elbo)

    def step(self, *parts: Batch, data_weight: float = 1.0) -> dict[str, float]:
        """One step on a batch, which may come in parts. Returns the loss's terms, per caption of the data set.

        ``data_weight`` evens out the unequal shares of a group's processes.
        """
        self._follow_schedule()
        self._elbo.data_weight, terms, svi = data_weight, defaultdict[str, float](float), self._svi
        self.decoder.model.train()
        for part in parts:
            scale, batch = len(part) / sum(map(len, parts)) / part.total, part.to(self.decoder.encoders.device)
            with pyro.get_param_store().scope(), poutine.scale(scale=scale), _without_gradients(self._idle):
                if part is parts[-1]:
                    svi.step(batch)
                else:
                    self._elbo.loss_and_grads(svi.model, svi.guide, batch)
            for name, term in self._elbo.terms.items():
                terms[name] += term.item()
        self.decoder.model.eval()
        if not math.isfinite(sum(terms.values())):
            raise KacapError("Training diverged and nothing was stored; try another seed or a lower learning rate.")
        self.steps_taken += 1
        return dict(terms)

    def _follow_schedule(self) -> None:
        schedule, guide = self.schedule, self.decoder.guide
        progress = (self.steps_taken + 0.5) / schedule.steps
        hot, cold = schedule.temperatures
        guide.temperature = hot * math.pow(cold / hot, min(1.0, progress / schedule.pruned_from))
        guide.pruned = progress >= schedule.pruned_from
        *weights, masks = self.optimizer.param_groups
        for part in weights:
            part["lr"] = part["peak"] * min(progress / 0.04, 1.0, (1 - progress) / (1 - schedule.decay_from))
        masks["lr"] = masks["peak"] * (schedule.masks_from <= progress < schedule.pruned_from)


@contextmanager
def _without_gradients(modules: Iterable[nn.Module]) -> Iterator[None]:
    try:
        for module in modules:
            module.requires_grad_(False)
        yield
    finally:
        for module in modules:
            module.requires_grad_(True)


@torch.no_grad()
def caption_loss(decoder: Decoder, batches: Iterable[Batch]) -> float:
    """The pruned network's negative log-likelihood per action."""
    loss = weight = 0.0
    for batch in (batch.to(decoder.encoders.device) for batch in batches):
        loss, weight = loss + float(caption_cost(decoder, batch)), weight + float(batch.action_weights.sum())
    return loss / weight


def caption_cost(decoder: Decoder, batch: Batch) -> Tensor:
    logits = decoder.network.predict(batch, decoder.latents(batch.field))["caption"]
    costs = nn.functional.cross_entropy(logits.flatten(0, -2), batch.actions.flatten(), reduction="none")
    return costs @ batch.action_weights.flatten()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a run, and give the caller's random state back afterwards."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        yield
