"""What the keyword head makes of an image: words to suggest, and doubts about the ones that a person typed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyro_kacap.decoding.decoder import KeywordScores
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.spelling import near_spellings
from pyro_kacap.text.tokens import token_key, tokenize
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

# Set on validation data, so that about one right keyword in a hundred draws a warning.
_MISFIT_BELOW, _PLAUSIBLE_ABOVE = -4.0, 0.5


def with_facts(scores: KeywordScores, field: TaughtField, chances: Tensor) -> KeywordScores:
    """The field's words are as likely as its facts say. They fit the image if either the facts or the head find so."""
    numbers = torch.tensor([scores.words.id(word) for word in field.words])
    known, likelihood, fit = numbers >= len(SPECIAL_NAMES), scores.likelihood.clone(), scores.fit.clone()
    likelihood[numbers[known]] = chances[known].log().to(likelihood)
    fit[numbers[known]] = fit[numbers].maximum((chances / field.usual_chances).log())[known].to(fit)
    return KeywordScores(scores.words, likelihood, fit)


def warnings(scores: KeywordScores, keywords: Sequence[str], familiar: bool) -> tuple[str, ...]:
    """A word that the model has never learned is not judged, unless it is one slip from a word that suits the image."""
    (vocabulary, likelihood, fit), warnings = scores, []
    for keyword in keywords:
        words = [word for word in tokenize(keyword) if is_content_word(token_key(word))]
        for word in words:
            if meant := [i for i in near_spellings(word, vocabulary) if fit[i] > _PLAUSIBLE_ABOVE]:
                spelling = vocabulary.spellings[max(meant, key=lambda i: float(likelihood[i]))]
                warnings.append(f'"{word}" may be a misspelling of "{spelling}".')
        if familiar and words and all(w in vocabulary and fit[vocabulary.id(w)] < _MISFIT_BELOW for w in words):
            warnings.append(f'"{keyword}" does not seem to fit this image.')
    return tuple(warnings)


def suggestions(scores: KeywordScores, count: int) -> list[str]:
    spellings, likelihood = scores.words.spellings, scores.likelihood
    likeliest = [i for i in likelihood.argsort(descending=True)[: 4 * count + 20].tolist() if i >= len(SPECIAL_NAMES)]
    return [spellings[i] for i in likeliest if likelihood[i] > NEVER / 2 and is_content_word(spellings[i])][:count]
