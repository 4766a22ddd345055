"""Read the right side of a nonlinear formula as a SymPy expression in parameters and covariates."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Mapping
from numbers import Real
from types import SimpleNamespace
from typing import Any

import pandas as pd
import sympy as sp

from srlib.errors import InferenceError, listing
from srlib.models.special import Expit
from srlib.reading.tables import why_misread

_FUNCTIONS = {
    name: getattr(sp, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
}
_FUNCTIONS |= {"arctan": sp.atan, "abs": sp.Abs, "maximum": sp.Max, "minimum": sp.Min}
_FUNCTIONS |= {"expit": Expit, "log10": lambda u: sp.log(u, 10), "log1p": lambda u: sp.log(1 + u)}
_BOTH = "for two conditions at once, multiply them, as in (x > 0) * (x < 1)"
_NUMPY = SimpleNamespace(**_FUNCTIONS, pi=sp.pi)


def read_expression(
    text: str, params: Collection[str], table: pd.DataFrame, scope: Mapping[str, Any]
) -> sp.Expr:
    """Each parameter and each covariate becomes a real symbol, named as it was written.

    A covariate is a column, or a comparison of columns such as ``state == "treated"``.
    """
    if clash := [name for name in params if name in table.columns]:
        raise InferenceError(f"{listing(clash)} is both a column and in params. Rename one.")
    quoted = list(dict.fromkeys(re.findall(r"`[^`]*`", text)))
    for j, name in enumerate(quoted):
        text = text.replace(name, f"_quoted{j}_")
    text = re.sub(r"""('[^']*'|"[^"]*")|\^""", lambda match: match[1] or "**", text)
    reader = _Reader(params, table, scope, quoted)
    try:
        tree = reader.visit(ast.parse(text.strip(), mode="eval"))
        code = compile(ast.fix_missing_locations(tree), "formula", "eval")
        expression = sp.sympify(eval(code, {"__builtins__": {}}, reader.names), strict=True)
    except InferenceError:
        raise
    except (SyntaxError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InferenceError(
            f"With params, the right of the formula is arithmetic, as in 'a * exp(-b * x)', with "
            f"the functions {', '.join(_FUNCTIONS)}. This one cannot be read: {error}"
        ) from None
    if unused := set(params) - {symbol.name for symbol in expression.free_symbols}:
        raise InferenceError(f"The formula does not use {listing(sorted(unused))}. Edit params.")
    return expression


class _Reader(ast.NodeTransformer):
    """Collects the SymPy meaning of each name, and turns each comparison into a name."""

    def __init__(
        self, params: Collection[str], table: pd.DataFrame, scope: Mapping, quoted: list[str]
    ) -> None:
        self.params, self.table, self.scope, self.quoted = params, table, scope, quoted
        self.names: dict[str, Any] = {}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).removeprefix("np.").removeprefix("numpy.")
        if name not in _FUNCTIONS:
            raise ValueError(f"{name!r} is not one of them")
        function = self._named(_FUNCTIONS[name])
        return ast.Call(function, [self.visit(each) for each in node.args], node.keywords)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if any(isinstance(part, ast.Name) and part.id in self.params for part in ast.walk(node)):
            raise ValueError("a comparison with a parameter is a step, which has no derivative")
        if len(node.ops) > 1:
            raise ValueError(_BOTH)
        return self._covariate(node)

    def visit_BitAnd(self, node: ast.AST) -> ast.AST:
        raise ValueError(_BOTH)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.params:
            return self._named(sp.Symbol(node.id, real=True))
        if node.id in self.table.columns or node.id.startswith("_quoted"):
            return self._covariate(node)
        constant = {"pi": sp.pi, "np": _NUMPY}.get(node.id, self.scope.get(node.id))
        if not isinstance(constant, Real | sp.Expr | SimpleNamespace):
            cure = (
                why_misread(self.table, node.id) or "Put a name with dots or spaces in backticks."
            )
            raise InferenceError(
                f"The formula uses {node.id!r}, which is neither in params nor among the columns "
                f"{listing(self.table.columns, 20)}. {cure}"
            )
        return self._named(constant)

    def _covariate(self, node: ast.AST) -> ast.AST:
        text = re.sub(r"_quoted(\d+)_", lambda match: self.quoted[int(match[1])], ast.unparse(node))
        return self._named(sp.Symbol(text, real=True))

    def _named(self, meaning: Any) -> ast.Name:
        self.names[name := f"name{len(self.names)}"] = meaning
        return ast.Name(name, ast.Load())
