"""What the theory starts from: a model and a score at given parameters, or a `Fit`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srlib.engine import efficiency, moments
from srlib.engine.fitted import Fitted
from srlib.engine.problem import Problem
from srlib.errors import InferenceError
from srlib.reading.specification import specify_at
from srlib.results.fit import Fit
from srlib.scores import check_score


def fitted_of(fit: Any) -> Fitted:
    """The engine's record behind a `Fit`."""
    if not isinstance(fit, Fit):
        raise InferenceError(
            f"fit must be the result of fit() or regress(), not this {type(fit).__name__}."
        )
    fitted = fit._fitted
    if tuple(fit.params.index) != fitted.problem.names:
        raise InferenceError(
            "The components of a unit vector have no joint density. Hold the direction with "
            "fixed=, or use posterior()."
        )
    return fitted


def at_theta(
    model: Any, score: Any, theta: Any, fixed: Any, design: Any, n: int = 1
) -> tuple[Problem, np.ndarray]:
    """A problem without data, with its gamma set at ``theta``; and ``theta`` in its basis."""
    problem, point = specify_at(model, check_score(score), theta, fixed, design, n)
    problem = efficiency.tuned(problem, point)
    moments.check_defined(problem, point)
    return problem, point


def check_determined(problem: Problem, sandwich: moments.Sandwich) -> None:
    """Refuse a score whose information is singular."""
    if not np.isfinite(sandwich.V + sandwich.G).all():
        raise InferenceError(
            f"{problem.score} does not determine every parameter of {problem.model.name} at this "
            "theta. Hold one with fixed=, or use another score."
        )
