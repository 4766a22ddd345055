"""Parameters that are vectors or matrices, with an entry for each column or pair of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from srlib.models.domains import POSITIVE, RADIANS, REAL, Domain


@dataclass(frozen=True)
class Array:
    """A kind of array with ``ndim`` axes, whose entries lie in ``domain``.

    The ``diagonal`` of a matrix is "free", "positive" or "zero"; or "traceless", when its last
    entry is minus the sum of the others.
    """

    ndim: int
    domain: Domain = REAL
    symmetric: bool = False
    diagonal: str = "free"
    definite: bool = False

    def free(self, d: int) -> tuple[np.ndarray, ...]:
        """The indices of the entries that are parameters, for ``d`` columns."""
        if not self.symmetric:
            return tuple(np.indices((d,) * self.ndim).reshape(self.ndim, -1))
        rows, columns = np.triu_indices(d, self.diagonal == "zero")
        count = len(rows) - (self.diagonal == "traceless")
        return rows[:count], columns[:count]

    def names(self, name: str, labels: Sequence[Any]) -> list[str]:
        """What those entries are called, as in ``cov[a,b]``."""
        entries = zip(*self.free(len(labels)), strict=True)
        return [f"{name}[{','.join(str(labels[j]) for j in entry)}]" for entry in entries]

    def filled(self, entries: np.ndarray, d: int) -> np.ndarray:
        """Lay out the free ``entries`` (..., count) as whole arrays."""
        array, free = (
            np.zeros((*entries.shape[:-1], *(d,) * self.ndim), entries.dtype),
            self.free(d),
        )
        array[(..., *free)] = entries
        if self.symmetric:
            array[(..., *free[::-1])] = entries
        if self.diagonal == "traceless":
            array[..., -1, -1] = -np.trace(array, axis1=-2, axis2=-1)
        return array


ARRAYS = {
    "vector": Array(1),
    "positive vector": Array(1, POSITIVE),
    "angle vector": Array(1, RADIANS),
    "matrix": Array(2),
    "symmetric": Array(2, symmetric=True),
    "positive diagonal": Array(2, symmetric=True, diagonal="positive"),
    "positive definite": Array(2, symmetric=True, diagonal="positive", definite=True),
    "zero diagonal": Array(2, symmetric=True, diagonal="zero"),
    "zero trace": Array(2, symmetric=True, diagonal="traceless"),
}
