"""Captioning a list of requests: routing them to their fields, searching, and spelling out what was found."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat

import torch
from torch import Tensor

from pyro_kacap.decoding.advice import keyword_warnings
from pyro_kacap.decoding.decoder import Decoder, Written
from pyro_kacap.decoding.draws import Draws
from pyro_kacap.decoding.in_stages import InStages
from pyro_kacap.decoding.left_to_right import LeftToRight
from pyro_kacap.decoding.requests import Meanings, Request, field_of, make_prompt
from pyro_kacap.decoding.uncertainty import uncertainties
from pyro_kacap.errors import KeywordError
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.network import Context
from pyro_kacap.posterior import Posterior
from pyro_kacap.results import Caption, Word
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import SENTENCE_ENDS, capitalize_sentences, join_tokens, tokenize

_CHUNK = 64
_DECODERS: dict[str, Callable[[Draws], Decoder]] = {"mc3": LeftToRight, "insertion": InStages}


@dataclass(frozen=True)
class Candidate:
    """A finished beam. Its words' uncertainties are NaN unless they were asked for."""

    words: tuple[Word, ...]
    word_stages: tuple[int, ...]

    @property
    def text(self) -> str:
        return join_tokens(word.text for word in self.words)


@torch.no_grad()
def complete(
    posterior: Posterior,
    meanings: Meanings,
    requests: Sequence[Request],
    beam: int | None = None,
    *,
    measured: int = 0,
    draws: Draws | None = None,
) -> list[list[Candidate]]:
    """Each request's candidates, best first. The first ``measured`` of each carry uncertainties.

    A list is empty only if the request's exclusions left no way to place its keywords.
    """
    draws = draws or Draws(posterior)
    decoder = _decoder(draws)
    results: list[list[Candidate]] = [[] for _ in requests]
    for field, members in _by_field(posterior, requests):
        chunk = [requests[i] for i in members]
        prompt = make_prompt(posterior, meanings, chunk, field)
        context = posterior.network.read(prompt, draws.mean(field))
        with torch.inference_mode():  # not around the reading, which keeps tables that training may use later
            found = decoder.search(prompt, _steered(posterior, context, chunk), chunk, beam)
        wanted = [(row, written) for row, captions in enumerate(found) for written in captions[:measured]]
        doubts = uncertainties(draws, decoder, field, context, wanted)
        for i, captions in zip(members, found, strict=True):
            results[i] = [
                _spell(posterior, written, requests[i], doubts if rank < measured else repeat(math.nan))
                for rank, written in enumerate(captions)
            ]
    return results


def describe(
    posterior: Posterior,
    meanings: Meanings,
    requests: Sequence[Request],
    beam: int | None,
    draws: Draws | None = None,
    uncertainty: bool = True,
    warnings: bool = True,
) -> list[Caption | KeywordError]:
    draws = draws or Draws(posterior)
    completed = complete(posterior, meanings, requests, beam, measured=int(uncertainty), draws=draws)
    return [_caption(draws, request, found, warnings) for request, found in zip(requests, completed, strict=True)]


def _caption(draws: Draws, request: Request, found: list[Candidate], warnings: bool) -> Caption | KeywordError:
    if not found:
        return KeywordError("No caption was found that holds the keywords and avoids the exclusions; exclude less.")
    familiar = draws.posterior.is_familiar(request.features)
    return Caption(
        text=found[0].text,
        keywords=request.keywords,
        words=found[0].words,
        alternatives=tuple(other.text for other in found[1:]),
        unfamiliar=not familiar,
        warnings=keyword_warnings(draws, request, familiar) if warnings else (),
        word_stages=found[0].word_stages,
    )


@torch.no_grad()
def sample(posterior: Posterior, meanings: Meanings, request: Request, count: int, seed: int) -> list[str]:
    """Captions from the posterior predictive: a fresh draw of the weights and masks for each, and of every word."""
    generator = torch.Generator().manual_seed(seed)
    field = field_of(posterior, request)
    prompt = make_prompt(posterior, meanings, [request], field)
    captions = []
    for _ in range(count):
        context = posterior.network.read(prompt, posterior.latents(field, generator))
        [[written]] = _decoder(Draws(posterior)).search(prompt, context, [request], 1, generator)
        captions.append(_spell(posterior, written, request, repeat(math.nan)).text)
    return captions


def _decoder(draws: Draws) -> Decoder:
    return _DECODERS[draws.posterior.network.architecture.decoder](draws)


def _by_field(posterior: Posterior, requests: Sequence[Request]) -> Iterator[tuple[int, list[int]]]:
    """The requests' numbers, in chunks of one field each."""
    groups: dict[int, list[int]] = {}
    for i, request in enumerate(requests):
        groups.setdefault(field_of(posterior, request), []).append(i)
    for field, members in groups.items():
        for start in range(0, len(members), _CHUNK):
            yield field, members[start : start + _CHUNK]


def _steered(posterior: Posterior, context: Context, requests: Sequence[Request]) -> Context:
    bias = context.word_bias.clone()
    for row, request in enumerate(requests):
        if request.word_bias is not None:
            bias[row] += request.word_bias.to(posterior.device)
        if request.style.exclude:  # the rules would refuse them too, but they would crowd out the other options
            bias[row, _excluded_words(posterior.vocabulary, request.style)] = NEVER
    return replace(context, word_bias=bias)


@lru_cache(maxsize=4)
def _excluded_words(vocabulary: Vocabulary, style: Style) -> Tensor:
    first = len(vocabulary) - len(vocabulary.words)
    numbers = [i for i in range(first, len(vocabulary)) if style.excluded_in([vocabulary.lower_case[i]])]
    return torch.tensor(numbers, dtype=torch.long)


def _spell(posterior: Posterior, written: Written, request: Request, doubts: Iterator[float]) -> Candidate:
    """It takes one of the ``doubts`` for each guess. A keyword is the user's word, and has none."""
    prefix, texts = request.style.prefix, [piece.text for piece in written.pieces]
    typed = [piece.keyword for piece in written.pieces]
    if posterior.capitalized:
        texts = capitalize_sentences(texts, typed, opens=not prefix or tokenize(prefix)[-1] in SENTENCE_ENDS)
    given = [Word(prefix, sum(typed) < len(request.keywords), 0.0)] if prefix else []
    words = (Word(text, keyword, 0.0 if keyword else next(doubts)) for text, keyword in zip(texts, typed, strict=True))
    return Candidate((*given, *words), (0,) * len(given) + tuple(piece.stage for piece in written.pieces))
