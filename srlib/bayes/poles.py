"""A check for posterior mass that gathers at a pole of the reference prior.

Tripling a region cannot expose mass that has gathered at an edge, since a limit there moves no
further.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from srlib.bayes.pilot import Pilot
from srlib.bayes.target import Target

MOST_AT_POLES = 0.002  # more of the mass than this past `_FAR_LOGIT` belongs to a pole
LOGIT_LIMIT = 33.0  # beyond it a bounded parameter rounds to its edge
_FAR_LOGIT = 10.0
_WALK = np.linspace(-LOGIT_LIMIT, LOGIT_LIMIT, 661)


@dataclass(frozen=True)
class PoleCheck:
    """The ``distance`` (2, k) below and above the estimate, in each parameter's coordinate."""

    target: Target
    distance: np.ndarray

    @classmethod
    def of(cls, target: Target) -> PoleCheck:
        """Ten logits for a parameter with two edges, and no limit for any other."""
        domains = target.calibration.objective.domains.items()
        held = [name in target.prior.replaceable and domain.edges == 2 for name, domain in domains]
        return cls(target, np.where([held, held], _FAR_LOGIT, np.inf))

    def beyond(self, v: np.ndarray) -> np.ndarray:
        """Which draws lie past each side, (2, draws, k)."""
        target = self.target
        gap = target.locate(v) - target.calibration.objective.to_named(target.frame.centre)
        return np.stack([-gap, gap]) > self.distance[:, None]

    def is_passed(self, pilot: Pilot) -> bool:
        """Whether the mass past a side is too large even when a standard error is taken off it."""
        far = self.beyond(pilot.v)
        return bool((pilot.weights @ far - np.sqrt(pilot.weights**2 @ far)).max() > MOST_AT_POLES)

    def along_ridges(self, ends: np.ndarray) -> np.ndarray | None:
        """The mass (2, k) past each side along a ridge, if too large; a pilot can miss it."""
        target = replace(self.target, box=ends)
        for j, way in target.ridges():
            if target.calibration.objective.chart.bounded[j] and np.isfinite(self.distance[0, j]):
                frame = target.frame
                v = frame.from_point(
                    frame.centre + np.outer(_WALK / frame.scale[j], way * frame.scale)
                )
                at_poles = np.nan_to_num(softmax(target(v))) @ self.beyond(v)
                if (
                    at_poles.max() > 5 * MOST_AT_POLES
                ):  # the margin allows for the ridge's changing width
                    return at_poles
        return None
