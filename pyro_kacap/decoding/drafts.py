"""A caption in the making, and the rules for what may come next. The keyword guarantee is ``Rules.judge``."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from pyro_kacap.text.english import DANGLING
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_word
from pyro_kacap.text.vocabulary import END, SPECIAL_NAMES


class Verdict(IntEnum):
    """The search takes a worse kind of action only when there is none of a better kind."""

    FLUENT = 0
    OVERTIME = 1  # a word past the usual length, to part two keywords or to finish a phrase
    CLUMSY = 2
    ILLEGAL = 3


@dataclass(frozen=True)
class Draft:
    pending: tuple[bool, ...]
    actions: tuple[int, ...] = ()
    words: tuple[str, ...] = ()  # in lower case, with phrases spelled out
    log_probability: float = 0.0
    dangling: bool = True  # it cannot stop here

    def score(self, length_exponent: float) -> float:
        return self.log_probability / max(1, len(self.actions)) ** length_exponent


@dataclass(frozen=True)
class Rules:
    vocabulary: Sequence[str]  # in lower case
    keywords: Sequence[tuple[str, ...]]  # each keyword's words, in lower case
    ordered: bool
    free_words: int  # the usual limit on the words around the keywords

    def start(self) -> Draft:
        return Draft(pending=(True,) * len(self.keywords))

    def judge(self, draft: Draft, action: int) -> Verdict:
        pending = sum(draft.pending)
        if action == END:
            return Verdict.ILLEGAL if pending else Verdict.CLUMSY if draft.dangling else Verdict.FLUENT
        if (keyword := action - len(self.vocabulary)) >= 0:
            if keyword >= len(self.keywords) or not draft.pending[keyword]:
                return Verdict.ILLEGAL
            if self.ordered and keyword != draft.pending.index(True):
                return Verdict.ILLEGAL
            return Verdict.CLUMSY if _stutters(draft.words, self.keywords[keyword]) else Verdict.FLUENT

        # Pops and <end> use up none of this allowance, so every draft can be finished, and must be.
        written = len(draft.actions) - (len(self.keywords) - pending)
        if action < len(SPECIAL_NAMES) or written > self.free_words + 2 * len(self.keywords):
            return Verdict.ILLEGAL
        word = self.vocabulary[action]
        if self._is_clumsy(draft, word):
            return Verdict.CLUMSY
        if written >= self.free_words + len(self.keywords):
            return Verdict.CLUMSY if word in DANGLING else Verdict.OVERTIME
        return Verdict.FLUENT

    def extend(self, draft: Draft, action: int, log_probability: float) -> Draft:
        pending, words, dangling = draft.pending, draft.words, draft.dangling
        if (keyword := action - len(self.vocabulary)) >= 0:
            pending = tuple(waiting and k != keyword for k, waiting in enumerate(pending))
            words, dangling = words + self.keywords[keyword], False
        elif action != END:
            word = self.vocabulary[action]
            words, dangling = (*words, word), word in DANGLING or (dangling and not is_word(word))
        return Draft(pending, (*draft.actions, action), words, log_probability, dangling)

    def _is_clumsy(self, draft: Draft, word: str) -> bool:
        words = (*draft.words, word)
        # A keyword left over at a full stop would be tacked on as a fragment.
        if (word in SENTENCE_ENDS and (draft.dangling or any(draft.pending))) or _stutters(draft.words, (word,)):
            return True
        # A pending keyword is written by its pop alone, or it would stand in the caption twice.
        if any(waiting and words[-len(k) :] == k for waiting, k in zip(draft.pending, self.keywords, strict=True)):
            return True
        return any(words[i : i + 3] == words[-3:] for i in range(len(words) - 3))


def _stutters(before: tuple[str, ...], added: tuple[str, ...]) -> bool:
    """Whether the join repeats a word or a short run of words at once: "kitchen kitchen", "on the on the"."""
    words, join = before + added, len(before)
    return any(
        words[start : start + run] == words[start + run : start + 2 * run]
        for run in (1, 2, 3)
        for start in range(max(0, join - 2 * run + 1), join)
    )
