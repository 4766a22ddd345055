"""How much each row counts in an estimating equation, against its part in the likelihood's."""

from __future__ import annotations

import numpy as np

from srlib.engine import linalg, moments
from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective
from srlib.scores.bregman import LogScore


@np.errstate(all="ignore")
def row_weights(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """One sample's weights (n,), from 0 to 1. A deleted row has none."""
    if isinstance(objective, Assembled):
        return objective.weighted(objective.row_weights(theta))[0]
    if all(term.log_weight is not None for term in objective.loss.terms):
        parts = [part.loss.weights(part.x, part.values(theta)) for _, part in objective.chunks(1)]
        return objective.weighted(np.hstack(parts))[0]
    # The height of the density does not decide them, so the two influences are compared.
    ratio = _influence(objective, theta) / _influence(objective.scored_by(LogScore()), theta)
    return np.clip(np.nan_to_num(ratio), 0, 1)[0]


def _influence(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The size (1, n) of each row's gradient, in its own standard deviations under the model."""

    def precision(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        return [linalg.inverse((tensors[0] * weights) @ tensors[0].mT)]

    (inverse,) = moments.expect(objective, theta, 1, precision)
    _, *parts = objective.row_derivatives(theta, 1).values()
    gradient = np.stack(np.broadcast_arrays(*parts, np.empty((1, objective.n)))[:-1], axis=-1)
    return np.sqrt(np.einsum("...a,...ab,...b->...", gradient, inverse, gradient))
