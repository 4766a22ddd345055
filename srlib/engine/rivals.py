"""A second minimum of a score: how it is told apart from the estimate, and weighed against it."""

from __future__ import annotations

import numpy as np

from srlib.engine.linalg import log_determinant
from srlib.engine.moments import expected
from srlib.engine.objective import Objective
from srlib.engine.solver import Solution, Status

REAL_SHARE = 0.02
"""A rival with more of the posterior than this could reach into a 95% interval."""


def drop_duplicates(objective: Objective, solution: Solution, rival: Solution) -> None:
    """Mark as not found each rival that is the estimate itself, or has no estimate to rival."""
    gap = np.abs(objective.chart.wrap(rival.theta - solution.theta))
    close = (gap <= 1e-9 * np.abs(solution.theta)).all(axis=1)
    rival.status[close | ~solution.found] = Status.FAILED
    if (which := np.flatnonzero(rival.found)).size:
        _, size, _, hessian = objective.take(which).totals(solution.theta[which])
        distance = np.einsum("bj,bjj,bj->b", gap[which], np.abs(hessian), gap[which])
        rival.status[which[distance < 1e-8 * size]] = Status.FAILED


def rival_share(objective: Objective, solution: Solution, rival: Solution) -> np.ndarray:
    """The rival's share of the normalised posterior, from the height and the width at each mode."""
    share = np.zeros(len(rival.theta))
    if not (which := np.flatnonzero(rival.found)).size:
        return share
    objective, modes = objective.take(which), (solution.take(which), rival.take(which))
    here, there = (expected(objective, mode.theta) for mode in modes)

    def log_mass(mode: Solution, K: np.ndarray) -> np.ndarray:
        slope = objective.chart.slope(objective.chart.to_line(mode.theta))
        width = -log_determinant(K) / 2 - np.log(slope).sum(axis=1)
        return np.nan_to_num(width, posinf=0.0) - here.weight * mode.total

    odds = np.exp(log_mass(modes[0], here.K) - log_mass(modes[1], there.K))
    share[which] = np.nan_to_num(1 / (1 + odds))
    return share
