"""One sample's estimate with its information: what intervals and posteriors are built from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from srlib.engine import moments
from srlib.engine.choice import choose
from srlib.engine.estimation import estimate
from srlib.engine.failures import why_no_minimum
from srlib.engine.minima import Estimate, Start
from srlib.engine.misfit import Misfit
from srlib.engine.problem import Problem
from srlib.engine.solver import Status
from srlib.errors import InferenceError, listing

_REASONS = {
    Misfit.NONE: "no test of the model rejects it",
    Misfit.OUTLIERS: "outlying rows would carry much of the expected information",
    Misfit.UNEQUAL: "the spread of the residuals changes with the covariates",
    Misfit.OVER: "the data are more dispersed than the model allows",
    Misfit.UNDER: "the data are less dispersed than the model allows",
}


@dataclass(frozen=True)
class Fitted:
    """A batch of one estimate, and its ``sandwich`` under the ``information`` that was chosen.

    ``df`` (k,) holds the degrees of freedom of the user's parameters, infinite unless the
    information is "corrected". ``groups`` numbers the rows' groups from zero. ``reason`` is a
    clause that explains a choice made from the data.
    """

    estimate: Estimate
    information: str
    sandwich: moments.Sandwich
    df: np.ndarray
    groups: np.ndarray | None = None
    reason: str = ""

    @property
    def problem(self) -> Problem:
        """The sample, with the gamma that was used."""
        return self.estimate.problem

    @property
    def theta(self) -> np.ndarray:
        """The estimate in the engine's basis, (1, k)."""
        return self.estimate.solution.theta

    @property
    def at_boundary(self) -> bool:
        """Whether the estimate lies on an edge of the parameter space."""
        return bool(self.estimate.solution.status[0] == Status.BOUNDARY)

    @cached_property
    def named(self) -> np.ndarray:
        """The estimate in the user's parameters, (k,)."""
        return self.problem.back @ self.theta[0]

    @cached_property
    def covariance(self) -> np.ndarray:
        """The sandwich variance of the user's parameters, (k, k)."""
        return self.problem.back @ self.sandwich.V[0] @ self.problem.back.T

    @cached_property
    def errors(self) -> np.ndarray:
        """The standard errors of the user's parameters, (k,)."""
        return np.sqrt(np.diag(self.covariance))

    def require_interior(self, what: str) -> None:
        """Refuse a method that needs the estimate to be nearly normal."""
        if self.at_boundary:
            chart, theta = self.problem.chart, self.theta[0]
            stuck = np.array(self.problem.names)[(theta == chart.low) | (theta == chart.high)]
            raise InferenceError(
                f"The estimate of {listing(stuck)} is on the edge of the parameter space, where "
                f"{what} do not hold. Use posterior() instead."
            )


def off_edges(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """Move parameters that are on an edge just inside it, where the information exists."""
    chart = problem.chart
    nudge = 1e-6 * np.where(np.isfinite(chart.high - chart.low), chart.high - chart.low, 1.0)
    return theta + nudge * (theta == chart.low) - nudge * (theta == chart.high)


def fit_one(
    problem: Problem,
    start: Start,
    information: str,
    *,
    reconcile: bool,
    groups: np.ndarray | None = None,
    labels: pd.Index | None = None,
) -> Fitted:
    """Estimate from one sample, or say why no estimate can be trusted."""
    if groups is not None:
        _check_groups(groups, information)
    result = estimate(problem, start, reconcile=reconcile, information=information, groups=groups)
    problem, solution = result.problem, result.solution
    for found in (solution, result.rival):
        found.theta[:] = problem.chart.wrap(found.theta)
    if solution.status[0] == Status.REGULAR:
        moments.check_defined(problem, solution.theta)
    elif np.isfinite(problem.chart.to_line(result.start)).all():
        moments.check_defined(problem, result.start)
    if not solution.found[0]:
        raise InferenceError(why_no_minimum(result, labels))
    choice = choose(problem, off_edges(problem, solution.theta), information, groups)
    reason = _REASONS[choice.misfit[0]] if information == "auto" else ""
    if information == "auto":
        information = "corrected" if choice.corrected[0] else "expected"
        reason = "" if groups is not None or problem.model.dim else reason
    if not (np.isfinite(choice.sandwich.V).all() and np.isfinite(choice.sandwich.G).all()):
        raise InferenceError(_why_singular(problem, information, groups))
    return Fitted(result, information, choice.sandwich, choice.df[0], groups, reason)


def _check_groups(groups: np.ndarray, information: str) -> None:
    if information == "expected":
        raise InferenceError(
            "The expected information takes the rows to be independent, so it would ignore groups. "
            'Use information="corrected", or leave groups out.'
        )
    if groups.max() == 0:
        raise InferenceError(
            "Every row is in one group, and a variance between groups needs several. Check the "
            "labels, or leave groups out."
        )


def _why_singular(problem: Problem, information: str, groups: np.ndarray | None) -> str:
    cure = (
        "Hold a parameter with fixed=, or use a score that depends on all of them. If it is "
        "singular at one point only, as where a skewness is zero, give a start= away from there."
    )
    if groups is not None:
        cure = (
            f"It needs more groups than parameters, and there are {groups.max() + 1:,} groups for "
            f"{len(problem.names)} parameters. Drop terms, or use smaller groups."
        )
    elif information != "expected":
        cure = 'There may be too few rows that carry weight: use information="expected".'
    return (
        f"The {information} information is singular, so {listing(problem.names)} cannot all be "
        f"estimated. {cure}"
    )
