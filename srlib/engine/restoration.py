"""The degrees of freedom that a regression's coefficients take from its scale."""

from __future__ import annotations

import numpy as np

from srlib.engine import linalg, moments
from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned, typical_rows


@np.errstate(all="ignore")
def restored(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """Undo the bias that fitting p coefficients leaves in a regression's other parameters.

    Its first-order term is proportional to the rows' mean leverage h = p / n, which is replaced by
    -log(1 - h). For least squares, that turns the divisor n of the variance into n - p. A scale
    with a predictor of its own takes the leverage of the rows that decide each of its values.
    """
    if not (objective.p and objective.nuisance) or isinstance(objective, Assembled):
        return theta
    chart, several = objective.chart, len(objective.predictors) > 1
    point, rows = (
        chart.to_line(theta),
        thinned(objective, 600) if several else typical_rows(objective),
    )
    slope, size, information = moments.expect(rows, theta, 3, _bias_and_information)
    if objective.loss.may_vanish or objective.loss.cornered:
        # Near a moving end or a corner the term can diverge, so a normal model's bounds it.
        slope = slope * np.minimum(np.sqrt(0.5) / size, 1)[..., None]
    step, lost = np.zeros(theta.shape), -np.log1p(-lost_share(objective))[:, None]
    step[:, objective.q :] = lost * slope.mean(axis=1)[:, len(objective.predictors) - 1 :]
    if several:
        main, *blocks = rows.jacobian(theta).blocks[: len(objective.predictors)]
        counted = rows.weighted(np.ones((1, rows.n)))
        leverage = main.leverages(counted * information) * rows.n / objective.n
        for a, block in enumerate(blocks):
            hat = linalg.inverse(block.gram(counted))
            smooth = block.times(block.sum(leverage)[:, None] @ hat)[:, 0]
            by_row = -np.log1p(-np.minimum(smooth, 0.75)) * slope[..., a]
            step[:, objective.slices[a + 1]] = (block.sum(counted * by_row)[:, None] @ hat)[:, 0]
    step = np.nan_to_num(step / chart.slope(point))
    # A variance's logarithm moves by ``lost``. A parameter that would move further is only a part
    # of one, as an excess variance near zero is, and so it takes its step on its own scale.
    part = chart.bounded & (np.abs(step) > lost)
    step = np.where(part, np.sign(step) * np.log1p(np.abs(step) * np.expm1(lost) / lost), step)
    moved = chart.from_line(point + step)
    return np.where(objective.owners == 0, theta, moved)


def lost_share(objective: Objective) -> np.ndarray:
    """The share (batch,) of the rows' degrees of freedom that the coefficients take."""
    return np.minimum(objective.p / objective.count, 1 - 1 / objective.n)


def _bias_and_information(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    """For one row: minus the others' bias for a unit of leverage, its length, and a curvature."""
    gradient, hessian, third = tensors
    size, m, _ = gradient.shape
    K = (hessian @ weights.mT).reshape(size, m, m)
    pull = gradient[:, :1] / K[:, :1, :1]  # minus a row's move of its own predictor
    spread = (pull**2 * weights).sum(axis=2, keepdims=True)
    drift = ((third[:, :m] * spread / 2 - hessian[:, :m] * pull) * weights).sum(axis=2)
    J, drift = (gradient * weights) @ gradient.mT, drift[..., None]
    length = np.sqrt(drift.mT @ linalg.solve_positive(J, drift))
    return [linalg.solve_positive(K, drift)[:, 1:, 0], length[:, 0, 0], K[:, 0, 0]]
