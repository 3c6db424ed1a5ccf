"""What all figures share. Series differ in marker, dash or lightness, never in hue alone."""

from typing import Any

import numpy as np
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
