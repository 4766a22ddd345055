"""The posterior density on a box, in coordinates where it is close to a standard normal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from srlib.bayes.calibration import Calibration
from srlib.bayes.taper import Taper
from srlib.engine import moments
from srlib.engine.assembled import Assembled
from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.priors.prior import Prior

_WORK = 2 * 10**7  # rows scored between two updates of the progress bar


@dataclass(frozen=True)
class Frame:
    """Maps the sampler's variables to the engine's unconstrained coordinates.

    A location is less certain where a scale is larger, which makes a funnel. The ``located``
    coordinates are therefore measured in units that grow as ``exp(gap @ tilt)``.
    """

    centre: np.ndarray
    scale: np.ndarray
    covariance: np.ndarray
    located: np.ndarray
    tilt: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def around(cls, fitted: Estimate, calibration: Calibration) -> Frame:
        """Centre on the estimate, or a standard error inside an edge that it is close to."""
        objective, chart, theta = fitted.objective, fitted.objective.chart, fitted.theta[0]
        variance = fitted.joint.V[0]
        if calibration.name in ("magnitude", "none"):
            variance = fitted.joint.A[0] / calibration.weight
        error = np.sqrt(np.diag(variance))
        margin = np.minimum(error, (chart.high - chart.low) / 4)
        theta = np.clip(theta, chart.low + margin, chart.high - margin)
        centre = chart.to_line(theta)
        scale = np.minimum(error / chart.slope(centre), np.where(chart.bounded, 1, chart.half_turn))
        located, tilt = ~chart.bounded & np.isinf(chart.half_turn), np.zeros(len(theta))
        if located.any() and chart.bounded.any() and not isinstance(objective, Vectors):
            moved = centre + np.vstack([0 * scale, np.diag(scale)[chart.bounded]])
            spread = np.einsum("bjj->bj", moments.expected(objective, chart.from_line(moved)).V)
            growth = np.log(spread[1:, located] / spread[0, located]).mean(axis=1) / 2
            # Only a true scale is followed; weaker ties level off, and the proposal learns them.
            tilt[chart.bounded] = np.abs(growth / scale[chart.bounded] - 1) < 0.05
            # The kernel sees a scale whose logarithm has been stretched by C.
            tilt *= np.where(calibration.coordinates.bounded, np.diag(calibration.C), 1.0)
        return cls(centre, scale, variance / np.outer(error, error), located, tilt)

    @np.errstate(all="ignore")
    def to_point(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of each row of ``v``, and the log Jacobian up to a constant."""
        point = v * self.scale
        growth = point @ self.tilt
        if self.tilt.any():
            unit = np.exp(growth)
            for j in np.flatnonzero(self.located):
                point[:, j] *= unit
        point += self.centre
        return point, self.located.sum() * growth

    @np.errstate(all="ignore")
    def from_point(self, point: np.ndarray) -> np.ndarray:
        """Invert `to_point`."""
        gap = point - self.centre
        return gap / self.scale * np.exp(-(gap @ self.tilt)[..., None] * self.located)


@dataclass(frozen=True)
class Target:
    """A posterior cut to ``box`` (2, k), whose ends are coordinates of the user's parameters."""

    calibration: Calibration
    prior: Prior
    frame: Frame
    box: np.ndarray
    progress: Callable[[int], object] = int
    taper: Taper | None = None

    def locate(self, v: np.ndarray) -> np.ndarray:
        """The unconstrained coordinates of the user's parameters at each row of ``v``."""
        return self.calibration.objective.to_named(self.frame.to_point(v)[0])

    @property
    def notes(self) -> tuple[str, ...]:
        """What the prior is, and what else was done to the density, in sentences."""
        objective, notes = self.calibration.objective, [*self.prior.notes]
        if isinstance(objective, Assembled) and self.prior.name.endswith("reference"):
            notes.insert(0, f"This model's default prior is {objective.prior_in_words}.")
        if self.calibration.polynomial:
            notes.append(
                "A cubic stands in for the score, and was checked against it in the tails."
            )
        return (*notes, *([self.taper.note] if self.taper else []))

    def ridges(self) -> Iterator[tuple[int, np.ndarray]]:
        """Directions of ``v`` in which long tails run, each with a position at which it is 1.

        In θ*, one bounded parameter moves alone.
        """
        calibration, scale = self.calibration, self.frame.scale
        undo, chart = np.linalg.inv(calibration.C), calibration.objective.chart
        stretched = calibration.coordinates.bounded
        for j in np.flatnonzero(chart.bounded).tolist():
            way = (
                undo[:, j] * (stretched | ~chart.bounded) if stretched[j] else np.eye(len(scale))[j]
            )
            yield j, way / scale * scale[j] / way[j]

    def contains(self, point: np.ndarray) -> np.ndarray:
        """Which of the engine's points lie in the box."""
        with np.errstate(all="ignore"):
            named = self.calibration.objective.to_named(point).T
        return np.all((named >= self.box[0, :, None]) & (named <= self.box[1, :, None]), axis=0)

    @np.errstate(all="ignore")
    def at_point(self, point: np.ndarray) -> np.ndarray:
        """The log density of the engine's unconstrained coordinates, up to a constant."""
        objective, result = self.calibration.objective, np.full(len(point), -np.inf)
        inside = np.flatnonzero(self.contains(point))
        inside = inside[objective.admits(objective.chart.from_line(point[inside]))]
        width = 2048 if self.calibration.polynomial else max(min(_WORK // objective.n, 8192), 1)
        for left in range(0, len(inside), width):
            rows = inside[left : left + width]
            at = point.T.take(rows, axis=1).T
            theta = objective.chart.from_line(at)
            kernel, taper = self.calibration, self.taper
            result[rows] = taper.log_kernel(kernel, theta) if taper else kernel.log_kernel(theta)
            result[rows] += self.prior(theta, at)
            self.progress(len(rows))
        return np.where(np.isfinite(result), result, -np.inf)

    def __call__(self, v: np.ndarray) -> np.ndarray:
        """The log density of the sampler's variables (batch, k), up to a constant."""
        point, log_jacobian = self.frame.to_point(v)
        return np.fmax(self.at_point(point) + log_jacobian, -np.inf)  # never NaN
