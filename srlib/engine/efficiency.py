"""Setting the gamma of a Tsallis score by its efficiency on clean data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from srlib.engine import linalg, moments
from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective
from srlib.errors import InferenceError
from srlib.scores.base import MAX_GAMMA

NORMAL_ALPHA = 0.2245  # the gamma - 1 at which a normal mean has efficiency 0.95
_MARGIN, _HALVINGS = 2.5, 5  # the variance must be finite at this multiple of an efficient alpha

Excess = Callable[[np.ndarray, np.ndarray], np.ndarray]


@np.errstate(all="ignore")
def _relative(objective: Objective, variance: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Compare variances: of the coefficients or the location, or else of the worst parameter."""
    if objective.p:
        block = slice(objective.p)
        gap = linalg.log_determinant(best[:, block, block])
        return np.exp((gap - linalg.log_determinant(variance[:, block, block])) / objective.p)
    ratios = np.einsum("bjj->bj", best) / np.einsum("bjj->bj", variance)
    if objective.model.location in objective.others:
        return ratios[:, objective.others.index(objective.model.location)]
    return ratios.min(axis=1)


def _variance_at_gamma_one(objective: Objective, theta: np.ndarray) -> np.ndarray:
    return moments.expected(objective.scored_by(objective.score.with_gamma(1.0)), theta).V


@np.errstate(all="ignore")
def tuned(objective: Objective, theta: np.ndarray) -> Objective:
    """Set gamma, for each row of ``theta``, if the score was given by its efficiency."""
    wanted = objective.score.efficiency
    if objective.score.adaptive:
        raise InferenceError(
            'Tsallis("auto") chooses gamma from data, and there are none here. Give gamma or an '
            "efficiency, as in Tsallis(1.25)."
        )
    if wanted is None:
        return objective
    if isinstance(objective, Assembled):
        return objective.scored_by(objective.score, np.full(1, 1 + normal_alpha(objective, wanted)))
    best = _variance_at_gamma_one(objective, theta)
    excess = _excess(objective, theta, best, wanted)
    usable = np.flatnonzero(np.isfinite(best).all(axis=(1, 2)))
    # In most models one gamma serves every sample, so the first one's answer is tried on all.
    alpha = np.full(len(theta), NORMAL_ALPHA)
    if objective.model.support.discrete and wanted >= 0.9 and usable.size:
        # Binary rows with similar means lose next to nothing at any gamma: Brier's is enough.
        cheap = excess(np.ones(usable.size), usable) < 0
        alpha[usable[cheap]], usable = 1.0, usable[~cheap]
    for which in (usable[:1], usable[1:]):
        if which.size:
            alpha[which] = _secant(excess, which, alpha[usable[0]])
    if (alpha >= MAX_GAMMA - 1).all():
        raise InferenceError(
            f"No gamma up to {MAX_GAMMA:g} brings the efficiency down to {wanted:g} for "
            f"{objective.model.name}. Give gamma itself, as in Tsallis(1.5)."
        )
    same = np.ptp(alpha) == 0
    return objective.scored_by(objective.score, 1 + (alpha[:1] if same else alpha))


@np.errstate(all="ignore")
def efficient_alpha(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The gamma - 1 of efficiency 0.95 at each row of ``theta``, and at most the normal's."""
    if isinstance(objective, Assembled):
        return np.full(len(theta), normal_alpha(objective, 0.95))
    alpha = np.full(len(theta), NORMAL_ALPHA)
    if objective.loss.may_vanish:  # near a moving end the likelihood's information can be infinite
        return alpha
    best = _variance_at_gamma_one(objective, theta)
    excess = _excess(objective, theta, best, 0.95)
    if (usable := np.flatnonzero(np.isfinite(best).all(axis=(1, 2)))).size:
        costly = usable[~(excess(alpha[usable], usable) < 1e-3)]
        if costly.size:
            alpha[costly] = _secant(excess, costly, NORMAL_ALPHA, 1e-3)
        # One row whose density has a pole costs little, until suddenly its variance is infinite.
        for _ in range(_HALVINGS):
            if costly.size:
                costly = costly[np.isnan(excess(_MARGIN * alpha[costly], costly))]
                alpha[costly] /= 2
    return np.minimum(alpha, NORMAL_ALPHA)


def normal_efficiency(alpha: np.ndarray, d: int) -> np.ndarray:
    """The efficiency of the Tsallis estimate of the mean of ``d`` normal values."""
    return (1 + alpha**2 / (1 + 2 * alpha)) ** (-d / 2 - 1)


def normal_alpha(objective: Objective, wanted: float) -> float:
    """The alpha at which `normal_efficiency` is as ``wanted``."""
    excess = wanted ** (-2 / ((objective.joint_values or 1) + 2)) - 1
    return min(excess + np.sqrt(excess**2 + excess), MAX_GAMMA - 1)


def _excess(objective: Objective, theta: np.ndarray, best: np.ndarray, wanted: float) -> Excess:
    def excess(alpha: np.ndarray, which: np.ndarray) -> np.ndarray:
        trial = objective.take(which).scored_by(objective.score, 1 + alpha)
        kept = _relative(objective, moments.expected(trial, theta[which]).V, best[which])
        # The loss of efficiency grows as alpha squared, so this is nearly linear in alpha.
        return np.sqrt(np.maximum(1 / kept - 1, 0) / (1 / wanted - 1)) - 1

    return excess


def _secant(
    excess: Excess, which: np.ndarray, guess: float, tolerance: float = 1e-10
) -> np.ndarray:
    alpha, active = np.full(len(which), guess), np.arange(len(which))
    before, error_before = np.zeros(len(which)), np.full(len(which), -1.0)
    for _ in range(40):
        now = alpha[active]
        error = excess(now, which[active])
        step = -error * (now - before) / (error - error_before)
        # Where gamma is too large for the score to exist, go back halfway.
        usable = np.isfinite(step)
        proposal = np.clip(now + np.where(usable, step, (before - now) / 2), now / 4, now * 4)
        going = ~(np.abs(error) < tolerance) & (np.abs(proposal - now) > 1e-13)
        going &= (now < MAX_GAMMA - 1) | (proposal < now)
        alpha[active[going]] = np.minimum(proposal[going], MAX_GAMMA - 1)
        before, error_before = np.where(usable, now, before), np.where(usable, error, error_before)
        active, before, error_before = active[going], before[going], error_before[going]
        if not active.size:
            break
    return alpha
