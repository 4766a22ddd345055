"""From the right sides of formulas, and any known precisions, to the engine's predictors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

from srlib.engine.curve import Curve
from srlib.engine.design import Design, Factor
from srlib.errors import InferenceError, listing
from srlib.models.domains import REAL, Domain
from srlib.models.model import LINKS, Model
from srlib.models.multivariate import Multivariate
from srlib.reading.tables import refuse_rows

_FARTHEST = 2e7  # in distances from a column's median to its nearer quartile


class Side(NamedTuple):
    """The ``columns`` of a formula's right side, with their values ``X`` (n, columns).

    It drives the model's ``linear`` parameter, or else the ``parameter`` named. It is linear in the
    columns, unless there is an ``expression`` in them and in ``params``. ``spec`` is formulaic's.
    """

    columns: Sequence[str]
    X: np.ndarray
    parameter: str | None = None
    expression: sp.Expr | None = None
    params: dict[str, Domain] | None = None
    spec: Any = None

    @property
    def domains(self) -> dict[str, Domain]:
        """The coefficients, by name."""
        prefix = f"{self.parameter}_" if self.parameter else ""
        return self.params or {prefix + name: REAL for name in self.columns}


def driven_by(model: Model, side: Side) -> str:
    """The parameter that a side drives."""
    if model.dim or isinstance(model, Multivariate):
        raise InferenceError(f"A regression has one response, and {model.name} has several.")
    if model.linear is None:
        raise InferenceError(
            f"{model.name} has no parameter for a formula to drive. Use fit(), or declare "
            "a Model with linear=(name, link)."
        )
    return side.parameter or model.linear[0]


def domains_of(model: Model, sides: Sequence[Side]) -> dict[str, Domain]:
    """Every parameter of a regression, by name."""
    driven = [driven_by(model, side) for side in sides]
    domains = {name: domain for name, domain in model.params.items() if name not in driven}
    for side in reversed(sides):
        if clash := [name for name in side.domains if name in domains]:
            what = "in params" if side.params else "a column"
            raise InferenceError(
                f"{listing(clash)} names both {what} and a parameter of {model.name}. Rename the "
                f"{'first' if side.params else 'column'}."
            )
        domains = side.domains | domains
    return domains


def refuse_codes(side: Side, index: pd.Index) -> None:
    """Refuse values of a covariate so remote that, beside them, the rest would lose their digits.

    A robust score may set such rows aside, and must then work with the rest alone.
    """
    quartiles = np.quantile(side.X[:: max(len(side.X) // 1000, 1)], [0.25, 0.5, 0.75], axis=0)
    for name, values, (low, middle, high) in zip(side.columns, side.X.T, quartiles.T, strict=True):
        reach = _FARTHEST * min(middle - low, high - middle)
        if "(" not in name and 0 < reach < max(values.max() - middle, middle - values.min()):
            refuse_rows(
                np.abs(values - middle) > reach,
                index,
                f"{name!r} is millions of times further from its median in {{rows}} than in a "
                "typical row. If those values are codes for missing ones, replace them with NaN. "
                "If they are real, use the logarithm of that column.",
            )


def _factors(side: Side, fixed: dict[str, float]) -> Iterator[Factor]:
    """The terms that, with those they contain, take hardly more values than they have columns."""
    free = np.array([name not in fixed for name in side.domains], dtype=bool)
    terms = {frozenset([name]): [j] for j, name in enumerate(side.columns)}
    if side.spec is not None:
        terms = {
            frozenset(map(str, term.factors)): at for term, at in side.spec.term_indices.items()
        }
    for term in terms:
        columns = np.array([j for part, at in terms.items() if part <= term for j in at], dtype=int)
        most = len(columns) + 2
        if term == {"1"} or _levels(side.X[: 2 * most + 20], columns).max() >= most:
            continue  # a few rows rule out most terms
        if 0 < (codes := _levels(side.X, columns)).max() < most:
            yield Factor((np.cumsum(free) - 1)[columns[free[columns]]], codes)


def _levels(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of some columns, by a sum in which they do not coincide."""
    mixture = np.zeros(len(X))
    for j in columns:
        mixture += X[:, j] * np.sqrt(j + np.pi)
    return pd.factorize(mixture)[0]


def predictor_of(
    model: Model,
    side: Side,
    fixed: dict[str, float],
    offset: np.ndarray | None = None,
    spread: np.ndarray | None = None,
) -> Design | Curve:
    """The predictor of a side, with any of its coefficients that are ``fixed`` put in."""
    if side.expression is None:
        design = Design.of(list(side.domains), side.X, offset, fixed, spread)
        return replace(design, factors=tuple(_factors(side, fixed)))
    assert model.linear
    symbols = {name: sp.Symbol(name, real=True) for name in (*side.domains, *side.columns)}
    held = {symbols[name]: sp.Float(fixed[name]) for name in side.domains if name in fixed}
    free = {symbols[name]: domain for name, domain in side.domains.items() if name not in fixed}
    if not free:
        raise InferenceError("Every one of params is fixed. Free one, or use offset=.")
    inputs, link = tuple(symbols[name] for name in side.columns), LINKS[model.linear[1]]
    return Curve(side.expression.xreplace(held), free, inputs, side.X, link, offset, spread)
