"""Set up a posterior: its kernel, its prior, any tuning of its spread, and its region."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from srlib.bayes.bootstrap import check_simulable, covering_limits
from srlib.bayes.calibration import Calibration, calibrate
from srlib.bayes.importance import Weighted, weigh
from srlib.bayes.pilot import Pilot
from srlib.bayes.priors import Prior, build_prior
from srlib.bayes.region import settle
from srlib.bayes.spread import as_wide_as_t, carried, matched, widened
from srlib.bayes.target import Frame, Target
from srlib.engine.fitted import Fitted
from srlib.errors import fixed_stream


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
        wider = widened(fitted, kernel.spread)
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
        kernel = matched(kernel, weigh(target, pilot, rng), covering_limits(fitted, rng))
    else:  # a default posterior must not vary with the user's seed
        kernel = as_wide_as_t(fitted, kernel, weigh(target, pilot, fixed_stream()))
    return settled(kernel, carried(density, target.prior, kernel), bounds)


def weighted_draws(fitted: Fitted, rng: np.random.Generator, **options: Any) -> Weighted:
    """An importance sample of the posterior that `prepare` sets up from ``options``."""
    return weigh(*prepare(fitted, rng, **options), rng)
