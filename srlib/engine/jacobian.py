"""The chain rule, from the few parameters of one row to the free parameters of a whole fit.

Each of a row's m own parameters depends on one block of the k free ones, through some `Columns`:
a constant, a design matrix, or the tangent plane of a curve.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine import linalg
from srlib.engine.loss import total


@dataclass(frozen=True)
class Columns:
    """A ``matrix`` (n, p) or (batch, n, p). Weights for its rows broadcast to (batch, n)."""

    matrix: np.ndarray

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The products (batch, q, n) with ``vectors`` (batch, q, p)."""
        return vectors @ self.matrix.mT

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows, (batch, p)."""
        return (np.atleast_2d(weights)[..., None] * self.matrix).sum(axis=1)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows' outer products, (batch, p, p)."""
        return (np.atleast_2d(weights)[..., None] * self.matrix).mT @ self.matrix

    def orthonormal(self, weights: np.ndarray) -> np.ndarray:
        """A basis W (batch, p, p) in which the `gram` is the identity."""
        unit, scale = linalg.equilibrate(np.nan_to_num(self.gram(weights)))
        return linalg.power(unit, -0.5) / scale[..., None]

    def leverages(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal (batch, n) of the weighted regression's hat matrix."""
        return weights * np.square(self.matrix @ self.orthonormal(weights)).sum(axis=-1)


@dataclass(frozen=True)
class Constant(Columns):
    """One parameter that ``n`` rows share. One row of the matrix stands for them all."""

    n: int

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """See `Columns.sum`."""
        return total(weights, self.n)[..., None]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """See `Columns.gram`."""
        return self.sum(weights)[..., None]


@dataclass(frozen=True)
class Jacobian:
    """The ``blocks`` of a row's own parameters, and the ``slices`` of the free ones that they take.

    An axis of rows has length n, or 1 where all the rows are alike.
    """

    blocks: tuple[Columns, ...]
    slices: tuple[slice, ...]
    n: int

    @property
    def k(self) -> int:
        """The number of free parameters."""
        return self.slices[-1].stop

    @property
    def _rows(self) -> int:
        return 1 if isinstance(self.blocks[0], Constant) else self.n

    def by_row(self, rows: Derivatives, size: int) -> np.ndarray:
        """Each row's gradient (``size``, n, k), from its derivatives in its own parameters."""
        gradients = np.empty((size, self.n, self.k))
        for a, (block, place) in enumerate(zip(self.blocks, self.slices, strict=True)):
            gradients[..., place] = np.asarray(rows[a,])[..., None] * block.matrix
        return gradients

    def add_vector(self, vector: np.ndarray, rows: Derivatives) -> None:
        """Add to ``vector`` (batch, k) the sum of those gradients."""
        for a, (block, place) in enumerate(zip(self.blocks, self.slices, strict=True)):
            vector[:, place] += block.sum(rows[a,])

    def add_matrix(self, matrix: np.ndarray, rows: Derivatives) -> None:
        """Add to ``matrix`` (batch, k, k) the sum of a symmetric ``rows[a, b]``, for a ≤ b."""
        for b, column in enumerate(self.slices):
            for a, row in enumerate(self.slices[: b + 1]):
                matrix[:, row, column] += (block := _cross(rows[a, b], *self._at(a, b)))
                if a != b:
                    matrix[:, column, row] += block.mT

    def add_squares(self, matrix: np.ndarray, rows: Derivatives) -> None:
        """Add to ``matrix`` the sum of the outer products of the rows' gradients."""
        pairs = combinations_with_replacement(range(len(self.blocks)), 2)
        self.add_matrix(matrix, {(a, b): rows[a,] * rows[b,] for a, b in pairs})

    def summed(self, local: np.ndarray) -> np.ndarray:
        """The sum (batch, k, ..., k) of each row's array ``local`` (batch, rows, m, ..., m)."""
        result = np.empty((len(local), *(self.k,) * (local.ndim - 2)))
        entries = np.moveaxis(local, (0, 1), (-2, -1))
        for index in product(range(len(self.blocks)), repeat=local.ndim - 2):
            block = result[(slice(None), *(self.slices[a] for a in index))]
            if block.size:
                block[:] = self._moment(entries[index], self._at(*index)).reshape(block.shape)
        return result

    def vector_at_rows(self, vector: np.ndarray) -> np.ndarray:
        """What a change (batch, k) does to each row's own parameters, (batch, m, rows)."""
        result = np.empty((len(vector), len(self.blocks), self._rows))
        for a, (block, place) in enumerate(zip(self.blocks, self.slices, strict=True)):
            result[:, a] = block.times(vector[:, None, place])[:, 0]
        return result

    def matrix_at_rows(self, matrix: np.ndarray) -> np.ndarray:
        """The same for a symmetric matrix, such as a variance, (batch, m, m, rows)."""
        if self._rows == 1 and self.k == len(self.blocks) and isinstance(self.blocks[0], Constant):
            return matrix[..., None]
        result = np.empty((len(matrix), len(self.blocks), len(self.blocks), self._rows))
        for b, column in enumerate(self.slices):
            for a, row in enumerate(self.slices[: b + 1]):
                half = self.blocks[a].times(matrix[:, column, row])
                both = np.einsum("...jn,...nj->...n", half, self.blocks[b].matrix)
                result[:, a, b] = result[:, b, a] = both
        return result

    def _at(self, *index: int) -> list[Columns]:
        return [self.blocks[a] for a in index]

    def _moment(self, weights: np.ndarray, blocks: list[Columns]) -> np.ndarray:
        """The weighted sum over rows of the outer product of a row of each of ``blocks``."""
        match [block for block in blocks if not isinstance(block, Constant)]:
            case []:
                return total(weights, self.n)
            case [only]:
                return only.sum(weights)
            case [first, second]:
                return _cross(weights, first, second)
            case [first, *rest]:
                if weights.shape[-1] == 1 and len(weights) > 1:  # one sum serves the whole batch
                    return np.multiply.outer(weights, self._moment(np.ones((1, 1)), blocks))
                columns = np.moveaxis(first.matrix, -1, 0)
        return np.stack([self._moment(weights * column, rest) for column in columns], axis=1)


def _cross(weights: np.ndarray, first: Columns, second: Columns) -> np.ndarray:
    """The weighted sum of the products of two blocks' rows, (batch, p, q)."""
    if first is second:
        return first.gram(weights)
    if isinstance(second, Constant):
        return first.sum(weights)[..., None]
    if isinstance(first, Constant):
        return second.sum(weights)[..., None, :]
    return (np.atleast_2d(weights)[..., None] * first.matrix).mT @ second.matrix
