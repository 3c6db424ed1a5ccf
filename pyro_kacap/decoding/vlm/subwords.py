"""The rules of the search, for subword tokens.

The rules judge whole words. So the text since the last space is judged anew after every token, as if it ended there.
A hypothesis is then sound as it stands: no excluded word arrives in pieces, and pops and the end can always finish it.
A token may not continue a keyword or the prefix, so each of those is followed by a word boundary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from pyro_kacap.decoding.beam import ActionRules
from pyro_kacap.decoding.decoder import Piece, Request
from pyro_kacap.decoding.rules import Hypothesis, Verdict
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import SENTENCE_ENDS, takes_a_space, token_key, token_keys, tokenize

_LONGEST_WORD = 24  # tokens


class OpenWord(NamedTuple):
    """A hypothesis's state while the next token may still continue its text."""

    before: Hypothesis
    tokens: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class SubwordRules(ActionRules):
    language_model: LanguageModel
    typed: bool = False  # the user gave some of the keywords
    most_repeats: float = math.inf  # of a content word. The search could repeat one to put an awkward keyword off
    fewest_sentences: int = 0  # a beam would stop after the first, since each further word lowers the probability

    @classmethod
    def of(
        cls,
        request: Request,
        longest: int,
        language_model: LanguageModel,
        lesson: Lesson | None = None,
        closed: bool = False,
    ) -> "SubwordRules":
        keywords = [tuple(key.lower() for key in token_keys(keyword)) for keyword in request.pending]
        return cls(
            keywords,
            request.ordered,
            lesson.longest(longest) if lesson else longest,
            request.room,
            request.style,
            closed=closed,
            end=language_model.end,
            language_model=language_model,
            typed=len(keywords) > request.added,
            most_repeats=lesson.most_repeats if lesson else math.inf,
            fewest_sentences=lesson.fewest_sentences if lesson and request.room is None else 0,
        )

    def start(self) -> Hypothesis:
        return super().start()._replace(words=tuple(key.lower() for key in token_keys(self.style.opening)))

    def judge(self, so_far: Hypothesis, action: int) -> Verdict:
        spellings = self.language_model.spellings
        if action >= len(spellings):
            return self.judge_pop(so_far, action - len(spellings))
        if action == self.end:
            return self.judge_end(so_far)
        text, (before, tokens) = spellings[action], self._open_word(so_far, action)
        on_boundary = so_far.state or text.startswith(" ") or (so_far.words and not takes_a_space(text))
        # Half a character makes no word and uses no allowance, so the tokens are limited too.
        too_long = (
            len(tokens) > _LONGEST_WORD or len(so_far.actions) > 4 * (self.free_words + 3 * len(self.keywords)) + 8
        )
        if not (text and text.isprintable() and on_boundary) or (too_long and not self.closes(so_far, text)):
            return Verdict.ILLEGAL
        # A lone space must be followed by its word.
        verdict = Verdict.CLUMSY if self._is_blank(so_far) and text.startswith(" ") else Verdict.FLUENT
        if _loops(tokens):
            verdict = Verdict.CLUMSY
        for word in self._words(tokens) or ["0"]:  # what has yet to become a word is judged like one
            verdict, before = max(verdict, self.judge_word(before, word)), self.after(before, action, 0.0, word)
        return verdict

    def judge_word(self, so_far: Hypothesis, word: str) -> Verdict:
        verdict, stem = super().judge_word(so_far, word), word.removesuffix("s")
        if verdict >= Verdict.CLUMSY or not is_content_word(word):
            return verdict
        # The backbone would begin a pending keyword by itself, and then have to spell it some other way.
        echoes = any(first.startswith(stem) for first, *_ in compress(self.keywords, so_far.pending))
        repeats = so_far.words.count(stem) + so_far.words.count(f"{stem}s") >= self.most_repeats
        return Verdict.CLUMSY if (echoes and stem) or repeats else verdict

    def judge_end(self, so_far: Hypothesis) -> Verdict:
        early = sum(word in SENTENCE_ENDS for word in so_far.words) < self.fewest_sentences
        return max(super().judge_end(so_far), Verdict.CLUMSY if early else Verdict.FLUENT)

    def extend(self, so_far: Hypothesis, action: int, log_probability: float) -> Hypothesis:
        keyword = action - len(self.language_model.spellings)
        if keyword >= 0 or action == self.end:
            return self.after(so_far, action, log_probability, keyword if keyword >= 0 else None)
        now = (state := self._open_word(so_far, action)).before
        for word in self._words(state.tokens):
            now = self.after(now, action, 0.0, word)
        return now._replace(actions=(*so_far.actions, action), log_probability=log_probability, state=state)

    def pieces(self, actions: Sequence[int], keywords: Sequence[str], uncertainties: Sequence[float]) -> list[Piece]:
        """A word is as uncertain as its most uncertain token. The last action is the end."""
        spellings, done, last, tokens = self.language_model.spellings, list[Piece](), list[Piece](), tuple[int, ...]()
        unspent: list[float] = []  # of the tokens that have not shown in a word yet
        for stage, (action, value) in enumerate(zip(actions[:-1], uncertainties, strict=False), 1):
            if action >= len(spellings):
                done, last, tokens = [*done, *last, Piece(keywords[action - len(spellings)], True, stage)], [], ()
                continue
            if spellings[action].startswith(" "):
                done, last, tokens = done + last, [], ()
            tokens, unspent = (*tokens, action), [*unspent, value]
            words = tokenize(self.language_model.decode(tokens))
            same = next(
                (i for i, (old, new) in enumerate(zip(last, words, strict=False)) if old.text != new), len(last)
            )
            if changed := words[same:]:
                highest = max(unspent + [piece.uncertainty for piece in last[same:]])
                last, unspent = last[:same] + [Piece(word, False, stage, highest) for word in changed], []
        return done + last

    def _open_word(self, so_far: Hypothesis, token: int) -> OpenWord:
        if so_far.state is None or self.language_model.spellings[token].startswith(" "):
            return OpenWord(so_far._replace(state=None), (token,))
        return OpenWord(so_far.state.before, (*so_far.state.tokens, token))

    def _is_blank(self, so_far: Hypothesis) -> bool:
        return so_far.state is not None and so_far.words == so_far.state.before.words

    def _words(self, tokens: tuple[int, ...]) -> list[str]:
        return [token_key(word).lower() for word in tokenize(self.language_model.decode(tokens))]


def _loops(tokens: tuple[int, ...]) -> bool:
    """Whether a word ends in one run of tokens three times, as in "t-T-T-T". The rules for words cannot see that."""
    return any(tokens[-3 * run :] == tokens[-run:] * 3 for run in range(2, len(tokens) // 3 + 1))
