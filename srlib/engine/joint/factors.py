"""A score of a vector, split into factors that need no normalising constant.

A factor is the loss of one column given the rest. It sees the log density only through a few sums
of cliques, such as its first two derivatives in that column.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, compile_derivatives
from srlib.engine.assembled import Local
from srlib.engine.loss import Loss, loss_of
from srlib.errors import InferenceError
from srlib.models.cliques import Cliques, slots
from srlib.models.domains import BINARY, Domain
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.models.special import LogExpit
from srlib.scores import hyvarinen
from srlib.scores.base import Score
from srlib.scores.bregman import LogScore
from srlib.scores.composite import PseudoLikelihood
from srlib.scores.terms import GAMMA


@dataclass(frozen=True)
class Sum:
    """A local variable that is a sum of ``cliques``."""

    cliques: tuple[Cliques, ...]

    @cached_property
    def linear(self) -> bool:
        """Whether it is linear in the parameters."""
        return all(_is_linear(each.formula, each.theta) for each in self.cliques)

    @cached_property
    def _entries(self) -> np.ndarray:
        """The position of each slope that the cliques give: by formula, slot and clique."""
        return np.concatenate([[], *(each.positions.T.ravel() for each in self.cliques)]).astype(
            int
        )

    @cached_property
    def positions(self) -> np.ndarray:
        """The parameters that it depends on."""
        distinct = np.unique(self._entries)
        return self._entries if len(distinct) == len(self._entries) else distinct

    def at(self, columns: np.ndarray, complete: np.ndarray, order: int) -> tuple[np.ndarray, Local]:
        """Its value (batch, n) for ``columns`` (batch, d, n), and its derivatives."""
        size, n = len(columns if self.linear else complete), columns.shape[2]
        theta = np.zeros((1, complete.shape[1])) if self.linear else complete
        order, value, found = 1 if self.linear else order, np.zeros((size, n)), []
        slopes, top = np.empty((size, len(self._entries) * (order > 0), n)), 0
        for each in self.cliques:
            count = len(each.columns)
            data = [columns[:, j] for j in each.columns.T]
            if self.linear:
                parts = _linear_kernel(each.formula, each.x, each.theta)(*data)
            else:
                kernel = compile_derivatives(
                    each.formula, each.x + each.theta, each.x, each.theta, order
                )
                parts = kernel(*data, *(theta[:, j, None] for j in each.positions.T))
            if np.ndim(parts[()]) or parts[()]:
                value += np.broadcast_to(parts[()], (size, count, n)).sum(axis=1)
            for a in range(len(each.theta) * (order > 0)):
                slopes[:, top : top + count], top = parts[a,], top + count
            found.append(parts)
        if order and len(self.positions) < len(self._entries):
            slopes = (self.positions[:, None] == self._entries) @ slopes
        if not self.linear:
            return value, Local(self.positions, slopes, lambda weights: self._bend(found, weights))
        own = complete[:, self.positions]
        value = value + (own @ slopes[0] if size == 1 else (own[:, None] @ slopes)[:, 0])
        return value, Local(self.positions, slopes)

    def _bend(self, found: list[Derivatives], weights: np.ndarray) -> np.ndarray:
        order = np.argsort(self.positions)
        bend = np.zeros((len(weights), len(order), len(order)))
        for each, parts in zip(self.cliques, found, strict=True):
            at = order[np.searchsorted(self.positions, each.positions.T, sorter=order)]
            for a, b in np.ndindex(len(at), len(at)):
                sums = (parts[min(a, b), max(a, b)] * weights[:, None]).sum(axis=2)
                np.add.at(bend, (slice(None), at[a], at[b]), sums)
        return bend


@cache
def _is_linear(formula: sp.Expr, theta: tuple[sp.Symbol, ...]) -> bool:
    return not any(formula.diff(symbol).has(*theta) for symbol in theta)


@cache
def _linear_kernel(formula: sp.Expr, x: tuple, theta: tuple) -> Callable[..., Derivatives]:
    """The value at zero and the slopes of a linear formula, as functions of the data alone."""
    parts: dict[tuple, sp.Expr] = {(): formula.xreplace(dict.fromkeys(theta, sp.S.Zero))}
    parts |= {(a,): formula.diff(symbol) for a, symbol in enumerate(theta)}
    kernels = {index: compile_derivatives(part, x, x) for index, part in parts.items()}
    return lambda *data: {index: kernel(*data)[()] for index, kernel in kernels.items()}


class Factor(NamedTuple):
    """A ``loss`` of some ``columns`` and ``sums``.

    It is an expression in their `slots` "X" and "U", or else the `Loss` of a binary column.
    """

    loss: sp.Expr | Loss
    columns: list[int]
    sums: list[Sum]

    @property
    def quadratic(self) -> bool:
        """Whether it is a quadratic function of the parameters."""
        local = slots("U", len(self.sums))
        plain = not isinstance(self.loss, Loss) and _is_quadratic(self.loss, local)
        return plain and all(each.linear for each in self.sums)

    def derivatives(
        self, columns: np.ndarray, values: list[np.ndarray], gamma: np.ndarray, order: int
    ) -> Derivatives:
        """The loss and its derivatives in the sums, given their ``values``."""
        if isinstance(self.loss, Loss):
            at = {"odds": values[0], GAMMA.name: gamma[:, None]}
            return self.loss.derivatives(columns[:, self.columns[0]], at, ("odds",), order)
        x, local = slots("X", len(self.columns)), slots("U", len(self.sums))
        kernel = compile_derivatives(self.loss, x + local, x + local, local, order)
        return kernel(*(columns[:, j] for j in self.columns), *values)


@cache
def _is_quadratic(loss: sp.Expr, local: tuple[sp.Symbol, ...]) -> bool:
    return bool(loss.is_polynomial(*local))


@cache
def _coin() -> Model:
    """A binary value with these log ``odds``."""
    return Model(
        lambda x, odds: LogExpit((2 * x - 1) * odds),
        params={"odds": "real"},
        support="binary",
        power_integral=lambda gamma, odds: sum(sp.exp(gamma * LogExpit(s * odds)) for s in (-1, 1)),
        peak=lambda odds: LogExpit(sp.Abs(odds)),
    )


@cache
def _changes(formula: sp.Expr, x: sp.Symbol, support: Domain) -> tuple[sp.Expr, ...]:
    """What a column's loss needs to know of one clique."""
    if support == BINARY:
        return (formula.subs(x, 1) - formula.subs(x, 0),)
    if support.discrete:
        return hyvarinen.count_steps(formula, x)
    return (formula.diff(x),) if support.sphere else (formula.diff(x), formula.diff(x, 2))


def _sums(model: Multivariate, column: int) -> list[Sum]:
    support = model.supports[column]
    sums: dict[int, list[Cliques]] = defaultdict(list)
    for each in model.cliques:
        for x, columns in zip(each.x, each.columns.T, strict=True):
            if (mine := columns == column).any():
                for a, formula in enumerate(_changes(each.formula, x, support)):
                    part = Cliques(formula, each.columns[mine], each.positions[mine])
                    sums[a] += [part] * (formula != 0)
    return [Sum(tuple(cliques)) for cliques in sums.values()]


@cache
def _column_loss(score: hyvarinen.Hyvarinen, support: Domain) -> sp.Expr:
    if support.edges and score.weight is None:
        raise InferenceError(
            "At an end of a column's support the score needs its weight. Use Hyvarinen() as it is."
        )
    if support.discrete:
        return hyvarinen.count_loss(*slots("X", 1), *slots("U", 2))
    return score.on_a_line(support, *slots("X", 1), *slots("U", 2))


@lru_cache(maxsize=64)
def factors_of(model: Multivariate, score: Score) -> list[Factor]:
    """Split a score, or refuse one that would need the model's integrals."""
    columns, binary = list(range(len(model.labels))), model.support == BINARY
    if isinstance(score, LogScore) and model.normalised:
        return [Factor(-slots("U", 1)[0], [], [Sum(tuple(model.cliques))])]
    if isinstance(score, PseudoLikelihood) and binary:
        return [Factor(loss_of(_coin(), score.base), [j], _sums(model, j)) for j in columns]
    if not isinstance(score, hyvarinen.Hyvarinen):
        cure = "PseudoLikelihood(), with any base" if binary else "Hyvarinen()"
        raise InferenceError(
            f"{type(score).__name__} needs integrals of {model.name} that srlib cannot take. Use "
            f"{cure}{', or LogScore()' * model.normalised}. For a robust fit to real columns, use "
            "MultivariateNormal()."
        )
    if model.support.sphere:
        *slopes, bend = slots("U", len(columns) + 1)
        bends = (c._replace(formula=hyvarinen.sphere_bend(c.formula, c.x)) for c in model.cliques)
        sums = [_sums(model, j)[0] for j in columns] + [Sum(tuple(bends))]
        return [
            Factor(hyvarinen.sphere_loss(slots("X", len(columns)), slopes, bend), columns, sums)
        ]
    return [
        Factor(
            loss_of(_coin(), LogScore()) if support == BINARY else _column_loss(score, support),
            [j],
            _sums(model, j),
        )
        for j, support in enumerate(model.supports)
    ]
