"""Each word's support, and from those a caption's confidence. ``models/support.py`` has the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from statistics import fmean

import torch

from pyro_kacap.decoding.decoder import Decoder, Request
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.models.support import Calibration, Evidence, Weights
from pyro_kacap.models.wording import trust
from pyro_kacap.results import Word
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.style import word_parts
from pyro_kacap.text.tokens import SENTENCE_ENDS, join_tokens, tokenize

_AT_ONCE = 48  # words and marks. A longer caption is read in parts
_LEAST_CHANCE = 1e-3
_WORDS_AT_RISK = 6  # a long caption of a person's is wrong no more often than one of so many content words
_STUTTER_IS_MEANT = 0.1  # as in "Bora Bora"


@dataclass(frozen=True)
class Judge:
    """Of what is said of one image."""

    decoder: Decoder
    request: Request  # with its field
    field: TaughtField | None
    strangeness: float
    to_field: float  # its strangeness to that field alone

    def supported(self, words: Sequence[Word]) -> tuple[Word, ...]:
        """Those of the model's caption. A phrase is true if all its words are."""
        tokens, weights = [tokenize(word.text) for word in words], self.decoder.recipe.support
        content = [(word, t) for word, parts in zip(words, tokens, strict=True) for t in parts if is_content_word(t)]
        typed = torch.tensor([word.keyword for word, _ in content], dtype=torch.bool)
        evidence = self.evidence(
            [token for parts in tokens for token in parts], lifted=bool(typed.any()), matched=False
        )
        as_own = (self.field.calibration if self.field else Calibration()).applied(own_logits(evidence, weights))
        chances, vouched = (
            torch.where(typed, logits(evidence, weights.given), as_own).sigmoid().tolist(),
            self._vouched(),
        )
        supports = (1.0 if t.lower() in vouched else chance for (_, t), chance in zip(content, chances, strict=True))
        return _with_supports(words, supports)

    def checked(self, text: str) -> tuple[tuple[Word, ...], float]:
        """Anyone's caption, with its confidence. What a person taught for this image does not vouch for it."""
        words, weights = [Word(token, False, 0.0) for token in tokenize(text)], self.decoder.recipe.support
        if not (evidence := self.evidence([word.text for word in words])):
            return tuple(words), 0.0
        supports, chance = checked_supports(evidence, weights)
        return _with_supports(words, iter(supports)), chance * _without_stutter(words)

    def keywords(self, keywords: Sequence[str]) -> list[float]:
        """The support of each, apart from any caption."""
        weights = self.decoder.recipe.support.alone
        return [float(logits(each, weights).sigmoid().prod()) for each in self.evidence_alone(keywords)]

    def evidence(self, tokens: Sequence[str], lifted: bool = True, matched: bool = True) -> list[Evidence]:
        """For each content word of a caption. Its ``lift`` and its ``match`` take time, and can be left out."""
        found: list[Evidence] = []
        for part in (part for part in _parts(tokens) if any(map(is_content_word, part))):
            match = self._matches([join_tokens(part)], alone=False)[0] if matched else 0.0
            found += self._completed(part, self.decoder.evidence(self.request, [part], False, lifted), match)
        return found

    def evidence_alone(self, keywords: Sequence[str]) -> list[list[Evidence]]:
        texts = [tokenize(keyword)[:_AT_ONCE] for keyword in keywords]
        batches = (texts[start : start + _AT_ONCE // 2] for start in range(0, len(texts), _AT_ONCE // 2))
        read = (each for batch in batches for each in self.decoder.evidence(self.request, batch, True, True))
        return [
            self._completed(text, [*islice(read, sum(map(is_content_word, text)))], match)
            for text, match in zip(texts, self._matches(keywords, alone=True), strict=True)
        ]

    def _completed(self, text: Sequence[str], read: Sequence[Evidence], match: float) -> list[Evidence]:
        """With what does not come from the decoder."""
        words, found = [word.lower() for word in text if is_content_word(word)], []
        facts = self.field.said_of(self.request.features[0], words, self.to_field) if self.field else {}
        answers = fmean(each.answer for each in read) if read else 0.0
        shared = {"answers": answers, "match": match, "strangeness": self.strangeness}
        for place, (word, evidence) in enumerate(zip(words, read, strict=True)):
            evidence = evidence._replace(place=place / len(words), **shared)
            if word in facts:
                chance, usual, share = (math.log(max(value, _LEAST_CHANCE)) for value in facts[word])
                evidence = evidence._replace(taught=1.0, fact=chance, unusual=chance - usual, contest=share)
            elif self.field:
                evidence = evidence._replace(untaught=trust(self.field.lesson.novelty))
            found.append(evidence)
        return found

    def _matches(self, texts: Sequence[str], alone: bool) -> list[float]:
        if not (texts and (encoders := self.decoder.encoders).compares_words):
            return [0.0] * len(texts)
        meanings = encoders.meanings([text.lower() for text in texts]) if alone else encoders.sentences(texts)
        return torch.cosine_similarity(self.request.features[0, : meanings.shape[1]], meanings).tolist()

    def _vouched(self) -> frozenset[str]:
        """What a person taught for this very image, and what its catalogue says."""
        known = frozenset(word_parts(tokenize(" ".join(fact.value for fact in self.request.seen).lower())))
        if not self.field:
            return known
        lesson = self.field.lesson
        row = lesson.row_of(self.request.features[0], self.request.identities)
        return known if row is None else known | lesson.said.get(row, frozenset())


def logits(evidence: Sequence[Evidence], weights: Evidence) -> torch.Tensor:
    """A word that a damaged network could not judge is taken for false."""
    return (torch.tensor(evidence).view(-1, len(weights)) @ torch.tensor(weights)).nan_to_num(-100.0)


def own_logits(evidence: Sequence[Evidence], weights: Weights) -> torch.Tensor:
    taught = torch.tensor([bool(each.taught) for each in evidence], dtype=torch.bool)
    return torch.where(taught, logits(evidence, weights.taught), logits(evidence, weights.own))


def checked_supports(evidence: Sequence[Evidence], weights: Weights) -> tuple[list[float], float]:
    """Those of a caption that may be another image's, and the chance that it is this one's with every word true."""
    belongs = logits(evidence, weights.belongs).mean().sigmoid()
    if_so = (logits(evidence, weights.given) + math.log(max(1.0, len(evidence) / _WORDS_AT_RISK))).sigmoid()
    if_not = logits(evidence, weights.moved).sigmoid()
    return if_not.minimum(if_so).lerp(if_so, belongs).tolist(), float(belongs * if_so.double().prod())


def confidence(words: Sequence[Word]) -> float:
    """That every word is true. A caption that says nothing needs correcting too, and so does one that stutters."""
    supports = [word.support for word in words if word.support is not None]
    return math.prod(supports) * _without_stutter(words) if supports else 0.0


def _without_stutter(words: Sequence[Word]) -> float:
    said = [part for word in words for part in word.text.lower().replace("-", " ").split()]
    return _STUTTER_IS_MEANT ** sum(first == second and first.isalpha() for first, second in pairwise(said))


def _with_supports(words: Sequence[Word], supports: Iterator[float]) -> tuple[Word, ...]:
    """There is one for each content word, of which a phrase has several."""
    counts = (sum(map(is_content_word, tokenize(word.text))) for word in words)
    return tuple(
        replace(word, support=math.prod(islice(supports, count)) if count else None)
        for word, count in zip(words, counts, strict=True)
    )


def _parts(tokens: Sequence[str]) -> Iterator[Sequence[str]]:
    """Of whole sentences, where those are short enough."""
    while tokens:
        ends = [i + 1 for i, token in enumerate(tokens[:_AT_ONCE]) if token in SENTENCE_ENDS]
        end = ends[-1] if ends and len(tokens) > _AT_ONCE else _AT_ONCE
        yield tokens[:end]
        tokens = tokens[end:]
