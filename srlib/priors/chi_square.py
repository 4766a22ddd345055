"""The χ² prior, equations (13) and (14) of Giummolè, Mameli, Ruli and Ventura."""

from __future__ import annotations

from functools import partial

import numpy as np

from srlib.engine import moments
from srlib.engine.linalg import matrix_root
from srlib.engine.objective import Objective
from srlib.errors import InferenceError
from srlib.priors.godambe import (
    Function,
    Piece,
    in_chunks,
    natural_units,
    varying,
    with_rest_at,
)

_CURL = 1e-4  # in natural units; differencing alone leaves about 1e-6
SINGULAR = (
    "The Godambe information is singular here, so the χ² prior is undefined. Hold a parameter "
    "with fixed=, or use another score or prior."
)


def _slopes(
    objective: Objective, of: Function, theta: np.ndarray, steps: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Central differences of ``of``, whose values have ``shape``, on a new last axis."""
    chart = objective.chart
    point, result = chart.to_line(theta), np.zeros((len(theta), *shape, theta.shape[1]))
    for j in varying(objective):
        step = steps * (np.arange(theta.shape[1]) == j)
        rise = of(chart.from_line(point + step)) - of(chart.from_line(point - step))
        result[..., j] = (rise.T / (2 * step * chart.slope(point))[:, j]).T
    return result


def term_a(objective: Objective, theta: np.ndarray, sandwich: moments.Sandwich) -> np.ndarray:
    """C' times the expected third derivatives summed against C G⁻¹ C', which equals K⁻¹."""
    (B,) = moments.expect(objective, theta, 3, lambda d, weights: [(d[2] * weights).sum(axis=2)])
    jacobian, m = objective.jacobian(theta), len(objective.variables)
    local = jacobian.matrix_at_rows(sandwich.A).reshape(len(theta), m * m, -1)
    traced = jacobian.summed(
        np.einsum("...nab,...bn->...na", B.reshape(*B.shape[:2], m, -1), local)
    )
    good = np.isfinite(sandwich.A + sandwich.G).all(axis=(1, 2))
    C = np.full_like(sandwich.K, np.nan)
    C[good] = matrix_root(sandwich.K[good], sandwich.G[good])
    return (traced[:, None] @ C)[:, 0]


@np.errstate(all="ignore")
def gradient_field(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The right side of (13), (batch, k)."""
    sandwich = moments.expected(objective, theta)
    G, steps = sandwich.G, 1e-4 * natural_units(objective, theta, sandwich.V)
    dV = _slopes(objective, lambda at: moments.expected(objective, at).V, theta, steps, G.shape[1:])
    log_determinant = -np.einsum("bij,bjil->bl", G, dV)
    divergence = np.einsum("bli,bijj->bl", G, dV)
    return (2 * term_a(objective, theta, sandwich) + log_determinant + 2 * divergence) / 4


def curl_of(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The derivatives of `gradient_field` less their transpose, (batch, k, k)."""
    units = natural_units(objective, theta, moments.expected(objective, theta).V)
    near, far = (
        _slopes(objective, partial(gradient_field, objective), theta, step * units, theta.shape[1:])
        for step in (0.01, 0.02)
    )
    slopes = (4 * near - far) / 3
    return slopes - slopes.swapaxes(1, 2)


def maximisers_at(objective: Objective, theta: np.ndarray, a: float) -> tuple[float, float]:
    """From expanding (22) and (11) directly, without taking (8) for the true law of θ."""

    def logs(at: np.ndarray) -> np.ndarray:
        sandwich = moments.expected(objective, at)
        return np.log(np.hstack([sandwich.weight[:, None], sandwich.G[:, 0]]))

    def products(d: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        return [(weights * part).sum(axis=2) for part in (d[1], d[0] ** 2, d[0] * d[1], d[0] ** 3)]

    steps = 1e-4 * natural_units(objective, theta, moments.expected(objective, theta).V)
    c, g = _slopes(objective, logs, theta, steps, (2,)).ravel()
    K, J, D, N = (part.item() for part in moments.expect(objective, theta, 2, products))
    return (3 * a + c + D / J - N * K / J**2 - 3 * g) / 4, 3 * a / 2 - c - D / J - 5 * g / 4


def chi_square(objective: Objective, anchor: np.ndarray) -> list[Piece]:
    """The prior whose log-gradient is (13); refused where there is none."""
    objective.require_expansions("χ² prior")
    chart, free, k = objective.chart, varying(objective), len(objective.names)
    centre = chart.to_line(anchor)
    units = natural_units(objective, anchor, moments.expected(objective, anchor).V)
    _check_gradient(objective, chart.from_line(centre + units * [[0.0], [0.5], [-0.5]] / k), units)

    @np.errstate(all="ignore")
    def integral(theta: np.ndarray) -> np.ndarray:
        gap, total = chart.to_line(theta) - centre, np.zeros(len(theta))
        lengths = np.nan_to_num(np.abs(gap / units).max(axis=1))
        counts = 6 * np.ceil(np.minimum(lengths + 0.5, 8)).astype(int)
        for count in np.unique(counts):
            nodes, weights = np.polynomial.legendre.leggauss(count)
            ends = gap[counts == count]
            path = (centre + (nodes[:, None, None] + 1) / 2 * ends).reshape(-1, k)
            field = in_chunks(objective, partial(gradient_field, objective), chart.from_line(path))
            rise = (field * chart.slope(path)).reshape(count, -1, k) * ends
            total[counts == count] = weights @ rise.sum(axis=2) / 2
        return total

    pieces = [with_rest_at(objective, anchor, free, integral)] if free else []
    if shifts := [j for j in range(k) if j not in free]:
        tilt = gradient_field(objective, anchor)[0, shifts]
        pieces.append(Piece(shifts, lambda theta: (theta - anchor)[:, shifts] @ tilt))
    return pieces


def _check_gradient(objective: Objective, theta: np.ndarray, units: np.ndarray) -> None:
    curl = curl_of(objective, theta)
    if not np.isfinite(curl[0]).all():
        raise InferenceError(SINGULAR)
    steps = units * objective.chart.slope(objective.chart.to_line(theta))
    size = np.nan_to_num(np.abs(curl) * steps[:, :, None] * steps[:, None, :])
    if size.max() > _CURL:
        b, i, j = np.unravel_index(size.argmax(), size.shape)
        i, j = sorted((i, j))
        gap = objective.named_derivative(curl[b])[i, j]
        raise InferenceError(
            f"There is no χ² prior for {objective.tuned_score} with {objective.model.name}: its "
            f"formula, (13) of Giummolè et al., is not a gradient, as its mixed derivatives in "
            f"{objective.names[i]!r} and {objective.names[j]!r} differ by {abs(gap):.3g}. Hold "
            'one of them with fixed=, or use prior="reference".'
        )
