"""A caption in the making, and the rules for what may come next. The keyword guarantee is ``Rules.judge``."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

from pyro_kacap.text.english import DANGLING, same_but_for_number, wrong_article
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_word, takes_a_space
from pyro_kacap.text.vocabulary import END, SPECIAL_NAMES


class Verdict(IntEnum):
    """The search takes a worse kind of action only when there is none of a better kind."""

    FLUENT = 0
    OVERTIME = 1  # a word past the usual length, to part two keywords or to finish a phrase
    CLUMSY = 2
    EXCLUDED = 3  # a pop that completes an excluded phrase; such a caption is finished, and then thrown away
    ILLEGAL = 4


class Draft(NamedTuple):
    pending: tuple[bool, ...]
    actions: tuple[int, ...] = ()
    words: tuple[str, ...] = ()  # in lower case, with phrases spelled out
    log_probability: float = 0.0
    dangling: bool = True  # it cannot stop here
    written: int = 0  # words and marks of the model's own
    spaces: int = 0  # those of them that stand after a space

    def score(self, length_exponent: float) -> float:
        return self.log_probability / max(1, len(self.actions)) ** length_exponent


@dataclass(frozen=True)
class Rules:
    vocabulary: Sequence[str]  # in lower case
    keywords: Sequence[tuple[str, ...]]  # each keyword's words, in lower case
    ordered: bool
    free_words: int  # the usual limit on the words around the keywords
    opening: tuple[int, ...] = ()  # the actions that write the prefix
    room: int | None = None  # the hard limit on the words around the prefix and the keywords
    style: Style = field(default_factory=Style)

    def start(self) -> Draft:
        return Draft(pending=(True,) * len(self.keywords))

    def forced(self, draft: Draft) -> int | None:
        """The next action of the prefix, if that is not finished."""
        return self.opening[len(draft.actions)] if len(draft.actions) < len(self.opening) else None

    def judge(self, draft: Draft, action: int) -> Verdict:
        if self.opening and (forced := self.forced(draft)) is not None:
            return Verdict.FLUENT if action == forced else Verdict.ILLEGAL
        if action == END:
            return Verdict.ILLEGAL if any(draft.pending) else Verdict.CLUMSY if draft.dangling else Verdict.FLUENT
        if (keyword := action - len(self.vocabulary)) >= 0:
            return self._judge_pop(draft, keyword)

        # Pops and <end> use up none of these allowances, so every draft can be finished, and must be.
        word = self.vocabulary[action]
        if action < len(SPECIAL_NAMES) or draft.written > self.free_words + 2 * len(self.keywords):
            return Verdict.ILLEGAL
        room = None if self.room is None else self.room - draft.spaces - self._takes_room(draft, word)
        if (room is not None and room < 0) or self._excluded((*draft.words, word)):
            return Verdict.ILLEGAL
        if self._is_clumsy(draft, word) or (room == 0 and word in DANGLING and not any(draft.pending)):
            return Verdict.CLUMSY
        if draft.written >= self.free_words + len(self.keywords):
            return Verdict.CLUMSY if word in DANGLING else Verdict.OVERTIME
        return Verdict.FLUENT

    def extend(self, draft: Draft, action: int, log_probability: float) -> Draft:
        pending, words, dangling = draft.pending, draft.words, draft.dangling
        written, spaces, own = draft.written, draft.spaces, len(draft.actions) >= len(self.opening)
        if (keyword := action - len(self.vocabulary)) >= 0:
            pending = (*pending[:keyword], False, *pending[keyword + 1 :])
            words, dangling = words + self.keywords[keyword], False
        elif action != END:
            word = self.vocabulary[action]
            words, dangling = (*words, word), word in DANGLING or (dangling and not is_word(word))
            written, spaces = written + own, spaces + (own and self._takes_room(draft, word))
        # A prefix alone is no caption.
        return Draft(pending, (*draft.actions, action), words, log_probability, dangling or not own, written, spaces)

    def _judge_pop(self, draft: Draft, keyword: int) -> Verdict:
        if keyword >= len(self.keywords) or not draft.pending[keyword]:
            return Verdict.ILLEGAL
        if self.ordered and keyword != draft.pending.index(True):
            return Verdict.ILLEGAL
        if self._excluded(draft.words + self.keywords[keyword]):
            return Verdict.EXCLUDED
        return Verdict.CLUMSY if _jars(draft.words, self.keywords[keyword]) else Verdict.FLUENT

    def _excluded(self, words: tuple[str, ...]) -> bool:
        return bool(self.style.exclude and self.style.excluded_in(words))

    @staticmethod
    def _takes_room(draft: Draft, word: str) -> bool:
        return not draft.words or takes_a_space(word)

    def _is_clumsy(self, draft: Draft, word: str) -> bool:
        words = (*draft.words, word)
        # A keyword left over at a full stop would be tacked on as a fragment.
        if (word in SENTENCE_ENDS and (draft.dangling or any(draft.pending))) or _jars(draft.words, (word,)):
            return True
        for keyword in compress(self.keywords, draft.pending):
            # A pending keyword is written by its pop alone, or it would stand in the caption twice.
            if words[-len(keyword) :] == keyword or (self.style.exclude and self._excluded(words + keyword)):
                return True
        return word in draft.words and any(words[i : i + 3] == words[-3:] for i in range(len(words) - 3))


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
