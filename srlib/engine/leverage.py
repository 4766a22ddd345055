"""The empirical sandwich for dependent rows, and its correction for leverage.

A fit follows each unit (a row, or a group of rows) part of the way, so that unit's gradient
understates its noise. The correction undoes this as HC2 and CR2 do for least squares, in the
regression weighted by each row's curvature, and its degrees of freedom are Satterthwaite's (Bell
and McCaffrey 2002). A parameter that all rows share is treated as a mean.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.engine import moments
from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective

_FOLLOWED = 1 - 1e-6  # at this leverage nothing is left of a unit's residual
_NEGLIGIBLE = 1e-3  # a group with less leverage than this is left as it is
_INFLUENTIAL = 5000  # rows that are corrected; the leverage of any other is about p / this at most
_MAX_WORK = 2e9  # beyond it, the degrees of freedom ignore the correlation between residuals


class _Adjusted(NamedTuple):
    """Units' gradients (batch, units, p), and what the design says of their sum of squares."""

    gradients: np.ndarray
    unseen: np.ndarray  # (batch, p, p), the projection on directions that one unit decides alone
    variance: np.ndarray  # (batch, p), half the variance of each contrast's estimated variance


def group_sums(rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Sum (batch, n, k) within groups, which are numbered from zero."""
    if groups is None:
        return rows
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    return np.add.reduceat(rows[:, order], np.cumsum(sizes) - sizes, axis=1)


@np.errstate(all="ignore")
def clustered(
    objective: Objective, theta: np.ndarray, groups: np.ndarray | None
) -> moments.Sandwich:
    """The observed Hessian, and the sum of the units' squared gradients: HC0 or CR0."""
    return moments.Sandwich(objective.totals(theta).hessian, variability(objective, theta, groups))


@np.errstate(all="ignore")
def variability(objective: Objective, theta: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The sum of the units' squared gradients, (batch, k, k)."""
    if groups is not None or isinstance(objective, Assembled):
        sums = group_sums(objective.row_gradients(theta), groups)
        return sums.mT @ sums
    J = np.zeros((*theta.shape, theta.shape[1]))
    for batch, part in objective.chunks(len(theta)):
        rows = part.row_derivatives(theta[batch], 1)
        part.jacobian(theta[batch]).add_squares(J[batch], rows)
    return J


class Corrected(NamedTuple):
    """The corrected sandwich, and the degrees of freedom (batch, k) of the user's parameters.

    For each predictor, ``designs`` holds its most influential rows, weighted and in an orthonormal
    basis, and that basis.
    """

    sandwich: moments.Sandwich
    df: np.ndarray
    designs: dict[int, tuple[np.ndarray, np.ndarray]]

    def noise(self, contrasts: np.ndarray, predictor: int = 0) -> np.ndarray:
        """One over the degrees of freedom of contrasts (batch or 1, p, m) of its coefficients."""
        Z, basis = self.designs[predictor]
        return _row_noise(Z, _unit(basis.mT @ contrasts))


@np.errstate(all="ignore")
def corrected(objective: Objective, theta: np.ndarray, groups: np.ndarray | None) -> Corrected:
    """Correct the sandwich at each row of ``theta``."""
    size, k = theta.shape
    K, plain, curvature, squares = _in_one_pass(objective, theta)
    weights, dispersion = _working_weights(objective, curvature, squares)
    rows: slice | np.ndarray = slice(None)
    most = max(_INFLUENTIAL, 20 * k)
    if groups is None and objective.n > most:
        main = objective.main
        pull = weights.max(axis=0) * main.covariates.leverage if main else squares[0]
        rows = np.argpartition(pull, -most)[-most:]
    part = objective if isinstance(rows, slice) else objective.rows(rows)
    sums = group_sums(part.row_gradients(theta), groups)
    # The rows that are left out of ``part`` stay as they are.
    J = plain - sums.mT @ sums if part.n < objective.n else np.zeros((size, k, k))
    df, designs, counted = np.empty((size, k)), {}, objective.weighted(np.ones((1, objective.n)))
    blocks = zip(objective.jacobian(theta).blocks, part.jacobian(theta).blocks, strict=True)
    for a, (place, (whole, some)) in enumerate(zip(objective.slices, blocks, strict=True)):
        if place.start == place.stop:
            continue
        first = a == 0 and bool(objective.main)
        own = weights if first else counted
        basis = whole.orthonormal(own)
        Z, undo = np.sqrt(own[:, rows, None]) * some.matrix @ basis, np.linalg.inv(basis)
        contrasts = _unit(basis.mT @ objective.basis[place, place].T)
        if groups is None:
            result = _adjust_rows(Z, sums[..., place] @ basis, contrasts)
        else:
            result = _adjust_groups(Z, sums[..., place] @ basis, contrasts, groups)
        sums[..., place], df[:, place] = result.gradients @ undo, 1 / result.variance
        designs[a] = Z, basis
        if first:  # where a unit leaves no residual, the others' dispersion stands in for its own
            J[:, place, place] += dispersion[:, None, None] * undo.mT @ result.unseen @ undo
    units = objective.n if groups is None else sums.shape[1]
    spare = np.maximum(np.minimum(units - 1, objective.count - objective.p), 1)
    sandwich = moments.Sandwich(K, J + sums.mT @ sums)
    return Corrected(sandwich, np.clip(df, 1, spare[:, None]), designs)


def _unit(contrasts: np.ndarray) -> np.ndarray:
    return contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)


def _in_one_pass(objective: Objective, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    """K and the plain J; and each row's curvature and squared gradient in its first variable."""
    if isinstance(objective, Assembled):  # rows of one group share their terms, and count alike
        K, J = objective.totals(theta).hessian, variability(objective, theta, None)
        counted = objective.weighted(np.ones((len(theta), objective.n)))
        curvature, squares = (
            counted * each[:, :1, 0] / objective.count[:, None] for each in (K, J)
        )
        return K, J, curvature, squares
    K, J = np.zeros((2, *theta.shape, theta.shape[1]))
    curvature, squares = np.empty((2, len(theta), objective.n))
    for strip in objective.strips(len(theta)):
        part = objective.rows(strip)
        rows = part.row_derivatives(theta, 2)
        jacobian = part.jacobian(theta)
        jacobian.add_matrix(K, rows)
        part.add_curvature(K, theta, rows[0,])
        jacobian.add_squares(J, rows)
        curvature[:, strip], squares[:, strip] = rows[0, 0], rows[0,] ** 2
    return K, J, curvature, squares


def _working_weights(
    objective: Objective, curvature: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in the regression that defines its leverage; and the pooled dispersion."""
    dispersion = squares.sum(axis=1) / curvature.sum(axis=1)
    # A redescending score has no curvature at the rows that pull hardest, yet they do count.
    redescends = objective.loss.bounded | (curvature < 0).any(axis=1, keepdims=True)
    weights = np.maximum(curvature, squares * (redescends / (4 * dispersion[:, None])))
    floor = 1e-9 * weights.mean(axis=1, keepdims=True)
    if objective.design:  # a row of no weight may be far longer than the rest
        floor = floor / np.maximum(objective.design.leverage, 1)
    weights = np.where(np.isfinite(floor) & (floor > 0), np.maximum(weights, floor), 1.0)
    return weights, dispersion * objective.count / np.maximum(objective.count - objective.p, 1)


def _leverages(Z: np.ndarray) -> np.ndarray:
    """The diagonal (batch, n, 1) of the hat matrix of orthonormal columns."""
    return np.einsum("bij,bij->bi", Z, Z)[..., None]


def _gain(leverage: np.ndarray) -> np.ndarray:
    return np.where(leverage < _FOLLOWED, (1 - leverage) ** -0.5, 0.0)


def _adjust_rows(Z: np.ndarray, gradients: np.ndarray, contrasts: np.ndarray) -> _Adjusted:
    leverage = _leverages(Z)
    gain = _gain(leverage)
    alone = Z[:, (gain == 0).any(axis=(0, 2))] * (gain == 0)[:, (gain == 0).any(axis=(0, 2))]
    return _Adjusted(gradients * gain, alone.mT @ alone, _row_noise(Z, contrasts))


def _row_noise(Z: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Half the variance of the estimated variance of each unit contrast, (batch, m)."""
    gain, count = _gain(_leverages(Z)), contrasts.shape[-1]
    size, n, p = Z.shape
    width, parts = max(2**20 // (size * n), 1), []
    if 4 * p * p < min(n, count):
        return _quartic_noise(Z, gain, contrasts)
    # Two rows' residuals are correlated by their entry in the hat matrix.
    paired = n * min(n, p * p) * max(count, p) < _MAX_WORK
    if paired and n < p * p:
        hat = np.square(Z @ Z.mT) * (1 - np.eye(n))
    for left in range(0, count, width):
        shares = np.square(Z @ contrasts[..., left : left + width])
        noise = np.square(shares * (gain > 0)).sum(axis=1)
        shares = shares * gain**2
        if paired and n < p * p:
            noise += np.einsum("bim,bim->bm", shares, hat @ shares)
        elif paired:
            products = _outer_rows(Z)
            own = np.square(shares * _leverages(Z)).sum(axis=1)
            noise += np.maximum(np.square(products.mT @ shares).sum(axis=1) - own, 0)
        parts.append(noise)
    return np.concatenate(parts, axis=1)


def _quartic_noise(Z: np.ndarray, gain: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """`_row_noise` for many contrasts c: a quadratic form in c ⊗ c, summed over the rows once."""
    size, _, p = Z.shape
    rows, leverage = _outer_rows(Z), _leverages(Z)
    pairs = rows.mT @ (gain**2 * rows)
    form = rows.mT @ (((gain > 0) - (gain**2 * leverage) ** 2) * rows) + pairs @ pairs
    blocks = np.array_split(contrasts.mT, 1 + size * contrasts.shape[-1] * p * p // 2**20, axis=1)
    return np.concatenate([(cc @ form * cc).sum(axis=2) for cc in map(_outer_rows, blocks)], axis=1)


def _outer_rows(Z: np.ndarray) -> np.ndarray:
    """Each row's outer product with itself, flattened."""
    return (Z[..., None] * Z[..., None, :]).reshape(*Z.shape[:2], Z.shape[2] ** 2)


def _adjust_groups(
    Z: np.ndarray, gradients: np.ndarray, contrasts: np.ndarray, groups: np.ndarray
) -> _Adjusted:
    size, _, p = Z.shape
    shares = group_sums((Z @ contrasts) ** 2, groups)
    leverage = group_sums(_leverages(Z), groups)
    heavy = np.flatnonzero((leverage > _NEGLIGIBLE).any(axis=(0, 2)))
    order, ends = np.argsort(groups, kind="stable"), np.r_[0, np.cumsum(np.bincount(groups))]
    unseen, overlaps = np.zeros((size, p, p)), []
    for g in heavy:
        _, singular, axes = np.linalg.svd(Z[:, order[ends[g] : ends[g + 1]]], full_matrices=False)
        own = singular[..., None] ** 2
        gain, reach = _gain(own), axes @ contrasts
        gradients[:, g] += (axes.mT @ ((gain - 1) * (axes @ gradients[:, g, :, None])))[..., 0]
        unseen += axes.mT @ ((gain == 0) * axes)
        shares[:, g] = ((gain > 0) * own * reach**2).sum(axis=1)
        if len(heavy) * p**3 < _MAX_WORK:
            overlaps.append(axes.mT @ (own * gain * reach))
    variance = np.square(shares).sum(axis=1)
    for j in range(p if overlaps else 0):
        variance[:, j] += _between(np.stack([each[..., j] for each in overlaps], axis=1))
    return _Adjusted(gradients, unseen, variance)


def _between(vectors: np.ndarray) -> np.ndarray:
    """The sum of squared inner products between different units' vectors, (batch, units, p)."""
    own = np.einsum("bij,bij->bi", vectors, vectors)
    return np.maximum(np.square(vectors.mT @ vectors).sum(axis=(1, 2)) - (own**2).sum(axis=1), 0)
