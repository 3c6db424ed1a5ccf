"""A sentence's keywords as a person would type them: mostly whole things, without their articles."""

import random
from collections.abc import Sequence

from pyro_kacap.decoding.examples import MOST_KEYWORDS, Span, spans_of
from pyro_kacap.text.tokens import join_tokens, token_key, token_keys
from recipes.sentences import Caption, Grammar

_COUNTS = {1: 1, 2: 3, 3: 7, 4: 5, 5: 2}  # how often a person types so many
_LINKS = ("of", "in", "on", "at", "with")


def typed(caption: Caption, grammar: Grammar, given: Sequence[str], rng: random.Random) -> tuple[str, ...]:
    """``given`` are among them. Each stands where its words first do, since the search never writes a pending one."""
    keys = [*map(token_key, caption)]
    found = zip(given, spans_of(keys, [[*token_keys(keyword)] for keyword in given]), strict=True)
    kept = {span: keyword for keyword, span in found if span}
    spans = [*kept]
    things = grammar.things(caption)
    offers = [(rng.random() / (1 if i else 1.5), _forms(keys, things, i, rng)) for i in range(len(things))]
    verbs = [i for i in range(1, len(keys)) if keys[i].endswith(("ing", "ed")) and grammar.is_verb(caption, i)]
    offers += [(3.5 * rng.random(), [(i, i + 1)]) for i in verbs]
    [count] = rng.choices([*_COUNTS], [*_COUNTS.values()])
    for start, end in (span for _, forms in sorted(offers) for span in forms):
        is_first = spans_of(keys, [keys[start:end]]) == [(start, end)]
        if (
            len(spans) < min(MOST_KEYWORDS, count + len(kept) // 2)
            and is_first
            and all(end <= a or b <= start for a, b in spans)
        ):
            spans.append((start, end))
    words = [keys[0], *caption[1:]]
    return tuple(kept.get((start, end)) or join_tokens(words[start:end]) for start, end in spans)


def _forms(keys: list[str], things: list[Span], i: int, rng: random.Random) -> list[Span]:
    """The ways to type a thing: whole, its last words, its noun apart from its adjective, or as part of a phrase."""
    (start, end), draw = things[i], rng.random()
    if end - start > 1 and "and" not in keys[start:end] and draw < 0.3:
        cut = rng.randrange(start + 1, end)
        return [(cut, end), (start, cut)] if draw < 0.1 else [(cut, end)]
    if draw > 0.95 and i + 1 < len(things) and keys[end] in _LINKS and things[i + 1][0] - end < 3:
        return [(start, things[i + 1][1])]  # "man in a suit"
    if 0.88 < draw <= 0.95 and i:
        lead = start - 2 if keys[start - 1] in ("a", "an", "the") else start - 1
        if keys[lead] in _LINKS[1:] or keys[lead].endswith("ing"):
            return [(lead, end)]  # "on the sand", "riding a horse"
    return [(start, end)]
