"""A regression's design matrix, in a basis that makes units and collinearity harmless."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from srlib.engine.linalg import equilibrate
from srlib.errors import InferenceError, listing

MAX_COEFFICIENTS = 500
_QR_ROWS = 2048


@dataclass(frozen=True)
class Design:
    """Columns ``matrix`` (n, p) with mean square 1 and no correlation, spanning the user's own.

    The engine's coefficients are for these columns; ``basis @ coefficients`` gives the user's.
    The columns whose coefficients are ``held`` have gone into the ``offset``.
    """

    names: tuple[str, ...]
    matrix: np.ndarray
    basis: np.ndarray
    offset: np.ndarray | None = None
    held: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, names: Sequence[str], X: np.ndarray, offset: np.ndarray | None, held: dict[str, float]
    ) -> Design:
        """Orthogonalise the columns that are not ``held``; refuse one that the rest determine."""
        if given := [names.index(name) for name in held]:
            shift = X[:, given] @ list(held.values())
            offset = shift if offset is None else offset + shift
            X, names = np.delete(X, given, axis=1), [name for name in names if name not in held]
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
            return cls((), X, np.zeros((0, 0)), offset, held)
        R = _triangle(X)
        _refuse_aliased(names, R)
        basis = np.linalg.inv(R * np.sign(np.diag(R))[:, None]) * np.sqrt(n)
        # Columns are kept contiguous, which halves the cost of weighting the rows.
        return cls(tuple(names), (basis.T @ X.T).T, basis, offset, held)

    def rows(self, rows: slice | np.ndarray) -> Design:
        """The design of some rows, in the same basis."""
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, matrix=self.matrix[rows], offset=offset)

    def columns(self) -> np.ndarray:
        """The user's own columns, (n, p)."""
        return self.matrix @ np.linalg.inv(self.basis)

    def predictor(self, coefficients: np.ndarray, *, by_column: bool = False) -> np.ndarray:
        """The linear predictor (batch, n); ``by_column`` keeps the batch axis contiguous."""
        eta = (self.matrix @ coefficients.T).T if by_column else coefficients @ self.matrix.T
        return eta if self.offset is None else eta + self.offset

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows, (batch, p), for weights (batch, n) or (batch, 1)."""
        return weights * self._column_sums if _constant(weights) else weights @ self.matrix

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows' outer products, (batch, p, p)."""
        n, p = self.matrix.shape
        if _constant(weights):
            return np.asarray(weights)[..., None] * self._gram
        if len(weights) > p and n * p * p < 1e7:
            return (weights @ self._outer_products).reshape(len(weights), p, p)
        return (self.matrix.T * weights[:, None, :]) @ self.matrix

    @cached_property
    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix."""
        return np.einsum("ij,ij->i", self.matrix, self.matrix) / len(self.matrix)

    @cached_property
    def discrete(self) -> np.ndarray:
        """Which of the user's columns take at most three values, as those that code a factor do."""

        def has_few_values(X: np.ndarray) -> np.ndarray:
            steps = np.diff(np.sort(X, axis=0), axis=0) > 1e-9 * np.abs(X).max(axis=0)
            return steps.sum(axis=0) < 3

        # A few rows rule out most columns, and spare sorting them whole.
        inverse_basis = np.linalg.inv(self.basis)
        few = has_few_values(self.matrix[:200] @ inverse_basis)
        few[few] = has_few_values(self.matrix @ inverse_basis[:, few])
        return few

    def discrete_directions(self) -> np.ndarray:
        """An orthonormal basis (p, d) of the moves along the `discrete` columns alone."""
        return np.linalg.qr(np.linalg.inv(self.basis)[:, self.discrete])[0]

    @cached_property
    def third_moments(self) -> np.ndarray:
        """The sums over rows of all products of three columns, (1, p**3)."""
        return np.stack([self.gram(column[None]) for column in self.matrix.T]).reshape(1, -1)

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
