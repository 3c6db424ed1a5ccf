"""What a catalogue already knows of an image: its title, maker, date, medium and so on."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from textwrap import shorten
from typing import NamedTuple

from pyro_kacap.errors import KeywordError
from pyro_kacap.text.keywords import one_line
from pyro_kacap.text.tokens import token_keys

MAX_FACTS, MAX_FACT_CHARACTERS = 12, 200
_NOTHING = frozenset(["", "-", "–", "?", "n/a", "#n/a", "null", "none", "unknown", "untitled", "n.d."])


class Column:
    """A kind of fact. Its ``values`` throughout the catalogue show whether a field's captions state it."""

    def __init__(self, name: str, values: Iterable[str]) -> None:
        self.name, self._values = _cleaned(name), tuple(values)

    @cached_property
    def values(self) -> tuple[tuple[str, ...], ...]:
        """Each row's words, in lower case."""
        return tuple(token_keys(text.lower()) for value in self._values if (text := _value(value)))


class Fact(NamedTuple):
    column: Column
    value: str


Facts = Mapping[str, str] | Mapping[Column, str] | None


def parse_facts(facts: Facts) -> tuple[Fact, ...]:
    """Empty ones are left out, and of a long one the model sees the beginning."""
    if facts is not None and not isinstance(facts, Mapping):
        raise KeywordError('Facts are given by name, as in {"maker": "Berthe Morisot"}.')
    if len(facts := facts or {}) > MAX_FACTS:
        raise KeywordError(f"One caption takes at most {MAX_FACTS} facts, not {len(facts)}; name fewer.")
    given = ((name, text) for name, value in facts.items() if value is not None and (text := _value(str(value))))
    return tuple(Fact(name if isinstance(name, Column) else Column(str(name), [text]), text) for name, text in given)


def _value(text: str) -> str:
    return "" if (text := _cleaned(text)).lower() in _NOTHING else text


def _cleaned(text: str) -> str:
    text = one_line(text[: 2 * MAX_FACT_CHARACTERS])
    return shorten(text, MAX_FACT_CHARACTERS, placeholder="", break_on_hyphens=False)
