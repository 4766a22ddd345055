"""Stretch a posterior until its 95% limits match those of a bootstrap, or of t intervals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from srlib.bayes.bootstrap import TAILS, Goal
from srlib.bayes.calibration import Calibration
from srlib.bayes.importance import Weighted
from srlib.bayes.priors import Factor, Prior
from srlib.engine.fitted import Fitted

_LEAST_SPREAD = 0.85


def widened(fitted: Fitted, spread: np.ndarray) -> Fitted:
    """The same fit with its standard errors multiplied by ``spread``, to size the region."""
    if (spread == 1).all():
        return fitted
    back, sandwich = fitted.problem.back, fitted.sandwich
    shrink = np.linalg.solve(back, back / spread[:, None])
    K, J = (shrink.T @ matrix @ shrink for matrix in (sandwich.K, sandwich.J))
    return replace(fitted, sandwich=replace(sandwich, K=K, J=J))


@np.errstate(all="ignore")
def matched(kernel: Calibration, draws: Weighted, goal: Goal) -> Calibration:
    """Stretch and move the posterior so that its 95% limits are those of ``goal``.

    Under a robust score, a posterior much wider than the goal has seen something that simulated
    samples lack, such as doubtful outliers. It is narrowed only a little, and moved only so far as
    to hold the goal.
    """
    problem, chart = kernel.problem, kernel.coordinates
    centre = problem.back @ kernel.mode
    low, high = chart.to_line(draws.interval(2 * TAILS[0]).T) - centre
    lower, upper = chart.to_line(goal.limits) - centre
    spread = np.where(np.isnan(lower), goal.spread, (upper - lower) / (high - low))
    spread = np.maximum(spread, _LEAST_SPREAD * problem.loss.bounded)
    shift = np.nan_to_num(np.clip(0, upper - spread * high, lower - spread * low))
    return kernel.retuned(spread, shift)


def carried(prior: Prior, reference: Prior, kernel: Calibration) -> Prior:
    """Stretch the reference factors of ``prior`` with the kernel, in the form that tuning saw.

    The whole posterior then moves as one. A kernel that moved alone could slide a plateau under
    the mass of the prior.
    """
    problem, chart = kernel.problem, kernel.coordinates
    centre = chart.to_line(problem.back @ kernel.estimate)

    def carry(factor: Factor, j: int | None) -> Factor:
        """Move a density of parameter ``j``, or a mere multiplier if there is none."""

        def moved(theta: np.ndarray, point: np.ndarray) -> np.ndarray:
            new = chart.to_line(theta @ problem.back.T)
            old = centre + (new - centre - kernel.shift) / kernel.spread
            before = problem.from_named(chart.from_line(old))
            was = problem.chart.to_line(before)
            if j is None:
                return factor(before, was)
            own, scale = problem.chart.domains[j].slope, chart.domains[j].slope
            jacobian = scale(old[:, j]) * own(point[:, j]) / (scale(new[:, j]) * own(was[:, j]))
            return factor(before, was) + np.log(jacobian)

        return moved

    factors, supports = dict(prior.factors), dict(prior.supports)
    for j, name in enumerate(problem.names):
        if name in prior.replaceable and name in reference.factors:
            factors[name] = carry(reference.factors[name], j)
        if name in prior.replaceable and (key := (name, "taper")) in reference.factors:
            factors[key] = carry(reference.factors[key], None)
        if name in prior.replaceable and name in reference.supports:
            scale = chart.domains[j]
            gaps = scale.to_line(np.array(reference.supports[name])) - centre[j]
            supports[name] = tuple(
                scale.from_line(centre[j] + kernel.shift[j] + kernel.spread[j] * gaps)
            )
    replaceable = prior.replaceable & reference.replaceable
    repairs = {name: how for name, how in reference.repairs.items() if name in prior.replaceable}
    return replace(
        prior, factors=factors, supports=supports, replaceable=replaceable, repairs=repairs
    )


def as_wide_as_t(fitted: Fitted, kernel: Calibration, draws: Weighted) -> Calibration:
    """Widen to the t intervals, counting what an unknown scale has already added to the tails."""
    low, high = kernel.coordinates.to_line(draws.interval(2 * TAILS[0]).T)
    errors = fitted.errors / kernel.coordinates.slope(kernel.mode)
    quantile = stdtrit(fitted.df, TAILS[1])
    spread = np.clip(2 * quantile * errors / (high - low), 1, quantile / ndtri(TAILS[1]))
    return kernel.retuned(np.where(np.isinf(fitted.df), 1.0, spread), kernel.shift)
