"""From a formula and a table to a response and a design matrix, through formulaic."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from srlib.engine.design import MAX_COEFFICIENTS
from srlib.errors import InferenceError, listing
from srlib.reading.tables import as_numbers, as_table, by_row, column_of, not_numbers, refuse_rows

_NUMBER = r"\s*[-+−]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*%?\s*"
_HANDLES_LABELS = r"\bC\(|(?<!Q\()['\"][^)]|astype|to_numeric|\.(str|map|isin)\b"


@dataclass(frozen=True)
class Regression:
    """The complete rows of a table, as a formula sees them.

    ``extras`` are the other inputs by row, and ``sources`` the column that each came from, if any.
    ``used`` holds the columns that the formula names, as they were given to formulaic.
    """

    response: str
    y: np.ndarray
    X: np.ndarray
    names: tuple[str, ...]
    extras: dict[str, pd.Series]
    index: pd.Index
    dropped: int
    spec: ModelSpec
    context: dict[str, Any]
    sources: dict[str, str | None]
    used: dict[str, Any]


def read_regression(
    formula: str, data: Any, extras: Mapping[str, Any], scope: Mapping[str, Any]
) -> Regression:
    """Evaluate ``formula``. ``extras`` are other inputs by row: column names, or their values."""
    table = as_table("data", data)
    parsed = _parse(formula, table)
    factors = [f for side in (parsed.lhs, parsed.rhs) for term in side for f in term.factors]
    plain = [factor.expr for factor in factors if factor.eval_method.value == "lookup"]
    code = " ".join(factor.expr for factor in factors if factor.eval_method.value == "python")
    for name in plain:
        column_of(table, name, "A name in the formula")
    used = [name for name in table.columns if name in plain or mentions(code, name)]
    columns = {name: column_of(table, name, "A name in the formula") for name in used}
    others = {what: by_row(what, v, table) for what, v in extras.items() if v is not None}
    complete = np.ones(len(table), dtype=bool)
    for column in (*columns.values(), *others.values()):
        complete &= column.notna().to_numpy()
    if not complete.any():
        if empty := [name for name, column in (columns | others).items() if column.isna().all()]:
            raise InferenceError(f"{listing(empty)} has no values at all. Fill it or leave it out.")
        raise InferenceError(
            f"No row is complete in {listing([*used, *others])}. Use fewer columns."
        )
    rows = slice(None) if complete.all() else complete
    index, responses = table.index[rows], {f.expr for term in parsed.lhs for f in term.factors}
    # A column that is made a factor, compared with text or converted is taken as it stands.
    calls = [factor.expr for factor in factors if factor.eval_method.value == "python"]
    as_is = " ".join(call for call in calls if re.search(_HANDLES_LABELS, call))
    clean = {
        name: _tidy(
            name,
            column[rows],
            bare=name in plain,
            numeric=name in responses,
            labels=mentions(as_is, name) and name not in plain,
        )
        for name, column in columns.items()
    }
    # The caller's functions and constants may be used, but a stray array never replaces a column.
    context = {
        name: scope[name]
        for name in set(re.findall(r"\w+", code)) - {"C", "I", "Q"}
        if name in scope and (callable(scope[name]) or _is_constant(scope[name]))
    }
    frame = pd.DataFrame(clean, index=pd.RangeIndex(len(index)), copy=False)
    try:
        with np.errstate(all="ignore"):
            y, X = parsed.get_model_matrix(
                frame, context=context, output="pandas", na_action="ignore"
            )
    except (FormulaicError, TypeError, ValueError) as error:
        for name in re.findall(r"name '(\w+)' is not defined", str(error)):
            if not any(f"{name}." in str(header) for header in table.columns):
                column_of(table, name, "A name in the formula")
        raise InferenceError(
            f"The formula cannot be evaluated: {str(error).rstrip('.')}. The columns are "
            f"{listing(table.columns, 20)}; inside a function, put a name with dots or spaces in "
            "backticks."
        ) from None
    if y.shape[1] != 1:
        raise InferenceError(
            f"The left of the formula must give one numeric column, not "
            f"{listing(y.model_spec.column_names)}."
        )
    names, matrix = tuple(X.model_spec.column_names), X.to_numpy(dtype=float, copy=True)
    if not np.isfinite(matrix.sum()):
        for name, values in zip(names, matrix.T, strict=True):
            complaint = f"The term {name!r} is not finite in {{rows}}. Correct or drop them."
            refuse_rows(~np.isfinite(values), index, complaint)
    kept = {what: column[rows] for what, column in others.items()}
    response, dropped = y.model_spec.column_names[0], len(table) - len(index)
    y = np.array(y, dtype=float)[:, 0]
    sources = {what: extras[what] if isinstance(extras[what], str) else None for what in others}
    return Regression(
        response, y, matrix, names, kept, index, dropped, X.model_spec, context, sources, clean
    )


def _parse(formula: Any, table: pd.DataFrame) -> Any:
    example = 'A formula looks like "y ~ x1 + x2".'
    if not isinstance(formula, str):
        raise InferenceError(
            f"The formula must be a string, not {type(formula).__name__}. {example}"
        )
    try:
        available = {"__formulaic_variables_available__": list(map(str, table.columns))}
        parsed = Formula.from_spec(formula, context=available)
    except (FormulaicError, SyntaxError) as error:
        first_line = str(error).partition("\n")[0]
        raise InferenceError(
            f"The formula cannot be read: {first_line} {example} A name with spaces goes in "
            "backticks, as in `body mass`."
        ) from None
    tokens = list(tokenize(formula))
    for name, operator in pairwise(tokens):
        if operator.token in ("**", "^") and name.token != ")":
            raise InferenceError(
                f"In a formula {operator.token} crosses terms, so it would leave {name.token} as "
                f"it is. For a power, write I({name.token}**2)."
            )
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or isinstance(parsed.lhs, tuple):
        raise InferenceError(f"The formula needs one response, a ~ and one set of terms. {example}")
    return parsed


def _is_constant(value: Any) -> bool:
    return isinstance(value, ModuleType | int | float | str | np.number | list | tuple) and not (
        isinstance(value, list | tuple) and len(value) > MAX_COEFFICIENTS
    )


def mentions(code: str, name: Any) -> bool:
    """Whether Python ``code`` refers to a column: as a variable, in backticks or through Q()."""
    word = re.escape(str(name))
    unquoted = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", code)
    return bool(
        re.search(rf"`{word}`|Q\(\s*['\"]{word}['\"]", code)
        or (str(name).isidentifier() and re.search(rf"(?<![\w.]){word}(?!\w|\(|=[^=])", unquoted))
    )


def _tidy(name: str, column: pd.Series, *, bare: bool, numeric: bool, labels: bool) -> Any:
    """Give formulaic floats, or a factor with only the levels that occur."""
    what = f"Column {name!r}"
    kind = pd.api.types.infer_dtype(column)
    if numeric or kind in ("floating", "mixed-integer-float", "decimal"):
        return as_numbers(what, column)
    if kind in ("integer", "boolean"):  # levels should read 1 and True, but powers need floats
        return column.to_numpy(dtype=bool if kind == "boolean" else np.int64 if labels else float)
    if column.dtype.kind in "mMc" or "date" in kind:
        if bare:
            raise InferenceError(f"{what} holds {kind} values. Convert them to real numbers first.")
        return column.array
    factor = pd.Categorical(column).remove_unused_categories()
    if not labels and kind != "categorical":
        numbers = factor.categories.astype(str).str.fullmatch(_NUMBER)
        if np.asarray(numbers)[factor.codes].mean() >= 0.5:
            raise InferenceError(f"{not_numbers(what, column)} If it is a factor, write C({name}).")
        _refuse_twins(name, factor)
    if bare and len(factor.categories) == 1:
        raise InferenceError(
            f"{what} is {listing(factor.categories)} in every usable row. Drop that term."
        )
    if bare and len(factor.categories) > MAX_COEFFICIENTS:
        raise InferenceError(
            f"{what} has {len(factor.categories):,} levels, and srlib takes at most "
            f"{MAX_COEFFICIENTS} coefficients. Merge levels or drop the term."
        )
    return factor if bare or kind == "categorical" else column.array


def _refuse_twins(name: str, factor: pd.Categorical) -> None:
    """Refuse labels that look alike, or that are a rare spelling of a common one."""
    looks = factor.categories.astype(str).str.normalize("NFKC").str.strip()
    counts = pd.Series(np.bincount(factor.codes))
    spellings = counts.groupby(looks.str.casefold().str.rstrip(".").to_numpy())
    rare = 5 * spellings.transform("min") <= spellings.transform("max")
    if (twins := looks.duplicated(keep=False) | rare.to_numpy()).any():
        raise InferenceError(
            f"Column {name!r} has labels that differ only by spaces, case or spelling: "
            f"{listing(factor.categories[twins])}. Merge them, as with .str.strip().str.lower(), "
            f"or write C({name}) to keep them apart."
        )
