"""Deleting the rows that a robust fit rules out and ignores, so that they count for nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srlib.engine import residuals
from srlib.engine.objective import Objective
from srlib.engine.smoothstep import taper
from srlib.engine.solver import Solution, Status, minimise

_RULED_OUT, _DOUBTED = (4.0, 5.5), (3.5, 5.5)  # quantile residuals
_IGNORED = (0.05, 0.005)  # the score's weights; deleting a row that still pulls could tip the fit
_LEVERAGE = 0.1  # those weights are for this leverage or more
REMOTE = np.mean(_RULED_OUT)
_SCREEN = (5.0, 25.0)  # falls in log density short of the first residual, and past the second
_OVERFLOWING = 1e20  # a fall in log density
_WILD = 15.0  # in logs or logits, from the median row
_PASSES = 8


class Rungs(NamedTuple):
    """Minima, and their objective with each one's gamma and row weights."""

    objective: Objective
    solution: Solution


def with_deletions(objective: Objective, theta: np.ndarray) -> Objective:
    """Taper to nothing the weights of rows that the model rules out and the score ignores.

    Such a row has no pull on a Tsallis estimate. But it still pays the score's integral, which
    inflates a scale, and it would count as information.
    """
    if any(term.blocks for term in objective.loss.terms):
        return objective
    fall = objective.falls(theta)
    # A row's pull on its own residual goes as its weight times its leverage.
    leverage = (
        objective.main.covariates.leverage if objective.main and objective.p else 1 / objective.n
    )
    log_weight = objective.loss.log_weights(objective.x, objective.centred_values(theta), fall)
    size = -log_weight - np.log(np.minimum(leverage / _LEVERAGE, 1))
    if not (faint := (size > -np.log(_IGNORED[0])) & (fall > _SCREEN[0])).any():
        return objective
    kept, pulls = np.ones(fall.shape), taper(size[faint], *-np.log(_IGNORED))
    kept[faint] = 1 - (1 - pulls) * (1 - _plausible(objective, theta, fall, faint, _RULED_OUT))
    return objective if kept.min() == 1 else replace(objective, weights=objective.weighted(kept))


def without_impossible(objective: Objective, start: np.ndarray) -> Objective:
    """Delete, before any search, the rows that are so far out that their loss may overflow."""
    # A support that moves may yet reach a row, whose loss meanwhile stands at its floor.
    if objective.loss.may_vanish or any(term.blocks for term in objective.loss.terms):
        return objective
    kept = (fall := objective.falls(start)) < _OVERFLOWING
    if objective.model.predictor:
        predictor = objective.predictor(start)
        usual = np.abs(predictor - np.median(predictor, axis=1)[:, None]) < _WILD
        kept &= (fall < _SCREEN[1]) | usual
    kept |= ~kept.any(axis=1, keepdims=True)  # then it is the start that is impossible
    return objective if kept.all() else replace(objective, weights=objective.weighted(1.0 * kept))


def without_outliers(objective: Objective, theta: np.ndarray) -> Objective:
    """Taper the weights of the rows that the model rules out, whatever their pull."""
    if any(term.blocks for term in objective.loss.terms):
        return objective
    fall = objective.falls(theta)
    kept = _plausible(objective, theta, fall, np.full(fall.shape, True), _DOUBTED).reshape(
        fall.shape
    )
    return replace(objective, weights=np.minimum(_weights(objective, kept.shape), kept))


def _plausible(
    objective: Objective,
    theta: np.ndarray,
    fall: np.ndarray,
    where: np.ndarray,
    span: tuple[float, float],
) -> np.ndarray:
    """For the rows ``where``: from 1 to 0 as the size of the quantile residual crosses ``span``."""
    fall = fall[where]
    if df := objective.joint_values:  # twice the fall is a chi-square in a normal model
        return taper(np.nan_to_num(residuals.chi_square_score(2 * fall, df)), *span)
    doubtful, kept = (fall > _SCREEN[0]) & (fall < _SCREEN[1]), 1.0 * (fall < _SCREEN[1])
    if not doubtful.any():
        return kept
    marked = where.copy()
    marked[where] = doubtful
    columns = np.flatnonzero(marked.any(axis=0))
    scores = residuals.scores_at(objective.rows(columns), theta, marked[:, columns])
    distance = np.abs(residuals.nearest_zero(scores))
    kept[doubtful] = taper(np.nan_to_num(distance), *span)
    return kept


def refitted(objective: Objective, solution: Solution, used: Objective | None = None) -> Rungs:
    """Delete the remote rows and refit, until the weights settle. ``used`` gave ``solution``."""
    shape = (len(solution.theta), objective.n)
    weights = _weights(used or objective, shape).copy()
    active = np.flatnonzero(solution.status == Status.REGULAR)
    for _ in range(_PASSES):
        if not active.size:
            break
        part = with_deletions(objective.take(active), solution.theta[active])
        new = _weights(part, (len(active), objective.n))
        change = np.abs(new - weights[active]).sum(axis=1)
        if not (moved := np.flatnonzero(change > 1e-3 * np.sqrt(objective.n))).size:
            break
        again = minimise(part.take(moved), solution.theta[active[moved]])
        holds = again.status == Status.REGULAR  # deleting a row can leave the others separated
        active = active[moved[holds]]
        solution.put(active, again.take(holds))
        weights[active] = new[moved[holds]]
    return Rungs(replace(objective, weights=None if weights.min() == 1 else weights), solution)


def _weights(objective: Objective, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(1.0 if objective.weights is None else objective.weights, shape)
