"""What a caption must be like apart from its keywords: its opening, its length, and the words that it avoids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import regex

from pyro_kacap.errors import KeywordError
from pyro_kacap.text.keywords import one_line, parse_keywords
from pyro_kacap.text.people import is_spoken_for, race_guesses
from pyro_kacap.text.tokens import token_keys, tokenize

MAX_INSTRUCTION_CHARACTERS = 1_000


@dataclass(frozen=True)
class Style:
    exclude: tuple[str, ...] = ()
    prefix: str = ""
    max_words: int | None = None  # counted between spaces, the prefix and the keywords included
    max_chars: int | None = None  # of the whole text
    instruction: str = ""  # what to write, in words
    # With these a guess at a person's race is excluded too: the words that were typed, and the terms that were taught.
    spoken: tuple[frozenset[str], frozenset[str]] | None = None

    @classmethod
    def of(
        cls,
        exclude: str | Iterable[str] | None = None,
        prefix: str | None = None,
        max_words: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
    ) -> "Style":
        """Clean what a person typed. The exclusions and the prefix each have the limits of keywords."""
        if max_words is not None and max_words < 1:
            raise KeywordError(f"A caption needs at least one word, so the maximum cannot be {max_words}.")
        if max_chars is not None and (not isinstance(max_chars, Integral) or max_chars < 1):
            raise KeywordError(f"The most characters is a whole number above 0, not {max_chars}.")
        if len(instruction or "") > MAX_INSTRUCTION_CHARACTERS:
            raise KeywordError(f"An instruction has at most {MAX_INSTRUCTION_CHARACTERS:,} characters; shorten it.")
        opening = "".join(parse_keywords([prefix or ""]))
        style = cls(
            parse_keywords(exclude), opening, max_words, max_chars and int(max_chars), one_line(instruction or "")
        )
        style.check(())
        return style

    def given(self) -> dict[str, Any]:
        """The arguments of ``of``, in their order."""
        return {name: getattr(self, name) for name in ("exclude", "prefix", "max_words", "max_chars", "instruction")}

    def over(self, other: "Style") -> "Style":
        """With the other's choices where this one makes none."""
        return Style(**{name: value or getattr(other, name) for name, value in self.given().items()})

    @property
    def opening(self) -> str:
        """What the model reads of the prefix. After a label, such as "Fig. 2:", it writes a whole caption."""
        return "" if self.prefix.endswith((",", ":", ";")) else self.prefix

    def check(self, keywords: Sequence[str], ordered: bool = False) -> None:
        """Refuse keywords that no caption in this style could hold."""
        for text in (self.prefix, *keywords):
            if phrase := self.excluded_in(token_keys(text)):
                raise KeywordError(f'"{text}" must be in the caption but "{phrase}" is excluded; drop one of them.')
        given = " ".join([self.prefix, *self.still_to_place(keywords, ordered)]).strip()
        for unit, needed, most in (
            ("words", len(given.split()), self.max_words),
            ("characters", len(given), self.max_chars),
        ):
            if most is not None and needed > most:
                raise KeywordError(
                    f"The keywords and the prefix take {needed} {unit} but the maximum is {most}; raise it."
                )

    def still_to_place(self, keywords: Sequence[str], ordered: bool) -> tuple[str, ...]:
        """The keywords that the prefix does not already hold, as typed."""
        opening, left = tokenize(self.prefix), list[str]()
        for keyword in keywords:
            held = keyword in self.prefix and _holds(opening, tokenize(keyword))
            if not held or (ordered and left):
                left.append(keyword)
        return tuple(left)

    def excluded_in(self, tokens: Sequence[str], guesses: bool = True) -> str | None:
        """The first excluded phrase among ``tokens``, in any letter case, also as part of a hyphenated word."""
        spoken = self.spoken if guesses else None
        parts = word_parts(tokens) if self.exclude or spoken else []
        guessed = (" ".join(guess) for guess in race_guesses(parts) if spoken and not is_spoken_for(guess, *spoken))
        found = (phrase for phrase, wanted in self._excluded if wanted[0] in parts and _holds(parts, wanted))
        return next(found, None) or next(guessed, None)

    @cached_property
    def _excluded(self) -> list[tuple[str, list[str]]]:
        return [(phrase, word_parts(token_keys(phrase))) for phrase in self.exclude]


def race_terms(captions: Iterable[Sequence[str]]) -> frozenset[str]:
    """Those that the captions' tokens use of people."""
    return frozenset(guess[0] for tokens in captions for guess in race_guesses(word_parts(tokens)))


def word_parts(tokens: Sequence[str]) -> list[str]:
    return [part for token in tokens for part in _parts(token)]


@lru_cache(maxsize=1 << 16)
def _parts(token: str) -> list[str]:
    return regex.split(r"(?<=\w)[-/](?=\w)", token.lower())


def _holds(whole: list[str], part: list[str]) -> bool:
    return any(whole[i : i + len(part)] == part for i, first in enumerate(whole) if first == part[0])
