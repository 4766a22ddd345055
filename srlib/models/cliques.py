"""A log density as a sum of small terms, in which all the terms of one form share a formula.

A graph on d columns has d² terms but only two forms, so the work for SymPy does not grow with d.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp


@cache
def slots(letter: str, count: int) -> tuple[sp.Symbol, ...]:
    """The symbols of a formula: "X" for its columns, and "T" for its parameters."""
    return tuple(sp.Symbol(f"{letter}{j}", real=True) for j in range(count))


class Cliques(NamedTuple):
    """One ``formula``, summed over the rows of ``columns`` and ``positions``.

    Each row says which columns of the data, and which parameters, fill the formula's `slots`.
    """

    formula: sp.Expr
    columns: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, term: Callable[..., sp.Expr], columns: list, positions: list) -> Cliques:
        """``term`` takes a symbol for each array in ``columns``, then for each in ``positions``."""
        formula = term(*slots("X", len(columns)), *slots("T", len(positions)))
        return cls(formula, np.column_stack(columns), np.column_stack(positions))

    @property
    def x(self) -> tuple[sp.Symbol, ...]:
        """The formula's columns."""
        return slots("X", self.columns.shape[1])

    @property
    def theta(self) -> tuple[sp.Symbol, ...]:
        """The formula's parameters."""
        return slots("T", self.positions.shape[1])

    def written_out(self, x: Sequence[sp.Symbol], theta: Sequence[sp.Symbol]) -> Iterator[sp.Expr]:
        """Each term, in the model's own symbols."""
        for columns, positions in zip(self.columns, self.positions, strict=True):
            symbols = [x[j] for j in columns] + [theta[j] for j in positions]
            yield self.formula.xreplace(dict(zip(self.x + self.theta, symbols, strict=True)))


def cliques_of(
    expression: sp.Expr, x: Sequence[sp.Symbol], theta: Sequence[sp.Symbol]
) -> list[Cliques]:
    """Split an expression into terms, and gather those that differ only in their symbols."""
    column, position = ({symbol: j for j, symbol in enumerate(each)} for each in (x, theta))
    alike = defaultdict(list)
    for term in sp.Add.make_args(sp.Add(*_terms(expression, set(x)))):
        columns, positions = (
            sorted(order[symbol] for symbol in term.free_symbols if symbol in order)
            for order in (column, position)
        )
        symbols = [x[j] for j in columns] + [theta[j] for j in positions]
        renamed = slots("X", len(columns)) + slots("T", len(positions))
        formula = term.xreplace(dict(zip(symbols, renamed, strict=True)))
        alike[formula].append((columns, positions))
    return [
        Cliques(formula, *(np.array(each, dtype=int) for each in zip(*members, strict=True)))
        for formula, members in alike.items()
    ]


def _terms(expression: sp.Expr, x: set[sp.Symbol]) -> Iterator[sp.Expr]:
    """Multiply out the brackets that hold several columns; one such as (x - mu) is kept."""
    for term in sp.Add.make_args(expression):
        factors = sp.Mul.make_args(term)
        wide = next((f for f in factors if f.is_Add and len(f.free_symbols & x) > 1), None)
        if wide is None:
            yield term
            continue
        rest = [factor for factor in factors if factor is not wide]
        for part in wide.args:
            yield from _terms(sp.Mul(*rest, part), x)
