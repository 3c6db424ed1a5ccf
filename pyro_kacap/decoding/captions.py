"""Captioning a list of requests: routing them to their fields, searching, and spelling out what was found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from pyro_kacap.decoding.advice import keyword_warnings
from pyro_kacap.decoding.drafts import Draft
from pyro_kacap.decoding.requests import Meanings, Request, field_of, make_prompt, make_rules
from pyro_kacap.decoding.search import DIFFUSE_LENGTH_EXPONENT, LENGTH_EXPONENT, beam_search
from pyro_kacap.decoding.uncertainty import Draws, uncertainties
from pyro_kacap.errors import KeywordError
from pyro_kacap.models import Prompt
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.posterior import Posterior
from pyro_kacap.results import Caption, Word
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import SENTENCE_ENDS, capitalize_sentences, join_tokens, tokenize

_CHUNK = 32


@dataclass(frozen=True)
class Candidate:
    """A finished beam. Its words' uncertainties are 0 unless they were asked for."""

    words: tuple[Word, ...]

    @property
    def text(self) -> str:
        return join_tokens(word.text for word in self.words)


@torch.no_grad()
def complete(
    posterior: Posterior,
    meanings: Meanings,
    requests: Sequence[Request],
    beam: int,
    *,
    measured: int = 0,
    draws: Draws | None = None,
) -> list[list[Candidate]]:
    """Each request's candidates, best first. The first ``measured`` of each carry uncertainties.

    A list is empty only if the request's exclusions left no way to place its keywords.
    """
    draws = draws or Draws(posterior)
    results: list[list[Candidate]] = [[] for _ in requests]
    for field, members in _by_field(posterior, requests):
        chunk = [requests[i] for i in members]
        prompt = make_prompt(posterior, meanings, chunk, field)
        context = posterior.network.read(prompt, draws.mean(field))
        for row, request in enumerate(chunk):
            if request.word_bias is not None:
                context.word_bias[row] += request.word_bias.to(posterior.device)
            if request.style.exclude:  # the rules would refuse them too, but they would crowd out the other options
                context.word_bias[row, _excluded_words(posterior.vocabulary, request.style)] = NEVER
        rules = [make_rules(posterior, request) for request in chunk]
        exponent = DIFFUSE_LENGTH_EXPONENT if field in posterior.diffuse_fields else LENGTH_EXPONENT
        drafts = beam_search(posterior.network, context, rules, beam, length_exponent=exponent)
        owners = [row for row, found in enumerate(drafts) for _ in found[:measured]]
        wanted = [draft for found in drafts for draft in found[:measured]]
        measures = iter(uncertainties(draws, _select(prompt, owners), wanted) if wanted else ())
        for i, found in zip(members, drafts, strict=True):
            results[i] = [
                _spell(posterior, draft, requests[i], next(measures) if rank < measured else None)
                for rank, draft in enumerate(found)
            ]
    return results


def describe(
    posterior: Posterior, meanings: Meanings, requests: Sequence[Request], beam: int, draws: Draws | None = None
) -> list[Caption | KeywordError]:
    draws = draws or Draws(posterior)
    completed = complete(posterior, meanings, requests, beam, measured=1, draws=draws)
    return [_caption(draws, request, found) for request, found in zip(requests, completed, strict=True)]


def _caption(draws: Draws, request: Request, found: list[Candidate]) -> Caption | KeywordError:
    if not found:
        return KeywordError("No caption was found that holds the keywords and avoids the exclusions; exclude less.")
    familiar = draws.posterior.is_familiar(request.features)
    return Caption(
        text=found[0].text,
        keywords=request.keywords,
        words=found[0].words,
        alternatives=tuple(other.text for other in found[1:]),
        unfamiliar=not familiar,
        warnings=keyword_warnings(draws, request, familiar),
    )


@torch.no_grad()
def sample(posterior: Posterior, meanings: Meanings, request: Request, count: int, seed: int) -> list[str]:
    """Captions from the posterior predictive: a fresh draw of the weights and masks for each, and of every word."""
    generator = torch.Generator().manual_seed(seed)
    field = field_of(posterior, request)
    prompt, rules = make_prompt(posterior, meanings, [request], field), [make_rules(posterior, request)]
    captions = []
    for _ in range(count):
        context = posterior.network.read(prompt, posterior.latents(field, generator))
        [[draft]] = beam_search(posterior.network, context, rules, 1, noise=generator)
        captions.append(_spell(posterior, draft, request, None).text)
    return captions


def _by_field(posterior: Posterior, requests: Sequence[Request]) -> Iterator[tuple[int, list[int]]]:
    """The requests' numbers, in chunks of one field each."""
    groups: dict[int, list[int]] = {}
    for i, request in enumerate(requests):
        groups.setdefault(field_of(posterior, request), []).append(i)
    for field, members in groups.items():
        for start in range(0, len(members), _CHUNK):
            yield field, members[start : start + _CHUNK]


def _select(prompt: Prompt, rows: list[int]) -> Prompt:
    return replace(prompt, features=prompt.features[rows], keywords=prompt.keywords[rows], ordered=prompt.ordered[rows])


@lru_cache(maxsize=4)
def _excluded_words(vocabulary: Vocabulary, style: Style) -> Tensor:
    first = len(vocabulary) - len(vocabulary.words)
    numbers = [i for i in range(first, len(vocabulary)) if style.excluded_in([vocabulary.lower_case[i]])]
    return torch.tensor(numbers, dtype=torch.long)


def _spell(posterior: Posterior, draft: Draft, request: Request, measures: list[float] | None) -> Candidate:
    spellings, slots, prefix = posterior.vocabulary.spellings, request.slots(posterior.vocabulary), request.style.prefix
    opening = tokenize(prefix)
    actions = draft.actions[len(opening) : -1]
    popped = [action >= len(spellings) for action in actions]
    pieces = [slots[a - len(spellings)] if pop else spellings[a] for a, pop in zip(actions, popped, strict=True)]
    if posterior.capitalized:
        pieces = capitalize_sentences(pieces, popped, opens=not opening or opening[-1] in SENTENCE_ENDS)
    # A keyword is the user's word, not a guess.
    doubts = [0.0 if pop or measures is None else measures[i] for i, pop in enumerate(popped, len(opening))]
    given = [Word(prefix, sum(popped) < len(request.keywords), 0.0)] if prefix else []
    return Candidate((*given, *map(Word, pieces, popped, doubts)))
