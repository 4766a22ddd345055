"""The estimator: which local minimum of the total score it is, and which one rivals it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from srlib.engine import dispersion, efficiency, failures, starts, tuning
from srlib.engine.assembled import Assembled
from srlib.engine.conditioning import reconditioned
from srlib.engine.deletion import Rungs
from srlib.engine.ladder import SUBSAMPLE, Ladder, widest
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned
from srlib.engine.record import Estimate, Start
from srlib.engine.regularity import check_defined
from srlib.engine.rivals import drop_duplicates, rival_share
from srlib.engine.serial import stretches
from srlib.engine.solver import Solution, Status, minimise
from srlib.engine.uncertainty import resolved
from srlib.errors import InferenceError
from srlib.models.domains import REAL
from srlib.models.model import Model
from srlib.scores.bregman import LogScore


@np.errstate(all="ignore")
def fit_one(
    objective: Objective,
    start: Start,
    information: str,
    *,
    default: bool,
    groups: np.ndarray | None = None,
    labels: pd.Index | None = None,
) -> Estimate:
    """Estimate from one sample, or say why no estimate can be trusted."""
    if groups is not None:
        failures.check_groups(groups, resolved(objective, information, groups))
    if objective.loss.cornered and objective.loss.bounded:  # a search among kinks would be long
        plain = estimate(thinned(objective, 600).scored_by(LogScore()), start, rivals=False)
        check_defined(plain.objective, plain.theta if plain.regular[0] else plain.start)
    result = estimate(objective, start, information, default=default, groups=groups)
    for found in (result.solution, result.rival):
        found.theta[:] = result.objective.chart.wrap(found.theta)
    failures.check_curve(result, labels)
    result = reconditioned(result)
    objective, solution = result.objective, result.solution
    if result.regular[0]:
        check_defined(objective, solution.theta)
    elif np.isfinite(objective.chart.to_line(result.start)).all():
        check_defined(objective, result.start)
    if not solution.found[0]:
        raise InferenceError(failures.why_no_minimum(result, labels))
    if not objective.admits(result.theta)[0]:
        raise InferenceError(failures.why_inadmissible(objective))
    if not result.sandwich.is_regular:
        raise InferenceError(failures.why_singular(result))
    return result


@np.errstate(all="ignore")
def estimate(
    objective: Objective,
    start: Start = None,
    information: str = "auto",
    *,
    default: bool = False,
    rivals: bool = True,
    groups: np.ndarray | None = None,
) -> Estimate:
    """Minimise each sample's score from ``start``; with ``rivals``, look for a second minimum.

    ``default`` says that the user gave no score, so that a Tsallis score's gamma is srlib's to
    choose.
    """
    sample, information = thinned(objective, SUBSAMPLE), resolved(objective, information, groups)
    convex = objective.loss.convex and not objective.curve
    convex |= isinstance(objective, Assembled) and not objective.loss.bounded
    guess = starts.plain(sample) if convex else None
    first = _first_start(sample, start, guess)
    if objective.score.adaptive or (default and objective.loss.bounded):
        second = _second_start(sample, start) if rivals else None
        units = stretches(groups) if groups is not None and information == "serial" else groups
        found = _on_a_ladder(objective, first, second, start, units)
    else:
        found = _as_given(objective, sample, first, start, rivals=rivals, alone=guess is not None)
    return replace(found, information=information, groups=groups)


def _as_given(
    objective: Objective,
    sample: Objective,
    first: np.ndarray,
    start: Start,
    *,
    rivals: bool,
    alone: bool,
) -> Estimate:
    """Minimise a score that the user named, first on a ``sample``. A convex one is ``alone``."""
    if objective.score.efficiency:
        at = first if start is None else starts.robust(sample)
        gamma = efficiency.tuned(thinned(sample, 600), at).gamma
        objective, sample = (each.scored_by(objective.score, gamma) for each in (objective, sample))
    if len(objective.predictors) > 1 and start is None:
        first = _with_constant_spread(sample, first)
    solution = minimise(sample, first)
    rival = Solution(*(part.copy() for part in solution))
    # Where most rows are fitted exactly, a minimum near least squares would only mislead.
    search = np.isfinite(first).all(axis=1) & (rivals | (~solution.found & (start is None)))
    if not alone and (which := np.flatnonzero(search)).size:
        rival.put(which, minimise(sample.take(which), _second_start(sample.take(which), start)))
    if start is None:
        solution.put(~solution.found, rival.take(~solution.found))
    drop_duplicates(sample, solution, rival)
    if sample.n < objective.n:
        solution = minimise(
            objective, np.where(solution.status[:, None] == 0, solution.theta, first)
        )
        _on_all_rows(objective, solution, rival)
    return Estimate(
        objective, first, solution, rival, rival_share(objective, solution, rival), start
    )


def _with_constant_spread(objective: Objective, first: np.ndarray) -> np.ndarray:
    """The minimum with the first predictor alone, from which the other predictors set out."""
    simple, values = starts.constant(objective), objective.values(first)
    links = objective.model.links
    shared = [links.get(name, REAL).from_line(values[name].mean(axis=1)) for name in simple.others]
    found = minimise(simple, np.column_stack([first[:, : objective.p], *shared]))
    regular = (found.status == Status.REGULAR)[:, None]
    return np.where(regular, starts.from_constant(objective, found.theta), first)


def _on_a_ladder(
    nominal: Objective,
    first: np.ndarray,
    second: np.ndarray | None,
    start: Start,
    groups: np.ndarray | None,
) -> Estimate:
    objective, spreads = widest(nominal, first)
    ladder = Ladder.of(objective, first)
    if nominal.score.adaptive:
        choice = tuning.by_squared_error(ladder, groups)
    else:  # a start of the user's names the minimum, and a higher rung could leave it
        choice = (
            tuning.by_agreement(ladder, groups) if start is None else tuning.lowest_rung(ladder)
        )
    objective, solution = tuning.fitted(ladder, choice)
    rival = Solution(
        solution.theta.copy(), solution.total.copy(), solution.status * 0 + Status.FAILED
    )
    share = np.zeros(len(first))
    if second is not None:
        others = [second, choice.highest]
        rival, share = _rival(ladder.scored(choice.alpha, choice.height), solution, others)
    objective, solution = _with_dispersion_held(nominal.family, objective, solution)
    rival = rival._replace(theta=rival.theta[:, : len(objective.names)])
    if np.ptp(objective.gamma) == 0:
        objective = replace(objective, gamma=objective.gamma[:1])
    decisions = nominal.family, ladder, choice, spreads
    return Estimate(objective, first, solution, rival, share, start, *decisions)


def _with_dispersion_held(nominal: Model, objective: Objective, solution: Solution) -> Rungs:
    if not isinstance(objective, dispersion.Widened):
        return Rungs(objective, solution)
    objective, theta = dispersion.settled(nominal, objective, solution.theta)
    polished = minimise(objective, theta)
    polished.status[~solution.found] = Status.FAILED
    return Rungs(objective, polished)


@np.errstate(all="ignore")
def other_rungs(result: Estimate, gamma: np.ndarray) -> Rungs:
    """One sample's minima at each of ``gamma``, on the ladder that gave ``result``."""
    assert result.ladder
    assert result.choice
    assert result.nominal
    ladder, chosen = result.ladder.take(np.zeros(len(gamma), dtype=int)), result.choice
    same = np.isclose(gamma - 1, chosen.alpha)
    objective = ladder.scored(gamma - 1, np.where(same, chosen.height, ladder.height_at(gamma - 1)))
    first = ladder.approximate(objective).solution
    rungs = ladder.fit(objective, np.where(same[:, None], chosen.theta, first.theta))
    rungs.solution.status[~(same | first.found)] = Status.FAILED
    return _with_dispersion_held(result.nominal, *rungs)


def _rival(
    objective: Objective, chosen: Solution, others: list[np.ndarray | None]
) -> tuple[Solution, np.ndarray]:
    """Another minimum of the chosen rung's score when no row is deleted, and its share.

    It is the first that any of the ``others`` starts leads to.
    """
    sample = thinned(objective, SUBSAMPLE)
    own = minimise(sample, chosen.theta)
    rival = Solution(own.theta.copy(), own.total.copy(), np.full(len(own.total), Status.FAILED))
    for start in others:
        if start is not None and not rival.found.all():
            found = minimise(sample, dispersion.with_shape(sample, start))
            drop_duplicates(sample, own, found)
            rival.put(~rival.found, found.take(~rival.found))
    if sample.n < objective.n and rival.found.any():
        own = minimise(objective, chosen.theta)
        _on_all_rows(objective, own, rival)
    rival.status[~chosen.found] = Status.FAILED
    return rival, rival_share(objective, own, rival)


def _on_all_rows(objective: Objective, solution: Solution, rival: Solution) -> None:
    if (which := np.flatnonzero(rival.found)).size:
        rival.put(which, minimise(objective.take(which), rival.theta[which]))
    drop_duplicates(objective, solution, rival)


def _first_start(objective: Objective, start: Start, guess: np.ndarray | None) -> np.ndarray:
    if isinstance(start, str):
        return starts.likelihood(objective)
    if start is not None and np.isfinite(start).all():
        return objective.from_named(np.broadcast_to(start, (len(objective.x), start.shape[1])))
    guess = starts.robust(objective, start) if guess is None else guess
    if start is None:
        return guess
    return objective.from_named(np.where(np.isnan(start), objective.to_named(guess), start))


def _second_start(objective: Objective, start: Start) -> np.ndarray:
    if start is None and objective.model.normalised:
        return starts.likelihood(objective)
    return starts.robust(objective) if start is not None else starts.plain(objective)
