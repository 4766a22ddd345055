"""Choose the region on which a posterior lives, and make sure that the choice does not matter.

With a bounded score and an improper prior the posterior has infinite mass, though nearly all of it
may be absurdly far away. So it is cut to a box, and the box is accepted only if tripling it would
leave the 95% limits where they are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srlib.bayes.pilot import Pilot, explore
from srlib.bayes.poles import LOGIT_LIMIT, MOST_AT_POLES, PoleCheck
from srlib.bayes.proposal import Mixture, seed_mixture
from srlib.bayes.target import Frame, Target
from srlib.engine import moments
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, fixed_stream
from srlib.priors.repairs import repaired
from srlib.reading.parameters import read_bounds

Range = tuple[float, float]

_FIRST_REACH = 8.0  # standard errors on each side
_NEGLIGIBLE = 3e-4  # a region grows until no more of the mass than this lies outside it
_MOVE = 0.01  # of an interval's width; half the promised 2%, to allow for the pilot's noise


@dataclass(frozen=True)
class _Limits:
    """The ends (2, k) that a region cannot pass, and which of them it simply takes as its own."""

    ends: np.ndarray
    taken: np.ndarray


def settle(fitted: Estimate, target: Target, bounds: Any) -> tuple[Target, Pilot]:
    """Return the target on its final region, with its final prior, and a pilot sample of it."""
    # The region and the prior belong to the posterior, so they must not vary with the user's seed.
    objective, rng = fitted.objective, fixed_stream()
    given = read_bounds(bounds, objective.names)
    while True:
        limits = _limits(fitted, target, given)
        settled, outside = _grow(fitted, target, limits, rng)
        if settled:
            box, pilot = settled
            target = replace(target, box=box)
            weights = pilot.weights * target.contains(target.frame.to_point(pilot.v)[0])
            if weights.sum() < 1 - _NEGLIGIBLE:  # the proposal puts weight outside the region
                return target, explore(target, pilot.mixture, rng)
            return target, replace(pilot, weights=weights / weights.sum())
        # A scale that runs off drags the locations with it, so it is blamed first.
        j = int(np.argmax(outside.sum(axis=0) * np.where(objective.chart.bounded, 10, 1)))
        if objective.names[j] not in target.prior.replaceable:
            raise InferenceError(
                f"This posterior is improper, or nearly so: widening the range of "
                f"{objective.names[j]!r} keeps moving its limits. Give "
                f"bounds={{{objective.names[j]!r}: (low, high)}}, or use the default prior and "
                "calibration."
            )
        side = int(outside[:, j].argmax())
        target = replace(target, prior=repaired(target.prior, fitted, j, side))


def whole_domain(fitted: Estimate, target: Target, bounds: Any) -> np.ndarray:
    """The box (2, k) that only the ``bounds``, the prior and the domains restrict."""
    return _limits(fitted, target, read_bounds(bounds, fitted.objective.names)).ends


def _limits(fitted: Estimate, target: Target, bounds: dict[str, Range]) -> _Limits:
    objective, chart = fitted.objective, fitted.objective.chart
    ends = np.array([chart.low, chart.high])
    for j, name in enumerate(objective.names):
        ranges = [each[name] for each in (bounds, target.prior.supports) if name in each]
        if np.isfinite(half_turn := (objective.circles if ranges else chart).half_turn[j]):
            ranges = _arcs(ranges, fitted.named[0, j], half_turn)
        for low, high in ranges:
            ends[:, j] = max(ends[0, j], low), min(ends[1, j], high)
        if not ends[0, j] < ends[1, j]:
            raise InferenceError(
                f"The bounds, the prior and the domain of {name!r} have no value in common. Widen "
                "the bounds or the prior."
            )
    ends = chart.to_line(ends)
    far = np.array([(np.inf, 600.0, LOGIT_LIMIT)[domain.edges] for domain in chart.domains])
    return _Limits(np.clip(ends, -far, far), np.isfinite(ends))


def _arcs(ranges: list[Range], estimate: float, half_turn: float) -> list[Range]:
    """An angle's ranges, on the turn nearest its estimate; without any, that whole turn."""
    arcs = []
    for low, high in ranges:
        if high - low < 2 * half_turn:
            turns = 2 * half_turn * round(((low + high) / 2 - estimate) / (2 * half_turn))
            arcs.append((low - turns, high - turns))
    return arcs or [(estimate - half_turn, estimate + half_turn)]


@np.errstate(all="ignore")
def _grow(
    fitted: Estimate, target: Target, limits: _Limits, rng: np.random.Generator
) -> tuple[tuple[np.ndarray, Pilot] | None, np.ndarray]:
    """Widen the sides that have mass beyond them.

    Returns the box and its pilot, or None if that never ends; and the mass beyond each side.
    """
    frame, objective, sides = target.frame, fitted.objective, np.array([[-1.0], [1.0]])
    estimate = objective.to_named(frame.centre)
    centre = np.clip(estimate, *limits.ends)
    variance = objective.named_variance(frame.covariance * np.outer(frame.scale, frame.scale))
    error = np.sqrt(np.diag(variance))
    mixture, reach, prior_reach = _first_guess(fitted, target, centre, _FIRST_REACH * error)
    # Under a default prior, a tail that holds much of the mass is a plateau and not a posterior.
    anchored = not target.prior.informative and (centre == estimate).all()
    room, before = np.where(limits.taken, np.inf, np.abs(limits.ends - centre)), np.inf
    poles = PoleCheck.of(target)
    if anchored and (at_poles := poles.along_ridges(limits.ends)) is not None:
        return None, at_poles
    tried = []
    for _ in range(9):
        box, wide = (
            np.where(limits.taken, limits.ends, np.clip(centre + sides * half, *limits.ends))
            for half in (reach, np.maximum(3 * reach, prior_reach))
        )
        pilot = explore(
            replace(target, box=wide), mixture, rng, poles.is_passed if anchored else None
        )
        if (at_poles := pilot.weights @ poles.beyond(pilot.v)).max() > MOST_AT_POLES:
            return None, at_poles
        where = target.locate(pilot.v)
        beyond = np.stack([where < box[0], where > box[1]])
        mass, inside = pilot.weights @ beyond, np.logical_not(beyond.any(axis=(0, 2)))
        outside = 1 - pilot.weights @ inside
        if outside < _NEGLIGIBLE:
            return (box, pilot), mass
        tried.append((outside, box, pilot, where, inside))
        widen = mass > min(_NEGLIGIBLE, mass.max()) / 4
        # Coefficients are correlated, so the tail of one is cut off by the box of another.
        widen[:, : objective.q] = widen[:, : objective.q].any()
        reach = np.where(widen, 3 * reach, reach)
        rising = outside > min(1.5 * before + 3 * _NEGLIGIBLE, 0.4)
        if (anchored and rising and not target.taper) or (1.2 * reach > room)[mass > 0].any():
            break
        mixture, before = pilot.mixture, min(before, outside)
    outside, box, pilot, where, inside = min(tried, key=lambda attempt: attempt[0])
    steady = outside < 0.1 and _movement(fitted, where, pilot.weights, inside) < _MOVE
    return (box, pilot) if steady else None, mass


def _first_guess(
    fitted: Estimate, target: Target, centre: np.ndarray, reach: np.ndarray
) -> tuple[Mixture, np.ndarray, np.ndarray]:
    """A mixture over the known modes, the first half-widths, and how far the prior reaches."""
    objective, frame, calibration = fitted.objective, target.frame, target.calibration
    reach, prior_reach = np.stack([reach, reach]), np.zeros((2, len(centre)))
    modes = [(frame.from_point(objective.from_named(centre)), frame.covariance)]
    if (rival := fitted.rival).found[0] and not (target.taper and fitted.ladder):
        theta = objective.chart.wrap(rival.theta, fitted.theta)
        point = objective.chart.to_line(calibration.stretch(theta, np.linalg.inv(calibration.C)))[0]
        error = np.sqrt(np.diag(objective.named_variance(moments.expected(objective, theta).V[0])))
        if np.isfinite(point + error).all():
            modes.append((frame.from_point(point), frame.covariance))
            gap = np.outer([-1, 1], objective.to_named(point) - centre)
            span = gap + _FIRST_REACH * error / objective.chart.slope(point)
            if fitted.rival_share[0] > _NEGLIGIBLE / 10 or calibration.weight == 1:
                reach = np.maximum(reach, span)
    middle, covariance = centre.copy(), np.diag((reach[0] / _FIRST_REACH) ** 2)
    for name, distribution in target.prior.given.items():
        j = objective.names.index(name)
        domain = objective.circles.domains[j]
        inverse = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
        quantiles = domain.to_line(inverse([1e-4, 0.16, 0.5, 0.84, 1 - 1e-4]))
        quantiles += domain.wrap(quantiles[2], centre[j]) - quantiles[2] if domain.period else 0.0
        prior_reach[:, j] = np.nan_to_num([-1, 1] * (quantiles[[0, -1]] - centre[j]), posinf=0.0)
        if np.isfinite(quantiles[1:4]).all():
            middle[j] = quantiles[2]
            covariance[j, j] = ((quantiles[3] - quantiles[1]) / 2) ** 2
            modes.append(_given_value(frame, objective.named_rows(j), middle[j], covariance[j, j]))
    return seed_mixture(modes), reach, prior_reach


def _given_value(
    frame: Frame, row: np.ndarray, mean: float, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The first guess, with one of the user's parameters given this mean and variance instead."""
    direction = row * frame.scale
    own = direction @ frame.covariance @ direction
    gain = frame.covariance @ direction / own
    change = max(variance, 1e-12 * own) - own
    return gain * (mean - row @ frame.centre), frame.covariance + change * np.outer(gain, gain)


def _movement(
    fitted: Estimate, where: np.ndarray, weights: np.ndarray, inside: np.ndarray
) -> float:
    """The largest shift of a 95% limit on dropping the draws outside, over its interval's width.

    A limit that has run against an edge moves only in its coordinate, so both scales are tried.
    """
    worst, chart, where = 0.0, fitted.objective.chart, where[weights > 0]
    for values in (*where.T, *chart.from_line(where).T[chart.bounded]):
        wide, cut = (
            np.quantile(values, [0.025, 0.975], weights=w[weights > 0], method="inverted_cdf")
            for w in (weights, weights * inside)
        )
        worst = max(worst, np.abs(wide - cut).max() / (cut[1] - cut[0]))
    return worst
