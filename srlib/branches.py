"""Formulas with cases and sums, in forms that the compiler can differentiate and evaluate.

Within each case the derivative is that case's own. Whether the cases join smoothly enough for the
theory is a property of a model, and `srlib.engine.regularity` tests it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

BRANCHING = (sp.Piecewise, sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside, sp.KroneckerDelta)
_BLOCK, _MAX_TERMS = 64, 2**14


class Where(sp.Function):
    """``Where(holds, a, b)`` is a where ``holds`` is 1, and b where it is 0."""

    nargs = 3
    numeric = staticmethod(np.where)


class Positive(sp.Function):
    """1 where the argument is above zero, and 0 elsewhere."""

    nargs = 1

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate, away from the step."""
        return sp.S.Zero

    @staticmethod
    def numeric(u: np.ndarray) -> np.ndarray:
        """Evaluate on an array."""
        return np.greater(u, 0) * 1.0


class Magnitude(sp.Function):
    """|u|, kept just above zero so that the derivatives of its powers are not 0 / 0 there."""

    nargs, is_positive = 1, True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate, away from the corner."""
        return Positive(self.args[0]) - Positive(-self.args[0])

    @staticmethod
    def numeric(u: np.ndarray) -> np.ndarray:
        """Evaluate on an array."""
        return np.maximum(np.abs(u), 1e-50)


def as_where(expression: sp.Expr) -> sp.Expr:
    """Rewrite one of the `BRANCHING` functions. Where no case applies, the result is NaN."""
    if isinstance(expression, sp.Abs):
        return Magnitude(*expression.args)
    if isinstance(expression, sp.Max | sp.Min):
        first, rest = expression.args[0], expression.func(*expression.args[1:])
        gap = first - rest if isinstance(expression, sp.Max) else rest - first
        return Where(Positive(gap), first, rest)
    if not isinstance(expression, sp.Piecewise):
        return expression.rewrite(sp.Piecewise)
    result = sp.nan
    for value, condition in reversed(expression.args):
        result = value if condition == sp.true else Where(_indicator(condition), value, result)
    return result


def _indicator(condition: Any) -> sp.Expr:
    if isinstance(condition, sp.And):
        return sp.Mul(*map(_indicator, condition.args))
    if isinstance(condition, sp.Or):
        return 1 - sp.Mul(*(1 - _indicator(part) for part in condition.args))
    if not isinstance(condition, sp.Rel):
        return _indicator(condition.to_nnf())
    above, below = Positive(condition.lhs - condition.rhs), Positive(condition.rhs - condition.lhs)
    cases = {">": above, "<": below, "!=": above + below}
    cases |= {"<=": 1 - above, ">=": 1 - below, "==": 1 - above - below}
    return cases[condition.rel_op]


def series(term: Callable[..., dict], first: Any, last: Any, *arguments: Any) -> np.ndarray:
    """Sum a compiled ``term(j, *arguments)`` from ``first`` to ``last``.

    An endless sum stops once its terms no longer count, and is NaN if they never cease to.
    """
    first, last, *wide = (np.asarray(each)[..., None] for each in (first, last, *arguments))
    total = np.zeros(())
    for done in range(0, _MAX_TERMS, _BLOCK):
        j = first + done + np.arange(_BLOCK)
        terms = np.where(j <= last, term(j, *wide)[()], 0.0)
        total = total + terms.sum(axis=-1)
        faded = np.isinf(last[..., 0]) & (np.abs(terms).sum(axis=-1) < 1e-17 * np.abs(total))
        if (ended := (j >= last)[..., -1] | faded | ~np.isfinite(total)).all():
            break
    return np.where(ended, total, np.nan)
