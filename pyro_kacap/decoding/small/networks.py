"""The small transformer that a fit or an update starts from, with the vocabulary that its examples need."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch

from pyro_kacap.decoding.examples import Example
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.router import Router
from pyro_kacap.models.transformer import Architecture, Transformer
from pyro_kacap.settings import FitSettings
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.tokens import token_key
from pyro_kacap.text.vocabulary import SPECIAL_NAMES, STRANGER

_COMFORTABLE_VOCABULARY, _HIGHEST_MIN_COUNT = 3_000, 5


def corpus_vocabulary(corpus: Sequence[Example], start: Vocabulary) -> Vocabulary:
    """Every word of a small corpus. A large one drops its rarest words, which it could not learn anyway."""
    counts = Counter(map(token_key, chain.from_iterable(example.tokens for example in corpus)))
    ranked = sorted(counts.values(), reverse=True)
    min_count = 1 + min(_HIGHEST_MIN_COUNT - 1, sum(ranked[_COMFORTABLE_VOCABULARY:][:1]))
    typed = [token for example in corpus if example.keywords for token in example.typed]
    return start.extended((example.tokens for example in corpus), typed=typed, min_count=min_count)


@torch.no_grad()
def untrained(
    kind: type[Transformer],
    vocabulary: Vocabulary,
    router: Router,
    encoders: Encoders,
    settings: FitSettings,
    progress: bool,
) -> Transformer:
    meanings = encoders.meanings(vocabulary.words, progress)
    chosen = ("width", "layers", "units", "pseudo_tokens", "expandable_units", "expandable_tokens")
    shape = Architecture(
        feature_tokens=router.feature_mean.shape[0],
        feature_width=router.feature_mean.shape[1],
        meaning_width=meanings.shape[1],
        aligned=encoders.aligned,
        fitted_words=len(vocabulary),
        words=len(vocabulary),
        multiplicative_residual=settings.multiplicative_residual,
        standard_normal_prior=settings.priors == "paper",
        **{name: getattr(settings, name) for name in chosen},
    )
    network = kind(shape, vocabulary)
    network.feature_mean.copy_(router.feature_mean)
    network.feature_scale.copy_(router.feature_scale)
    network.lexicon.meanings[len(SPECIAL_NAMES) :] = meanings
    network.lexicon.meaning_mean.copy_(meanings.mean(0))
    return network


@torch.no_grad()
def with_vocabulary(
    old: Transformer, vocabulary: Vocabulary, encoders: Encoders, progress: bool, *, fitted: bool
) -> Transformer:
    """A copy for a vocabulary that goes on from ``old``'s. The new words start from their meanings.

    With ``fitted`` it goes on from the fitted words alone, and the new ones get point estimates of their own.
    """
    kept = old.architecture.fitted_words if fitted else len(old.vocabulary)
    state = {name: value.cpu() for name, value in old.state_dict().items()}
    new_words = vocabulary.spellings[kept:]
    meanings = [encoders.meanings(new_words, progress)] if new_words else []
    state["lexicon.meanings"] = torch.cat([state["lexicon.meanings"][:kept], *meanings])
    if fitted:
        own, bias = state["lexicon.own"], state["lexicon.bias"]
        state["lexicon.own"] = torch.cat([own, own[STRANGER].expand(len(new_words), -1)])
        state["lexicon.bias"] = torch.cat([bias, bias.median().expand(len(new_words))])
    shape = replace(old.architecture, words=len(vocabulary), fitted_words=len(state["lexicon.own"]))
    network = type(old)(shape, vocabulary)
    network.load_state_dict(state)
    return network
