"""High-breakdown coefficients where the linear predictor is not a location: log and logit links.

A row with enough information suggests its own predictor, and a high-breakdown fit to those
resists any kind of outlier. Small counts and binary responses suggest little, and cannot be far
out themselves. The harm comes from rows with outlying covariates, so a second fit sets those aside.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri

from srlib.engine import linalg
from srlib.engine.covariates import covariate_weights
from srlib.engine.objective import Objective
from srlib.models.model import Values
from srlib.scores.bregman import LogScore

_CUT = 3.0**2  # the deviance, in units of its dispersion, beyond which a row is set aside
_PULL = 0.3  # of a count: keeps a row at an end of the support from suggesting infinity
_RIDGE = 0.05  # keeps separated rows from doing the same


class Rows:
    """Each row's log score as a function of its predictor, the other parameters ``shared``."""

    def __init__(self, objective: Objective, shared: Values) -> None:
        normalised = objective.family.normalised or objective.loss.bounded
        self.objective = objective.scored_by(LogScore()) if normalised else objective
        self.shared = shared

    def at(self, eta: np.ndarray, order: int) -> list[np.ndarray]:
        """The loss and its derivatives up to ``order``, each (batch, n)."""
        objective = self.objective
        values = {**self.shared, objective.driven[0]: eta}
        parts = objective.loss.derivatives(objective.x, values, objective.driven, order)
        return [np.broadcast_to(part, objective.x.shape) for part in parts.values()]

    def suggested(self, centre: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
        """By bisection, the predictor that would suit each row alone."""
        pull = _PULL if self.objective.model.support.discrete else 1e-6 / unit
        position = np.zeros(self.objective.x.shape)
        for step in 2.0 ** -np.arange(-1, 17):
            slope = self.at(centre + unit * np.sinh(position), 1)[1] + pull * np.sign(position)
            position -= step * np.where(np.isnan(slope), np.sign(position), np.sign(slope))
        return centre + unit * np.sinh(position)


def refined(
    rows: Rows, suggested: np.ndarray, resistant: np.ndarray, flat: np.ndarray
) -> np.ndarray:
    """Choose between ``resistant`` and a fit to the rows with ordinary covariates."""
    design = rows.objective.design
    assert design
    inside = (covariate_weights(design, design) > 0.5) * np.ones_like(suggested)
    least, counts = rows.at(suggested, 0)[0], rows.objective.model.support.discrete

    def deviance(coefficients: np.ndarray) -> np.ndarray:
        excess = 2 * (rows.at(design.predictor(coefficients), 0)[0] - least)
        return np.where(np.isnan(excess), np.inf, np.maximum(excess, 0))

    def cut_for(*deviances: np.ndarray) -> np.ndarray:
        # Counts are discrete, so the median deviance may reach about 1.4 with no over-dispersion.
        typical = np.min([np.median(each, axis=1, keepdims=True) for each in deviances], axis=0)
        return _CUT * (np.maximum(typical / 0.7, 1) if counts else typical / chdtri(1, 0.5))

    # Huber's weights bound the pull of a wild count, which could otherwise drag the whole fit.
    central = _descend(rows, flat, flat, inside, steps=8, huber=True)
    if counts and rows.objective.x.max() <= 1:  # no binary response is an outlier in itself
        return central
    candidates = [central, resistant]
    for _ in range(2):
        deviances = [deviance(each) for each in candidates]
        cut = cut_for(*deviances)
        candidates = [
            _descend(rows, each, each, (fall < cut) * (inside if j == 0 else 1.0), steps=2)
            for j, (each, fall) in enumerate(zip(candidates, deviances, strict=True))
        ]
    deviances = [deviance(each) for each in candidates]
    first, second = (
        (np.minimum(each, cut_for(*deviances)) * inside).sum(axis=1) for each in deviances
    )
    # Rows with outlying covariates have no vote, and a near tie goes to the fit that ignored them.
    return np.where((second < 0.9 * first)[:, None], candidates[1], candidates[0])


def _descend(
    rows: Rows,
    coefficients: np.ndarray,
    anchor: np.ndarray,
    weights: np.ndarray,
    steps: int,
    *,
    huber: bool = False,
) -> np.ndarray:
    """A few short Newton steps on the weighted log score, with a slight pull to ``anchor``."""
    design = rows.objective.design
    assert design
    for _ in range(steps):
        _, slope, curve = rows.at(design.predictor(coefficients), 2)
        usable = np.isfinite(slope + curve) & (weights > 0)
        slope, curve = np.where(usable, slope, 0.0), np.where(usable, np.abs(curve), 0.0)
        if huber:
            size = np.abs(slope) / np.sqrt(curve + 1e-300)
            limit = np.maximum(3 * np.median(size, axis=1, keepdims=True), 4)
            slope = slope * limit / np.maximum(size, limit)
        gradient = design.sum(slope) + _RIDGE * (coefficients - anchor)
        hessian = design.gram(curve) + _RIDGE * np.eye(len(design.names))
        step = np.nan_to_num(linalg.solve_positive(hessian, gradient[..., None])[..., 0])
        reach = np.abs(usable * (step @ design.matrix.T)).max(axis=1, keepdims=True)
        coefficients = coefficients - step * np.minimum(2.5 / reach, 1)
    return coefficients
