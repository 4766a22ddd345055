"""When the default score's gamma is changed, so that estimate and posterior tell one story."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import chdtri, ndtri

from srlib.engine import moments, residuals, starts
from srlib.engine.minima import REAL_SHARE, Estimate, Measure, drop_duplicates, rival_share
from srlib.engine.misfit import OUTLYING, lost_share, misfit, wrong_spread
from srlib.engine.problem import Problem
from srlib.engine.solver import Status, minimise

_HIGHER_GAMMAS = np.arange(11, 26) / 10
_MEAN_GAMMA = 1.001


def reconciled(first: Estimate, measure: Measure) -> Estimate:
    """Hold a fit near its robust start, outweigh its rival, and keep the mean of wide counts."""
    model = first.problem.model
    # Each step changes the arrays of its estimate in place, gamma among them.
    gamma = np.array(np.broadcast_to(first.problem.gamma, first.rival_share.shape))
    result = replace(first, problem=first.problem.scored_by(first.problem.score, gamma))
    if first.asked is None and model.predictor:
        result = replace(result, carried=_hold(result, measure))
    _outweigh_rival(result, measure)
    if model.support.whole and not first.problem.score.adaptive:
        _lower_for_the_mean(result)
    shared = gamma[:1] if np.ptp(gamma) == 0 else gamma
    return replace(result, problem=first.problem.scored_by(first.problem.score, shared))


def _at(estimate: Estimate, which: np.ndarray, gamma: float) -> Problem:
    return estimate.problem.take(which).scored_by(estimate.problem.score, np.full(1, gamma))


def _hold(estimate: Estimate, measure: Measure) -> np.ndarray:
    """Where the solver slid from the robust start, raise gamma until a minimum holds near it.

    Counts and binary responses are never wholly set aside, so at a small gamma a few rows of high
    leverage can leave the score with no robust minimum at all. Returns where that stays so.
    """
    solution, gamma = estimate.solution, estimate.problem.gamma
    pilot = starts.thinned(estimate.problem, 600)  # as many rows as the start saw
    G = moments.expected(pilot, estimate.start).G[:, : pilot.p, : pilot.p]

    def distance(theta: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
        gap = (theta - estimate.start[which])[:, : pilot.p]
        return np.einsum("bi,bij,bj->b", gap, G[which], gap)

    drift = distance(solution.theta, slice(None))
    slid = solution.found & (drift > chdtri(pilot.p, 0.01))
    for higher in _HIGHER_GAMMAS[:10]:
        if not (which := np.flatnonzero(slid & (gamma < higher - 0.02))).size:
            continue
        problem = _at(estimate, which, higher)
        mine, other = (minimise(problem, at[which]) for at in (estimate.start, solution.theta))
        drop_duplicates(problem, mine, other)
        near = distance(mine.theta, which) < drift[which] / 2
        if (held := np.flatnonzero(mine.found & near)).size:
            mine, other, which = mine.take(held), other.take(held), which[held]
            solution.put(which, mine)
            estimate.rival.put(which, other)
            share = rival_share(problem.take(held), mine.theta, other.theta, measure)
            estimate.rival_share[which] = other.found * share
            gamma[which], slid[which] = higher, False
    return slid & (drift > chdtri(pilot.p, 0.001))


def _outweigh_rival(estimate: Estimate, measure: Measure) -> None:
    """Raise gamma in steps of 0.1 until the rival fades; keep the step that did best."""
    solution, rival, share = estimate.solution, estimate.rival, estimate.rival_share
    gamma, ghost, current = estimate.problem.gamma, rival.theta.copy(), solution.theta.copy()
    for higher in _HIGHER_GAMMAS:
        if not (which := np.flatnonzero((share > REAL_SHARE) & (gamma < higher - 0.02))).size:
            continue
        problem = _at(estimate, which, higher)
        mine, other = minimise(problem, current[which]), minimise(problem, ghost[which])
        drop_duplicates(problem, mine, other)
        current[which[mine.found]] = mine.theta[mine.found]
        # A minimum that has just vanished leaves a shoulder, which can hold as much of the mass.
        ghost[which[other.found]] = other.theta[other.found]
        now = rival_share(problem, mine.theta, ghost[which], measure)
        better = mine.found & (now < share[which])
        solution.put(which[better], mine.take(better))
        rival.put(which[better], other.take(better))
        share[which[better]], gamma[which[better]] = now[better], higher
    share *= rival.found


def _lower_for_the_mean(estimate: Estimate) -> None:
    """Lower gamma to nearly 1 for counts that have the wrong spread but no gross outlier.

    A robust score would take their long tail for outliers, and so miss their mean.
    """
    problem, solution = estimate.problem, estimate.solution
    # A binary response has the spread that its mean dictates, so a misfit there is something else.
    which = np.flatnonzero((solution.status == Status.REGULAR) & (problem.x.max(axis=1) > 1))
    if which.size:
        which = which[wrong_spread(misfit(problem.take(which), solution.theta[which]))]
    if which.size:
        which = which[~_has_outliers(problem.take(which), solution.theta[which])]
    if which.size:
        again = minimise(_at(estimate, which, _MEAN_GAMMA), solution.theta[which])
        which = which[again.found]
        solution.put(which, again.take(again.found))
        problem.gamma[which], estimate.rival_share[which] = _MEAN_GAMMA, 0
        estimate.rival.status[which] = Status.FAILED


def _has_outliers(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """A long tail thins out gradually, and falls on rows of any leverage. Outliers do not."""
    distance = np.abs(residuals.middle(residuals.normal_scores(problem, theta)))
    aside = distance > OUTLYING
    levered = lost_share(problem, aside).max(axis=1) > 3 * aside.mean(axis=1) + 0.1
    distance.sort()
    spread = np.maximum(distance[:, [int(0.68 * problem.n)]], 1)
    far = distance[:, 1:] > -1.5 * ndtri(0.001 / problem.n) * spread
    return levered | (far & (distance[:, 1:] > 1.5 * distance[:, :-1])).any(axis=1)
