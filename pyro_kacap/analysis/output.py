"""What all figures share, and writing an analysis to a folder. No two series differ in hue alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7")  # from Okabe and Ito's palette
_MARKERS, _DASHES = "os^xd", ("-", "--", "-.", ":")


def panels(
    rows: int, columns: int, width: float = 4.2, height: float = 3.0, **shared: Any
) -> tuple[Figure, np.ndarray]:
    """A figure that pyplot does not know of, so that it needs no display, and its axes as (rows, columns)."""
    figure = Figure(figsize=(width * columns, height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def series(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number % 5], "marker": _MARKERS[number % 5], "linestyle": _DASHES[number % 4]}


def legend_below(figure: Figure) -> None:
    """One legend for all panels, with each label once."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(4, len(entries)), frameon=False)


def write_results(folder: Path, results: Mapping[str, pd.DataFrame | Figure | str]) -> list[Path]:
    """Tables become CSV, figures PNG and the rest plain text, each under its name."""
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for name, result in results.items():
        if isinstance(result, pd.DataFrame):
            result.to_csv(file := folder / f"{name}.csv", index=False)
        elif isinstance(result, Figure):
            result.savefig(file := folder / f"{name}.png", dpi=110)
        else:
            (file := folder / f"{name}.txt").write_text(result + "\n", "utf-8")
        files.append(file)
    return files
