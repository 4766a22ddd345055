"""An estimate with the minimum that rivals it, and how the two are told apart and weighed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from srlib.engine.ladder import Ladder
from srlib.engine.linalg import log_determinant
from srlib.engine.moments import expected
from srlib.engine.problem import Problem
from srlib.engine.solver import Solution, Status
from srlib.engine.spreads import Spreads
from srlib.engine.tuning import Choice
from srlib.models.model import Model

REAL_SHARE = 0.02
"""A rival with more of the posterior than this could reach into a 95% interval."""

Start: TypeAlias = np.ndarray | str | None
"""The user's parameters (batch or 1, k), NaN where the robust start fills in; or "likelihood"."""


@dataclass(frozen=True)
class Estimate:
    """A batch of estimates, with the decisions behind them.

    ``problem`` holds the gamma, the row weights and any dispersion that were used. A ``rival`` that
    was not found has the status FAILED, and a ``rival_share`` of zero. ``asked`` is the start as
    the user gave it. Where srlib chose gamma, ``nominal`` is the model that the user gave, and
    ``choice`` the rung of the ``ladder``; ``spreads`` are those of a factor's levels.
    """

    problem: Problem
    start: np.ndarray
    solution: Solution
    rival: Solution
    rival_share: np.ndarray
    asked: Start = None
    nominal: Model | None = None
    ladder: Ladder | None = None
    choice: Choice | None = None
    spreads: Spreads | None = None


def drop_duplicates(problem: Problem, solution: Solution, rival: Solution) -> None:
    """Mark as not found each rival that is the estimate itself, or has no estimate to rival."""
    gap = np.abs(problem.chart.wrap(rival.theta - solution.theta))
    close = (gap <= 1e-9 * np.abs(solution.theta)).all(axis=1)
    rival.status[close | ~solution.found] = Status.FAILED
    if (which := np.flatnonzero(rival.found)).size:
        _, size, _, hessian = problem.take(which).totals(solution.theta[which])
        distance = np.einsum("bj,bjj,bj->b", gap[which], np.abs(hessian), gap[which])
        rival.status[which[distance < 1e-8 * size]] = Status.FAILED


def rival_share(problem: Problem, solution: Solution, rival: Solution) -> np.ndarray:
    """The rival's share of the normalised posterior, from the height and the width at each mode."""
    share = np.zeros(len(rival.theta))
    if not (which := np.flatnonzero(rival.found)).size:
        return share
    problem, modes = problem.take(which), (solution.take(which), rival.take(which))
    here, there = (expected(problem, mode.theta) for mode in modes)

    def log_mass(mode: Solution, K: np.ndarray) -> np.ndarray:
        slope = problem.chart.slope(problem.chart.to_line(mode.theta))
        width = -log_determinant(K) / 2 - np.log(slope).sum(axis=1)
        return np.nan_to_num(width, posinf=0.0) - here.weight * mode.total

    odds = np.exp(log_mass(modes[0], here.K) - log_mass(modes[1], there.K))
    share[which] = np.nan_to_num(1 / (1 + odds))
    return share
