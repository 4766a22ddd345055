"""Estimates, intervals and p-values for a function g of the parameters.

The limits are the least and the greatest g on an ellipsoid about the estimate, shaped by its
variance. Where a limit is reached, g's level set touches the plane of some contrast, and the
ellipsoid is sized to reach that contrast's own confidence limit. So a contrast, or a monotone
function of one, keeps its own interval, and a ratio gets Fieller's with the fit's own test.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy as sp
from scipy.optimize import minimize
from scipy.special import ndtr, stdtr, stdtrit

from srlib.derivatives import compile_derivatives
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_number, check_rng
from srlib.inference.contrasts import restated, unit
from srlib.inference.intervals import agreeing, confidence_intervals
from srlib.inference.methods import statistics
from srlib.inference.profile import Null

COLUMNS = ["estimate", "se", "lower", "upper", "pvalue"]
_ROUNDS = 8


class _Part(NamedTuple):
    """A share of a direction: ``scale`` times the coordinate of parameter ``j`` of ``fit``."""

    direction: np.ndarray
    fit: Estimate
    j: int
    scale: float


@dataclass(frozen=True)
class _Ellipsoids:
    """A fit, in the unconstrained coordinates of the user's parameters."""

    fitted: Estimate
    estimates: np.ndarray
    alpha: float
    known: dict[bytes, tuple[np.ndarray, float]] = field(default_factory=dict)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.fitted.objective.chart.to_line(self.estimates)

    @cached_property
    def V(self) -> np.ndarray:
        slope = self.fitted.objective.chart.slope(self.centre)
        return self.fitted.covariance[0] / np.outer(slope, slope)

    def error(self, direction: np.ndarray) -> float:
        return float(np.sqrt(direction @ self.V @ direction))

    def parts(self, direction: np.ndarray) -> Iterator[_Part]:
        """Split a direction into a contrast of each formula, and single parameters."""
        objective, rest = self.fitted.objective, direction.copy()
        for place in objective.linear_slices:
            if np.count_nonzero(direction[place]) > 1:
                part = np.zeros(len(rest))
                part[place], rest[place] = direction[place], 0
                fit = restated(self.fitted, part[None, place], which=objective.owners[place.start])
                yield _Part(part, fit, place.start, 1.0)
        for j in np.flatnonzero(rest).tolist():
            yield _Part(rest * (np.arange(len(rest)) == j), self.fitted, j, rest[j])

    def radii(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """How far the lower and the upper limit of a direction lie, and its own standard error.

        All are in units of its `error`. Those of its parts add in squares (Zou and Donner 2008).
        """
        direction = direction / self.error(direction)
        if (key := (direction * np.sqrt(np.diag(self.V))).round(6).tobytes()) not in self.known:
            reach, own, plain = np.zeros(2), 0.0, 0.0
            for part, fit, j, scale in self.parts(direction):
                domain, name = fit.objective.chart.domains[j], fit.objective.names[j]
                ends = confidence_intervals(fit, self.alpha, "auto", name, 0).iloc[0, :2]
                ends = domain.to_line(np.clip(ends.to_numpy(float), domain.low, domain.high))
                gaps = np.sort(scale * ends) - part @ self.centre
                reach += np.maximum(gaps * [-1, 1], 0) ** 2
                own += (scale * fit.errors[0, j] / domain.slope(part @ self.centre / scale)) ** 2
                plain += self.error(part) ** 2
            self.known[key] = np.sqrt(reach / plain), float(np.sqrt(own / plain))
        return self.known[key]

    def pvalue(self, direction: np.ndarray, point: np.ndarray) -> float:
        """Of the plane through ``point`` that has this ``direction`` as its normal."""
        (part, fit, j, scale), *others = self.parts(direction)
        if not others:
            value = fit.objective.chart.domains[j].from_line(part @ point / scale)
            null = Null(fit, np.array([[j]]), np.array([[value]]))
            return float(2 * ndtr(-abs(statistics(null, "auto", check_rng(0))[0][0])))
        distance = direction @ (point - self.centre) / self.error(direction)
        df = self.fitted.df[0, direction != 0].min()
        t = abs(distance) / self.radii(direction)[0][int(distance > 0)]
        return float(2 * stdtr(df, t * stdtrit(df, self.alpha / 2)))


@dataclass(frozen=True)
class _Function:
    """An ``expression`` in the parameters, as a function of their unconstrained coordinates."""

    expression: sp.Expr
    around: _Ellipsoids

    @cached_property
    def symbols(self) -> tuple[sp.Symbol, ...]:
        return tuple(sp.ordered(self.expression.free_symbols))

    @cached_property
    def used(self) -> list[int]:
        return [self.around.fitted.objective.names.index(symbol.name) for symbol in self.symbols]

    def at(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        chart, gradient = self.around.fitted.objective.chart, np.zeros(len(point))
        kernel = compile_derivatives(self.expression, self.symbols, (), self.symbols, 1)
        value, *slopes = map(np.ravel, kernel(*chart.from_line(point)[self.used, None]).values())
        gradient[self.used] = np.concatenate(slopes) * chart.slope(point)[self.used]
        return float(value[0]), gradient

    def nearest_zero(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The gradient at the nearest point where the function is zero, and that point."""
        centre = point = self.around.centre
        for _ in range(40):
            value, gradient = self.at(point)
            if not 0 < (error := self.around.error(gradient)) < np.inf:
                break
            step = (gradient @ (point - centre) - value) / error**2
            point, before = centre + step * self.around.V @ gradient, point
            if (np.abs(point - before) <= 1e-6 * np.sqrt(np.diag(self.around.V))).all():
                return gradient, point
        return None

    def limit(self, sign: int, farthest: float) -> float:
        """The lower or the upper limit, on an ellipsoid of at most the ``farthest`` radius."""
        around, radius, side = self.around, 0.0, int(sign > 0)
        block, point = np.ix_(self.used, self.used), around.centre.copy()
        axes, middle = np.linalg.cholesky(around.V[block]), around.centre[self.used]
        estimate, gradient = self.at(point)
        scale = sign * around.error(gradient)

        def height(z: np.ndarray) -> tuple[float, np.ndarray]:
            point[self.used] = middle + axes @ z
            value, gradient = self.at(point)
            gap = (value - estimate) / scale  # arcsinh keeps an exponential's steps in proportion
            return -np.arcsinh(gap), -gradient[self.used] @ axes / scale / np.hypot(1, gap)

        value = estimate
        for _ in range(_ROUNDS):
            before, radius = radius, min(around.radii(gradient)[0][side], farthest)
            if abs(radius - before) < 1e-3:
                break
            z = radius * sign * unit(gradient[self.used] @ axes)
            ball = {
                "type": "ineq",
                "fun": lambda z, r=radius: r**2 - z @ z,
                "jac": lambda z: -2 * z,
            }
            if np.isfinite(radius) and np.isfinite(height(z)[0]):
                z = minimize(height, z, jac=True, method="SLSQP", constraints=ball, tol=1e-12).x
            point[self.used] = middle + axes @ z
            value, gradient = self.at(point)
            if not (z @ z > (1 - 1e-6) * radius**2 and 0 < around.error(gradient) < np.inf):
                break
        objective = around.fitted.objective
        path = around.centre + np.linspace(0, 1, 257)[:, None] * (point - around.centre)
        if not (inside := objective.admits(objective.chart.from_line(path))).all():
            value = self.at(path[inside.argmin() - 1])[0]  # a matrix ceases to be definite there
        return sign * np.inf if np.isnan(value) else value


@np.errstate(all="ignore")
def derive(
    fitted: Estimate, estimates: np.ndarray, expressions: Mapping[Any, sp.Expr], alpha: float
) -> pd.DataFrame:
    """A row of `COLUMNS` for each expression, about the reported ``estimates``."""
    fitted.require_interior("standard errors")
    around = _Ellipsoids(fitted, estimates, check_number("alpha", alpha, 0, 1))
    rows = [_row(label, expression, around) for label, expression in expressions.items()]
    return pd.DataFrame(rows, list(expressions), COLUMNS)


def _row(label: Any, expression: sp.Expr, around: _Ellipsoids) -> list[float]:
    function = _Function(expression, around)
    estimate, gradient = function.at(around.centre)
    if not (np.isfinite(estimate) and 0 < (error := around.error(gradient)) < np.inf):
        raise InferenceError(
            f"At the estimates, {label!r} is undefined or has no slope, so it has no standard "
            "error. Check the expression, or use posterior().derive()."
        )
    farthest = np.inf
    for power in expression.atoms(sp.Pow):
        divisor = power.exp.is_negative and power.base.free_symbols
        if divisor and (pole := _Function(power.base, around).nearest_zero()):
            distance = abs(pole[0] @ (pole[1] - around.centre)) / around.error(pole[0])
            near = distance < 10 and around.pvalue(*pole) > around.alpha
            farthest = min(farthest, 0 if near else 0.9999 * distance)
    lower, upper = (function.limit(s, farthest) if farthest else s * np.inf for s in (-1, 1))
    numerator, pvalue = sp.numer(sp.together(expression)), np.nan
    if numerator.free_symbols and (zero := _Function(numerator, around).nearest_zero()):
        if (pvalue := around.pvalue(*zero)) > around.alpha:  # rounding could leave out a square's 0
            lower, upper = min(lower, 0), max(upper, 0)
        elif farthest:
            pvalue = float(agreeing(pvalue, lower <= 0 <= upper, around.alpha))
    return [estimate, error * around.radii(gradient)[1], lower, upper, pvalue]
