"""Fit a mixture to a target by importance sampling.

The scheme is the population Monte Carlo of Cappé, Douc, Guillin, Marin and Robert (2008).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from srlib.bayes.proposal import FEW, Mixture
from srlib.bayes.target import Target
from srlib.errors import InferenceError

_MAX_ROUNDS = 25


@dataclass(frozen=True)
class Pilot:
    """Importance draws ``v`` with ``weights`` that sum to one, and the mixture that gave them.

    ``log_density`` is the target's at each draw, and ``log_mass`` estimates its log integral.
    """

    v: np.ndarray
    weights: np.ndarray
    log_density: np.ndarray
    log_mass: float
    mixture: Mixture

    @property
    def efficiency(self) -> float:
        """Effective draws for each draw."""
        return float(1 / (self.weights @ self.weights) / len(self.weights))


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


@np.errstate(invalid="ignore")
def explore(
    target: Target,
    mixture: Mixture,
    rng: np.random.Generator,
    decisive: Callable[[Pilot], bool] | None = None,
) -> Pilot:
    """Refit the mixture to its own draws until it stops improving, or a pilot is ``decisive``."""
    k = len(target.frame.centre)
    size, best, settled = int(np.clip(12 * k * k, 2000, 40_000)), 0.0, 0
    for round_ in range(_MAX_ROUNDS):
        mixture = mixture.defended(target)
        v = mixture.draw(size, rng)
        log_density = target(v)
        log_weights = np.nan_to_num(
            log_density - mixture.densities(v)[0], nan=-np.inf, neginf=-np.inf
        )
        if not np.isfinite(log_weights).any():
            if round_ >= 3:
                break
            continue
        weights = _normalised(log_weights)
        log_mass = log_weights.max() - np.log(size * weights.max())
        pilot = Pilot(v, weights, log_density, log_mass, mixture)
        settled += pilot.efficiency < 1.15 * best and pilot.efficiency > 0.005
        best = max(best, pilot.efficiency)
        if stalled := settled >= 2 and best < 0.3 and len(mixture.fitted) <= 8 and k <= FEW:
            settled = 0
        done = pilot.efficiency > 0.5 or settled >= 2 or round_ == _MAX_ROUNDS - 1
        if done or (decisive and decisive(pilot)):
            return pilot
        # Flattening the weights keeps enough draws in play to move towards a distant target.
        wanted = min(0.03 * size, np.isfinite(log_weights).sum() / 2)
        while 1 / (weights @ weights) < wanted:
            log_weights = log_weights / 1.5
            weights = _normalised(log_weights)
        if round_:
            mixture = mixture.extended(v, weights, 0.25)
        mixture = (mixture.split() if stalled else mixture).refitted(v, weights)
        size = min(int(size * 1.3), max(size, 8000)) if round_ else size
    raise InferenceError(
        "The posterior density is zero at every point tried. Check that the prior is positive "
        "near the estimate, and that bounds overlap its support."
    )
