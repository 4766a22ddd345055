"""High-breakdown regression coefficients for a batch of responses that share one design.

Planes through a few rows are ranked by their median residual, and the best are refined towards the
S-estimator (Salibian-Barrera and Yohai 2006). The least scale wins: like a trimmed sum it ignores
half the rows, but it is less often fooled by a tight group at high leverage. Half the rows say
little about a factor's levels, so those are refitted by least absolute deviations (Maronna and
Yohai 2000). Last, every row that lies near the winning plane is readmitted.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.engine import linalg
from srlib.engine.covariates import standardiser
from srlib.engine.design import Design
from srlib.errors import fixed_stream
from srlib.models.catalogue import median_and_spread

_FINALISTS = 6
_REFINEMENTS = 5
_BISQUARE = 1.548  # gives a scale of breakdown point 1/2 that estimates a normal sigma
_REMOTE = 10.0  # quartile ranges from a covariate's median
_CACHED = 2**16  # residuals held at once
# Rows within so many scales are readmitted: generously at 5 rows a coefficient, where the winning
# plane owes much to chance, and sparingly from 15, or the nearest outliers would drag in the rest.
_CUTS, _ROWS_EACH = (2.5, 1.7), (5, 15)


class Plane(NamedTuple):
    """Coefficients (batch, p), and the residuals' robust scale."""

    coefficients: np.ndarray
    scale: np.ndarray


def refit(design: Design, y: np.ndarray, current: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares; a direction that no weighted row informs keeps its current value."""
    gram = design.gram(weights)
    diagonal = np.einsum("bjj->bj", gram)
    diagonal += 1e-10 * diagonal.max(axis=1, keepdims=True)
    pull = design.sum(weights * (y - current @ design.matrix.T))
    return current + np.nan_to_num(linalg.solve_positive(gram, pull[..., None])[..., 0])


def least_squares(design: Design, y: np.ndarray) -> np.ndarray:
    """Ordinary least squares coefficients, (batch, p)."""
    return np.linalg.lstsq(design.gram(np.ones((1, 1)))[0], design.sum(y).T)[0].T


@np.errstate(all="ignore")
def plane(design: Design, y: np.ndarray, step: np.ndarray | float = 0.0) -> Plane:
    """Fit so as to resist up to half the rows. ``step`` is the unit to which ``y`` is rounded."""
    n, p = design.matrix.shape
    half, continuous = min((n + p + 1) // 2, n), int((~design.discrete).sum())
    coefficients = _least_scale(design, y, half) if continuous else np.zeros((len(y), p))
    if not continuous or p - continuous > 1:
        coefficients = _with_levels_refitted(design, y, coefficients)
    scale, cut = readmission(y - coefficients @ design.matrix.T, p, continuous)
    cut = np.maximum(cut, 1.25 * np.reshape(step, (-1, 1)))
    if not continuous or p - continuous > 1:
        _adopt_stranded_levels(design, y, coefficients, cut)
    for _ in range(3):
        kept = np.abs(y - coefficients @ design.matrix.T) <= cut
        coefficients = refit(design, y, coefficients, kept * 1.0)
    return Plane(coefficients, np.maximum(scale, step / 2))


def readmission(residual: np.ndarray, p: int, slopes: int) -> tuple[np.ndarray, np.ndarray]:
    """The scale (batch,) of an S-estimate's residuals, and the size up to which rows return."""
    n = residual.shape[1]
    scale = _order_statistic(np.abs(residual), min((n + p + 1) // 2, n))
    # The best half fits too well by chance, and more so the more slopes there are to choose.
    scale = 1.4826 * (1 + (3 + slopes * (1 + (40 / n) ** 2)) / max(n - p, 1)) * scale
    return scale, np.interp(n / p, _ROWS_EACH, _CUTS) * scale[:, None]


def bisquare_step(
    squares: np.ndarray, variance: np.ndarray | None, p: int, half: int
) -> tuple[np.ndarray, np.ndarray]:
    """Move the S-estimate's squared scale (batch, 1) towards its root; give it and the weights."""
    if variance is None:
        variance = _order_statistic(squares, half)[:, None] / 0.455 + 1e-300
    room = np.maximum(1 - squares / (_BISQUARE**2 * variance), 0)
    growth = (1 - room * room * room).sum(axis=1, keepdims=True) / (
        max(squares.shape[1] - p, 1) / 2
    )
    return variance * growth + 1e-300, room * room


def _least_scale(design: Design, y: np.ndarray, half: int) -> np.ndarray:
    """The coefficients whose residuals have the least bisquare scale."""
    n, p = design.matrix.shape
    subsets, inverses, irregular = _subsets(design.matrix)
    width = max(_CACHED // (len(subsets) * n), 1)
    best = np.concatenate(
        [
            _shortlist(design, y[i : i + width], subsets, inverses, half)
            for i in range(0, len(y), width)
        ]
    )
    # Least absolute deviations does well where clean subsets are rare: many columns, or dummies.
    plain = _least_deviations(design, y) if irregular or p > 5 else least_squares(design, y)
    finalists = np.concatenate([best, plain[:, None]], axis=1)
    # Any plane that is flat in a covariate reaches the rows that are remote in it. So the other
    # rows put up a finalist of their own, and their scale counts a second time.
    near = (np.abs(standardiser(design)(design)) < _REMOTE).all(axis=1)
    if apart := 2 * p < near.sum() < n:
        own = np.linalg.lstsq(design.matrix[near], y[:, near].T)[0].T
        finalists = np.concatenate([finalists, own[:, None]], axis=1)
    count = finalists.shape[1]
    coefficients, y = finalists.reshape(-1, p), np.repeat(y, count, axis=0)
    squares = (y - coefficients @ design.matrix.T) ** 2
    variance, weights = bisquare_step(squares, None, p, half)
    for _ in range(_REFINEMENTS):
        coefficients = refit(design, y, coefficients, weights)
        squares = (y - coefficients @ design.matrix.T) ** 2
        variance, weights = bisquare_step(squares, variance, p, half)
    variance = _settled(squares, variance, p)
    if apart:
        variance = variance * _settled(squares[:, near], variance, p)
    winner = variance.reshape(-1, count).argmin(axis=1)
    return coefficients.reshape(-1, count, p)[np.arange(len(winner)), winner]


def _settled(squares: np.ndarray, variance: np.ndarray, p: int) -> np.ndarray:
    for _ in range(3):
        variance = bisquare_step(squares, variance, p, 0)[0]
    return variance


def _with_levels_refitted(design: Design, y: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Keep the slopes, and fit the discrete columns again to all the rows."""
    directions = design.discrete_directions()
    coefficients = coefficients - coefficients @ directions @ directions.T
    levels = Design(design.matrix @ directions, ("",) * directions.shape[1], directions)
    return (
        coefficients + _least_deviations(levels, y - coefficients @ design.matrix.T) @ directions.T
    )


def _adopt_stranded_levels(
    design: Design, y: np.ndarray, coefficients: np.ndarray, reach: np.ndarray
) -> None:
    """Move a level that lies between its rows, near none, to the one nearest the overall median."""
    residual = y - coefficients @ design.matrix.T
    gram = design.gram(1.0 * (np.abs(residual) <= reach))
    sizes, axes = np.linalg.eigh(np.nan_to_num(gram))
    for b in np.flatnonzero((sizes[:, 0] < 1e-9) & (reach[:, 0] > 0)):
        unseen = axes[b][:, sizes[b] < 1e-9]
        Z = design.matrix @ unseen
        order = np.argsort(np.abs(y[b] - np.median(y[b])), kind="stable")
        rows = _independent_rows(Z * (np.abs(Z) > 1e-6), order)
        coefficients[b] += unseen @ np.linalg.lstsq(Z[rows], residual[b, rows])[0]


def _order_statistic(values: np.ndarray, rank: int) -> np.ndarray:
    short = values.shape[-1] < 200  # NumPy's vectorised sort beats selection on short rows
    return (np.sort(values) if short else np.partition(values, rank - 1))[..., rank - 1]


def _shortlist(
    design: Design, y: np.ndarray, subsets: np.ndarray, inverses: np.ndarray, half: int
) -> np.ndarray:
    planes = (inverses @ y.T[subsets]).transpose(2, 0, 1)
    medians, width = [], max(_CACHED // y.size, 1)
    for some in (planes[:, left : left + width] for left in range(0, len(subsets), width)):
        gap = (some.reshape(-1, some.shape[-1]) @ design.matrix.T).reshape(*some.shape[:2], -1)
        gap -= y[:, None]
        medians.append(_order_statistic(np.abs(gap, out=gap), half))
    ranking = np.argsort(np.concatenate(medians, axis=1).astype(np.float32), kind="stable")
    return np.take_along_axis(planes, ranking[:, :_FINALISTS, None], axis=1)


def _subsets(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Sets of p rows that determine a plane, their inverses, and whether many sets do not."""
    n, p = Z.shape
    # Enough that one is clean almost surely when half the rows are bad, within a budget.
    fewest = np.clip(3000 // p, _FINALISTS, 30)  # with hundreds of columns, none will be clean
    count = int(np.clip(min(14 / 0.5 ** min(p, 20), 2e8 / (n * p * p)), fewest, 500))
    rng, subsets = fixed_stream(), np.empty((count, p), dtype=np.intp)
    for j, last in enumerate(range(n - p, n)):  # Floyd's way to sample without replacement
        row = rng.integers(last + 1, size=count)
        subsets[:, j] = np.where((subsets[:, :j] == row[:, None]).any(axis=1), last, row)
    planes = Z[subsets]
    # Hadamard's ratio is 1 for orthogonal rows, and at rounding level for dependent ones.
    lengths = np.log(np.linalg.norm(planes, axis=2)).sum(axis=1)
    regular = np.linalg.slogdet(planes)[1] - lengths > -20 - p / 2
    if regular.mean() >= 0.5:
        return subsets[regular], np.linalg.inv(planes[regular]), False
    repaired = [_independent_rows(Z, rng.permutation(n)) for _ in range(min(3 + 600 // p, count))]
    subsets = np.concatenate([subsets[regular], repaired])
    return subsets, np.linalg.pinv(Z[subsets]), True


def _independent_rows(Z: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The first rows in ``order`` that span the design."""
    from scipy.linalg import qr

    # Pivoting takes the largest row that is left, so a falling scale makes it follow the order.
    rows = Z[order] / np.maximum(np.linalg.norm(Z[order], axis=1, keepdims=True), 1e-300)
    pivots = qr(rows.T / (1 + np.arange(len(Z))), mode="r", pivoting=True)[1]
    return order[pivots[: Z.shape[1]]]


def _least_deviations(design: Design, y: np.ndarray) -> np.ndarray:
    # From plain least squares, one wild value would leave its level too far off to come back.
    centre, spread = (part[:, None] for part in median_and_spread(y))
    coefficients = least_squares(design, np.clip(y, centre - 10 * spread, centre + 10 * spread))
    for _ in range(12):
        distance = np.abs(y - coefficients @ design.matrix.T)
        floor = 0.1 * np.median(distance, axis=1, keepdims=True) + 1e-300
        coefficients = refit(design, y, coefficients, floor / np.maximum(distance, floor))
    return coefficients
