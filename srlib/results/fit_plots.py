"""Pictures of a fit: its rows, and its estimates against gamma."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from srlib.results.figures import ShownOnce, panels

_LABELS, _POINTS, _PANELS = 10, 5000, 12
_STYLES: dict[bool, dict[str, Any]] = {False: {"color": "C0"}, True: {"color": "C1", "marker": "D"}}


def plot_rows(rows: pd.DataFrame, outlying: np.ndarray) -> Figure:
    """Draw the columns of `Fit.diagnostics`, and label the worst of the ``outlying`` rows."""
    n, residual = len(rows), rows["residual"].to_numpy()
    normal = ndtri((residual.argsort().argsort() + 0.5) / n)
    first = rows.get("predictor", pd.Series(np.arange(n), name="position"))
    regression = "leverage" in rows
    views = [
        (first, residual, "linear predictor" if regression else "position", "quantile residual"),
        (normal, residual, "normal quantile", "quantile residual"),
        (np.arange(n), rows["weight"], "position", "weight"),
    ]
    if regression:
        views.append((rows["leverage"], residual, "leverage", "quantile residual"))
    else:
        views.append((rows["influence"], residual, "influence", "quantile residual"))
    figure, axes = plt.subplots(
        2, 2, figsize=(5.6, 5.4), layout="constrained", FigureClass=ShownOnce
    )
    for ax, (x, y, xlabel, ylabel) in zip(axes.flat, views, strict=True):
        labelled = scatter_rows(ax, np.asarray(x), np.asarray(y), np.abs(residual), outlying)
        ax.set(xlabel=xlabel, ylabel=ylabel)
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=xlabel == "position"))
        if ylabel == "weight":
            ax.set_ylim(-0.1, 1.1)
        else:
            _scale_residuals(ax, residual)
    line = np.quantile(normal, np.linspace(0, 1, 200))
    axes[0, 1].plot(line, line, color="0.5", linewidth=0.8)
    figure.draw_without_rendering()
    for ax, (x, y, _, _) in zip(axes.flat, views, strict=True):
        label_points(ax, np.c_[x, y][labelled], rows.index[labelled])
    return figure


def scatter_rows(
    ax: Axes, x: np.ndarray, y: np.ndarray, size: np.ndarray, outlying: np.ndarray
) -> np.ndarray:
    """Draw the rows, and return the ``outlying`` ones of largest ``size``, which deserve labels."""
    n, worst = len(x), np.argsort(-size, kind="stable")
    # Every extreme row is drawn; in a long table the rest are thinned evenly.
    drawn = np.union1d(worst[:_POINTS], np.arange(0, n, max(n // _POINTS, 1)))
    for flagged, style in _STYLES.items():
        chosen = drawn[outlying[drawn] == flagged]
        ax.scatter(x[chosen], y[chosen], 16 if n < 500 else 4, linewidths=0, **style)
    ax.margins(0.12)
    return worst[outlying[worst]][:_LABELS]


def _scale_residuals(ax: Axes, residual: np.ndarray) -> None:
    for height in (-2, 2):
        ax.axhline(height, color="0.6", linewidth=0.8, linestyle=":", zorder=0)
    if np.abs(residual).max() > 15:  # or the bulk of the rows would be squeezed into a line
        ax.set_yscale("asinh", linear_width=2)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.autoscale_view()


def label_points(ax: Axes, points: np.ndarray, labels: pd.Index) -> None:
    """Write each label beside its point, on the first side that is free, or else not at all."""
    taken: list[Any] = []
    for point, label in zip(points, labels, strict=True):
        text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        text = text if len(text) <= 20 else text[:19] + "…"
        for dx, dy in ((4, 0), (-4, 0), (0, 4), (0, -4), (4, 8), (-4, 8), (4, -8), (-4, -8)):
            note = ax.annotate(
                text, point, (dx, dy), textcoords="offset points", parse_math=False, usetex=False,
                fontsize=8, ha=("right", "center", "left")[np.sign(dx) + 1],
                va="center" if dx else ("top", "bottom")[dy > 0], in_layout=False,
            )  # fmt: skip
            box = note.get_window_extent()
            covers = any(box.padded(1).contains(*at) for at in ax.transData.transform(points))
            inside = ax.bbox.x0 <= box.x0 and box.x1 <= ax.bbox.x1
            if inside and not (covers or box.padded(4, 1).count_overlaps(taken)):
                taken.append(box)
                break
            note.remove()


def plot_monitor(table: pd.DataFrame, names: Any) -> Figure:
    """One panel for each parameter of a `Monitor`."""
    names = panels(names, list(table.columns.get_level_values(0).unique()), _PANELS)
    parts = [table[name].sort_index() for name in names]
    width = 2 if len(names) == 4 else min(len(names), 3)
    height = -(-len(names) // width)
    figure = plt.figure(
        figsize=(7, 0.4 + 2.2 * height), layout="constrained", FigureClass=ShownOnce
    )
    for j, (name, part) in enumerate(zip(names, parts, strict=True)):
        ax = figure.add_subplot(height, width, j + 1, xlabel="γ")
        ax.set_ylabel("estimate" * (j % width == 0))
        ax.fill_between(part.index, part["lower"], part["upper"], alpha=0.25, linewidth=0)
        ax.plot(part.index, part["estimate"], marker=".")
        ax.set_title(name, parse_math=False)
    return figure


def plot_region(region: pd.DataFrame) -> Figure:
    """Fill a `Region`, outline it where it ends, and mark the estimate."""
    figure, ax = plt.subplots(figsize=(4.8, 3.8), layout="constrained", FigureClass=ShownOnce)
    edge, level = region.to_numpy(copy=True), f"{100 * (1 - region.attrs['alpha']):g}% region"
    ax.fill(*edge.T, alpha=0.25, linewidth=0, label=level)
    edge[region.attrs["open"]] = np.nan
    ax.plot(*np.r_[edge, edge[:1]].T, "C0")
    ax.plot(*region.attrs["estimate"], "ko", label="estimate")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_xlabel(region.columns[0], parse_math=False)
    ax.set_ylabel(region.columns[1], parse_math=False)
    figure.legend(loc="outside upper center", ncols=2)
    return figure
