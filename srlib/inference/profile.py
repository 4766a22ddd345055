"""Fits under a null hypothesis, followed outwards from each estimate along its own branch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from srlib.engine import moments
from srlib.engine.linalg import solve_positive
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.solver import Solution, Status, minimise

_STAGE = 3.0  # standard errors that one constrained fit may move from the last
_MAX_STAGES = 6


def pick(array: np.ndarray, which: np.ndarray) -> np.ndarray:
    """From (batch or 1, k), the entries that ``which`` (batch, d) names."""
    return np.take_along_axis(np.broadcast_to(array, (len(which), array.shape[1])), which, axis=1)


@dataclass(frozen=True)
class Null:
    """For each member of a batch: the user's parameters ``which`` (batch, d) equal ``value``.

    The constrained fits set out from the estimates, or from ``origin``: unconstrained coordinates
    of fits that lie further along the same branches.
    """

    fits: Estimate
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
        return self.fits.objective.named_rows(self.which)

    @cached_property
    def named(self) -> np.ndarray:
        """The estimates with the null values put in, each angle on its nearest turn."""
        named = self.each(self.fits.named).copy()
        np.put_along_axis(named, self.which, self.value, axis=1)
        return self.fits.objective.circles.wrap(named, self.each(self.fits.named))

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
        objective = self.fits.objective
        target = objective.chart.to_line(objective.chart.off_edges(self.named))
        return pick(target - objective.to_named(self._outset), self.which)

    @cached_property
    @np.errstate(all="ignore")
    def constrained(self) -> Solution:
        """The minimum under the null. A distant null is approached in stages."""
        fits, objective, chart = self.fits, self.fits.objective, self.fits.objective.chart
        point, shift, directions = self.each(self._outset).copy(), *self._path()
        distance = np.abs(self.travel / pick(fits.strides, self.which)).max(axis=1)
        stages = np.clip(np.ceil(np.nan_to_num(distance) / _STAGE), 1, _MAX_STAGES)
        solution = Solution(point.copy(), np.zeros(len(self)), np.full(len(self), Status.FAILED))
        free = (directions**2).sum(axis=2) > 0.5
        for stage in range(int(stages.max())):
            now = np.flatnonzero(stages > stage)
            step = shift[now] / stages[now, None]
            start = point[now] + np.where(free[now] & chart.bounded, np.clip(step, -1, 1), step)
            found = _descend(objective.take(now), start, directions[now])
            # A scale that is too small for the constrained plane can collapse; a wider one cannot.
            if (again := np.flatnonzero(~found.found & np.isfinite(start).all(axis=1))).size:
                wider = start[again] + 1.5 * (free[now[again]] & chart.bounded)
                found.put(
                    again, _descend(objective.take(now[again]), wider, directions[now[again]])
                )
            solution.put(now, found)
            point[now] = np.where(
                found.found[:, None], chart.to_line(objective.chart.off_edges(found.theta)), start
            )
        # Rounding would make equal null values differ, and each would then need its own integrals.
        exact = ~free & (np.arange(len(objective.names)) >= objective.q)
        np.copyto(solution.theta, objective.chart.off_edges(self.named), where=exact)
        solution.theta[~solution.found], solution.total[~solution.found] = np.nan, np.nan
        return solution

    def _path(self) -> tuple[np.ndarray, np.ndarray]:
        """The quadratic approximation's move to the null, and a basis of the free directions."""
        fits, d = self.fits, self.which.shape[1]
        # A joint null tests the same parameters throughout its batch, so its first tells it apart.
        _, first, inverse = np.unique(self.which[:, 0], return_index=True, return_inverse=True)
        Q, R = np.linalg.qr(self.rows[first].swapaxes(1, 2), mode="complete")
        held, directions = np.split(Q[inverse], [d], axis=2)
        travel = np.linalg.inv(R[:, :d]).swapaxes(1, 2)[inverse] @ self.travel[..., None]
        slope = fits.objective.chart.slope(fits.point)[..., None]
        response = fits.sandwich.A @ (held / slope) / slope
        shift = response @ solve_positive(held.swapaxes(1, 2) @ response, travel)
        # Rebuilding the held part keeps the constraint exact whatever the rounding above.
        return (held @ travel + directions @ (directions.swapaxes(1, 2) @ shift))[
            ..., 0
        ], directions

    @cached_property
    def theta(self) -> np.ndarray:
        """The constrained estimates, just inside any edge."""
        return self.fits.objective.chart.off_edges(self.constrained.theta)

    @cached_property
    def ratio(self) -> np.ndarray:
        """W, twice the rise in the total score; zero if the null's branch is the lower."""
        return np.maximum(2 * (self.constrained.total - self.fits.solution.total), 0)

    @cached_property
    def root(self) -> np.ndarray:
        """The signed root of W, for one parameter."""
        return np.sign(self.gap[:, 0]) * np.sqrt(self.ratio)

    @cached_property
    def sandwich(self) -> moments.Sandwich:
        """The model's K and J at the constrained estimate, or else the data's at the estimate."""
        fits = self.fits
        if fits.modelled:
            return moments.expected(fits.objective, self.theta)
        return moments.Sandwich(self.each(fits.sandwich.K), self.each(fits.sandwich.J))

    @cached_property
    def recentred(self) -> Null:
        """The null at which the minimum stands as the centre of Wald's interval stands at this one.

        It differs only for a regression's scale, whose minimum lies too low.
        """
        fits, chart = self.fits, self.fits.objective.chart
        shift = np.nan_to_num(chart.to_line(fits.named) - chart.to_line(fits.uncertainty.centre))
        shift[:, : fits.objective.p] = 0
        if not pick(shift, self.which).any():
            return self
        value = chart.from_line(chart.to_line(self.named) + shift)
        return replace(self, value=pick(value, self.which))

    def block(self, matrix: np.ndarray) -> np.ndarray:
        """The part (batch, d, d) of a variance-like matrix that concerns the tested parameters."""
        return self.rows @ matrix @ self.rows.swapaxes(1, 2)


def _descend(objective: Objective, point: np.ndarray, directions: np.ndarray) -> Solution:
    theta = objective.chart.from_line(point)
    if directions.shape[-1]:
        return minimise(objective, theta, directions)
    total = objective.total(theta)
    return Solution(theta, total, np.where(np.isfinite(total), Status.REGULAR, Status.FAILED))
