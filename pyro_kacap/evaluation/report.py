"""From captions and their references to an ``Evaluation``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyro_kacap.data import Record
from pyro_kacap.evaluation.metrics import measure
from pyro_kacap.evaluation.simulation import contains_all
from pyro_kacap.evaluation.statistics import compare, summarise
from pyro_kacap.results import Evaluation, GroupScores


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
