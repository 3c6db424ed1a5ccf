"""The closed word classes of English. They stand in for a part-of-speech tagger, which knows no specialist terms."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from pyro_kacap.text.tokens import is_word, token_key, tokenize

_LEAD_INS = """a an the his its their my your our every another and or but nor as than that which who whose while when
where if because with without of in on at to from into onto by for near between among against toward towards upon
within during via per is are was were be been being has have had very"""
_OTHERS = """about above across after along alongside also around atop before behind below beneath beside beyond down
inside next off out outside over past through throughout under underneath up he she it they we you i him her them us me
this these those there here some any each other others all both such no not so too then do does did can could may might
will would should what how itself himself herself themselves"""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A sentence that stops after one of these has been cut short.
DANGLING = frozenset([*_LEAD_INS.split(), ",", ";", ":", "(", "[", "-", "&"])
FUNCTION_WORDS = DANGLING | word_set(_OTHERS)
_PLURALS = {"men": "man", "women": "woman", "children": "child", "people": "person", "feet": "foot", "teeth": "tooth"}
_PLURALS |= {"geese": "goose", "mice": "mouse", "oxen": "ox", "cattle": "cattle"}
_SINGULARS = word_set("canvas lens gas atlas series species pancreas rhinoceros thermos christmas")
_SINGULAR_ENDS = ("ss", "us", "is", "ics")


@lru_cache(maxsize=1 << 16)
def is_content_word(key: str) -> bool:
    return is_word(key) and key.lower() not in FUNCTION_WORDS


def content_words(caption: str) -> list[str]:
    """Each once, in order and as written, except for a capital that only opens the caption."""
    words: dict[str, str] = {}
    for position, token in enumerate(tokenize(caption)):
        if is_content_word(token_key(token)):
            words.setdefault(token_key(token), token if position else token_key(token))
    return list(words.values())


def wrong_article(article: str, word: str) -> bool:
    """For lower-case words, and only where the spelling settles it: not "an hour", "a unit" or "an mri"."""
    if article == "a":
        return word[0] in "aeio" and not word.startswith(("eu", "ewe", "one", "once"))
    return article == "an" and word[0] in "bcdgjkpqtvwz"


def is_plural(phrase: Sequence[str]) -> bool:
    """For lower-case words, by the spelling of the last before any "of" or "with". "Runs" counts too."""
    head = [*takewhile(is_content_word, phrase)][-1:]
    return any(
        w in _PLURALS or (w.endswith("s") and not w.endswith(_SINGULAR_ENDS) and w not in _SINGULARS) for w in head
    )


def singular(word: str) -> str:
    """Near enough to tell a lower-case word's two forms for one."""
    return _PLURALS.get(word) or word.removesuffix("s")


def same_but_for_number(first: str, second: str) -> bool:
    return first.removesuffix("s") == second.removesuffix("s") and (first == second or min(len(first), len(second)) > 2)
