"""One sample's estimate with its information: what intervals and posteriors are built from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from srlib.engine import moments
from srlib.engine.estimation import estimate
from srlib.engine.failures import why_no_minimum
from srlib.engine.minima import Estimate, Start
from srlib.engine.moderation import Moderation
from srlib.engine.problem import Problem
from srlib.engine.restoration import restored
from srlib.engine.solver import Status
from srlib.engine.uncertainty import MODELLED, Uncertainty, measure, moderated, resolved
from srlib.errors import InferenceError, listing
from srlib.models.model import Model


@dataclass(frozen=True)
class Fitted:
    """A batch of one estimate, and its ``uncertainty`` under some ``information``.

    ``sandwich`` gives the variance of all the parameters together; under a ``moderation``, it does
    not depend on how levels are coded. ``groups`` numbers the rows' groups from zero.
    """

    estimate: Estimate
    information: str
    uncertainty: Uncertainty
    sandwich: moments.Sandwich
    groups: np.ndarray | None = None
    moderation: Moderation | None = None

    @property
    def problem(self) -> Problem:
        """The sample, with the gamma that was used."""
        return self.estimate.problem

    @property
    def model(self) -> Model:
        """The model that the user gave."""
        return self.estimate.nominal or self.problem.family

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
    def restored(self) -> np.ndarray:
        """The same, with the degrees of freedom that the coefficients took from a scale."""
        theta = self.moderation.restored if self.moderation else restored(self.problem, self.theta)
        return self.problem.back @ theta[0]

    @property
    def by_default(self) -> bool:
        """Whether the estimate is the rung that the default score chose."""
        return bool(self.estimate.ladder) and not self.problem.score.adaptive

    @property
    def reported(self) -> np.ndarray:
        """The estimate that users see: `restored` under the default score, else the minimum."""
        return self.restored if self.by_default and not self.at_boundary else self.named

    @cached_property
    @np.errstate(all="ignore")
    def covariance(self) -> np.ndarray:
        """The variance of the user's parameters, (k, k)."""
        back = self.problem.back
        if self.moderation:
            return self.moderation.matrix(back[None], self.moderation.named.variance)[0]
        return back @ self.sandwich.V[0] @ back.T

    @property
    def errors(self) -> np.ndarray:
        """The standard errors of the user's parameters, (k,)."""
        return self.uncertainty.errors[0]

    @property
    def df(self) -> np.ndarray:
        """Their degrees of freedom, (k,); infinite under the expected or empirical information."""
        return self.uncertainty.df[0]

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
    default: bool,
    groups: np.ndarray | None = None,
    labels: pd.Index | None = None,
) -> Fitted:
    """Estimate from one sample, or say why no estimate can be trusted."""
    if groups is not None:
        _check_groups(groups, information)
    result = estimate(problem, start, default=default, groups=groups)
    problem, solution = result.problem, result.solution
    for found in (solution, result.rival):
        found.theta[:] = problem.chart.wrap(found.theta)
    if solution.status[0] == Status.REGULAR:
        moments.check_defined(problem, solution.theta)
    elif np.isfinite(problem.chart.to_line(result.start)).all():
        moments.check_defined(problem, result.start)
    if not solution.found[0]:
        raise InferenceError(why_no_minimum(result, labels))
    return with_information(result, resolved(information, groups), groups)


@np.errstate(all="ignore")
def with_information(result: Estimate, information: str, groups: np.ndarray | None) -> Fitted:
    """Measure the uncertainty of one estimate."""
    problem, moderation = result.problem, None
    theta = off_edges(problem, result.solution.theta)
    if information == "moderated":
        moderation = Moderation(problem, theta)
        uncertainty = moderated(moderation)
    else:
        uncertainty = measure(problem, theta, information, groups)
    sandwich = moments.Sandwich(uncertainty.K, uncertainty.J)
    if not (np.isfinite(sandwich.V).all() and np.isfinite(sandwich.G).all()):
        raise InferenceError(_why_singular(problem, information, groups))
    if moderation:
        sandwich = moderation.sandwich(moderation.axes[1].variance)
    return Fitted(result, information, uncertainty, sandwich, groups, moderation)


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
    elif information not in MODELLED:
        cure = 'There may be too few rows that carry weight: use information="expected".'
    return (
        f"The {information} information is singular, so {listing(problem.names)} cannot all be "
        f"estimated. {cure}"
    )
