"""Where a parameter or an observation lives, and the map from there to the whole real line."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit

from srlib.errors import InferenceError, listing


@dataclass(frozen=True)
class Domain:
    """An interval, a circle (with a ``period``), a range of whole numbers or the unit sphere."""

    low: float = -math.inf
    high: float = math.inf
    period: float | None = None
    discrete: bool = False
    sphere: bool = False

    @property
    def edges(self) -> int:
        """The number of finite ends."""
        return math.isfinite(self.low) + math.isfinite(self.high)

    def contains(self, value: np.ndarray) -> np.ndarray:
        """Test membership, the finite ends included."""
        inside = (value >= self.low) & (value <= self.high) & np.isfinite(value)
        return inside & (value == np.round(value)) if self.discrete else inside

    def wrap(self, value: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """Bring an angle within half a turn of ``centre``; leave anything else alone."""
        if self.period is None:
            return value
        return value - self.period * np.round((value - centre) / self.period)

    def mean_direction(
        self, angles: np.ndarray, axis: int | None = None, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The direction of the sum of the unit vectors at some ``angles`` on this circle."""
        assert self.period
        unit = 2 * np.pi / self.period
        return np.angle(np.average(np.exp(1j * unit * angles), axis, weights)) / unit

    @np.errstate(all="ignore")
    def to_line(self, value: Any) -> np.ndarray:
        """Apply the identity, the log or the logit, according to the number of edges."""
        if not self.edges:
            return value
        above = np.log(value - self.low) if math.isfinite(self.low) else 0.0
        below = np.log(self.high - value) if math.isfinite(self.high) else 0.0
        return np.asarray(np.subtract(above, below))

    @np.errstate(over="ignore")
    def from_line(self, point: Any) -> np.ndarray:
        """Invert `to_line`."""
        if self.edges == 2:
            return self.low + (self.high - self.low) * expit(point)
        if math.isfinite(self.low):
            return self.low + np.exp(point)
        return self.high - np.exp(-point) if self.edges else point

    @np.errstate(over="ignore")
    def slope(self, point: Any) -> np.ndarray:
        """The derivative of `from_line`."""
        if self.edges == 2:
            return (self.high - self.low) * expit(point) * expit(-point)
        if self.edges:
            return np.exp(point if math.isfinite(self.low) else -point)
        return np.ones_like(point)

    def bend(self, point: np.ndarray) -> np.ndarray:
        """The second derivative of `from_line` divided by the first."""
        if self.edges == 2:
            return -np.tanh(point / 2)
        return np.full_like(point, math.isfinite(self.low) - math.isfinite(self.high))

    def __str__(self) -> str:
        span = f"from {self.low:g} to {self.high:g}"
        span = span.replace(" to inf", " up") if self.edges else span
        return f"the whole numbers {span}" if self.discrete else f"the numbers {span}"


REAL = Domain()
POSITIVE = Domain(0.0)
RADIANS = Domain(period=2 * math.pi)
BINARY = Domain(0, 1, discrete=True)
PARAMETER_DOMAINS = {"real": REAL, "positive": POSITIVE, "angle": RADIANS}
SUPPORTS = {
    "real": REAL,
    "positive": POSITIVE,
    "circle": RADIANS,
    "counts": Domain(0, discrete=True),
    "binary": BINARY,
    "sphere": Domain(sphere=True),
}


def parse_domain(what: str, given: Any, named: dict[str, Domain]) -> Domain:
    """Read one of the ``named`` domains, or a pair ``(low, high)``."""
    if isinstance(given, Domain):
        return given
    if isinstance(given, str) and given in named:
        return named[given]
    if isinstance(given, tuple | list | np.ndarray) and len(given) == 2:
        low, high = given
        if isinstance(low, Real) and isinstance(high, Real) and low < high:
            return Domain(float(low), float(high))
    options = f"{listing(named)} or " if named else ""
    raise InferenceError(
        f"{what} must be {options}a pair (low, high) with low < high, not {given!r}."
    )


@dataclass(frozen=True)
class Chart:
    """One domain for each position on the last axis of an array of parameters."""

    domains: tuple[Domain, ...]

    def _each(self, method: Callable[..., np.ndarray], values: np.ndarray, real: Any) -> np.ndarray:
        result = np.empty_like(values, dtype=float)
        result[...] = real
        for j in np.flatnonzero(self.bounded).tolist():
            result[..., j] = method(self.domains[j], values[..., j])
        return result

    def to_line(self, theta: np.ndarray) -> np.ndarray:
        """Map named parameters to unconstrained coordinates."""
        return self._each(Domain.to_line, theta, theta)

    def from_line(self, point: np.ndarray) -> np.ndarray:
        """Map unconstrained coordinates to named parameters."""
        return self._each(Domain.from_line, point, point)

    def slope(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each parameter in its own coordinate."""
        return self._each(Domain.slope, point, 1.0)

    def bend(self, point: np.ndarray) -> np.ndarray:
        """Each second derivative divided by the first."""
        return self._each(Domain.bend, point, 0.0)

    def wrap(self, theta: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """Bring each angle within half a turn of ``centre``."""
        result, centre = np.array(theta, dtype=float), np.broadcast_to(centre, theta.shape)
        for j, domain in enumerate(self.domains):
            if domain.period:
                result[..., j] = domain.wrap(theta[..., j], centre[..., j])
        return result

    def off_edges(self, theta: np.ndarray) -> np.ndarray:
        """Move parameters that are on an edge just inside it, where the information exists."""
        low, high = self.low, self.high
        nudge = 1e-6 * np.where(np.isfinite(high - low), high - low, 1.0)
        return theta + nudge * (theta == low) - nudge * (theta == high)

    @cached_property
    def low(self) -> np.ndarray:
        """The lower end of each domain."""
        return np.array([domain.low for domain in self.domains])

    @cached_property
    def high(self) -> np.ndarray:
        """The upper end of each domain."""
        return np.array([domain.high for domain in self.domains])

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which domains have an edge."""
        return np.array([domain.edges > 0 for domain in self.domains])

    @cached_property
    def half_turn(self) -> np.ndarray:
        """Half the period of each angle, and infinity for the other parameters."""
        return np.array([(domain.period or math.inf) / 2 for domain in self.domains])
