"""Read columns from users' arrays and tables, or say how the table was misread."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from srlib.errors import InferenceError, check_choice, listing, rows_named

MAX_ROWS = 50_000_000


def as_table(what: str, data: Any) -> pd.DataFrame:
    """View a list, array, Series, dict, or a table of pandas, polars or Arrow, as a DataFrame."""
    try:
        table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(_native(data), copy=False)
    except (TypeError, ValueError) as error:
        raise InferenceError(
            f"{what} must be a list, an array, a Series or a DataFrame with rows of one length, "
            f"not this {type(data).__name__}: {error}"
        ) from None
    if not 0 < len(table) <= MAX_ROWS:
        raise InferenceError(f"{what} has {len(table):,} rows; srlib takes 1 to {MAX_ROWS:,}.")
    return table


def snapshot(table: pd.DataFrame, data: Any) -> pd.DataFrame:
    """Some of the user's ``data``, safe from later changes. pandas copies only when they come."""
    return table.copy(deep=not isinstance(data, pd.DataFrame))


def _native(data: Any) -> Any:
    """Another library's table as a dict of columns, or its column as an array; else ``data``."""
    if isinstance(data, list | tuple | np.ndarray | pd.Series | pd.DataFrame):
        return data
    if isinstance(data, dict):
        return {name: _native(column) for name, column in data.items()}
    import narwhals as nw

    found = nw.from_native(data, pass_through=True, allow_series=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    if isinstance(found, nw.DataFrame):
        return {name: _native(found[name]) for name in found.columns}
    if not isinstance(found, nw.Series):
        return data
    if isinstance(found.dtype, nw.Enum | nw.Categorical):  # an order picks the reference level
        return pd.Categorical(found.to_list(), getattr(found.dtype, "categories", None))
    gaps = found.dtype.is_integer() and found.null_count()  # NumPy would make floats of them all
    return pd.array(found.to_list()) if gaps else found.to_numpy()


def column_of(table: pd.DataFrame, name: str, what: str) -> pd.Series:
    """The one column called ``name``."""
    if name not in table.columns:
        if cause := why_misread(table, name):
            raise InferenceError(
                f"The data have no column {name!r}, only {listing(table.columns)}. {cause}"
            )
        check_choice(what, name, list(table.columns))
    if not isinstance(column := table[name], pd.Series):
        raise InferenceError(f"Several columns are called {name!r}. Give them different names.")
    return column


def why_misread(table: pd.DataFrame, name: str) -> str | None:
    """How a file may have been read so that the column ``name`` was lost, and the cure."""
    headers, again = [str(header) for header in table.columns], "Read the file again with"
    if any(header.strip().strip("\ufeff\"'") == name for header in headers if header != name):
        return "Spaces or marks surround that name. Remove them with data.columns.str.strip()."
    for separator in (";", "\t", "|", ",", " "):
        if any(name in map(str.strip, header.split(separator)) for header in headers) and (
            len(headers) == 1 or separator in ";\t|"
        ):
            hint = ', and decimal="," if its numbers have decimal commas' * (separator == ";")
            return f"The columns were not split. {again} sep={separator!r}{hint}."
    top = table.head(20)
    for row, (label, cells) in enumerate(zip(top.index, top.to_numpy(), strict=True), 1):
        cells = [*(label if isinstance(label, tuple) else [label]), *cells]
        if any(name in map(str.strip, re.split(r"[;\t|,]", str(cell))) for cell in cells):
            return (
                f"That name stands among the values, so a title was read as the header. {again} "
                f"header={row}, or with skiprows= the number of lines above the names."
            )
    if name in table.index.names:
        return "That name belongs to the index. Make it a column with data.reset_index()."
    if pd.to_numeric(pd.Series(headers), errors="coerce").notna().all():
        return f"The table has no names. Set data.columns, or {again.lower()} names=."
    return None


def by_row(what: str, given: Any, table: pd.DataFrame) -> pd.Series:
    """Read a column's name, or one value for each row of ``table``."""
    if isinstance(given, str) and "(" in given and given not in table.columns:
        raise InferenceError(f"{what} names a column, and is no formula. Pass the values instead.")
    if isinstance(given, str):
        return column_of(table, given, what)
    given = _native(given)
    if np.ndim(given) != 1 or len(given) != len(table):
        raise InferenceError(
            f"{what} must name a column or hold one value for each of the {len(table):,} rows."
        )
    if isinstance(given, pd.Series) and not given.index.equals(table.index):
        if not (
            table.index.is_unique and given.index.is_unique and table.index.isin(given.index).all()
        ):
            raise InferenceError(
                f"The index of {what} differs from the data's. Align them, or pass an array."
            )
        return given.reindex(table.index)
    return pd.Series(given, index=table.index)


def as_numbers(what: str, column: pd.Series) -> np.ndarray:
    """Read a column as floats, with NaN where it is missing."""
    if column.dtype == object:
        column = column.infer_objects()
    kind = "floating" if column.dtype.kind in "biuf" else pd.api.types.infer_dtype(column)
    if kind not in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        raise InferenceError(not_numbers(what, column))
    return column.to_numpy(dtype=float, na_value=np.nan)


def not_numbers(what: str, column: pd.Series) -> str:
    """Say what a column holds in place of numbers, and how to convert it."""
    present = column.dropna()
    if column.dtype.kind in "mMc":
        return f"{what} holds {column.dtype} values. Convert them to real numbers first."
    odd = present[pd.to_numeric(present.astype(str), errors="coerce").isna().to_numpy()]
    if odd.empty:
        return f"{what} holds numbers stored as text or categories. Convert it with pd.to_numeric."
    if len(labels := present.unique()) == 2 and len(odd) == len(present):
        return (
            f"{what} holds the labels {listing(sorted(map(str, labels)))}. Code them as 0 and 1, "
            "by comparing the column with the label whose probability you want. In a formula, "
            "write I(column == 'label')."
        )
    return (
        f"{what} holds text, such as {listing(odd.iloc[:3])} in rows {listing(odd.index[:3])}. If "
        'these are numbers, read the file again with decimal=",", thousands= or na_values=. If '
        "they are names of rows, make that column the index."
    )


def counted_rows(complete: np.ndarray, frequencies: pd.Series | None) -> tuple[Any, Any]:
    """The positions of the ``complete`` rows, each as often as its frequency says.

    Also the positions, among those, at which each row first appears.
    """
    if frequencies is None:
        return slice(None) if complete.all() else np.flatnonzero(complete), slice(None)
    counts = np.where(complete, as_numbers("freq_weights", frequencies), 0)
    refuse_rows(
        ~np.isfinite(counts) | (counts < 0) | (counts != np.round(counts)),
        frequencies.index,
        "freq_weights is not a whole number of at least 0 in {rows}. It says how many times each "
        "row occurred. For a known precision use var_weights; srlib has no sampling weights.",
    )
    if not 0 < counts.sum() <= MAX_ROWS:
        raise InferenceError(
            f"freq_weights adds up to {counts.sum():,.0f} rows; srlib takes 1 to {MAX_ROWS:,}. "
            "Many yes-or-no outcomes can be given as counts, with Binomial(trials)."
        )
    counts = counts.astype(int)
    return np.repeat(np.arange(len(counts)), counts), (np.cumsum(counts) - counts)[counts > 0]


def read_weights(column: pd.Series) -> np.ndarray:
    """Read ``var_weights``."""
    weights = as_numbers("var_weights", column).copy()
    complaint = "var_weights must be positive and finite, and is not in {rows}. Drop those rows."
    refuse_rows(~(np.isfinite(weights) & (weights > 0)), column.index, complaint)
    return weights


def refuse_rows(bad: np.ndarray, index: pd.Index, complaint: str) -> None:
    """Raise ``complaint`` if any row is ``bad``; ``{rows}`` in it stands for their labels."""
    if bad.any():
        labels = index[bad.reshape(len(index), -1).any(axis=1)].unique()
        raise InferenceError(complaint.replace("{rows}", rows_named(labels)))
