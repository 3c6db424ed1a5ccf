"""Whether a field's captions state a column of the catalogue, as a shop's titles state the brand.

The lesson was taught without the catalogue. But if its captions hold the column's values, then this image's caption
should hold this image's value, and no other that the picture may suggest.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.known import Column, Fact
from pyro_kacap.text.tokens import is_closed, token_keys

_LONGEST_VALUE, _NAME = 8, 3  # words: past the first a value is prose, and up to the second it may always be a name


class _Stated(NamedTuple):
    longest: int  # of the values, in words and marks
    words: frozenset[str]  # those of the lesson that are there as a value of this column


def stated_facts(lesson: Lesson, known: Sequence[Fact]) -> tuple[list[str], frozenset[str]]:
    """The values that the caption should hold, and the lesson's words that would contradict them."""
    values, rivals = list[str](), set[str]()
    for fact in known:
        own, stated = token_keys(fact.value.lower()), _stated(lesson, fact.column)
        is_sentence = len(own) > _NAME and is_closed(own)
        if stated and len(own) <= stated.longest and not is_sentence:
            values.append(fact.value)
            rivals |= stated.words
    return values, frozenset(rivals.difference(*(token_keys(value.lower()) for value in values)))


@lru_cache(maxsize=64)
def _stated(lesson: Lesson, column: Column) -> _Stated | None:
    """None unless most captions have one of the column's values, or most of its rows' values are in a caption."""
    values, captions = {value for value in column.values if any(map(is_content_word, value))}, lesson.written
    spans = {row: span for row, tokens in enumerate(captions) if (span := _longest_among(values, tokens))}
    found = {tuple(captions[row][start:end]) for row, (start, end) in spans.items()}
    if 2 * len(spans) <= len(captions) and 2 * sum(value in found for value in column.values) <= len(column.values):
        return None
    # A table of a few rows shows few of the values. The others stand where those do: first, or after "by".
    before = {row: (["", *captions[row]])[start] for row, (start, _) in spans.items()}
    [(lead, count)] = Counter(before.values()).most_common(1)
    inside = Counter(word for row, (start, end) in spans.items() for word in {*captions[row][start:end]})
    if count > 0.8 * len(spans) and not is_content_word(lead or "a"):
        others = (["", *tokens] for row, tokens in enumerate(captions) if row not in spans)
        inside.update(tokens[tokens.index(lead) + 1] for tokens in others if lead in tokens[:-1])
    words = frozenset(word for word, uses in inside.items() if is_content_word(word) and 2 * uses > lesson.uses[word])
    return _Stated(max(_NAME, *map(len, found)) + 1, words)


def _longest_among(values: set[tuple[str, ...]], tokens: list[str]) -> tuple[int, int] | None:
    spans = ((i, i + n) for n in range(_LONGEST_VALUE, 0, -1) for i in range(len(tokens) - n + 1))
    return next((span for span in spans if tuple(tokens[span[0] : span[1]]) in values), None)
