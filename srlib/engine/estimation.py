"""The estimator: which local minimum of the total score it is, and which one rivals it."""

from __future__ import annotations

from functools import partial

import numpy as np

from srlib.engine import efficiency, starts
from srlib.engine.choice import choose
from srlib.engine.minima import Estimate, Start, drop_duplicates, rival_share
from srlib.engine.problem import Problem
from srlib.engine.reconciliation import reconciled
from srlib.engine.solver import Solution, minimise

_PILOT_ROWS = 10_000


@np.errstate(all="ignore")
def estimate(
    problem: Problem,
    start: Start = None,
    *,
    reconcile: bool = False,
    rivals: bool = True,
    information: str = "expected",
    groups: np.ndarray | None = None,
) -> Estimate:
    """Minimise each sample's score from ``start``, and from a second start to look for a rival.

    With ``reconcile``, gamma is then changed wherever the estimate and its posterior would
    disagree; that posterior is the one under ``information`` and ``groups``. Without ``rivals``
    the second start serves only where the first fails.
    """
    pilot = starts.thinned(problem, _PILOT_ROWS)
    guess = starts.plain(pilot) if problem.loss.convex else None
    first = _first_start(pilot, start, guess)
    if problem.score.efficiency:
        at = first if start is None else starts.robust(pilot)
        if problem.score.adaptive:
            gamma, reconcile = efficiency.least_error(pilot, at), reconcile or rivals
        else:
            gamma = efficiency.tuned(starts.thinned(pilot, 600), at).gamma
        problem, pilot = (each.scored_by(problem.score, gamma) for each in (problem, pilot))
    solution = minimise(pilot, first)
    rival = Solution(*(part.copy() for part in solution))
    # Where most rows are fitted exactly, a minimum near least squares would only mislead.
    search = np.isfinite(first).all(axis=1) & (rivals or reconcile or start is None)
    search &= (rivals or reconcile) | ~solution.found
    if guess is None and (which := np.flatnonzero(search)).size:
        second = _second_start(pilot.take(which), start)
        rival.put(which, minimise(pilot.take(which), second))
    if start is None:
        solution.put(~solution.found, rival.take(~solution.found))
    drop_duplicates(pilot, solution, rival)
    if pilot.n < problem.n:
        solution = minimise(problem, np.where(solution.status[:, None] == 0, solution.theta, first))
        if (which := np.flatnonzero(rival.found)).size:
            rival.put(which, minimise(problem.take(which), rival.theta[which]))
        drop_duplicates(problem, solution, rival)
    share, measure = np.zeros(len(first)), partial(choose, information=information, groups=groups)
    if (which := np.flatnonzero(rival.found)).size:
        share[which] = rival_share(
            problem.take(which), solution.theta[which], rival.theta[which], measure
        )
    result = Estimate(problem, first, solution, rival, share, problem.gamma, start)
    return reconciled(result, measure) if reconcile else result


def _first_start(problem: Problem, start: Start, guess: np.ndarray | None) -> np.ndarray:
    if isinstance(start, str):
        return starts.likelihood(problem)
    if start is not None and np.isfinite(start).all():
        return problem.from_named(np.broadcast_to(start, (len(problem.x), start.shape[1])))
    guess = starts.robust(problem) if guess is None else guess
    if start is None:
        return guess
    return problem.from_named(np.where(np.isnan(start), guess @ problem.back.T, start))


def _second_start(problem: Problem, start: Start) -> np.ndarray:
    if start is None and problem.model.normalised:
        return starts.likelihood(problem)
    return starts.robust(problem) if start is not None else starts.plain(problem)
