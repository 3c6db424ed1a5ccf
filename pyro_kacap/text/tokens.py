"""Text to tokens and back. A token is a word or a punctuation mark, with its letter case."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex

logger = logging.getLogger(__name__)

MAX_CAPTION_TOKENS = 320
MAX_CAPTION_CHARACTERS = 10_000

SENTENCE_ENDS = frozenset(".!?")
_HUG_LEFT = SENTENCE_ENDS | {",", ";", ":", ")", "]", "}", "%", "°", "'", "’", "”", "'s", "’s"}
_HUG_RIGHT = frozenset("([{“‘$#")

# A sign stays with the word or number that it touches, since apart it would mean something else.
_TOKEN = regex.compile(
    r"""(?:\p{L}\.){2,}                                       # i.e.
      | (?: (?<![\w.)\]-]) (?: (?: (?:\+/)?- | (?&sign)+ )? \.? (?=\d) | [+°@] ) )?  # -5, ±2, .5, °C
        (?&letters)
        (?: [-/](?&letters)                                   # T2-weighted, and/or
          | (?<=\d)[.,:]\d(?&letters)?                        # 3.5, 1,000
          | ['’](?!s\b)(?&letters)                            # don't
          | (?: (?&sign) | [&*%] )+ [-/]? (?&letters)         # T1+C, pH<7, 5%-10%
        )*
        (?: [+−]+ | \p{Sc} | [-/](?![^.,;)]) )?               # CD4+, 5€, ER-
      | ['’]s\b
      | [\p{Sm}/-]{2,}                                        # +/-, <=
      | \X                                                    # any other mark
        (?(DEFINE) (?<sign>(?!\$)[\p{Sm}\p{Sc}°^@]) (?<letters>[\w\p{No}]+) )""",
    regex.VERBOSE,
)
_ORDINARY = regex.compile(r"(?![ßµ])(?=\p{Latin})[\p{Ll}\p{M}'’-]+(?![\p{L}\p{M}\p{N}'’-])")


def tokenize(text: str) -> list[str]:
    return [token for chunk in text.split() for token in _chunk_tokens(chunk)]


def spans_of(pieces: Iterable[str], text: str) -> list[tuple[int, int]]:
    """Where each stands in the text that they make up."""
    spans, end = [], 0
    for piece in pieces:
        start = max(end, text.find(piece, end))
        spans.append((start, end := start + len(piece)))
    return spans


def training_tokens(captions: Iterable[str | None]) -> list[list[str]]:
    tokens = [tokenize(caption or "") for caption in captions]
    if count := sum(len(caption) > MAX_CAPTION_TOKENS for caption in tokens):
        logger.warning("%d captions were shortened to %d words and marks for training.", count, MAX_CAPTION_TOKENS)
    return [caption[:MAX_CAPTION_TOKENS] for caption in tokens] if count else tokens


@lru_cache(maxsize=1 << 16)
def _chunk_tokens(chunk: str) -> tuple[str, ...]:
    """The cache also lets a large corpus share one copy of each word."""
    return tuple(found[0] for found in _TOKEN.finditer(chunk))


@lru_cache(maxsize=1 << 17)
def token_key(token: str) -> str:
    """What identifies a word: "Dog" is "dog", but "US" is not "us"."""
    token = unicodedata.normalize("NFC", token).replace("’", "'")
    return token.lower() if token[1:] == token[1:].lower() else token


def token_keys(text: str) -> tuple[str, ...]:
    return tuple(token_key(token) for token in tokenize(text))


def is_word(token: str) -> bool:
    return token[0].isalnum() or (token[-1].isalnum() and token not in _HUG_LEFT)


def takes_a_space(token: str) -> bool:
    return token not in _HUG_LEFT


def is_closed(tokens: Sequence[str]) -> bool:
    """Whether they end as a sentence does, also before a closing quotation mark or with an abbreviation."""
    return any(token[-1] in SENTENCE_ENDS for token in tokens[-2 if tokens and tokens[-1] in '"”’)' else -1 :])


def mostly_closed(captions: Sequence[Sequence[str]]) -> bool:
    return 4 * sum(map(is_closed, captions)) >= 3 * len(captions)


def capitalize_sentences(pieces: Sequence[str], typed: Sequence[bool], opens: bool = True) -> list[str]:
    """Give each sentence a capital, except on a word with a case of its own: "pH", or a ``typed`` "p53" or "µm".

    ``opens`` says whether the first piece begins a sentence.
    """
    return [
        piece[0].upper() + piece[1:]
        if (_ORDINARY.match(piece) if typed[i] else piece.islower())
        and (pieces[i - 1] in SENTENCE_ENDS if i else opens)
        else piece
        for i, piece in enumerate(pieces)
    ]


def join_tokens(pieces: Iterable[str]) -> str:
    text, glued, quoting = "", True, False
    for piece in pieces:
        closes_quote = piece == '"' and quoting
        text += piece if glued or closes_quote or piece in _HUG_LEFT else " " + piece
        quoting ^= piece == '"'
        glued = piece in _HUG_RIGHT or (piece == '"' and quoting)
    return text
