"""A few points that stand for a whole sample, when the loss is quadratic in the data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine.loss import Loss, total
from srlib.models.model import Values


class Condensed(NamedTuple):
    """For each term of ``loss``: its columns (batch, points), and the rows that each point holds.

    A quadratic sees d columns only through their mean and covariance, which 2d points match.
    """

    loss: Loss
    parts: list[tuple[list[np.ndarray], float]]

    @classmethod
    def of(cls, loss: Loss, x: np.ndarray) -> Condensed:
        """Condense each sample of ``x``."""
        parts = []
        for term in loss.terms:
            rows = x[..., np.array(term.blocks)] if term.blocks else x
            rows = rows.reshape(len(x), -1, d := len(term.model.x))
            mean = rows.mean(axis=1, keepdims=True)
            root = np.linalg.qr(rows - mean, mode="r")
            arms = np.concatenate([root, np.negative(root)], axis=1)
            points = mean + arms * np.sqrt(arms.shape[1] / 2 / rows.shape[1])
            parts.append(([points[..., j] for j in range(d)], rows.shape[1] / arms.shape[1]))
        return cls(loss, parts)

    def take(self, batch: slice | np.ndarray) -> Condensed:
        """Some samples of the batch."""
        parts = [([c if len(c) == 1 else c[batch] for c in at], count) for at, count in self.parts]
        return Condensed(self.loss, parts)

    def sums(
        self, values: Values, names: tuple[str, ...] = (), order: int = 0
    ) -> tuple[Derivatives, np.ndarray]:
        """The total score with its derivatives in ``names``; and the sum of its points' magnitudes.

        Each broadcasts to (batch,). Only a search needs the last, so at ``order`` 0 it is zero.
        """
        result: Derivatives = {}
        size = np.zeros(())
        for j, (at, count) in enumerate(self.parts):
            derivatives = self.loss.evaluators[j](self.loss.terms[j].loss, at, values, names, order)
            points = at[0].shape[-1]
            for index, part in derivatives.items():
                result[index] = result.get(index, 0) + count * total(part, points)
            if order:
                size = size + count * total(np.abs(derivatives[()]), points)
        return result, size
