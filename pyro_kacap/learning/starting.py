"""The posterior that a fit or an update starts from."""

from dataclasses import replace

import torch
from torch import Tensor

from pyro_kacap.encoders import Encoders
from pyro_kacap.guides import inherit, initial_pair, without_updates
from pyro_kacap.learning.corpus import Corpus, Sentence
from pyro_kacap.models import Architecture, Network, Tempering, new_network
from pyro_kacap.models.atlas import Atlas
from pyro_kacap.posterior import Posterior
from pyro_kacap.settings import FitSettings
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.vocabulary import SPECIAL_NAMES, STRANGER

_MOST_SUMMARISED = 8_000  # images that set the features' scale and the atlas


@torch.no_grad()
def before_fit(
    corpus: Corpus, encoders: Encoders, settings: FitSettings, start: Posterior | None, progress: bool
) -> Posterior:
    """From ``start``, the fit keeps what was fitted, with its guide as the prior, and none of the later updates."""
    tempering = Tempering(settings.gaussian_weight, settings.mask_kl, slab=settings.priors != "paper")
    images = _spread(corpus.training)
    if start is None:
        vocabulary = corpus.vocabulary(Vocabulary())
        meanings = encoders.meanings(vocabulary.words, progress)
        network = _untrained_network(settings, corpus.features[images], meanings, encoders.aligned)
        model, guide = initial_pair(network, tempering)
    else:
        kept = start.network.architecture.fitted_words
        vocabulary = corpus.vocabulary(Vocabulary(start.vocabulary.spellings[len(SPECIAL_NAMES) : kept]))
        network = with_vocabulary(start.network, kept, vocabulary, encoders, progress, fitted=True)
        shape = network.architecture
        if settings.decoder in (None, shape.decoder):
            wake = {"units": shape.units // 4, "tokens": shape.pseudo_tokens // 4}
        else:  # it keeps its size, and the weights that both decoders have
            other, wake = new_network(replace(shape, decoder=settings.decoder)), {}
            other.load_state_dict(network.state_dict(), strict=False)
            network = other
        model, guide = inherit(
            *without_updates(start.model, start.guide), network, tempering, field=0, wake=wake, words=[]
        )
    unseen = corpus.features[_spread(corpus.validation) or images]
    atlas = Atlas.of(corpus.features.pooled(images), unseen[:, 0], network.oddness(unseen))
    longest = max(len(sentence.tokens) for sentence in corpus.training)
    capitalized = 2 * sum(sentence.tokens[0].islower() for sentence in corpus.training) < len(corpus.training)
    return Posterior(model.eval(), guide, vocabulary, atlas, longest, capitalized).to(encoders.device)


@torch.no_grad()
def with_vocabulary(
    old: Network, kept: int, vocabulary: Vocabulary, encoders: Encoders, progress: bool, *, fitted: bool
) -> Network:
    """A copy for ``vocabulary``, whose first ``kept`` words are ``old``'s. The rest start from their meanings.

    ``fitted`` gives the new words point estimates of their own.
    """
    state = {name: value.cpu() for name, value in old.state_dict().items()}
    new_words = vocabulary.spellings[kept:]
    meanings = [encoders.meanings(new_words, progress)] if new_words else []
    state["lexicon.meanings"] = torch.cat([state["lexicon.meanings"][:kept], *meanings])
    if fitted:
        own, bias = state["lexicon.own"], state["lexicon.bias"]
        state["lexicon.own"] = torch.cat([own, own[STRANGER].expand(len(new_words), -1)])
        state["lexicon.bias"] = torch.cat([bias, bias.median().expand(len(new_words))])
    network = new_network(replace(old.architecture, words=len(vocabulary), fitted_words=len(state["lexicon.own"])))
    network.load_state_dict(state)
    return network


def _untrained_network(settings: FitSettings, features: Tensor, meanings: Tensor, aligned: bool) -> Network:
    words = len(SPECIAL_NAMES) + len(meanings)
    network = new_network(
        Architecture(
            decoder=settings.decoder or "mc3",
            feature_tokens=features.shape[1],
            feature_width=features.shape[2],
            meaning_width=meanings.shape[1],
            aligned=aligned,
            fitted_words=words,
            words=words,
            width=settings.width,
            layers=settings.layers,
            units=settings.units,
            pseudo_tokens=settings.pseudo_tokens,
            expandable_units=settings.expandable_units,
            expandable_tokens=settings.expandable_tokens,
            multiplicative_residual=settings.multiplicative_residual,
            standard_normal_prior=settings.priors == "paper",
        )
    )
    spread = features.std(0, correction=0)
    network.feature_mean.copy_(features.mean(0))
    # The floor keeps a feature that hardly varies here from being blown up on other images.
    network.feature_scale.copy_(spread.clamp_min(max(0.5 * float(spread.mean()), 1e-3)))
    network.lexicon.meanings[len(SPECIAL_NAMES) :] = meanings
    network.lexicon.meaning_mean.copy_(meanings.mean(0))
    return network


def _spread(sentences: list[Sentence]) -> list[int]:
    images = sorted({sentence.image for sentence in sentences})
    return images[:: len(images) // _MOST_SUMMARISED + 1]
