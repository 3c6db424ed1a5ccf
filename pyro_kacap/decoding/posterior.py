"""A trained decoder with its router: from requests, through their fields and the search, to captions."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field as attribute, replace
from functools import partial
from itertools import islice

import torch

from pyro_kacap.decoding import keywords
from pyro_kacap.decoding.decoder import Decoder, KeywordScores, Piece, Request, Search
from pyro_kacap.decoding.lengths import within_limits
from pyro_kacap.decoding.support import Judge, confidence
from pyro_kacap.errors import KacapError, KeywordError
from pyro_kacap.feedback import field_name
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.router import Router
from pyro_kacap.progress import check_wanted, words_listener
from pyro_kacap.results import Caption, Field, Word
from pyro_kacap.text.english import FUNCTION_WORDS
from pyro_kacap.text.style import Style, word_parts
from pyro_kacap.text.tokens import SENTENCE_ENDS, capitalize_sentences, join_tokens, token_keys, tokenize

_CHUNK, _TRIES = 64, 10
_DIFFUSE_LENGTH_EXPONENT = 1.5


@dataclass(frozen=True)
class Candidate:
    """A finished beam. Its words' uncertainties are NaN unless they were asked for."""

    words: tuple[Word, ...]
    word_stages: tuple[int, ...]

    @property
    def text(self) -> str:
        return join_tokens(word.text for word in self.words)


@dataclass(frozen=True)
class Posterior:
    """Everything that learning produces and captioning needs."""

    decoder: Decoder
    router: Router
    longest_caption: int  # in tokens, among the captions learned from
    capitalized: bool  # most of those captions begin with a capital
    fields: Mapping[int, TaughtField] = attribute(default_factory=dict)  # by number
    closed: bool = False  # most of the fitted captions end with a full stop
    race_terms: frozenset[str] = frozenset()  # those that a user's fitted captions have for people

    @torch.no_grad()
    def complete(
        self, requests: Sequence[Request], beam: int | None = None, *, measured: int = 0, quick: bool = False
    ) -> list[list[Candidate]]:
        """Each request's candidates, best first. The first ``measured`` of each carry uncertainties.

        A list is empty only if the request's exclusions or its limit of characters left no way to place its keywords.
        """
        check_wanted()
        self.decoder.notice_edits()
        by_field: dict[int, list[int]] = {}
        for i, request in enumerate(requests):
            by_field.setdefault(self.field_of(request), []).append(i)
        results: list[list[Candidate]] = [[] for _ in requests]
        for field, members in by_field.items():
            exponent = _DIFFUSE_LENGTH_EXPONENT if (taught := self.fields.get(field)) and taught.diffuse else 1.0
            search = self._search(field)._replace(length_exponent=exponent, beam=beam, measured=measured, quick=quick)
            for chunk in (members[start : start + _CHUNK] for start in range(0, len(members), _CHUNK)):
                styled = [self._styled(requests[i], field) for i in chunk]
                if len(requests) == 1:
                    search = search._replace(settled=self._telling(styled[0]))
                for i, found in zip(chunk, within_limits(styled, partial(self._written, search=search)), strict=True):
                    results[i] = found
        return results

    def caption(
        self, requests: Sequence[Request], beam: int | None = None, *, uncertainty: bool = True, quick: bool = False
    ) -> list[Caption | KeywordError]:
        """A ``quick`` caption has no warnings, support or confidence."""
        requests = [replace(request, field=self.field_of(request)) for request in requests]
        completed = self.complete(requests, beam, measured=int(uncertainty), quick=quick)
        check_wanted()
        return [self._caption(request, found, quick) for request, found in zip(requests, completed, strict=True)]

    def check(self, request: Request, text: str) -> Caption:
        """Of a caption that exists already."""
        words, chance = (judge := self.judge(request)).checked(text)
        name = judge.field.name if judge.field else None
        return Caption(text, (), words, (), judge.strangeness > 0.5, field=name, confidence=chance)

    def judge(self, request: Request) -> Judge:
        check_wanted()
        self.decoder.notice_edits()
        request = replace(request, field=(field := self.field_of(request)))
        strangeness, spread = self.router.strangeness(request.features, field), self.router.spreads.get(field)
        to_field = spread.strangeness(request.features[0]) if spread else 0.0
        return Judge(self.decoder, request, self.fields.get(field), strangeness, to_field)

    @torch.no_grad()
    def sample(self, request: Request, count: int, seed: int) -> list[str]:
        """Captions from the posterior predictive: a fresh draw of the weights and masks for each, and of every word."""
        field, noise = self.field_of(request), torch.Generator().manual_seed(seed)
        write = partial(self._written, search=self._search(field)._replace(beam=1, noise=noise))
        draws = (within_limits([self._styled(request, field)], write)[0] for _ in range(_TRIES * count))
        if len(texts := [found[0].text for found in islice(filter(None, draws), count)]) < count:
            raise KeywordError(
                f"Only {len(texts)} of {_TRIES * count} draws fit the field's limit of characters; "
                "give fewer keywords, or raise the limit."
            )
        return texts

    def suggest_keywords(self, request: Request, count: int) -> list[str]:
        return keywords.likeliest_terms(self.judge(request), count)

    def warnings(self, request: Request, familiar: bool) -> tuple[str, ...]:
        scores = request.keywords and self._keyword_scores(request)
        unseen = (
            f'The fact "{f.column.name}" {f.why_unseen}, so it was left out.' for f in request.known if f.why_unseen
        )
        return (*(keywords.warnings(scores, request.keywords, familiar) if scores else ()), *unseen)

    def copy(self) -> "Posterior":
        """One whose model and guide can be changed apart from this one's."""
        return copy.deepcopy(self)

    def field_of(self, request: Request) -> int:
        return self.router.field_of(request.features, request.identities) if request.field is None else request.field

    def field_named(self, name: str) -> int:
        numbers = {field.name: number for number, field in self.fields.items()}
        if (name := field_name(name)) not in numbers:
            known = f"choose {' or '.join(map(repr, numbers))}" if numbers else "none has been taught yet"
            raise KacapError(f"The model has no field called {name!r}; {known}.")
        return numbers[name]

    def summary(self, field: int) -> Field:
        banks, taught = self.decoder.model.banks, self.fields[field]
        own = (bank.active & (banks[name].owner == field) for name, bank in self.decoder.guide.banks.items())
        images = max(int((self.router.fields == field).sum()), taught.lesson.image_count)
        members = sum(int(members.sum()) for members in own)
        return Field(taught.name, images, taught.lesson.sentences, members, taught.instruction, taught.max_chars)

    def with_field(self, field: TaughtField) -> "Posterior":
        return replace(self, fields={**self.fields, field.number: field})

    def _search(self, field: int) -> Search:
        taught = self.fields.get(field)
        closed = taught.lesson.closed(self.closed) if taught else self.closed
        return Search(field, self.longest_caption, taught=taught, closed=closed)

    def _styled(self, request: Request, field: int) -> Request:
        """With what the field keeps, and with no licence to guess a person's race."""
        style, taught = request.style, self.race_terms
        if kept := self.fields.get(field):
            taught |= kept.lesson.race_terms
            style = style.over(Style(max_chars=kept.max_chars, instruction=kept.instruction))
        said = (style.prefix, *request.keywords, *(fact.value for fact in request.seen))
        typed = frozenset(word_parts([key for text in said for key in token_keys(text)]))
        return replace(request, style=replace(style, spoken=(typed, taught)))

    def _telling(self, request: Request) -> Callable[[list[Piece]], object] | None:
        """A caption that turns out too long is written anew, so nothing of it is settled early."""
        if (listener := words_listener.get()) is None or request.style.max_chars:
            return None
        return lambda pieces: listener(self._candidate(pieces, request).text)

    def _written(self, requests: Sequence[Request], search: Search) -> list[list[Candidate]]:
        found = zip(requests, self.decoder.search(requests, search), strict=True)
        return [[self._candidate(pieces, request) for pieces in captions] for request, captions in found]

    def _keyword_scores(self, request: Request) -> KeywordScores | None:
        scores = self.decoder.keyword_scores(request.features, field := self.field_of(request))
        if scores and (taught := self.fields.get(field)) and taught.facts:
            return keywords.with_facts(scores, taught, taught.chances(request.features[0], request.identities))
        return scores

    def _caption(self, request: Request, found: list[Candidate], quick: bool) -> Caption | KeywordError:
        field = self.field_of(request)
        if not found and (most := self._styled(request, field).style.max_chars):
            return KeywordError(
                f"No sentence of {most} characters holds the keywords; give fewer, or raise the maximum."
            )
        if not found:
            return KeywordError("No caption was found that holds the keywords and avoids the exclusions; exclude less.")
        familiar = self.router.is_familiar(request.features, field)
        words = found[0].words if quick else self.judge(request).supported(found[0].words)
        return Caption(
            text=found[0].text,
            keywords=request.keywords,
            words=words,
            alternatives=tuple(other.text for other in found[1:]),
            unfamiliar=not familiar,
            warnings=() if quick else self.warnings(request, familiar),
            word_stages=found[0].word_stages,
            field=self.fields[field].name if field in self.fields else None,
            confidence=math.nan if quick else confidence(words),
        )

    def _candidate(self, pieces: list[Piece], request: Request) -> Candidate:
        """A keyword is the user's word, and has no uncertainty."""
        prefix, texts, typed = request.style.prefix, [p.text for p in pieces], [p.keyword for p in pieces]
        if self.capitalized:
            texts = capitalize_sentences(texts, typed, opens=not prefix or tokenize(prefix)[-1] in SENTENCE_ENDS)
        if prefix and not request.style.opening and texts and not typed[0] and texts[0].lower() in FUNCTION_WORDS:
            texts[0] = texts[0].lower()
        given = [Word(prefix, sum(typed) < len(request.keywords), 0.0)] if prefix else []
        words = (
            Word(text, p.keyword, 0.0 if p.keyword else p.uncertainty) for text, p in zip(texts, pieces, strict=True)
        )
        stages = (0,) * len(given) + tuple(piece.stage for piece in pieces)
        return Candidate((*given, *words), stages)
