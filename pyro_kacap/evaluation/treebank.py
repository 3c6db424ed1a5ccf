"""Captions as the scorers read them: Penn Treebank tokens in lower case, without punctuation."""

from collections.abc import Sequence

import regex
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from pyro_kacap.evaluation import java

_BRACKETS = dict(zip("()[]{}", ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"), strict=True))
_TOKEN = regex.compile(
    r"""(?:\p{L}\.){2,} | \b(?:mr|mrs|dr|st|vs|etc)\.
      | \w+?(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b
      | \w+ (?: [-/]\w+ | (?<=\d)[.,:]\d+ )*
      | [^\s"“”–—…]""",
    regex.VERBOSE,
)


def tokenized(texts: Sequence[str], with_java: bool) -> list[str]:
    """Without Java the rules are approximated, which changes some abbreviations, numbers and symbols."""
    # Java's output is matched to its input by line, so a line break would shift every later caption.
    lines = [" ".join(text.split()) for text in texts]
    tokens = java.ptb_tokens(lines) if with_java else map(_approximate_tokens, lines)
    return [" ".join(token for token in line if token not in PUNCTUATIONS) for line in tokens]


def _approximate_tokens(line: str) -> list[str]:
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(line.lower().replace("’", "'"))]
