"""High-breakdown coefficients for a response that is an angle.

Each angle is moved to its turn nearest some guess, and is then an ordinary response. The guesses
are three constant directions, and a plane that grows outwards from the central rows, which can
follow a trend through several turns.
"""

from __future__ import annotations

import numpy as np

from srlib.engine.design import Design
from srlib.engine.high_breakdown import Plane, least_squares, plane, refit
from srlib.models.domains import Domain

# Some steep plane passes near any few angles, so it must beat the flattest by this log likelihood.
_MARGIN = 4.0


def circular_plane(design: Design, y: np.ndarray, circle: Domain) -> Plane:
    """The best of the planes that the guesses lead to."""
    assert circle.period
    guesses = [
        circle.mean_direction(y, 1)[:, None] + turn * circle.period for turn in (0, 1 / 3, -1 / 3)
    ]
    planes = []
    for guess in (*guesses, _grown(design, y, circle) @ design.matrix.T):
        first = plane(design, circle.wrap(y, guess)).coefficients
        planes.append(plane(design, circle.wrap(y, first @ design.matrix.T)))
    coefficients, scales = (np.array(part) for part in zip(*planes, strict=True))
    resultant = _cosine(y - coefficients @ design.matrix.T, circle).mean(axis=2)
    evidence = -y.shape[1] * np.log1p(-(np.clip(resultant, 0, 1 - 1e-12) ** 2))
    evidence[0] += _MARGIN
    best = evidence.argmax(axis=0), np.arange(len(y))
    return Plane(_nearest_turns(design, coefficients[best], circle), scales[best])


def _cosine(angles: np.ndarray, circle: Domain) -> np.ndarray:
    assert circle.period
    return np.cos(2 * np.pi / circle.period * angles)


def _grown(design: Design, y: np.ndarray, circle: Domain) -> np.ndarray:
    n, p = design.matrix.shape
    order, count = np.argsort(design.leverage.round(10), kind="stable"), max(3 * p, n // 16)
    grown = least_squares(
        design, circle.mean_direction(y[:, order[:count]], 1)[:, None] * np.ones(n)
    )
    while count < n:
        central = np.isin(np.arange(n), order[:count])
        for _ in range(2):
            fitted = grown @ design.matrix.T
            weights = central * (1 + _cosine(y - fitted, circle))
            grown = refit(design, circle.wrap(y, fitted), grown, weights)
        count += count // 2
    return grown


def _nearest_turns(design: Design, coefficients: np.ndarray, circle: Domain) -> np.ndarray:
    """Bring within half a turn of zero each coefficient whose column holds whole numbers.

    A whole turn of such a coefficient moves no row.
    """
    named = coefficients @ design.basis.T
    return np.linalg.solve(design.basis, np.where(design.whole, circle.wrap(named), named).T).T
