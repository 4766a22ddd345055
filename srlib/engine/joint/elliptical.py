"""The objective of the multivariate normal.

Any score of the density's height sees a row only through its squared distance Q and the log
determinant L. SymPy derives that loss once, and matrix algebra does the rest in any dimension.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import sympy as sp
from scipy.special import roots_genlaguerre

from srlib.derivatives import Derivatives, compile_derivatives
from srlib.engine import linalg
from srlib.engine.assembled import Local, Piece, Traits
from srlib.engine.joint.scatter import mean_and_scatter, robust_scatter, squared_distances
from srlib.engine.joint.vectors import Vectors
from srlib.errors import InferenceError
from srlib.models.model import Model
from srlib.scores.base import Score, Wrapper, unscaled
from srlib.scores.terms import GAMMA, Term

_START_ROWS = 1500


@cache
def _radial(d: int, score: Score) -> Term:
    """The loss of a row whose one value x is Q."""
    radial = Model(
        lambda x, L: -(x[0] + L + d * sp.log(2 * sp.pi)) / 2,
        params={"L": "real"},
        power_integral=lambda g, L: (
            sp.exp((1 - g) * (L + d * sp.log(2 * sp.pi)) / 2) / g ** (d / 2)
        ),
        dim=1,
        start=dict,
        sample=np.zeros,
        name="MultivariateNormal",
    )
    if isinstance(score, Wrapper) or not (term := score.term(radial)).loss.has(radial.symbols["L"]):
        raise InferenceError(
            f"MultivariateNormal takes a score of its density's height, such as Tsallis() or "
            f"LogScore(), and not {score}. For the Hyvarinen score, use GaussianGraph()."
        )
    return term


@cache
def _triangle(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and the column of each entry of the covariance, and how often it occurs."""
    a, b = np.triu_indices(d)
    return a, b, 2.0 - (a == b)


def _traces(P: np.ndarray, M: np.ndarray) -> np.ndarray:
    """tr(E P F M), where E and F are the covariance's derivatives in two of its entries."""
    a, b, count = _triangle(P.shape[1])
    half = P[:, b][..., a] * M[:, a][..., b] + P[:, a][..., a] * M[:, b][..., b]
    half += P[:, a][..., b] * M[:, b][..., a] + P[:, b][..., b] * M[:, a][..., a]
    return half * np.outer(count, count) / 4


class _Distance(Local):
    """Q as a local variable; ``z`` is the precision ``P`` times each row's gap from the mean.

    A gradient needs only sums of products of z, so each row's slopes wait until they are asked for.
    """

    def __init__(self, P: np.ndarray, z: np.ndarray) -> None:
        self.P, self.z, self.bend = P, z, self._bend
        self.positions = np.arange(P.shape[1] * (P.shape[1] + 3) // 2)

    @cached_property
    def slopes(self) -> np.ndarray:  # type: ignore[override]
        (size, d, n), z, top = self.z.shape, self.z, self.z.shape[1]
        slopes = np.empty((size, len(self.positions), n))
        slopes[:, :d] = doubled = -2 * z
        for a in range(d):
            np.multiply(doubled[:, a:], z[:, a, None], out=slopes[:, top : top + d - a])
            slopes[:, top] /= 2
            top += d - a
        return slopes

    def summed(self, weights: np.ndarray, terms: int) -> np.ndarray:
        (a, b, count), weighted = (
            _triangle(self.P.shape[1]),
            self.z * np.atleast_2d(weights)[:, None],
        )
        return -np.hstack([2 * weighted.sum(axis=2), count * (weighted @ self.z.mT)[:, a, b]])

    def _bend(self, weights: np.ndarray) -> np.ndarray:
        P, (a, b, count), weighted = self.P, _triangle(self.P.shape[1]), self.z * weights[:, None]
        s = weighted.sum(axis=2)[:, None]
        mixed = count * (P[..., a] * s[..., b] + P[..., b] * s[..., a])
        means = 2 * weights.sum(axis=1)[:, None, None] * P
        return np.block([[means, mixed], [mixed.mT, 2 * _traces(P, weighted @ self.z.mT)]])


@dataclass(frozen=True)
class Elliptical(Vectors):
    """Its complete parameters are the mean, and then the upper triangle of the covariance."""

    @cached_property
    def _term(self) -> Term:
        score = unscaled(self.score)[1]
        return _radial(self.x.shape[2], score if score.gamma == 1 else score.with_gamma(2.0))

    @cached_property
    def loss(self) -> Traits:  # type: ignore[override]
        """See `Traits`."""
        return Traits(self._term.floor is not None)

    @property
    def slopes_per_row(self) -> int:
        """See `Vectors.slopes_per_row`."""
        return self.width

    def _losses(self, Q: np.ndarray, L: np.ndarray, order: int) -> Derivatives:
        local = (*self._term.model.x, self._term.model.symbols["L"])
        kernel = compile_derivatives(self._term.loss, (*local, GAMMA), local[:1], local, order)
        return kernel(Q, L[:, None], self.gamma[:, None])

    def pieces(self, complete: np.ndarray, order: int) -> Iterator[Piece]:
        """See `Assembled.pieces`."""
        mean, cov = self.family.arrays(complete).values()
        P, L, (a, b, count) = (
            linalg.inverse(cov),
            linalg.log_determinant(cov),
            _triangle(self.x.shape[2]),
        )
        volume = Local(
            self.family.places["cov"],
            (count * P[:, a, b])[..., None],
            lambda weights: -weights.sum(axis=1)[:, None, None] * _traces(P, P),
        )
        for rows, columns in self.row_strips():
            gaps = columns - mean[..., None]
            z = P @ gaps
            loss = self.weighted_in(rows, self._losses(np.einsum("bjn,bjn->bn", gaps, z), L, order))
            yield Piece(loss, [_Distance(P, z), volume] if order else [], z.shape[2], rows)

    @np.errstate(all="ignore")
    def expected(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """J = E g gᵀ, and K = E g sᵀ for the log score's gradient s, by quadrature over Q."""
        cov, d, (a, b, count) = (
            self.arrays(theta)["cov"],
            self.x.shape[2],
            _triangle(self.x.shape[2]),
        )
        P, (half, chances) = linalg.inverse(cov), roots_genlaguerre(80, d / 2 - 1)
        Q, chances = 2 * half, chances / chances.sum()
        loss = self._losses(Q[None], linalg.log_determinant(cov), 1)
        own = [unscaled(self.score)[0] * loss[j,] + np.zeros((len(theta), len(Q))) for j in (0, 1)]
        volume, traces = count * P[:, a, b], _traces(P, P)

        def products(by_Q: np.ndarray | float, by_L: np.ndarray | float, power: int) -> np.ndarray:
            def mean(values: np.ndarray) -> np.ndarray:
                return (values @ chances)[:, None, None]

            radial, fourth = mean(own[0] * by_Q * Q / d), mean(own[0] * by_Q * Q**2 / (d * (d + 2)))
            common = fourth + mean(own[1] * by_L - (own[0] * by_L + own[1] * by_Q) * Q / d)
            matrix = np.zeros((len(theta), self.width, self.width))
            matrix[:, :d, :d] = 4 * radial * P
            matrix[:, d:, d:] = 2 * fourth * traces + common * volume[..., None] * volume[:, None]
            rows = self.weighted(np.ones((1, self.n)), power).sum(axis=1)
            return self.free_block(matrix) * rows[:, None, None]

        return products(0.5, 0.5, 1), products(own[0], own[1], 2)

    @np.errstate(all="ignore")
    def falls(self, theta: np.ndarray) -> np.ndarray:
        """Half of each row's squared distance."""
        squares = squared_distances(self.x, *self.arrays(theta).values())
        return np.where(np.isfinite(squares), squares / 2, np.inf)

    def row_weights(self, theta: np.ndarray) -> np.ndarray:
        """Against a row at the likeliest Q, since in many dimensions none lies near the mean."""
        excess = np.maximum(self.falls(theta) - (self.x.shape[2] - 2) / 2, 0)
        return np.exp((1 - np.nan_to_num(self.gamma[:, None], nan=1.0)) * np.minimum(excess, 1e300))

    def guess(self, *, robust: bool) -> np.ndarray:
        """See `Assembled.guess`."""
        if robust:
            every = max(self.n // max(_START_ROWS, 50 * self.x.shape[2]), 1)
            mean, cov = robust_scatter(self.x[:, np.lexsort(self.x[0].T)[::every]])
        else:
            mean, cov = mean_and_scatter(self.x, np.ones((1, self.n)))
        theta = self.family.entries({"mean": mean, "cov": cov})[:, self.free]
        if self.fixed:  # held entries may not go with the others' covariances
            apart = self.family.entries({"mean": mean, "cov": cov * np.eye(cov.shape[1])})
            theta = np.where(self.admits(theta)[:, None], theta, apart[:, self.free])
        return theta

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Geisser and Cornfield's (1963): each mean and variance gets its classical limits."""
        return -self.x.shape[2] * linalg.log_determinant(self.arrays(theta)["cov"])

    @property
    def prior_in_words(self) -> str:
        """See `Assembled.prior_in_words`."""
        return f"flat in the mean, and proportional to det(cov)^-{self.x.shape[2]} at θ*"
