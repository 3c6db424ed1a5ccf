"""What to offer in place of a doubtful word."""

import math

from pyro_kacap.decoding.keywords import likeliest_terms
from pyro_kacap.decoding.support import Judge
from pyro_kacap.results import Mended, Span
from pyro_kacap.text.english import is_content_word, is_plural, same_but_for_number
from pyro_kacap.text.mending import with_word, without
from pyro_kacap.text.tokens import tokenize

_REPLACEMENTS = 3  # that are offered
_RIVALS, _EXPECTED, _NEAREST, _CUTS = 5, 16, 3, 5  # that are tried
_CONTEXT = 200  # characters on either side
_WORTH_OF_A_WORD = 7.0  # nats, about what a content word costs; or the shortest sentence would always be the likeliest


def mended(judge: Judge, text: str, span: Span) -> tuple[Mended, ...]:
    replaced = [Mended(with_word(text, span, word), word) for word in _candidates(judge, text, span)]
    removed = [Mended(cut, None) for cut in without(text, span)[:_CUTS]]
    plainest = removed[:1]
    start, rest = max(0, span[0] - _CONTEXT), max(0, len(text) - span[1] - _CONTEXT)
    texts = [tokenize(each.text[start : len(each.text) - rest]) for each in (*replaced, *removed)]
    if texts and (likelihoods := judge.decoder.likelihoods(judge.request, texts)):
        words = [each.word.lower() for each in replaced if each.word]
        facts = judge.field.said_of(judge.request.features[0], words) if judge.field else {}
        scores = {}
        for each, tokens, likelihood in zip((*replaced, *removed), texts, likelihoods, strict=True):
            chance, usual, _ = facts.get((each.word or "").lower(), (1.0, 1.0, 1.0))
            said = sum(map(is_content_word, tokens)) * (each.word is None)
            scores[each] = likelihood + _WORTH_OF_A_WORD * said + math.log((chance + 1e-3) / (usual + 1e-3))
        for options in (replaced, removed):
            options.sort(key=lambda each: -scores[each])
    return (*replaced[:_REPLACEMENTS], *dict.fromkeys([*removed[:1], *plainest]))


def _candidates(judge: Judge, text: str, span: Span) -> list[str]:
    """Those that the decoder would write in its place, and those nearest in meaning among the expected keywords."""
    old, said, decoder = text[slice(*span)].lower(), tokenize(text.lower()), judge.decoder

    def fits(word: str) -> bool:
        same_number = is_plural([word.lower()]) == is_plural(tokenize(old)) and (word == "one") == (old == "one")
        return same_number and not any(same_but_for_number(word.lower(), own) for own in said)

    rivals = [*filter(fits, decoder.rivals(judge.request, tokenize(text[max(0, span[0] - _CONTEXT) : span[1]])))]
    expected = [*filter(fits, likeliest_terms(judge, _EXPECTED))]
    meanings = decoder.encoders.meanings([old, *map(str.lower, expected)])
    nearest = sorted((meanings[1:] @ meanings[0]).argsort(descending=True)[:_NEAREST].tolist())
    return [*{word.lower(): word for word in (*rivals[:_RIVALS], *(expected[i] for i in nearest))}.values()]
