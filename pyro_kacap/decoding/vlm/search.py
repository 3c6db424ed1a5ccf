"""The search over subword tokens.

The rules judge whole words. So the text since the last space is judged anew after every token, as if it ended there.
A hypothesis is then sound as it stands: no excluded word arrives in pieces, and pops and the end can always finish it.
A token may not continue a keyword or the prefix, so each of those is followed by a word boundary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.beam import DEFAULT_BEAM, ActionRules, Beam, best_options
from pyro_kacap.decoding.decoder import Piece, Request, Search
from pyro_kacap.decoding.rules import Hypothesis, Verdict
from pyro_kacap.decoding.vlm.rows import Cursor, Keywords, choices, take_tokens
from pyro_kacap.decoding.vlm.worth import Worth
from pyro_kacap.encoders.language_model import LanguageModel
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.models import Latents
from pyro_kacap.models.layers import KeysValues
from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.vlm import Memory, VlmNetwork
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import SENTENCE_ENDS, takes_a_space, token_key, token_keys, tokenize

_LONGEST_WORD = 24  # tokens
_PENDING_COST = 3.0  # nats; at the small decoder's cost, a keyword that is hard to place is put off to the very end
# Off the length's exponent. Untaught, the backbone pads a long caption with guesses, such as "in front of a crowd".
_SHORTER = 0.5


class OpenWord(NamedTuple):
    """A hypothesis's state while the next token may still continue its text."""

    before: Hypothesis
    tokens: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class SubwordRules(ActionRules):
    language_model: LanguageModel
    most_repeats: float = math.inf  # of a content word. The search could repeat one to put an awkward keyword off
    fewest_sentences: int = 0  # a beam would stop after the first, since each further word lowers the probability

    @classmethod
    def of(
        cls, request: Request, longest: int, language_model: LanguageModel, lesson: Lesson | None = None
    ) -> "SubwordRules":
        keywords = [tuple(key.lower() for key in token_keys(keyword)) for keyword in request.pending]
        return cls(
            keywords,
            request.ordered,
            lesson.longest(longest) if lesson else longest,
            request.room,
            request.style,
            end=language_model.end,
            language_model=language_model,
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
        if not (text and text.isprintable() and on_boundary) or too_long:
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


def beam_search(
    network: VlmNetwork,
    latents: Latents,
    prefix: tuple[Tensor, Tensor],
    starts: Sequence[tuple[Keywords, Cursor]],
    rules: Sequence[SubwordRules],
    worth: Worth | None,
    search: Search,
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first."""
    width, model, device = search.beam or DEFAULT_BEAM, rules[0].language_model, prefix[0].device
    exponent = search.length_exponent - _SHORTER * (not (search.taught and search.taught.lesson.styled))
    beams = [Beam(rule, width, exponent, [rule.start()]) for rule in rules]
    memories, present = network.remember(prefix[0], latents), prefix[1]
    running = [(beam, keywords, [cursor]) for beam, (keywords, cursor) in zip(beams, starts, strict=True)]
    slots, keyword_states = max(1, *(len(keywords.tokens) for keywords, _ in starts)), None
    while running:
        tokens, shifts = take_tokens([keywords.row for _, keywords, _ in running], present)
        states, memories = network(tokens.to(device), memories, latents)
        if keyword_states is None:
            last = [[*k.last_columns, *[0] * (slots - len(k.tokens))] for _, k, _ in running]
            keyword_states = states[torch.tensor(last) + torch.tensor(shifts)[:, None]]

        # Short beams are filled up with their first hypothesis, whose second results nobody reads.
        filled = max(len(cursors) for *_, cursors in running)
        places = [(k, c) for _, k, cursors in running for c in [*cursors, *cursors[:1] * (filled - len(cursors))]]
        columns = [cursor.column + shifts[i // filled] for i, (_, cursor) in enumerate(places)]
        allowed = choices(places, model.end, slots).to(device)
        logits = network.logits(states[columns], keyword_states.repeat_interleave(filled, 0), allowed)
        logits, rewards = logits.view(len(running), filled, -1).float().cpu(), None
        if worth:
            written = pad_rows([cursor.tokens for _, cursor in places], 0)
            logits, rewards = worth.weighed(logits, written.view(len(running), filled, -1))
        pending = np.array([c.pending + (False,) * (slots - len(c.pending)) for _, c in places])
        so_far = [[h.log_probability for h in beam.live] + [0.0] * (filled - len(beam.live)) for beam, *_ in running]
        options = best_options(
            logits,
            np.array(so_far)[..., None],
            pending.reshape(len(running), filled, -1),
            width,
            slice(0, model.subwords),
            model.end,
            search.noise,
            _PENDING_COST,
            rewards if search.noise is None else None,  # a draw from the posterior predictive weighs no costs
        )

        for (beam, keywords, cursors), offered in zip(running, options, strict=True):
            extended = zip(beam.advance(offered), beam.live, strict=True)
            cursors[:] = [
                keywords.after(cursors[parent], h.actions[-1], len(model.spellings)) for parent, h in extended
            ]
        if len(stay := [i for i, (beam, *_) in enumerate(running) if beam.live]) < len(running):
            running, present, worth = [running[i] for i in stay], present[stay], worth and worth.only(stay)
            keyword_states = keyword_states[stay]
            memories = [Memory(KeysValues(keys[stay], values[stay]), shown[stay]) for (keys, values), shown in memories]
    return [beam.best() for beam in beams]
