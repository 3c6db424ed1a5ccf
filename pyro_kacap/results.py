"""What captioning and learning hand back. Plain data, so that printing them needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from pyro_kacap.text.tokens import join_tokens, spans_of

DOUBTFUL_BELOW = 0.5
_MARKED_BELOW, _MAY_STAND_OUT_BELOW = 0.85, 0.97  # a mark costs only a glance

Span = tuple[int, int]  # of a text, from one character to before another


@dataclass(frozen=True)
class Word:
    """A word or punctuation mark of a caption. A keyword phrase is one ``Word``."""

    text: str
    keyword: bool
    uncertainty: float  # entropy over posterior samples (Eq. 19), divided by its largest possible value
    support: float | None = None  # the chance that it is true of the image; None for a function word, and in a preview


def stand_out(supports: Sequence[float | None]) -> list[bool]:
    """Which of a caption's words are doubtful: any with a low support, and one that has most of the caption's doubt."""
    half = sum(1 - support for support in supports if support is not None) / 2
    return [s is not None and (s < _MARKED_BELOW or (s < _MAY_STAND_OUT_BELOW and 1 - s > half)) for s in supports]


@dataclass(frozen=True)
class Keyword:
    text: str
    support: float  # the chance that it is true of the image


@dataclass(frozen=True)
class Mended:
    """A caption without one of its words."""

    text: str
    word: str | None  # that stands in its place


@dataclass(frozen=True)
class Match:
    image: Path
    score: float


@dataclass(frozen=True)
class Caption:
    text: str
    keywords: tuple[str, ...]
    words: tuple[Word, ...]
    alternatives: tuple[str, ...]
    unfamiliar: bool  # the image is unlike what the model was taught or knows
    warnings: tuple[str, ...] = ()  # of keywords that look misspelled, or seem not to fit the image
    word_stages: tuple[int, ...] = ()  # the pass of the network that wrote each word; 0 if it was there before
    field: str | None = None  # the taught field that it was written for
    confidence: float = math.nan  # the chance that it needs no correction, from its words; a preview has none

    @property
    def doubtful(self) -> bool:
        return self.confidence < DOUBTFUL_BELOW

    @property
    def marked(self) -> tuple[Span, ...]:
        """Where its doubtful words stand in ``text``."""
        spans = spans_of([word.text for word in self.words], self.text)
        return tuple(compress(spans, stand_out([word.support for word in self.words])))

    @property
    def stages(self) -> tuple[str, ...]:
        """The caption as it grew."""
        born = list(zip(self.words, self.word_stages, strict=False))
        return tuple(join_tokens(w.text for w, at in born if at <= stage) for stage in sorted(set(self.word_stages)))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Field:
    """What updates taught about one kind of image."""

    name: str
    images: int
    sentences: int  # without images
    units: int  # its own active units and pseudo-tokens
    instruction: str = ""  # its captions follow these two, unless others are given
    max_chars: int | None = None


@dataclass(frozen=True)
class UpdateReport:
    """What an update did."""

    method: str
    captioned: int  # new examples with a person's caption
    keywords_only: int  # new examples with keywords alone
    rehearsed: int  # earlier examples that were learned again beside them
    new_words: tuple[str, ...]
    units_before: int  # active feed-forward units and pseudo-tokens, over all layers
    units_after: int
    steps: int
    held_out: int = 0  # examples that were captioned before they were learned; 0 when there were too few
    measure: str | None = None  # what the two scores below are; higher is better
    score_before: float | None = None
    score_after: float | None = None
    clearly_worse: bool = False
    # For each step, the terms of the negative ELBO for one example, by the last part of their sites' names.
    elbo_terms: tuple[dict[str, float], ...] = field(default=(), repr=False, hash=False)
    fields: tuple[str, ...] = ()  # those that it taught
    sentences: int = 0  # new examples without an image
    truth_before: float | None = None  # the share of the held-out captions' content words that were borne out
    truth_after: float | None = None
    advice: tuple[str, ...] = ()  # on what to teach next, for each of its fields

    @property
    def fell(self) -> bool:
        """By enough to show in whole percents."""
        before, after = self.score_before, self.score_after
        return before is not None and after is not None and round(100 * after) < round(100 * before)

    @property
    def check(self) -> str:
        """Whether the update was checked, and what was found."""
        if self.score_before is None or self.score_after is None:
            reason = "the paper's method holds nothing out" if self.method == "paper" else "too few images were new"
            return f"This update was not checked, since {reason}; read some of its captions before you rely on it."
        count = self.captioned + self.keywords_only
        how = f"cross-validation on all {count:,}" if self.held_out == count else f"{self.held_out:,} of the {count:,}"
        before, after = (f"{score:.0%}" for score in (self.score_before, self.score_after))
        moved = f"{'fell' if self.fell else 'rose'} from {before} to {after}"
        change = f"stayed at {after}" if before == after else moved
        advice = " The new model may be worse than the old one." if self.fell else ""
        if self.truth_before is not None and self.truth_after is not None:
            advice += f" Of its words, {self.truth_after:.0%} were borne out, against {self.truth_before:.0%} before."
        return (
            f"Checked by {how} images, each captioned without having been learned: agreement with your words "
            f"{change}.{advice}"
        )


@dataclass(frozen=True)
class Score:
    """A score and its 95% bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """One score minus another on the same images, with its 95% interval and a two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True)
class GroupScores:
    images: int
    scores: dict[str, Score]


@dataclass(frozen=True)
class Evaluation:
    """Scores by metric: BLEU-1 to BLEU-4, METEOR (with Java), ROUGE-L, and CIDEr (with two images or more)."""

    images: int
    scores: dict[str, Score]
    without_source: dict[str, Score] | None  # leaving out the reference that the simulated keywords came from
    coverage: float | None  # the share of captions that hold all their simulated keywords
    groups: dict[str, GroupScores]
    difference: dict[str, Difference] | None  # to the version that it was compared against
    taught: int  # images that a scored version has learned from
    cider_variant: str = "CIDEr-D"
