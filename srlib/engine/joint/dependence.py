"""What differs between clusters, a series and a field: how to guess, simulate and cut them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import sympy as sp
from scipy.linalg import LinAlgError, cholesky

from srlib.derivatives import compile_derivatives
from srlib.engine.joint.tuples import Tuples
from srlib.engine.leverage import group_sums
from srlib.models.dependent import Dependent
from srlib.models.model import Values

_MEMORIES = 100  # in a stretch of a series; its ends then lose about 1% of its variance


def guessed(model: Dependent, z: np.ndarray, pairs: np.ndarray, tuples: Sequence[Tuples]) -> Values:
    """Parameters for the correlation of ``pairs`` of standardised residuals ``z`` (batch, n).

    It compares the spread of their sums and differences (Gnanadesikan and Kettenring 1972).
    """
    first, second = z[:, pairs[0]], z[:, pairs[1]]
    plus, minus = (np.median(np.square(first + sign * second), axis=1) for sign in (1, -1))
    near = np.clip(np.nan_to_num((plus - minus) / (plus + minus)), -0.9, 0.9999)
    if model.structure != "field":
        return {"rho": near}
    distance = np.mean(np.concatenate([np.ravel(each.distance) for each in tuples[:1]]))
    decay = -np.log(np.clip(near, 0.2, 0.9)) * 0.75
    return {"range": distance / decay, "nugget": 1 - np.clip(near, 0.2, 0.9) ** 0.25}


def correlation(model: Dependent, distance: np.ndarray, at: Values) -> np.ndarray:
    """The correlation of two rows that are ``distance`` apart."""
    shape, h = {name: model.symbols[name] for name in list(model.params)[2:]}, sp.Symbol("h")
    kernel = compile_derivatives(model.correlation(h, **shape), (h, *shape.values()), (h,))
    return kernel(distance, *(at[name] for name in shape))[()] + 0 * distance


def correlated(model: Dependent, places: np.ndarray, z: np.ndarray, at: Values) -> np.ndarray:
    """Turn independent standard normal rows ``z`` (repeats, n) into the model's."""
    if model.structure == "clusters":
        sizes, rho = np.bincount(places)[places], at["rho"]
        means = group_sums(z[..., None], places)[:, places, 0] / sizes
        return np.sqrt(np.maximum(1 + (sizes - 1) * rho, 0)) * means + np.sqrt(1 - rho) * (
            z - means
        )
    order, result = np.lexsort(np.atleast_2d(places.T)), np.empty_like(z)
    ordered = _along_series if model.structure == "series" else _over_field
    result[:, order] = ordered(model, places[order], z[:, order], at)
    return result


def _along_series(model: Dependent, steps: np.ndarray, z: np.ndarray, at: Values) -> np.ndarray:
    """Each value is its predecessor times a correlation, plus noise: a bidiagonal system."""
    from scipy.linalg.lapack import dtbtrs

    carried = correlation(model, np.diff(steps).astype(float), at)
    noise = z * np.sqrt(np.r_[1, 1 - carried**2])
    return dtbtrs(np.stack([np.ones(len(steps)), np.r_[-carried, 0]]), noise.T, "L")[0].T


def _over_field(model: Dependent, sites: np.ndarray, z: np.ndarray, at: Values) -> np.ndarray:
    from scipy.spatial.distance import cdist

    matrix = correlation(model, cdist(sites, sites), at)
    np.fill_diagonal(matrix, 1 + 1e-10)
    try:
        return z @ cholesky(matrix, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return z * np.nan


def units(model: Dependent, places: np.ndarray, at: Values) -> np.ndarray:
    """Number the rows by their clusters, or by long stretches of a series. A field is one unit."""
    if model.structure != "series":
        return places if model.structure == "clusters" else np.zeros(len(places), dtype=int)
    count = max(int(len(places) * (1 - np.abs(at["rho"]).max()) / _MEMORIES), 1)
    return places.argsort().argsort() * count // len(places)
