"""The sensitivity K and the variability J of a total score, under the model or from the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine import linalg
from srlib.engine.assembled import Assembled
from srlib.engine.objective import CHUNK, Objective
from srlib.models.interpolation import at_each
from srlib.models.model import Values
from srlib.scores.terms import GAMMA

OUTERMOST = 1e-15  # a weight that only the far tails of a rule have

Summarise = Callable[[list[np.ndarray], np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Sandwich:
    """K and J of the total score, (batch, k, k), and what follows from them."""

    K: np.ndarray
    J: np.ndarray

    @cached_property
    def A(self) -> np.ndarray:
        """The inverse of K."""
        return linalg.inverse(self.K)

    @cached_property
    def V(self) -> np.ndarray:
        """The estimator's variance."""
        return self.A @ self.J @ self.A

    @cached_property
    def G(self) -> np.ndarray:
        """The Godambe information."""
        return self.K @ linalg.solve_positive(self.J, self.K)

    @property
    def is_regular(self) -> bool:
        """Whether every K and J is positive definite."""
        return all(
            np.isfinite(linalg.solve_positive(m, m[..., :1])).all() for m in (self.K, self.J)
        )

    @cached_property
    def weight(self) -> np.ndarray:
        """k / tr(K⁻¹J), the multiplier that puts the score on the log likelihood's scale."""
        return self.K.shape[-1] / np.einsum("bij,bji->b", self.A, self.J)


def _tensor(derivatives: Derivatives, variables: int, order: int, shape: tuple) -> np.ndarray:
    """Lay out all derivatives of one order as (batch, variables**order, nodes)."""
    tensor = np.empty((shape[0], variables**order, shape[1]))
    for position, index in enumerate(np.ndindex((variables,) * order)):
        tensor[:, position] = derivatives[tuple(sorted(index))]
    return tensor


@np.errstate(all="ignore")
def expect(
    objective: Objective,
    theta: np.ndarray,
    order: int,
    summarise: Summarise,
    memory: dict | None = None,
    *,
    fine: bool = False,
) -> list[np.ndarray]:
    """Take expectations of one row's derivatives under the model.

    ``summarise`` gets the derivatives of orders 1 to ``order`` in the m `variables`, each
    (batch, m**order, nodes), and the weights (batch, 1, nodes). Its results come back with leading
    axes (batch, n), or (batch, 1) when all rows share them. They must be smooth in the parameters,
    because a long regression's are interpolated. A product of four derivatives needs ``fine``.
    """
    values, m = objective.centred_values(theta), len(objective.variables)

    def summaries(at: Values) -> list[np.ndarray]:
        nodes, weights, _ = objective.loss.rule(at, fine=fine)
        derivatives = objective.loss.derivatives(nodes, at, objective.variables, order)
        size = (len(at[GAMMA.name]), weights.shape[-1])
        tensors = [_tensor(derivatives, m, j, size) for j in range(1, order + 1)]
        if order > 1 and objective.loss.cornered:
            # No rule can follow a second derivative at a corner, but -g s has the same mean.
            model, names = objective.model, objective.variables
            slopes = objective.loss.evaluators[0](model.log_density, [nodes], at, names, 1)
            products = tensors[0][:, :, None] * _tensor(slopes, m, 1, size)[:, None]
            tensors[1] = -(products + products.swapaxes(1, 2)).reshape(tensors[1].shape) / 2
        return summarise(tensors, weights[:, None, :])

    width = 4 if objective.model.dim and not objective.loss.isotropic(values) else 128
    results = at_each(summaries, values, objective.model, width=width, memory=memory)
    return [np.broadcast_to(r, (len(theta), *r.shape[1:])) for r in results]


def _second_moments(
    tensors: list[np.ndarray], weights: np.ndarray, *, may_diverge: bool
) -> list[np.ndarray]:
    gradient, hessian = tensors
    weighted = gradient * weights
    J = weighted @ gradient.swapaxes(1, 2)
    if may_diverge:  # a variance that comes from the last nodes of a rule is really infinite
        far = weights < OUTERMOST
        far[..., [0, 1, -2, -1]] = True
        outermost = np.einsum("bjm,bjm->bj", weighted * far, gradient)
        J[(outermost > 0.01 * np.einsum("bjj->bj", J)).any(axis=1)] = np.nan
    return [(hessian @ weights.swapaxes(1, 2)).reshape(J.shape), J]


def _sum_over_rows(objective: Objective, theta: np.ndarray, local: np.ndarray) -> np.ndarray:
    """Turn each row's matrix in the model's own parameters into the total, (batch, k, k)."""
    matrix = np.zeros((len(local), len(objective.names), len(objective.names)))
    objective.jacobian(theta).add_matrix(
        matrix, {(a, b): local[..., a, b] for a, b in np.ndindex(local.shape[2:])}
    )
    return matrix


@np.errstate(all="ignore")
def expected(objective: Objective, theta: np.ndarray) -> Sandwich:
    """K and J as expectations under the model at ``theta``."""
    if isinstance(objective, Assembled):
        return Sandwich(*objective.expected(theta))
    model = objective.model
    summarise = partial(
        _second_moments,
        may_diverge=not (model.quadrature or model.support.discrete or model.support.period),
    )
    # A prior of the coefficients asks again and again, with the other parameters held.
    shared = theta[:, objective.q :]
    steady = len(theta) > 1 and objective.size == 1 and (shared == shared[:1]).all()
    memory = (
        objective.loss.panels["K and J", objective.variables] if steady and objective.q else None
    )
    K, J = expect(objective, theta, 2, summarise, memory)
    return Sandwich(_weighted_sum(objective, theta, K, 1), _weighted_sum(objective, theta, J, 2))


def _weighted_sum(
    objective: Objective, theta: np.ndarray, local: np.ndarray, power: int
) -> np.ndarray:
    small = objective.n < CHUNK and objective.n * theta.shape[1] ** 2 < 2**22
    if objective.weights is None or local.shape[1] > 1 or small:
        return _sum_over_rows(objective, theta, objective.weighted(local, power))
    # Rows that are alike sum at no cost, so only the few with less than full weight are visited.
    light = objective.reduced
    change = _sum_over_rows(light, theta, light.weighted(local, power) - local)
    return _sum_over_rows(objective, theta, local) + change
