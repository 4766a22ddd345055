"""The rows for which a prediction is asked, and the distribution of each.

A row's distribution depends only on its *local* parameters: its predictors and the model's
other free parameters, each on its unconstrained scale.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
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
from srlib.reading.samples import Sample
from srlib.reading.tables import as_numbers, as_table, by_row, read_weights, refuse_rows

if TYPE_CHECKING:
    from srlib.reading.formulas import Regression


@dataclass(frozen=True)
class Rows:
    """New rows: their labels, and an ``objective`` that holds their covariates and no data.

    If they go ``by_median``, it stands in for the mean at every value of the parameters.
    """

    objective: Objective
    index: pd.Index
    by_median: bool

    def take(self, rows: slice) -> Rows:
        """Some of the rows."""
        return Rows(self.objective.rows(rows), self.index[rows], self.by_median)

    def local(self, named: np.ndarray) -> np.ndarray:
        """The local parameters (rows, draws, m) at the user's parameters (draws, k)."""
        objective = self.objective
        values = objective.values(objective.from_named(named))
        local = np.empty((objective.n, len(named), len(objective.variables)))
        for j, name in enumerate(objective.variables):
            local[..., j] = objective.model.params[name].to_line(values[name]).T
        return local

    def values(self, local: np.ndarray) -> Values:
        """The model's arguments, which broadcast to (rows, draws)."""
        objective = self.objective
        values = {
            name: np.reshape(v, (-1, 1)) for name, v in (objective.fixed | objective.known).items()
        }
        for j, name in enumerate(objective.variables):
            values[name] = objective.model.params[name].from_line(local[..., j])
        return values

    def mean(self, local: np.ndarray) -> np.ndarray:
        """The mean response, (rows, draws)."""
        model, values = self.objective.model, self.values(local)
        # Once a location is taken out, the rows usually share all their other parameters.
        centred = quadrature.centred(model, values)
        shared = {name: v[:1] if (v == v[:1]).all() else v for name, v in centred.items()}
        centre = residuals.median if self.by_median else residuals.mean
        (mean,) = at_each(lambda at: [centre(model, at)], shared, model)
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
    fitted: Estimate, sample: Sample, regression: Regression | None, new: Any, given: dict[str, Any]
) -> Rows:
    """Read the arguments of `Fit.predict`; ``given`` holds those with a value for each row."""
    objective, model = fitted.objective, fitted.model
    _check_arguments(objective, sample, regression, new, given)
    table, matrices = _table_and_columns(sample, regression, new, given)

    def column(what: str, otherwise: Any = None) -> pd.Series:
        """As given, or else from where the fit took it."""
        value = given.get(what)
        if regression is None and isinstance(value, pd.Series):  # there are no labels to match
            value = value.to_numpy()
        if value is None and regression and what in sample.extras:
            fitted_with = sample.extras[what].iloc[sample.first].to_numpy()
            value = fitted_with if new is None else regression.sources[what]
            value = otherwise if otherwise and new is not None and value not in table else value
        return _by_row(what, otherwise if value is None else value, table)

    known, offset, weights = {}, None, None
    for name, declared in model.known.items():
        known[name] = column(name, declared if isinstance(declared, Real) else None).to_numpy()
        complaint = f"{name} is outside {model.known_domain} in {{rows}}."
        refuse_rows(~model.known_domain.contains(known[name]), table.index, complaint)
    if given["offset"] is not None or "offset" in sample.extras:
        offset = column("offset").to_numpy()
    if "var_weights" in sample.extras:
        weights = read_weights(column("var_weights", 1.0))
    return _rows(fitted, matrices, table.index, known, offset, weights)


def plain_rows(fitted: Estimate, matrices: list[np.ndarray]) -> Rows:
    """Rows with these columns, one trial, no offset, and any other known value at its median."""
    known = {name: np.median(v, keepdims=True) for name, v in fitted.objective.known.items()}
    known |= {"trials": np.ones(1)} if "trials" in known else {}
    weights = np.ones(len(matrices[0])) if "var_weights" in fitted.objective.fixed else None
    return _rows(fitted, matrices, pd.RangeIndex(len(matrices[0])), known, None, weights)


def _rows(
    fitted: Estimate,
    matrices: list[np.ndarray],
    index: pd.Index,
    known: dict[str, np.ndarray],
    offset: np.ndarray | None,
    weights: np.ndarray | None,
) -> Rows:
    objective, fixed, spread = fitted.objective, dict(fitted.objective.fixed), None
    if weights is not None and "var_weights" in fixed:
        fixed["var_weights"] = weights[None]
    elif weights is not None:
        spread = weights**-0.5
    predictors = {
        name: predictor.on(matrices[j], *((None, None) if j else (offset, spread)))
        for j, (name, predictor) in enumerate(objective.predictors.items())
    }
    blank = replace(objective, x=np.zeros((1, len(index))), predictors=predictors, weights=None)
    if fitted.spreads and blank.design:
        fixed["relative_spread"] = fitted.spreads.at(blank.design)
    return Rows(replace(blank, known=known, fixed=fixed), index, bool(fitted.model.support.period))


def _check_arguments(
    objective: Objective, sample: Sample, regression: Regression | None, new: Any, given: dict
) -> None:
    if objective.model.dim:
        raise InferenceError(
            f"Prediction is for one response, and a row of {objective.model.name} has several. "
            "Use conf_int() or posterior() for its parameters."
        )
    if given["offset"] is not None and regression is None:
        raise InferenceError("Only a regression has an offset. Leave it out.")
    if given["trials"] is not None and "trials" not in objective.known:
        raise InferenceError(f"{objective.model.name} has no trials. Leave them out.")
    if given["var_weights"] is not None and "var_weights" not in sample.extras:
        raise InferenceError("The fit had no var_weights. Leave them out.")
    if regression is None and new is not None:
        raise InferenceError("Without a formula every row is alike. Call predict() with no new.")


def _table_and_columns(
    sample: Sample, regression: Regression | None, new: Any, given: dict[str, Any]
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The rows to predict, and the columns that each formula gives them."""
    if regression is None:
        count = max(map(np.size, given.values()))
        return pd.DataFrame(index=range(count)), [np.ones((count, 1))]
    if new is None:
        table = pd.DataFrame(index=sample.labels[sample.first])
        return table, [side.X[sample.first] for side in regression.sides]
    from srlib.reading.new_design import design_of

    if isinstance(new, dict) and all(map(np.isscalar, new.values())):
        new = [new]
    table = as_table("new", new)
    return table, [design_of(regression, side, table) for side in regression.sides]


def _by_row(what: str, given: Any, table: pd.DataFrame) -> pd.Series:
    """Read a number, one for each row, or the name of a column."""
    if given is None or (isinstance(given, str) and given not in table.columns):
        column = f", or add the column {given!r} to new" if given else ""
        scale = " It is on the scale of the link, as in the fit." * (what == "offset")
        raise InferenceError(
            f"The fit was given {what}=, so predictions need it too. Give {what}={column}.{scale}"
        )
    given = np.full(len(table), given) if isinstance(given, Real) else given
    values = as_numbers(what, by_row(what, given, table))
    complaint = f"{what} is missing or infinite in {{rows}}. Correct or drop them."
    refuse_rows(~np.isfinite(values), table.index, complaint)
    return pd.Series(values, table.index)
