"""Why a score has no regular minimum, in terms of the user's rows and columns."""

from __future__ import annotations

import numpy as np
import pandas as pd

from srlib.engine import high_breakdown, starts
from srlib.engine.minima import Estimate
from srlib.engine.ordering import thinned
from srlib.engine.problem import Problem
from srlib.errors import listing, rows_named


@np.errstate(all="ignore")
def why_no_minimum(result: Estimate, labels: pd.Index | None = None) -> str:
    """The first cause that fits, with its cure."""
    labels = pd.RangeIndex(result.problem.n) if labels is None else labels
    fitted_too_well = _separation if result.problem.model.support.whole else _exact_fit
    return fitted_too_well(result, labels) or _overflow(result, labels) or _drift(result)


def _exact_fit(result: Estimate, labels: pd.Index) -> str | None:
    problem, x = result.problem, result.problem.x[0]
    _, which, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    exact, how = which.ravel() == counts.argmax(), "are tied"
    if x.ndim == 1:
        how += f" at {x[exact][0]:.6g}"
    if problem.p and (plane := _on_a_plane(problem)).sum() > max(exact.sum(), problem.p):
        exact, how = plane, "lie exactly on one line or plane"
    scales = [name for name in problem.others if problem.model.params[name].edges == 1]
    if not scales or exact.sum() < max(2, 0.3 * problem.n if problem.loss.bounded else problem.n):
        return None
    hold = f"hold {scales[0]!r} with fixed="
    if exact.all():
        return (
            f"All {problem.n:,} rows {how}, so there is no spread from which to estimate "
            f"{listing(scales)}. Check that the right columns were used, or {hold}."
        )
    return (
        f"{exact.sum():,} of the {problem.n:,} rows {how}: all but {rows_named(labels[~exact])}. "
        f"A robust score fits them exactly and ignores the rest, so it cannot estimate "
        f"{listing(scales)}. Use score=LogScore(), or {hold}."
    )


def _on_a_plane(problem: Problem) -> np.ndarray:
    assert problem.design
    if problem.model.location not in problem.driven and problem.model.support.low != 0:
        return np.zeros(problem.n, dtype=bool)

    def response(part: Problem) -> np.ndarray:
        return starts.less_offset(part, np.log(part.x) if part.model.predictor else part.x)

    pilot = thinned(problem, 600)
    assert pilot.design
    coefficients = high_breakdown.plane(pilot.design, response(pilot)).coefficients
    y = response(problem)[0]
    return np.abs(y - problem.design.matrix @ coefficients[0]) <= 1e-9 * np.median(np.abs(y))


def _separation(result: Estimate, labels: pd.Index) -> str | None:
    """Counts at an end of their range that the model can make certain."""
    problem, end = result.problem, result.solution.theta
    if not problem.model.normalised:
        return None
    x, height = problem.x, problem.model.logpdf(problem.x, problem.values(end))
    certain, ignored = height[0] > -1e-6, height[0] < -14
    if not certain.any():
        return None
    ignored &= problem.loss.bounded
    constant = not problem.design or np.ptp(x[0, ~ignored]) == 0
    cure = "Add rows that vary." if constant else "Drop that term, merge levels or add rows."
    if ignored.any():
        cure = (
            f"That leaves out {rows_named(labels[ignored])}, which the robust score has set aside. "
            "Use score=LogScore(), which keeps every row."
        )
    if constant or not problem.design:
        return (
            f"The response is at an end of its range in {rows_named(labels[certain])}, so "
            f"{problem.names[0]!r} runs to the end of its own. {cure}"
        )
    X = problem.design.columns()
    travel = np.abs(problem.design.back @ (end - result.start)[0, : problem.p]) * np.ptp(X, axis=0)
    names = listing(np.array(problem.design.names)[travel >= travel.max() / 5])
    return (
        f"There is separation: {names} predicts the response perfectly in "
        f"{rows_named(labels[certain])}, so the estimate runs to infinity. {cure}"
    )


def _overflow(result: Estimate, labels: pd.Index) -> str | None:
    parts = result.problem.row_derivatives(result.start, 2).values()
    wild = ~np.isfinite(np.broadcast_to(sum(parts), (1, result.problem.n))[0])
    if not 0 < wild.sum() < len(wild):
        return None
    return (
        f"The score cannot be computed in {rows_named(labels[wild])}: the density is undefined "
        "there, or the values are so extreme that it overflows. If they are codes for missing "
        "values, replace them with NaN."
    )


def _drift(result: Estimate) -> str:
    problem, chart = result.problem, result.problem.chart
    start, end = (chart.to_line(theta[0]) for theta in (result.start, result.solution.theta))
    lost = chart.bounded & ~(np.abs(end - start) < 15)
    if not lost.any() and np.isfinite(start).all():
        return (
            f"No regular minimum was found: the score is flat or keeps falling in some direction "
            f"of {listing(problem.names)}. Check that the data and the score determine every "
            "parameter; hold one with fixed=, or give start=."
        )
    cure = "Hold that parameter with fixed=, or use a model without it."
    if np.isfinite(chart.half_turn).any() and (end < start)[lost].all():
        cure = "The data show no preferred direction. Hold the direction with fixed=."
    elif problem.loss.bounded:
        cure = (
            "A robust score does this when it can fit some rows exactly, as when there are few for "
            "each coefficient. Use a larger gamma, as in Brier(), or LogScore(), or hold that "
            "parameter with fixed=."
        )
    names = listing(np.array(problem.names)[lost]) or "a parameter"
    return (
        f"The score has no regular minimum: it keeps falling as {names} runs to the end of its "
        f"range. {cure}"
    )
