"""An estimate with the minimum that rivals it, and how the two are told apart and weighed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from srlib.engine import moments
from srlib.engine.choice import Choice
from srlib.engine.linalg import log_determinant
from srlib.engine.problem import Problem
from srlib.engine.solver import Solution, Status

REAL_SHARE = 0.02
"""A rival with more of the posterior than this could reach into a 95% interval."""

Measure = Callable[[Problem, np.ndarray], Choice]
Start: TypeAlias = np.ndarray | str | None
"""The user's parameters (batch or 1, k), NaN where the robust start fills in; or "likelihood"."""


@dataclass(frozen=True)
class Estimate:
    """A batch of estimates.

    ``problem`` holds the gamma that was used, and ``first_gamma`` the one before any raise. A
    ``rival`` that was not found has the status FAILED, and a ``rival_share`` of zero. ``asked`` is
    the start as the user gave it. ``carried`` marks estimates that slid far from the robust start,
    and that no gamma would hold there.
    """

    problem: Problem
    start: np.ndarray
    solution: Solution
    rival: Solution
    rival_share: np.ndarray
    first_gamma: np.ndarray
    asked: Start = None
    carried: np.ndarray | bool = False


def drop_duplicates(problem: Problem, solution: Solution, rival: Solution) -> None:
    """Mark as not found each rival that is the estimate itself, or has no estimate to rival."""
    gap = np.abs(problem.chart.wrap(rival.theta - solution.theta))
    close = (gap <= 1e-9 * np.abs(solution.theta)).all(axis=1)
    rival.status[close | ~solution.found] = Status.FAILED
    if (which := np.flatnonzero(rival.found)).size:
        _, size, _, hessian = problem.take(which).totals(solution.theta[which])
        distance = np.einsum("bj,bjj,bj->b", gap[which], np.abs(hessian), gap[which])
        rival.status[which[distance < 1e-8 * size]] = Status.FAILED


def rival_share(
    problem: Problem, theta: np.ndarray, rival: np.ndarray, measure: Measure
) -> np.ndarray:
    """The rival's share of the normalised posterior, from the height and the width at each mode."""
    here, there = (moments.expected(problem, at) for at in (theta, rival))
    weight = measure(problem, theta).sandwich.weight
    weight = np.where(np.isfinite(weight), weight, here.weight)

    def log_mass(at: np.ndarray, K: np.ndarray) -> np.ndarray:
        slope = problem.chart.slope(problem.chart.to_line(at))
        width = -log_determinant(K) / 2 - np.log(slope).sum(axis=1)
        return np.nan_to_num(width, posinf=0.0) - weight * problem.total(at)

    return np.nan_to_num(1 / (1 + np.exp(log_mass(theta, here.K) - log_mass(rival, there.K))))
