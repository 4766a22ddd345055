"""A ladder of Tsallis estimators, from an efficient rung up to a very robust one.

Every rung sets out from the same high-breakdown start. A rung's *height* runs from 0 at the bottom
to 1 at the top, evenly in the logarithm of alpha = gamma - 1.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from srlib.engine import dispersion, efficiency, residuals, starts
from srlib.engine.covariates import covariate_weights, taper
from srlib.engine.ordering import thinned, thinning
from srlib.engine.problem import Problem
from srlib.engine.solver import Solution, Status, minimise

SUBSAMPLE = 10_000  # rows on which the minima of a larger sample are first found
_ALPHA_PER_ROW = 0.07
# Covariate weights apply in full from this height. Even a twentieth of its weight lets a far-out
# group carry a fit, so they must come in as soon as the bottom rung is left.
_WEIGHTED_FROM = 0.04
_RULED_OUT, _DOUBTED = (4.0, 5.5), (3.5, 5.5)  # quantile residuals
_IGNORED = (0.05, 0.005)  # Tsallis weights; deleting a row that still pulls could tip the fit
REMOTE = np.mean(_RULED_OUT)
_SCREEN = (5.0, 25.0)  # falls in log density short of the first residual, and past the second
_PASSES = 8
_SPAN = 7.0  # alpha at the top over alpha at the bottom
_SHARPEST = 4.0  # 45% of gross outliers inflate the start's scale by only 2.5


class Rungs(NamedTuple):
    """Minima, and their problem with each one's gamma and row weights."""

    problem: Problem
    solution: Solution


@dataclass(frozen=True)
class Ladder:
    """For each sample of ``problem``: a ``start``, and alpha at the ``bottom`` and the ``top``.

    ``step`` is the unit to which it is rounded, or zero. ``covariates`` (n,) are the top rungs'
    weights under a log or a logit link.
    """

    problem: Problem
    start: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    step: np.ndarray
    covariates: np.ndarray | None

    @classmethod
    def of(cls, problem: Problem, start: np.ndarray) -> Ladder:
        """Span the rungs by their efficiency, as far as the rows per coefficient allow.

        In a normal model they run from gamma = 1.2245, of efficiency 0.95, to gamma = 2.57.
        """
        small, most = thinned(problem, 600), largest_alpha(problem)
        first = efficiency.efficient_alpha(*dispersion.held(small, start, dispersion.SHAPE))
        bottom = np.minimum(first, most)
        # A trimmed start can be far sharper than the fit, whose efficiency is what matters.
        if problem.model.location not in problem.variables or len(problem.others) > 2:
            fit = minimise(small.scored_by(problem.score, 1 + bottom), start)
            at = np.where(fit.found[:, None], fit.theta, start)
            bottom = efficiency.efficient_alpha(*dispersion.held(small, at, dispersion.SHAPE))
            bottom = np.minimum(bottom, most)
        top = np.clip(
            _SPAN * first, bottom, np.minimum(most, 1) if problem.model.support.whole else most
        )
        weights = None
        if problem.design and problem.p and problem.model.predictor:
            sample = thinned(problem, SUBSAMPLE).design
            weights = covariate_weights(problem.design, sample or problem.design)
        return cls(
            problem, start, bottom, top, starts.rounding_step(thinned(problem, SUBSAMPLE)), weights
        )

    def take(self, which: np.ndarray) -> Ladder:
        """Some samples, or one several times."""
        parts = (part[which] for part in (self.start, self.bottom, self.top, self.step))
        return Ladder(self.problem.take(which), *parts, self.covariates)  # type: ignore[call-arg,arg-type]

    def rows(self, rows: np.ndarray) -> Ladder:
        """The same rungs, for some rows of every sample."""
        covariates = None if self.covariates is None else self.covariates[rows]
        return replace(self, problem=self.problem.rows(rows), covariates=covariates)

    def alpha_at(self, height: np.ndarray) -> np.ndarray:
        """Each sample's alpha at its ``height``."""
        return self.bottom * (self.top / self.bottom) ** height

    @np.errstate(all="ignore")
    def height_at(self, alpha: np.ndarray) -> np.ndarray:
        """The inverse of `alpha_at`, held between 0 and 1."""
        height = np.log(alpha / self.bottom) / np.log(self.top / self.bottom)
        return np.clip(np.nan_to_num(height), 0, 1)

    def scored(self, alpha: np.ndarray, height: np.ndarray) -> Problem:
        """The problem at ``alpha``, with the covariate weights of ``height``."""
        problem = self.problem.scored_by(self.problem.score, 1 + alpha)
        if self.covariates is None or self.covariates.min() == 1 or not height.any():
            return problem
        fade = np.minimum(height / _WEIGHTED_FROM, 1)[:, None]
        return replace(problem, weights=1 - fade * (1 - self.covariates))

    @np.errstate(all="ignore")
    def fit(self, problem: Problem, start: np.ndarray) -> Rungs:
        """Minimise a `scored` problem on all its rows, from a ``start`` that is near already."""
        first = with_deletions(problem, start)
        return _pruned(problem, minimise(first, start), first)

    @np.errstate(all="ignore")
    def approximate(self, problem: Problem, *, deleting: bool = True) -> Rungs:
        """Minimise from the ladder's start; for a large sample, on a subsample and no further."""
        part = problem if self._subsample is None else problem.rows(self._subsample)
        rungs = Rungs(part, minimise(part, self.start))
        used, solution = self._without_collapses(_pruned(*rungs) if deleting else rungs)
        solution.theta[~solution.found] = self.start[~solution.found]
        return Rungs(used if self._subsample is None else problem, solution)

    @property
    def is_subsampled(self) -> bool:
        """Whether `approximate` leaves rows out."""
        return self._subsample is not None

    @cached_property
    def _subsample(self) -> np.ndarray | None:
        return thinning(self.problem, SUBSAMPLE)

    def _without_collapses(self, rungs: Rungs) -> Rungs:
        """Fail the minima that are on their way to an exact fit of a few rows.

        Their density is higher than the rounding of the data allows; or, above the bottom rung,
        far higher than that of the high-breakdown start. With many rows for each coefficient, that
        is more likely the start's fault.
        """
        problem, solution = rungs
        if problem.model.support.whole or problem.model.dim:
            return rungs
        some = problem.rows(slice(0, None, max(problem.n // 1000, 1)))
        peak, first = (
            np.median(some.loss.log_peak(some.centred_values(theta)), axis=1)
            for theta in (solution.theta, self.start)
        )
        most = max(_SHARPEST, self.problem.n / max(problem.p, 1) / 2)
        sharp = (peak > first + np.log(most)) & (problem.gamma - 1 > self.bottom * (1 + 1e-9))
        solution.status[sharp | (peak + np.log(self.step) > 0)] = Status.FAILED
        return rungs


def largest_alpha(problem: Problem) -> np.ndarray:
    """The alpha (batch,) past which chance fits attract the score; binary rows count by events."""
    rows = np.full(len(problem.x), problem.n)
    if problem.is_binary and problem.p:
        events = problem.x.sum(axis=1)
        rows = np.maximum(np.minimum(events, rows - events), 1)
    return _ALPHA_PER_ROW * rows / max(problem.p, 1)


def with_deletions(problem: Problem, theta: np.ndarray) -> Problem:
    """Taper to nothing the weights of rows that the model rules out and the score ignores.

    Such a row has no pull on a Tsallis estimate. But it still pays the score's integral, which
    inflates a scale, and it would count as information.
    """
    if any(term.blocks for term in problem.loss.terms):
        return problem
    fall = problem.falls(theta)
    size = (problem.gamma[:, None] - 1) * fall
    if not (faint := size > -np.log(_IGNORED[0])).any():
        return problem
    kept, pulls = np.ones(fall.shape), taper(size[faint], *-np.log(_IGNORED))
    kept[faint] = 1 - (1 - pulls) * (1 - _plausible(problem, theta, fall, faint, _RULED_OUT))
    return problem if kept.min() == 1 else replace(problem, weights=problem.weighted(kept))


def without_outliers(problem: Problem, theta: np.ndarray) -> Problem:
    """Taper the weights of the rows that the model rules out, whatever their pull."""
    if any(term.blocks for term in problem.loss.terms):
        return problem
    fall = np.nan_to_num(problem.falls(theta), nan=0.0)
    kept = _plausible(problem, theta, fall, fall > -np.inf, _DOUBTED).reshape(fall.shape)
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


def _pruned(problem: Problem, solution: Solution, used: Problem | None = None) -> Rungs:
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


def _weights(problem: Problem, shape: tuple[int, int]) -> np.ndarray:
    return np.broadcast_to(1.0 if problem.weights is None else problem.weights, shape)


def critical_value(problem: Problem, alpha: np.ndarray) -> np.ndarray:
    """The disagreement between rungs that about 1% of clean samples exceed.

    In large samples two rungs differ by at most 0.4 of the upper one's variance. The second term,
    fitted to simulations, is for the chance fits that the top rung finds in small ones.
    """
    n, k = problem.count[:, None], len(problem.names)
    if problem.is_binary:  # no scale can shrink, and every rung loses less
        return np.full(alpha.shape, chdtri(k, 0.01) / k * 0.3)
    if problem.model.support.whole:  # a dispersion is as unsteady on the middle rungs as on the top
        alpha = np.broadcast_to(alpha[:, :1], alpha.shape)
    strain = alpha * max(problem.p, 1) / n / _ALPHA_PER_ROW
    return (
        chdtri(k, 0.01)
        / k
        * (0.4 * np.maximum(alpha, 1) + strain**2 * (0.7 + (2400 + 36 * problem.p**2) / n**2))
    )
