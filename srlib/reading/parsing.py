"""From the text of formulas to formulaic's terms, with advice for the habits of R."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from srlib.errors import InferenceError, listing
from srlib.models.model import Model, parse_params
from srlib.reading.expressions import read_expression
from srlib.reading.sides import Side

TRIALS = (
    "For successes and failures, put the successes alone on the left, add a column with the sum of "
    'the two, and name it as in model=Binomial(trials="total").'
)
_EXAMPLE = 'A formula looks like "y ~ x1 + x2".'
_FROM_R = {
    "offset": 'Take that term out, and pass its values, as in offset=np.log(data["exposure"]).',
    "cbind": TRIALS,
    "factor": "For a factor, write C(name).",
    "relevel": 'To choose the reference level, write C(name, contr.treatment("level")).',
    "ns": "For a natural spline, write cr(name, df=4, constraints='center').",
    "s": "srlib does not choose a smoothness. For a spline, write bs(name, df=5).",
    "ifelse": "Write np.where(condition, a, b).",
    "c": "Write a list, as in [1, 2].",
    "Surv": "srlib cannot fit censored times.",
}


def read_formulas(
    model: Model, formula: Any, params: Any, table: pd.DataFrame, scope: Mapping[str, Any]
) -> tuple[Any, list[Side], dict[str, Any]]:
    """The response's terms; a side for each formula, with its terms in place of a ``spec``; and
    the caller's constants that a nonlinear mean uses."""
    texts = list(formula) if isinstance(formula, list | tuple) else [formula]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InferenceError(
            f"The formula must be a string or a list of them, not {formula!r:.60}. {_EXAMPLE}"
        )
    headers, main = list(map(str, table.columns)), Side((), np.empty(0))
    constants: dict[str, Any] = {}
    if params is not None:
        domains, (response, _, right) = parse_params(params), texts[0].partition("~")
        if not right.strip():
            raise InferenceError(f"The formula needs a response, a ~ and an expression. {_EXAMPLE}")
        expression, constants = read_expression(right, domains, table, scope)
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
    return first.lhs, sides, constants


def _parse(formula: str, headers: list[str]) -> Any:
    formula = re.sub(r"\bas\.factor\(", "factor(", formula)  # Python could not even parse it
    try:
        available = {"__formulaic_variables_available__": headers}
        parsed = Formula.from_spec(formula, context=available)
    except (FormulaicError, SyntaxError) as error:
        if re.search(r"\([^()]*\|", formula):
            raise InferenceError(
                "A formula has no random effects such as (1 | group). Take that term out, and give "
                'groups="group". For the variance between groups, add model=RandomIntercept().'
            ) from None
        first_line = str(error).partition("\n")[0]
        raise InferenceError(
            f"The formula cannot be read: {first_line} {_EXAMPLE} A name with spaces goes in "
            "backticks, as in `body mass`."
        ) from None
    for name, operator in pairwise(tokenize(formula)):
        if operator.token in ("**", "^") and name.token not in (")", "."):
            raise InferenceError(
                f"In a formula {operator.token} crosses terms, so it would leave {name.token} as "
                f"it is. For a power, write I({name.token}**2)."
            )
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or isinstance(parsed.lhs, tuple):
        raise InferenceError(
            f"The formula needs one response, a ~ and one set of terms. {_EXAMPLE}"
        )
    return parsed


def advice_on(name: str, function: bool) -> str | None:
    """What to write in place of a ``name`` that a formula's code does not know."""
    if function:
        return _FROM_R.get(name) or (f"Write np.{name}." if hasattr(np, name) else None)
    return f"Write {name.title()}." if name in ("TRUE", "FALSE") else None


def factors_of(terms: Iterable[Any], method: str) -> list[str]:
    """The text of the factors that formulaic finds by ``method``: "lookup" or "python"."""
    found = (f.expr for term in terms for f in term.factors if f.eval_method.value == method)
    return list(dict.fromkeys(found))


def named_in(terms: Iterable[Any], columns: Iterable[Any]) -> list[Any]:
    """Those of ``columns`` that some terms use.

    formulaic's own ``required_variables`` misses those in ``(a + b).abs()``, and one called scale.
    """
    terms = list(terms)
    plain, code = factors_of(terms, "lookup"), " ".join(factors_of(terms, "python"))
    return [name for name in columns if name in plain or mentions(code, name)]


def mentions(code: str, name: Any) -> bool:
    """Whether Python ``code`` refers to a column: as a variable, in backticks or through Q()."""
    word = re.escape(str(name))
    unquoted = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", code)
    return bool(
        re.search(rf"`{word}`|Q\(\s*['\"]{word}['\"]", code)
        or (str(name).isidentifier() and re.search(rf"(?<![\w.]){word}(?!\w|\(|=[^=])", unquoted))
    )
