"""What a field brings to a caption whole: a sentence that it was taught, or facts that its wording would not reach."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from pyro_kacap.decoding.beam import DEFAULT_BEAM
from pyro_kacap.decoding.decoder import Piece, Request, Search
from pyro_kacap.decoding.examples import MOST_KEYWORDS, Span, spans_of
from pyro_kacap.decoding.vlm.worth import Worth
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.fields.columns import stated_facts
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.models.wording import USUAL_FROM, stock_fit, sure_above
from pyro_kacap.text.style import word_parts
from pyro_kacap.text.tokens import join_tokens, token_key, token_keys, tokenize

Chances = Mapping[str, float]  # of the field's words for one image, in lower case
Wording = Callable[[Sequence[Request], Search, Worth | None], Iterator[list[list[Piece]]]]


def in_field(
    field: TaughtField, requests: Sequence[Request], search: Search, model: LanguageModel, word: Wording
) -> Iterator[list[list[Piece]]]:
    """Each request's captions: those that the units ``word`` with the field's facts, after any that is taken whole."""
    stating, stated = zip(*(_catalogued(field, request) for request in requests), strict=True)
    chances = [field.chances(request.features[0], request.identities) for request in requests]
    by_word = [dict(zip(map(str.lower, field.words), each.tolist(), strict=True)) for each in chances]
    sure = [sure_facts(field, request, own) for request, own in zip(stating, by_word, strict=True)]
    worth, added = Worth.of(field, chances, model) if field.facts else None, [*stated]
    taught = [None if search.noise else taught_caption(field, r, own) for r, own in zip(stating, by_word, strict=True)]
    if any(sure) or any(taught):  # what the units write may not be the caption
        search = search._replace(settled=None)
    found = [*word(stating, search, worth)]
    # The units put a fact best by themselves, so it is placed for them only if they leave it out.
    if lacking := [i for i, captions in enumerate(found) if not _has_all(captions, sure[i])]:
        again = word([_with(stating[i], sure[i]) for i in lacking], search, worth and worth.only(lacking))
        for i, captions in zip(lacking, again, strict=True):
            found[i], added[i] = captions, stated[i] | sure[i]
    for whole, facts, worded in zip(taught, added, found, strict=True):
        captions = _distinct([whole, *worded])[: search.beam or DEFAULT_BEAM] if whole else worded
        captions = [[own_word for piece in pieces for own_word in _as_own(piece, facts)] for pieces in captions]
        unmeasured = ([p._replace(uncertainty=math.nan) for p in pieces] for pieces in captions[search.measured :])
        yield [*captions[: search.measured], *unmeasured]


def taught_caption(field: TaughtField, request: Request, chances: Chances) -> list[Piece] | None:
    """The image's own, or else the best stock sentence that the facts bear out, if it obeys the request."""
    for text in _borne_out(field, request, chances):
        tokens = tokenize(text)
        if (spans := _keyword_spans(tokens, request)) is not None:
            return _pieces(tokens, dict(zip(spans, request.pending, strict=True)), chances)
    return None


def _catalogued(field: TaughtField, request: Request) -> tuple[Request, dict[str, float]]:
    """With the catalogue's values that the field states as keywords, and their rivals excluded; and those values."""
    (values, rivals), style = stated_facts(field.lesson, request.seen), request.style
    given, room = {*word_parts(token_keys(" ".join([style.prefix, *request.keywords])))}, request.room
    placed: dict[str, float] = {}
    for value in [] if request.ordered else values:
        keys, words = word_parts(token_keys(value)), len(" ".join([*placed, value]).split())
        if not (given.issuperset(keys) or style.excluded_in(keys) or (room is not None and 2 * words > room)):
            placed[value], given = 1.0, given.union(keys)
    excluded = (*style.exclude, *(word for word in sorted(rivals) if not given.issuperset(word_parts([word]))))
    return _with(replace(request, style=replace(style, exclude=excluded)), placed), placed


def sure_facts(field: TaughtField, request: Request, chances: Chances) -> dict[str, float]:
    """Phrases that are sure and too rare for the units, each with its chance. They are placed like keywords.

    There are none where the user has asked for an order or a length, which they could get in the way of.
    """
    if request.ordered or request.room is not None:
        return {}
    given = {_stem(key) for text in (request.style.prefix, *request.keywords) for key in token_keys(text)}
    least = sure_above(field.lesson.novelty)
    likely = sorted((word for word in field.words if chances[word.lower()] > least), key=lambda w: chances[w.lower()])
    sure = [*{_stem(word): word for word in likely if _stem(word) not in given}.values()]
    found = {
        " ".join(phrase): min(chances[word.lower()] for word in phrase)
        for phrase in _phrases(sure, field.lesson)
        if any(field.lesson.uses[word.lower()] < USUAL_FROM for word in phrase)
        and not request.style.excluded_in(phrase)
    }
    surest = sorted(found, key=found.__getitem__, reverse=True)[: max(0, MOST_KEYWORDS - len(request.pending))]
    return {phrase: found[phrase] for phrase in surest}


def doubt(chance: float) -> float:
    """The entropy of a fact, over its largest possible value."""
    return -sum(p * math.log2(p) for p in (chance, 1 - chance) if p > 0)


def _has_all(captions: list[list[Piece]], facts: Mapping[str, float]) -> bool:
    said = {_stem(key) for pieces in captions[:1] for piece in pieces for key in token_keys(piece.text)}
    return said.issuperset(_stem(key) for fact in facts for key in token_keys(fact))


def _with(request: Request, facts: Mapping[str, float]) -> Request:
    return replace(request, keywords=(*request.keywords, *facts), added=request.added + len(facts))


def _as_own(piece: Piece, facts: Mapping[str, float]) -> list[Piece]:
    """A fact was placed like a keyword, but it is the model's word and not the user's."""
    if not (piece.keyword and piece.text in facts):
        return [piece]
    return [
        piece._replace(text=word, keyword=False, uncertainty=doubt(facts[piece.text])) for word in piece.text.split()
    ]


def _distinct(captions: list[list[Piece]]) -> list[list[Piece]]:
    texts = [[piece.text.lower() for piece in pieces] for pieces in captions]
    return [pieces for i, pieces in enumerate(captions) if texts[i] not in texts[:i]]


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")


def _borne_out(field: TaughtField, request: Request, chances: Chances) -> Iterator[str]:
    lesson = field.lesson
    if (row := lesson.row_of(request.features[0], request.identities)) is not None and not lesson.weak[row]:
        yield lesson.captions[row]
    if field.facts and field.facts.has_stock_sentences:
        rows = zip(lesson.captions, lesson.contents, lesson.weak, strict=True)
        fits = {text: stock_fit([chances.get(w, 0.0) for w in sorted(words)]) for text, words, weak in rows if not weak}
        yield from sorted((text for text in fits if fits[text] > 0), key=fits.__getitem__, reverse=True)


def _keyword_spans(tokens: list[str], request: Request) -> list[Span] | None:
    """Where the sentence has each keyword. None if it lacks one, or breaks another of the request's rules."""
    style, spans = request.style, spans_of([*map(token_key, tokens)], [[*token_keys(k)] for k in request.pending])
    found = [span for span in spans if span]
    if style.opening or len(found) < len(spans) or (request.ordered and found != sorted(found)):
        return None
    text = f"{style.prefix} {join_tokens(tokens)}"
    return None if style.excluded_in(token_keys(text)) or len(text.split()) > (style.max_words or math.inf) else found


def _pieces(tokens: list[str], keywords: Mapping[Span, str], chances: Chances) -> list[Piece]:
    starts, pieces, place = {start: (end, text) for (start, end), text in keywords.items()}, list[Piece](), 0
    while place < len(tokens):
        end, text = starts.get(place, (place + 1, tokens[place]))
        pieces.append(Piece(text, place in starts, len(pieces) + 1, doubt(chances.get(text.lower(), 1.0))))
        place = end
    return pieces


def _phrases(words: list[str], lesson: Lesson) -> list[list[str]]:
    """Two words join if the rarer of them mostly stands so in the lesson, as in "tennis court"."""
    phrases, (pairs, counts) = [[word] for word in words], _neighbours(lesson)
    for first, second in sorted(
        ((a, b) for a in words for b in words), key=lambda p: -pairs[p[0].lower(), p[1].lower()]
    ):
        before = next((phrase for phrase in phrases if phrase[-1] == first), None)
        after = next((phrase for phrase in phrases if phrase[0] == second), None)
        usual = 2 * pairs[first.lower(), second.lower()] > min(counts[first.lower()], counts[second.lower()])
        if usual and before and after and before is not after:
            phrases.remove(after)
            before += after
    return phrases


@lru_cache(maxsize=8)
def _neighbours(lesson: Lesson) -> tuple[Counter[tuple[str, str]], Counter[str]]:
    """How often each pair of tokens stands side by side in a caption, and how often each token occurs there."""
    pairs = Counter(pair for tokens in lesson.written for pair in pairwise(tokens))
    return pairs, Counter(token for tokens in lesson.written for token in tokens)
