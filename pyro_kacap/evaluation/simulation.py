"""Keywords that stand in for a person's, drawn from a reference caption."""

import random
from collections.abc import Iterable

import regex

from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, tokenize


def simulated_keywords(caption: str, count: int, rng: random.Random) -> list[str]:
    """Up to ``count`` distinct content words of a caption, chosen at random and left in the caption's order."""
    words: dict[str, str] = {}
    for position, token in enumerate(tokenize(caption)):
        if is_content_word(token_key(token)):
            words.setdefault(token_key(token), token if position else token_key(token))
    chosen = rng.sample(list(words), min(count, len(words)))
    return [word for key, word in words.items() if key in chosen]


def contains_all(caption: str, keywords: Iterable[str]) -> bool:
    """As whole words, in any letter case."""
    return all(regex.search(rf"(?<!\w){regex.escape(word)}(?!\w)", caption, regex.IGNORECASE) for word in keywords)
