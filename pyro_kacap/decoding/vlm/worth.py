"""What saying a word is worth in a taught field: a likely fact earns a reward, and a doubtful one has a cost."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.models import wording
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import join_tokens

_RIGHT = 2.5  # nats, for a fact that is certain
_DOUBTED_BELOW = 2 / 3  # a wrong fact costs twice what a right one earns, so they are even at this support


class Worth(NamedTuple):
    """A field's facts for some images. A word counts at its first token."""

    evidence: Tensor  # (images, the backbone's tokens)
    chances: Tensor
    trust: float
    model: LanguageModel
    opening: tuple[int, ...] = ()  # the tokens that every taught caption begins with
    captions: int = 1  # how many those are

    @classmethod
    def of(cls, field: TaughtField, chances: Sequence[Tensor], model: LanguageModel) -> "Worth":
        """``chances`` are those of the field's words, for each image."""
        (tokens, words), of_words = _first_tokens(field.words, model), torch.stack(list(chances))

        def of_tokens(values: Tensor, otherwise: float) -> Tensor:
            spread = (otherwise * _opens_fact(model)).repeat(len(values), 1)
            return spread.scatter_reduce(
                1, tokens.expand(len(values), -1), values[:, words], "amax", include_self=False
            )

        habits = torch.tensor([wording.wording_share(field.lesson.uses[word.lower()]) for word in field.words])
        evidence = wording.evidence(of_words, field.usual_chances, habits, field.lesson.novelty)
        opening = model.encode(f" {join_tokens(field.lesson.opening)}".rstrip()), len(field.lesson.written)
        return cls(of_tokens(*evidence), of_tokens(of_words, 0.0), wording.trust(field.lesson.novelty), model, *opening)

    def only(self, images: list[int]) -> "Worth":
        return self._replace(evidence=self.evidence[images], chances=self.chances[images])

    def weighed(self, logits: Tensor, written: Tensor) -> tuple[Tensor, Tensor]:
        """The (images, hypotheses, actions) logits given the facts, and what each action is worth in nats.

        A word's support is its chance as a fact, or its share among the content words that could stand here if that is
        more: the backbone sees things that the lesson never named. The rest of a word is judged too, or "he" could grow
        into "heron" at no cost. A fact that is ``written`` earns nothing again.
        """
        logits = self._with_opening(logits, written)
        pops = (0, logits.shape[2] - self.chances.shape[1])
        evidence, chances = (F.pad(part, pops)[:, None] for part in (self.evidence, self.chances))
        opens, continues = _opens_fact(self.model), F.pad(_continues_word(self.model), pops)
        again = torch.zeros_like(logits, dtype=torch.bool).scatter_(2, written, True)
        logits, chances = logits + torch.where(again, evidence.clamp_max(0), evidence), chances * ~again
        share = logits.masked_fill(~F.pad(opens, pops, value=True), NEVER).softmax(-1)
        support = torch.where(continues, logits.softmax(-1), share.maximum(chances))
        doubt = (_DOUBTED_BELOW - support).clamp_min(0) / (1 - _DOUBTED_BELOW) * (F.pad(opens, pops) | continues)
        return logits, self.trust * _RIGHT * (chances - doubt)

    def _with_opening(self, logits: Tensor, written: Tensor) -> Tensor:
        """The units may not stir for an image that is unlike the taught ones, and yet what n of n captions began with
        has odds of at least n to 1. The facts can still speak against it.
        """
        if not self.opening:
            return logits
        logits, next_token = logits.clone(), {self.opening[:n]: token for n, token in enumerate(self.opening)}
        for image, hypothesis in product(*map(range, written.shape[:2])):
            so_far, row = tuple(filter(None, written[image, hypothesis, 1:].tolist())), logits[image, hypothesis]
            if (token := next_token.get(so_far)) is not None and row[token] > NEVER / 2:
                others = row.index_fill(0, torch.tensor(token), NEVER).logsumexp(0)
                row[token] = row[token].maximum(others + math.log(self.captions))
        return logits


@lru_cache(maxsize=1)
def opens_content_word(model: LanguageModel) -> Tensor:
    return torch.tensor([len(text) > 1 and text[0] == " " and is_content_word(text[1:]) for text in model.spellings])


@lru_cache(maxsize=1)
def _opens_fact(model: LanguageModel) -> Tensor:
    """A number is one too. It is spelled as a lone space, and then digit by digit."""
    return opens_content_word(model) | torch.tensor([text == " " for text in model.spellings])


@lru_cache(maxsize=1)
def _continues_word(model: LanguageModel) -> Tensor:
    return torch.tensor([text[:1].isalnum() for text in model.spellings])


@lru_cache(maxsize=8)
def _first_tokens(words: tuple[str, ...], model: LanguageModel) -> tuple[Tensor, Tensor]:
    """Pairs of a token and a word that it opens, in any of the word's usual cases."""
    forms = ((i, form) for i, word in enumerate(words) for form in (word, word.lower(), word.capitalize()))
    pairs = sorted({(model.encode(f" {form}")[0], i) for i, form in forms})
    tokens, rows = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    numbers = torch.tensor([word[0].isdigit() for word in words], dtype=torch.bool)
    kept = opens_content_word(model)[tokens] | numbers[rows]
    return tokens[kept], rows[kept]
