"""What a caption must be like apart from its keywords: its opening, its length, and the words that it avoids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from pyro_kacap.errors import KeywordError
from pyro_kacap.text.keywords import parse_keywords
from pyro_kacap.text.tokens import token_keys, tokenize


@dataclass(frozen=True)
class Style:
    exclude: tuple[str, ...] = ()
    prefix: str = ""
    max_words: int | None = None  # counted between spaces, the prefix and the keywords included

    @classmethod
    def of(cls, exclude: str | Iterable[str] | None, prefix: str | None, max_words: int | None) -> "Style":
        """Clean what a person typed. The exclusions and the prefix each have the limits of keywords."""
        if max_words is not None and max_words < 1:
            raise KeywordError(f"A caption needs at least one word, so the maximum cannot be {max_words}.")
        style = cls(parse_keywords(exclude), "".join(parse_keywords([prefix or ""])), max_words)
        style.check(())
        return style

    @property
    def opening(self) -> str:
        """What the model reads of the prefix. After a label, such as "Fig. 2:", it writes a whole caption."""
        return "" if self.prefix.endswith((",", ":", ";")) else self.prefix

    def check(self, keywords: Sequence[str], ordered: bool = False) -> None:
        """Refuse keywords that no caption in this style could hold."""
        for text in (self.prefix, *keywords):
            if phrase := self.excluded_in(token_keys(text)):
                raise KeywordError(f'"{text}" must be in the caption but "{phrase}" is excluded; drop one of them.')
        needed = sum(len(text.split()) for text in (self.prefix, *self.still_to_place(keywords, ordered)))
        if self.max_words is not None and needed > self.max_words:
            raise KeywordError(
                f"The keywords and the prefix take {needed} words but the maximum is {self.max_words}; raise it."
            )

    def still_to_place(self, keywords: Sequence[str], ordered: bool) -> tuple[str, ...]:
        """The keywords that the prefix does not already hold, as typed."""
        opening, left = tokenize(self.prefix), list[str]()
        for keyword in keywords:
            held = keyword in self.prefix and _holds(opening, tokenize(keyword))
            if not held or (ordered and left):
                left.append(keyword)
        return tuple(left)

    def excluded_in(self, tokens: Sequence[str]) -> str | None:
        """The first excluded phrase among ``tokens``, in any letter case, also as part of a hyphenated word."""
        parts = _parts(tokens) if self.exclude else []
        return next((phrase for phrase, wanted in self._excluded if _holds(parts, wanted)), None)

    @cached_property
    def _excluded(self) -> list[tuple[str, list[str]]]:
        return [(phrase, _parts(token_keys(phrase))) for phrase in self.exclude]


def _parts(tokens: Sequence[str]) -> list[str]:
    return [part for token in tokens for part in regex.split(r"(?<=\w)[-/](?=\w)", token.lower())]


def _holds(whole: list[str], part: list[str]) -> bool:
    return any(whole[i : i + len(part)] == part for i, first in enumerate(whole) if first == part[0])
