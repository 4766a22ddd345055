"""The loss of one observation under a model and a score, compiled with its derivatives."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, Supplied
from srlib.models import quadrature
from srlib.models.integrals import Evaluator
from srlib.models.model import Model, Values, unlocated
from srlib.models.rewriting import may_vanish
from srlib.scores.base import Score
from srlib.scores.terms import FALL, PEAK


class Loss:
    """Evaluates a score's terms on arrays. ``values`` holds the parameters and, by name, gamma.

    ``model`` is the one given, as the score needs it: with its constant, say.
    """

    def __init__(self, model: Model, score: Score) -> None:
        self.terms = terms = score.terms(model)
        self.model = model if terms[0].blocks else terms[0].model
        if self.model.location and not all(term.model.location for term in terms):
            self.model = unlocated(model)
        self.bounded = any(term.floor is not None for term in terms)
        self.integrates = any(term.loss.has(Supplied) for term in terms)
        self.evaluators = [Evaluator(term.model, self.model) for term in terms]
        self._isotropic: bool | None = None if model.dim else False
        self.panels: dict[tuple, dict] = defaultdict(dict)

    @cached_property
    def convex(self) -> bool:
        """Whether the loss is provably convex in the linear predictor, so any start will do."""
        if self.bounded or self.integrates or self.model.linear is None or not self.model.smooth:
            return False
        predictor = self.model.symbols[self.model.linear[0]]
        curvatures = (term.loss.diff(predictor, 2) for term in self.terms)
        return all(
            c.is_nonnegative or (_is_short(c) and c.expand().is_nonnegative) for c in curvatures
        )

    @cached_property
    def quadratic(self) -> bool:
        """Whether the loss is a polynomial of degree two at most in the data."""
        return all(_degree(term.loss, term.model.x) <= 2 for term in self.terms)

    @cached_property
    def may_vanish(self) -> bool:
        """Whether some parameters could give a row of the support no density."""
        return not self.model.support.discrete and may_vanish(self.model.log_density, self.model.x)

    @property
    def discounts(self) -> bool:
        """Whether some rows can count for less than others."""
        return any(term.log_weight != 0 for term in self.terms)

    @property
    def cornered(self) -> bool:
        """Whether a continuous density has corners, at which higher derivatives do not exist."""
        return not (self.model.smooth or self.model.support.discrete or self.model.dim)

    def derivatives(
        self, x: np.ndarray, values: Values, variables: tuple[str, ...] = (), order: int = 0
    ) -> Derivatives:
        """The loss at each row of ``x`` and its derivatives in ``variables`` up to ``order``."""
        sums: Derivatives = {}
        for term, evaluate in zip(self.terms, self.evaluators, strict=True):
            columns, at = self.model.columns(x), values
            if term.blocks:
                columns = [x[..., positions] for positions in np.transpose(term.blocks)]
                at = {name: value[..., None] for name, value in values.items()}
            parts = evaluate(term.loss, columns, at, variables, order)
            if term.floor is not None and self.may_vanish:
                outside = ~np.isfinite(sum(parts.values()))
                floors = evaluate(term.floor, columns, at, variables, order)
                parts = {index: np.where(outside, floors[index], parts[index]) for index in parts}
            if term.blocks:
                parts = {index: total(part, len(term.blocks)) for index, part in parts.items()}
            sums = {index: sums[index] + parts[index] for index in parts} if sums else parts
        return sums

    @np.errstate(all="ignore")
    def weights(self, x: np.ndarray, values: Values) -> np.ndarray:
        """How much each row counts, relative to a perfectly fitted one; the mean over blocks."""
        sums = np.zeros(x.shape[:2])
        for j, term in enumerate(self.terms):
            for block in term.blocks or [()]:
                if term.log_weight == 0:
                    sums += 1
                    continue
                columns = [x[..., i] for i in block] or self.model.columns(x)
                height = self.evaluators[j](term.log_density, columns, values)[()]
                peak = self._log_peak(j, values, height)
                at = values | {PEAK.name: peak, FALL.name: np.maximum(peak - height, 0)}
                weight = np.exp(self.evaluators[j](term.log_weight, columns, at)[()])
                sums += np.minimum(np.nan_to_num(weight), 1)
        return sums / sum(len(term.blocks) or 1 for term in self.terms)

    def log_weights(self, x: np.ndarray, values: Values, fall: np.ndarray) -> np.ndarray:
        """The log weights of whole rows, whose `falls` are known."""
        log_weight, at = self.terms[0].log_weight, values | {FALL.name: fall}
        if log_weight is None:
            return np.zeros(fall.shape)
        if log_weight.has(PEAK):
            at[PEAK.name] = self.log_peak(values)
        found = self.evaluators[0](log_weight, self.model.columns(x), at)[()]
        return np.where(np.isnan(found), -np.inf, found)

    def log_peak(self, values: Values) -> np.ndarray:
        """The log density of a perfectly fitted row of a scalar model."""
        return np.atleast_2d(self._log_peak(0, values, np.zeros(1)))

    def falls(self, x: np.ndarray, values: Values) -> np.ndarray:
        """How far each whole row's log density lies below that of a perfectly fitted one."""
        height = self.model.logpdf(x, values)
        fall = self._log_peak(0, values, height) - height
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

    def _log_peak(self, j: int, values: Values, heights: np.ndarray) -> np.ndarray:
        term, evaluate = self.terms[j], self.evaluators[j]
        if (model := term.model).peak:
            return evaluate(_declared_peak(model), [np.zeros(())] * len(model.x), values)[()]
        if not model.dim:
            return quadrature.log_peak(model, {name: values[name] for name in model.symbols})
        if model.location:
            return evaluate(term.log_density, [values[model.location]] * model.dim, values)[()]
        return heights.max(axis=-1, keepdims=True)


@lru_cache(maxsize=256)
def _declared_peak(model: Model) -> sp.Expr:
    assert model.peak
    return model.peak(**model.symbols)


def _is_short(expression: sp.Expr) -> bool:
    """Whether multiplying out is sure to be quick."""
    return sp.count_ops(expression) < 30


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
