"""The negative ELBO of Eqs. 15 and 20, term by term."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor
from torch.distributions import kl_divergence


def elbo_terms(model: Callable, guide: Callable, *args: Any, data_weight: float = 1.0) -> dict[str, Tensor]:
    """One-sample estimates that add up to the loss, keyed by the last part of the sites' names.

    The sum is what ``pyro.infer.TraceMeanField_ELBO`` gives. That class also evaluates the density of every weight,
    which exact KL terms never use, and silently samples a KL that it does not know. This raises instead.
    """
    guide_trace = poutine.trace(guide).get_trace(*args)
    model_trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(*args)
    terms: dict[str, Any] = defaultdict(float)
    for name, site in prune_subsample_sites(model_trace).nodes.items():
        if site["type"] != "sample":
            continue
        if site["is_observed"]:
            cost = -data_weight * site["fn"].log_prob(site["value"])
        else:
            cost = kl_divergence(guide_trace.nodes[name]["fn"], site["fn"])
        terms[name.rpartition(".")[2]] += scale_and_mask(cost, site["scale"], site["mask"]).sum()
    return dict(terms)
