"""From new rows of a table to the design that a fitted formula gives them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srlib.errors import InferenceError, listing
from srlib.reading.formulas import Regression, strictly
from srlib.reading.parsing import factors_of, named_in
from srlib.reading.sides import Side
from srlib.reading.tables import as_numbers, column_of, refuse_rows

_CURE = (
    "Give each column the type that it had in the fit, and keep a spline within the range of the "
    "data."
)


def design_of(regression: Regression, side: Side, new: pd.DataFrame) -> np.ndarray:
    """The columns (rows, terms) of a formula's right side, coded as they were in the fit."""
    needed = named_in(side.spec.formula, regression.used)
    if missing := [name for name in needed if name not in new.columns]:
        raise InferenceError(
            f"The formula needs the columns {listing(missing)}, and new has "
            f"{listing(new.columns, 20)}. Give a DataFrame or a dict with those columns."
        )
    columns = {
        name: _like(name, regression.used[name], column_of(new, name, "A column"))
        for name in needed
    }
    check_row_by_row(regression, side)
    matrix = coded(regression, side.spec, pd.DataFrame(columns, pd.RangeIndex(len(new))))
    complaint = "A term is not finite, or has no level, in {rows} of new. Correct or drop them."
    refuse_rows(~np.isfinite(matrix), new.index, complaint)
    return matrix


def coded(regression: Regression, spec: Any, frame: pd.DataFrame) -> np.ndarray:
    """The columns for a ``frame`` in the fit's own types. A row without a level is NaN."""
    with strictly("The formula, on the new rows,", _CURE):
        found = spec.get_model_matrix(frame, context=regression.names, na_action="drop")
    return pd.DataFrame(found).reindex(frame.index).to_numpy(dtype=float)


def check_row_by_row(regression: Regression, side: Side) -> None:
    """Refuse a term whose value in a row depends on the other rows, as ``x > x.median()`` does.

    Such a term changes when a row at one of its extremes, or at those of its inputs, stands alone.
    """
    for term, place in side.spec.term_slices.items():
        if not factors_of([term], "python") or not (X := side.X[:, place]).size:
            continue
        spec = side.spec.subset([term])
        inputs = regression.used[named_in([term], regression.used)].select_dtypes(["float", "int"])
        columns = np.c_[X[:, [0, -1]], inputs.to_numpy(dtype=float)]
        for row in {*columns.argmin(axis=0), *columns.argmax(axis=0)}:
            try:
                alone = coded(regression, spec, regression.used.iloc[[row]].reset_index(drop=True))
            except InferenceError:
                alone = np.full(1, np.nan)
            if not np.allclose(alone, X[row], rtol=1e-9, atol=1e-9 * np.abs(X).max()):
                raise InferenceError(
                    f"The term {str(term)!r} depends on all the rows together, so it means "
                    "something else on new ones. Use center() or scale(), which remember the data, "
                    "or add the term to the table as a column."
                )


def _like(name: str, old: pd.Series, column: pd.Series) -> Any:
    """A new column, in the type of the fit's."""
    what = f"Column {name!r} of new"
    missing = column.isna().to_numpy()
    refuse_rows(missing, column.index, f"{what} has no value in {{rows}}. Fill or drop them.")
    if isinstance(old.dtype, pd.CategoricalDtype):
        codes = old.cat.categories.get_indexer(column.astype(object))
        refuse_rows(
            codes < 0,
            column.index,
            f"{what} has a new level in {{rows}}: {listing(column[codes < 0].unique())}. The "
            f"fit saw only {listing(old.cat.categories, 20)}. Correct or drop those rows.",
        )
        return pd.Categorical.from_codes(codes, dtype=old.dtype)
    if old.dtype.kind not in "biuf" or old.dtype == column.dtype:
        return column.array
    values = as_numbers(what, column.astype(object))
    whole = np.isfinite(values).all() and (values.astype(old.dtype) == values).all()
    return values.astype(old.dtype) if whole else values
