"""The factor that makes the reference prior proper under a score that levels off.

Such a score leaves the kernel a plateau far from the estimate, on which an improper prior has
infinite mass. The taper is 1 wherever the posterior could reasonably be, so that it changes nothing
there, and beyond that it falls as a normal density does.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtri

from srlib.bayes.calibration import Calibration
from srlib.engine.record import Estimate
from srlib.engine.rivals import REAL_SHARE

_OUTSIDE = 1e-4  # of the posterior's large-sample law; less with many rows, as its own errors are
_WIDEST = 10.0  # standard errors


@dataclass(frozen=True)
class Taper:
    """exp(-(R - radius)² / 2) for R past ``radius``.

    R is the distance of θ* from the nearest of ``modes``, in the ``metric`` of the kernel. The
    log kernel is held to the ``ceiling``, its height at the best of them, because an exact fit of a
    few rows can send it to infinity.
    """

    modes: np.ndarray
    metric: np.ndarray
    radius: float
    ceiling: float

    @classmethod
    def around(cls, fitted: Estimate, kernel: Calibration) -> Taper:
        """Cover the estimate, and any rival that the kernel shares its mass with."""
        objective, k = fitted.objective, len(fitted.objective.names)
        modes, ceiling = fitted.theta, 0.0
        if fitted.rival_share[0] > REAL_SHARE and not fitted.ladder:
            modes = np.r_[modes, objective.chart.wrap(fitted.rival.theta, modes)]
            ceiling = max(kernel.weight * (kernel.least - fitted.rival.total[0]), 0.0)
        slope = kernel.coordinates.slope(kernel.coordinates.to_line(kernel.estimate))
        metric = kernel.weight * fitted.joint.K[0] * np.outer(slope, slope)
        # An unknown scale gives the other parameters the tails of a t distribution.
        spare = max(objective.count[0] - max(objective.p, 1), 1)
        outside = np.clip(float(objective.n) ** -3, 1e-15, _OUTSIDE)
        square = k * fdtri(k, spare, 1 - outside) if objective.nuisance else chdtri(k, outside)
        radius = min(np.sqrt(square), _WIDEST + np.sqrt(k))
        return cls(kernel.coordinates.to_line(modes), metric, float(radius), ceiling)

    @property
    def note(self) -> str:
        """The prior, in a sentence."""
        centre = "the estimate" if len(self.modes) == 1 else "the nearer minimum"
        return (
            f"The score levels off, so the prior is made proper: at R standard errors from "
            f"{centre}, for R past {self.radius:.1f}, it is multiplied by "
            f"exp(-(R - {self.radius:.1f})²/2)."
        )

    def log_kernel(self, kernel: Calibration, theta: np.ndarray) -> np.ndarray:
        """The log of the kernel times the factor, at each row of ``theta``."""
        star = kernel.moved(theta, kernel.C)
        gaps = (star - mode for mode in self.modes)
        square = np.min([np.einsum("bj,bj->b", gap @ self.metric, gap) for gap in gaps], axis=0)
        beyond = np.maximum(np.sqrt(square) - self.radius, 0)
        return np.minimum(kernel.log_kernel(theta), self.ceiling + 1e-9) - beyond**2 / 2
