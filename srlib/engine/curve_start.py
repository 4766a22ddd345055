"""A start for a nonlinear mean, with no help from the user.

Plausible values are tried for the parameters that bend the curve, and the rest, which enter
linearly, are solved for (Golub and Pereyra 1973). The best trials descend by Levenberg and
Marquardt's steps. A robust start then goes on as `high_breakdown` does: towards an S-estimate,
whose near rows are readmitted.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
import sympy as sp

from srlib.engine import high_breakdown, linalg
from srlib.engine.curve import Curve
from srlib.engine.jacobian import Columns
from srlib.errors import fixed_stream
from srlib.models.catalogue import median_and_spread
from srlib.models.domains import REAL, Chart, Domain

_TRIALS = 300  # for each parameter that bends the curve
_FINALISTS = 12
_SAMPLES = 4  # simulated samples are alike, so a few can find the finalists for all


@np.errstate(all="ignore")
def fitted(curve: Curve, y: np.ndarray, given: np.ndarray | None, *, robust: bool) -> np.ndarray:
    """Parameters (batch, p) for responses ``y`` on the predictor's scale.

    ``given`` (1, p) holds any values that the user wants the search to begin at, and otherwise NaN.
    """
    sampled = y[:: -(-len(y) // _SAMPLES)]
    finalists = np.concatenate([_finalists(curve, each, given) for each in sampled])
    finalists = finalists[:: len(sampled)] if len(y) > _SAMPLES else finalists
    count, n, p = len(finalists), y.shape[1], len(curve.params)
    theta, repeated = np.tile(finalists, (len(y), 1)), np.repeat(y, count, axis=0)
    half, variance = min((n + p + 1) // 2, n), None
    weights = _huber_weights(repeated - curve.predictor(theta)) if robust else np.ones((1, n))
    theta = _descend(curve, repeated, theta, weights, 6)
    for _ in range(8):
        squares = np.nan_to_num((repeated - curve.predictor(theta)) ** 2, nan=np.inf)
        if robust:
            variance, weights = high_breakdown.bisquare_step(squares, variance, p, half)
        theta = _descend(curve, repeated, theta, weights, 2)
    misfit = squares.sum(axis=1) if variance is None else variance
    winner = np.nan_to_num(misfit, nan=np.inf).reshape(-1, count).argmin(axis=1)
    theta = theta.reshape(-1, count, p)[np.arange(len(y)), winner]
    if robust:
        cut = high_breakdown.readmission(y - curve.predictor(theta), p, p - 1)[1]
        for _ in range(3):
            theta = _descend(curve, y, theta, 1.0 * (np.abs(y - curve.predictor(theta)) <= cut), 4)
    return theta


def _finalists(curve: Curve, y: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """The most promising parameters for one sample, best first."""
    p, rng = len(curve.params), fixed_stream()
    given = np.full((1, p), np.nan) if given is None else given
    linear = _linear(curve.expression, tuple(curve.params)) & np.isnan(given[0])
    count = _TRIALS * int(np.clip((~linear).sum(), 1, 4))
    # The expression is linear on its own scale, and not on that of a link.
    plain, values = replace(curve, link=REAL, offset=None), y
    if curve.offset is not None:
        values = y - curve.offset / (1.0 if curve.spread is None else curve.spread)
    values = curve.link.from_line(values)
    theta = np.column_stack([_plausible(d, curve.X, values, count, rng) for d in curve.domains])
    theta = np.where(np.isnan(given), theta, given)
    if linear.any():
        # Each trial gives its rows other weights, so that some all but miss the outliers.
        weights, solved = rng.standard_exponential((count, len(y))) ** 3, theta * ~linear
        columns = Columns(plain.tangent(theta).matrix[..., linear])
        for _ in range(4):
            residual = values - plain.predictor(solved)
            solved[:, linear] += _step(columns, residual, weights, 1e-12)
            weights = _huber_weights(values - plain.predictor(solved)) ** 2
        theta = np.where(np.isfinite(Chart(curve.domains).to_line(solved)), solved, theta)
    for kept in (4 * _FINALISTS, _FINALISTS):
        distance = np.nan_to_num(np.abs(y - curve.predictor(theta)), nan=np.inf)
        misfit = np.sort(distance)[:, : -(-3 * len(y) // 4)].mean(axis=1)
        misfit[~np.isfinite(distance).all(axis=1)] = np.inf
        theta = theta[np.argsort(misfit.astype(np.float32), kind="stable")[:kept]]
        for _ in range(4):
            theta = _descend(curve, y, theta, _huber_weights(y - curve.predictor(theta)), 3)
    return theta


@cache
def _linear(expression: sp.Expr, params: tuple[sp.Symbol, ...]) -> np.ndarray:
    """Mark some parameters in which, taken together, the expression is linear."""
    chosen: list[sp.Symbol] = []
    for symbol in params:
        if not expression.diff(symbol).has(symbol, *chosen):
            chosen.append(symbol)
    return np.array([symbol in chosen for symbol in params])


def _plausible(
    domain: Domain, X: np.ndarray, y: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Random values in the units of a covariate, of its logarithm or of the response."""
    if domain.edges == 2 or domain.period:
        low, span = (0, domain.period) if domain.period else (domain.low, domain.high - domain.low)
        return low + span * rng.random(count)
    column = X.T[rng.integers(X.shape[1], size=count)] if X.size else np.ones((count, 1))
    x = np.take_along_axis(column, rng.integers(column.shape[1], size=(count, 1)), 1)[:, 0]
    width, response = median_and_spread(column)[1], rng.choice(y, count)
    factor = np.exp(rng.normal(size=count)) * rng.choice([1, 1, -1], count)
    places = [x + 0.1 * width * factor, np.log(np.abs(x)), response]
    sizes = [width, 1 / width, x, 1 / x, np.ones(count), x / width]
    options = np.array([*places, *(size * factor for size in sizes)])
    values = options[rng.integers(len(options), size=count), np.arange(count)]
    values = np.where(np.isfinite(values) & (values != 0), values, factor)
    inside = np.isfinite(domain.to_line(values))
    return np.where(inside, values, domain.from_line(np.log(np.abs(values))))


def _huber_weights(residual: np.ndarray) -> np.ndarray:
    distance = np.nan_to_num(np.abs(residual), nan=np.inf)
    floor = np.median(distance, axis=1, keepdims=True) + 1e-300
    return np.nan_to_num(floor / np.maximum(distance, floor))


def _step(
    columns: Columns, residual: np.ndarray, weights: np.ndarray, damping: np.ndarray | float
) -> np.ndarray:
    """Weighted least squares on ``columns``, with their diagonal raised by a share ``damping``."""
    gram = columns.gram(weights)
    diagonal = np.einsum("bjj->bj", gram)
    diagonal += damping * diagonal + 1e-300
    pull = columns.sum(np.where(weights > 0, weights * residual, 0.0))
    return np.nan_to_num(linalg.solve_positive(gram, pull[..., None])[..., 0])


def _descend(
    curve: Curve, y: np.ndarray, theta: np.ndarray, weights: np.ndarray, steps: int
) -> np.ndarray:
    """Lower the weighted sum of squares, in coordinates that keep within the domains."""
    chart, damping = Chart(curve.domains), np.full((len(theta), 1), 1e-4)

    def misfit(residual: np.ndarray) -> np.ndarray:
        return np.nan_to_num((weights * residual**2).sum(axis=1, keepdims=True), nan=np.inf)

    residual = y - curve.predictor(theta)
    for _ in range(steps):
        point = chart.to_line(theta)
        step = _step(curve.tangent(theta), residual, weights, damping) / chart.slope(point)
        step /= np.maximum(np.abs(step * chart.bounded).max(axis=1, keepdims=True), 1)
        there = y - curve.predictor(trial := chart.from_line(point + step))
        better = misfit(there) < misfit(residual)
        theta, residual = np.where(better, trial, theta), np.where(better, there, residual)
        damping = np.where(better, damping / 10, np.maximum(30 * damping, 0.03))
    return theta
