"""Keywords as people type them: for a caption, as a controlled list, or to search by."""

from collections.abc import Iterable

import regex

from pyro_kacap.errors import KeywordError
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_keys

MAX_KEYWORDS = 100
MAX_KEYWORD_TOKENS = 200
MAX_KEYWORD_CHARACTERS = 4_000
MAX_TERMS, MAX_TERM_CHARACTERS, MAX_QUERY_CHARACTERS = 50_000, 200, 1_000

# A comma between digits is part of a number.
_SEPARATOR = regex.compile(r"[;\n，；、]|(?<!\d),|,(?!\d)")
_ITEM = regex.compile(rf'\G(?: *"((?:[^"\n]|"")*)" *|(.*?))(?:{_SEPARATOR.pattern}|\Z)')


def parse_keywords(keywords: str | Iterable[str] | None) -> tuple[str, ...]:
    """Clean keywords, as typed and without repeats.

    A string is split at commas and semicolons, but not inside quotation marks around a whole keyword. A list is not.
    """
    items = [keywords] if isinstance(keywords, str) else list(keywords or ())
    if not all(isinstance(item, str) for item in items):
        raise KeywordError("Keywords must be text: pass one string, or a list of strings.")
    _check_limit(sum(map(len, items)), MAX_KEYWORD_CHARACTERS, "characters of keywords")
    if any(regex.search(r"\p{Cs}", item) for item in items):
        raise KeywordError("The keywords hold bytes that are not text; set the terminal's encoding to UTF-8.")
    if isinstance(keywords, str):
        items = [_unquoted(item) for item in _ITEM.finditer(keywords)]
    distinct: dict[tuple[str, ...], str] = {}
    for item in items:
        if keyword := one_line(item):
            distinct.setdefault(token_keys(keyword), keyword)
    _check_limit(len(distinct), MAX_KEYWORDS, "keywords")
    _check_limit(sum(map(len, distinct)), MAX_KEYWORD_TOKENS, "words and punctuation marks as keywords")
    return tuple(distinct.values())


def checked_count(count: int) -> int:
    if not 1 <= count <= MAX_KEYWORDS:
        raise KeywordError(f"The count of keywords lies between 1 and {MAX_KEYWORDS}, not {count}.")
    return count


class _Terms(tuple[str, ...]):
    """They are checked once, and not for each image."""


def checked_terms(terms: Iterable[str]) -> tuple[str, ...]:
    if isinstance(terms, _Terms):
        return terms
    if isinstance(terms, str):
        raise KeywordError("The terms are a list of texts, and not one text.")
    if len(given := {term.lower(): term for term in reversed([*terms])}) > MAX_TERMS:
        raise KeywordError(f"A controlled list has at most {MAX_TERMS:,} terms, not {len(given):,}; give a part of it.")
    if len(longest := max(given, key=len, default="")) > MAX_TERM_CHARACTERS:
        raise KeywordError(f'A term has at most {MAX_TERM_CHARACTERS} characters; shorten "{longest[:40]}...".')
    found = _Terms(one_line(term) for term in reversed(given.values()) if any(map(is_content_word, token_keys(term))))
    if not found:
        raise KeywordError("The controlled list has no terms; give one on each line.")
    return found


def checked_query(text: str) -> str:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise KeywordError(f"A search has at most {MAX_QUERY_CHARACTERS:,} characters; shorten it.")
    if not any(map(str.isalnum, text)):
        raise KeywordError("There is nothing to search for; type what the picture shows.")
    return one_line(text)


def one_line(text: str) -> str:
    return " ".join(regex.sub(r"[\p{Cc}\p{Cs}]", " ", text).split())


def join_keywords(keywords: Iterable[str]) -> str:
    """As one string, from which ``parse_keywords`` gives the same keywords."""
    items = [" ".join(keyword.split()) for keyword in keywords]
    return ", ".join('"' + item.replace('"', '""') + '"' if _needs_quotes(item) else item for item in items)


def _needs_quotes(keyword: str) -> bool:
    return bool(_SEPARATOR.search(keyword)) or (keyword.startswith('"') and not regex.match(r'"[^"]+"(?!")', keyword))


def _unquoted(item: regex.Match) -> str:
    """Marks that hold nothing together are part of the keyword, as in the title "Hamlet"."""
    if item[1] is None:
        return item[2]
    inner = item[1].replace('""', '"')
    return inner if _needs_quotes(inner) else f'"{item[1]}"'


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise KeywordError(f"One caption takes at most {limit:,} {unit}, not {count:,}; give fewer.")
