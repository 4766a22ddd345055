"""Read observations, and refuse those that the model cannot produce."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srlib.errors import InferenceError, listing
from srlib.models.domains import BINARY, Domain
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.models.sphere import UNIT_SLACK
from srlib.reading.tables import as_numbers, as_table, by_row, counted_rows, refuse_rows, snapshot

MAX_COUNT = 1e10


def check_support(
    what: str,
    model: Model,
    x: np.ndarray,
    index: pd.Index,
    known: Mapping[str, np.ndarray],
    support: Domain | None = None,
) -> None:
    """Refuse observations that the model cannot produce, or one column with this ``support``."""
    support = support or model.support
    refuse_rows(~np.isfinite(x), index, f"{what} is not finite in {{rows}}. Correct or drop them.")
    if support.period:
        unit = f"degrees: use {'VonMises(degrees=True), or ' * (not model.dim)}np.radians"
        unit *= support.period < 7
        refuse_rows(
            np.abs(x) > 2 * support.period,
            index,
            f"{what} is more than two full turns in {{rows}}. Perhaps the angles are in "
            f"{unit or 'another unit: convert them'}.",
        )
    if support.sphere:
        refuse_rows(
            np.abs(np.linalg.norm(x, axis=1) - 1) > UNIT_SLACK,
            index,
            f"{what} is not a unit vector in {{rows}}. Turn angles into Cartesian components, or "
            "divide each row by its length.",
        )
    if not support.edges:
        return
    refuse_rows(
        ~support.contains(x),
        index,
        f"{what} is outside the support of {model.name} ({support}) in {{rows}}. Correct or drop "
        f"them{', give counts and not shares,' * bool(known)} or choose another model.",
    )
    if support.discrete:
        refuse_rows(
            x > MAX_COUNT,
            index,
            f"{what} is above {MAX_COUNT:g} in {{rows}}, the largest count that srlib takes. "
            "Correct or drop them, or use a continuous model such as Gamma().",
        )
    limited = bool(known) and support.discrete
    doubtful = limited | (x == support.low) | (x == support.high)
    if doubtful.any() and not model.dim:
        # A density may vanish or blow up on an edge for some parameters, so try two values.
        for point in (-0.7, 0.7):
            at = {name: d.from_line(np.float64(point)) for name, d in model.params.items()}
            cause = (
                f"is more than {listing(known)} allows" if limited else "is on the support's edge"
            )
            refuse_rows(
                doubtful & ~np.isfinite(model.logpdf(x, {**at, **known})),
                index,
                f"{what} {cause} in {{rows}}, which is outside the support of {model.name}. "
                f"Correct or drop them, or change {listing(known) if limited else 'the model'}.",
            )


class Sample(NamedTuple):
    """The complete rows, their other inputs and their labels, and the number of incomplete ones.

    Frequency weights have repeated the rows; ``first`` picks one copy of each. ``given`` is a copy
    of the columns that were read and of the other inputs, with all their rows.
    """

    x: np.ndarray
    known: dict[str, np.ndarray]
    extras: dict[str, pd.Series]
    labels: pd.Index
    dropped: int
    first: slice | np.ndarray
    given: tuple[pd.DataFrame, dict[str, pd.Series]]


def read_sample(model: Model, data: Any, extras: Mapping[str, Any]) -> Sample:
    """Read independent rows. ``extras`` are other inputs, each with one value for each row."""
    table = as_table("x", data)
    if named := [what for what, given in extras.items() if isinstance(given, str)]:
        raise InferenceError(
            f"Only regress() looks columns up by name. Give fit() the values of {named[0]}, one "
            "for each row."
        )
    if table.shape[1] != (model.dim or 1):
        raise InferenceError(
            f"{model.name} takes {model.dim or 1} value{'s' * bool(model.dim)} in each row, and x "
            f"has {table.shape[1]}. Select the columns to use, or reshape the data."
        )
    single = table.shape[1] == 1
    x = np.stack(
        [as_numbers("x" if single else f"Column {name!r} of x", c) for name, c in table.items()], 1
    )
    if not isinstance(data, pd.Series | pd.DataFrame):  # rows without labels match by position
        extras = {what: getattr(given, "array", given) for what, given in extras.items()}
    others = {what: by_row(what, v, table).copy() for what, v in extras.items() if v is not None}
    complete = ~np.isnan(x).any(axis=1)
    for column in others.values():
        complete &= column.notna().to_numpy()
    if not complete.any():
        empty = table.columns[np.isnan(x).all(axis=0) & (not single)]
        cure = f" Drop the columns that are empty: {listing(empty)}." * (len(empty) > 0)
        raise InferenceError(
            f"Every row of x has a missing value, so there is nothing to fit.{cure}"
        )
    rows, first = counted_rows(complete, others.get("freq_weights"))
    x, index = x[rows] if model.dim else x[rows, 0], table.index[rows]
    kept = {what: column.iloc[rows] for what, column in others.items()}
    known = read_known(model, kept)
    if isinstance(model, Multivariate) and not model.support.sphere:
        _check_columns(model, x, index)
    else:
        check_support("x", model, x, index, known)
    if model.support.sphere:
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    return Sample(
        x, known, kept, index, int((~complete).sum()), first, (snapshot(table, data), others)
    )


def _check_columns(model: Multivariate, x: np.ndarray, index: pd.Index) -> None:
    for label, support, column in zip(model.labels, model.supports, x.T, strict=True):
        if support == BINARY and not support.contains(column).all():
            raise InferenceError(
                f"Column {label!r} of x holds {listing(np.unique(column), 4)}, outside the support "
                "of a binary column. Code it as 0 and 1, as in column == column.max()."
            )
        check_support(f"Column {label!r} of x", model, column, index, {}, support)
        if np.ptp(column) == 0:
            raise InferenceError(f"Column {label!r} of x is {column[0]:g} in every row. Drop it.")


def read_known(
    model: Model, columns: Mapping[str, pd.Series] | None = None
) -> dict[str, np.ndarray]:
    """A model's known quantities, each of shape (n,) or (1,). ``columns`` has those by row."""
    known = {}
    for name, given in model.known.items():
        if isinstance(given, Real):
            column = pd.Series([given])
        elif columns is None or name not in columns:
            raise InferenceError(f"Without data, {name} must be a number or a column of design.")
        else:
            column = columns[name]
        known[name] = as_numbers(name, column).copy()
        refuse_rows(
            ~model.known_domain.contains(known[name]),
            column.index,
            f"{name} is outside {model.known_domain} in {{rows}}. Correct or drop them.",
        )
    return known


def varying(model: Model) -> dict[str, Any]:
    """Those of a model's known quantities that differ from row to row, and any coordinates."""
    known = {name: given for name, given in model.known.items() if not isinstance(given, Real)}
    return known | getattr(model, "coordinates", {})
