"""A caption that grows from left to right, and the rules for what may come next. They know words, not their numbers.

The keyword guarantee: it cannot end while a keyword is pending, and a pop uses up no allowance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress
from typing import Any, NamedTuple

from pyro_kacap.text.english import DANGLING, is_plural, same_but_for_number, wrong_article
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_closed, is_word, takes_a_space


class Verdict(IntEnum):
    """The search takes a worse kind of action only when there is none of a better kind."""

    FLUENT = 0
    OVERTIME = 1  # a word past the usual length, to part two keywords or to finish a phrase
    CLUMSY = 2
    EXCLUDED = 3  # a pop that completes an excluded phrase; such a caption is finished, and then thrown away
    ILLEGAL = 4


class Hypothesis(NamedTuple):
    pending: tuple[bool, ...]
    actions: tuple[int, ...] = ()
    words: tuple[str, ...] = ()  # in lower case, with phrases spelled out
    log_probability: float = 0.0
    dangling: bool = True  # it cannot stop here
    written: int = 0  # words and marks of the model's own
    spaces: int = 0  # those of them that stand after a space
    state: Any = None  # the decoder's own
    popped: float = 0.0  # the pops' part of the log-probability

    def score(self, length_exponent: float) -> float:
        return self.log_probability / max(1, len(self.actions)) ** length_exponent


@dataclass(frozen=True)
class Rules:
    keywords: Sequence[tuple[str, ...]]  # each keyword's words, in lower case
    ordered: bool
    free_words: int  # the usual limit on the words around the keywords
    room: int | None = None  # the hard limit on the words around the prefix and the keywords
    style: Style = field(default_factory=Style)
    closed: bool = False  # captions of this kind end with a full stop

    def start(self) -> Hypothesis:
        return Hypothesis(pending=(True,) * len(self.keywords))

    def judge_end(self, so_far: Hypothesis) -> Verdict:
        if any(so_far.pending):
            return Verdict.ILLEGAL
        return Verdict.CLUMSY if so_far.dangling or self.closes(so_far, ".") else Verdict.FLUENT

    def closes(self, so_far: Hypothesis, word: str) -> bool:
        """Whether it is the full stop that the caption still needs. That is never past a limit."""
        return self.closed and word == "." and not (any(so_far.pending) or so_far.dangling or is_closed(so_far.words))

    def judge_pop(self, so_far: Hypothesis, keyword: int) -> Verdict:
        if keyword >= len(self.keywords) or not so_far.pending[keyword]:
            return Verdict.ILLEGAL
        if self.ordered and keyword != so_far.pending.index(True):
            return Verdict.ILLEGAL
        if self._excluded(so_far.words + self.keywords[keyword]):
            return Verdict.EXCLUDED
        disagrees = so_far.words[-1:] in (("a",), ("an",)) and is_plural(self.keywords[keyword])
        return Verdict.CLUMSY if disagrees or _jars(so_far.words, self.keywords[keyword]) else Verdict.FLUENT

    def judge_word(self, so_far: Hypothesis, word: str) -> Verdict:
        if self.closes(so_far, word):
            return Verdict.FLUENT
        # Pops and the end use up none of these allowances, so every hypothesis can be finished, and must be.
        if so_far.written > self.free_words + 2 * len(self.keywords):
            return Verdict.ILLEGAL
        room = None if self.room is None else self.room - so_far.spaces - _takes_room(so_far, word)
        if (room is not None and room < 0) or self._excluded((*so_far.words, word)):
            return Verdict.ILLEGAL
        if self._is_clumsy(so_far, word) or (room == 0 and word in DANGLING and not any(so_far.pending)):
            return Verdict.CLUMSY
        if so_far.written >= self.free_words + len(self.keywords):
            return Verdict.CLUMSY if word in DANGLING else Verdict.OVERTIME
        return Verdict.FLUENT

    def after(
        self, so_far: Hypothesis, action: int, log_probability: float, added: str | int | None, own: bool = True
    ) -> Hypothesis:
        """``action`` adds a word, the keyword of that number, or nothing. A prefix's words are not ``own``."""
        pending, actions, words, before, dangling, written, spaces, _, popped = so_far
        if isinstance(added, str):
            words, dangling = (*words, added), added in DANGLING or (dangling and not is_word(added))
            written, spaces = written + own, spaces + (own and _takes_room(so_far, added))
        elif added is not None:
            pending = (*pending[:added], False, *pending[added + 1 :])
            words, dangling, popped = words + self.keywords[added], False, popped + log_probability - before
        # A prefix alone is no caption.
        return Hypothesis(
            pending, (*actions, action), words, log_probability, dangling or not own, written, spaces, None, popped
        )

    def _excluded(self, words: tuple[str, ...]) -> bool:
        return bool(self.style.excluded_in(words))

    def _is_clumsy(self, so_far: Hypothesis, word: str) -> bool:
        words = (*so_far.words, word)
        # A keyword left over at a full stop would be tacked on as a fragment.
        if (word in SENTENCE_ENDS and (so_far.dangling or any(so_far.pending))) or _jars(so_far.words, (word,)):
            return True
        for keyword in compress(self.keywords, so_far.pending):
            # A pending keyword is written by its pop alone, or it would stand in the caption twice.
            if words[-len(keyword) :] == keyword or self.style.excluded_in(words + keyword, guesses=False):
                return True
        return word in so_far.words and any(words[i : i + 3] == words[-3:] for i in range(len(words) - 3))


def _takes_room(so_far: Hypothesis, word: str) -> bool:
    return not so_far.words or takes_a_space(word)


def _jars(before: tuple[str, ...], added: tuple[str, ...]) -> bool:
    """Whether the join gives "a airport", "road roads", "white and white" or a stutter."""
    if not before:
        return False
    echoed = before[-2] if len(before) > 1 and before[-1] in ("and", ",") else before[-1]
    return wrong_article(before[-1], added[0]) or same_but_for_number(echoed, added[0]) or _stutters(before, added)


def _stutters(before: tuple[str, ...], added: tuple[str, ...]) -> bool:
    """Whether the join repeats a word or a short run of words at once: "kitchen kitchen", "on the on the"."""
    if added[0] not in before[-3:]:
        return False
    words, join = before + added, len(before)
    return any(
        words[start : start + run] == words[start + run : start + 2 * run]
        for run in (1, 2, 3)
        for start in range(max(0, join - 2 * run + 1), join)
    )
