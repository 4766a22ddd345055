"""A predictor that is any smooth function of its parameters and of a row's covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp
from scipy.linalg import qr

from srlib.derivatives import Derivatives, compile_derivatives
from srlib.engine.design import Design
from srlib.engine.jacobian import Columns
from srlib.models.domains import REAL, Domain


@dataclass(frozen=True)
class Curve:
    """An ``expression`` in ``params`` and in the columns of ``X``, whose symbols are ``inputs``.

    The predictor is its value, taken to the line by ``link``, plus any ``offset``, over any
    ``spread``.
    """

    expression: sp.Expr
    params: dict[sp.Symbol, Domain]
    inputs: tuple[sp.Symbol, ...]
    X: np.ndarray
    link: Domain = REAL
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return tuple(symbol.name for symbol in self.params)

    @property
    def domains(self) -> tuple[Domain, ...]:
        """Their domains."""
        return tuple(self.params.values())

    @property
    def basis(self) -> np.ndarray:
        """The identity: the engine's parameters are the user's own."""
        return np.eye(len(self.params))

    @cached_property
    def covariates(self) -> Design:
        """A linear design in the same covariates, which says how remote each row is."""
        X = np.c_[np.ones(len(self.X)), self.X]
        R, order = qr(X / (np.linalg.norm(X, axis=0) + 1e-300), mode="r", pivoting=True)
        kept = np.sort(order[: (np.abs(np.diag(R)) > 1e-9).sum()])
        names = ["Intercept", *(symbol.name for symbol in self.inputs)]
        return Design.of([names[j] for j in kept], X[:, kept], None, {})

    def on(self, X: np.ndarray, offset: np.ndarray | None, spread: np.ndarray | None) -> Curve:
        """The same curve on other rows."""
        return replace(self, X=X, offset=offset, spread=spread)

    def rows(self, rows: slice | np.ndarray) -> Curve:
        """The curve on some rows."""
        offset, spread = (None if v is None else v[rows] for v in (self.offset, self.spread))
        part = self.on(self.X[rows], offset, spread)
        vars(part)["covariates"] = self.covariates.rows(rows)
        return part

    def predictor(self, theta: np.ndarray, *, by_column: bool = False) -> np.ndarray:
        """The predictor (batch, n)."""
        return self._derivatives(theta, 0)[()]

    def tangent(self, theta: np.ndarray) -> Columns:
        """Its derivatives in the parameters, (batch, n, p)."""
        parts = self._derivatives(theta, 1)
        return Columns(np.stack([parts[j,] for j in range(len(self.params))], axis=-1))

    def curvature(self, theta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum over rows of its second derivatives, (batch, p, p)."""
        result = np.empty((len(theta), len(self.params), len(self.params)))
        for index, part in self._derivatives(theta, 2).items():
            if len(index) == 2:
                result[:, *index] = result[:, *index[::-1]] = (weights * part).sum(axis=1)
        return result

    @cached_property
    def _on_line(self) -> sp.Expr:
        if not self.link.edges:
            return self.expression
        return sp.log(self.expression) - (self.link.edges - 1) * sp.log(1 - self.expression)

    def _derivatives(self, theta: np.ndarray, order: int) -> Derivatives:
        free, shape = tuple(self.params), (len(theta), len(self.X))
        kernel = compile_derivatives(self._on_line, (*self.inputs, *free), self.inputs, free, order)
        parts = kernel(*self.X.T, *theta.T[..., None])
        for index, part in parts.items():
            if index:  # at a dose of zero, dose**h log(dose) is NaN where its limit is 0
                part = np.where(np.isfinite(part), part, 0.0)
            elif self.offset is not None:
                part = part + self.offset
            parts[index] = np.broadcast_to(
                part if self.spread is None else part / self.spread, shape
            )
        return parts
