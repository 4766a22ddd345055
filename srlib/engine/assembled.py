"""A total score that is assembled from pieces, each of which sees only some of the parameters.

A piece is a loss of a few *local* variables, such as the log odds of one column given the rest.
The chain rule from those to the free parameters is written here, once for every such model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine.loss import total
from srlib.engine.objective import Objective, Totals
from srlib.models.model import Values
from srlib.scores.base import unscaled
from srlib.scores.terms import GAMMA

BUDGET = 2**16  # values in each temporary array


@dataclass
class Local:
    """A local variable's ``slopes`` (batch or 1, m, terms or 1) in the parameters at ``positions``.

    Unless it is linear, ``bend(weights)`` sums its second derivatives over the terms.
    """

    positions: np.ndarray
    slopes: np.ndarray
    bend: Callable[[np.ndarray], np.ndarray] | None = None

    def summed(self, weights: np.ndarray, terms: int) -> np.ndarray:
        """The weighted sum (batch, m) of the slopes over so many ``terms``."""
        weights, slopes = np.atleast_2d(weights), self.slopes
        if slopes.shape[2] == 1:
            return total(weights, terms)[:, None] * slopes[..., 0]
        if weights.shape[1] == 1:
            return weights * total(slopes, terms)
        return weights @ slopes[0].T if len(slopes) == 1 else (slopes @ weights[..., None])[..., 0]


class Piece(NamedTuple):
    """The ``loss`` of so many ``terms``, with its derivatives (batch, terms) in some `Local`.

    Each term belongs to one of the ``rows``, unless a sparse matrix gives their ``shares`` of it.
    """

    loss: Derivatives
    variables: list[Local]
    terms: int
    rows: slice | np.ndarray
    shares: Any = None

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Share out ``values`` (..., terms) among the rows."""
        values = np.broadcast_to(values, (*np.shape(values)[:-1], self.terms))
        if self.shares is None:
            return values
        return (values.reshape(-1, self.terms) @ self.shares).reshape(*values.shape[:-1], -1)

    def add_products(self, matrix: np.ndarray, weights: Derivatives) -> None:
        """Add to ``matrix`` the sums of products of slopes, with ``weights[a, b]`` for a ≤ b."""
        for b, second in enumerate(self.variables):
            for a, first in enumerate(self.variables[: b + 1]):
                if not np.any(weight := np.atleast_2d(weights[a, b])):
                    continue
                if second.slopes.shape[2] == 1:
                    block = first.summed(weight, self.terms)[..., None] * second.slopes.mT
                else:
                    weighted = first.slopes * weight[:, None]
                    block = np.broadcast_to(weighted, (*weighted.shape[:2], self.terms))
                    block = block @ second.slopes.mT
                matrix[:, first.positions[:, None], second.positions] += block
                if a != b:
                    matrix[:, second.positions[:, None], first.positions] += block.mT


class Traits(NamedTuple):
    """What the engine asks of a `Loss`, for a score that is not compiled row by row."""

    bounded: bool
    quadratic: bool = False
    convex: bool = False
    cornered: bool = False
    may_vanish: bool = False
    integrates: bool = False
    terms: tuple = ()

    @property
    def discounts(self) -> bool:
        """Whether some rows can count for less than others."""
        return self.bounded

    def log_weights(self, x: np.ndarray, values: Values, fall: np.ndarray) -> np.ndarray:
        """See `Loss.log_weights`."""
        return (1 - values[GAMMA.name]) * fall


@dataclass(frozen=True)
class Assembled(Objective):
    """An objective whose subclass lists its `pieces`.

    Those are written in the *complete* parameters: the free ones, with the fixed in their places.
    """

    def pieces(self, complete: np.ndarray, order: int) -> Iterator[Piece]:
        """The pieces at ``complete`` (batch, all), with derivatives up to ``order``."""
        raise NotImplementedError

    def guess(self, *, robust: bool) -> np.ndarray:
        """Where the search starts, (batch, k)."""
        raise NotImplementedError

    def expected(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """K and J of the total score, from the model as far as it can give them."""
        raise NotImplementedError

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The default prior's log density (batch,)."""
        return np.zeros(len(theta))

    def row_weights(self, theta: np.ndarray) -> np.ndarray:
        """How much each row counts (batch, n), before any is deleted."""
        return np.ones((len(theta), self.n))

    @property
    def breadth(self) -> int:
        """About how many values one sample's largest piece holds."""
        raise NotImplementedError

    @property
    def prior_in_words(self) -> str:
        """What `log_prior` is."""
        return "flat"

    @property
    def without_expansions(self) -> str | None:
        """See `Objective.without_expansions`."""
        return self.family.name.replace("Model", "a model that is given by its log density alone")

    @cached_property
    def _shared(self) -> list[str]:
        return [name for name in self.family.params if name not in self.predictors]

    @cached_property
    def free(self) -> np.ndarray:
        """Where the free parameters stand among the complete ones."""
        return np.flatnonzero([True] * self.q + [name not in self.fixed for name in self._shared])

    @property
    def width(self) -> int:
        """The number of complete parameters."""
        return self.q + len(self._shared)

    def complete(self, theta: np.ndarray) -> np.ndarray:
        """Put the fixed parameters in their places."""
        if not self.fixed:
            return theta
        held = [0.0] * self.q + [self.fixed.get(name, 0.0) for name in self._shared]
        complete = np.tile(held, (len(theta), 1))
        complete[:, self.free] = theta
        return complete

    def free_block(self, matrix: np.ndarray) -> np.ndarray:
        """The part of a matrix (batch, all, all) that concerns the free parameters."""
        return matrix[:, self.free[:, None], self.free] if self.fixed else matrix

    def each_piece(self, theta: np.ndarray, order: int) -> Iterator[tuple[slice, Piece]]:
        """The `pieces` of a few samples at a time, times any multiplier of the score."""
        complete, factor = self.complete(theta), unscaled(self.score)[0]
        size = max(BUDGET * (1 if order > 1 else 8) // self.breadth, 1)
        for left in range(0, len(theta), size):
            batch = slice(left, left + size)
            part = self if size >= len(theta) else self.take(batch)
            assert isinstance(part, Assembled)
            for piece in part.pieces(complete[batch], order):
                if factor != 1:
                    piece = piece._replace(loss={i: factor * d for i, d in piece.loss.items()})
                yield batch, piece

    @np.errstate(all="ignore")
    def total(self, theta: np.ndarray) -> np.ndarray:
        """See `Objective.total`."""
        return self.sums(theta, 0).value

    def totals(self, theta: np.ndarray) -> Totals:
        """See `Objective.totals`."""
        return self.sums(theta, 2)

    @np.errstate(all="ignore")
    def sums(self, theta: np.ndarray, order: int) -> Totals:
        """The total score, with its derivatives up to ``order``."""
        size, k = len(theta), self.width
        (value, magnitude), gradient = np.zeros((2, size)), np.zeros((size, k))
        hessian = np.zeros((size, k, k) if order > 1 else ())
        for batch, piece in self.each_piece(theta, order):
            value[batch] += total(piece.loss[()], piece.terms)
            magnitude[batch] += total(np.abs(piece.loss[()]), piece.terms) if order > 1 else 0
            for a, local in enumerate(piece.variables if order else ()):
                gradient[batch, local.positions] += local.summed(piece.loss[a,], piece.terms)
                if order > 1 and local.bend:
                    bend = local.bend(piece.loss[a,] * np.ones((len(value[batch]), piece.terms)))
                    hessian[batch, local.positions[:, None], local.positions] += bend
            if order > 1:
                piece.add_products(hessian[batch], piece.loss)
        hessian = self.free_block(hessian) if order > 1 else hessian
        return Totals(value, magnitude, gradient[:, self.free], hessian)

    @np.errstate(all="ignore")
    def row_losses(self, theta: np.ndarray) -> np.ndarray:
        """See `Objective.row_losses`."""
        losses = np.zeros((len(theta), self.n))
        for batch, piece in self.each_piece(theta, 0):
            losses[batch, piece.rows] += piece.by_row(np.atleast_2d(piece.loss[()]))
        return losses

    @np.errstate(all="ignore")
    def row_gradients(self, theta: np.ndarray) -> np.ndarray:
        """See `Objective.row_gradients`."""
        sums = np.zeros((len(theta), self.width, self.n))
        for batch, piece in self.each_piece(theta, 1):
            for a, local in enumerate(piece.variables):
                if np.any(weights := np.atleast_2d(piece.loss[a,])):
                    at = local.positions if piece.shares is None else local.positions[:, None]
                    sums[batch, at, piece.rows] += piece.by_row(weights[:, None] * local.slopes)
        return (sums[:, self.free] if self.fixed else sums).mT
