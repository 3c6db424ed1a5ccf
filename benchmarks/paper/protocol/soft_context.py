"""Keywords as soft context: the decoder attends to all of them throughout, and nothing makes it write them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyro_kacap.decoding import Example, Posterior, Request
from pyro_kacap.decoding.examples import Span
from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.mc3.decoder import MC3Batcher, MC3Decoder
from pyro_kacap.decoding.mc3.search import beam_search
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.guides import initial_pair
from pyro_kacap.models.mc3 import Constraints, MC3Context, MC3Network
from pyro_kacap.text.tokens import join_tokens


class SoftNetwork(MC3Network):
    def constraints(self, context: MC3Context, pending: Tensor) -> Constraints:
        shown = super().constraints(context, context.present[:, None].expand_as(pending))
        free = super().constraints(context, torch.zeros_like(pending))
        return shown._replace(pop_bias=free.pop_bias, barred=free.barred)


class SoftBatcher(MC3Batcher):
    def steps(self, example: Example, spans: list[Span]) -> list[tuple[int, float]]:
        return super().steps(example, [])


def softened(untrained: Posterior) -> Posterior:
    old = untrained.decoder
    network = SoftNetwork(old.network.architecture, old.network.vocabulary)
    network.load_state_dict(old.network.state_dict())
    return replace(untrained, decoder=MC3Decoder(*initial_pair(network, old.model.tempering), old.encoders))


@torch.no_grad()
def soft_captions(posterior: Posterior, requests: Sequence[Request]) -> list[list[str]]:
    decoder, spellings = posterior.decoder, posterior.decoder.vocabulary
    assert isinstance(decoder, MC3Decoder)
    context = decoder.network.read(decoder.prompt(requests), decoder.latents(0))
    cache = KVCache(decoder.network, context, FrozenStack(decoder.network, context.latents))
    rules = [decoder.rules(Request(request.features), posterior.longest_caption) for request in requests]
    return [
        [join_tokens(spellings[action] for action in hypothesis.actions[:-1]) for hypothesis in found]
        for found in beam_search(cache, rules, 4)
    ]
