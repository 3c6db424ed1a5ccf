"""What the keyword head makes of an image: words to suggest, and doubts about the ones that a person typed."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyro_kacap.decoding.draws import Draws
from pyro_kacap.decoding.requests import Request, field_of, make_prompt
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.spelling import near_spellings
from pyro_kacap.text.tokens import token_key, tokenize
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

# Set on validation data, so that about one right keyword in a hundred draws a warning.
_MISFIT_BELOW, _PLAUSIBLE_ABOVE = -4.0, 0.5


class Opinion(NamedTuple):
    likelihood: Tensor  # (vocabulary,): ln p(keyword | image)
    fit: Tensor  # (vocabulary,): how much better a word suits this image than an average one; 0 where it is unknown


@torch.no_grad()
def opinion(draws: Draws, request: Request) -> Opinion:
    """``fit`` adds the keyword head's log-odds against the mean image to the encoder's own standardised cosine."""
    posterior, network = draws.posterior, draws.posterior.network
    field, images = field_of(posterior, request), [request.features, network.feature_mean.cpu()]
    prompt = make_prompt(posterior, lambda _: torch.zeros(0), [Request(features) for features in images], field)
    context = network.read(prompt, draws.mean(field))
    here, anywhere = network.keyword_logits(context).log_softmax(-1)
    affinity = context.word_bias[0] - context.words.bias
    known = context.words.bias > NEVER / 2
    standardised = (affinity - affinity[known].mean()) / affinity[known].std(correction=0).clamp_min(1e-3)
    return Opinion(here.cpu(), ((here - anywhere + standardised) * known).cpu())


def keyword_warnings(draws: Draws, request: Request, familiar: bool) -> tuple[str, ...]:
    """A word that the model has never learned is not judged, unless it is one slip from a word that suits the image."""
    if not request.keywords:
        return ()
    vocabulary, (likelihood, fit), warnings = draws.posterior.vocabulary, opinion(draws, request), []
    for keyword in request.keywords:
        words = [word for word in tokenize(keyword) if is_content_word(token_key(word))]
        for word in words:
            if meant := [i for i in near_spellings(word, vocabulary) if fit[i] > _PLAUSIBLE_ABOVE]:
                spelling = vocabulary.spellings[max(meant, key=lambda i: float(likelihood[i]))]
                warnings.append(f'"{word}" may be a misspelling of "{spelling}".')
        if familiar and words and all(w in vocabulary and fit[vocabulary.id(w)] < _MISFIT_BELOW for w in words):
            warnings.append(f'"{keyword}" does not seem to fit this image.')
    return tuple(warnings)


def suggestions(draws: Draws, request: Request, count: int) -> list[str]:
    spellings, likelihood = draws.posterior.vocabulary.spellings, opinion(draws, request).likelihood
    likeliest = [i for i in likelihood.argsort(descending=True)[: 4 * count + 20].tolist() if i >= len(SPECIAL_NAMES)]
    return [spellings[i] for i in likeliest if likelihood[i] > NEVER / 2 and is_content_word(spellings[i])][:count]
