"""The degrees of freedom that a regression's coefficients take from its scale."""

from __future__ import annotations

import numpy as np

from srlib.engine import linalg, moments
from srlib.engine.objective import Objective
from srlib.engine.ordering import typical_rows


@np.errstate(all="ignore")
def restored(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """Undo the bias that fitting p coefficients leaves in a regression's other parameters.

    Its first-order term is proportional to p / n, which is replaced by -log(1 - p / n). For least
    squares, that turns the divisor n of the variance into n - p.
    """
    if not (objective.p and objective.others):
        return theta

    def summarise(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        gradient, hessian, third = tensors
        size, m, _ = gradient.shape
        K = (hessian @ weights.mT).reshape(size, m, m)
        pull = gradient[:, :1] / K[:, :1, :1]  # minus a row's move of its own predictor
        spread = (pull**2 * weights).sum(axis=2, keepdims=True)
        drift = ((third[:, :m] * spread / 2 - hessian[:, :m] * pull) * weights).sum(axis=2)
        return [linalg.solve_positive(K, drift[..., None])[:, 1:, 0]]

    (slope,) = moments.expect(typical_rows(objective), theta, 3, summarise)
    chart, p = objective.chart, objective.p
    point, share = chart.to_line(theta), np.minimum(p / objective.count, 1 - 1 / objective.n)
    step = -np.log1p(-share)[:, None] * slope.mean(axis=1) / chart.slope(point)[:, p:]
    point[:, p:] += np.nan_to_num(step)
    return chart.from_line(point)
