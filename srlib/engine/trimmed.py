"""High-breakdown regression coefficients for a batch of responses that share one design.

Planes through a few rows are ranked by their median residual, the best are refined by the
concentration steps of Rousseeuw and Van Driessen (2006), and the one that fits most rows wins.
"""

from __future__ import annotations

import numpy as np

from srlib.engine import linalg
from srlib.engine.design import Design
from srlib.errors import fixed_stream

_FINALISTS = 3
_CACHED = 2**16  # residuals held at once
_CUT = 2.5  # residuals beyond this many scales are set aside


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
def trimmed_fit(design: Design, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (batch, p) that resist up to half the rows, and the residuals' robust scale."""
    n, p = design.matrix.shape
    # A fixed order of rows makes the choice of subsets independent of the user's order.
    order = np.lexsort((*y[:1], design.leverage.round(10)))
    design, y = design.rows(order), y[:, order]
    half = min((n + p + 1) // 2, n)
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
    count = finalists.shape[1]
    coefficients, y = finalists.reshape(-1, p), np.repeat(y, count, axis=0)
    for _ in range(2):
        distance = np.abs(y - coefficients @ design.matrix.T)
        kept = distance <= _order_statistic(distance, half)[:, None]
        coefficients = refit(design, y, coefficients, kept * 1.0)
    scale = _order_statistic(np.abs(y - coefficients @ design.matrix.T), half)
    # The best half fits too well by chance, and more so the more coefficients there are to choose.
    scale = 1.4826 * (1 + max(5, 3 * p - 4) / max(n - p, 1)) * scale.reshape(-1, count).min(axis=1)
    cut = _CUT * np.repeat(scale, count)[:, None]
    coefficients[count - 1 :: count] = plain
    for _ in range(2):
        kept = np.abs(y - coefficients @ design.matrix.T) <= cut
        coefficients = refit(design, y, coefficients, kept * 1.0)
    capped = np.minimum(np.abs(y - coefficients @ design.matrix.T), cut) ** 2
    winner = capped.sum(axis=1).reshape(-1, count).argmin(axis=1)
    return coefficients.reshape(-1, count, p)[np.arange(len(winner)), winner], scale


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
    ranking = np.argsort(np.concatenate(medians, axis=1), axis=1, kind="stable")
    return np.take_along_axis(planes, ranking[:, :_FINALISTS, None], axis=1)


def _subsets(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Sets of p rows that determine a plane, their inverses, and whether many sets do not."""
    n, p = Z.shape
    # Enough that one is clean with probability 0.999 when 40% of the rows are bad, within a budget.
    count = int(np.clip(min(7 / 0.6 ** min(p, 20), 2e8 / (n * p * p)), 30, 500))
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
    from scipy.linalg import lu

    # Pivoting takes the largest row that is left, so a falling scale makes it follow the order.
    rows = Z[order] / np.maximum(np.linalg.norm(Z[order], axis=1, keepdims=True), 1e-300)
    position, *_ = lu(rows / (1 + np.arange(len(Z)))[:, None], p_indices=True)
    return order[np.argsort(position)[: Z.shape[1]]]


def _least_deviations(design: Design, y: np.ndarray) -> np.ndarray:
    coefficients = least_squares(design, y)
    for _ in range(12):
        distance = np.abs(y - coefficients @ design.matrix.T)
        floor = 0.1 * np.median(distance, axis=1, keepdims=True) + 1e-300
        coefficients = refit(design, y, coefficients, floor / np.maximum(distance, floor))
    return coefficients
