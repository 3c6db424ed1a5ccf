"""Plots CIDEr on UCM against the number of interactions. It shares RESULTS with the teaching benchmark."""

from pathlib import Path

import click
from matplotlib.figure import Figure

from benchmarks.simulation import Study, study_command
from benchmarks.teaching import INTERACTIONS, run

COUNTS = (10, 50, 150, 500)
STYLES = {"kacap": "o-", "fine-tuning": "s--", "nearest caption": "x:"}
TITLES = {"captions": "Corrected captions", "keywords": "Simulated keywords alone"}


@study_command(__doc__)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The PNG to write.")
def main(data: Path, results: Path, split: str, out: Path) -> None:
    study = Study(data, results, split)
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        run(study, "ucm", kind, "no update", INTERACTIONS, 0)
        for method in STYLES:
            for count in COUNTS:
                run(study, "ucm", kind, method, count, 0)
        table = study.table().query(f"data == 'ucm' and seed == 0 and feedback == '{kind}'").sort_values("interactions")
        for method, style in STYLES.items():
            rows = table[table.method == method]
            axes.plot(rows.interactions, rows.CIDEr, style, label=method, linewidth=2.5 if method == "kacap" else 1.2)
        axes.axhline(table[table.method == "no update"].CIDEr.iloc[0], color="grey", linewidth=1, label="no update")
        axes.set(xscale="log", xlabel="Interactions", ylabel=f"CIDEr, UCM {split} split", title=title, ylim=0)
        axes.set_xticks(COUNTS, map(str, COUNTS))
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
