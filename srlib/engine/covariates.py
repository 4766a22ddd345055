"""Weights that depend on a row's covariates alone, and so keep a score proper.

Under a log or a logit link, a few wrong rows with far-out covariates can carry a fit away at every
gamma, because no count is impossible enough to be set aside.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import chdtr, chdtri

from srlib.engine.design import Design
from srlib.engine.smoothstep import taper

_LEAST = 1e-4  # so that a level whose rows are all far out keeps its coefficient


def standardiser(sample: Design) -> Callable[[Design], np.ndarray]:
    """A function that gives a design's continuous columns, in the quartile ranges of ``sample``."""
    X = sample.columns()
    low, middle, high = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    varied = np.minimum(middle - low, high - middle) > 1e-9 * np.abs(X).max(axis=0)
    varied &= ~sample.discrete & ~_masked_copies(X)
    return lambda design: (design.columns()[:, varied] - middle[varied]) / (high - low)[varied]


def covariate_weights(design: Design, sample: Design) -> np.ndarray:
    """Taper the robust distance of the continuous columns, from χ²(0.975) to χ²(0.999).

    Their centre and spread are found in a ``sample`` of the rows, by concentration steps towards
    the minimum covariance determinant (Rousseeuw and Van Driessen 1999) and then by reweighting.
    """
    standardised = standardiser(sample)
    n, q = (z := standardised(sample)).shape
    if not 0 < 3 * q < n:
        return np.ones(len(design.matrix))
    half = (n + q + 1) // 2 + n // 10
    distance = (z**2).sum(axis=1)
    for _ in range(5):
        distance = _distances(z, z[distance <= np.sort(distance)[half - 1] * (1 + 1e-9)])
    distance *= chdtri(q, 0.5) / np.median(distance)
    cut = chdtri(q, 0.05)
    shrinkage = chdtr(q + 2, cut) / 0.95  # of a normal's covariance, when it is cut there
    for _ in range(3):
        core = z[distance <= cut]
        distance = _distances(z, core) * shrinkage
    distance = _distances(standardised(design), core) * shrinkage
    return np.maximum(taper(distance, chdtri(q, 0.025), chdtri(q, 0.001)), _LEAST)


def _distances(z: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Squared Mahalanobis distances from the mean and covariance of the ``core`` rows."""
    gap = z - core.mean(axis=0)
    spread = np.atleast_2d(np.cov(core.T)) + 1e-6 * np.eye(z.shape[1])
    return np.einsum("ij,ij->i", gap @ np.linalg.inv(spread), gap)


def _masked_copies(X: np.ndarray) -> np.ndarray:
    """Columns that equal another wherever they are not zero: a covariate within one level.

    Which of them exist depends on the reference level, and the weights must not.
    """
    tolerance = 1e-9 * np.abs(X).max(axis=0)
    present = np.abs(X) > tolerance
    copies = np.zeros(X.shape[1], dtype=bool)
    for j in np.flatnonzero(~present.all(axis=0)):
        rows = X[present[:, j]]
        same = (np.abs(rows - rows[:, [j]]) <= tolerance[j]).all(axis=0)
        copies[j] = same.sum() > 1
    return copies
