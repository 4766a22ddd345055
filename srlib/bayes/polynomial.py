"""A cubic that stands in for the total score of many rows, near its minimum.

Over the posterior's range the cubic term is of order n^(-1/2), and what follows it of order 1/n
(Theorem 3.1 of Giummolè et al.). So one pass over the data can serve every draw.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from srlib.engine import linalg
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned

_FEWEST = 10_000  # rows; below this the score itself is quick enough
_MAX_PARAMETERS = 64
_ROWS = 5000  # the cubic term is so small that these give enough of its digits


@dataclass(frozen=True)
class Polynomial:
    """The score's rise from ``centre``, by its first three derivatives there."""

    centre: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    third: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, objective: Objective, theta: np.ndarray) -> Polynomial | None:
        """The polynomial at ``theta`` (1, k), if the rows are many enough to want one."""
        k = theta.shape[1]
        if objective.n < _FEWEST or k > _MAX_PARAMETERS or objective.loss.cornered:
            return None
        _, _, gradient, hessian = objective.totals(theta)
        few = thinned(objective, _ROWS)
        # Steps of about a tenth of a standard error give the change in the Hessian.
        steps = np.sqrt(np.diag(linalg.inverse(hessian)[0]) * np.abs(few.total(theta) / few.n)) / 10
        ahead, behind = (few.totals(theta + s * np.diag(steps)).hessian for s in (1, -1))
        third = (ahead - behind) / (2 * steps[:, None, None]) * objective.n / few.n
        return cls(theta[0], gradient[0], hessian[0], third) if np.isfinite(third).all() else None

    def rise(self, theta: np.ndarray) -> np.ndarray:
        """At each row of ``theta``. Far out, the cubic term is kept from turning it over."""
        gap, k = theta - self.centre, len(self.centre)
        square = np.einsum("bj,bj->b", gap @ self.hessian, gap) / 2
        bent = (gap @ self.third.reshape(k, -1)).reshape(-1, k, k)
        cube = np.einsum("bj,bj->b", np.einsum("bjl,bl->bj", bent, gap), gap) / 6
        return gap @ self.gradient + square + np.clip(cube, -square / 2, square)
