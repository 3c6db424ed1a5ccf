"""From captions and their references to an ``Evaluation``, with simulated keywords, intervals and a paired test."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import regex

from pyro_kacap.data import Record
from pyro_kacap.evaluation.metrics import Measurement, measure
from pyro_kacap.results import Difference, Evaluation, GroupScores, Score
from pyro_kacap.text.english import content_words

RESAMPLES, _AT_ONCE = 2_000, 100


@dataclass
class Item:
    """An image to be scored. Simulated keywords come from its first reference."""

    image: Path
    group: str | None
    image_id: str | None
    references: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)


def items_of(records: Iterable[Record]) -> list[Item]:
    items: dict[Path, Item] = {}
    for record in records:
        if record.caption:
            items.setdefault(record.image, Item(record.image, record.group, record.image_id))
            items[record.image].references.append(record.caption)
    return list(items.values())


def evaluate(items: Sequence[Item], captions: Sequence[str], rival: Sequence[str] | None, taught: int) -> Evaluation:
    pairs = list(zip(captions, items, strict=True))
    systems = {
        "all": [(caption, item.references) for caption, item in pairs],
        "others": [(caption, item.references[1:]) for caption, item in pairs if item.keywords and item.references[1:]],
        "rival": [(caption, item.references) for caption, item in zip(rival, items, strict=True)] if rival else [],
    }
    systems = {name: system for name, system in systems.items() if system}
    measured = dict(zip(systems, measure(*systems.values()), strict=True))

    groups: dict[str, list[int]] = {}
    for i, item in enumerate(items):
        if item.group:
            groups.setdefault(item.group, []).append(i)
    covered = [contains_all(caption, item.keywords) for caption, item in pairs if item.keywords]
    return Evaluation(
        images=len(items),
        scores=summarise(measured["all"]),
        without_source=summarise(measured["others"]) if "others" in measured else None,
        coverage=sum(covered) / len(covered) if covered else None,
        groups={
            name: GroupScores(len(rows), summarise(measured["all"].subset(rows)))
            for name, rows in sorted(groups.items())
        },
        difference=compare(measured["all"], measured["rival"]) if rival else None,
        taught=taught,
    )


def simulated_keywords(caption: str, count: int, rng: random.Random) -> list[str]:
    """Up to ``count`` distinct content words of a caption, chosen at random and left in the caption's order."""
    words = content_words(caption)
    chosen = rng.sample(words, min(count, len(words)))
    return [word for word in words if word in chosen]


def contains_all(caption: str, keywords: Iterable[str]) -> bool:
    """As whole words, in any letter case."""
    return all(regex.search(rf"(?<!\w){regex.escape(word)}(?!\w)", caption, regex.IGNORECASE) for word in keywords)


def summarise(measurement: Measurement) -> dict[str, Score]:
    """Each score with its 95% bootstrap interval. Like the paired test, it treats the images as independent."""
    return {
        name: Score(metric.score(), *_interval(metric.formula(_resampled_sums(metric.counts))))
        for name, metric in measurement.metrics.items()
    }


def compare(first: Measurement, second: Measurement) -> dict[str, Difference]:
    """``first`` minus ``second`` on the same images.

    The p-value is two-sided, by approximate randomisation: how often swapping the two captions of random images gives
    a difference as large.
    """
    differences = {}
    for name, ours in first.metrics.items():
        theirs, formula = second.metrics[name], ours.formula
        observed = ours.score() - theirs.score()
        resampled = formula(_resampled_sums(ours.counts)) - formula(_resampled_sums(theirs.counts))
        rng, gaps = np.random.default_rng(0), theirs.counts - ours.counts
        swaps = (rng.integers(0, 2, (_AT_ONCE, len(gaps))) for _ in range(RESAMPLES // _AT_ONCE))
        moved = np.concatenate([swapped @ gaps for swapped in swaps])
        by_chance = formula(ours.counts.sum(0) + moved) - formula(theirs.counts.sum(0) - moved)
        as_large = int((np.abs(by_chance) >= abs(observed) - 1e-12).sum())
        differences[name] = Difference(observed, *_interval(resampled), (as_large + 1) / (RESAMPLES + 1))
    return differences


def _resampled_sums(counts: np.ndarray) -> np.ndarray:
    """The seed is fixed, so two systems are resampled alike."""
    rng, images = np.random.default_rng(0), len(counts)
    draws = (rng.multinomial(images, np.full(images, 1 / images), _AT_ONCE) for _ in range(RESAMPLES // _AT_ONCE))
    return np.concatenate([times @ counts for times in draws])


def _interval(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
