"""The protocol's tables, as Markdown."""

from collections.abc import Iterator
from typing import Any

from benchmarks.common import markdown
from benchmarks.paper.protocol.groups import Division
from pyro_kacap.evaluation import Measurement, compare, contains_all, measure

METRICS = ("BLEU-4", "ROUGE-L", "METEOR")
ONLINE = ("MC³", "constrained search", "soft context")
ABLATED = ("MC³", "embedding only", "feed-forward only", "neither", "paper's priors")

Column = tuple[str, str]  # a system and a stage
BY_GROUP: dict[str, dict[str, Column]] = {
    "Online acquisition": {system: (system, "online") for system in ONLINE},
    "No keywords": {system: (system, "before") for system in ONLINE},
    "Offline acquisition": {
        "MC³, kacap's update": ("MC³", "after"),
        "MC³, the paper's update": ("MC³", "paper's update"),
        **{f"{system} + Adapter": (system, "after") for system in ONLINE[1:]},
    },
}


class Tables:
    def __init__(self, divisions: dict[str, Division], captions: dict[str, dict[str, dict[str, Any]]]) -> None:
        """``captions`` is by data set, system and stage."""
        self.divisions, self.captions, systems = divisions, captions, {}
        for name, of_data in captions.items():
            for system, stages in of_data.items():
                for stage in stages.keys() - {"active"}:
                    pairs = [(c, i.references) for c, i in zip(stages[stage], self._items(name, stage), strict=True)]
                    systems[name, system, stage] = pairs
                    if stage == "online" and all(truth[1:] for _, truth in pairs):
                        systems[name, system, "without source"] = [(caption, truth[1:]) for caption, truth in pairs]
        self.measured = dict(zip(systems, measure(*systems.values()), strict=True))

    def __iter__(self) -> Iterator[str]:
        for title, columns in BY_GROUP.items():
            yield f"### {title}\n\n{markdown(self._by_group(columns))}"
        yield f"### Keywords used\n\n{markdown(self._keywords())}"
        yield f"### Ablation\n\n{markdown(self._ablation())}"

    def _items(self, name: str, stage: str) -> list:
        return self.divisions[name].interaction if stage == "online" else self.divisions[name].held_out

    def _by_group(self, columns: dict[str, Column]) -> list[list[str]]:
        rows = [["data", "group", "images", *columns]]
        for name in self.captions:
            measured = [self.measured[name, *column] for column in columns.values()]
            groups = [item.group for item in self._items(name, next(iter(columns.values()))[1])]
            for group in dict.fromkeys(groups):
                members = [i for i, other in enumerate(groups) if other == group]
                rows.append([name, group, str(len(members)), *(_cell(m.subset(members)) for m in measured)])
            rows.append([name, "**all**", str(len(groups)), *(_cell(m, measured[0]) for m in measured)])
        return rows

    def _keywords(self) -> list[list[str]]:
        rows = [["data", "measure", *ONLINE]]
        for name, of_data in self.captions.items():
            keywords = [item.keywords for item in self.divisions[name].interaction]
            covered = [sum(map(contains_all, of_data[system]["online"], keywords)) for system in ONLINE]
            rows.append([name, "captions with every keyword", *(f"{n / len(keywords):.0%}" for n in covered)])
            if (name, "MC³", "without source") in self.measured:
                measured = [self.measured[name, system, "without source"] for system in ONLINE]
                rows.append([name, "scores without their source", *(_cell(m, measured[0]) for m in measured)])
        return rows

    def _ablation(self) -> list[list[str]]:
        rows = [["data", "model", "active units, tokens", "before the update", "after it"]]
        for name, of_data in self.captions.items():
            full = [self.measured[name, "MC³", stage] for stage in ("before", "after")]
            for system in filter(of_data.__contains__, ABLATED):
                active = of_data[system]["active"]
                counts = (sum(n for bank, n in active.items() if bank.endswith(kind)) for kind in ("units", "tokens"))
                cells = map(_cell, (self.measured[name, system, stage] for stage in ("before", "after")), full)
                rows.append([name, "both" if system == "MC³" else system, ", ".join(map(str, counts)), *cells])
        return rows


def _cell(measured: Measurement, against: Measurement | None = None) -> str:
    """An arrow marks a score that differs from ``against`` with p < 0.05."""
    scores, differences = measured.scores(), compare(measured, against) if against else {}
    marks = {name: "↓↑"[d.value > 0] for name, d in differences.items() if d.p_value < 0.05}
    return " / ".join(f"{scores[name]:.3f}".removeprefix("0") + marks.get(name, "") for name in METRICS)
