"""Two criteria of model choice, each as a term for every row and a penalty."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from srlib.engine.estimation import estimate
from srlib.engine.linalg import log_determinant
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.solver import Status, minimise
from srlib.progress import progress_bar
from srlib.scores.base import Score
from srlib.scores.bregman import LogScore

_VALUES = 2**19  # responses in one batch of fits
_STEP = 0.003  # in standard deviations of a response


def _on_every_row(fitted: Estimate, score: Score) -> Objective:
    """The model that was given, with no row deleted. Counts keep their fitted dispersion."""
    objective = replace(fitted.objective, weights=None).scored_by(score)
    if "relative_spread" not in objective.fixed:
        return objective
    fixed = {name: v for name, v in objective.fixed.items() if name != "relative_spread"}
    return replace(objective, family=fitted.model, fixed=fixed)


@np.errstate(all="ignore")
def takeuchi(fitted: Estimate, score: Score) -> tuple[np.ndarray, float] | None:
    """Each row's ``score`` at the nearest minimum, and tr(K⁻¹J); None if there is no minimum."""
    objective = _on_every_row(fitted, score)
    found = estimate(
        objective, fitted.named, fitted.information, rivals=False, groups=fitted.groups
    )
    if not found.regular[0]:
        return None
    rows = objective.row_losses(found.theta)[0]
    penalty = float((found.joint.A[0] * found.joint.J[0]).sum())
    # A dispersion that is held was estimated too, and costs as much as the average parameter.
    penalty *= 1 + ("dispersion" in objective.fixed) / len(objective.names)
    return (rows, penalty) if np.isfinite(penalty) else None


@np.errstate(all="ignore")
def prequential(fitted: Estimate) -> np.ndarray:
    """The Hyvärinen score of each row, under the predictive density that the earlier rows give.

    That density is proportional to the marginal likelihood of all the rows so far, as a function of
    the last. Laplace's approximation to it is exact in the normal linear model. The prior is flat
    in the unconstrained parameters, and a row is NaN where the posterior before it has no mode.
    """
    objective = _on_every_row(fitted, LogScore())
    whole = estimate(objective, "likelihood", "expected", rivals=False)
    start = whole.theta if whole.regular[0] else fitted.theta
    scores, proper = np.empty(objective.n), np.empty(objective.n, dtype=bool)
    ends = [0]
    while ends[-1] < objective.n:
        ends.append(min(ends[-1] + min(_VALUES // (ends[-1] + 64), ends[-1] + 64), objective.n))
    for first, last in progress_bar("Predicting", list(pairwise(ends))):
        batch = slice(first, last)
        scores[batch], theta = _last_rows(objective.rows(slice(last)), first, start)
        proper[batch] = np.isfinite(theta).all(axis=1)
        start = theta[-1:] if proper[last - 1] else start
    return np.where(np.r_[False, proper[:-1]], scores, np.nan)


def _last_rows(objective: Objective, first: int, start: np.ndarray) -> tuple[np.ndarray, ...]:
    """The scores of the rows from ``first`` on, and the estimate as each of them comes in."""
    support, chart = objective.model.support, objective.chart
    rows, u = np.arange(first, objective.n), support.to_line(objective.x)
    seen = replace(objective, weights=1.0 * (np.arange(objective.n) <= rows[:, None]))

    def log_marginal(shift: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved, x = u[0, rows] + shift, np.repeat(objective.x, len(rows), axis=0)
        x[rows - first, rows] = support.from_line(moved)
        found = minimise(sample := replace(seen, x=x), start)
        theta = np.where(found.status[:, None] == Status.REGULAR, found.theta, np.nan)
        total, _, _, hessian = sample.totals(theta)
        width = -log_determinant(hessian) / 2 - np.log(chart.slope(chart.to_line(theta))).sum(1)
        return width - total + np.log(support.slope(moved)), theta

    middle, theta = log_marginal(np.zeros(len(rows)), np.repeat(start, len(rows), axis=0))
    nudge, values = 1e-7 * (np.ptp(u) + 1e-7 * np.abs(u).max()), objective.values(theta)
    ends = [objective.model.logpdf(support.from_line(u + s * nudge), values) for s in (-1, 1)]
    slopes = seen.weighted(np.square((ends[1] - ends[0]) / (2 * nudge)))
    step = _STEP / np.sqrt(slopes.sum(axis=1) / (rows + 1) + support.edges)
    below, above = (log_marginal(sign * step, theta)[0] for sign in (-1, 1))
    slope, bend = (above - below) / (2 * step), (above - 2 * middle + below) / step**2
    return bend + slope**2 / 2, theta
