"""Set up a posterior, tune its spread where that is called for, and weigh draws from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from srlib.bayes.bootstrap import TAILS, Goal, check_simulable, covering_limits
from srlib.bayes.calibration import Calibration, calibrate
from srlib.bayes.pilot import Pilot
from srlib.bayes.priors import Factor, Prior, build_prior
from srlib.bayes.region import settle
from srlib.bayes.target import Frame, Target
from srlib.engine.fitted import Fitted

_DRAWS = 6000
_LEAST_SPREAD = 0.85


class Weighted(NamedTuple):
    """Draws (size, k) of the user's parameters, with weights that sum to one."""

    values: np.ndarray
    weights: np.ndarray

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The quantiles of each parameter, (levels, k)."""
        return np.quantile(self.values, levels, 0, weights=self.weights, method="inverted_cdf")


@np.errstate(invalid="ignore")
def weigh(target: Target, pilot: Pilot, rng: np.random.Generator, size: int = _DRAWS) -> Weighted:
    """An importance sample of ``target``, from the mixture that its pilot fitted."""
    v = pilot.mixture.draw(size, rng)
    log_weights = target(v) - pilot.mixture.densities(v)[0]
    kept = np.isfinite(log_weights)
    values = target.calibration.problem.chart.from_line(target.locate(v[kept]))
    return Weighted(values, softmax(log_weights[kept]))


def prepare(
    fitted: Fitted,
    rng: np.random.Generator,
    prior: Any = "reference",
    calibration: str = "normalised",
    root: str = "principal",
    coordinates: Any = None,
    bounds: Any = None,
    progress: Callable[[int], object] = int,
) -> tuple[Target, Pilot]:
    """The posterior on its final region, with a pilot sample of it."""

    def settled(kernel: Calibration, density: Prior, within: Any) -> tuple[Target, Pilot]:
        wider = _widened(fitted, kernel.spread)
        box = np.empty((2, len(kernel.spread)))
        target = Target(kernel, density, Frame.around(wider, kernel), box, progress)
        return settle(wider, target, within)

    kernel, density = calibrate(fitted, calibration, root, coordinates), build_prior(fitted, prior)
    if calibration == "bootstrap":
        check_simulable(fitted)
    elif calibration != "normalised" or np.isinf(fitted.df).all():
        return settled(kernel, density, bounds)
    # Tuning under the user's own prior or bounds would undo what they say.
    own = isinstance(prior, str) and prior == "reference"
    target, pilot = settled(kernel, density if own else build_prior(fitted, "reference"), None)
    if calibration == "bootstrap":
        kernel = _matched(kernel, weigh(target, pilot, rng), covering_limits(fitted, rng))
    else:  # a default posterior must not vary with the user's seed
        kernel = _as_wide_as_t(fitted, kernel, weigh(target, pilot, np.random.default_rng(0)))
    return settled(kernel, _carried(density, target.prior, kernel), bounds)


def credible_limits(
    fitted: Fitted, alpha: float, rng: np.random.Generator, calibration: str = "normalised"
) -> np.ndarray:
    """Equal-tailed limits (k, 2) under the reference prior, by importance sampling alone."""
    draws = weigh(*prepare(fitted, rng, calibration=calibration), rng)
    return draws.quantiles(np.array([alpha / 2, 1 - alpha / 2])).T


def _widened(fitted: Fitted, spread: np.ndarray) -> Fitted:
    """The same fit with its standard errors multiplied by ``spread``, to size the region."""
    if (spread == 1).all():
        return fitted
    back, sandwich = fitted.problem.back, fitted.sandwich
    shrink = np.linalg.solve(back, back / spread[:, None])
    K, J = (shrink.T @ matrix @ shrink for matrix in (sandwich.K, sandwich.J))
    return replace(fitted, sandwich=replace(sandwich, K=K, J=J))


@np.errstate(all="ignore")
def _matched(kernel: Calibration, draws: Weighted, goal: Goal) -> Calibration:
    """Stretch and move the posterior so that its 95% limits are those of ``goal``.

    Under a robust score, a posterior much wider than the goal has seen something that simulated
    samples lack, such as doubtful outliers. It is narrowed only a little, and moved only so far as
    to hold the goal.
    """
    problem, chart = kernel.problem, kernel.coordinates
    centre = problem.back @ kernel.mode
    low, high = chart.to_line(draws.quantiles(TAILS)) - centre
    lower, upper = chart.to_line(goal.limits) - centre
    spread = np.where(np.isnan(lower), goal.spread, (upper - lower) / (high - low))
    spread = np.maximum(spread, _LEAST_SPREAD * problem.loss.bounded)
    shift = np.nan_to_num(np.clip(0, upper - spread * high, lower - spread * low))
    return kernel.retuned(spread, shift)


def _carried(prior: Prior, reference: Prior, kernel: Calibration) -> Prior:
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


def _as_wide_as_t(fitted: Fitted, kernel: Calibration, draws: Weighted) -> Calibration:
    """Widen to the t intervals, counting what an unknown scale has already added to the tails."""
    low, high = kernel.coordinates.to_line(draws.quantiles(TAILS))
    errors = fitted.errors / kernel.coordinates.slope(kernel.mode)
    quantile = stdtrit(fitted.df, TAILS[1])
    spread = np.clip(2 * quantile * errors / (high - low), 1, quantile / ndtri(TAILS[1]))
    return kernel.retuned(np.where(np.isinf(fitted.df), 1.0, spread), kernel.shift)
