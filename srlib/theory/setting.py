"""What the theory starts from: a model and a score at given parameters, or a `Fit`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srlib.engine import efficiency, moments
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.regularity import check_defined
from srlib.errors import InferenceError
from srlib.models.dependent import Dependent
from srlib.models.multivariate import Multivariate
from srlib.reading.specification import specify_at
from srlib.results.fit import Fit
from srlib.scores.base import check_score


def fitted_of(fit: Any) -> Estimate:
    """The engine's record behind a `Fit`."""
    if not isinstance(fit, Fit):
        raise InferenceError(
            f"fit must be the result of fit() or regress(), not this {type(fit).__name__}."
        )
    fitted = fit._fitted
    _require_expectations(fitted.model)
    if tuple(fit.params.index) != fitted.objective.names:
        raise InferenceError(
            "The components of a unit vector have no joint density. Hold the direction with "
            "fixed=, or use posterior()."
        )
    return fitted


def at_theta(
    model: Any, score: Any, theta: Any, fixed: Any, design: Any, n: int = 1
) -> tuple[Objective, np.ndarray]:
    """An objective without data, with its gamma set at ``theta``; and ``theta`` in its basis."""
    _require_expectations(model)
    objective, point = specify_at(model, check_score(score), theta, fixed, design, n)
    objective = efficiency.tuned(objective, point)
    check_defined(objective, point)
    return objective, point


def _require_expectations(model: Any) -> None:
    if isinstance(model, Multivariate | Dependent):
        raise InferenceError(
            f"This needs expectations under the model, which srlib does not take for {model.name}. "
            "Fit it to data and use cov_params(), or simulate with coverage()."
        )


def check_determined(objective: Objective, sandwich: moments.Sandwich) -> None:
    """Refuse a score whose information is singular."""
    if not np.isfinite(sandwich.V + sandwich.G).all():
        raise InferenceError(
            f"{objective.score} does not determine every parameter of {objective.model.name} at "
            "this theta. Hold one with fixed=, or use another score."
        )
