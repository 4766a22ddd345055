"""A regression's design matrix, in a basis that makes units and collinearity harmless."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from srlib.engine.jacobian import Columns
from srlib.engine.linalg import equilibrate
from srlib.errors import InferenceError, listing
from srlib.models.domains import REAL, Domain

MAX_COEFFICIENTS = 1000
_QR_ROWS = 2048
_SYMMETRIC, _CACHED = 2**22, 2**15  # operations; values at once


class Factor(NamedTuple):
    """The positions of the ``columns`` that code a factor, and each row's level, from zero."""

    columns: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class Design(Columns):
    """Columns ``matrix`` (n, p) with mean square 1 and no correlation, spanning the user's own.

    The engine's coefficients are for these columns; ``basis @ coefficients`` gives the user's.
    The columns whose coefficients are ``held``, by position, have gone into the ``offset``. Each
    row has been divided by its known relative ``spread``, if there is one. Some of the terms
    may be ``factors``.
    """

    names: tuple[str, ...]
    basis: np.ndarray
    offset: np.ndarray | None = None
    held: dict[int, float] = field(default_factory=dict)
    spread: np.ndarray | None = None
    factors: tuple[Factor, ...] = ()

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        X: np.ndarray,
        offset: np.ndarray | None,
        fixed: dict[str, float],
        spread: np.ndarray | None = None,
    ) -> Design:
        """Orthogonalise the columns that are not ``fixed``; refuse one that the rest determine."""
        held = {j: fixed[name] for j, name in enumerate(names) if name in fixed}
        names = [name for name in names if name not in fixed]
        X, offset = _free_columns(X, offset, held, spread)
        n, p = X.shape
        if p > MAX_COEFFICIENTS:
            raise InferenceError(
                f"The design has {p:,} columns, and srlib takes at most {MAX_COEFFICIENTS}. Is an "
                "identifier being used as a factor?"
            )
        if p > n:
            raise InferenceError(
                f"There are {p} coefficients but only {n} usable rows. Drop terms or add rows."
            )
        if p == 0:
            return cls(X, (), np.zeros((0, 0)), offset, held, spread)
        R = _triangle(X)
        _refuse_aliased(names, R)
        basis = np.linalg.inv(R * np.sign(np.diag(R))[:, None]) * np.sqrt(n)
        # Columns are kept contiguous, which halves the cost of weighting the rows.
        return cls((basis.T @ X.T).T, tuple(names), basis, offset, held, spread)

    @property
    def domains(self) -> tuple[Domain, ...]:
        """The domains of the coefficients."""
        return (REAL,) * len(self.names)

    @property
    def covariates(self) -> Design:
        """Itself, as a `Curve` has a design of its covariates."""
        return self

    def on(self, X: np.ndarray, offset: np.ndarray | None, spread: np.ndarray | None) -> Design:
        """The design of other rows ``X`` of the user's columns, in the same basis."""
        X, offset = _free_columns(X, offset, self.held, spread)
        return replace(self, matrix=X @ self.basis, offset=offset, spread=spread, factors=())

    def rows(self, rows: slice | np.ndarray) -> Design:
        """The design of some rows, in the same basis."""
        offset, spread = (None if v is None else v[rows] for v in (self.offset, self.spread))
        factors = tuple(Factor(columns, codes[rows]) for columns, codes in self.factors)
        return Design(self.matrix[rows], self.names, self.basis, offset, self.held, spread, factors)

    def columns(self, which: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The user's own columns, (n, p)."""
        X = self.matrix @ np.linalg.inv(self.basis)[:, which]
        return X if self.spread is None else X * self.spread[:, None]

    def tangent(self, coefficients: np.ndarray) -> Design:
        """Itself, as the derivative of the `predictor`."""
        return self

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """See `Columns.times`; one product serves the whole batch."""
        size, count, p = vectors.shape
        products = vectors.reshape(size * count, p) @ self.matrix.T
        return products.reshape(size, count, len(self.matrix))

    def predictor(self, coefficients: np.ndarray, *, by_column: bool = False) -> np.ndarray:
        """The linear predictor (batch, n); ``by_column`` keeps the batch axis contiguous."""
        eta = (self.matrix @ coefficients.T).T if by_column else coefficients @ self.matrix.T
        return eta if self.offset is None else eta + self.offset

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """See `Columns.sum`."""
        return weights * self._column_sums if _constant(weights) else weights @ self.matrix

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """See `Columns.gram`."""
        n, p = self.matrix.shape
        if _constant(weights):
            return np.asarray(weights)[..., None] * self._gram
        if len(weights) > p and n * p * p < 1e7:
            return (weights @ self._outer_products).reshape(len(weights), p, p)
        if n * p * p < _SYMMETRIC:
            return (self.matrix.T * weights[:, None, :]) @ self.matrix
        grams, height = np.zeros((len(weights), p, p)), max(_CACHED // p, 4 * p)
        for (gram, own), top in product(zip(grams, weights, strict=True), range(0, n, height)):
            some = own[top : top + height]  # a square costs half as much as a product
            root = self.matrix[top : top + height].T * np.sqrt(np.abs(some))
            negative = root[:, some < 0]
            gram += root @ root.T - 2 * (negative @ negative.T)
        return grams

    @cached_property
    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix."""
        return np.einsum("ij,ij->i", self.matrix, self.matrix) / len(self.matrix)

    @cached_property
    def discrete(self) -> np.ndarray:
        """Which of the user's columns code one of the `factors`, or take at most three values."""

        def has_few_values(X: np.ndarray) -> np.ndarray:
            steps = np.diff(np.sort(X, axis=0), axis=0) > 1e-9 * np.abs(X).max(axis=0)
            return steps.sum(axis=0) < 3

        # A few rows rule out most columns, and spare sorting them whole.
        few = has_few_values(self.rows(slice(200)).columns())
        few[few] = has_few_values(self.columns(few))
        for factor in self.factors:
            few[factor.columns] = True
        return few

    @cached_property
    def whole(self) -> np.ndarray:
        """Which of the user's columns hold whole numbers alone."""
        return np.isclose(X := self.columns(), np.round(X), rtol=0, atol=1e-7).all(axis=0)

    def discrete_directions(self) -> np.ndarray:
        """An orthonormal basis (p, d) of the moves along the `discrete` columns alone."""
        return np.linalg.qr(np.linalg.inv(self.basis)[:, self.discrete])[0]

    @cached_property
    def _column_sums(self) -> np.ndarray:
        return np.ones(len(self.matrix)) @ self.matrix

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.matrix.T @ self.matrix

    @cached_property
    def _outer_products(self) -> np.ndarray:
        return (self.matrix[:, :, None] * self.matrix[:, None, :]).reshape(
            len(self.matrix), len(self.names) ** 2
        )


def _free_columns(
    X: np.ndarray, offset: np.ndarray | None, held: dict[int, float], spread: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    if held:
        shift = X[:, list(held)] @ list(held.values())
        X, offset = np.delete(X, list(held), axis=1), shift if offset is None else offset + shift
    if spread is None:
        return X, offset
    return X / spread[:, None], None if offset is None else offset / spread


@np.errstate(all="ignore")
def _triangle(X: np.ndarray) -> np.ndarray:
    """The R of X = QR. Cholesky's is far quicker, and keeps ten digits if X is well conditioned."""
    if len(X) > _QR_ROWS:
        unit, scale = equilibrate(X.T @ X)
        if np.isfinite(unit).all() and np.linalg.eigvalsh(unit)[0] > 1e-4:
            return np.linalg.cholesky(unit).T * scale
    blocks = [np.linalg.qr(X[i : i + _QR_ROWS], mode="r") for i in range(0, len(X), _QR_ROWS)]
    return np.asarray(np.linalg.qr(np.concatenate(blocks), mode="r"))


def _constant(weights: np.ndarray) -> bool:
    return np.ndim(weights) == 0 or weights.shape[-1] == 1


def _refuse_aliased(names: Sequence[str], R: np.ndarray) -> None:
    lengths = np.linalg.norm(R, axis=0)
    if (aliased := np.abs(np.diag(R)) <= 1e-13 * lengths).any():
        j = int(aliased.argmax())
        if lengths[j] == 0:
            raise InferenceError(f"The column {names[j]!r} is zero in every row. Drop that term.")
        shares = np.abs(np.linalg.solve(R[:j, :j], R[:j, j])) * lengths[:j] / lengths[j]
        others = [names[i] for i in range(j) if shares[i] > 1e-8]
        raise InferenceError(
            f"The column {names[j]!r} is a linear combination of {listing(others)}, so their "
            "coefficients cannot be told apart. Drop one of these terms, or merge levels of "
            "factors that never occur together."
        )
