"""Stretch a posterior until its 95% limits match those of a bootstrap, or of the intervals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from srlib.bayes.bootstrap import TAILS, Goal
from srlib.bayes.calibration import Calibration
from srlib.bayes.importance import Weighted
from srlib.bayes.poles import LOGIT_LIMIT
from srlib.engine.ordering import thinned
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import t_over_normal
from srlib.errors import fixed_stream
from srlib.inference.auto import EXPANSION_WORK
from srlib.inference.intervals import limits
from srlib.priors.prior import Factor, Prior

_MANY_ROWS = 10_000  # from here on, the default limits are as good as those of r_S
_LEAST_SPREAD = 0.85


def widened(fitted: Estimate, spread: np.ndarray) -> Estimate:
    """The same fit with its standard errors multiplied by ``spread``, to size the region."""
    if (spread == 1).all():
        return fitted
    shrink, sandwich = fitted.objective.scaling(1 / spread), fitted.joint
    K, J = (shrink.T @ matrix @ shrink for matrix in (sandwich.K, sandwich.J))
    return fitted.knowing(joint=replace(sandwich, K=K, J=J))


@np.errstate(all="ignore")
def matched(
    kernel: Calibration, draws: Weighted, goal: Goal, least: float = _LEAST_SPREAD
) -> Calibration:
    """Stretch and move the posterior so that its 95% limits are those of ``goal``.

    Under a robust score, a posterior much wider than the goal has seen something that simulated
    samples lack, such as doubtful outliers. It is narrowed only a little, and moved only so far as
    to hold the goal.
    """
    objective, chart = kernel.objective, kernel.coordinates
    centre = objective.to_named(kernel.mode)
    low, high = chart.to_line(draws.interval(2 * TAILS[0]).T) - centre
    lower, upper = chart.to_line(goal.limits) - centre
    spread = np.where(np.isnan(lower), goal.spread, (upper - lower) / (high - low))
    spread = np.maximum(spread, least * objective.loss.bounded)
    shift = np.nan_to_num(np.clip(0, upper - spread * high, lower - spread * low))
    return kernel.retuned(spread, shift)


def carried(prior: Prior, reference: Prior, kernel: Calibration) -> Prior:
    """Stretch the reference factors of ``prior`` with the kernel, in the form that tuning saw.

    The whole posterior then moves as one. A kernel that moved alone could slide a plateau under
    the mass of the prior.
    """
    objective, chart = kernel.objective, kernel.coordinates
    centre = chart.to_line(objective.to_named(kernel.estimate))

    def carry(factor: Factor, j: int | None) -> Factor:
        """Move a density of parameter ``j``, or a mere multiplier if there is none."""

        def moved(theta: np.ndarray, point: np.ndarray) -> np.ndarray:
            new = chart.to_line(objective.to_named(theta))
            old = centre + (new - centre - kernel.shift) / kernel.spread
            before = objective.from_named(chart.from_line(old))
            was = objective.chart.to_line(before)
            if j is None:
                return factor(before, was)
            own, scale = objective.chart.domains[j].slope, chart.domains[j].slope
            jacobian = scale(old[:, j]) * own(point[:, j]) / (scale(new[:, j]) * own(was[:, j]))
            return factor(before, was) + np.log(jacobian)

        return moved

    factors, supports = dict(prior.factors), dict(prior.supports)
    for j, name in enumerate(objective.names):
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


@np.errstate(all="ignore")
def carried_box(box: np.ndarray, kernel: Calibration) -> np.ndarray:
    """Stretch a region (2, k) with the kernel. An end at the edge of a domain stays there."""
    own, chart = kernel.objective.chart, kernel.coordinates
    centre, ends = chart.to_line(kernel.objective.to_named(kernel.estimate)), own.from_line(box)
    moved = chart.from_line(centre + kernel.shift + kernel.spread * (chart.to_line(ends) - centre))
    moved = own.to_line(moved)
    at_edge = own.bounded & (np.abs(box) >= LOGIT_LIMIT) & (own.high - own.low < np.inf)
    moved = np.where(np.isnan(moved), [[-LOGIT_LIMIT], [LOGIT_LIMIT]], moved)
    whole_turn = np.isclose(box[1] - box[0], 2 * own.half_turn)
    return np.where(at_edge | whole_turn | np.isinf(moved), box, moved)


@np.errstate(divide="ignore")
def with_t_tails(fitted: Estimate) -> Estimate:
    """Widen moderated coefficients by their t quantiles, along axes that no coding moves."""
    assert fitted.moderation
    variance, df, *_ = fitted.moderation.axes[1]
    # Most contrasts mix several axes, and so have more degrees of freedom than any one of them.
    p, least = fitted.objective.p, 1 / fitted.moderation.spare
    own = np.maximum(1 / df - least, 0)
    own[:, :p] *= (1 + 3 / (p + 2)) / 2
    widening = t_over_normal(1 / np.minimum(least + own, 1 / df), TAILS[1])
    widening[:, :p] /= _scale_widening(fitted)
    widening[:, fitted.objective.q :] = 1  # these are given their limits afterwards
    return fitted.knowing(joint=fitted.moderation.sandwich(variance * widening**2))


def _scale_widening(fitted: Estimate) -> float:
    """The part of a t quantile that a posterior gains by itself, from an unknown scale."""
    assert fitted.moderation
    spare = fitted.moderation.spare[0, 0] if fitted.objective.nuisance else np.inf
    return float(t_over_normal(spare, TAILS[1]))


@np.errstate(all="ignore")
def like_intervals(fitted: Estimate, kernel: Calibration, draws: Weighted) -> Calibration:
    """Give the posterior the small-sample accuracy of the confidence intervals.

    Each parameter that is not a coefficient takes the limits of r_S; or the default ones, where r_S
    has none or is not to be trusted. A predictor's coefficients share one factor. It makes up for
    the difference between what an unknown scale adds to their tails and what a t quantile would.
    """
    assert fitted.moderation
    objective, k = fitted.objective, len(fitted.objective.names)
    goal = Goal(np.full((2, k), np.nan), np.ones(k))
    for place in objective.linear_slices:
        rows = fitted.moderation.axes[0][0, place]
        along = Weighted(objective.from_named(draws.values) @ rows.T, draws.weights)
        lengths = np.diff(along.interval(2 * TAILS[0]))[:, 0]
        errors = np.sqrt(np.diag(rows @ fitted.joint.V[0] @ rows.T))
        errors *= _scale_widening(fitted) if place.stop == objective.p else 1.0
        goal.spread[place] = np.exp(np.log(2 * ndtri(TAILS[1]) * errors / lengths).mean())
    fits, chart, left = fitted, objective.chart, np.arange(k) >= objective.q
    expands = not (fits.counts or objective.without_expansions)
    quick = (
        left & ~fits.located & fits.regular & expands & (objective.q**2 <= objective.n < _MANY_ROWS)
    )
    quick &= float(objective.n) * k**3 < EXPANSION_WORK
    for method, suited in (("skew", quick), ("auto", True)):
        if (which := np.flatnonzero(left & suited)).size:
            ends = limits(fits, which, 2 * TAILS[0], method, fixed_stream())[0].T
            centre, turn = fits.uncertainty.centre[0, which], 1.9 * chart.half_turn[which]
            holds = (chart.low[which] < ends[0]) & (ends[0] < centre) & (centre < ends[1])
            holds &= ends[1] < np.minimum(chart.high[which], ends[0] + turn)
            goal.limits[:, which[holds]], left[which[holds]] = ends[:, holds], False
    return matched(kernel, draws, goal, least=0.0)


@np.errstate(all="ignore")
def excess_of_curve(fitted: Estimate, draws: Weighted) -> float:
    """How many times wider the posterior's band for a curve is than its confidence band."""
    objective = thinned(fitted.objective, 100)
    band = Weighted(objective.predictor(draws.values), draws.weights).interval(2 * TAILS[0])
    variance = objective.jacobian(fitted.theta).matrix_at_rows(fitted.joint.V)[0, 0, 0]
    wanted = 2 * ndtri(TAILS[1]) * np.sqrt(variance) * _scale_widening(fitted)
    return float(np.nanmedian(np.diff(band)[:, 0] / wanted))


def like_wald(fitted: Estimate, kernel: Calibration) -> Calibration:
    """Give a nearly normal kernel the centres and the t quantiles of Wald's intervals."""
    centre, estimate = (kernel.coordinates.to_line(a[0]) for a in (fitted.restored, fitted.named))
    spread = stdtrit(fitted.df[0], TAILS[1]) / ndtri(TAILS[1])
    return kernel.retuned(np.where(np.isinf(fitted.df[0]), 1.0, spread), centre - estimate)


@np.errstate(all="ignore")
def like_limits(fitted: Estimate, kernel: Calibration, draws: Weighted) -> Calibration:
    """Give each parameter its default limits, unless one of those lies on an edge."""
    chart, k = fitted.objective.chart, len(kernel.spread)
    ends = limits(fitted, np.arange(k), 2 * TAILS[0], "auto", fixed_stream())[0].T
    inside = (chart.low < ends[0]) & (ends[1] < chart.high)
    return matched(kernel, draws, Goal(np.where(inside, ends, np.nan), np.ones(k)), least=0.0)


def stretched(prior: Prior, kernel: Calibration) -> Prior:
    """Take a vector model's default prior at θ*, so that its poles stay where the kernel is 0."""

    def at_star(factor: Factor) -> Factor:
        return lambda theta, point: factor(kernel.stretch(theta, kernel.C), point)

    joint = {key: at_star(f) for key, f in prior.factors.items() if isinstance(key, tuple)}
    return replace(prior, factors=prior.factors | joint)


def as_wide_as_t(fitted: Estimate, kernel: Calibration, draws: Weighted) -> Calibration:
    """Widen to the t intervals, counting what an unknown scale has already added to the tails."""
    low, high = kernel.coordinates.to_line(draws.interval(2 * TAILS[0]).T)
    errors = fitted.errors[0] / kernel.coordinates.slope(kernel.mode)
    quantile = stdtrit(fitted.df[0], TAILS[1])
    spread = np.clip(2 * quantile * errors / (high - low), 1, quantile / ndtri(TAILS[1]))
    return kernel.retuned(np.where(np.isinf(fitted.df[0]), 1.0, spread), kernel.shift)
