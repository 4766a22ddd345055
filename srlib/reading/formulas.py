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
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from srlib.engine.design import MAX_COEFFICIENTS
from srlib.errors import InferenceError, listing
from srlib.models.model import Model, parse_params
from srlib.reading.expressions import read_expression
from srlib.reading.samples import Sample, check_support, read_known
from srlib.reading.sides import Side, driven_by
from srlib.reading.tables import (
    as_numbers,
    as_table,
    by_row,
    column_of,
    counted_rows,
    not_numbers,
    refuse_rows,
)

_EXAMPLE = 'A formula looks like "y ~ x1 + x2".'
_NUMBER = r"\s*[-+−]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*%?\s*"
_HANDLES_LABELS = r"\bC\(|(?<!Q\()['\"][^)]|astype|to_numeric|\.(str|map|isin)\b"


@dataclass(frozen=True)
class Regression:
    """The complete rows of a table, as its formulas see them.

    ``sources`` names the column that each of the sample's extras came from, if any. ``used`` holds
    the columns that the formulas name, as they were given to formulaic.
    """

    sample: Sample
    sides: list[Side]
    context: dict[str, Any]
    sources: dict[str, str | None]
    used: dict[str, Any]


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
    left, rights = _read_formulas(model, formula, params, table, scope)
    parts = {"response": left} if observed else {}
    parts |= {f"side{j}": side.spec for j, side in enumerate(rights)}
    factors = [factor for part in parts.values() for term in part for factor in term.factors]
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
    rows, first = counted_rows(complete, others.get("freq_weights"))
    index, responses = table.index[rows], {f.expr for term in left for f in term.factors}
    # A column that is made a factor, compared with text or converted is taken as it stands.
    calls = [factor.expr for factor in factors if factor.eval_method.value == "python"]
    as_is = " ".join(call for call in calls if re.search(_HANDLES_LABELS, call))
    clean = {
        name: _tidy(
            name,
            column.iloc[rows],
            bare=name in plain,
            numeric=name in responses,
            labels=mentions(as_is, name) and name not in plain,
        )
        for name, column in columns.items()
    }
    for name, column in clean.items():  # a curve's comparison would miss a label's other spellings
        if any(mentions(each, name) for each in rights[0].columns) and column.dtype.kind == "O":
            _refuse_twins(name, pd.Categorical(column).remove_unused_categories(), "")
    # The caller's functions and constants may be used, but a stray array never replaces a column.
    context = {
        name: scope[name]
        for name in set(re.findall(r"\w+", code)) - {"C", "I", "Q"}
        if name in scope and (callable(scope[name]) or _is_constant(scope[name]))
    }
    frame = pd.DataFrame(clean, index=pd.RangeIndex(len(index)), copy=False)
    try:
        with np.errstate(all="ignore"):
            matrices = Formula(**parts).get_model_matrix(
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
    sides = [_filled(side, matrices[f"side{j}"], index) for j, side in enumerate(rights)]
    driven_by(model, sides[0])
    kept = {what: column.iloc[rows] for what, column in others.items()}
    y, known = np.zeros(len(index)), read_known(model, kept)
    if observed:
        if len(names := matrices["response"].model_spec.column_names) != 1:
            raise InferenceError(
                f"The left of the formula must give one numeric column, not {listing(names)}."
            )
        y = np.array(matrices["response"], dtype=float)[:, 0]
        check_support(f"The response {names[0]!r}", model, y, index, known)
    sources = {what: extras[what] if isinstance(extras[what], str) else None for what in others}
    sample = Sample(y, known, kept, index, int((~complete).sum()), first)
    return Regression(sample, sides, context, sources, clean)


def _filled(side: Side, matrix: Any, index: pd.Index) -> Side:
    """A side with the values that formulaic gave its columns."""
    columns = side.columns if side.params else tuple(matrix.model_spec.column_names)
    X = matrix.to_numpy(dtype=float, copy=True)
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


def _read_formulas(
    model: Model, formula: Any, params: Any, table: pd.DataFrame, scope: Mapping[str, Any]
) -> tuple[Any, list[Side]]:
    """The response's terms, and a side for each formula, with its terms in place of a ``spec``."""
    texts = list(formula) if isinstance(formula, list | tuple) else [formula]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InferenceError(
            f"The formula must be a string or a list of them, not {formula!r:.60}. {_EXAMPLE}"
        )
    headers, main = list(map(str, table.columns)), Side((), np.empty(0))
    if params is not None:
        domains, (response, _, right) = parse_params(params), texts[0].partition("~")
        if not right.strip():
            raise InferenceError(f"The formula needs a response, a ~ and an expression. {_EXAMPLE}")
        expression = read_expression(right, domains, table, scope)
        columns = sorted({symbol.name for symbol in expression.free_symbols} - set(domains))
        texts[0] = f"{response} ~ 0" + "".join(f" + I(1.0 * ({column}))" for column in columns)
        main = main._replace(columns=columns, expression=expression, params=domains)
    first = _parse(texts[0], headers)
    sides = [main._replace(spec=first.rhs)]
    free = [name for name in model.params if (name,) != (model.linear or ())[:1]]
    for text in texts[1:]:
        parsed = _parse(text, [name for name in headers if name != str(first.lhs)])
        if (name := str(parsed.lhs)) not in free:
            raise InferenceError(
                f"The first formula is for the response, and each later one for another parameter "
                f"of {model.name}, once: {listing(free) or 'none is left'}. One is for {name!r}."
            )
        free.remove(name)
        sides.append(Side((), np.empty(0), name, spec=parsed.rhs))
    return first.lhs, sides


def _parse(formula: str, headers: list[str]) -> Any:
    try:
        available = {"__formulaic_variables_available__": headers}
        parsed = Formula.from_spec(formula, context=available)
    except (FormulaicError, SyntaxError) as error:
        first_line = str(error).partition("\n")[0]
        raise InferenceError(
            f"The formula cannot be read: {first_line} {_EXAMPLE} A name with spaces goes in "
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
        raise InferenceError(
            f"The formula needs one response, a ~ and one set of terms. {_EXAMPLE}"
        )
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
        _refuse_twins(name, factor, f", or write C({name}) to keep them apart")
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


def _refuse_twins(name: str, factor: pd.Categorical, otherwise: str) -> None:
    """Refuse labels that look alike, or that are a rare spelling of a common one."""
    looks = factor.categories.astype(str).str.normalize("NFKC").str.strip()
    counts = pd.Series(np.bincount(factor.codes))
    spellings = counts.groupby(looks.str.casefold().str.rstrip(".").to_numpy())
    rare = 5 * spellings.transform("min") <= spellings.transform("max")
    if (twins := looks.duplicated(keep=False) | rare.to_numpy()).any():
        raise InferenceError(
            f"Column {name!r} has labels that differ only by spaces, case or spelling: "
            f"{listing(factor.categories[twins])}. Merge them, as with .str.strip().str.lower()"
            f"{otherwise}."
        )
