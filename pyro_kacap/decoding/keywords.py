"""The keywords that a model expects for an image: in its field's terms, or from a controlled list."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, zip_longest

import torch

from pyro_kacap.decoding import advice
from pyro_kacap.decoding.support import Judge
from pyro_kacap.results import Keyword
from pyro_kacap.text.english import is_content_word, singular
from pyro_kacap.text.keywords import MAX_TERMS
from pyro_kacap.text.tokens import tokenize

_SPARE = 4  # so many more candidates are judged than are asked for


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
    return advice.suggestions(scores, count) if scores else []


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
