"""Fits under a null hypothesis, followed outwards from each estimate along its own branch."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from srlib.engine import moments
from srlib.engine.fitted import Fitted, off_edges
from srlib.engine.linalg import solve_positive
from srlib.engine.minima import Estimate, Start
from srlib.engine.problem import Problem
from srlib.engine.solver import Solution, Status, minimise
from srlib.engine.uncertainty import MODELLED, Uncertainty, measure

_STAGE = 3.0  # standard errors that one constrained fit may move from the last
_MAX_STAGES = 6


@dataclass(frozen=True)
class Fits:
    """A batch of estimates with their information. A batch of one serves any number of nulls.

    The fields from ``K`` on are those of `Uncertainty`.
    """

    problem: Problem
    start: Start
    groups: np.ndarray | None
    information: str
    theta: np.ndarray
    total: np.ndarray
    regular: np.ndarray
    K: np.ndarray
    J: np.ndarray
    centre: np.ndarray
    errors: np.ndarray
    df: np.ndarray
    ratio: np.ndarray
    ratio_df: np.ndarray

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        information: str,
        groups: np.ndarray | None = None,
        uncertainty: Uncertainty | None = None,
    ) -> Fits:
        """Gather a batch, and measure it if need be; an estimate that was not found becomes NaN."""
        problem, (theta, total, status) = estimate.problem, estimate.solution
        uncertainty = uncertainty or measure(
            problem, off_edges(problem, theta), information, groups
        )
        theta = np.where(estimate.solution.found[:, None], theta, np.nan)
        own = theta, total, status == Status.REGULAR
        return cls(problem, estimate.asked, groups, information, *own, *uncertainty)

    @classmethod
    def single(cls, fitted: Fitted) -> Fits:
        """The batch of one that a user's fit is."""
        return cls.of(fitted.estimate, fitted.information, fitted.groups, fitted.uncertainty)

    @property
    def modelled(self) -> bool:
        """Whether the information rests on the model, so that the model's cumulants apply."""
        return self.information in MODELLED

    @property
    def counts(self) -> bool:
        """Whether these are moderated counts, whose steps are larger than higher-order terms."""
        return self.information == "moderated" and self.problem.model.support.whole

    @property
    def located(self) -> np.ndarray:
        """Which parameters (k,) are moderated locations on a line, and so have t intervals."""
        problem = self.problem
        own = np.array([*problem.driven * problem.p, *problem.others]) == problem.model.location
        return own & (self.information == "moderated" and not problem.model.support.period)

    def take(self, where: np.ndarray | slice) -> Fits:
        """Some members of the batch."""
        if len(self.theta) == 1:
            return self
        parts = {field.name: getattr(self, field.name)[where] for field in fields(self)[4:]}
        return replace(self, problem=self.problem.take(where), **parts)

    @cached_property
    def sandwich(self) -> moments.Sandwich:
        """K and J at the estimates."""
        return moments.Sandwich(self.K, self.J)

    @cached_property
    def named(self) -> np.ndarray:
        """The estimates of the user's parameters."""
        return self.theta @ self.problem.back.T

    @cached_property
    def point(self) -> np.ndarray:
        """The estimates in the engine's unconstrained coordinates, just inside any edge."""
        return self.problem.chart.to_line(off_edges(self.problem, self.theta))

    @cached_property
    def strides(self) -> np.ndarray:
        """A standard error of each of the user's parameters in its unconstrained coordinate."""
        chart = self.problem.chart
        most = np.where(chart.bounded, 1.0, chart.half_turn / 4)
        return np.minimum(self.errors / chart.slope(self.point), most)


def pick(array: np.ndarray, which: np.ndarray) -> np.ndarray:
    """From (batch or 1, k), the entries that ``which`` (batch, d) names."""
    return np.take_along_axis(np.broadcast_to(array, (len(which), array.shape[1])), which, axis=1)


@dataclass(frozen=True)
class Null:
    """For each member of a batch: the user's parameters ``which`` (batch, d) equal ``value``.

    The constrained fits set out from the estimates, or from ``origin``: unconstrained coordinates
    of fits that lie further along the same branches.
    """

    fits: Fits
    which: np.ndarray
    value: np.ndarray
    origin: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.which)

    def take(self, where: np.ndarray | slice) -> Null:
        """Some members of the batch, with their constrained fits if those are known."""
        origin = None if self.origin is None else self.origin[where]
        part = Null(self.fits.take(where), self.which[where], self.value[where], origin)
        if "constrained" in self.__dict__:
            part.__dict__["constrained"] = self.constrained.take(where)
        return part

    def each(self, array: np.ndarray) -> np.ndarray:
        """Repeat something known for the fits, so that every null has its own."""
        return np.broadcast_to(array, (len(self), *array.shape[1:]))

    @cached_property
    def rows(self) -> np.ndarray:
        """The tested parameters as linear functions of the engine's, (batch, d, k)."""
        return self.fits.problem.back[self.which]

    @cached_property
    def named(self) -> np.ndarray:
        """The estimates with the null values put in, each angle on its nearest turn."""
        named = self.each(self.fits.named).copy()
        np.put_along_axis(named, self.which, self.value, axis=1)
        return self.fits.problem.chart.wrap(named, self.each(self.fits.named))

    @cached_property
    def gap(self) -> np.ndarray:
        """The estimates less the null values, (batch, d)."""
        return pick(self.fits.named - self.named, self.which)

    @property
    def _outset(self) -> np.ndarray:
        return self.fits.point if self.origin is None else self.origin

    @cached_property
    def travel(self) -> np.ndarray:
        """From the origin to the null values in unconstrained coordinates, (batch, d)."""
        problem = self.fits.problem
        target = problem.chart.to_line(off_edges(problem, self.named))
        return pick(target - self._outset @ problem.back.T, self.which)

    @cached_property
    @np.errstate(all="ignore")
    def constrained(self) -> Solution:
        """The minimum under the null. A distant null is approached in stages."""
        fits, problem, chart = self.fits, self.fits.problem, self.fits.problem.chart
        point, shift, basis = self.each(self._outset).copy(), *self._path()
        distance = np.abs(self.travel / pick(fits.strides, self.which)).max(axis=1)
        stages = np.clip(np.ceil(np.nan_to_num(distance) / _STAGE), 1, _MAX_STAGES)
        solution = Solution(point.copy(), np.zeros(len(self)), np.full(len(self), Status.FAILED))
        free = (basis**2).sum(axis=2) > 0.5
        for stage in range(int(stages.max())):
            now = np.flatnonzero(stages > stage)
            step = shift[now] / stages[now, None]
            start = point[now] + np.where(free[now] & chart.bounded, np.clip(step, -1, 1), step)
            found = _descend(problem.take(now), start, basis[now])
            # A scale that is too small for the constrained plane can collapse; a wider one cannot.
            if (again := np.flatnonzero(~found.found & np.isfinite(start).all(axis=1))).size:
                wider = start[again] + 1.5 * (free[now[again]] & chart.bounded)
                found.put(again, _descend(problem.take(now[again]), wider, basis[now[again]]))
            solution.put(now, found)
            point[now] = np.where(
                found.found[:, None], chart.to_line(off_edges(problem, found.theta)), start
            )
        # Rounding would make equal null values differ, and each would then need its own integrals.
        exact = ~free & (np.arange(len(problem.names)) >= problem.p)
        np.copyto(solution.theta, off_edges(problem, self.named), where=exact)
        solution.theta[~solution.found], solution.total[~solution.found] = np.nan, np.nan
        return solution

    def _path(self) -> tuple[np.ndarray, np.ndarray]:
        """The quadratic approximation's move to the null, and a basis of the free directions."""
        fits, d = self.fits, self.which.shape[1]
        # A joint null tests the same parameters throughout its batch, so its first tells it apart.
        _, first, inverse = np.unique(self.which[:, 0], return_index=True, return_inverse=True)
        Q, R = np.linalg.qr(self.rows[first].swapaxes(1, 2), mode="complete")
        held, basis = np.split(Q[inverse], [d], axis=2)
        travel = np.linalg.inv(R[:, :d]).swapaxes(1, 2)[inverse] @ self.travel[..., None]
        slope = fits.problem.chart.slope(fits.point)[..., None]
        response = fits.sandwich.A @ (held / slope) / slope
        shift = response @ solve_positive(held.swapaxes(1, 2) @ response, travel)
        # Rebuilding the held part keeps the constraint exact whatever the rounding above.
        return (held @ travel + basis @ (basis.swapaxes(1, 2) @ shift))[..., 0], basis

    @cached_property
    def theta(self) -> np.ndarray:
        """The constrained estimates, just inside any edge."""
        return off_edges(self.fits.problem, self.constrained.theta)

    @cached_property
    def ratio(self) -> np.ndarray:
        """W, twice the rise in the total score; zero if the null's branch is the lower."""
        return np.maximum(2 * (self.constrained.total - self.fits.total), 0)

    @cached_property
    def root(self) -> np.ndarray:
        """The signed root of W, for one parameter."""
        return np.sign(self.gap[:, 0]) * np.sqrt(self.ratio)

    @cached_property
    def sandwich(self) -> moments.Sandwich:
        """The model's K and J at the constrained estimate, or else the data's at the estimate."""
        fits = self.fits
        if fits.modelled:
            return moments.expected(fits.problem, self.theta)
        return moments.Sandwich(self.each(fits.K), self.each(fits.J))

    @cached_property
    def recentred(self) -> Null:
        """The null at which the minimum stands as the centre of Wald's interval stands at this one.

        It differs only for a regression's scale, whose minimum lies too low.
        """
        fits, chart = self.fits, self.fits.problem.chart
        shift = np.nan_to_num(chart.to_line(fits.named) - chart.to_line(fits.centre))
        shift[:, : fits.problem.p] = 0
        if not pick(shift, self.which).any():
            return self
        value = chart.from_line(chart.to_line(self.named) + shift)
        return replace(self, value=pick(value, self.which))

    def block(self, matrix: np.ndarray) -> np.ndarray:
        """The part (batch, d, d) of a variance-like matrix that concerns the tested parameters."""
        return self.rows @ matrix @ self.rows.swapaxes(1, 2)


def _descend(problem: Problem, point: np.ndarray, basis: np.ndarray) -> Solution:
    theta = problem.chart.from_line(point)
    if basis.shape[-1]:
        return minimise(problem, theta, basis)
    total = problem.total(theta)
    return Solution(theta, total, np.where(np.isfinite(total), Status.REGULAR, Status.FAILED))
