"""The χ² prior, equations (13) and (14) of Giummolè, Mameli, Ruli and Ventura."""

from __future__ import annotations

from functools import partial

import numpy as np

from srlib.bayes.calibration import matrix_root
from srlib.bayes.objective import (
    Function,
    Piece,
    in_chunks,
    natural_units,
    row_maps,
    varying,
    with_rest_at,
)
from srlib.engine import moments
from srlib.engine.problem import Problem
from srlib.errors import InferenceError

_CURL = 1e-4  # in natural units; differencing alone leaves about 1e-6
SINGULAR = (
    "The Godambe information is singular here, so the χ² prior is undefined. Hold a parameter "
    "with fixed=, or use another score or prior."
)


def _slopes(
    problem: Problem, of: Function, theta: np.ndarray, steps: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Central differences of ``of``, whose values have ``shape``, on a new last axis."""
    chart = problem.chart
    point, result = chart.to_line(theta), np.zeros((len(theta), *shape, theta.shape[1]))
    for j in varying(problem):
        step = steps * (np.arange(theta.shape[1]) == j)
        rise = of(chart.from_line(point + step)) - of(chart.from_line(point - step))
        result[..., j] = (rise.T / (2 * step * chart.slope(point))[:, j]).T
    return result


def term_a(problem: Problem, theta: np.ndarray, sandwich: moments.Sandwich) -> np.ndarray:
    """C' times the expected third derivatives summed against C G⁻¹ C', which equals K⁻¹."""
    (B,) = moments.expect(problem, theta, 3, lambda d, weights: [(d[2] * weights).sum(axis=2)])
    maps, m = row_maps(problem)[: problem.n if problem.design else 1], len(problem.variables)
    B = B.reshape(*B.shape[:2], m, m * m)
    local = maps @ sandwich.A[:, None] @ maps.swapaxes(1, 2)
    rows = (B @ local.reshape(*local.shape[:2], m * m, 1)).swapaxes(2, 3) @ maps
    good = np.isfinite(sandwich.A + sandwich.G).all(axis=(1, 2))
    C = np.full_like(sandwich.K, np.nan)
    C[good] = matrix_root(sandwich.K[good], sandwich.G[good])
    return (problem.n * rows.mean(axis=1) @ C)[:, 0]


@np.errstate(all="ignore")
def gradient_field(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The right side of (13), (batch, k)."""
    sandwich = moments.expected(problem, theta)
    G, steps = sandwich.G, 1e-4 * natural_units(problem, theta, sandwich.V)
    dV = _slopes(problem, lambda at: moments.expected(problem, at).V, theta, steps, G.shape[1:])
    log_determinant = -np.einsum("bij,bjil->bl", G, dV)
    divergence = np.einsum("bli,bijj->bl", G, dV)
    return (2 * term_a(problem, theta, sandwich) + log_determinant + 2 * divergence) / 4


def curl_of(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The derivatives of `gradient_field` less their transpose, (batch, k, k)."""
    units = natural_units(problem, theta, moments.expected(problem, theta).V)
    near, far = (
        _slopes(problem, partial(gradient_field, problem), theta, step * units, theta.shape[1:])
        for step in (0.01, 0.02)
    )
    slopes = (4 * near - far) / 3
    return slopes - slopes.swapaxes(1, 2)


def maximisers_at(problem: Problem, theta: np.ndarray, a: float) -> tuple[float, float]:
    """From expanding (22) and (11) directly, without taking (8) for the true law of θ."""

    def logs(at: np.ndarray) -> np.ndarray:
        sandwich = moments.expected(problem, at)
        return np.log(np.hstack([sandwich.weight[:, None], sandwich.G[:, 0]]))

    def products(d: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        return [(weights * part).sum(axis=2) for part in (d[1], d[0] ** 2, d[0] * d[1], d[0] ** 3)]

    steps = 1e-4 * natural_units(problem, theta, moments.expected(problem, theta).V)
    c, g = _slopes(problem, logs, theta, steps, (2,)).ravel()
    K, J, D, N = (part.item() for part in moments.expect(problem, theta, 2, products))
    return (3 * a + c + D / J - N * K / J**2 - 3 * g) / 4, 3 * a / 2 - c - D / J - 5 * g / 4


def chi_square(problem: Problem, anchor: np.ndarray) -> list[Piece]:
    """The prior whose log-gradient is (13); refused where there is none."""
    chart, free, k = problem.chart, varying(problem), len(problem.names)
    centre = chart.to_line(anchor)
    units = natural_units(problem, anchor, moments.expected(problem, anchor).V)
    _check_gradient(problem, chart.from_line(centre + units * [[0.0], [0.5], [-0.5]] / k), units)

    @np.errstate(all="ignore")
    def integral(theta: np.ndarray) -> np.ndarray:
        gap, total = chart.to_line(theta) - centre, np.zeros(len(theta))
        lengths = np.nan_to_num(np.abs(gap / units).max(axis=1))
        counts = 6 * np.ceil(np.minimum(lengths + 0.5, 8)).astype(int)
        for count in np.unique(counts):
            nodes, weights = np.polynomial.legendre.leggauss(count)
            ends = gap[counts == count]
            path = (centre + (nodes[:, None, None] + 1) / 2 * ends).reshape(-1, k)
            field = in_chunks(problem, partial(gradient_field, problem), chart.from_line(path))
            rise = (field * chart.slope(path)).reshape(count, -1, k) * ends
            total[counts == count] = weights @ rise.sum(axis=2) / 2
        return total

    pieces = [with_rest_at(problem, anchor, free, integral)] if free else []
    if shifts := [j for j in range(k) if j not in free]:
        tilt = gradient_field(problem, anchor)[0, shifts]
        pieces.append(Piece(shifts, lambda theta: (theta - anchor)[:, shifts] @ tilt))
    return pieces


def _check_gradient(problem: Problem, theta: np.ndarray, units: np.ndarray) -> None:
    curl = curl_of(problem, theta)
    if not np.isfinite(curl[0]).all():
        raise InferenceError(SINGULAR)
    steps = units * problem.chart.slope(problem.chart.to_line(theta))
    size = np.nan_to_num(np.abs(curl) * steps[:, :, None] * steps[:, None, :])
    if size.max() > _CURL:
        b, i, j = np.unravel_index(size.argmax(), size.shape)
        i, j = sorted((i, j))
        forth = np.linalg.inv(problem.back)
        gap = (forth.T @ curl[b] @ forth)[i, j]
        raise InferenceError(
            f"There is no χ² prior for {problem.tuned_score} with {problem.model.name}: its "
            f"formula, (13) of Giummolè et al., is not a gradient, as its mixed derivatives in "
            f"{problem.names[i]!r} and {problem.names[j]!r} differ by {abs(gap):.3g}. Hold one of "
            'them with fixed=, or use prior="reference".'
        )
