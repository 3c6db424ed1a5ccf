"""A limit of characters, for any decoder. A caption that is too long is not cut, but written anew in fewer words."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Protocol, TypeVar

from pyro_kacap.decoding.decoder import Request


class _HasText(Protocol):
    @property
    def text(self) -> str: ...


Written = TypeVar("Written", bound=_HasText)


def within_limits(
    requests: Sequence[Request], write: Callable[[Sequence[Request]], list[list[Written]]]
) -> list[list[Written]]:
    """Each request's captions that fit, best first. There are none if even the keywords alone do not."""
    results: list[list[Written]] = [[] for _ in requests]
    waiting = dict(enumerate(requests))
    while waiting:
        written, waiting = zip(waiting.items(), write([*waiting.values()]), strict=True), {}
        for (i, request), found in written:
            most = request.style.max_chars
            if not found or most is None or len(found[0].text) <= most:
                results[i] = [caption for caption in found if most is None or len(caption.text) <= most]
            elif shorter := _with_fewer_words(request, found[0].text.split(), most):
                waiting[i] = shorter
    return results


def _with_fewer_words(request: Request, words: list[str], most: int) -> Request | None:
    given = max(1, request.given_words)
    fitting = sum(length <= most for length in accumulate(len(word) + 1 for word in words))
    fewer = min(max(fitting, given), (request.style.max_words or len(words)) - 1, len(words) - 1)
    return replace(request, style=replace(request.style, max_words=fewer)) if fewer >= given else None
