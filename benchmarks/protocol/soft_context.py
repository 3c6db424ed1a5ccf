"""Keywords as soft context: the decoder attends to all of them throughout, and nothing makes it write them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyro_kacap.decoding import Request
from pyro_kacap.decoding.requests import make_prompt, make_rules
from pyro_kacap.decoding.search import beam_search
from pyro_kacap.encoders import Encoders
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.examples import Example, Span, TupleMaker
from pyro_kacap.models.mc3_network import Constraints, MC3Context, MC3Network
from pyro_kacap.models.steps import Steps
from pyro_kacap.posterior import Posterior
from pyro_kacap.text.tokens import join_tokens


class SoftNetwork(MC3Network):
    def constraints(self, context: MC3Context, pending: Tensor) -> Constraints:
        shown = super().constraints(context, context.present[:, None].expand_as(pending))
        free = super().constraints(context, torch.zeros_like(pending))
        return shown._replace(pop_bias=free.pop_bias, barred=free.barred)


class SoftTuples(TupleMaker):
    def _steps(self, example: Example, spans: list[Span]) -> list[tuple[int, float]]:
        return super()._steps(example, [])


def softened(untrained: Posterior) -> Posterior:
    network = SoftNetwork(untrained.network.architecture)
    network.load_state_dict(untrained.network.state_dict())
    model, guide = initial_pair(network, untrained.model.tempering)
    return replace(untrained, model=model.eval(), guide=guide)


@torch.no_grad()
def soft_captions(posterior: Posterior, encoders: Encoders, requests: Sequence[Request]) -> list[list[str]]:
    context = posterior.network.read(make_prompt(posterior, encoders.meanings, requests, 0), posterior.latents(0))
    rules = [make_rules(posterior, Request(request.features)) for request in requests]
    spellings = posterior.vocabulary.spellings
    return [
        [join_tokens(spellings[action] for action in draft.actions[:-1]) for draft in found]
        for found in beam_search(Steps(posterior.network, context), rules, 4)  # type: ignore[arg-type]
    ]
