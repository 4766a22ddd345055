"""Set up a posterior: its kernel, its prior, any tuning of its spread, and its region."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from srlib.bayes.bootstrap import check_simulable, covering_limits
from srlib.bayes.calibration import Calibration, calibrate
from srlib.bayes.importance import Weighted, weigh
from srlib.bayes.pilot import Pilot, explore
from srlib.bayes.polynomial import Polynomial
from srlib.bayes.proposal import FEW
from srlib.bayes.region import settle, whole_domain
from srlib.bayes.spread import (
    as_wide_as_t,
    carried,
    carried_box,
    excess_of_curve,
    like_intervals,
    like_limits,
    like_wald,
    matched,
    stretched,
    widened,
    with_t_tails,
)
from srlib.bayes.taper import Taper
from srlib.bayes.target import Frame, Target
from srlib.engine.assembled import Assembled
from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, fixed_stream
from srlib.priors.prior import Prior, build_prior
from srlib.reading.parameters import read_bounds

_TEMPERINGS = 6
_NO_SHARE = 1e-6  # of the posterior, at a rival minimum
_SLACK = 0.05  # in log density, at the furthest of 2,000 draws


def prepare(
    fitted: Estimate,
    rng: np.random.Generator,
    prior: Any = "reference",
    calibration: str = "normalised",
    root: str = "principal",
    coordinates: Any = None,
    bounds: Any = None,
    progress: Callable[[int], object] = int,
    *,
    exact: bool = False,
) -> tuple[Target, Pilot | None]:
    """The posterior on its final region, with a pilot sample if it has few enough parameters.

    Unless it must be ``exact``, a `Polynomial` stands in for the score if the two agree.
    """
    options = rng, prior, calibration, root, coordinates, bounds, progress
    alone = not (fitted.at_boundary or fitted.rival_share[0] > _NO_SHARE)
    if alone and not exact and (polynomial := Polynomial.of(fitted.objective, fitted.theta)):
        with suppress(InferenceError):  # the score itself will show whether that was real
            target, pilot = _prepared(fitted, polynomial, *options)
            if _is_faithful(target, pilot):
                return target, pilot
    return _prepared(fitted, None, *options)


def _is_faithful(target: Target, pilot: Pilot | None) -> bool:
    """Whether the polynomial agrees with the score in both tails of each parameter, and beyond."""
    if pilot is None:
        return False
    kernel, exact = target.calibration, replace(target.calibration, polynomial=None)
    v = pilot.v[fixed_stream().choice(len(pilot.v), 2000, p=pilot.weights)]
    theta = kernel.objective.chart.from_line(target.frame.to_point(v)[0])
    heights = kernel.log_kernel(theta)
    tails = np.unique(np.r_[v.argmin(axis=0), v.argmax(axis=0), heights.argmin()])
    return bool(np.abs(exact.log_kernel(theta[tails]) - heights[tails]).max() < _SLACK)


def _prepared(
    fitted: Estimate,
    polynomial: Polynomial | None,
    rng: np.random.Generator,
    prior: Any,
    calibration: str,
    root: str,
    coordinates: Any,
    bounds: Any,
    progress: Callable[[int], object],
) -> tuple[Target, Pilot | None]:
    objective, normalised = fitted.objective, calibration in ("normalised", "bootstrap")
    if normalised and fitted.moderation:
        fitted = with_t_tails(fitted)

    def unbounded(kernel: Calibration, density: Prior, within: Any) -> Target:
        taper, box = None, np.empty((2, len(kernel.spread)))
        if normalised and objective.levels_off and _is_centred(fitted, density, within):
            taper = Taper.around(fitted, kernel)
        frame = Frame.around(widened(fitted, kernel.spread), kernel)
        return Target(kernel, density, frame, box, progress, taper)

    def settled(kernel: Calibration, density: Prior, within: Any) -> tuple[Target, Pilot]:
        return settle(widened(fitted, kernel.spread), unbounded(kernel, density, within), within)

    kernel, density = calibrate(fitted, calibration, root, coordinates), build_prior(fitted, prior)
    kernel = replace(kernel, polynomial=polynomial)
    untuned = not objective.nuisance if fitted.moderation else np.isinf(fitted.df[0]).all()
    if calibration == "bootstrap":
        check_simulable(fitted)
    if isinstance(objective, Vectors):
        kernel = like_wald(fitted, kernel) if normalised else kernel
        density = stretched(density, kernel)
        if len(objective.names) <= FEW:
            return settled(kernel, density, bounds)
        target = unbounded(kernel, density, bounds)
        return replace(target, box=whole_domain(fitted, target, bounds)), None
    if calibration != "bootstrap" and (calibration != "normalised" or untuned):
        return settled(kernel, density, bounds)
    # Tuning under the user's own prior or bounds would undo what they say.
    own = isinstance(prior, str) and prior == "reference"
    reference = density if own else build_prior(fitted, "reference")
    target, pilot = settled(kernel, reference, None)
    # A curve cannot be stretched to the right width, so its weight is moved, a step at a time.
    for _ in range(_TEMPERINGS if objective.curve and fitted.moderation else 0):
        if (
            abs(np.log(excess := excess_of_curve(fitted, weigh(target, pilot, fixed_stream()))))
            < 0.05
        ):
            break
        kernel = kernel.tempered(np.clip(excess, 0.8, 1.4))
        target, pilot = settled(kernel, reference, None)
    if calibration == "bootstrap":
        kernel = matched(kernel, weigh(target, pilot, rng), covering_limits(fitted, rng))
    else:  # a default posterior must not vary with the user's seed
        tune = like_intervals if fitted.moderation else as_wide_as_t
        tune = like_limits if isinstance(objective, Assembled) else tune
        kernel = tune(fitted, kernel, weigh(target, pilot, fixed_stream()))
    density = carried(density, target.prior, kernel)
    if not own or bounds is not None:
        return settled(kernel, density, bounds)
    # The whole posterior has moved as one, so its region has only to move with it.
    target = replace(unbounded(kernel, density, None), box=carried_box(target.box, kernel))
    return target, explore(target, pilot.mixture, fixed_stream())


def _is_centred(fitted: Estimate, prior: Prior, bounds: Any) -> bool:
    """Whether nothing that the user gave could pull the posterior far from the estimate."""
    names = fitted.objective.names
    ranges = read_bounds(bounds, names).items()
    holds = all(low <= fitted.named[0, names.index(name)] <= high for name, (low, high) in ranges)
    return holds and prior.name == "reference"


def weighted_draws(fitted: Estimate, rng: np.random.Generator, **options: Any) -> Weighted:
    """An importance sample of the posterior that `prepare` sets up from ``options``."""
    target, pilot = prepare(fitted, rng, **options)
    if pilot:
        return weigh(target, pilot, rng)
    from srlib.bayes.hamiltonian import run_split

    values = run_split(target, 1000, rng).values.reshape(len(fitted.objective.names), -1).T
    return Weighted(values, np.full(len(values), 1 / len(values)))
