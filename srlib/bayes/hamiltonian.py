"""Sample the posterior of a vector model that has too many parameters for a fitted mixture.

Such a posterior is nearly normal. Hamilton's equations for the normal part are solved exactly, as a
rotation, and only the rest is left to leapfrog steps (Shahbaba, Lan, Johnson and Neal 2014). Under
a quadratic score and a flat prior nothing is left, and every proposal is an independent draw.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np

from srlib.bayes.sampler import MAX_STORED, Chain, chain_of, shortfall, untrusted
from srlib.bayes.target import Target
from srlib.engine.assembled import Assembled
from srlib.errors import InferenceError

_WALKERS = 32
_KICKS = (0, 1, 2, 4, 8, 16)
_WANTED = 0.7  # of the proposals accepted
_STEP = 0.1  # in standard errors, for the prior's differences


@dataclass(frozen=True)
class _Normal:
    """The target's normal approximation: v = ``mean`` + ``root`` z, for standard normal z.

    Its share from the kernel has the ``precision`` about the kernel's ``mode``.
    """

    mean: np.ndarray
    root: np.ndarray
    undo: np.ndarray
    mode: np.ndarray
    precision: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def to(cls, target: Target) -> _Normal:
        kernel, frame, chart = target.calibration, target.frame, target.calibration.objective.chart
        mode = frame.from_point(chart.to_line(kernel.coordinates.from_line(kernel.mode)))
        mode, mean = np.nan_to_num(mode), np.nan_to_num(mode)
        precision, steps = np.linalg.inv(frame.covariance), _STEP * np.eye(len(mode))

        def log_prior(v: np.ndarray) -> np.ndarray:
            point = frame.to_point(v)[0]
            return target.prior(chart.from_line(point), point)

        for _ in range(10):  # Newton's method, with the prior's curvature along the axes alone
            above, below = (log_prior(mean + s) - log_prior(mean[None]) for s in (steps, -steps))
            above, below = (np.where(np.isfinite(above + below), d, 0.0) for d in (above, below))
            whole = precision + np.diag(np.maximum(-(above + below) / _STEP**2, 0))
            slope = (above - below) / (2 * _STEP) - precision @ (mean - mode)
            if np.abs(slope).max() < 1e-6:
                break
            mean = mean + (move := np.linalg.solve(whole, slope))
            if move @ slope < 0.05:
                break
        undo = np.linalg.cholesky(whole).T
        return cls(mean, np.linalg.inv(undo), undo, mode, precision)


class SplitMove(emcee.moves.Move):
    """Turn each walker through about a right angle, with so many ``kicks`` on the way."""

    def __init__(self, target: Target, normal: _Normal) -> None:
        self.target, self.normal, self.kicks = target, normal, 0

    @np.errstate(all="ignore")
    def _force(self, z: np.ndarray) -> np.ndarray:
        """The gradient of the log kernel, less that of its quadratic approximation."""
        normal, kernel, frame = self.normal, self.target.calibration, self.target.frame
        objective, lines, v = kernel.objective, kernel.coordinates, normal.mean + z @ normal.root.T
        assert isinstance(objective, Assembled)
        point = frame.to_point(v)[0]
        star = kernel.moved(theta := objective.chart.from_line(point), kernel.C)
        slope = (objective.sums(lines.from_line(star), 1).gradient * lines.slope(star)) @ kernel.C
        slope *= objective.chart.slope(point) / lines.slope(lines.to_line(theta)) * frame.scale
        force = (v - normal.mode) @ normal.precision - kernel.weight * slope
        return np.where(np.isfinite(force).all(axis=1, keepdims=True), force, 0.0) @ normal.root

    @np.errstate(all="ignore")
    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, np.ndarray]:
        """Update every walker."""
        rng, normal = np.random.default_rng(model.random.randint(2**31, size=4)), self.normal
        z, momentum = (
            (state.coords - normal.mean) @ normal.undo.T,
            rng.normal(size=state.coords.shape),
        )
        before = state.log_prob - np.square(momentum).sum(axis=1) / 2
        angle = np.pi / 2 / max(self.kicks, 1)
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        for _ in range(max(self.kicks, 1)):
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            momentum = momentum + angle * self._force(z) if self.kicks else momentum
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
        v = normal.mean + z @ normal.root.T
        log_prob, _ = model.compute_log_prob_fn(v)
        after = log_prob - np.square(momentum).sum(axis=1) / 2
        accepted = after - before > -rng.standard_exponential(len(v))
        return self.update(state, emcee.State(v, log_prob=log_prob), accepted), accepted


def run_split(target: Target, ess: int, rng: np.random.Generator) -> Chain:
    """Sample until each parameter has ``ess`` effective draws, and the walkers agree."""
    move, k = SplitMove(target, normal := _Normal.to(target)), len(target.frame.centre)
    sampler = emcee.EnsembleSampler(_WALKERS, k, target, moves=move, vectorize=True)
    starts = normal.mean + rng.normal(size=(_WALKERS, k)) @ normal.root.T
    if not (inside := np.isfinite(target(starts))).any():
        raise InferenceError(
            f"With {k:,} parameters, srlib samples from near the estimate, and the posterior is "
            "zero at every point tried there. There may be too few rows for so many columns; or "
            "the bounds or the prior exclude the estimate, and fixed= should hold that parameter."
        )
    starts[~inside] = rng.choice(starts[inside], (~inside).sum())
    state = emcee.State(starts, random_state=np.random.MT19937(rng.integers(2**63)).state)
    shares = {}
    for move.kicks in _KICKS:
        state = sampler.run_mcmc(state, 4, skip_initial_state_check=True)
        shares[move.kicks] = sampler.acceptance_fraction.mean()
        sampler.reset()
        if shares[move.kicks] > _WANTED or (
            move.kicks > 2 and shares[move.kicks] < 1.1 * shares[move.kicks // 2]
        ):
            break
    share = max(shares[move.kicks], 0.1)
    burn, steps = (
        math.ceil(8 * (1 - share) / share),
        math.ceil(1.15 * ess * (2 / share - 1) / _WALKERS),
    )
    steps = burn + max(steps, 100)
    for _ in range(5):
        state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        v = sampler.get_chain(discard=burn)
        chain = chain_of(target, v, float(sampler.acceptance_fraction.mean()))
        if (lacking := shortfall(chain, ess)) <= 1:
            return chain
        steps = math.ceil(len(v) * (1.1 * min(lacking, 3) - 1))
        if lacking > 30 or (len(v) + steps) * _WALKERS * k > MAX_STORED:
            break
    raise untrusted(target, chain, ess)
