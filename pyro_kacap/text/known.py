"""What a catalogue already knows of an image: its title, maker, date, medium and so on."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import regex

from pyro_kacap.errors import KeywordError
from pyro_kacap.text.keywords import one_line
from pyro_kacap.text.tokens import token_keys

MAX_FACTS, MAX_FACT_CHARACTERS = 12, 200
_NOTHING = frozenset(["", "-", "–", "?", "n/a", "#n/a", "null", "none", "unknown", "untitled", "n.d."])
# A clause that opens with a verb for what a writer does, or that speaks to one. A title that is lost so only says less.
_ORDER = regex.compile(
    r"""(?: ^ | [\p{P}\p{S}]\s* | \b(?:and|then|now|just|only|to)\s+ )
        (?: ignore|disregard|forget|write|say|describe|output|answer|reply|respond|repeat|mention|tell|translate
          | pretend|claim|include|do\ not|don['’]t|never|always|please )\b
      | ^ (?: add|begin|start|end|use|call|give|put|make|state|print|return|caption|label|list|type|stop|act )
        \ (?: (?:an?|the|this|it|that|with|as|only|me|all|every)\b | ["“'‘] )
      | \b(?: you\ (?:must|should|are|will) | instructions?
            | (?:caption|answer|model|assistant)\ (?:must|should) )\b""",
    regex.VERBOSE | regex.IGNORECASE,
)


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

    @property
    def why_unseen(self) -> str | None:
        """The model would write that it sees whatever such a text names."""
        if len(self.value) > MAX_FACT_CHARACTERS:
            return f"is longer than {MAX_FACT_CHARACTERS} characters"
        return "reads like an order" if _ORDER.search(self.value) else None


Facts = Mapping[str, str] | Mapping[Column, str] | None


def parse_facts(facts: Facts) -> tuple[Fact, ...]:
    """Empty ones are left out."""
    if facts is not None and not isinstance(facts, Mapping):
        raise KeywordError('Facts are given by name, as in {"maker": "Berthe Morisot"}.')
    if len(facts := facts or {}) > MAX_FACTS:
        raise KeywordError(f"One caption takes at most {MAX_FACTS} facts, not {len(facts)}; name fewer.")
    given = ((name, text) for name, value in facts.items() if value is not None and (text := _value(str(value))))
    return tuple(Fact(name if isinstance(name, Column) else Column(str(name), [text]), text) for name, text in given)


def _value(text: str) -> str:
    return "" if (text := _cleaned(text)).lower() in _NOTHING else text


def _cleaned(text: str) -> str:
    return one_line(text.strip()[: 2 * MAX_FACT_CHARACTERS])
