"""A sentence with one word replaced or taken out. No other word is ever added."""

from collections.abc import Iterator

import regex

from pyro_kacap.text.english import DANGLING, is_content_word, word_set, wrong_article
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_word, spans_of, tokenize

_ARTICLES = word_set("a an the his her its their my your our every another some")
_CONJUNCTIONS = word_set("and or ,")
_REACH = 6  # words and marks on either side that can go with it
_ARTICLE_AT_END = regex.compile(r"\b([Aa])n?( +)$")


def with_word(text: str, span: tuple[int, int], word: str) -> str:
    old = text[slice(*span)]
    return _joined(text[: span[0]], (word[0].upper() + word[1:] if old[0].isupper() else word) + text[span[1] :])


def without(text: str, span: tuple[int, int]) -> list[str]:
    """Each way to cut a piece around it that leaves no word dangling. Those that lose least come first."""
    return [*dict.fromkeys(cut for _, cut in sorted(_cuts(text, span), key=lambda pair: pair[0]))]


def _cuts(text: str, span: tuple[int, int]) -> Iterator[tuple[float, str]]:
    tokens = [token.lower() for token in tokenize(text)]
    spans = spans_of(tokenize(text), text)
    if not (own := [i for i, (start, end) in enumerate(spans) if start < span[1] and end > span[0]]):
        return
    first = max((i + 1 for i in range(own[0]) if tokens[i] in SENTENCE_ENDS), default=0)
    last = next((i for i in range(own[-1] + 1, len(tokens)) if tokens[i] in SENTENCE_ENDS), len(tokens))
    for start in range(max(first, own[0] - _REACH), own[0] + 1):
        for stop in range(own[-1] + 1, min(last, own[-1] + 1 + _REACH) + 1):
            left, right = tokens[start - 1] if start > first else "", tokens[stop] if stop < last else ""
            cut, before = tokens[start:stop], text[: spans[start][0]]
            if (cost := _cost(left, cut, right)) is None:
                continue
            after = text[spans[stop - 1 + (not (left or right) and stop < len(tokens))][1] :]  # or a whole sentence
            if not left:
                after = after.lstrip()
                after = after[:1].upper() + after[1:] if text[spans[start][0]].isupper() else after
            if mended := _joined(
                before.rstrip() + " " * bool(before and after and (after[0].isspace() or not left)), after.lstrip()
            ).strip():
                yield cost, mended


def _cost(left: str, cut: list[str], right: str) -> float | None:
    """None if what stands to the ``left`` and the ``right`` cannot meet. Each is empty at an end of the sentence."""
    names = bool(right) and is_content_word(right)
    if (left in _ARTICLES and not names) or cut.count("(") != cut.count(")") or cut.count('"') % 2:
        return None
    if (left in DANGLING or (right and not left)) and not (names or right in _ARTICLES):
        return None
    follows_word = bool(left) and left not in DANGLING
    if follows_word and right in _ARTICLES and not left.endswith("ing"):
        return None
    if follows_word and names and not all(is_content_word(word) or word in _CONJUNCTIONS for word in cut):
        return None
    # A phrase whose last word goes is often left without its noun, as "a red" or "wearing".
    headless = follows_word and not names and (is_content_word(cut[0]) or cut[0] in _ARTICLES)
    unpaired = left in _CONJUNCTIONS and names  # as "a black and dog"
    return sum(map(is_content_word, cut)) + 2.5 * headless + 0.5 * unpaired + 0.1 * sum(map(is_word, cut))


def _joined(before: str, after: str) -> str:
    """With "a" or "an" as the next word needs."""
    if (found := _ARTICLE_AT_END.search(before)) and after and wrong_article(found[0].strip().lower(), after.lower()):
        return before[: found.start()] + found[1] + "n" * (len(found[0].strip()) == 1) + found[2] + after
    return before + after
