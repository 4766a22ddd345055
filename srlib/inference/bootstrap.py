"""The parametric bootstrap of the adjusted root, simulating at the constrained estimate.

In many models the root's null law is the same at every parameter value. That is detected by
simulating a few samples from one stream at several values; if it holds, one pool serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from srlib.engine import moments
from srlib.engine.estimation import estimate
from srlib.engine.problem import Problem
from srlib.engine.solver import Status
from srlib.errors import fixed_stream
from srlib.inference import pivots
from srlib.inference.profile import Fits, Null, pick

POOL_PER_NULL = 4  # a pool shared by many nulls grows, so that its own noise stays the smaller
_MAX_FAILED = 0.1
_PROBES = 6
_TIE = 1e-7


def _size(problem: Problem, alpha: float) -> int:
    """1,999 samples, or 499 for a large model; more for a small ``alpha``."""
    costly = problem.n * len(problem.names) ** 3 > 2e5
    return min(math.ceil((25 if costly else 100) / min(alpha, 0.05)), 200_000) - 1


def _observed(null: Null) -> np.ndarray:
    return pivots.adjusted(null) if null.which.shape[1] == 1 else pivots.adjusted_ratio(null)


def _simulate(null: Null, rng: np.random.Generator, size: int) -> Problem:
    """``size`` samples under each null. Gamma is part of the score, so it is not tuned again."""
    problem = null.fits.problem
    if problem.score.efficiency:
        problem = problem.scored_by(problem.score.with_gamma(2.0), problem.gamma)
    return problem.simulate(null.theta, rng, size)


def _statistics(null: Null, samples: Problem, subsets: np.ndarray) -> np.ndarray:
    """Refit ``samples``, and test each of ``subsets`` (count, nulls, d) at its true value."""
    size, start = len(samples.x) // len(null), null.fits.start
    truth = np.repeat(null.theta @ samples.back.T, size, axis=0)
    # The start matters only to a bounded score; for a user's own, the truth plays its part.
    if isinstance(start, np.ndarray) or not samples.loss.bounded:
        start = truth
    # The sandwich only steers the constrained fits, so the one at the truth will do.
    guide = (np.repeat(matrix, size, axis=0) for matrix in (null.sandwich.K, null.sandwich.J))
    found, origin = estimate(samples, start, rivals=False), None
    if samples.model.support.whole:
        # Separated counts have no estimate, but their score has a limit, and so has the root.
        found.solution.status[~found.solution.found & np.isfinite(found.solution.total)] = (
            Status.BOUNDARY
        )
        origin = samples.chart.to_line(samples.from_named(truth))
    fits = Fits.of(found, moments.Sandwich(*guide))
    repeated = np.repeat(subsets, size, axis=1)
    results = [_observed(Null(fits, which, pick(truth, which), origin)) for which in repeated]
    return np.reshape(results, (len(subsets), len(null), size))


def _pool(null: Null, subsets: np.ndarray, rng: np.random.Generator, size: int) -> np.ndarray:
    """Statistics (count, nulls, size), simulated in pieces that fit in memory."""
    from tqdm import tqdm

    problem = null.fits.problem
    most = max(2**18 // max(problem.x[0].size, len(problem.names) ** 2), 1)
    width, depth = max(most // size, 1), min(size, most)
    pool = np.empty((len(subsets), len(null), size))
    pieces = [(i, j) for i in range(0, len(null), width) for j in range(0, size, depth)]
    for i, j in tqdm(pieces, "Bootstrap", delay=2, leave=False):
        part = null.take(batch := slice(i, i + width))
        samples = _simulate(part, rng, min(depth, size - j))
        pool[:, batch, j : j + depth] = _statistics(part, samples, subsets[:, batch])
    return pool


def _shared_law(null: Null, subsets: np.ndarray) -> bool:
    """Whether the same random numbers give the same statistics at the most distant nulls."""
    gamma = null.fits.problem.gamma
    if len(null) == 1:
        return True
    if null.fits.problem.model.support.whole or np.nan_to_num(np.ptp(gamma)) > 0:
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
    """Which nulls have a fitted model that is trusted, and under which the score has a variance."""
    defined = np.isfinite(null.constrained.total) & np.isfinite(null.sandwich.V).all(axis=(1, 2))
    return defined & null.each(null.fits.modelled)


def upper_tails(null: Null, rng: np.random.Generator, alpha: float | None = None) -> np.ndarray:
    """The chance under each null of a statistic above the observed one, ties counting half.

    With ``alpha``, a simulation stops as soon as it can no longer end in a rejection at that level.
    """
    tails, usable = np.full(len(null), np.nan), np.flatnonzero(simulable(null))
    if not usable.size:
        return tails
    null, size = null.take(usable), _size(null.fits.problem, alpha or 0.05)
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
                np.minimum(above, valid - above)[active] < (alpha or 0) / 2 * (size + 1)
            ]
    trusted = (valid >= (1 - _MAX_FAILED) * drawn) & np.isfinite(observed)
    tails[usable] = np.where(trusted, (above + 0.5) / (valid + 1), np.nan)
    return tails


def critical_values(
    null: Null, sides: np.ndarray, alpha: float, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The root's upper (side 1) or lower (-1) critical values, and whether all share one law."""
    critical, usable = np.full(len(null), np.nan), np.flatnonzero(simulable(null))
    if not usable.size:
        return critical, True
    null, size = null.take(usable), _size(null.fits.problem, alpha)
    shared = _shared_pools(null, rng, size)
    pools = shared or (
        (
            np.array([i]),
            np.sort(_pool(null.take(slice(i, i + 1)), null.which[None, [i]], rng, size)[0, 0]),
        )
        for i in range(len(null))
    )
    for members, pool in pools:
        valid = int(np.isfinite(pool).sum())
        if valid >= (1 - _MAX_FAILED) * len(pool):
            rank = max(math.ceil(alpha / 2 * (valid + 1) - 0.5), 1)
            upper = sides[usable[members]] > 0
            critical[usable[members]] = np.where(upper, pool[valid - rank], pool[rank - 1])
    return critical, shared is not None and len(null) > 1
