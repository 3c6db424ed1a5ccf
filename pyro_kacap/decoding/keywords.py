"""The keywords that a model expects for an image, and its doubts about those that a person typed."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, zip_longest

import torch
from torch import Tensor

from pyro_kacap.decoding.decoder import KeywordScores
from pyro_kacap.decoding.support import Judge
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.results import Keyword
from pyro_kacap.text.english import is_content_word, singular
from pyro_kacap.text.keywords import MAX_TERMS
from pyro_kacap.text.spelling import near_spellings
from pyro_kacap.text.tokens import token_key, tokenize
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

_SPARE = 4  # so many more candidates are judged than are asked for
# Set on validation data, so that about one right keyword in a hundred draws a warning.
_MISFIT_BELOW, _PLAUSIBLE_ABOVE = -4.0, 0.5


def expected_keywords(judge: Judge, count: int, terms: Sequence[str] | None) -> tuple[Keyword, ...]:
    """Best supported first. Judging takes time, so only the likeliest candidates are judged."""
    wanted = count + _SPARE
    candidates = _distinct(_own_terms(judge, 2 * wanted), wanted) if terms is None else _listed(judge, terms, wanted)
    found = map(Keyword, candidates, judge.keywords(candidates))
    return tuple(sorted(found, key=lambda keyword: -keyword.support)[:count])


def likeliest_terms(judge: Judge, count: int) -> list[str]:
    """Quickly, since none is judged."""
    return _distinct(_own_terms(judge, 2 * count), count)


def _own_terms(judge: Judge, count: int) -> list[str]:
    if not ((field := judge.field) and field.facts):
        return _general_terms(judge, count)
    own = _by_facts(judge, [*field.lesson.typed_phrases, *field.words])[:count]  # a phrase comes before its own words
    if field.lesson.novelty <= 0.5 and len(own) == count:
        return own
    # A thin lesson lacks most of what a person would say next, so the decoder's own terms take every other place.
    general = _general_terms(judge, count)
    mixed = chain(own, general) if field.lesson.novelty <= 0.5 else chain.from_iterable(zip_longest(own, general))
    return [*filter(None, mixed)][:count]


def _general_terms(judge: Judge, count: int) -> list[str]:
    scores = judge.decoder.keyword_scores(judge.request.features, judge.request.field or 0)
    return suggestions(scores, count) if scores else []


def _listed(judge: Judge, terms: Sequence[str], count: int) -> list[str]:
    """SigLIP favours some terms for any image, so those that the model itself expects are candidates too."""
    if len(terms) <= 2 * count:
        return [*terms]
    encoders, expected = judge.decoder.encoders, {_stems(term) for term in _own_terms(judge, 10 * count)}
    found = [*_by_facts(judge, terms)[: count // 2], *[term for term in terms if _stems(term) in expected][:count]]
    if encoders.compares_words:
        meanings = encoders.meanings([term.lower() for term in terms], progress=True)
        found += [terms[i] for i in torch.mv(meanings, judge.request.features[0, : meanings.shape[1]]).topk(count)[1]]
    return [*dict.fromkeys(found)]


def _by_facts(judge: Judge, terms: Sequence[str]) -> list[str]:
    """Those whose words the field has, likeliest first."""
    if not (field := judge.field):
        return []
    chances = field.chances(judge.request.features[0], judge.request.identities).tolist()
    of_word = dict(zip(map(str.lower, field.words), chances, strict=True))
    of_term = {term: min((of_word.get(word, -math.inf) for word in _words(term)), default=-math.inf) for term in terms}
    return sorted((term for term in of_term if of_term[term] >= 0), key=lambda term: -of_term[term])


def _distinct(terms: Iterable[str], count: int) -> list[str]:
    """Without any that says no more than an earlier one, as "dogs" after "dog", or "court" after "tennis court"."""
    kept: list[str] = []
    for term in terms:
        if not any(_stems(term) <= _stems(other) for other in kept):
            kept = [*(other for other in kept if not _stems(other) < _stems(term)), term]
    return kept[:count]


@lru_cache(maxsize=2 * MAX_TERMS)
def _words(term: str) -> list[str]:
    return [word for word in tokenize(term.lower()) if is_content_word(word)]


@lru_cache(maxsize=2 * MAX_TERMS)
def _stems(term: str) -> frozenset[str]:
    return frozenset(map(singular, _words(term)))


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
