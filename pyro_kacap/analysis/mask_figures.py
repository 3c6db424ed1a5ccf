"""Figures of the tables in ``masks``."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pyro_kacap.analysis.masks import Trained, mask_probabilities
from pyro_kacap.analysis.output import legend_below, panels, series

_NAMES = {"units": "feed-forward units", "tokens": "pseudo-tokens"}
_DORMANT, _ACTIVE, _WOKEN = "#e8e8e8", "#5b9bd5", "#3a1500"  # light, middle and dark
_MOST_LAYERS = 5  # that get a line, a panel or a label each
_MOST_FIELDS, _MOST_WORDS = 4, 50


def plot_counts(counts: pd.DataFrame) -> Figure:
    """Bars of ``active_counts``."""
    kinds = _by_kind(counts)
    figure, [row] = panels(1, len(kinds))
    for axes, (kind, rows) in zip(row, kinds, strict=True):
        axes.bar(rows.layer, rows.members, color=_DORMANT, label="dormant")
        axes.bar(rows.layer, rows.active - rows.woken, color=_ACTIVE, label="active since the fit")
        top = axes.bar(rows.layer, rows.woken, bottom=rows.active - rows.woken, color=_WOKEN, label="woken by updates")
        if len(rows) <= _MOST_LAYERS:
            axes.bar_label(top, rows.active, padding=2)
        axes.set(xlabel="Layer", ylabel=_NAMES[kind].capitalize(), xticks=_some(rows.layer))
        axes.set_ylim(0, 1.1 * rows.members.max())
    legend_below(figure)
    return figure


def plot_training(counts: pd.DataFrame) -> Figure:
    """Lines of ``counts_over_training``."""
    return _lines(counts, "epoch")


def plot_versions(counts: pd.DataFrame) -> Figure:
    """Lines of ``counts_across_versions``."""
    return _lines(counts, "version")


def plot_terms(terms: pd.DataFrame) -> Figure:
    """Lines of ``terms_over_update``: the likelihood's terms, and the KL terms."""
    figure, [row] = panels(1, 2)
    for number, name in enumerate(terms.columns.drop("step")):
        axes = row[int(name in ("sticks", "mask", "weights", "offsets"))]
        axes.plot(terms.step, terms[name], label=name, markevery=0.1, **series(number))
    for axes, label in zip(row, ("Negative log-likelihood", "Weighted KL"), strict=True):
        axes.set(xlabel="Step", ylabel=f"{label}, nats an example")
    legend_below(figure)
    return figure


def _lines(counts: pd.DataFrame, along: str) -> Figure:
    kinds = _by_kind(counts)
    figure, [row] = panels(1, len(kinds))
    for axes, (kind, rows) in zip(row, kinds, strict=True):
        lines = {f"layer {layer}": line.set_index(along).active for layer, line in rows.groupby("layer")}
        if len(lines) > _MOST_LAYERS:
            lines = {"all layers": rows.groupby(along).active.sum()}
        for number, (label, line) in enumerate(lines.items()):
            axes.plot(line, label=label, **series(number))
        highest = max(1, *(line.max() for line in lines.values()))
        axes.set(xlabel=along.capitalize(), ylabel=f"Active {_NAMES[kind]}", ylim=(0, 1.1 * highest))
        axes.locator_params(integer=True, min_n_ticks=1)
    legend_below(figure)
    return figure


def plot_grid(before: Trained, after: Trained | None = None) -> Figure:
    """The paper's Figure 10: a row for each layer and a column for each member, before and after an update."""
    stages = [mask_probabilities(trained) for trained in (before, after) if trained is not None]
    kinds = [kind for kind, _ in _by_kind(stages[0])]
    figure, grid = panels(
        len(stages),
        len(kinds),
        5.2,
        max(1.7, stages[-1].layer.nunique() / 8),
        sharex="col",
        width_ratios=[2.5, 1][: len(kinds)],
    )
    for row, masks, title in zip(grid, stages, ("Before: ", "After: ") if after else ("",), strict=False):
        # A place that an update freed and woke again holds a new member, whatever it held before.
        masks = masks.assign(state=masks.active * (1 + (masks.field > 0)))
        for axes, kind in zip(row, kinds, strict=True):
            cells = masks[masks.kind == kind].pivot(index="layer", columns="member", values="state").to_numpy(float)
            shades = ListedColormap([_DORMANT, _ACTIVE, _WOKEN])
            axes.imshow(cells, cmap=shades, vmin=0, vmax=2, aspect="auto", interpolation="nearest")
            axes.hlines(np.arange(len(cells) - 1) + 0.5, -0.5, cells.shape[1] - 0.5, color="white")
            axes.set(title=f"{title}{int(np.nansum(cells > 0)):,} active {_NAMES[kind]}", yticks=_some(masks.layer))
            axes.set(xlabel="Position in the layer", ylabel="Layer")
            axes.locator_params("x", integer=True)
    names = {_DORMANT: "dormant", _ACTIVE: "active since the fit", _WOKEN: "woken by updates"}
    patches = [Patch(color=colour, label=name) for colour, name in names.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_probabilities(masks: pd.DataFrame) -> Figure:
    """``mask_probabilities`` against the stick-breaking prior. Of many layers, a few evenly spread ones."""
    masks = masks[masks.layer.isin(_some(masks.layer))]
    kinds = _by_kind(masks)
    figure, grid = panels(len(kinds), masks.layer.nunique(), 3.4, 2.5, sharey=True)
    for row, (kind, rows) in zip(grid, kinds, strict=True):
        for axes, (layer, bank) in zip(row, rows.groupby("layer"), strict=True):
            fitted, woken = bank[bank.field == 0], bank[bank.field > 0]
            axes.plot(fitted.member, fitted.probability, ".", color=_ACTIVE, markersize=4, label="posterior")
            if len(woken):
                axes.plot(woken.member, woken.probability, "x", color=_WOKEN, markersize=4, label="woken by updates")
            axes.plot(bank.member, bank.prior, "-", color="black", label="E[π] under the prior")
            axes.plot(bank.member, bank.sticks, "--", color="#D55E00", label="E[π] under the learned sticks")
            axes.set(title=f"Layer {layer}, {_NAMES[kind]}", xlabel="Position in the layer", ylim=(-0.04, 1.04))
            axes.locator_params("x", integer=True)
        row[0].set_ylabel("Probability of being open")
    legend_below(figure)
    return figure


def plot_words(words: pd.DataFrame) -> Figure:
    """Bars of ``word_masks``, for the commonest words of the newest fields."""
    fields = list(words.groupby("field", sort=False))[-_MOST_FIELDS:]
    figure, [row] = panels(1, len(fields), 4.2, 1.2 + min(_MOST_WORDS, len(words)) / 6)
    for axes, (name, rows) in zip(row, fields, strict=True):
        shown = rows.head(_MOST_WORDS).reset_index()
        for active, colour, label in ((True, _WOKEN, "own weights"), (False, _ACTIVE, "SigLIP's sight alone")):
            part = shown[shown.active == active]
            axes.barh(part.index, part.probability, color=colour, label=label)
        axes.set_yticks(shown.index, shown.word, fontsize=8, parse_math=False)
        axes.set_title(f"{name}: {rows.active.sum():,} of {len(rows):,} words", parse_math=False)
        axes.set(xlabel="Probability of own weights", xlim=(0, 1), ylim=(len(shown), -1))
    legend_below(figure)
    return figure


def _some(layers: pd.Series) -> list[int]:
    return sorted(set(np.linspace(0, layers.max(), _MOST_LAYERS).round().astype(int).tolist()))


def _by_kind(frame: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(kind, frame[frame.kind == kind]) for kind in _NAMES if (frame.kind == kind).any()]
