"""Differentiate a SymPy expression to any order and compile the result to NumPy.

Repeated ``diff`` makes expressions swell. Here each bracket and each function value gets a name,
so every derivative is a short polynomial in those names, and orders share their work. Brackets
are never multiplied out, so ``(x - mu)**2`` keeps its digits when both are large.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import combinations_with_replacement
from math import factorial
from typing import Any

import numpy as np
import scipy.special
import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from srlib.branches import BRANCHING, Where, as_where, series
from srlib.errors import InferenceError

Index = tuple[int, ...]
Derivatives = dict[Index, np.ndarray]
"""Maps ``()`` to a value, ``(0,)`` to its derivative in the first variable, and so on."""


@cache
def indices(variables: int, order: int) -> tuple[Index, ...]:
    """List the distinct partial derivatives up to ``order``."""
    return tuple(
        index
        for size in range(order + 1)
        for index in combinations_with_replacement(range(variables), size)
    )


class Supplied(sp.Function):
    """A part of an expression, such as an integral, whose `Derivatives` the caller works out."""

    nargs, is_real = 1, True

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero  # SymPy's own diff serves only for derivatives in the data


def supplied_in(expression: sp.Expr) -> tuple[Any, ...]:
    """The outermost `Supplied` parts, in the order in which a compiled function takes them."""
    found, walk = set(), sp.preorder_traversal(expression)
    for part in walk:
        if isinstance(part, Supplied):
            found.add(part)
            walk.skip()
    return tuple(sp.ordered(found))


class _Polynomials:
    """An expression and its derivatives, as polynomials in named brackets and function values."""

    def __init__(self, variables: tuple[sp.Symbol, ...], supplied: tuple[Supplied, ...]) -> None:
        self._variables, self._supplied = variables, supplied
        self.meaning: dict[sp.Symbol, sp.Expr] = {}
        self.entries: dict[sp.Symbol, tuple[int, Index]] = {}  # of the supplied derivatives
        self._names: dict[sp.Expr, sp.Symbol] = {}
        self._slopes: dict[tuple[sp.Symbol, sp.Symbol], sp.Expr] = {}

    def _name(self, expression: sp.Expr) -> sp.Expr:
        if expression.is_Atom or expression.is_number:
            return expression
        if expression not in self._names:
            name = sp.Symbol(f"#{len(self._names)}", real=True)
            self._names[expression], self.meaning[name] = name, expression
        return self._names[expression]

    def _entry(self, position: int, index: Index) -> sp.Symbol:
        self.entries[name := sp.Symbol(f"s{position}[{index}]", real=True)] = position, index
        return name

    def flatten(self, expression: sp.Expr) -> sp.Expr:
        if expression.is_Atom or expression.is_number:
            return expression
        if isinstance(expression, Supplied):
            return self._entry(self._supplied.index(expression), ())
        if isinstance(expression, BRANCHING):
            return self.flatten(as_where(expression))
        if isinstance(expression, sp.DiracDelta):
            return sp.S.Zero
        if not all(isinstance(part, sp.Expr) for part in expression.args):
            return self._name(expression)  # a sum holds its range, which cannot be named
        parts = [self.flatten(part) for part in expression.args]
        if expression.is_Add:
            return sp.Add(*parts)
        if expression.is_Mul:
            return sp.Mul(*(self._name(part) if part.is_Add else part for part in parts))
        if expression.is_Pow and parts[1].is_Number:
            return self._name(parts[0]) ** parts[1]
        return self._name(expression.func(*map(self._name, parts)))

    def differentiate(self, polynomial: sp.Expr, variable: sp.Symbol) -> sp.Expr:
        terms = []
        for term in sp.Add.make_args(polynomial):
            for factor in sp.Mul.make_args(term):
                base, power = factor.as_base_exp()
                if base.is_Symbol and (slope := self._slope(base, variable)) != 0:
                    terms += [term * power / base * part for part in sp.Add.make_args(slope)]
        return sp.Add(*terms)

    def _slope(self, name: sp.Symbol, variable: sp.Symbol) -> sp.Expr:
        if name in self.entries:
            position, index = self.entries[name]
            return self._entry(position, tuple(sorted((*index, self._variables.index(variable)))))
        if name not in self.meaning:
            return sp.S.One if name == variable else sp.S.Zero
        if (name, variable) not in self._slopes:
            meaning = self.meaning[name]
            if _is_polynomial(meaning):
                slope = self.differentiate(meaning, variable)
                if len(sp.Add.make_args(slope)) > 2:  # products of long sums would swell
                    slope = self._name(slope)
            elif isinstance(meaning, Where):  # the case that is not taken may be NaN
                holds, *cases = meaning.args
                cases = [self._name(self.differentiate(case, variable)) for case in cases]
                slope = self._name(Where(holds, *cases)) if any(cases) else sp.S.Zero
            else:
                slope = sp.Add(
                    *(
                        outer * inner
                        for part in meaning.free_symbols
                        for inner in sp.Add.make_args(self._slope(part, variable))
                        if inner != 0
                        for outer in sp.Add.make_args(self.flatten(meaning.diff(part)))
                    )
                )
            self._slopes[name, variable] = slope
        return self._slopes[name, variable]


def _is_polynomial(expression: sp.Expr) -> bool:
    return (
        expression.is_Add or expression.is_Mul or (expression.is_Pow and expression.exp.is_Number)
    )


class _Writer:
    """Write polynomials as NumPy source, doing as little as possible on whole columns of data."""

    def __init__(
        self, polynomials: _Polynomials, inputs: Sequence[sp.Symbol], columns: Sequence[sp.Symbol]
    ) -> None:
        self.meaning = polynomials.meaning
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"numpy": np, "scipy": scipy, "inf": np.inf, "nan": np.nan}
        self.written = {symbol: f"a{position}" for position, symbol in enumerate(inputs)}
        self.written |= {symbol: symbol.name for symbol in polynomials.entries}
        self.columns = {*columns, *polynomials.entries}
        for name, expression in self.meaning.items():
            if expression.free_symbols & self.columns:
                self.columns.add(name)

    def write(self, expression: sp.Expr) -> str:
        if expression.is_number:
            return f"({float(expression)!r})"
        if expression not in self.written:
            if expression in self.meaning:
                return self.write(self.meaning[expression])
            source = self._source(expression)
            self.written[expression] = f"t{len(self.lines)}"
            self.lines.append(f"    t{len(self.lines)} = {source}")
        return self.written[expression]

    def _source(self, expression: sp.Expr) -> str:
        if expression.is_Add:
            return self._sum(expression)
        if expression.is_Mul:
            constant, column = self._split(expression)
            if constant == 1 or column == 1:
                constant, column = expression.as_two_terms()
            return f"{self.write(constant)} * {self.write(column)}"
        if _is_polynomial(expression):
            base, power = expression.args
            if power == -1:
                return f"1.0 / {self.write(base)}"
            if power.is_Integer:  # NumPy's general power is ten times slower than a product
                half = int(power / 2)
                return f"{self.write(base**half)} * {self.write(base ** (power - half))}"
            return f"{self.write(base)} ** {float(power)!r}"
        if hasattr(expression, "numeric"):
            self.namespace[name := type(expression).__name__] = expression.numeric
            return f"{name}({', '.join(map(self.write, expression.args))})"
        if isinstance(expression, sp.Sum):
            return self._series(expression)
        if isinstance(expression, sp.polygamma) and expression.args[0].is_Integer:
            return self._polygamma(int(expression.args[0]), self.write(expression.args[1]))
        return self._function(expression)

    def _series(self, expression: sp.Sum) -> str:
        *inner, (j, first, last) = expression.limits
        term = sp.Sum(expression.function, *inner) if inner else expression.function
        inputs = tuple(sp.ordered(term.free_symbols - {j}))
        name = f"series{len(self.namespace)}"
        self.namespace[name] = partial(series, compile_derivatives(term, (j, *inputs), (j,)))
        return f"{name}({', '.join(map(self.write, (first, last, *inputs)))})"

    def _polygamma(self, order: int, argument: str) -> str:
        """SciPy's polygamma computes both of these forms, and keeps one."""
        if order == 0:
            return f"scipy.special.psi({argument})"
        factor = (-1.0) ** (order + 1) * factorial(order)
        return f"({factor}) * scipy.special.zeta({order + 1}, {argument})"

    def _split(self, product: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """The factors that all rows share, and those that hold a column."""
        shared, by_row = sp.sift(
            sp.Mul.make_args(product),
            lambda factor: self.columns.isdisjoint(factor.free_symbols),
            binary=True,
        )
        return sp.Mul(*shared), sp.Mul(*by_row)

    def _sum(self, expression: sp.Expr) -> str:
        coefficients = defaultdict(list)
        for term in expression.args:
            constant, column = self._split(term)
            coefficients[column].append(constant)
        if len(coefficients) == 1 and 1 in coefficients:
            return " + ".join(map(self.write, expression.args))
        source = ""
        for column, constants in coefficients.items():
            constant = sp.Add(*constants)
            if column == 1:
                source += f" + {self.write(constant)}"
            elif constant in (1, -1):
                source += f" {'+' if constant == 1 else '-'} {self.write(column)}"
            else:
                source += f" + {self.write(constant)} * {self.write(column)}"
        return source.removeprefix(" + ")

    def _function(self, expression: sp.Expr) -> str:
        names = {part: sp.Symbol(self.write(part)) for part in sp.ordered(expression.free_symbols)}
        printer = SciPyPrinter({"fully_qualified_modules": True, "strict": True})
        try:
            source = printer.doprint(expression.xreplace(names))
        except NotImplementedError, ValueError:
            raise InferenceError(
                f"NumPy and SciPy cannot evaluate {type(expression).__name__}, which occurs in the "
                "log density or one of its derivatives. Write the density with other functions."
            ) from None
        self.namespace |= {
            root: __import__(module)
            for module in printer.module_imports
            if (root := module.partition(".")[0]) not in self.namespace
        }
        return source


def _freeing(lines: list[str]) -> list[str]:
    """Delete each temporary after its last use, so that the next reuses memory still in cache."""
    later: set[str] = set()
    result: list[str] = []
    for line in reversed(lines):
        used = set(re.findall(r"\bt\d+\b", line))
        dead = ", ".join(sorted(used - later))
        result.append(f"{line}; del {dead}" if dead and result else line)
        later |= used
    return result[::-1]


@lru_cache(maxsize=512)
def compile_derivatives(
    expression: sp.Expr,
    inputs: tuple[sp.Symbol, ...],
    columns: tuple[sp.Symbol, ...],
    variables: tuple[sp.Symbol, ...] = (),
    order: int = 0,
) -> Callable[..., Derivatives]:
    """Compile ``expression`` and its partial derivatives in ``variables`` up to ``order``.

    The function takes one array for each of ``inputs``, of which ``columns`` are expected to be
    the large ones, and then the `Derivatives` of each part that is `supplied_in` the expression.
    Its results broadcast to the inputs' shape but may be smaller.
    """
    polynomials = _Polynomials(variables, supplied := supplied_in(expression))
    results: dict[Index, sp.Expr] = {(): polynomials.flatten(expression)}
    for index in indices(len(variables), order)[1:]:
        results[index] = polynomials.differentiate(results[index[:-1]], variables[index[-1]])
    writer = _Writer(polynomials, inputs, columns)
    returned = ", ".join(f"{index}: {writer.write(result)}" for index, result in results.items())
    arguments = [writer.written[symbol] for symbol in inputs]
    arguments += [f"s{position}" for position in range(len(supplied))]
    header = f"def kernel({', '.join(arguments)}):"
    body = _freeing([*writer.lines, f"    return {{{returned}}}"])
    exec("\n".join([header, *body]), writer.namespace)
    # Searches visit points outside the model on purpose, and callers test for finite results.
    return np.errstate(all="ignore")(writer.namespace["kernel"])
