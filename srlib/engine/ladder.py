"""A ladder of Tsallis estimators, from an efficient rung up to a very robust one.

Every rung sets out from the same high-breakdown start. A rung's *height* runs from 0 at the bottom
to 1 at the top, evenly in the logarithm of alpha = gamma - 1.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from srlib.engine import dispersion, efficiency, starts
from srlib.engine.assembled import Assembled
from srlib.engine.covariates import covariate_weights
from srlib.engine.deletion import REMOTE, Rungs, refitted, with_deletions, without_impossible
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned, thinning
from srlib.engine.solver import Status, minimise
from srlib.engine.spreads import Spreads, with_level_spreads

SUBSAMPLE = 10_000  # rows on which the minima of a larger sample are first found
SCREEN_ROWS = 3000  # and on which its rungs are first compared
ALPHA_PER_ROW = 0.07
# Covariate weights apply in full from this height. Even a twentieth of its weight lets a far-out
# group carry a fit, so they must come in as soon as the bottom rung is left.
_WEIGHTED_FROM = 0.04
# Alpha at the top over alpha at the bottom. Under a link the rows' densities differ in height, and
# a high rung rests on the sharpest few.
_SPAN, _LINKED_SPAN = 9.0, 7.0
_SHAPE, _LINKED = 8, 1.5  # set so that about 1% of clean GEV and Weibull samples leave the bottom
_JOINT = 2.0
_LEAST_EFFICIENCY = 0.55  # of the top rung for a normal vector; above it, chance fits are common
_FAR = 0.1  # a median row in this upper tail of a normal vector leaves 44% of the rows outside
_SHARPEST = 4.0  # 45% of gross outliers inflate the start's scale by only 2.5


@dataclass(frozen=True)
class Ladder:
    """For each sample of ``objective``: a ``start``, and alpha at the ``bottom`` and the ``top``.

    ``step`` is the unit to which it is rounded, on the scale that is scored, or zero.
    ``covariates`` (n,) are the top rungs' weights under a log or a logit link.
    """

    objective: Objective
    start: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    step: np.ndarray
    covariates: np.ndarray | None

    @classmethod
    def of(cls, objective: Objective, start: np.ndarray) -> Ladder:
        """Span the rungs by their efficiency, as far as the rows per coefficient allow.

        In a normal model they run from gamma = 1.2245, of efficiency 0.95, to gamma = 3.02.
        """
        sample, most = thinned(objective, SUBSAMPLE), largest_alpha(objective)
        small, start = thinned(sample, 600), dispersion.with_shape(sample, start)
        small = without_impossible(small, start)
        first = efficiency.efficient_alpha(*dispersion.held(small, start, dispersion.SHAPE))
        bottom = np.minimum(first, most)
        # A robust start can be far sharper than the fit, whose efficiency is what matters.
        plain = objective.model.location in objective.variables and objective.alike
        if (not plain or len(objective.variables) > 2) and not isinstance(objective, Assembled):
            fit = minimise(small.scored_by(objective.score, 1 + bottom), start)
            at = np.where(fit.found[:, None], fit.theta, start)
            bottom = efficiency.efficient_alpha(*dispersion.held(small, at, dispersion.SHAPE))
            bottom = np.minimum(bottom, most)
        # The sums over counts are laid out for gamma up to 2, past which a free shape finds spikes.
        if objective.model.support.discrete or objective.shapes:
            most = np.minimum(most, 1)
        if isinstance(objective, Assembled) and objective.model.dim:
            most = np.minimum(most, efficiency.normal_alpha(objective, _LEAST_EFFICIENCY))
        top = np.clip((_LINKED_SPAN if objective.model.links else _SPAN) * first, bottom, most)
        weights = None
        if objective.main and sample.main and objective.p and objective.model.predictor:
            weights = covariate_weights(objective.main.covariates, sample.main.covariates)
        step, support = starts.rounding_step(sample), objective.model.support
        if objective.model.log_jacobian != 0:
            step = step / support.slope(support.to_line(np.median(sample.x, axis=1)))
        return cls(objective, start, bottom, top, step, weights)

    def take(self, which: np.ndarray) -> Ladder:
        """Some samples, or one several times."""
        start, bottom, top, step = (
            a[which] for a in (self.start, self.bottom, self.top, self.step)
        )
        return Ladder(self.objective.take(which), start, bottom, top, step, self.covariates)

    def rows(self, rows: np.ndarray) -> Ladder:
        """The same rungs, for some rows of every sample."""
        covariates = None if self.covariates is None else self.covariates[rows]
        return replace(self, objective=self.objective.rows(rows), covariates=covariates)

    def alpha_at(self, height: np.ndarray) -> np.ndarray:
        """Each sample's alpha at its ``height``."""
        return self.bottom * (self.top / self.bottom) ** height

    @np.errstate(all="ignore")
    def height_at(self, alpha: np.ndarray) -> np.ndarray:
        """The inverse of `alpha_at`, held between 0 and 1."""
        height = np.log(alpha / self.bottom) / np.log(self.top / self.bottom)
        return np.clip(np.nan_to_num(height), 0, 1)

    def scored(self, alpha: np.ndarray, height: np.ndarray) -> Objective:
        """The objective at ``alpha``, with the covariate weights of ``height``."""
        objective = self.objective.scored_by(self.objective.score, 1 + alpha)
        if self.covariates is None or self.covariates.min() == 1 or not height.any():
            return objective
        fade = np.minimum(height / _WEIGHTED_FROM, 1)[:, None]
        return replace(objective, weights=1 - fade * (1 - self.covariates))

    @np.errstate(all="ignore")
    def fit(self, objective: Objective, start: np.ndarray) -> Rungs:
        """Minimise a `scored` objective on all its rows, from a ``start`` that is near already."""
        first = with_deletions(objective, start)
        if isinstance(first, dispersion.Widened) and first.n > SCREEN_ROWS:
            # The score is so flat in a dispersion near 1 that it would cut every joint step short.
            moved = minimise(*dispersion.held(first, start, dispersion.SHAPE)).theta
            start = np.c_[moved, start[:, moved.shape[1] :]]
        return refitted(objective, minimise(first, start), first)

    @np.errstate(all="ignore")
    def approximate(self, objective: Objective, *, deleting: bool = True) -> Rungs:
        """Minimise from the ladder's start; for a large sample, on a subsample and no further."""
        part = objective if self._subsample is None else objective.rows(self._subsample)
        first = without_impossible(part, self.start)
        rungs = Rungs(first, minimise(first, self.start))
        rungs = refitted(part, rungs.solution, first) if deleting else rungs
        used, solution = self._without_collapses(rungs)
        solution.theta[~solution.found] = self.start[~solution.found]
        return Rungs(used if self._subsample is None else objective, solution)

    @property
    def is_subsampled(self) -> bool:
        """Whether `approximate` leaves rows out."""
        return self._subsample is not None

    @cached_property
    def _subsample(self) -> np.ndarray | None:
        return thinning(self.objective, SUBSAMPLE)

    def _without_collapses(self, rungs: Rungs) -> Rungs:
        """Fail the minima that are on their way to an exact fit of a few rows.

        Their density is higher than the rounding of the data allows, or makes every count certain.
        Or, above the bottom rung, it rules out most of the rows, or is far higher than the start's.
        With many rows for each coefficient, that last is more likely the start's fault.
        """
        objective, solution = rungs
        raised = objective.gamma - 1 > self.bottom * (1 + 1e-9)
        if objective.model.dim:
            if isinstance(objective, Assembled):
                middle = 2 * np.median(objective.falls(solution.theta), axis=1)
                solution.status[raised & (middle > chdtri(objective.model.dim, _FAR))] = (
                    Status.FAILED
                )
            return rungs
        heights = objective.model.logpdf(objective.x, objective.values(solution.theta))
        if objective.model.support.discrete:
            solution.status[heights.min(axis=1) > -1e-9] = Status.FAILED
            return rungs
        peaks, first = (
            objective.loss.log_peak(objective.centred_values(theta))
            for theta in (solution.theta, self.start)
        )
        peak, most = (
            np.median(peaks, axis=1),
            max(_SHARPEST, self.objective.n / max(objective.p, 1) / 2),
        )
        sharp = peak > np.median(first, axis=1) + np.log(most)
        sharp = sharp | (np.median(peaks - heights, axis=1) > REMOTE**2 / 2)
        sharp &= raised
        solution.status[sharp | (peak + np.log(self.step) > 0)] = Status.FAILED
        return rungs


def widest(nominal: Objective, start: np.ndarray) -> tuple[Objective, Spreads | None]:
    """What the rungs are fitted to: under the default score, with a free dispersion or spreads."""
    if nominal.score.adaptive or isinstance(nominal, Assembled):
        return nominal, None
    return with_level_spreads(dispersion.widened(nominal), start)


def flexibility(objective: Objective) -> float:
    """The number of coefficients, raised where a continuous density has more ways to close in.

    A free shape lets a high rung close in on a few rows from one side. Under a link it listens most
    to the rows with the tallest densities, and a free spread can shrink onto those.
    """
    model, count = objective.model, max(objective.q, 1)
    if isinstance(objective, Assembled):  # its variance can shrink along any of its axes
        return objective.q + _JOINT * (objective.joint_values or 1) / (1 + bool(objective.q))
    if model.dim or model.support.discrete or len(objective.variables) < 2:
        return count
    return count * (_LINKED if model.links else 1) + _SHAPE * objective.shapes


def largest_alpha(objective: Objective) -> np.ndarray:
    """The alpha (batch,) past which chance fits attract the score; binary rows count by events."""
    rows = np.full(len(objective.x), objective.n)
    if objective.is_binary and objective.p:
        events = objective.x.sum(axis=1)
        rows = np.maximum(np.minimum(events, rows - events), 1)
    return ALPHA_PER_ROW * rows / flexibility(objective)
