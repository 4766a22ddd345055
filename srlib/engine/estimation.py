"""The estimator: which local minimum of the total score it is, and which one rivals it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine import dispersion, efficiency, starts, tuning
from srlib.engine.deletion import Rungs
from srlib.engine.ladder import SUBSAMPLE, Ladder
from srlib.engine.minima import Estimate, Start, drop_duplicates, rival_share
from srlib.engine.ordering import thinned
from srlib.engine.problem import Problem
from srlib.engine.solver import Solution, Status, minimise
from srlib.engine.spreads import with_level_spreads
from srlib.models.model import Model


@np.errstate(all="ignore")
def estimate(
    problem: Problem,
    start: Start = None,
    *,
    default: bool = False,
    rivals: bool = True,
    groups: np.ndarray | None = None,
) -> Estimate:
    """Minimise each sample's score from ``start``; with ``rivals``, look for a second minimum.

    ``default`` says that the user gave no score, so that a Tsallis score's gamma is srlib's to
    choose.
    """
    sample = thinned(problem, SUBSAMPLE)
    guess = starts.plain(sample) if problem.loss.convex else None
    first = _first_start(sample, start, guess)
    if problem.score.adaptive or (default and problem.loss.bounded):
        second = _second_start(sample, start) if rivals else None
        return _on_a_ladder(problem, first, second, start, groups)
    if problem.score.efficiency:
        at = first if start is None else starts.robust(sample)
        gamma = efficiency.tuned(thinned(sample, 600), at).gamma
        problem, sample = (each.scored_by(problem.score, gamma) for each in (problem, sample))
    solution = minimise(sample, first)
    rival = Solution(*(part.copy() for part in solution))
    # Where most rows are fitted exactly, a minimum near least squares would only mislead.
    search = np.isfinite(first).all(axis=1) & (rivals | (~solution.found & (start is None)))
    if guess is None and (which := np.flatnonzero(search)).size:
        rival.put(which, minimise(sample.take(which), _second_start(sample.take(which), start)))
    if start is None:
        solution.put(~solution.found, rival.take(~solution.found))
    drop_duplicates(sample, solution, rival)
    if sample.n < problem.n:
        solution = minimise(problem, np.where(solution.status[:, None] == 0, solution.theta, first))
        _on_all_rows(problem, solution, rival)
    return Estimate(problem, first, solution, rival, rival_share(problem, solution, rival), start)


def _on_a_ladder(
    nominal: Problem,
    first: np.ndarray,
    second: np.ndarray | None,
    start: Start,
    groups: np.ndarray | None,
) -> Estimate:
    problem, spreads = nominal, None
    if not nominal.score.adaptive:
        problem, spreads = with_level_spreads(dispersion.widened(nominal), first)
    ladder = Ladder.of(problem, first)
    if nominal.score.adaptive:
        choice = tuning.by_squared_error(ladder, groups)
    else:  # a start of the user's names the minimum, and a higher rung could leave it
        choice = (
            tuning.by_agreement(ladder, groups) if start is None else tuning.lowest_rung(ladder)
        )
    problem, solution = tuning.fitted(ladder, choice)
    rival = Solution(
        solution.theta.copy(), solution.total.copy(), solution.status * 0 + Status.FAILED
    )
    share = np.zeros(len(first))
    if second is not None:
        others = [second, choice.highest]
        rival, share = _rival(ladder.scored(choice.alpha, choice.height), solution, others)
    problem, solution = _with_dispersion_held(nominal.family, problem, solution)
    rival = rival._replace(theta=rival.theta[:, : len(problem.names)])
    if np.ptp(problem.gamma) == 0:
        problem = replace(problem, gamma=problem.gamma[:1])
    decisions = nominal.family, ladder, choice, spreads
    return Estimate(problem, first, solution, rival, share, start, *decisions)


def _with_dispersion_held(nominal: Model, problem: Problem, solution: Solution) -> Rungs:
    if not isinstance(problem, dispersion.Widened):
        return Rungs(problem, solution)
    problem, theta = dispersion.settled(nominal, problem, solution.theta)
    polished = minimise(problem, theta)
    polished.status[~solution.found] = Status.FAILED
    return Rungs(problem, polished)


@np.errstate(all="ignore")
def other_rungs(result: Estimate, gamma: np.ndarray) -> Rungs:
    """One sample's minima at each of ``gamma``, on the ladder that gave ``result``."""
    assert result.ladder
    assert result.choice
    assert result.nominal
    ladder, chosen = result.ladder.take(np.zeros(len(gamma), dtype=int)), result.choice
    same = np.isclose(gamma - 1, chosen.alpha)
    problem = ladder.scored(gamma - 1, np.where(same, chosen.height, ladder.height_at(gamma - 1)))
    first = ladder.approximate(problem).solution
    rungs = ladder.fit(problem, np.where(same[:, None], chosen.theta, first.theta))
    rungs.solution.status[~(same | first.found)] = Status.FAILED
    return _with_dispersion_held(result.nominal, *rungs)


def _rival(
    problem: Problem, chosen: Solution, others: list[np.ndarray | None]
) -> tuple[Solution, np.ndarray]:
    """Another minimum of the chosen rung's score when no row is deleted, and its share.

    It is the first that any of the ``others`` starts leads to.
    """
    sample = thinned(problem, SUBSAMPLE)
    own = minimise(sample, chosen.theta)
    rival = Solution(own.theta.copy(), own.total.copy(), np.full(len(own.total), Status.FAILED))
    for start in others:
        if start is not None and not rival.found.all():
            found = minimise(sample, dispersion.with_shape(sample, start))
            drop_duplicates(sample, own, found)
            rival.put(~rival.found, found.take(~rival.found))
    if sample.n < problem.n and rival.found.any():
        own = minimise(problem, chosen.theta)
        _on_all_rows(problem, own, rival)
    rival.status[~chosen.found] = Status.FAILED
    return rival, rival_share(problem, own, rival)


def _on_all_rows(problem: Problem, solution: Solution, rival: Solution) -> None:
    if (which := np.flatnonzero(rival.found)).size:
        rival.put(which, minimise(problem.take(which), rival.theta[which]))
    drop_duplicates(problem, solution, rival)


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
