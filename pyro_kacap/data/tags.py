"""Telling a list of tags from a caption."""

import re
from statistics import median

TAG_WORDS = 3  # the length of an ordinary tag, at most
# "A dog, wet, happy", "Two children, laughing" or "Axial CT, no contrast". A list has a capital on all parts or none.
_SENTENCE = re.compile(
    r"(an?|An?|[Tt]he|One|Two|Three|Four|Five|Six|Some|Several|Many) \w[^,;\n]*(, [^,;\n]+){1,2}"
    r"|[A-Z][^ ,;\n]* [^,;\n]+, [a-z][^,;\n]*"
)


def is_tag_list(text: str, fewest: int = 2) -> bool:
    """Tags are short phrases between commas. In doubt, say yes: tags learned as a caption spoil the model."""
    return _has_short_parts(text, fewest) and not _SENTENCE.fullmatch(text)


def _has_short_parts(text: str, fewest: int) -> bool:
    lengths = [len(part.split()) for part in re.split(r"[,;\n]", text) if part.strip()]
    if len(lengths) < fewest:
        return False
    short = sum(length <= TAG_WORDS for length in lengths) / len(lengths)
    if text.endswith((".", "!", "?", "。")):
        return len(lengths) > 2 and short == 1 and median(lengths) <= 2
    return short >= 0.75 or (short >= 0.5 and max(lengths) <= TAG_WORDS + 2)


def could_be_tags(text: str) -> bool:
    """Where tags are expected, a single one counts too."""
    return _has_short_parts(text, 2) or (len(text.split()) <= TAG_WORDS and not text.endswith("."))


def as_keywords(text: str) -> str:
    return re.sub(r",?\s*\n\s*", ", ", text)
