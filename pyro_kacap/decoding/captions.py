"""Captioning a list of requests: routing them to their fields, searching, and measuring uncertainty."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyro_kacap.decoding.drafts import Draft, Rules
from pyro_kacap.decoding.search import beam_search
from pyro_kacap.models import Prompt
from pyro_kacap.models.batch import pad_keywords, pad_rows
from pyro_kacap.posterior import Posterior
from pyro_kacap.results import Caption, Word
from pyro_kacap.text.tokens import capitalize_sentences, join_tokens, token_key, token_keys, tokenize
from pyro_kacap.text.vocabulary import END

POSTERIOR_SAMPLES = 8  # J of Eq. 19
_CHUNK = 32

Meanings = Callable[[Sequence[str]], Tensor]


@dataclass(frozen=True)
class Request:
    features: Tensor  # (image tokens, feature width)
    keywords: tuple[str, ...] = ()
    ordered: bool = False
    field: int | None = None  # None: the atlas decides
    word_bias: Tensor | None = None  # (vocabulary,), added to the words' logits during the search


@dataclass(frozen=True)
class Candidate:
    """A finished beam. Its words' uncertainties are 0 unless they were asked for."""

    words: tuple[Word, ...]

    @property
    def text(self) -> str:
        return join_tokens(word.text for word in self.words)


@torch.no_grad()
def complete(
    posterior: Posterior, meanings: Meanings, requests: Sequence[Request], beam: int, *, measured: int = 0
) -> list[list[Candidate]]:
    """Each request's candidates, best first. The first ``measured`` of each carry uncertainties."""
    results: list[list[Candidate]] = [[] for _ in requests]
    for field, members in _by_field(posterior, requests):
        chunk = [requests[i] for i in members]
        prompt = make_prompt(posterior, meanings, chunk, field)
        context = posterior.network.read(prompt, posterior.latents(field))
        for row, request in enumerate(chunk):
            if request.word_bias is not None:
                context.word_bias[row] += request.word_bias.to(posterior.device)
        drafts = beam_search(posterior.network, context, _rules(posterior, chunk), beam)
        owners = [row for row, found in enumerate(drafts) for _ in found[:measured]]
        wanted = [draft for found in drafts for draft in found[:measured]]
        measures = iter(uncertainties(posterior, _select(prompt, owners), wanted) if wanted else ())
        for i, found in zip(members, drafts, strict=True):
            results[i] = [
                _spell(posterior, draft, requests[i].keywords, next(measures) if rank < measured else None)
                for rank, draft in enumerate(found)
            ]
    return results


def describe(posterior: Posterior, meanings: Meanings, requests: Sequence[Request], beam: int) -> list[Caption]:
    completed = complete(posterior, meanings, requests, beam, measured=1)
    return [
        Caption(
            text=best.text,
            keywords=request.keywords,
            words=best.words,
            alternatives=tuple(other.text for other in others),
            unfamiliar=not posterior.atlas.locate(request.features[:1])[1],
        )
        for request, (best, *others) in zip(requests, completed, strict=True)
    ]


@torch.no_grad()
def sample(posterior: Posterior, meanings: Meanings, request: Request, count: int, seed: int) -> list[str]:
    """Captions from the posterior predictive: a fresh draw of the weights and masks for each, and of every word."""
    generator = torch.Generator().manual_seed(seed)
    field, _ = next(_by_field(posterior, [request]))
    prompt, rules = make_prompt(posterior, meanings, [request], field), _rules(posterior, [request])
    captions = []
    for _ in range(count):
        context = posterior.network.read(prompt, posterior.latents(field, generator))
        [[draft]] = beam_search(posterior.network, context, rules, 1, noise=generator)
        captions.append(_spell(posterior, draft, request.keywords, None).text)
    return captions


def uncertainties(posterior: Posterior, prompt: Prompt, drafts: Sequence[Draft]) -> list[list[float]]:
    """Eq. 19 for every action, over ln V. The draws are seeded, so the same input gets the same figures."""
    generator = torch.Generator().manual_seed(0)
    actions = pad_rows([draft.actions for draft in drafts], END).to(posterior.device)
    total, context = torch.zeros((), device=posterior.device), None
    for _ in range(POSTERIOR_SAMPLES):
        latents = posterior.latents(prompt.field, generator)
        # Only taught words make the reading of the prompt depend on the draw.
        if context is None or len(latents.words.word):
            context = posterior.network.read(prompt, latents)
        total = total + posterior.network(context._replace(latents=latents), actions).softmax(-1)
    entropy = torch.special.entr(total / POSTERIOR_SAMPLES).sum(-1)
    return (entropy / math.log(len(posterior.vocabulary))).nan_to_num(1.0).clamp(0, 1).tolist()


def make_prompt(posterior: Posterior, meanings: Meanings, requests: Sequence[Request], field: int) -> Prompt:
    vocabulary = posterior.vocabulary
    tokens = [[tokenize(keyword) for keyword in request.keywords] for request in requests]
    strangers = sorted({word for image in tokens for keyword in image for word in keyword if word not in vocabulary})
    numbers = {word: 2 * len(vocabulary) + s for s, word in enumerate(strangers)}
    ids = [[[numbers.get(word) or vocabulary.id(word) for word in keyword] for keyword in image] for image in tokens]
    return Prompt(
        features=torch.stack([request.features for request in requests]),
        keywords=pad_keywords(ids),
        strangers=meanings(strangers) if strangers else torch.zeros(0, posterior.network.architecture.meaning_width),
        ordered=torch.tensor([request.ordered for request in requests]),
        field=field,
    ).to(posterior.device)


def _select(prompt: Prompt, rows: list[int]) -> Prompt:
    return replace(prompt, features=prompt.features[rows], keywords=prompt.keywords[rows], ordered=prompt.ordered[rows])


def _by_field(posterior: Posterior, requests: Sequence[Request]) -> Iterator[tuple[int, list[int]]]:
    groups: dict[int, list[int]] = {}
    for i, request in enumerate(requests):
        field = int(posterior.atlas.locate(request.features[:1])[0]) if request.field is None else request.field
        groups.setdefault(field, []).append(i)
    for field, members in groups.items():
        for start in range(0, len(members), _CHUNK):
            yield field, members[start : start + _CHUNK]


def _rules(posterior: Posterior, requests: Sequence[Request]) -> list[Rules]:
    vocabulary = [token_key(word).lower() for word in posterior.vocabulary.spellings]
    return [
        Rules(
            vocabulary,
            [tuple(key.lower() for key in token_keys(keyword)) for keyword in request.keywords],
            request.ordered,
            posterior.longest_caption,
        )
        for request in requests
    ]


def _spell(posterior: Posterior, draft: Draft, keywords: tuple[str, ...], measures: list[float] | None) -> Candidate:
    spellings, actions = posterior.vocabulary.spellings, draft.actions[:-1]
    popped = [action >= len(spellings) for action in actions]
    pieces = [keywords[a - len(spellings)] if pop else spellings[a] for a, pop in zip(actions, popped, strict=True)]
    if posterior.capitalized:
        pieces = capitalize_sentences(pieces, popped)
    # A keyword is the user's word, not a guess.
    doubts = [0.0 if pop or measures is None else measures[i] for i, pop in enumerate(popped)]
    return Candidate(tuple(map(Word, pieces, popped, doubts)))
