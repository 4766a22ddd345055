"""Refuse a model and a score for which the theory fails, and say in which way.

With s the gradient of the log density and g that of the loss, a regular pair has a density that
integrates to 1, E s = 0, E g = 0, a finite variance of g, and E ∂g = -E g s.
"""

from __future__ import annotations

import numpy as np

from srlib.engine.assembled import Assembled
from srlib.engine.moments import OUTERMOST
from srlib.engine.objective import Objective
from srlib.errors import InferenceError, listing
from srlib.models.integrals import Evaluator, has_log_scale
from srlib.models.interpolation import flatten
from srlib.models.model import Model, Values
from srlib.scores.bregman import LogScore


@np.errstate(all="ignore")
def check_defined(objective: Objective, theta: np.ndarray) -> None:
    """Test those identities at ``theta`` (1, k), on a few of the rows."""
    if isinstance(objective, Assembled):  # they would need the joint distribution's integrals
        return
    objective = objective.rows(_some_rows(objective))
    model, names, loss = objective.model, objective.variables, objective.loss
    values, _ = flatten(objective.centred_values(theta))
    nodes, weights, log_mass = loss.rule(values)
    mass = np.exp(np.ravel(log_mass))
    if objective.family.normalised and not (close := np.abs(mass - 1) < 1e-3).all():
        _refuse_mass(objective, mass[~close][0], ~np.isfinite(model.logpdf(nodes, values)).any())
    integrated = model.normalised and not objective.family.normalised
    if integrated and _is_endless(model, weights):
        raise InferenceError(
            f"The density of {model.name} has no finite integral over {model.support} at these "
            "parameters, so it has no constant. Check its formula and the domains of its "
            "parameters. If its rows are censored, srlib cannot fit them."
        )

    def mean(rows: np.ndarray) -> np.ndarray:
        return (weights * rows).sum(axis=1)

    def bias(parts: list[np.ndarray]) -> np.ndarray:
        # Rows are pooled, because one whose count is all but certain has no variance.
        return np.array([np.abs(mean(g)).sum() / np.sqrt(mean(g**2)).sum() for g in parts])

    _, *g = loss.derivatives(nodes, values, names, 1).values()
    pair, tolerance = f"{objective.score} with {model.name}", 0.01 if loss.cornered else 1e-3
    if loss.may_vanish and not model.dim:
        _, *s = Evaluator(model)(model.log_density, [nodes], values, names, 1).values()
        if model.normalised and (jumps := ~(bias(s) < 0.05)).any():
            raise InferenceError(_why_irregular(objective, jumps, _JUMP))
        tolerance = 0.01
    if loss.cornered and (kinks := _kinks(objective.scored_by(LogScore()), values)).any():
        raise InferenceError(_why_irregular(objective, kinks, _KINK))
    local = loss.cornered and loss.terms[0].log_weight == 0  # it may differentiate in x as well
    if local and (kinks := _kinks(objective, values)).any():
        raise InferenceError(_why_irregular(objective, kinks, _BEND))
    if (bias(g) > (0.05 if model.dim else tolerance)).any():
        raise InferenceError(f"{pair} gives biased estimates: {_why_biased(objective)}")
    tails = [mean(np.where(weights < OUTERMOST, d**2, 0)).sum() / mean(d**2).sum() for d in g]
    if loss.may_vanish and not (np.array(tails) < 0.05).all():
        raise InferenceError(
            f"At these parameters, {model.name} has an end so steep that the score's gradient has "
            "infinite variance, as a GEV has once xi is below about -1/2. Hold that shape with "
            "fixed=, or give Tsallis a larger gamma."
        )
    if not (loss.may_vanish or (np.array(tails) < 1e-3).all()):
        cure = "another score, a smaller gamma or Hyvarinen()'s default weight"
        if loss.bounded and has_log_scale(model) and model.log_jacobian == 0:
            cure = "the default score, or Tsallis(log_scale=True)"
        raise InferenceError(
            f"{pair} is undefined at these parameters: the score's gradient is zero or has "
            f"infinite variance. Use {cure}."
        )


_JUMP = (
    "The density jumps, or rises too steeply from zero, at a point that moves with {names}. Such "
    "an estimate is not nearly normal, and srlib's intervals do not hold for it. Hold it with "
    "fixed=."
)
_BEND = (
    "The log density's second derivative jumps at a point that moves with {names}, and this score "
    "differentiates it further. Use score=Tsallis() or LogScore()."
)
_KINK = (
    "The log density has a kink that moves with {names}, so it has no second derivative there. "
    "Round the corner: for example, write sqrt(u**2 + c**2) for Abs(u). Or hold it with fixed=."
)


def _is_endless(model: Model, weights: np.ndarray) -> bool:
    """Whether an infinite end of the support still has mass at the last node of a rule."""
    ends = np.isinf([model.support.low, model.support.high]) & (not model.support.period)
    return not (weights[:, [0, -1]][:, ends] < 1e-6).all()


def _kinks(objective: Objective, values: Values) -> np.ndarray:
    """The variables in which much of the loss's curvature is packed into single points."""
    model, names, (nodes, weights, _) = (
        objective.model,
        objective.variables,
        objective.loss.rule(values),
    )
    parts = objective.loss.derivatives(nodes, values, names, 2)
    s = Evaluator(model)(model.log_density, [nodes], values, names, 1)
    shares = []
    for a in range(len(names)):
        spread = np.sort(weights * parts[a, a])[:, 1:-1].sum()  # a node may be on the corner
        shares.append(spread / -(weights * parts[a,] * s[a,]).sum())
    return ~(np.abs(np.array(shares) - 1) < 0.15)


def _some_rows(objective: Objective) -> np.ndarray:
    """About eight rows that count, and those at the extremes of each known quantity."""
    counted = np.flatnonzero(objective.weighted(np.ones((1, objective.n)))[0])
    known = [value[counted] for value in objective.known.values() if len(value) > 1]
    extremes = [counted[find(value)] for value in known for find in (np.argmin, np.argmax)]
    return np.union1d(counted[:: max(len(counted) // 8, 1)], extremes).astype(int)


def _refuse_mass(objective: Objective, mass: float, nowhere: bool) -> None:
    model = objective.model
    if nowhere:
        raise InferenceError(
            f"The density of {model.name} is zero or undefined at every value that was tried. "
            "Check its formula and the domains of its parameters, or give start=."
        )
    raise InferenceError(
        f"The density of {model.name} integrates to {mass:.4g} over {model.support}, not to 1. "
        "If its constant is missing or its support is wrong, correct that, or declare it with "
        "normalised=False. Neither is a cure for censored observations, or for a point mass among "
        "continuous values: srlib cannot fit those."
    )


def _why_irregular(objective: Objective, at_fault: np.ndarray, message: str) -> str:
    return message.format(names=listing(np.array(objective.variables)[at_fault]))


def _why_biased(objective: Objective) -> str:
    if "CRPS" in str(objective.score):
        return "the model's tails are too heavy for it to have a mean. Use another score."
    if "Hyvarinen" not in str(objective.score):
        return (
            "its gradient does not have mean zero under the model, so it is not a proper score. "
            "Check its formula, and any integral that it needs."
        )
    return (
        "boundary terms remain at an end of the support, or at a kink. Use Hyvarinen() with its "
        "default weight, and check that the density is smooth and positive on the whole support "
        "that was declared; or use LogScore()."
    )
