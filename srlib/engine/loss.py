"""The loss of one observation under a model and a score, compiled with its derivatives."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, compile_derivatives, indices
from srlib.models import quadrature
from srlib.models.interpolation import at_each
from srlib.models.model import Model, Values
from srlib.models.rewriting import capped
from srlib.scores.base import GAMMA, Score, Term


class Loss:
    """Evaluates a score's terms on arrays. ``values`` holds the parameters and, by name, gamma."""

    def __init__(self, model: Model, score: Score) -> None:
        self.model, self.terms = model, [_safe(term) for term in score.terms(model)]
        self.bounded = any(term.power != 0 for term in self.terms)
        self._isotropic: bool | None = None if model.dim else False
        self.panels: dict[tuple, dict] = defaultdict(dict)

    @cached_property
    def convex(self) -> bool:
        """Whether the loss is provably convex in the linear predictor, so any start will do."""
        if self.bounded or self.model.linear is None:
            return False
        predictor = self.model.symbols[self.model.linear[0]]
        curvatures = (term.pointwise.diff(predictor, 2) for term in self.terms)
        return all(
            c.is_nonnegative or (_is_short(c) and c.expand().is_nonnegative) for c in curvatures
        )

    @cached_property
    def quadratic(self) -> bool:
        """Whether the loss is a polynomial of degree two at most in the data."""
        return all(_degree(term.pointwise, term.model.x) <= 2 for term in self.terms)

    def derivatives(
        self, x: np.ndarray, values: Values, variables: tuple[str, ...] = (), order: int = 0
    ) -> Derivatives:
        """The loss at each row of ``x`` and its derivatives in ``variables`` up to ``order``."""
        total: Derivatives = {}
        for term in self.terms:
            parts = [self._over_blocks(term, term.pointwise, x, values, variables, order)]
            if term.integrand != 0:
                parts.append(self._integral(term, values, variables, order))
            for part in parts:
                total = {index: total[index] + part[index] for index in part} if total else part
        return total

    def weights(self, x: np.ndarray, values: Values) -> np.ndarray:
        """How much each row counts, relative to a perfectly fitted one; the mean over blocks."""
        total = np.zeros(x.shape[:2])
        for term in self.terms:
            for block in term.blocks or [()]:
                columns = [x[..., j] for j in block] or self.model.columns(x)
                power = self.evaluate(term, term.power, columns, values)[()]
                height = self.evaluate(term, term.log_density, columns, values)[()]
                fall = height - self._log_peak(term, values, height) if term.power != 0 else 0.0
                total += np.exp(power * np.minimum(fall, 0))
        return total / sum(len(term.blocks) or 1 for term in self.terms)

    def log_peak(self, values: Values) -> np.ndarray:
        """The log density of a perfectly fitted row of a scalar model."""
        return self._log_peak(self.terms[0], values, np.zeros(1))

    def falls(self, x: np.ndarray, values: Values) -> np.ndarray:
        """How far each whole row's log density lies below that of a perfectly fitted one."""
        height = self.model.logpdf(x, values)
        fall = self._log_peak(self.terms[0], values, height) - height
        return np.where(np.isfinite(fall), fall, np.inf)

    def rule(self, values: Values, *, fine: bool = False) -> quadrature.Rule:
        """A rule for expectations of this loss at parameters of shape (batch, 1).

        Unless it is ``fine``, that of a quadratic loss is exact for products of three terms only.
        """
        at = {name: values[name] for name in self.model.symbols}
        shape = quadrature.Shape(self.quadratic and not fine, self.isotropic(values))
        return quadrature.rule(self.model, at, shape)

    def isotropic(self, values: Values) -> bool:
        """Whether the loss sees a vector row only through its sum and its sum of squares."""
        if self._isotropic is None:
            first = {name: value[:1] for name, value in values.items()}
            self._isotropic = bool(self.model.quadrature) and self._survives_reflection(first)
        return self._isotropic

    def _survives_reflection(self, values: Values) -> bool:
        at = {name: values[name] for name in self.model.symbols}
        nodes, weights, _ = quadrature.rule(self.model, at, quadrature.Shape(isotropic=True))
        x = nodes[:, np.argsort(weights[0])[-20:]]
        axis = np.log(np.arange(x.shape[-1]) + 2.0)
        axis = (axis - axis.mean()) / np.linalg.norm(axis - axis.mean() + 1e-300)
        before, after = (
            self.derivatives(rows, values, tuple(self.model.params), 1)
            for rows in (x, x - 2 * (x @ axis)[..., None] * axis)
        )
        return all(np.abs(after[i] - d).max() <= 1e-9 * np.abs(d).max() for i, d in before.items())

    def evaluate(
        self,
        term: Term,
        expression: sp.Expr,
        columns: list[np.ndarray],
        values: Values,
        variables: tuple[str, ...] = (),
        order: int = 0,
    ) -> Derivatives:
        """One ``expression`` of a term, and its derivatives, on that term's own columns."""
        symbols = {**self.model.symbols, **term.model.symbols, GAMMA.name: GAMMA}
        driven = [symbols[self.model.linear[0]]] if self.model.linear else []
        kernel = compile_derivatives(
            expression,
            (*term.model.x, *symbols.values()),
            (*term.model.x, *driven),
            tuple(symbols[name] for name in variables),
            order,
        )
        return kernel(*columns, *(values[name] for name in symbols))

    def _over_blocks(
        self,
        term: Term,
        expression: sp.Expr,
        x: np.ndarray,
        values: Values,
        variables: tuple[str, ...],
        order: int,
    ) -> Derivatives:
        if not term.blocks:
            return self.evaluate(term, expression, self.model.columns(x), values, variables, order)
        columns = [x[..., positions] for positions in np.transpose(term.blocks)]
        values = {name: value[..., None] for name, value in values.items()}
        result = self.evaluate(term, expression, columns, values, variables, order)
        return {index: total(part, len(term.blocks)) for index, part in result.items()}

    def _integral(
        self, term: Term, values: Values, variables: tuple[str, ...], order: int
    ) -> Derivatives:
        model, wanted = term.model, indices(len(variables), order)

        @np.errstate(all="ignore")
        def integrals(at: Values) -> list[np.ndarray]:
            nodes, weights, _ = quadrature.rule(model, {name: at[name] for name in model.symbols})
            result = self.evaluate(term, term.integrand, [nodes], at, variables, order)
            lengths = (len(term.blocks) or 1) * weights * np.exp(-model.logpdf(nodes, at))
            return [(result[index] * lengths).sum(axis=1) for index in wanted]

        # With no other free parameter, every step of a fit or of a sampler meets the same panels.
        others = [name for name in model.params if name != model.predictor]
        steady = all(values[name].size == 1 for name in [*others, GAMMA.name])
        steady &= len(model.params) == 1 or (bool(model.predictor) and len(variables) <= 1)
        memory = self.panels[term, variables, order] if steady else None
        at = quadrature.centred(model, values)
        parts = at_each(integrals, at, model, memory=memory)
        return dict(zip(wanted, parts, strict=True))

    def _log_peak(self, term: Term, values: Values, heights: np.ndarray) -> np.ndarray:
        model = term.model
        if model.peak:
            unused = [np.zeros(())] * len(model.x)
            return self.evaluate(term, _declared_peak(model), unused, values)[()]
        if not model.dim:
            return quadrature.log_peak(model, {name: values[name] for name in model.symbols})
        if model.location:
            centre = [values[model.location]] * model.dim
            return self.evaluate(term, term.log_density, centre, values)[()]
        return heights.max(axis=-1, keepdims=True)


@lru_cache(maxsize=256)
def _declared_peak(model: Model) -> sp.Expr:
    assert model.peak
    return model.peak(**model.symbols)


def _is_short(expression: sp.Expr) -> bool:
    """Whether multiplying out is sure to be quick."""
    return sp.count_ops(expression) < 30


def _safe(term: Term) -> Term:
    if term.power == 0:
        return term
    return replace(term, pointwise=capped(term.pointwise, term.log_density))


def _degree(expression: sp.Expr, x: tuple[sp.Symbol, ...]) -> float:
    """A bound on the degree in ``x``, found without multiplying brackets out."""
    if expression in x or not expression.has(*x):
        return float(expression in x)
    if expression.is_Add or expression.is_Mul:
        return (max if expression.is_Add else sum)([_degree(part, x) for part in expression.args])
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return int(expression.exp) * _degree(expression.base, x)
    return np.inf


def total(part: np.ndarray, count: int) -> np.ndarray:
    """Sum a last axis of ``count`` entries, which a constant holds once or not at all."""
    if np.ndim(part) == 0:
        return count * np.asarray(part)
    # BLAS sums a short axis several times faster than NumPy's reduction.
    return count * part[..., 0] if part.shape[-1] == 1 else part @ np.ones(count)


def loss_of(model: Model, score: Score) -> Loss:
    """The loss for a pair; scores that differ only in gamma share one."""
    return _loss_of(model, score if score.gamma == 1 else score.with_gamma(2.0))


_loss_of = lru_cache(maxsize=256)(Loss)
