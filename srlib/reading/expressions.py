"""Read arithmetic as a SymPy expression: a nonlinear mean, or a function of the parameters."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

import pandas as pd
import sympy as sp

from srlib.errors import InferenceError, listing, not_among
from srlib.models.special import Expit
from srlib.reading.tables import why_misread

_FUNCTIONS = {
    name: getattr(sp, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
}
_FUNCTIONS |= {"arctan": sp.atan, "abs": sp.Abs, "maximum": sp.Max, "minimum": sp.Min}
_FUNCTIONS |= {"expit": Expit, "log10": lambda u: sp.log(u, 10), "log1p": lambda u: sp.log(1 + u)}
_BOTH = "for two conditions at once, multiply them, as in (x > 0) * (x < 1)"


def read_expression(
    text: str, params: Collection[str], table: pd.DataFrame, scope: Mapping[str, Any]
) -> tuple[sp.Expr, dict[str, Any]]:
    """A nonlinear mean, and the constants that it took from the ``scope``.

    Each parameter and each covariate becomes a real symbol, named as it was written. A covariate is
    a column, or a comparison of columns such as ``state == "treated"``.
    """
    if clash := [name for name in params if name in table.columns]:
        raise InferenceError(f"{listing(clash)} is both a column and in params. Rename one.")
    constants = {}

    def meaning(name: str) -> Any:
        if name in params or name in table.columns or not name.isidentifier():
            return sp.Symbol(name, real=True)
        if name == "pi":
            return sp.pi
        if not isinstance(scope.get(name), Real | sp.Expr):
            cure = why_misread(table, name) or "Put a name with dots or spaces in backticks."
            raise InferenceError(
                f"The formula uses {name!r}, which is neither in params nor among the columns "
                f"{listing(table.columns, 20)}. {cure}"
            )
        constants[name] = scope[name]
        return scope[name]

    what = "With params, the right of the formula is arithmetic, as in 'a * exp(-b * x)'"
    expression = _Reader(meaning, params).read(text, what)
    if unused := set(params) - {symbol.name for symbol in expression.free_symbols}:
        raise InferenceError(f"The formula does not use {listing(sorted(unused))}. Edit params.")
    return expression, constants


def read_functions(given: Any, names: Collection[str]) -> dict[Any, sp.Expr]:
    """Labelled functions of the parameters ``names``, from a dict, a list or one string."""
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple):
        texts = {str(text): text for text in texts}
    if not (isinstance(texts, Mapping) and {*map(type, texts.values())} == {str}):
        raise InferenceError(
            'Give a dict from labels to expressions, as in {"ED50": "-Intercept / dose"}.'
        )

    def meaning(name: str) -> sp.Expr:
        if (name := name.strip("`")) in names:
            return sp.Symbol(name, real=True)
        if name == "pi":
            return sp.pi
        error = not_among("A name in the expression", name, names)
        raise InferenceError(f"{error} A name with brackets, colons or spaces goes in backticks.")

    what = "An expression is arithmetic in the parameters, with any awkward name in backticks"
    found = {
        label: meaning(text) if text in names else _Reader(meaning, None).read(text, what)
        for label, text in texts.items()
    }
    if constant := [label for label, each in found.items() if not each.free_symbols]:
        raise InferenceError(f"{listing(constant)} depends on no parameter. Leave it out.")
    return found


class _Reader(ast.NodeTransformer):
    """Gives each name its ``meaning``. Given ``params``, a comparison without them is a name."""

    def __init__(self, meaning: Callable[[str], Any], params: Collection[str] | None) -> None:
        self.meaning, self.params = meaning, params
        self.names: dict[str, Any] = {}
        self.quoted: list[str] = []

    def read(self, text: str, what: str) -> sp.Expr:
        self.quoted = list(dict.fromkeys(re.findall(r"`[^`]*`", text)))
        for j, name in enumerate(self.quoted):
            text = text.replace(name, f"_quoted{j}_")
        text = re.sub(r"""('[^']*'|"[^"]*")|\^""", lambda match: match[1] or "**", text)
        try:
            tree = self.visit(ast.parse(text.strip(), mode="eval"))
            code = compile(ast.fix_missing_locations(tree), "formula", "eval")
            found = sp.sympify(eval(code, {"__builtins__": {}}, self.names), strict=True)
            if not isinstance(found, sp.Expr) or found.has(sp.zoo, sp.nan, sp.I):
                raise ValueError("it is not one real number")
            return found
        except InferenceError:
            raise
        except (SyntaxError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise InferenceError(
                f"{what}, with the functions {', '.join(_FUNCTIONS)}. This one cannot be read: "
                f"{error}"
            ) from None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).removeprefix("np.").removeprefix("numpy.")
        if name not in _FUNCTIONS:
            raise ValueError(f"{name!r} is not one of them")
        function = self._named(_FUNCTIONS[name])
        return ast.Call(function, [self.visit(each) for each in node.args], node.keywords)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._named(sp.pi) if ast.unparse(node) == "np.pi" else self.generic_visit(node)

    def visit_Subscript(self, node: ast.AST) -> ast.AST:
        raise ValueError("a name with brackets needs backticks")

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        if self.params is None or names & set(self.params):
            raise ValueError("a comparison with a parameter is a step, which has no derivative")
        if len(node.ops) > 1:
            raise ValueError(_BOTH)
        return self.visit_Name(node)

    def visit_BitAnd(self, node: ast.AST) -> ast.AST:
        raise ValueError(_BOTH)

    def visit_Name(self, node: ast.AST) -> ast.AST:
        text = re.sub(r"_quoted(\d+)_", lambda match: self.quoted[int(match[1])], ast.unparse(node))
        return self._named(self.meaning(text))

    def _named(self, meaning: Any) -> ast.Name:
        self.names[name := f"name{len(self.names)}"] = meaning
        return ast.Name(name, ast.Load())
