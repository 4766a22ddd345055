"""The record of a batch of estimates: the minima, the decisions behind them, and their variance.

A user's fit is a batch of one. A coverage study or a bootstrap holds thousands in the same record.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from srlib.engine import moments
from srlib.engine.assembled import Assembled
from srlib.engine.ladder import Ladder
from srlib.engine.moderation import Moderation
from srlib.engine.objective import Objective
from srlib.engine.restoration import restored
from srlib.engine.solver import Solution, Status
from srlib.engine.spreads import Spreads
from srlib.engine.tuning import Choice
from srlib.engine.uncertainty import MODELLED, Uncertainty, measure, moderated
from srlib.errors import InferenceError, listing
from srlib.models.model import Model

type Start = np.ndarray | str | None
"""The user's parameters (batch or 1, k), NaN where the robust start fills in; or "likelihood"."""


@dataclass(frozen=True)
class Estimate:
    """A batch of estimates. Arrays are (batch, k) unless they say otherwise.

    ``objective`` holds the gamma, the row weights and any dispersion that were used. The search
    began at ``start``, which the user ``asked`` for or left to srlib. A ``rival`` that was not
    found has the status FAILED, and a ``rival_share`` of zero. Where srlib chose gamma, ``nominal``
    is the model that the user gave, ``choice`` the rung of the ``ladder``, and ``spreads`` those of
    a factor's levels. Variances rest on one kind of ``information``; ``groups`` count from 0.
    Under the serial information, they rank the rows in time.
    """

    objective: Objective
    start: np.ndarray
    solution: Solution
    rival: Solution
    rival_share: np.ndarray
    asked: Start = None
    nominal: Model | None = None
    ladder: Ladder | None = None
    choice: Choice | None = None
    spreads: Spreads | None = None
    information: str = "expected"
    groups: np.ndarray | None = None

    def knowing(self, **computed: object) -> Estimate:
        """The same record, with these values in place of some that it would compute."""
        known = copy(self)
        vars(known).update(computed)
        return known

    def take(self, where: np.ndarray | slice) -> Estimate:
        """Some members of the batch, without the ladder. A batch of one serves any number."""
        if len(self.start) == 1:
            return self
        minima = self.solution.take(where), self.rival.take(where), self.rival_share[where]
        part = Estimate(self.objective.take(where), self.start[where], *minima, self.asked)
        part = replace(part, information=self.information, groups=self.groups)
        return part.knowing(uncertainty=Uncertainty(*(each[where] for each in self.uncertainty)))

    @cached_property
    def model(self) -> Model:
        """The model that the user gave."""
        return self.nominal or self.objective.family

    @cached_property
    def theta(self) -> np.ndarray:
        """The estimates in the engine's basis; NaN where there is none."""
        return np.where(self.solution.found[:, None], self.solution.theta, np.nan)

    @cached_property
    def point(self) -> np.ndarray:
        """The same in unconstrained coordinates, just inside any edge."""
        return self.objective.chart.to_line(self.objective.chart.off_edges(self.theta))

    @cached_property
    def named(self) -> np.ndarray:
        """The estimates of the user's parameters."""
        return self.objective.to_named(self.theta)

    @cached_property
    def restored(self) -> np.ndarray:
        """The same, with the degrees of freedom that the coefficients took from a scale."""
        if self.moderation or isinstance(self.objective, Assembled):
            return self.uncertainty.centre
        return self.objective.to_named(restored(self.objective, self.theta))

    @property
    def reported(self) -> np.ndarray:
        """The estimates that users see: `restored` under the default score, else the minima."""
        moved = self.by_default and not (self.at_boundary or isinstance(self.objective, Assembled))
        return self.restored if moved else self.named

    @property
    def regular(self) -> np.ndarray:
        """Which estimates (batch,) have standard errors. Simulated ones hold on an edge too."""
        inside = self.solution.status == Status.REGULAR
        return self.solution.found if self.information == "simulated" else inside

    @property
    def at_boundary(self) -> bool:
        """Whether any estimate lies on an edge of the parameter space, and so is not `regular`."""
        return bool((self.solution.found & ~self.regular).any())

    @property
    def by_default(self) -> bool:
        """Whether these are the rungs that the default score chose."""
        return bool(self.ladder) and not self.objective.score.adaptive

    @property
    def modelled(self) -> bool:
        """Whether the information rests on the model, so that the model's cumulants apply."""
        return self.information in MODELLED

    @property
    def counts(self) -> bool:
        """Whether these are moderated counts, whose steps are larger than higher-order terms."""
        return self.information == "moderated" and self.objective.model.support.discrete

    @property
    def located(self) -> np.ndarray:
        """Which parameters (k,) are moderated locations on a line, and so have t intervals."""
        on_a_line = not self.objective.model.support.period
        return self.objective.shifts & (self.information == "moderated" and on_a_line)

    @cached_property
    def moderation(self) -> Moderation | None:
        """What moderates any contrast, if the information is the moderated one."""
        if self.information != "moderated":
            return None
        return Moderation(self.objective, self.objective.chart.off_edges(self.solution.theta))

    @cached_property
    @np.errstate(all="ignore")
    def uncertainty(self) -> Uncertainty:
        """K, J, and what an interval needs to know of each of the user's parameters."""
        if self.moderation and len(self.start) == 1:  # it keeps its work for later questions
            return moderated(self.moderation)
        theta = self.objective.chart.off_edges(self.solution.theta)
        return measure(self.objective, theta, self.information, self.groups)

    @property
    def errors(self) -> np.ndarray:
        """The standard errors of the user's parameters."""
        return self.uncertainty.errors

    @property
    def df(self) -> np.ndarray:
        """Their degrees of freedom; infinite under the expected or the empirical information."""
        return self.uncertainty.df

    @cached_property
    def strides(self) -> np.ndarray:
        """The standard errors in unconstrained coordinates, held to a moderate step."""
        chart = self.objective.chart
        most = np.where(chart.bounded, 1.0, chart.half_turn / 4)
        return np.minimum(self.errors / chart.slope(self.point), most)

    @cached_property
    def sandwich(self) -> moments.Sandwich:
        """K and J at the estimates: the model's if they are `modelled`, and else the data's."""
        return moments.Sandwich(self.uncertainty.K, self.uncertainty.J)

    @cached_property
    @np.errstate(all="ignore")
    def joint(self) -> moments.Sandwich:
        """The sandwich of all the parameters at once, moderated along axes that no coding moves."""
        moderation = self.moderation
        return moderation.sandwich(moderation.axes[1].variance) if moderation else self.sandwich

    @cached_property
    @np.errstate(all="ignore")
    def covariance(self) -> np.ndarray:
        """The variance of the user's parameters, (batch, k, k)."""
        if moderation := self.moderation:
            return moderation.matrix(self.objective.basis[None], moderation.named.variance)
        return self.objective.named_variance(self.sandwich.V)

    def require_interior(self, what: str) -> None:
        """Refuse a method that needs the estimate to be nearly normal."""
        if self.at_boundary:
            chart, theta = self.objective.chart, self.theta[0]
            stuck = np.array(self.objective.names)[(theta == chart.low) | (theta == chart.high)]
            raise InferenceError(
                f"The estimate of {listing(stuck)} is on the edge of the parameter space, where "
                f"{what} do not hold. Use posterior() instead."
            )


def near_edge(fitted: Estimate, j: int, within: float = 1.5) -> bool:
    """Whether an edge of parameter ``j`` lies ``within`` so many standard errors of the estimate.

    One is never near if the standard error shrinks towards it, as that of a scale does.
    """
    objective, value = fitted.objective, fitted.named[0, j]
    domain = objective.chart.domains[j]
    edge = domain.low if value - domain.low < domain.high - value else domain.high
    if abs(value - edge) > within * fitted.errors[0, j]:
        return False
    theta = np.repeat(objective.chart.off_edges(fitted.theta), 2, axis=0)
    theta[1, j] = (theta[0, j] + edge) / 2
    here, halfway = moments.expected(objective, theta).V[:, j, j]
    return bool(value == edge or not halfway < 0.75**2 * here)
