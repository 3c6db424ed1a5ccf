"""Which images the vlm starter calls unfamiliar, and which it gives to a taught field.

Neither depends on training, so only the router is taught. It reads only SigLIP's vector of an image.
"""

import csv
import random
from pathlib import Path
from statistics import fmean

import click
from torch import Tensor
from torch.nn import functional as F

from benchmarks.common import markdown
from benchmarks.simulation import Study
from pyro_kacap import Captioner
from pyro_kacap.fields.router import Router

_NAMES, _DRAWS = ("flickr8k", "ucm", "birds", "fashion", "medpix"), 10


class Trial:
    def __init__(self, study: Study, count: int) -> None:
        self.study, self.count, self.starter = study, count, Captioner.starter("vlm")
        self.untaught = self.starter._posterior.router

    def features(self, images: list[Path]) -> Tensor:
        vectors, (tokens, width) = self.starter.pictures(images).vectors.float(), self.untaught.feature_mean.shape
        return F.pad(vectors[:, None], (0, width - vectors.shape[1], 0, tokens - 1))

    def taught(self, *lessons: list[Path]) -> Router:
        router = self.untaught
        for field, images in enumerate(lessons, 1):
            router = router.with_images(self.features(images)[:, 0], field)
        return router

    def lesson(self, name: str, count: int, seed: int = 0, groups: tuple[str, ...] = ()) -> list[Path]:
        return [Path(str(item.image)) for item in self.study.feedback(name, "captions", count, seed, groups)]

    def unfamiliar(self, router: Router, images: list[Path]) -> float:
        return fmean(not router.is_familiar(features) for features in self.features(images))

    def kinds(self) -> list[list[str]]:
        rows = [["images", "unfamiliar, untaught", "in their field, after 15", "after 150", "in another"]]
        few, many = (self.taught(*(self.lesson(name, count) for name in _NAMES[1:])) for count in (15, 150))
        for field, name in enumerate(_NAMES):
            features = self.features(images := list(self.study.some(name, self.count)))
            early, late = ([router.field_of(row) for row in features] for router in (few, many))
            shares = [fmean(found == field for found in fields) for fields in (early, late)]
            shares = [self.unfamiliar(self.untaught, images), *shares, fmean(f not in (0, field) for f in late)]
            rows.append([name, *(f"{share:.0%}" for share in shares)])
        return rows

    def classes(self) -> list[list[str]]:
        names, shares = sorted({record.group for record in self.study.records("ucm") if record.group}), []
        images = list(self.study.truth("ucm"))
        for draw in range(_DRAWS):
            chosen = tuple(random.Random(draw).sample(names, 10))
            router = self.taught(self.lesson("ucm", 80, 0, chosen))
            known = self.study.truth("ucm", groups=chosen)
            shares.append(
                [self.unfamiliar(router, [i for i in images if (i in known) == own]) for own in (False, True)]
            )
        others, own = zip(*shares, strict=True)
        return [
            ["unfamiliar, taught ten UCM classes", "the other classes", "the taught ones"],
            [f"mean of {_DRAWS} draws", f"{fmean(others):.0%}", f"{fmean(own):.0%}"],
            ["worst", f"{min(others):.0%}", f"{max(own):.0%}"],
        ]

    def scans(self, table: Path) -> list[list[str]]:
        with table.open(encoding="utf-8", newline="") as file:
            cases = {Path(row["image"]).name: row["case"] for row in csv.DictReader(file)}
        others = list(self.study.some("medpix", self.count))
        shares = [
            self.unfamiliar(self.taught([scan]), [other for other in others if cases[other.name] != cases[scan.name]])
            for scan in self.lesson("medpix", 20)
        ]
        return [
            ["taught one scan", "mean of 20", "least"],
            ["unfamiliar", f"{fmean(shares):.0%}", f"{min(shares):.0%}"],
        ]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="test", show_default=True)
@click.option("--images", "count", default=100, show_default=True, help="Of each data set, chosen at random.")
def main(data: Path, split: str, count: int) -> None:
    trial = Trial(Study(data, Path(), split), count)
    for rows in (trial.kinds(), trial.classes(), trial.scans(data / "medpix" / "captions.csv")):
        click.echo(markdown(rows))
