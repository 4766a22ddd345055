"""Linear algebra on stacks of small symmetric matrices whose rows have very different units."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dposv

_SINGULAR = 1e-13


@np.errstate(all="ignore")
def equilibrate(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale to a diagonal of plus or minus one; return the result and the scales."""
    scale = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    scale = np.where(scale > 0, scale, 1.0)
    return matrix / (scale[..., :, None] * scale[..., None, :]), scale


@np.errstate(all="ignore")
def solve_positive(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve (batch, k, k) systems for (batch, k, m); give NaN where not positive definite.

    NumPy would refuse the whole stack for one bad matrix, and many tiny ones are quicker to
    eliminate all at once.
    """
    size, k, _ = matrix.shape
    if k and (size < k or k > 10):
        return _solve_by_lapack(matrix, right)
    work = np.concatenate([matrix, right], axis=2).transpose(1, 2, 0).copy()
    floor = _SINGULAR * np.abs(np.diagonal(matrix, axis1=1, axis2=2).T)
    for j in range(k):
        pivot = np.where(work[j, j] > floor[j], work[j, j], np.nan)
        row = work[j, j + 1 :] / pivot
        work[:, j + 1 :] -= work[:, j, None] * row
        work[j, j + 1 :] = row
    return work[:, k:].transpose(2, 0, 1)


def _solve_by_lapack(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    result = np.full(right.shape, np.nan)
    for system, (unit, scale) in enumerate(zip(*equilibrate(matrix), strict=True)):
        root, solution, info = dposv(unit, right[system] / scale[:, None])
        if info == 0 and root.diagonal().min() ** 2 > _SINGULAR:
            result[system] = solution / scale[:, None]
    return result


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert (batch, k, k) matrices; give NaN where not positive definite."""
    return solve_positive(matrix, np.broadcast_to(np.eye(matrix.shape[-1]), matrix.shape))


@np.errstate(all="ignore")
def log_determinant(matrix: np.ndarray) -> np.ndarray:
    """The log determinant; NaN where the determinant is not positive."""
    unit, scale = equilibrate(matrix)
    sign, value = np.linalg.slogdet(unit)
    return np.where(sign > 0, value + 2 * np.log(scale).sum(axis=-1), np.nan)


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """The symmetric power of positive definite matrices."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values[..., None, :] ** exponent) @ np.swapaxes(vectors, -1, -2)


def matrix_root(K: np.ndarray, G: np.ndarray, root: str = "principal") -> np.ndarray:
    """A matrix C with C'KC = G. Only the principal one survives linear changes of parameter."""
    if root == "symmetric":
        return power(K, -0.5) @ power(G, 0.5)
    upper = np.linalg.cholesky(K).mT
    undo = np.linalg.inv(upper)
    if root == "cholesky":
        return undo @ np.linalg.cholesky(G).mT
    return undo @ power(undo.mT @ G @ undo, 0.5) @ upper


def joint_axes(matrix: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values d and columns E with E'(metric)E = I and E'(matrix)E = diag(d); NaN if none exist."""
    usable = np.isfinite(matrix + inverse(metric)).all(axis=(1, 2), keepdims=True)
    matrix, metric = (np.where(usable, m, np.eye(m.shape[-1])) for m in (matrix, metric))
    unit, scale = equilibrate(metric)
    whiten = power(unit, -0.5) / scale[..., None]
    values, vectors = np.linalg.eigh(whiten.mT @ matrix @ whiten)
    return np.where(usable[..., 0], values, np.nan), np.where(usable, whiten @ vectors, np.nan)


def at_least(matrix: np.ndarray, metric: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Raise ``matrix`` to ``share`` (batch, 1) of ``metric`` in the directions where it is less."""
    values, axes = joint_axes(matrix, metric)
    dual = metric @ axes
    return matrix + (dual * np.maximum(share - values, 0)[:, None]) @ dual.mT


def transformed(tensor: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Sum every index of ``tensor`` against the first index of ``matrix``."""
    for _ in range(tensor.ndim):
        tensor = np.tensordot(tensor, matrix, (0, 0))
    return tensor
