"""The objective of a vector that is known by its log density alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np

from srlib.engine import linalg
from srlib.engine.assembled import Piece, Traits
from srlib.engine.joint.factors import Factor, factors_of
from srlib.engine.joint.vectors import Vectors
from srlib.engine.loss import Loss
from srlib.engine.objective import Totals
from srlib.engine.solver import Status, minimise
from srlib.errors import fixed_stream
from srlib.models.arrays import Array
from srlib.models.domains import Domain
from srlib.scores.base import unscaled
from srlib.scores.terms import GAMMA

_TRIED, _FOLLOWED = 200, 6  # guesses of a nonlinear family's parameters
_TRIAL_ROWS = 500


@dataclass(frozen=True)
class Graphical(Vectors):
    """The sum over rows of the `Factor` of each column."""

    @cached_property
    def factors(self) -> list[Factor]:
        """The score, split by column."""
        score = unscaled(self.score)[1]
        return factors_of(self.family, score if score.gamma == 1 else score.with_gamma(2.0))

    @cached_property
    def loss(self) -> Traits:  # type: ignore[override]
        """See `Traits`."""
        bounded = any(isinstance(each.loss, Loss) and each.loss.bounded for each in self.factors)
        return Traits(bounded, all(each.quadratic for each in self.factors))

    @cached_property
    def slopes_per_row(self) -> int:
        """See `Vectors.slopes_per_row`."""
        return max(sum(len(each.positions) for each in factor.sums) for factor in self.factors)

    def pieces(self, complete: np.ndarray, order: int) -> Iterator[Piece]:
        """See `Assembled.pieces`."""
        for rows, columns in self.row_strips():
            for factor in self.factors:
                found = [each.at(columns, complete, order) for each in factor.sums]
                loss = factor.derivatives(columns, [value for value, _ in found], self.gamma, order)
                variables = [local for _, local in found]
                yield Piece(self.weighted_in(rows, loss), variables, columns.shape[2], rows)

    @cached_property
    def _at_zero(self) -> Totals:
        return super().sums(np.zeros((self.size, len(self.names))), 2)

    @np.errstate(all="ignore")
    def sums(self, theta: np.ndarray, order: int) -> Totals:
        """See `Assembled.sums`. One pass over the data gives a quadratic score everywhere."""
        if not self.loss.quadratic:
            return super().sums(theta, order)
        value, size, gradient, K = self._at_zero
        rise = theta @ K[0] if len(K) == 1 else (K @ theta[..., None])[..., 0]
        hessian = np.repeat(K, len(theta) // len(K), axis=0) if order > 1 else K
        terms = theta * (gradient + rise / 2)
        return Totals(value + terms.sum(1), size + np.abs(terms).sum(1), gradient + rise, hessian)

    @np.errstate(all="ignore")
    def expected(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' own K; and their J, as if the columns' factors were independent."""
        J = np.zeros((len(theta), self.width, self.width))
        for batch, piece in self.each_piece(theta, 1):
            pairs = combinations_with_replacement(range(len(piece.variables)), 2)
            piece.add_products(
                J[batch], {(a, b): piece.loss[a,] * piece.loss[b,] for a, b in pairs}
            )
        return self.totals(theta).hessian, self.free_block(J)

    @np.errstate(all="ignore")
    def curvatures_times(self, theta: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Under a quadratic score, the sum of each row's Hessian times its own of ``vectors``."""
        complete, sums = (
            np.zeros((len(theta), self.width, self.n)),
            np.zeros((len(theta), self.width)),
        )
        complete[:, self.free] = vectors.mT
        for batch, piece in self.each_piece(theta, 2):
            for (a, first), (b, second) in product(enumerate(piece.variables), repeat=2):
                if np.any(bend := piece.loss[min(a, b), max(a, b)]):
                    moves = (second.slopes * complete[batch, second.positions, piece.rows]).sum(1)
                    sums[batch, first.positions] += first.summed(bend * moves, piece.terms)
        return sums[:, self.free]

    def runs_on(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """See `Objective.runs_on`: whether the step still moves a discrete column's log odds."""
        moving = (np.abs(step) > 1e-4 * np.abs(theta).max(axis=1, keepdims=True)).any(axis=1)
        moves, supports = np.zeros(len(theta)), self.family.supports
        for factor in self.factors if moving.any() else ():
            if any(supports[j].discrete for j in factor.columns):
                ends = (self.complete(each) for each in (theta, theta + step))
                here, there = (factor.sums[0].at(self.columns, end, 0)[0] for end in ends)
                moves = np.maximum(moves, np.abs(there - here).max(axis=1))
        return moves > 0.1

    def row_weights(self, theta: np.ndarray) -> np.ndarray:
        """The mean over the columns of the weight of each, given the rest."""
        if not self.loss.bounded:
            return super().row_weights(theta)
        weights = np.zeros((len(theta), self.n))
        for rows, columns in self.row_strips():
            for loss, (j,), (odds,) in self.factors:
                at = {"odds": odds.at(columns, self.complete(theta), 0)[0]}
                weights[:, rows] += loss.weights(
                    columns[:, j], at | {GAMMA.name: self.gamma[:, None]}
                )
        return weights / len(self.factors)

    @np.errstate(all="ignore")
    def guess(self, *, robust: bool) -> np.ndarray:
        """Solve a quadratic score. Start a robust one from the log score, and search the rest."""
        given = self.family.start
        plain = (
            self.family.entries(given(self.x))[:, self.free] if given else self._guesses(1)[:, 0]
        )
        if self.loss.quadratic:
            _, _, gradient, K = self._at_zero
            solved = -linalg.solve_positive(K, gradient[..., None])[..., 0]
            return np.where(np.isfinite(self.chart.to_line(solved)), solved, plain)
        if self.loss.bounded and self.score.gamma != 1 and self.score.with_gamma(1.0) != self.score:
            found = minimise(self.scored_by(self.score.with_gamma(1.0)), plain)
            return np.where(found.found[:, None], found.theta, plain)
        if given or all(each.linear for factor in self.factors for each in factor.sums):
            return plain
        return self._best_minimum(self._guesses(_TRIED))

    def _best_minimum(self, guesses: np.ndarray) -> np.ndarray:
        """Follow the first and the best few of ``guesses`` (batch, count, k), on a few rows."""
        size, count, k = guesses.shape
        order = np.lexsort(self.x[0].T)
        few = self.rows(order[:: max(self.n // max(_TRIAL_ROWS, 5 * k), 1)])
        totals = few.take(np.repeat(np.arange(size), count)).total(guesses.reshape(-1, k))
        totals = np.nan_to_num(totals.reshape(size, count), nan=np.inf)
        totals[:, :2] = -np.inf
        starts = np.take_along_axis(guesses, totals.argsort(axis=1)[:, :_FOLLOWED, None], axis=1)
        found = minimise(few.take(np.repeat(np.arange(size), _FOLLOWED)), starts.reshape(-1, k))
        regular = found.status == Status.REGULAR
        best = np.where(regular, found.total, np.inf).reshape(size, -1).argmin(axis=1)
        best += _FOLLOWED * np.arange(size)
        return np.where(regular[best, None], found.theta[best], starts[:, 0])

    def _guesses(self, count: int) -> np.ndarray:
        """Values (batch, count, k) that are plain, then those that the columns suggest."""
        d, rng, arrays = self.x.shape[2], fixed_stream(), {}
        centre, spread = np.median(self.x, axis=1), self.x.std(axis=1)
        for j, support in enumerate(self.family.supports):
            centre[:, j] = (
                support.mean_direction(self.x[..., j], 1) if support.period else centre[:, j]
            )
        for name, kind in self.family.kinds.items():
            domain = kind.domain if isinstance(kind, Array) else kind
            options = np.stack(np.broadcast_arrays(*_options(domain, centre, spread)), axis=1)
            chosen = options[:, np.r_[0, 1, rng.integers(options.shape[1], size=count)][:count]]
            if not isinstance(kind, Array):
                arrays[name] = chosen[:, np.arange(count), rng.integers(d, size=count)]
            elif kind.ndim == 1:
                arrays[name] = chosen
            else:
                diagonal = (spread[:, None] ** rng.choice([0, -2, 2], (count, 1))).clip(1e-150)
                diagonal[:, 0] = 1
                arrays[name] = diagonal[..., None] * np.eye(d) * (kind.diagonal == "positive")
        return self.family.entries(arrays)[..., self.free]


def _options(domain: Domain, centre: np.ndarray, spread: np.ndarray) -> list[np.ndarray]:
    """Plausible values (batch, d) of a parameter that may belong to any one column."""
    zero = np.zeros_like(centre)
    if domain.period:
        return [centre, centre, *(centre + domain.period * j / 8 for j in range(1, 8))]
    if domain.edges == 2:
        return [domain.from_line(zero + point) for point in (0, 0, -2, -1, 1, 2)]
    if domain.edges:
        return [domain.from_line(power * np.log(spread)) for power in (0, 1, -1, 2, -2)]
    return [zero, centre, zero + 1, zero - 1, 0.1 / spread**2, -0.1 / spread**2]
