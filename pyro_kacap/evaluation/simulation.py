"""Keywords that stand in for a person's, drawn from a reference caption."""

import random
from collections.abc import Iterable

import regex

from pyro_kacap.text.english import content_words


def simulated_keywords(caption: str, count: int, rng: random.Random) -> list[str]:
    """Up to ``count`` distinct content words of a caption, chosen at random and left in the caption's order."""
    words = content_words(caption)
    chosen = rng.sample(words, min(count, len(words)))
    return [word for word in words if word in chosen]


def contains_all(caption: str, keywords: Iterable[str]) -> bool:
    """As whole words, in any letter case."""
    return all(regex.search(rf"(?<!\w){regex.escape(word)}(?!\w)", caption, regex.IGNORECASE) for word in keywords)
