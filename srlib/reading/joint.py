"""Read what models of many variables and of dependent rows need: arrays, times and sites."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.efficiency import NORMAL_ALPHA
from srlib.engine.joint import tuples
from srlib.engine.joint.elliptical import Elliptical
from srlib.engine.joint.graphical import Graphical
from srlib.engine.joint.paired import Paired
from srlib.engine.objective import Objective
from srlib.errors import InferenceError, listing
from srlib.models.arrays import Array
from srlib.models.dependent import Dependent
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.reading.tables import as_numbers, refuse_rows
from srlib.scores.base import Score, unscaled
from srlib.scores.composite import Pairwise
from srlib.scores.hyvarinen import Hyvarinen


def sized_by(model: Model, theta: Any) -> Model:
    """Without data, a vector model takes its columns from the first array in ``theta``."""
    if not isinstance(model, Multivariate) or model.labels:
        return model
    for name, kind in model.kinds.items():
        if isinstance(kind, Array) and np.ndim(given := dict(theta).get(name)):
            return model.for_columns(pd.DataFrame(given).index)
    if length := model.dim or (len(model.supports) > 1 and len(model.supports)):
        return model.for_columns(range(length))
    raise InferenceError(
        f"theta needs an array for each of {listing(model.kinds)}, as fit.array() gives."
    )


def flattened(what: str, given: Any, model: Model) -> Any:
    """Replace each array in a dict of values by its entries, less any that are NaN."""
    if not (isinstance(model, Multivariate) and isinstance(given, Mapping)):
        return given
    values: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(kind := model.kinds.get(name), Array):
            entries = _read_array(f"{name!r} in {what}", value, kind, model.labels)
            named = zip(kind.names(name, model.labels), entries, strict=True)
            values |= {entry: number for entry, number in named if not np.isnan(number)}
        else:
            values[_spelled(name, model)] = value
    return values


def entry_names(given: Any, objective: Objective) -> Any:
    """Replace the name of each array by those of its free entries."""
    if given is None or not isinstance(model := objective.family, Multivariate):
        return given
    names = flattened("names", dict.fromkeys(np.atleast_1d(given).tolist(), 0.0), model)
    return [name for name in names if name not in objective.fixed]


def _spelled(name: Any, model: Multivariate) -> Any:
    """An entry of a symmetric matrix answers to either order, with or without a space."""
    array, _, rest = str(name).removesuffix("]").partition("[")
    if name in model.params or array not in model.matrices():
        return name
    parts = [part.strip() for part in rest.split(",")]
    spellings = (f"{array}[{','.join(each)}]" for each in (parts, parts[::-1]))
    return next((each for each in spellings if each in model.params), name)


def _read_array(what: str, value: Any, kind: Array, labels: tuple) -> np.ndarray:
    shape = (len(labels),) * kind.ndim
    try:
        if isinstance(value, pd.Series | pd.DataFrame):
            value = value.loc[(list(labels),) * kind.ndim]
        array = np.broadcast_to(np.array(value, dtype=float), shape)
        if np.ndim(value) not in (0, kind.ndim):
            raise ValueError
    except KeyError, TypeError, ValueError, pd.errors.IndexingError:
        raise InferenceError(
            f"{what} must be one number, or an array of shape {shape} whose labels, if it has any, "
            f"are {listing(labels)}."
        ) from None
    if kind.symmetric and not np.allclose(array, array.T, atol=0, equal_nan=True):
        raise InferenceError(f"{what} must be symmetric. Give each pair's value in both places.")
    if kind.diagonal == "traceless":  # a constant on the diagonal changes no density
        array = array - np.eye(len(array)) * np.nan_to_num(array.diagonal().mean())
    return array[kind.free(len(labels))]


def of_vectors(model: Multivariate, score: Score, x: np.ndarray, fixed: dict) -> Objective:
    """The objective of a `Multivariate` model."""
    if score.efficiency and not model.elliptical:
        if score.adaptive or score.efficiency != 0.95:
            raise InferenceError(
                f"srlib cannot measure efficiency under {model.name}, whose constant is unknown. "
                "Give gamma itself, as in Tsallis(1.5)."
            )
        score = score.with_gamma(1 + NORMAL_ALPHA)
    kind = Elliptical if model.elliptical else Graphical
    objective = kind(model, score, x, fixed=fixed).scored_by(score)
    _ = objective.loss  # which refuses a score that does not suit
    return objective


def of_dependent(margin: Objective, extras: Mapping[str, pd.Series]) -> Objective:
    """The objective of a `Dependent` model, from that of its rows taken singly."""
    model, (factor, score) = margin.family, unscaled(margin.score)
    assert isinstance(model, Dependent)
    series = model.structure == "series"
    if not (isinstance(score, Pairwise) or (series and isinstance(score, Hyvarinen))):
        raise InferenceError(
            f"{model.name} is fitted from pairs of rows. Use Pairwise(), with any base"
            f"{', or Hyvarinen()' * series}; for example, Pairwise(base=Tsallis(1.25))."
        )
    if len(margin.predictors) > 1 or margin.curve:
        raise InferenceError(
            f"{model.name} takes one linear formula, for its mean. Give only that."
        )
    needed = {"clusters": {"groups"}, "series": {"time"}}.get(model.structure, {*model.coordinates})
    if others := extras.keys() - needed - {"offset"}:
        raise InferenceError(f"{model.name} does not take {listing(others)}. Leave it out.")
    within = getattr(score, "within", None)
    if series:
        steps = _steps(extras["time"]) if extras.get("time") is not None else np.arange(margin.n)
        pairs = isinstance(score, Pairwise)
        found = tuples.in_series(steps, within or 1) if pairs else tuples.among_neighbours(steps)
    elif model.structure == "field" and isinstance(score, Pairwise):
        sites = _sites(extras, model)
        within = within or tuples.neighbourhood(sites)
        score, found = replace(score, within=within), tuples.in_field(sites, within)
    elif within or "groups" not in extras:
        cure = "Leave within= out" if within else "Give groups=, a label for each row"
        raise InferenceError(f"{model.name} pairs all the rows of each group. {cure}.")
    else:
        found = tuples.in_clusters(pd.factorize(extras["groups"])[0])
    score = score if factor == 1 else factor * score
    parts = margin.x, margin.predictors, margin.fixed, margin.gamma
    return Paired(model, score, *parts, arrangement=found)


def _sites(extras: Mapping[str, pd.Series], model: Dependent) -> np.ndarray:
    sites = np.column_stack([as_numbers(name, extras[name]) for name in model.coordinates])
    labels = extras[next(iter(model.coordinates))].index
    refuse_rows(~np.isfinite(sites), labels, "A coordinate is not finite in {rows}. Drop them.")
    return sites


def read_times(column: pd.Series) -> np.ndarray:
    """Read numbers, dates or ordered labels, no two of them alike."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        column = column.cat.codes
    elif pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column)
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        column = column.astype("int64") - column.astype("int64").min()
    elif not pd.api.types.is_numeric_dtype(column := column.infer_objects()):
        raise InferenceError(
            "time holds text or categories, whose order srlib cannot know. Convert it with "
            "pd.to_datetime or pd.to_numeric."
        )
    times = column.to_numpy(dtype=float)
    refuse_rows(~np.isfinite(times), column.index, "time is not finite in {rows}. Drop them.")
    refuse_rows(
        column.duplicated(keep=False).to_numpy(),
        column.index,
        "A series has one row for each time, and time repeats in {rows}. For many short series, "
        "give their labels as groups= in place of time=.",
    )
    return times


def _steps(column: pd.Series) -> np.ndarray:
    """Count times in their shortest interval; months and years are as good as evenly spaced."""
    order = (times := read_times(column)).argsort()
    gaps = np.diff(times[order])
    gaps = gaps / gaps.min(initial=np.inf)
    refuse_rows(
        np.abs(gaps - gaps.round()) > 0.15 * gaps,
        column.index[order[1:]],
        "AR1 needs times that are whole steps apart, and they are not before {rows}. For uneven "
        "times, give them as the coordinates of a GaussianField.",
    )
    return np.r_[0, gaps.round().cumsum()].astype(int)[order.argsort()]
