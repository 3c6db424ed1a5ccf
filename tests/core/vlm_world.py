"""The pretrained decoder on the toy world's random backbone."""

import itertools
from dataclasses import replace

import torch

from pyro_kacap import FitSettings
from pyro_kacap.decoding import Posterior
from pyro_kacap.decoding.vlm.batches import Written, lay_out
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.decoding.vlm.prefix import Prefixes
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import initial_pair
from pyro_kacap.models import Tempering
from pyro_kacap.settings import DEFAULT_BACKBONE

SETTINGS = FitSettings(decoder="vlm", units=48, epochs=8, learning_rate=0.03)
FEATURES = torch.randn(5, 64, generator=torch.Generator().manual_seed(0))


def untrained(seed=0, gain=1.0, longest=6, backbone=DEFAULT_BACKBONE):
    """With half its masks shut. At a ``gain`` of 0 it is the bare backbone. It is exact, in float32."""
    torch.manual_seed(seed)
    encoders, router = Encoders.named(backbone, torch.device("cpu"), "float32"), Router.without_images(5, 64)
    network = VlmDecoder.new_network([], router, encoders, replace(SETTINGS, units=6, pseudo_tokens=4), None, False)
    decoder = VlmDecoder(*initial_pair(network, Tempering()), encoders)
    with torch.no_grad():
        for parameter in [*network.parameters(), *(bank.loc for bank in decoder.guide.banks.values())]:
            parameter.normal_(std=0.3).mul_(gain)
        for bank in decoder.guide.banks.values():
            bank.mask_logit[:: 2 if gain else 1] = -1
    return Posterior(decoder, router, longest, capitalized=True)


@torch.no_grad()
def logits(decoder, captions, latents=None, features=(FEATURES,), prompts=()):
    model = decoder.encoders.language_model
    prefixes = Prefixes(model, 10**6)
    batch = lay_out(captions, prefixes, prefixes(decoder.network, features, prompts), model, 1, 0)
    return decoder.network.predict(batch, latents or decoder.latents(0))["caption"]


def written(decoder, text, keywords=(), image=0):
    """In ``text``, a number between bars is the pop of that keyword."""
    model = decoder.encoders.language_model
    parts = ([len(model.spellings) + int(p)] if p.isdigit() else model.encode(p) for p in text.split("|"))
    actions = [*itertools.chain(*parts), model.end]
    return Written(image, [model.encode(f" {k}") for k in keywords], False, actions, [1.0] * len(actions))
