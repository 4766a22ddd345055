"""The pictures of fits to many variables, and to dependent rows."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from scipy.special import chdtri

from srlib.engine.joint.dependence import correlation
from srlib.engine.joint.paired import Paired
from srlib.engine.joint.vectors import Vectors
from srlib.engine.leverage import group_sums
from srlib.engine.record import Estimate
from srlib.results.figures import ShownOnce
from srlib.results.fit_plots import label_points, scatter_rows
from srlib.results.graphs import discoveries, edges_of
from srlib.results.remarks import outlying

_GRID = 200


def _two_panels(**options: Any) -> tuple[Figure, Axes, Axes]:
    figure, axes = plt.subplots(
        1, 2, figsize=(6.2, 3.4), layout="constrained", FigureClass=ShownOnce, **options
    )
    return figure, *axes


def _rows(ax: Axes, x: Any, y: Any, rows: pd.DataFrame, xlabel: Any, ylabel: Any) -> None:
    """Draw a point for each row, and name the most outlying."""
    size = rows[next(name for name in ("distance", "residual", "influence") if name in rows)]
    labelled = scatter_rows(ax, np.asarray(x), np.asarray(y), size.abs().to_numpy(), outlying(rows))
    ax.set_xlabel(str(xlabel), parse_math=False)
    ax.set_ylabel(str(ylabel), parse_math=False)
    ax.figure.draw_without_rendering()
    label_points(ax, np.c_[x, y][labelled], rows.index[labelled])


def plot_vectors(
    fitted: Estimate, x: np.ndarray, rows: pd.DataFrame, table: pd.DataFrame
) -> Figure:
    """Draw the data ``x``, from their `Fit.diagnostics` and the ``table`` of the summary."""
    objective = fitted.objective
    assert isinstance(objective, Vectors)
    model, position = objective.family, np.arange(len(rows))
    figure, left, right = _two_panels(width_ratios=[1.25, 1])
    if model.elliptical:
        mean, cov = (each[0] for each in objective.arrays(fitted.theta).values())
        turn = np.linspace(0, 2 * np.pi, _GRID)
        circle = np.sqrt(chdtri(2, 0.025)) * np.array([np.cos(turn), np.sin(turn)])
        left.plot(*(mean[:2, None] + np.linalg.cholesky(cov[:2, :2]) @ circle), color="0.4")
        left.set_title("fitted 97.5% ellipse", fontsize="medium")
        right.axhline(np.sqrt(chdtri(len(mean), 0.025)), color="0.4", linewidth=0.8)
        right.set_title("the line is the 97.5% point", fontsize="medium")
    elif model.support.sphere and model.matrices():
        axes = np.linalg.eigh(objective.arrays(fitted.theta)[model.matrices()[0]][0])[1]
        left.add_patch(plt.Circle((0, 0), 1, fill=False, color="0.4"))
        left.set(aspect="equal")
        left.set_title("seen along the modal axis", fontsize="medium")
        x = x @ axes[:, -2::-1] * np.sign(x @ axes[:, -1:])
    elif model.dim == 2 and model.support.period:
        x = model.support.wrap(x, model.support.mean_direction(x, 0))
        _contours(left, objective, fitted.theta, model.support.mean_direction(x, 0))
    elif len(edges := edges_of(objective)) and "pvalue" in table:
        _graph(left, model.labels, edges.join(table))
        title = "association, given the other columns"
        title = f"entries of {model.matrices()[0]}" if model.function else title
        left.set_title(title, fontsize="medium", parse_math=False)
    if left.axison:
        labels = ("second axis", "third axis") if model.support.sphere else (*model.labels, "")
        _rows(left, x[:, 0], x[:, min(1, x.shape[1] - 1)], rows, *labels[:2])
    measure = "distance" if model.elliptical else "influence"
    _rows(right, position, rows[measure], rows, "position", measure)
    return figure


def _contours(ax: Axes, objective: Vectors, theta: np.ndarray, centre: np.ndarray) -> None:
    model = objective.family
    grid = np.meshgrid(*(c + np.linspace(-np.pi, np.pi, _GRID) for c in centre))
    height = model.logpdf(
        np.stack(grid, axis=-1), dict(zip(model.params, objective.complete(theta)[0], strict=True))
    )
    ordered = np.sort(height, axis=None)
    mass = np.cumsum(np.exp(ordered - ordered[-1]))
    levels = np.unique(ordered[np.searchsorted(mass, mass[-1] * np.array([0.05, 0.5]))])
    ax.contour(*grid, height, levels, colors="0.3", linewidths=1, linestyles="solid")
    ax.set_title("contours that hold 50% and 95%", fontsize="medium")


def _graph(ax: Axes, labels: tuple, edges: pd.DataFrame) -> None:
    """Join the columns whose 95% interval excludes zero; faintly, if that may well be chance."""
    turn = np.pi / 2 - 2 * np.pi * np.arange(len(labels)) / len(labels)
    nodes, many = np.c_[np.cos(turn), np.sin(turn)], len(labels) > 12
    edges = edges.assign(firm=discoveries(edges["pvalue"], 0.05)).query("pvalue < 0.05")
    size = (edges["estimate"] / edges["se"]).abs().clip(upper=10)
    for rises, color, style in ((True, "C0", "solid"), (False, "C1", "dashed")):
        mine = (edges["estimate"] * edges["sign"] > 0) == rises
        lines = LineCollection(
            list(nodes[edges.loc[mine, ["a", "b"]].to_numpy(dtype=int)]),
            linewidths=size[mine] * (0.2 if many else 0.35),
            colors=[(color, 1.0 if firm else 0.25) for firm in edges.loc[mine, "firm"]] or color,
            linestyles=style,
        )
        ax.add_collection(lines)
        ax.plot([], [], color=color, linestyle=style, label="positive" if rises else "negative")
    ax.scatter(*nodes.T, 12 if many else 40, color="0.2", zorder=3)
    for label, node, angle in zip(labels, nodes, np.degrees(turn), strict=True):
        right = node[0] > -1e-9
        ax.text(
            *1.1 * node,
            str(label),
            parse_math=False,
            fontsize=min(9, 330 / len(labels)),
            ha="center" if abs(node[0]) < 0.1 and not many else "left" if right else "right",
            va="center",
            rotation=(angle + 180 * (not right)) * many,
            rotation_mode="anchor",
        )
    ax.set(xlim=(-1.45, 1.45), ylim=(-1.35, 1.35), aspect="equal")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, frameon=False)
    ax.set_axis_off()


def plot_dependence(fitted: Estimate, rows: pd.DataFrame) -> Figure:
    """Draw the residuals where they lie, and their correlation beside the model's."""
    objective = fitted.objective
    assert isinstance(objective, Paired)
    model, places, z = objective.family, objective.arrangement.places, rows["residual"].to_numpy()
    (figure, left, right), at = _two_panels(), objective.values(fitted.theta)
    if model.structure == "clusters":
        sizes = np.bincount(places)
        sums = group_sums(z[None, :, None], places)[0, :, 0]
        _rows(left, rows["predictor"], z, rows, "linear predictor", "residual")
        others = (sums[places] - z) / np.maximum(sizes[places] - 1, 1)
        _rows(right, others, z, rows, "mean residual of the rest of the group", "residual")
        return figure
    kept = rows["weight"].to_numpy() > 0
    if model.structure == "series":
        _rows(left, places, z, rows, "step", "residual")
        lags = np.arange(1.0, min(len(z) // 4, 20) + 1)
        series = pd.Series(z, places)[kept]
        found = [((series - series.set_axis(series.index + h)) ** 2).mean() / 2 for h in lags]
        distance = grid = lags
    else:
        dots = left.scatter(places[:, 0], places[:, -1], 18, z, cmap="RdBu", vmin=-3, vmax=3)
        figure.colorbar(dots, ax=left, label="residual")
        left.locator_params(nbins=3)
        left.set(xlabel="first coordinate", ylabel="last coordinate")
        pairs = pd.DataFrame({"h": pdist(places[kept]), "half": pdist(z[kept, None]) ** 2 / 2})
        pairs = pairs[pairs["h"] <= pairs["h"].median()]
        distance, found = pairs.groupby(pd.cut(pairs["h"], 12), observed=True).mean().T.to_numpy()
        grid = np.linspace(0, pairs["h"].max(), _GRID)
    right.plot(distance, found, "o", color="0.3", markersize=4, label="residuals")
    right.plot(grid, 1 - correlation(model, grid, at).ravel(), color="C0", label="fitted model")
    right.set(xlabel="distance apart", ylabel="half the mean squared difference", ylim=(0, None))
    right.legend(frameon=False)
    return figure
