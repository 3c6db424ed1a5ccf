"""Figures of the study's runs: a panel for each case and output width."""

from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

from pyro_kacap.analysis.output import legend_below, panels, series

_CRITERIA = ("ELBO", "BIC by neurons", "BIC by parameters", "evidence")
_TITLES = {"fit": "Fit, output width {}", "update": "Update, output width {}", "captioner": "Captioner of width {}"}


def plot_penalties(runs: pd.DataFrame) -> Figure:
    return _plot(runs, "Log-likelihood − criterion (nats)", lambda rows, name: rows["log-likelihood"] - rows[name])


def plot_sizes(runs: pd.DataFrame) -> Figure:
    figure = _plot(runs, "Neurons chosen", lambda rows, name: rows[f"size by {name}"])
    for axes, (_, rows) in zip(figure.axes, runs.groupby(["case", "width"], sort=False), strict=True):
        if rows.planted.notna().all():
            axes.axhline(rows.planted.iloc[0], color="0.85", linewidth=8, zorder=0, label="planted")
            axes.set_ylim(0, 10.5)
    figure.legends.clear()
    legend_below(figure)
    return figure


def _plot(runs: pd.DataFrame, label: str, values: Callable[[pd.DataFrame, str], pd.Series]) -> Figure:
    cases = runs.groupby("case", sort=False)
    figure, grid = panels(len(cases), cases.width.nunique().max(), 3.5, 2.8)
    for row, (case, of_case) in zip(grid, cases, strict=True):
        for axes, (width, rows) in zip(row, of_case.groupby("width", sort=False), strict=False):
            for number, name in enumerate(_CRITERIA):
                means = values(rows, name).groupby(rows.D).mean().dropna()
                if len(means):  # hollow markers of falling size stay visible where the lines coincide
                    axes.plot(means, label=name, markersize=10 - 1.5 * number, fillstyle="none", **series(number))
            axes.set(title=_TITLES[str(case)].format(width), xscale="log", xlabel="Data points, D")
        row[0].set_ylabel(label)
        for unused in row[of_case.width.nunique() :]:
            unused.remove()
    legend_below(figure)
    return figure
