"""The paper's protocol and ablation. RESULTS is a JSON Lines file of captions; a rerun resumes it."""

from functools import partial
from pathlib import Path

import click

from benchmarks.paper.protocol.groups import divide
from benchmarks.paper.protocol.systems import SYSTEMS, Trial
from benchmarks.paper.protocol.tables import ONLINE, Tables
from benchmarks.simulation import Study

DATA_SETS = ("flickr8k", "medpix", "ucm")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("results", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--only", "names", type=click.Choice(DATA_SETS), multiple=True, default=DATA_SETS)
@click.option("--ablate", type=click.Choice(DATA_SETS), multiple=True, default=DATA_SETS, help="Where to ablate.")
def main(data: Path, results: Path, names: tuple[str, ...], ablate: tuple[str, ...]) -> None:
    study, divisions = Study(data, results, "held out"), {name: divide(data, name) for name in names}
    for name, division in divisions.items():
        trial = Trial(division, study.encoders)
        for system in SYSTEMS if name in ablate else ONLINE:
            study.once({"data": name, "system": system}, partial(SYSTEMS[system], trial))
    rows = [row for row in study.rows() if "system" in row["key"]]
    captions = {name: {r["key"]["system"]: r["values"] for r in rows if r["key"]["data"] == name} for name in names}
    for table in Tables(divisions, captions):
        click.echo(table)
