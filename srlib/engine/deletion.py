"""Deleting the rows that a robust fit rules out and ignores, so that they count for nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srlib.engine import residuals
from srlib.engine.problem import Problem
from srlib.engine.smoothstep import taper
from srlib.engine.solver import Solution, Status, minimise

_RULED_OUT, _DOUBTED = (4.0, 5.5), (3.5, 5.5)  # quantile residuals
_IGNORED = (0.05, 0.005)  # Tsallis weights; deleting a row that still pulls could tip the fit
_LEVERAGE = 0.1  # those weights are for this leverage or more
REMOTE = np.mean(_RULED_OUT)
_SCREEN = (5.0, 25.0)  # falls in log density short of the first residual, and past the second
_OVERFLOWING = 1e20  # a fall in log density
_WILD = 15.0  # in logs or logits, from the median row
_PASSES = 8


class Rungs(NamedTuple):
    """Minima, and their problem with each one's gamma and row weights."""

    problem: Problem
    solution: Solution


def with_deletions(problem: Problem, theta: np.ndarray) -> Problem:
    """Taper to nothing the weights of rows that the model rules out and the score ignores.

    Such a row has no pull on a Tsallis estimate. But it still pays the score's integral, which
    inflates a scale, and it would count as information.
    """
    if any(term.blocks for term in problem.loss.terms):
        return problem
    fall = problem.falls(theta)
    # A row's pull on its own residual goes as its weight times its leverage.
    leverage = problem.design.leverage if problem.design and problem.p else 1 / problem.n
    size = (problem.gamma[:, None] - 1) * fall - np.log(np.minimum(leverage / _LEVERAGE, 1))
    if not (faint := (size > -np.log(_IGNORED[0])) & (fall > _SCREEN[0])).any():
        return problem
    kept, pulls = np.ones(fall.shape), taper(size[faint], *-np.log(_IGNORED))
    kept[faint] = 1 - (1 - pulls) * (1 - _plausible(problem, theta, fall, faint, _RULED_OUT))
    return problem if kept.min() == 1 else replace(problem, weights=problem.weighted(kept))


def without_impossible(problem: Problem, start: np.ndarray) -> Problem:
    """Delete, before any search, the rows that are so far out that their loss may overflow."""
    if any(term.blocks for term in problem.loss.terms):
        return problem
    kept = (fall := problem.falls(start)) < _OVERFLOWING
    if problem.model.predictor:
        predictor = problem.values(start)[problem.model.predictor]
        usual = np.abs(predictor - np.median(predictor, axis=1)[:, None]) < _WILD
        kept &= (fall < _SCREEN[1]) | usual
    kept |= ~kept.any(axis=1, keepdims=True)  # then it is the start that is impossible
    return problem if kept.all() else replace(problem, weights=problem.weighted(1.0 * kept))


def without_outliers(problem: Problem, theta: np.ndarray) -> Problem:
    """Taper the weights of the rows that the model rules out, whatever their pull."""
    if any(term.blocks for term in problem.loss.terms):
        return problem
    fall = problem.falls(theta)
    kept = _plausible(problem, theta, fall, np.full(fall.shape, True), _DOUBTED).reshape(fall.shape)
    return replace(problem, weights=np.minimum(_weights(problem, kept.shape), kept))


def _plausible(
    problem: Problem,
    theta: np.ndarray,
    fall: np.ndarray,
    where: np.ndarray,
    span: tuple[float, float],
) -> np.ndarray:
    """For the rows ``where``: from 1 to 0 as the size of the quantile residual crosses ``span``."""
    fall = fall[where]
    doubtful, kept = (fall > _SCREEN[0]) & (fall < _SCREEN[1]), 1.0 * (fall < _SCREEN[1])
    if not doubtful.any():
        return kept
    if problem.model.dim:  # twice the fall is a chi-square in a normal model
        distance = residuals.chi_square_score(2 * fall[doubtful], problem.model.dim)
    else:
        marked = where.copy()
        marked[where] = doubtful
        columns = np.flatnonzero(marked.any(axis=0))
        scores = residuals.scores_at(problem.rows(columns), theta, marked[:, columns])
        distance = np.abs(residuals.nearest_zero(scores))
    kept[doubtful] = taper(np.nan_to_num(distance), *span)
    return kept


def refitted(problem: Problem, solution: Solution, used: Problem | None = None) -> Rungs:
    """Delete the remote rows and refit, until the weights settle. ``used`` gave ``solution``."""
    shape = (len(solution.theta), problem.n)
    weights = _weights(used or problem, shape).copy()
    active = np.flatnonzero(solution.status == Status.REGULAR)
    for _ in range(_PASSES):
        if not active.size:
            break
        part = with_deletions(problem.take(active), solution.theta[active])
        new = _weights(part, (len(active), problem.n))
        change = np.abs(new - weights[active]).sum(axis=1)
        if not (moved := np.flatnonzero(change > 1e-3 * np.sqrt(problem.n))).size:
            break
        again = minimise(part.take(moved), solution.theta[active[moved]])
        holds = again.status == Status.REGULAR  # deleting a row can leave the others separated
        active = active[moved[holds]]
        solution.put(active, again.take(holds))
        weights[active] = new[moved[holds]]
    return Rungs(replace(problem, weights=None if weights.min() == 1 else weights), solution)


def _weights(problem: Problem, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(1.0 if problem.weights is None else problem.weights, shape)
