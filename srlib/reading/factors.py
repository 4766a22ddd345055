"""Evaluate a formula's factors before formulaic codes them, to find what it would get wrong.

It would give a missing level the reference level's columns, and build a design of any size.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import PandasMaterializer
from formulaic.utils.stateful_transforms import stateful_eval

from srlib.engine.design import MAX_COEFFICIENTS
from srlib.errors import InferenceError, listing
from srlib.reading.parsing import advice_on, mentions
from srlib.reading.tables import column_of, refuse_rows

MAX_ENTRIES = 2 * 10**9  # rows times columns


# formulaic's exp10 is the tenth power.
OWN_TRANSFORMS: dict[str, Any] = {"exp10": lambda x: 10.0**x}


def callers_names(calls: Sequence[str], scope: Mapping[str, Any], table: pd.DataFrame) -> dict:
    """The caller's functions and constants that the ``calls`` use. None stands in for a column."""
    code, found = " ".join(calls), {}
    for name in sorted(set(re.findall(r"\w+", code)) - {"C", "I", "Q", *table.columns}):
        called = callable(scope.get(name)) and re.search(rf"(?<![\w.]){name}\(", code)
        if name in scope and (called or mentions(code, name)):
            found[name] = scope[name]
    by_row = (np.ndarray, pd.Series, pd.DataFrame)
    return {
        name: deepcopy(value) if isinstance(value, (*by_row, list, dict, set)) else value
        for name, value in found.items()
        if not (isinstance(value, by_row) and value.shape[:1] == table.shape[:1])
    }


@np.errstate(all="ignore")
def evaluated(
    calls: Sequence[str], frame: pd.DataFrame, context: Mapping[str, Any], table: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Each call's values on ``frame``: one column of categories, or any number of floats."""
    names, results = PandasMaterializer(frame, context).layered_context, {}
    for call in calls:
        try:
            results[call] = _as_columns(stateful_eval(call, names, {}, {}, None), frame.index)
        except Exception as error:  # the formula is the user's own code, and may raise anything
            raise _why_not(call, error, table) from None
    return results


def _as_columns(found: Any, index: pd.Index) -> pd.DataFrame:
    kind = getattr(getattr(found, "__formulaic_metadata__", None), "kind", None)
    found = getattr(found, "__wrapped__", found)
    if isinstance(found, dict):
        found = {key: value for key, value in found.items() if not str(key).startswith("__")}
    if len(values := pd.DataFrame(found)) != len(index):
        raise ValueError(f"it has {len(values):,} values, for {len(index):,} usable rows")
    numeric = all(dtype.kind in "biuf" for dtype in values.dtypes)
    if numeric and getattr(kind, "value", None) != "categorical":
        return values.astype(float).set_axis(index)
    if kind is None and isinstance(found, np.ndarray):
        raise ValueError("it gives labels. To make them a factor, put C() around it")
    return values.astype("category").set_axis(index)


def _why_not(call: str, error: Exception, table: pd.DataFrame) -> InferenceError:
    cure = (
        f"The columns are {listing(table.columns, 20)}; inside a function, put a name with dots or "
        "spaces in backticks."
    )
    if isinstance(error, NameError) and (name := error.name):
        advice = advice_on(name, f"{name}(" in call)
        dotted = any(f"{name}." in str(header) for header in table.columns)
        if not (advice or dotted or f"{name}(" in call):
            column_of(table, name, "A name in the formula")
        cure = advice or cure
    elif "^" in call:
        cure = "For a power, write ** in place of ^."
    return InferenceError(
        f"The term {call!r} cannot be evaluated: {str(error).rstrip('.')}. {cure}"
    )


def is_factor(values: pd.DataFrame) -> bool:
    """Whether `evaluated` values are levels."""
    return isinstance(values.dtypes.iloc[0], pd.CategoricalDtype)


def without_overflow(
    calls: Sequence[str], frame: pd.DataFrame, context: Mapping[str, Any]
) -> pd.DataFrame:
    """Make floats of whole numbers, which overflow in silence, unless a call needs them whole."""
    whole = [name for name, column in frame.items() if column.dtype.kind == "i"]
    needs: dict[type, set[str]] = {int: set(), float: set()}
    for call in calls:
        names = [name for name in whole if mentions(call, name)]
        if names and (kind := _needed(call, names, frame, context)):
            needs[kind] |= set(names)
    if both := needs[int] & needs[float]:
        raise InferenceError(
            f"One term needs {listing(both)} as whole numbers, and another would overflow on them. "
            "Add either term to the table as a column."
        )
    return (
        frame.astype({name: float for name in whole if name not in needs[int]}) if whole else frame
    )


def _needed(call: str, names: list[str], frame: pd.DataFrame, context: Mapping) -> type | None:
    """Where the two types give different values, Python's unbounded integers say which is right."""

    def attempt(kind: type) -> pd.DataFrame | None:
        try:
            return evaluated([call], frame.astype(dict.fromkeys(names, kind)), context, frame)[call]
        except InferenceError:
            return None

    rounded, whole = attempt(float), attempt(np.int64)
    if whole is None:
        return float
    if rounded is not None and _agree(rounded, whole):
        labels = (list(map(str, each.iloc[:, 0].unique())) for each in (rounded, whole))
        return int if is_factor(whole) and len(set(map(tuple, labels))) > 1 else None
    exact = attempt(object)
    return int if (rounded is None if exact is None else _agree(exact, whole)) else float


def _agree(values: pd.DataFrame, whole: pd.DataFrame) -> bool:
    """Whether both give the same numbers, or divide the rows into the same levels."""
    if is_factor(whole):
        return np.array_equal(*(each.iloc[:, 0].factorize()[0] for each in (values, whole)))
    return np.allclose(values.to_numpy(float), whole, 1e-12, 0, equal_nan=True)


def check_size(terms: Iterable[Any], values: Mapping[str, pd.DataFrame], rows: int) -> None:
    """Refuse terms that must give too many columns. ``values`` holds each factor's."""
    widths = {
        name: max(len(each.iloc[:, 0].cat.categories) - 1, 1) if is_factor(each) else each.shape[1]
        for name, each in values.items()
    }
    counts = {str(term): math.prod(widths.get(f.expr, 1) for f in term.factors) for term in terms}
    if (total := sum(counts.values())) > MAX_COEFFICIENTS:
        largest = max(counts, key=counts.__getitem__)
        raise InferenceError(
            f"The formula needs at least {total:,} coefficients, {counts[largest]:,} of them for "
            f"{largest!r}, and srlib takes at most {MAX_COEFFICIENTS}. Merge levels or drop terms. "
            "An identifier of related rows belongs in groups=."
        )
    if total * rows > MAX_ENTRIES:
        raise InferenceError(
            f"A design of {rows:,} rows by {total:,} columns is past srlib's limit of "
            f"{MAX_ENTRIES:,} values. Use fewer rows or terms."
        )


def rows_without_values(
    values: Mapping[str, pd.DataFrame],
    frame: pd.DataFrame,
    context: Mapping[str, Any],
    labels: pd.Index,
    *,
    whole: bool,
) -> np.ndarray:
    """The rows in which a call has no level, or looks past an end of the table as a lag does.

    Any other NaN comes from arithmetic, and is refused. ``whole`` says that ``frame`` has each of
    the table's rows once.
    """
    missing = np.zeros(len(frame), dtype=bool)
    for call, each in values.items():
        absent = each.isna().to_numpy().any(axis=1)
        if absent.any() and not is_factor(each):
            backwards = evaluated([call], frame[::-1].reset_index(drop=True), context, frame)[call]
            complaint = f"The term {call!r} is not finite in {{rows}}. Correct or drop them."
            refuse_rows(absent & backwards.isna().to_numpy().any(axis=1)[::-1], labels, complaint)
            if not whole:
                raise InferenceError(
                    f"The term {call!r} looks at neighbouring rows, and some rows are left out or "
                    "repeated. Add it to the table as a column, and use that."
                )
        missing |= absent
    return missing
