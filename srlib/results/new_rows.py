"""The rows for which a prediction is asked, and the distribution of each.

A row's distribution depends only on its *local* parameters: the linear predictor and the model's
other free parameters, each on its unconstrained scale.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from srlib.engine import residuals
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.errors import InferenceError
from srlib.models import quadrature
from srlib.models.interpolation import at_each
from srlib.models.model import Values
from srlib.reading.tables import as_numbers, as_table, by_row, refuse_rows

if TYPE_CHECKING:
    from srlib.reading.formulas import Regression


@dataclass(frozen=True)
class Rows:
    """New rows: their labels, the user's columns (rows, p), the offset and the known quantities."""

    objective: Objective
    index: pd.Index
    X: np.ndarray
    offset: np.ndarray
    known: dict[str, np.ndarray]

    def take(self, rows: slice) -> Rows:
        known = {name: value[rows] for name, value in self.known.items()}
        return Rows(self.objective, self.index[rows], self.X[rows], self.offset[rows], known)

    def local(self, named: np.ndarray) -> np.ndarray:
        """The local parameters (rows, draws, m) at the user's parameters (draws, k)."""
        p = self.objective.p
        others = self.objective.chart.to_line(named)[:, p:]
        others = np.broadcast_to(others, (len(self.X), *others.shape))
        if not self.objective.design:
            return others
        return np.dstack([self.X @ named[:, :p].T + self.offset[:, None], others])

    def values(self, local: np.ndarray) -> Values:
        """The model's arguments, which broadcast to (rows, draws)."""
        model = self.objective.model
        shared = (item for item in self.objective.fixed.items() if item[0] not in self.known)
        values = {name: np.reshape(value, (1, 1)) for name, value in shared}
        for j, name in enumerate(self.objective.variables):
            values[name] = model.params[name].from_line(local[..., j])
        return values | {name: value[:, None] for name, value in self.known.items()}

    def mean(self, local: np.ndarray) -> np.ndarray:
        """The mean response, (rows, draws)."""
        model, values = self.objective.model, self.values(local)
        # Once a location is taken out, the rows usually share all their other parameters.
        centred = quadrature.centred(model, values)
        shared = {name: v[:1] if (v == v[:1]).all() else v for name, v in centred.items()}
        (mean,) = at_each(lambda at: [residuals.centre(model, at)], shared, model)
        return np.broadcast_to(mean + values.get(model.location or "", 0.0), local.shape[:2])

    def quantiles(self, local: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The points (rows, scores) with these normal scores, on the support's line."""
        model, values = self.objective.model, self.values(local[:, None])
        (points,) = at_each(
            lambda at: [residuals.quantiles(model, at, scores)], quadrature.centred(model, values)
        )
        points = points[:, 0] + values.get(model.location or "", 0.0)
        return np.broadcast_to(points, (len(local), len(scores)))


def read_rows(
    fitted: Estimate, regression: Regression | None, new: Any, offset: Any, trials: Any
) -> Rows:
    """Read the arguments of `Fit.predict`."""
    objective, model = fitted.objective, fitted.model
    if objective.model.dim:
        raise InferenceError(
            f"Prediction is for one response, and a row of {objective.model.name} has several. "
            "Use conf_int() or posterior() for its parameters."
        )
    if offset is not None and regression is None:
        raise InferenceError("Only a regression has an offset. Leave it out.")
    if trials is not None and "trials" not in objective.known:
        raise InferenceError(f"{objective.model.name} has no trials. Leave them out.")
    if regression is None and new is not None:
        raise InferenceError("Without a formula every row is alike. Call predict() with no new.")
    if regression is None:
        table = pd.DataFrame(index=range(np.size(trials)))
        X = np.empty((len(table), 0))
    elif new is None:
        table, X = pd.DataFrame(index=regression.index), regression.X
    else:
        from srlib.reading.new_design import design_of

        if isinstance(new, dict) and all(map(np.isscalar, new.values())):
            new = [new]
        table = as_table("new", new)
        X = design_of(regression, table)
    known = {}
    for name, fitted_with in objective.known.items():
        given = trials if name == "trials" else None
        if given is None and isinstance(model.known[name], Real):
            given = fitted_with[0]
        known[name] = _by_row(regression, name, given, table, new)
        complaint = f"{name} is outside {objective.model.known_domain} in {{rows}}."
        refuse_rows(~objective.model.known_domain.contains(known[name]), table.index, complaint)
    shift = np.zeros(len(table))
    if regression and (offset is not None or "offset" in regression.extras):
        shift = _by_row(regression, "offset", offset, table, new)
    if regression and objective.design and objective.design.held:
        held = np.isin(regression.names, list(objective.design.held))
        shift, X = shift + X[:, held] @ list(objective.design.held.values()), X[:, ~held]
    if objective.design and (spreads := fitted.spreads):
        known["relative_spread"] = spreads.at(X @ objective.design.basis)[0]
    return Rows(objective, table.index, X, shift, known)


def _by_row(
    regression: Regression | None, what: str, given: Any, table: pd.DataFrame, new: Any
) -> np.ndarray:
    """Read an offset or trials: as given, or else from where the fit took it."""
    if given is None and regression:
        given = regression.extras[what] if new is None else regression.sources[what]
    if given is None or (isinstance(given, str) and given not in table.columns):
        column = f", or add the column {given!r} to new" if given else ""
        raise InferenceError(f"The fit had {what}, so predictions need it. Give {what}={column}.")
    given = np.full(len(table), given) if isinstance(given, Real) else given
    values = as_numbers(what, by_row(what, given, table))
    complaint = f"{what} is missing or infinite in {{rows}}. Correct or drop them."
    refuse_rows(~np.isfinite(values), table.index, complaint)
    return values
