"""Find by simulation where 95% credible limits must lie in order to cover.

Syring and Martin (2019) tune a posterior until its intervals cover the estimate in bootstrap
samples. No sample's posterior is drawn here. Its limits are taken to lie as many standard errors
from its own estimate as the observed limits do from theirs, which leaves one fit for each sample
and makes the tuned limits those of a studentised bootstrap. Distance is measured on a scale that
stabilises the variance, with the other parameters refitted to first order at the limit. In
location-scale models and their regressions this distance is a pivot, so the limits are exact.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from srlib.engine import moments
from srlib.engine.estimation import estimate
from srlib.engine.objective import Objective
from srlib.engine.ordering import in_order
from srlib.engine.record import Estimate, Start
from srlib.engine.solver import minimise
from srlib.engine.uncertainty import MODELLED, t_over_normal
from srlib.errors import InferenceError
from srlib.priors.godambe import in_chunks, varying

REPLICATIONS = 999
MAX_SIZE = 20_000  # values in the sample times parameters
TAILS = np.array([0.025, 0.975])
_KNOTS = np.sinh(np.linspace(-5, 5, 61)) / np.sinh(5)


class Goal(NamedTuple):
    """The ``limits`` (2, k) to match; NaN for a parameter that takes a given ``spread`` instead."""

    limits: np.ndarray
    spread: np.ndarray


def check_simulable(fitted: Estimate) -> None:
    """Refuse a fit whose model is in doubt, or which is too large to simulate."""
    if fitted.information not in MODELLED:
        raise InferenceError(
            'calibration="bootstrap" simulates from the model, which this fit does not trust: its '
            f'information is "{fitted.information}". Use calibration="normalised", or fit '
            "without groups and with the default information."
        )
    if (size := fitted.objective.x.size * len(fitted.objective.names)) > MAX_SIZE:
        raise InferenceError(
            'calibration="bootstrap" is for small samples: values times parameters must be at '
            f'most {MAX_SIZE:,}, not {size:,}. Use calibration="normalised".'
        )


@np.errstate(all="ignore")
def covering_limits(fitted: Estimate, rng: np.random.Generator) -> Goal:
    """Simulate and refit, and turn the law of each estimate's error into 95% limits."""
    objective = in_order(
        fitted.objective.scored_by(fitted.objective.tuned_score, fitted.objective.gamma)
    )
    truth, k = objective.chart.off_edges(fitted.theta), len(objective.names)
    theta = _refits(objective, truth, fitted.asked, rng)
    goal, variance = Goal(np.full((2, k), np.nan), np.ones(k)), _variances(objective, truth)
    ratio, df = fitted.uncertainty.ratio[0], fitted.uncertainty.ratio_df[0]
    widening = np.sqrt(ratio) * t_over_normal(df, TAILS[1])
    # A lone parameter has nothing to adjust its standard error for.
    variances = variance if k == 1 and not objective.q else _variances(objective, theta)
    for j, domain in enumerate(objective.chart.domains):
        centre, points = (
            domain.to_line(objective.to_named(at)[..., j]) for at in (truth[0], theta)
        )
        knots, distances, widths = _ruler(objective, truth, j, np.sqrt(variance[0, j, j]))
        errors = np.interp(points, knots, distances) * np.interp(centre, knots, widths)
        errors /= _error_if(
            objective, theta, variances, j, centre, np.interp(centre, knots, widths)
        )
        quantiles = -np.nanquantile(errors, TAILS[::-1], method="weibull")
        quantiles += (widening[j] - 1) * (quantiles - quantiles.mean())
        observed = distances * widths / _error_if(objective, truth, variance, j, knots, widths)
        above = np.fmax.accumulate(np.where(distances > 0, observed, 0))
        observed = above + np.fmin.accumulate(np.where(distances < 0, observed, 0)[::-1])[::-1]
        # An edge censors the estimates and may leave no room for a limit, so there we only widen.
        reach = np.abs(quantiles).max()
        room = min(-distances[0], distances[-1]) > reach + 0.5
        if room and observed[0] < quantiles[0] < quantiles[1] < observed[-1]:
            goal.limits[:, j] = domain.from_line(np.interp(quantiles, observed, knots))
        else:
            goal.spread[j] = np.fmax(reach / ndtri(TAILS[1]), 1.0)
    return goal


def _refits(
    objective: Objective, truth: np.ndarray, start: Start, rng: np.random.Generator
) -> np.ndarray:
    """The estimates from simulated samples, leaving out those that have none."""
    samples = objective.simulate(truth, rng, REPLICATIONS)
    if objective.loss.bounded:  # which minimum is reached depends on the start
        refits = estimate(samples, start, rivals=False).solution
    else:
        refits = minimise(samples, np.repeat(truth, REPLICATIONS, axis=0))
    if refits.found.sum() < REPLICATIONS / 2:
        raise InferenceError(
            "Most samples simulated from this fit have no estimate, so the bootstrap cannot tune "
            'the posterior. Use calibration="normalised", a larger gamma or fewer parameters.'
        )
    return objective.chart.off_edges(objective.chart.wrap(refits.theta[refits.found], truth))


def _variances(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The variance of the user's parameters at each row of ``theta``."""
    V = in_chunks(objective, lambda rows: moments.expected(objective, rows).V, theta)
    return objective.named_variance(V)


def _error_if(
    objective: Objective, theta: np.ndarray, variances: np.ndarray, j: int, value: Any, alone: Any
) -> np.ndarray:
    """The standard error of coordinate ``j`` if it were known to be ``value``.

    The other estimates in ``theta`` follow it along their regression. Where they have no bearing
    on the standard error, it is ``alone``.
    """
    chart, free = objective.chart, varying(objective)
    if j < objective.q or j not in free:
        return np.sqrt(variances[:, j, j])
    if free == [j]:
        return alone
    point = chart.to_line(theta)
    moves = variances[:, j] / chart.slope(point)
    point = point + objective.from_named(moves * ((value - point[:, j]) / moves[:, j])[:, None])
    moved = chart.from_line(np.where(np.isfinite(point), point, chart.to_line(theta)))
    return np.sqrt(_variances(objective, moved)[:, j, j]) / chart.domains[j].slope(value)


def _ruler(objective: Objective, truth: np.ndarray, j: int, error: float) -> tuple[np.ndarray, ...]:
    """Knots of a coordinate, their distances from the truth, and the standard error at each.

    Distance counts local standard errors, with the other parameters held at the truth.
    """
    domain = objective.chart.domains[j]
    centre = domain.to_line(objective.to_named(truth)[0, j])
    reach = domain.period / 2 if domain.period else 16.0 if domain.edges else 1000 * error
    knots, widths = centre + reach * _KNOTS, np.full(len(_KNOTS), error)
    if j >= objective.q and j in varying(objective):
        theta = np.repeat(truth, len(knots), axis=0)
        theta[:, j] = domain.from_line(knots)
        widths = np.sqrt(_variances(objective, theta)[:, j, j]) / domain.slope(knots)
    knots, widths = knots[np.isfinite(widths)], widths[np.isfinite(widths)]
    distances = np.r_[0, np.cumsum(np.diff(knots) / np.sqrt(widths[1:] * widths[:-1]))]
    return knots, distances - np.interp(centre, knots, distances), widths
