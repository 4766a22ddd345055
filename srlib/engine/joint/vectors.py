"""What the objectives of `Multivariate` models share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine import linalg
from srlib.engine.assembled import BUDGET, Assembled
from srlib.engine.objective import Objective
from srlib.errors import InferenceError
from srlib.models.multivariate import Multivariate


@dataclass(frozen=True)
class Vectors(Assembled):
    """Independent rows (batch, n, d), in the user's own parameters."""

    family: Multivariate

    @property
    def model(self) -> Multivariate:
        """See `Layout.model`."""
        return self.family

    @property
    def is_binary(self) -> bool:
        """See `Objective.is_binary`; no column is the response."""
        return False

    @cached_property
    def positive(self) -> np.ndarray:
        """See `Layout.positive`."""
        return self.family.positive[self.free]

    def to_named(self, theta: np.ndarray) -> np.ndarray:
        """See `Layout.to_named`. With thousands of parameters, even the identity is costly."""
        return theta.copy()

    def from_named(self, theta: np.ndarray) -> np.ndarray:
        """See `Layout.from_named`."""
        return np.array(theta)

    def named_variance(self, V: np.ndarray) -> np.ndarray:
        """See `Layout.named_variance`."""
        return V

    def arrays(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """The model's declared parameters, with the batch on their first axis."""
        return self.family.arrays(self.complete(theta))

    def admits(self, theta: np.ndarray) -> np.ndarray:
        """See `Layout.admits`."""
        inside, arrays = np.full(len(theta), True), self.arrays(theta)
        for name in self.family.matrices(diagonal="positive"):
            inside &= (np.einsum("bjj->bj", arrays[name]) > 0).all(axis=1)
        for name in self.family.matrices(definite=True):
            inside &= np.isfinite(linalg.solve_positive(arrays[name], arrays[name][..., :1]))[
                :, 0, 0
            ]
        return inside

    def simulate(self, theta: np.ndarray, rng: np.random.Generator, repeats: int = 1) -> Objective:
        """See `Objective.simulate`."""
        if not (sample := self.family.sample):
            raise InferenceError(f"To simulate from {self.family.name}, declare it with sample=.")
        at = {name: value[:, None, None] for name, value in self.arrays(theta).items()}
        return self.with_samples(
            np.asarray(sample(rng, (len(theta), repeats, self.n), **at), float)
        )

    @cached_property
    def columns(self) -> np.ndarray:
        """The data (batch, d, n), with each column contiguous."""
        return np.ascontiguousarray(self.x.mT)

    @property
    def slopes_per_row(self) -> int:
        """About how many parameters one local variable depends on."""
        raise NotImplementedError

    @property
    def breadth(self) -> int:
        """See `Assembled.breadth`."""
        return min(self.n, self._height) * self.slopes_per_row

    @property
    def _height(self) -> int:
        return max(BUDGET // self.slopes_per_row, 512)

    def row_strips(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, with their `columns`."""
        for top in range(0, self.n, self._height):
            rows = slice(top, top + self._height)
            yield rows, self.columns[..., rows]

    def weighted_in(self, rows: slice, loss: Derivatives) -> Derivatives:
        """Multiply the losses of some ``rows`` by their weights."""
        if self.weights is None:
            return loss
        part: Any = replace(self, weights=self.weights[:, rows])
        return {index: part.weighted(values) for index, values in loss.items()}
