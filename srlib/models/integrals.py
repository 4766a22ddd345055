"""Expressions that hold integrals over a model's support, evaluated with their derivatives.

Differentiation passes under the integral sign, so one rule gives an integral and all its
derivatives. The compiler then carries those through the rest of the expression.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, Supplied, compile_derivatives, indices, supplied_in
from srlib.errors import InferenceError
from srlib.models import quadrature
from srlib.models.interpolation import at_each
from srlib.models.model import Model, Values

HEIGHT = sp.Symbol(r"\ell", real=True)
"""The value of a log density, as a symbol of its own."""

Names = tuple[str, ...]


class Evaluator:
    """Evaluates expressions in the data of ``model`` and the parameters of the ``whole`` model.

    The two differ where ``model`` is a margin. Any other symbol is looked up by its name.
    """

    def __init__(self, model: Model, whole: Model | None = None) -> None:
        self.model, self.whole = model, whole or model
        self._symbols = self.whole.symbols | model.symbols
        self._kernels: dict[tuple, tuple] = {}
        self._panels: dict[tuple, dict] = defaultdict(dict)

    def __call__(
        self, expression: sp.Expr, columns: list, values: Values, names: Names = (), order: int = 0
    ) -> Derivatives:
        """The ``expression`` on ``columns``, and its derivatives in ``names`` up to ``order``."""
        if (key := (expression, names, order)) not in self._kernels:
            self._kernels[key] = self._compiled(*key)
        kernel, inputs, integrals = self._kernels[key]
        supplied = [each.supply(self, columns, values, names, order) for each in integrals]
        return kernel(*columns, *(values[name] for name in inputs), *supplied)

    def _compiled(self, expression: sp.Expr, names: Names, order: int) -> tuple:
        x, inputs = self.model.x, tuple(sp.ordered(expression.free_symbols - set(self.model.x)))
        by_row = [*self.whole.links, *(self.whole.linear or ())[:1]]
        columns = (*x, *(self._symbols[name] for name in by_row))
        variables = tuple(self._symbols[name] for name in names)
        kernel = compile_derivatives(expression, (*x, *inputs), columns, variables, order)
        return kernel, [symbol.name for symbol in inputs], supplied_in(expression)

    def tabulated(
        self, integrals: Callable, node: Supplied, values: Values, names: Names, order: int
    ) -> Derivatives:
        """Apply ``integrals(at)``, which lists the derivatives of ``node``, at every setting."""
        model = self.model
        used = {symbol.name for symbol in node.free_symbols} | set(model.symbols)
        values = {name: value for name, value in values.items() if name in used}
        # With no other free parameter, every step of a fit or of a sampler meets the same panels.
        shared = values.keys() - model.known.keys() - {model.predictor}
        steady = all(values[name].size == 1 for name in shared)
        steady &= len(model.params) == 1 or (bool(model.predictor) and len(names) <= 1)
        memory = self._panels[node, names, order] if steady else None
        parts = at_each(integrals, quadrature.centred(model, values), model, memory=memory)
        return dict(zip(indices(len(names), order), parts, strict=True))

    def density_ratios(self, x: np.ndarray, at: Values, names: Names, order: int) -> Derivatives:
        """The density's derivatives over the density, which cannot overflow. Any constant stays."""
        ratio = sp.exp(self.model.log_density - HEIGHT, evaluate=False)
        return self(ratio, [x], at | {HEIGHT.name: self.model.logpdf(x, at)}, names, order)


class Integrated(Supplied):
    """The integral of its argument over the support; for counts, the sum."""

    def supply(
        self, evaluate: Evaluator, _: list, values: Values, names: Names, order: int
    ) -> Derivatives:
        """The value and its derivatives."""
        model = evaluate.model

        @np.errstate(all="ignore")
        def integrals(at: Values) -> list[np.ndarray]:
            nodes, weights, _ = quadrature.rule(model, {name: at[name] for name in model.symbols})
            lengths = np.where(weights > 0, weights * np.exp(-model.logpdf(nodes, at)), 0.0)
            parts = evaluate(self.args[0], [nodes], at, names, order).values()
            return [(part * lengths).sum(axis=1) for part in parts]

        return evaluate.tabulated(integrals, self, values, names, order)

    def written_out(self, model: Model) -> sp.Expr:
        """The same, as SymPy's own integral or sum."""
        support = model.support
        span = (0, support.period) if support.period else (support.low, support.high)
        integrand = self.args[0] * sp.exp(-model.log_jacobian)
        return (sp.Sum if support.discrete else sp.Integral)(integrand, (model.x[0], *span))


class LogConstant(Supplied):
    """log Z, where Z is the integral of the exponential of the argument, a log density."""

    def supply(
        self, evaluate: Evaluator, _: list, values: Values, names: Names, order: int
    ) -> Derivatives:
        """The value and its derivatives. Those of Z, over Z, are means under the model."""
        kernel = _evaluator_of(evaluate.model.kernel)

        @np.errstate(all="ignore")
        def integrals(at: Values) -> list[np.ndarray]:
            points, weights, log_mass = quadrature.grid(kernel.model, at)
            x = quadrature.from_line(kernel.model.support, points)
            ratios = kernel.density_ratios(x, at, names, order)
            means = {index: (part * weights).sum(axis=1) for index, part in ratios.items()}
            parts = chain_rule(sp.log, [means], len(names), order) | {(): log_mass}
            return list(parts.values())

        return evaluate.tabulated(integrals, self, values, names, order)

    def written_out(self, model: Model) -> sp.Expr:
        """The same, with SymPy's own integral or sum."""
        return sp.log(Integrated(sp.exp(self.args[0])).written_out(model.kernel))


def chain_rule(function: Any, parts: list[Derivatives], count: int, order: int) -> Derivatives:
    """The derivatives of ``function(*parts)`` in ``count`` variables, from those of the parts."""
    expression = function(*(Supplied(symbol) for symbol in sp.symbols(f"part:{len(parts)}")))
    return compile_derivatives(expression, (), (), sp.symbols(f"by:{count}"), order)(*parts)


class _Normalised(Model):
    def __init__(self, kernel: Model) -> None:
        vars(self).update(vars(kernel), normalised=True, peak=None, power_integral=None)
        self.log_density = kernel.log_density - LogConstant(kernel.log_density)

    def logpdf(self, x: np.ndarray, values: Values) -> np.ndarray:
        constant = _evaluator_of(self)(LogConstant(self.kernel.log_density), [x], values)[()]
        return self.kernel.logpdf(x, values) - np.where(np.isfinite(constant), constant, np.inf)


@cache
def normalised(model: Model) -> Model:
    """The model with its normalising constant, which quadrature finds if it was left out."""
    if model.normalised:
        return model
    if model.dim:
        raise InferenceError(
            f"This score needs the normalising constant. {model.name} is declared without it, and "
            "srlib integrates in one dimension only. Use Hyvarinen(), or add the constant."
        )
    return _Normalised(model)


class _OnLogScale(Model):
    def __init__(self, model: Model) -> None:
        vars(self).update(vars(model), **({"peak": None, "power_integral": None} | model.log_scale))
        (x,), support, self._plain = model.x, model.support, model
        low, high = (sp.nsimplify(end, rational=True) for end in (support.low, support.high))
        gaps = [gap for gap in (x - low, high - x) if not gap.has(sp.oo)]
        self.log_jacobian = sp.Add(*map(sp.log, gaps)) - sp.log(high - low if gaps[1:] else 1)
        self.log_density = model.log_density + self.log_jacobian

    @np.errstate(all="ignore")
    def logpdf(self, x: np.ndarray, values: Values) -> np.ndarray:
        result = self._plain.logpdf(x, values) + np.log(self.support.slope(self.support.to_line(x)))
        return np.where(np.isnan(result), -np.inf, result)


def has_log_scale(model: Model) -> bool:
    """Whether a row is one continuous value, on a support with an end."""
    return bool(model.support.edges) and not (model.support.discrete or model.dim)


@cache
def on_log_scale(model: Model) -> Model:
    """The model with the density of log x, or of the log odds if its support has two ends.

    The data stay as they are: only the measure changes, from dx to dx / x. A pole at an end of the
    support becomes an exponential tail, and a scale becomes a location.
    """
    if not has_log_scale(model):
        raise InferenceError(
            f"log_scale=True needs one continuous value in each row, and a support with an end. "
            f"{model.name} has no such scale: leave it out."
        )
    return _OnLogScale(normalised(model))


_evaluator_of = cache(Evaluator)
