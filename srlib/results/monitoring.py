"""Estimates and intervals as gamma moves from the log score towards a more robust one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from srlib.engine import starts
from srlib.engine.deletion import Rungs
from srlib.engine.estimation import other_rungs
from srlib.engine.record import Estimate
from srlib.engine.restoration import restored
from srlib.engine.solver import Status, minimise
from srlib.engine.uncertainty import measure
from srlib.errors import InferenceError, check_number, listing
from srlib.results.report import Table
from srlib.scores.base import MAX_GAMMA
from srlib.scores.bregman import Tsallis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GAMMAS = 1000


class Monitor(Table):
    """A DataFrame with a row for each gamma, and for each parameter an estimate and its limits.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
    >>> fit.monitor([1, 1.25])["mu", "estimate"].round(2).tolist()
    [26.21, 27.64]
    """

    def plot(self, names: Sequence[str] | str | None = None) -> Figure:  # type: ignore[override]
        """Draw each estimate and its interval against gamma, for up to twelve parameters.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> figure = fit.monitor().plot("Year")
        >>> figure.axes[0].get_title()
        'Year'
        """
        from srlib.results.fit_plots import plot_monitor

        return plot_monitor(self, names)


def monitor(fitted: Estimate, gammas: Any, alpha: float, names: Sequence[str]) -> Monitor:
    """Refit at each gamma, and keep those of ``names`` that the engine estimates directly."""
    objective, tail = fitted.objective, check_number("alpha", alpha, 0, 1) / 2
    highest = np.ceil(20 * np.fmax(objective.gamma[0], 2))
    grid = np.arange(20, highest + 1) / 20 if gammas is None else _read(gammas)
    table = np.full((len(grid), len(objective.names), 3), np.nan)
    for which in (np.flatnonzero(grid == 1), np.flatnonzero(grid > 1)):
        if which.size:
            table[which] = _limits(fitted, _refitted(fitted, grid[which]), tail)
    failed = ~np.isfinite(table).all(axis=(1, 2))
    if failed.all() or (failed.any() and gammas is not None):
        raise InferenceError(
            f"The score has no regular minimum at gamma = {listing(grid[failed])}: too few rows "
            "carry weight there, or an estimate is on an edge. Leave those values out."
        )
    columns = pd.MultiIndex.from_product([objective.names, ["estimate", "lower", "upper"]])
    frame = pd.DataFrame(table.reshape(len(grid), -1), pd.Index(grid, name="gamma"), columns)
    if not (kept := [name for name in objective.names if name in names]):
        raise InferenceError("A direction cannot be monitored. Fit it at each gamma instead.")
    return Monitor(frame.loc[~failed, kept])


def _read(gammas: Any) -> np.ndarray:
    given = np.ravel(np.asarray(gammas, dtype=object))
    if not 0 < len(given) <= MAX_GAMMAS:
        raise InferenceError(f"Give 1 to {MAX_GAMMAS:,} gammas, not {len(given):,}.")
    return np.array([check_number("gamma", value, 1, MAX_GAMMA, closed=True) for value in given])


def _refitted(fitted: Estimate, gamma: np.ndarray) -> Rungs:
    objective = fitted.objective
    if fitted.ladder and gamma[0] > 1:
        return other_rungs(fitted, gamma)
    has_gamma = objective.score.with_gamma(2.0) != objective.score.with_gamma(3.0)
    score = objective.score if has_gamma else Tsallis(2.0)
    start = fitted.start if objective.loss.bounded else starts.robust(objective)
    objective = replace(objective, weights=None).scored_by(score.with_gamma(float(gamma[0])), gamma)
    solution = minimise(objective, np.repeat(start, len(gamma), axis=0))
    if (again := np.flatnonzero(~solution.found)).size:
        solution.put(again, minimise(objective.take(again), np.repeat(fitted.theta, len(again), 0)))
    return Rungs(objective, solution)


@np.errstate(all="ignore")
def _limits(fitted: Estimate, rungs: Rungs, tail: float) -> np.ndarray:
    """The estimate and its Wald limits, (gammas, k, 3); NaN where there is no regular minimum."""
    objective, solution = rungs
    chart, table = objective.chart, np.full((*solution.theta.shape, 3), np.nan)
    if (which := np.flatnonzero(solution.status == Status.REGULAR)).size:
        objective, theta = objective.take(which), chart.wrap(solution.theta[which], fitted.theta)
        found = measure(objective, theta, fitted.information, fitted.groups)
        point = chart.to_line(found.centre)
        reach = -stdtrit(found.df, tail) * found.errors / chart.slope(point)
        shown = objective.to_named(restored(objective, theta) if fitted.by_default else theta)
        table[which] = np.stack([shown, *(chart.from_line(point + j * reach) for j in (-1, 1))], 2)
    return table
