"""A high-breakdown centre and scatter: the minimum covariance determinant, reweighted.

The search sets out from fixed shapes, as in Hubert, Rousseeuw and Verdonck (2012), so it does not
depend on the order of the rows or on the units of the columns.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtr, chdtri

from srlib.engine import linalg

_STEPS = 12
_KEPT = 0.99  # the chi-square quantile within which rows are readmitted


def mean_and_scatter(x: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the ``kept`` (batch, n) rows of ``x`` (batch, n, d)."""
    shares = (kept / kept.sum(axis=1, keepdims=True))[..., None]
    mean = (shares * x).sum(axis=1)
    gaps = np.where(shares > 0, x - mean[:, None], 0.0)
    return mean, (shares * gaps).mT @ gaps


def squared_distances(x: np.ndarray, mean: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Mahalanobis's, (batch, n); NaN where the scatter is singular."""
    gaps = x - mean[:, None]
    return np.einsum("bij,bij->bi", gaps @ linalg.inverse(scatter), gaps)


def _standardised(x: np.ndarray) -> np.ndarray:
    gaps = x - np.median(x, axis=1, keepdims=True)
    spread = np.median(np.abs(gaps), axis=1, keepdims=True)
    return gaps / np.where(spread > 0, spread, np.abs(gaps).mean(axis=1, keepdims=True)) / 1.4826


def _first_distances(x: np.ndarray) -> np.ndarray:
    """Distances (shapes, batch, n) along the axes of several bounded transforms of the rows."""
    z = np.clip(np.nan_to_num(_standardised(x)), -1e6, 1e6)
    length = np.linalg.norm(z, axis=2, keepdims=True)
    inner = z * (length <= np.median(length, axis=1, keepdims=True))
    distances = [length[..., 0]]
    for each in (np.tanh(z), z / (length + 1e-12), inner, z):
        axes = np.linalg.eigh(each.mT @ each)[1]
        distances.append(np.square(_standardised(z @ axes)).sum(axis=2))
    return np.nan_to_num(np.array(distances))


def _nearest(distances: np.ndarray, count: int) -> np.ndarray:
    return ~(distances > np.partition(distances, count - 1, axis=1)[:, count - 1, None])


@np.errstate(all="ignore")
def robust_scatter(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre (batch, d) and scatter of ``x`` (batch, n, d), consistent for normal rows."""
    size, n, d = x.shape
    half, distances = min((n + d + 1) // 2, n), _first_distances(x)
    each, kept = np.tile(x, (len(distances), 1, 1)), _nearest(distances.reshape(-1, n), half)
    for _ in range(_STEPS):  # none of these steps raises the determinant
        mean, scatter = mean_and_scatter(each, kept)
        distances = squared_distances(each, mean, scatter)
        before, kept = kept, _nearest(distances, half)
        if (before == kept).all():
            break
    volume = np.nan_to_num(linalg.log_determinant(scatter), nan=np.inf)
    volume[np.isnan(distances[:, 0])] = np.inf
    distances = distances[volume.reshape(-1, size).argmin(axis=0) * size + np.arange(size)]
    # The tightest half of a small sample is too tight, so rows come back in over several passes.
    for _ in range(3):
        distances *= chdtri(d, 0.5) / np.median(distances, axis=1, keepdims=True)
        mean, scatter = mean_and_scatter(x, ~(distances > chdtri(d, 1 - _KEPT)))
        distances = squared_distances(x, mean, scatter)
    return mean, scatter * _KEPT / chdtr(d + 2, chdtri(d, 1 - _KEPT))
