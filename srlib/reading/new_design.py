"""From new rows of a table to the design that a fitted formula gives them."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError

from srlib.errors import InferenceError, listing
from srlib.reading.formulas import Regression, mentions
from srlib.reading.sides import Side
from srlib.reading.tables import as_numbers, column_of, refuse_rows

_CHECKED_ROWS = 5


def design_of(regression: Regression, side: Side, new: pd.DataFrame) -> np.ndarray:
    """The columns (rows, terms) of a formula's right side, coded as they were in the fit."""
    factors = [factor for term in side.spec.formula for factor in term.factors]
    plain = {factor.expr for factor in factors if factor.eval_method.value == "lookup"}
    code = " ".join(factor.expr for factor in factors if factor.eval_method.value == "python")
    needed = [name for name in regression.used if name in plain or mentions(code, name)]
    if missing := [name for name in needed if name not in new.columns]:
        raise InferenceError(
            f"The formula needs the columns {listing(missing)}, and new has "
            f"{listing(new.columns, 20)}. Give a DataFrame or a dict with those columns."
        )
    # A few of the fit's own rows go first: if they come out changed, the new ones are wrong too.
    old = min(_CHECKED_ROWS, len(side.X))
    columns = {
        name: _joined(name, regression.used[name][:old], column_of(new, name, "A column"))
        for name in needed
    }
    matrix = _evaluate(regression, side, pd.DataFrame(columns, index=pd.RangeIndex(old + len(new))))
    before = side.X[:old]
    changed = ~np.isclose(matrix[:old], before, rtol=1e-9, atol=1e-9 * np.abs(before).max(axis=0))
    if changed.any():
        raise InferenceError(
            f"The term {side.columns[changed.any(axis=0).argmax()]!r} depends on all the rows "
            "together, so it means something else on new ones. Use center() or scale(), which "
            "remember the data, or add the term to the table as a column."
        )
    for name, values in zip(side.columns, matrix[old:].T, strict=True):
        complaint = f"The term {name!r} is not finite in {{rows}} of new. Correct or drop them."
        refuse_rows(~np.isfinite(values), new.index, complaint)
    return matrix[old:]


def _joined(name: str, old: Any, column: pd.Series) -> Any:
    """Append a new column to some values of the fit's, in the same type."""
    what = f"Column {name!r} of new"
    missing = column.isna().to_numpy()
    refuse_rows(missing, column.index, f"{what} has no value in {{rows}}. Fill or drop them.")
    if isinstance(old, pd.Categorical):
        codes = old.categories.get_indexer(column.astype(object))
        refuse_rows(
            codes < 0,
            column.index,
            f"{what} has a new level in {{rows}}: {listing(column[codes < 0].unique())}. The "
            f"fit saw only {listing(old.categories, 20)}. Correct or drop those rows.",
        )
        return pd.Categorical.from_codes(np.r_[old.codes, codes], dtype=old.dtype)
    if isinstance(old, np.ndarray):
        values = np.r_[old, as_numbers(what, column.astype(object))]
        whole = old.dtype.kind != "f" and np.isfinite(values).all()
        return (
            values.astype(old.dtype)
            if whole and (values.astype(old.dtype) == values).all()
            else values
        )
    return pd.concat([pd.Series(old), column], ignore_index=True)


def _evaluate(regression: Regression, side: Side, frame: pd.DataFrame) -> np.ndarray:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)  # it would code them as zeros
            matrix = side.spec.get_model_matrix(frame, context=regression.context)
    except DataMismatchWarning as warning:
        levels = str(warning).partition("{")[2].partition("}")[0]
        raise InferenceError(
            f"A factor in new has levels that the fit never saw: {levels}. Correct or drop those "
            "rows."
        ) from None
    except (FormulaicError, TypeError, ValueError) as error:
        raise InferenceError(
            f"The formula cannot be evaluated on new: {str(error).rstrip('.')}. Give each column "
            "the type that it had in the fit, and keep a spline within the range of the data."
        ) from None
    return np.asarray(matrix, dtype=float)
