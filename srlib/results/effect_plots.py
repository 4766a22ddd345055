"""The fitted mean against one column of a regression, with its band, over the data."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, logit

from srlib.engine.weights import row_weights
from srlib.errors import InferenceError, check_choice, fixed_stream
from srlib.reading.margins import crossed, distinct, factor_levels, marginal_rows
from srlib.results.effects import labels_of
from srlib.results.figures import ShownOnce
from srlib.results.prediction import Predictor
from srlib.results.remarks import LOW_WEIGHT

_POINTS, _GRID, _COLOURS, _LEVELS = 5000, 100, 8, 60


def plot_effect(predictor: Predictor, name: str, by: str | None, alpha: float) -> Figure:
    """See `Fit.plot_effect`."""
    if (regression := predictor.regression) is None:
        raise InferenceError("Only a regression has effects to plot. Use plot().")
    used, levels = regression.used, factor_levels(regression)
    known = regression.covariates
    column = used[check_choice("name", name, known)]
    if column.dtype.kind == "m":
        raise InferenceError(f"{name!r} holds durations. Convert them to numbers, and fit again.")
    if by is not None:
        check_choice("by", by, [other for other in known if other != name])
    values = levels[name] if name in levels else _grid(column)
    groups = {} if by is None else {by: distinct(used[by])}
    if len(levels.get(name, ())) > _LEVELS or any(len(g) > _COLOURS for g in groups.values()):
        raise InferenceError(
            f"At most {_LEVELS} levels can be drawn, in {_COLOURS} colours. Merge levels, or use "
            "means() or predict()."
        )
    cells = crossed(groups | {name: values})
    X = [marginal_rows(regression, side, cells) for side in regression.sides]
    band = predictor.at_columns(X, alpha)[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy()
    y, unit = _responses(predictor)
    low = row_weights(predictor.fitted.objective, predictor.fitted.theta) < LOW_WEIGHT
    drawn = low | (np.arange(len(y)) % max(len(y) // _POINTS, 1) == 0)

    figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained", FigureClass=ShownOnce)
    count = len(cells) // len(values)
    colour = np.zeros(len(y)) if by is None else pd.Index(groups[by]).get_indexer(used[by])
    x, grid, handles = column.to_numpy(), values.to_numpy(), []
    if name in levels:  # each level's colours stand side by side, and its rows are spread a little
        jitter = fixed_stream().uniform(-0.25, 0.25, len(y))
        x = pd.Index(values).get_indexer(column) + 0.7 * (colour + 0.5 + jitter) / count - 0.35
        grid = np.arange(len(values)) + 0.5
        ticks = list(map(str, labels_of(values.to_frame())))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, ticks)) > 50 else {}
        ax.set_xticks(range(len(values)), ticks, parse_math=False, **slant)
    for j, (mean, lower, upper) in enumerate(band.reshape(count, -1, 3).mT):
        size, shade = 16 if len(y) < 500 else 4, f"C{j}"
        if (support := predictor.fitted.model.support).period:  # each angle on the nearest turn
            turns = np.unwrap(mean, period=support.period) - mean
            mean, lower, upper = mean + turns, lower + turns, upper + turns
            nearest = np.minimum(np.searchsorted(grid, x), len(grid) - 1)
            y = np.where(colour == j, support.wrap(y, mean[nearest]), y)
        counted, aside = (drawn & (colour == j) & (low == flag) for flag in (False, True))
        ax.scatter(x[counted], y[counted], size, shade, alpha=0.45, linewidths=0)
        ax.scatter(x[aside], y[aside], size + 8, "none", edgecolors=shade, linewidths=0.9)
        if name in levels:
            at = np.arange(len(values)) + 0.7 * (j + 0.5) / count - 0.35
            ax.vlines(at, lower, upper, shade, linewidth=2)
            handles += ax.plot(at, mean, "s^DvP<X>"[j], color=shade, markeredgecolor="black")
        else:
            ax.fill_between(values, lower, upper, color=shade, alpha=0.2, linewidth=0)
            handles += ax.plot(values, mean, shade, linestyle=("-", "--", "-.", ":")[j % 4])
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel(regression.response + unit, parse_math=False)
    if by is not None:
        labels = map(str, labels_of(groups[by].to_frame()))
        legend = figure.legend(handles, labels, title=by, loc="outside right upper")
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)
    return figure


def _grid(column: pd.Series) -> pd.Series:
    steps = pd.Series(np.linspace(0, 1, _GRID), name=column.name)
    return (column.min() + (column.max() - column.min()) * steps).clip(upper=column.max())


@np.errstate(all="ignore")
def _responses(predictor: Predictor) -> tuple[np.ndarray, str]:
    """The responses as they would be with one trial and no offset, and words that say so."""
    sample, model = predictor.sample, predictor.fitted.model
    y, unit = sample.x / sample.known.get("trials", 1), ""
    if sample.known.get("trials", np.ones(1)).max() > 1:
        unit = " per trial"
    if "offset" not in sample.extras:
        return y, unit
    assert model.linear
    offset, link = sample.extras["offset"].to_numpy(dtype=float), model.linear[1]
    if link == "log":
        return y * np.exp(offset if model.linear[0] == "rate" else -offset), " per unit of exposure"
    return expit(logit(y) - offset) if link == "logit" else y - offset, f"{unit}, less the offset"
