"""From a formula and a table to a response and a design matrix, through formulaic."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer

from srlib.errors import InferenceError, listing
from srlib.models.model import Model
from srlib.reading import factors
from srlib.reading.columns import refuse_twins, tidy
from srlib.reading.parsing import TRIALS, factors_of, mentions, named_in, read_formulas
from srlib.reading.samples import Sample, check_support, read_known
from srlib.reading.sides import Side, driven_by
from srlib.reading.tables import as_table, by_row, column_of, counted_rows, refuse_rows, snapshot


@dataclass(frozen=True)
class Regression:
    """The complete rows of a table, as its formulas see them.

    ``context`` holds the caller's names that they use. ``sources`` names the column that each of
    the sample's extras came from, if any. ``used`` holds the columns that the formulas name, as
    they were given to formulaic.
    """

    sample: Sample
    sides: list[Side]
    response: str
    context: dict[str, Any]
    sources: dict[str, str | None]
    used: pd.DataFrame

    @property
    def names(self) -> dict[str, Any]:
        """What formulaic needs, beside the columns, to evaluate the formulas again."""
        return factors.OWN_TRANSFORMS | self.context

    @property
    def covariates(self) -> list[str]:
        """The columns on the right of any formula."""
        return named_in((term for side in self.sides for term in side.spec.formula), self.used)


def read_regression(
    model: Model,
    formula: Any,
    data: Any,
    params: Any,
    extras: Mapping[str, Any],
    scope: Mapping[str, Any],
    *,
    observed: bool = True,
) -> Regression:
    """Evaluate one formula or several. ``extras`` are other inputs by row: names, or values.

    Unless the response is ``observed``, the table need not hold it.
    """
    table = as_table("data", data)
    left, rights, constants = read_formulas(model, formula, params, table, scope)
    parts = {"response": left} if observed else {}
    parts |= {f"side{j}": side.spec for j, side in enumerate(rights)}
    terms = [term for part in parts.values() for term in part]
    plain, calls = factors_of(terms, "lookup"), factors_of(terms, "python")
    used = named_in(terms, table.columns)
    for name in (*plain, *used):
        column_of(table, name, "A name in the formula")
    columns = snapshot(table[used], data)
    others = {what: by_row(what, v, table).copy() for what, v in extras.items() if v is not None}
    complete = _complete_rows(dict(columns.items()) | others, len(table))
    rows, first = counted_rows(complete, others.get("freq_weights"))
    responses = factors_of(left, "lookup")
    clean = {
        name: tidy(name, column.iloc[rows], calls, bare=name in plain, response=name in responses)
        for name, column in columns.items()
    }
    for name, column in clean.items():  # a curve's comparison would miss a label's other spellings
        if any(mentions(each, name) for each in rights[0].columns) and column.dtype.kind == "O":
            refuse_twins(name, pd.Categorical(column).remove_unused_categories(), "")
    index, context = table.index[rows], factors.callers_names(calls, scope, table) | constants
    frame = pd.DataFrame(clean, index=pd.RangeIndex(len(index)), copy=False)
    names = factors.OWN_TRANSFORMS | context
    frame = factors.without_overflow(calls, frame, names)
    values = factors.evaluated(calls, frame, names, table)
    for side in rights:
        factors.check_size(side.spec, {name: frame[[name]] for name in plain} | values, len(frame))
    missing = factors.rows_without_values(
        values, frame, names, index, whole=isinstance(rows, slice)
    )
    if missing.all():
        raise InferenceError(f"No row has a value for every one of {listing(calls)}. Check them.")
    with strictly("The formula", "Check the types of its columns, and any list of levels."):
        matrices = PandasMaterializer(frame, names).get_model_matrix(
            Formula(**parts), set(np.flatnonzero(missing)), output="pandas", na_action="ignore"
        )
    if missing.any():
        complete[np.arange(len(table))[rows][missing]] = False
        rows, first = counted_rows(complete, others.get("freq_weights"))
        index, frame = table.index[rows], frame[~missing].reset_index(drop=True)
    sides = [_filled(side, matrices[f"side{j}"], index) for j, side in enumerate(rights)]
    driven_by(model, sides[0])
    kept = {what: column.iloc[rows] for what, column in others.items()}
    y, known = np.zeros(len(index)), read_known(model, kept)
    if observed:
        y = _response(model, matrices["response"], index, known)
    sources = {what: extras[what] if isinstance(extras[what], str) else None for what in others}
    sample = Sample(y, known, kept, index, int((~complete).sum()), first, (columns, others))
    return Regression(sample, sides, str(left), context, sources, frame)


@contextmanager
def strictly(what: str, cure: str) -> Iterator[None]:
    """Let formulaic work, and refuse the unknown levels that it would code as the reference."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except DataMismatchWarning as warning:
        levels = str(warning).partition("{")[2].partition("}")[0]
        raise InferenceError(
            f"{what} meets levels that levels= leaves out, or that the fit never saw: {levels}. "
            "Correct or drop those rows."
        ) from None
    except (FormulaicError, TypeError, ValueError) as error:
        raise InferenceError(
            f"{what} cannot be evaluated: {str(error).rstrip('.')}. {cure}"
        ) from None


def _complete_rows(columns: Mapping[Any, pd.Series], count: int) -> np.ndarray:
    complete = np.ones(count, dtype=bool)
    for column in columns.values():
        complete &= column.notna().to_numpy()
    if not complete.any():
        if empty := [name for name, column in columns.items() if column.isna().all()]:
            raise InferenceError(f"{listing(empty)} has no values at all. Fill it or leave it out.")
        raise InferenceError(f"No row is complete in {listing(columns)}. Use fewer columns.")
    return complete


def _response(model: Model, matrix: Any, index: pd.Index, known: dict) -> np.ndarray:
    if len(names := matrix.model_spec.column_names) != 1:
        cure = f" {TRIALS}" if "trials" in known and "[" not in "".join(names) else ""
        raise InferenceError(
            f"The left of the formula must give one numeric column, not {listing(names)}.{cure}"
        )
    y = np.array(matrix, dtype=float)[:, 0]
    check_support(f"The response {names[0]!r}", model, y, index, known)
    return y


def _filled(side: Side, matrix: Any, index: pd.Index) -> Side:
    """A side with the values that formulaic gave its columns."""
    columns = side.columns if side.params else tuple(matrix.model_spec.column_names)
    X = matrix.to_numpy(dtype=float)
    if not np.isfinite(X.sum()):
        for name, values in zip(columns, X.T, strict=True):
            complaint = f"The term {name!r} is not finite in {{rows}}. Correct or drop them."
            refuse_rows(~np.isfinite(values), index, complaint)
    for name, values in zip(columns, X.T, strict=True):
        if side.params and re.search("[=<>]", name) and np.ptp(values) == 0:
            raise InferenceError(
                f"({name}) is {bool(values[0])} in every usable row. Check it against the "
                "column's values, or drop it."
            )
    return side._replace(columns=columns, X=X, spec=matrix.model_spec)
