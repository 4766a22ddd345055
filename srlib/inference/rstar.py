"""The modified likelihood root r* for any model, in the approximation of Skovgaard (1996)."""

from __future__ import annotations

import numpy as np

from srlib.engine.linalg import equilibrate, log_determinant
from srlib.engine.objective import Objective
from srlib.inference.pivots import moderate
from srlib.inference.profile import Null, pick
from srlib.models.interpolation import flatten

_NEAR = 0.005  # standard errors; closer than this, rounding spoils log(u / r) / r
_WIDEST = 128  # nulls whose quadrature nodes fit in the cache together


def rstar(null: Null) -> np.ndarray:
    """r* = r + log(u / r) / r."""
    fits, correction = null.fits, _correction(null)
    errors = pick(fits.errors, null.which)
    if (near := np.flatnonzero(np.abs(null.gap) < _NEAR * errors)).size:
        part, reach = null.take(near), _NEAR * errors[near]
        centre = part.value + part.gap
        below, above = (
            _correction(Null(part.fits, part.which, centre + s * reach)) for s in (-1, 1)
        )
        correction[near] = (below + above + (below - above) * (part.gap / reach)[:, 0]) / 2
    return moderate(null, np.where(fits.regular, null.root + correction, np.nan))


def _correction(null: Null) -> np.ndarray:
    fits, objective, interest = null.fits, null.fits.objective, null.rows[:, 0]
    k, estimate = len(objective.names), null.each(fits.theta)
    S, q = np.zeros((len(null), k, k)), np.zeros((len(null), k))
    for batch, part in objective.chunks(len(null), widest=_WIDEST):
        _add_covariances(part, estimate[batch], null.theta[batch], S[batch], q[batch])
    S, scale = equilibrate(S)
    # Cramer's rule turns each determinant in Skovgaard's u into one of a bordered matrix.
    top = -_bordered(S, q / scale, interest / scale)
    observed, own = equilibrate(objective.totals(null.theta).hessian)
    log_nuisance = np.log(-_bordered(observed, interest / own, interest / own))
    log_rest = log_determinant(objective.totals(fits.theta).hessian) / 2 - log_determinant(
        fits.sandwich.K
    )
    log_rest = log_rest + np.log(scale**2 / own).sum(axis=1) - log_nuisance / 2
    return (np.log(top / null.root) + log_rest) / null.root


def _bordered(matrix: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    """The determinant of [[matrix, column], [row, 0]]: -det(matrix) row matrix⁻¹ column."""
    top = np.concatenate([matrix, column[:, :, None]], axis=2)
    bottom = np.c_[row, np.zeros(len(row))][:, None]
    return np.linalg.det(np.concatenate([top, bottom], axis=1))


def _add_covariances(
    objective: Objective,
    estimate: np.ndarray,
    constrained: np.ndarray,
    S: np.ndarray,
    q: np.ndarray,
) -> None:
    """Add Cov(U(θ̂), U(θ̃)) to S and Cov(U(θ̂), l(θ̂) - l(θ̃)) to q, both under θ̂."""
    model, m = objective.model, len(objective.variables)
    here, there = objective.centred_values(estimate), objective.values(constrained)
    if model.location:
        there[model.location] = there[model.location] - objective.values(estimate)[model.location]
    here, shape = flatten(here)
    nodes, weights, _ = objective.loss.rule(here)
    nodes = np.broadcast_to(nodes, (int(np.prod(shape)), *nodes.shape[1:]))
    nodes = nodes.reshape(*shape, *nodes.shape[1:])
    weights = np.broadcast_to(weights, (int(np.prod(shape)), weights.shape[1])).reshape(*shape, -1)
    first = objective.loss.derivatives(
        nodes, {name: v.reshape(*shape, 1) for name, v in here.items()}, objective.variables, 1
    )
    second = objective.loss.derivatives(
        nodes, {name: v[..., None] for name, v in there.items()}, objective.variables, 1
    )
    partners = [second[b,] for b in range(m)] + [first[()] - second[()]]
    products = [
        np.einsum("...j,...j->...", *np.broadcast_arrays(weights * first[a,], partner))
        for a in range(m)
        for partner in partners
    ]
    local = np.stack(np.broadcast_arrays(*products), axis=-1)
    local, jacobian = local.reshape(*local.shape[:2], m, m + 1), objective.jacobian(estimate)
    S += jacobian.summed(local[..., :m])
    q += jacobian.summed(local[..., m])
