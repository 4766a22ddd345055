"""The parametric bootstrap of the adjusted root, simulating at the constrained estimate.

In many models the root's null law is the same at every parameter value. That is detected by
simulating a few samples from one stream at several values; if it holds, one pool serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from srlib.engine.estimation import estimate
from srlib.engine.objective import Objective
from srlib.engine.ordering import in_order
from srlib.engine.solver import Status
from srlib.engine.uncertainty import Uncertainty, from_sandwich
from srlib.errors import fixed_stream
from srlib.inference import pivots
from srlib.inference.profile import Null, pick
from srlib.progress import progress_bar

POOL_PER_NULL = 4  # a pool shared by many nulls grows, so that its own noise stays the smaller
_MAX_FAILED = 0.1
_MAX_WORK = 2.5e6
_PROBES = 6
_TIE = 1e-7


def _size(objective: Objective, alpha: float) -> int:
    """1,999 samples, or 499 for a large model; more for a small ``alpha``."""
    costly = objective.n * len(objective.names) ** 3 > 2e5
    return min(math.ceil((25 if costly else 100) / min(alpha, 0.05)), 200_000) - 1


def is_affordable(objective: Objective) -> bool:
    """Whether intervals for all the parameters would take less than about a second.

    Outside location-scale models, every end of every interval needs samples of its own.
    """
    k, model = len(objective.names), objective.model
    one_law = (
        model.location in model.params
        and len(objective.variables) <= 2
        and objective.alike
        and not (model.support.period or objective.curve)
    )
    values = objective.n if objective.loss.quadratic else objective.x[0].size
    work = _size(objective, 0.05) * values * k * (1 + k / 10) * (1 if one_law else 2 * k)
    return work * (10 if objective.loss.integrates else 1) < _MAX_WORK


def _observed(null: Null) -> np.ndarray:
    return (pivots.adjusted_root if null.which.shape[1] == 1 else pivots.adjusted_ratio)(null)


def _simulate(null: Null, rng: np.random.Generator, size: int) -> Objective:
    """``size`` samples under each null. Gamma is part of the score, so it is not tuned again."""
    objective = null.fits.objective
    if objective.score.efficiency:
        objective = objective.scored_by(objective.score.with_gamma(2.0), objective.gamma)
    return (in_order(objective) if len(objective.x) == 1 else objective).simulate(
        null.theta, rng, size
    )


def _statistics(null: Null, samples: Objective, subsets: np.ndarray) -> np.ndarray:
    """Refit ``samples``, and test each of ``subsets`` (count, nulls, d) at its true value."""
    size, start = len(samples.x) // len(null), null.fits.asked
    truth = np.repeat(samples.to_named(null.theta), size, axis=0)
    # The start matters only to a bounded score. The truth plays the part of a user's own, and of a
    # regression's high-breakdown start, which readmits nearly every row of a clean sample.
    if isinstance(start, np.ndarray) or not samples.loss.bounded or (start is None and samples.p):
        start = truth
    # The sandwich only steers the constrained fits, so the one at the truth will do.
    guide = from_sandwich(samples, null.theta, null.sandwich)
    found, origin = estimate(samples, start, "expected", rivals=False), None
    if samples.model.support.discrete:
        # Separated counts have no estimate, but their score has a limit, and so has the root.
        found.solution.status[~found.solution.found & np.isfinite(found.solution.total)] = (
            Status.BOUNDARY
        )
        origin = samples.chart.to_line(samples.from_named(truth))
    fits = found.knowing(uncertainty=Uncertainty(*(np.repeat(a, size, axis=0) for a in guide)))
    repeated = np.repeat(subsets, size, axis=1)
    results = [_observed(Null(fits, which, pick(truth, which), origin)) for which in repeated]
    return np.reshape(results, (len(subsets), len(null), size))


def _pool(null: Null, subsets: np.ndarray, rng: np.random.Generator, size: int) -> np.ndarray:
    """Statistics (count, nulls, size), simulated in pieces that fit in memory."""
    objective = null.fits.objective
    most = max(2**18 // max(objective.x[0].size, len(objective.names) ** 2), 1)
    width, depth = max(most // size, 1), min(size, most)
    pool = np.empty((len(subsets), len(null), size))
    pieces = [(i, j) for i in range(0, len(null), width) for j in range(0, size, depth)]
    for i, j in progress_bar("Bootstrap", pieces):
        part = null.take(batch := slice(i, i + width))
        samples = _simulate(part, rng, min(depth, size - j))
        pool[:, batch, j : j + depth] = _statistics(part, samples, subsets[:, batch])
    return pool


def _shared_law(null: Null, subsets: np.ndarray) -> bool:
    """Whether the same random numbers give the same statistics at the most distant nulls."""
    objective, gamma = null.fits.objective, null.fits.objective.gamma
    if len(null) == 1:
        return True
    if objective.model.support.discrete or np.nan_to_num(np.ptp(gamma)) > 0:
        return False
    if replace(objective, x=objective.x[:1], gamma=gamma[:1]).size > 1:  # each has its own weights
        return False
    ends = np.unique([null.theta.argmin(axis=0), null.theta.argmax(axis=0)])
    probes = null.take(np.unique(np.r_[ends[:3], ends[-3:]]))
    draws = [
        _simulate(probes.take(slice(i, i + 1)), fixed_stream(), _PROBES) for i in range(len(probes))
    ]
    samples = replace(draws[0], x=np.concatenate([each.x for each in draws]), gamma=gamma[:1])
    found = _statistics(probes, samples, np.repeat(subsets[:, None], len(probes), axis=1))
    agree = np.isclose(found, found[:, :1], rtol=1e-5, atol=1e-5, equal_nan=True)
    return bool(agree.all() and np.isfinite(found).any())


def _shared_pools(
    null: Null, rng: np.random.Generator, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]] | None:
    """If one law serves all: for each tested parameter, its nulls and their sorted pool."""
    subsets, member = np.unique(null.which, axis=0, return_inverse=True)
    if not _shared_law(null, subsets):
        return None
    size = max(size, POOL_PER_NULL * len(null.fits.theta) - 1)
    pools = np.sort(_pool(null.take(slice(1)), subsets[:, None], rng, size)[:, 0])
    return ((np.flatnonzero(member.ravel() == j), pool) for j, pool in enumerate(pools))


def simulable(null: Null) -> np.ndarray:
    """Which nulls have a fitted model, under which the score has a variance."""
    return np.isfinite(null.constrained.total) & np.isfinite(null.sandwich.V).all(axis=(1, 2))


def upper_tails(null: Null, rng: np.random.Generator, alpha: float | None = None) -> np.ndarray:
    """The chance under each null of a statistic above the observed one, ties counting half.

    With ``alpha``, a simulation stops as soon as it can no longer end in a rejection at that level.
    """
    tails, usable = np.full(len(null), np.nan), np.flatnonzero(simulable(null))
    if not usable.size:
        return tails
    null, size = null.take(usable), _size(null.fits.objective, alpha or 0.05)
    levels = 2 * ndtr(-pivots.unmoderated_quantile(null.fits, null.which, alpha or 1.0))
    observed = _observed(null)
    above, valid, drawn = np.zeros((3, len(null)))
    if pools := _shared_pools(null, rng, size):
        for members, pool in pools:
            ranks = [np.searchsorted(pool, observed[members] + tie) for tie in (-_TIE, _TIE)]
            valid[members], drawn[members] = np.isfinite(pool).sum(), len(pool)
            above[members] = valid[members] - np.mean(ranks, axis=0)
    else:
        active, done = np.arange(len(null)), 0
        while active.size and done < size:
            more = min(max(done // 2, 110), size - done) if alpha else size
            pool = _pool(null.take(active), null.which[None, active], rng, more)[0]
            gap = pool - observed[active, None]
            above[active] += (gap > _TIE).sum(axis=1) + (np.abs(gap) <= _TIE).sum(axis=1) / 2
            valid[active] += np.isfinite(pool).sum(axis=1)
            drawn[active] = done = done + more
            active = active[
                np.minimum(above, valid - above)[active] < levels[active] / 2 * (size + 1)
            ]
    trusted = (valid >= (1 - _MAX_FAILED) * drawn) & np.isfinite(observed)
    tails[usable] = np.where(trusted, (above + 0.5) / (valid + 1), np.nan)
    return tails


def critical_values(
    null: Null, goals: np.ndarray, alpha: float, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The quantiles of the root whose normal scores are ``goals``; and whether one law serves all.

    Past the last few simulated values, the tail is continued in proportion to the normal's.
    """
    critical, usable = np.full(len(null), np.nan), np.flatnonzero(simulable(null))
    if not usable.size:
        return critical, True
    null, size = null.take(usable), _size(null.fits.objective, alpha)
    shared = _shared_pools(null, rng, size)
    pools = shared or (
        (
            np.array([i]),
            np.sort(_pool(null.take(slice(i, i + 1)), null.which[None, [i]], rng, size)[0, 0]),
        )
        for i in range(len(null))
    )
    for members, pool in pools:
        if (valid := int(np.isfinite(pool).sum())) >= (1 - _MAX_FAILED) * len(pool):
            scores, values = _normal_scores(pool[:valid])
            critical[usable[members]] = _continued(goals[usable[members]], scores, values)
    return critical, shared is not None and len(null) > 1


def _normal_scores(pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal score of each rank of a sorted pool, less the outermost, and the values there."""
    scores = ndtri((np.arange(len(pool)) + 1) / (len(pool) + 1))
    return scores[2:-2], pool[2:-2]


def _continued(goals: np.ndarray, scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    slope = (values[-1] - values[0]) / (scores[-1] - scores[0])
    return np.interp(goals, scores, values) + slope * (goals - np.clip(goals, *scores[[0, -1]]))
