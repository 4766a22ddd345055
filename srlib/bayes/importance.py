"""Weighted draws from a posterior, for work that needs its quantiles but no chain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from srlib.bayes.pilot import Pilot
from srlib.bayes.target import Target

_DRAWS = 6000


class Weighted(NamedTuple):
    """Draws (size, k) of the user's parameters, with weights that sum to one."""

    values: np.ndarray
    weights: np.ndarray

    def interval(self, alpha: float) -> np.ndarray:
        """Each parameter's equal-tailed limits, (k, 2)."""
        levels = [alpha / 2, 1 - alpha / 2]
        return np.quantile(self.values, levels, 0, weights=self.weights, method="inverted_cdf").T


@np.errstate(invalid="ignore")
def weigh(target: Target, pilot: Pilot, rng: np.random.Generator, size: int = _DRAWS) -> Weighted:
    """An importance sample of ``target``, from the mixture that its pilot fitted."""
    v = pilot.mixture.draw(size, rng)
    log_weights = target(v) - pilot.mixture.densities(v)[0]
    kept = np.isfinite(log_weights)
    values = target.calibration.objective.chart.from_line(target.locate(v[kept]))
    return Weighted(values, softmax(log_weights[kept]))
