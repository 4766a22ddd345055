"""The objective of dependent rows: a score of each tuple's residuals, summed over the tuples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, compile_derivatives
from srlib.engine import starts
from srlib.engine.assembled import Assembled, Local, Piece
from srlib.engine.joint import dependence
from srlib.engine.joint.tuples import Arrangement, Tuples
from srlib.engine.leverage import group_sums
from srlib.engine.loss import Loss, loss_of
from srlib.engine.objective import Objective
from srlib.engine.ordering import canonical_order, rounded
from srlib.errors import fixed_stream
from srlib.models.catalogue import Normal
from srlib.models.dependent import Dependent
from srlib.models.model import Model
from srlib.scores.base import Score, unscaled
from srlib.scores.composite import Pairwise
from srlib.scores.terms import GAMMA

UNITS = 2000  # independent replicates behind a simulated J, whose root is then good to 1.6%
_TERMS_PER_UNIT = 5000  # with more tuples than this in a unit, fewer units are simulated
_ONE = np.ones((1, 1, 1))
_R, _DISTANCE = sp.symbols("r h", real=True)


class _Formula(NamedTuple):
    """A tuple's ``loss`` and the ``fall`` of its log density, in its ``residuals``."""

    loss: sp.Expr
    fall: sp.Expr
    residuals: tuple[sp.Symbol, ...]


@cache
def _formula(
    model: Dependent, base: Score, width: int, conditional: bool, lag: int | None
) -> _Formula:
    sigma, e = model.symbols["sigma"], sp.symbols(f"e:{width}", real=True)
    shape = {name: model.symbols[name] for name in list(model.params)[2:]}
    r = model.correlation(_DISTANCE if lag is None else lag, **shape)
    if width == 2 and not conditional:
        square, volume = (e[0] ** 2 - 2 * _R * e[0] * e[1] + e[1] ** 2) / (1 - _R**2), 1 - _R**2
        gaps, scored = square / sigma**2, e
    else:  # one value of an AR(1) series, given none, one or both of its neighbours
        near = 1 + _R**2 * int(width == 3)
        volume, scored = (1 - _R**2) / near if width > 1 else sp.S.One, e[:1]
        gaps = (e[0] - _R * sum(e[1:]) / near) ** 2 / volume / sigma**2
    peak = -(len(scored) * sp.log(2 * sp.pi) + sp.log(volume)) / 2 - len(scored) * sp.log(sigma)
    # A stand-in for the tuple, whose parameters are whatever else its density holds.
    rest = {symbol.name: symbol for symbol in (peak - gaps).free_symbols - set(scored)}
    tuple_model = Model(
        lambda x, **_: (peak - gaps / 2).xreplace(dict(zip(scored, x, strict=True))),
        params={name: "positive" if name == "sigma" else "real" for name in sorted(rest)},
        power_integral=lambda g, **_: sp.exp((g - 1) * peak) / g ** sp.Rational(len(scored), 2),
        dim=len(scored),
        start=dict,
        sample=np.zeros,
        name=model.name,
    )
    loss = base.term(tuple_model).loss.xreplace(dict(zip(tuple_model.x, scored, strict=True)))
    if width == 1 and loss.has(GAMMA):
        # The square of a margin's density has a pair's units, so no unit changes their balance.
        loss = loss.xreplace({GAMMA: 2 * GAMMA - 1}) / 2
    return _Formula(loss.xreplace({_R: r}), gaps.xreplace({_R: r}) / 2, e)


@dataclass(frozen=True)
class Paired(Assembled):
    """A regression whose rows are scored in the tuples of an ``arrangement``.

    Its `model` and `loss` are those of one row alone, which residuals and predictions need.
    """

    family: Dependent
    arrangement: Arrangement = field(default=Arrangement(np.zeros(0), ()))

    @cached_property
    def base(self) -> Score:
        """The score of one tuple."""
        score = unscaled(self.score)[1]
        score = score.base if isinstance(score, Pairwise) else score
        return score if score.gamma == 1 else score.with_gamma(2.0)

    @cached_property
    def loss(self) -> Loss:
        """See `Objective.loss`."""
        return loss_of(self.family, self.base)

    @property
    def levels_off(self) -> bool:
        """See `Objective.levels_off`. Near pairs cannot tell one long range from another."""
        return self.loss.bounded or "range" in self.names

    @property
    def thinnable(self) -> bool:
        """See `Objective.thinnable`."""
        return False

    @property
    def joint_values(self) -> int | None:
        """See `Objective.joint_values`."""
        return 2

    @property
    def replicated(self) -> bool:
        """Whether the rows fall into independent groups, from which J can be measured."""
        return self.family.structure == "clusters"

    @property
    def breadth(self) -> int:
        """See `Assembled.breadth`."""
        return self.arrangement.tuples[0].rows.size * (self.p + 2) // 2

    @cached_property
    def margin(self) -> Objective:
        """The same rows, taken as independent."""
        parts = {part.name: getattr(self, part.name) for part in fields(Objective)}
        return replace(Objective(**parts), score=self.base)

    def rows(self, rows: slice | np.ndarray) -> Objective:
        """Some rows of the `margin`, since tuples do not survive a choice of rows."""
        return self.margin.rows(rows)

    def _evaluated(
        self, complete: np.ndarray, order: int, part: str
    ) -> Iterator[tuple[Tuples, Derivatives]]:
        """A ``part`` of each `_Formula`, with derivatives in the residuals and then the rest."""
        residuals, shared = self.x - self.predictor(complete), complete.T[self.p :, :, None]
        symbols = tuple(self.family.symbols.values())[1:]
        for each in self.arrangement.tuples:
            lag = each.distance if isinstance(each.distance, int) else None
            formula = _formula(self.family, self.base, len(each.rows), each.conditional, lag)
            local, columns = formula.residuals + symbols, (*formula.residuals, _DISTANCE)
            inputs = (*local, _DISTANCE, GAMMA)
            kernel = compile_derivatives(getattr(formula, part), inputs, columns, local, order)
            gaps = (residuals[:, rows] for rows in each.rows)
            yield each, kernel(*gaps, *shared, each.distance, self.gamma[:, None])

    def pieces(self, complete: np.ndarray, order: int) -> Iterator[Piece]:
        """See `Assembled.pieces`."""
        assert self.design
        shared = [Local(np.array([j]), _ONE) for j in range(self.p, self.width)]
        for each, loss in self._evaluated(complete, order, "loss"):
            weights = each.weights
            if self.weights is not None:
                weights = weights * self.weights[:, each.rows].prod(axis=1)
                loss = {index: np.where(weights > 0, d, 0.0) for index, d in loss.items()}
            if np.ndim(weights):
                loss = {index: weights * d for index, d in loss.items()}
            columns = (-self.design.matrix.T[None, :, rows] for rows in each.rows if order)
            variables = [Local(np.arange(self.p), slopes) for slopes in columns] + shared
            yield Piece(loss, variables, each.rows.shape[1], *each.shares)

    @np.errstate(all="ignore")
    def falls(self, theta: np.ndarray) -> np.ndarray:
        """The least fall among each row's tuples: a row is not at fault for a bad partner."""
        falls = np.full((len(theta), self.n), np.inf)
        samples = self.n * np.arange(len(theta))[:, None]
        for each, fall in self._evaluated(self.complete(theta), 0, "fall"):
            for rows in each.rows:
                np.fmin.at(falls.reshape(-1), (samples + rows).ravel(), fall[()].ravel())
        return falls

    def row_weights(self, theta: np.ndarray) -> np.ndarray:
        """The weight of each row's best tuple."""
        falls = self.falls(theta)
        return np.exp(self.loss.log_weights(self.x, self.values(theta), falls)) * np.ones(
            falls.shape
        )

    @np.errstate(all="ignore")
    def guess(self, *, robust: bool) -> np.ndarray:
        """Start as for independent normal errors, and add the correlation of their residuals."""
        fixed = {name: value for name, value in self.fixed.items() if name == "sigma"}
        normal, tuples = replace(self.margin, family=Normal(), fixed=fixed), self.arrangement.tuples
        at = normal.values(theta := starts.robust(normal) if robust else starts.likelihood(normal))
        pairs = np.hstack([each.rows[:2] for each in tuples if len(each.rows) > 1])
        z = (self.x - at["mu"]) / at["sigma"]
        guess = {"sigma": at["sigma"][:, 0]} | dependence.guessed(self.family, z, pairs, tuples)
        return np.column_stack([theta[:, : self.p], *(guess[name] for name in self.others)])

    def simulate(self, theta: np.ndarray, rng: np.random.Generator, repeats: int = 1) -> Objective:
        """See `Objective.simulate`."""
        values, places = self.values(theta), self.arrangement.places
        # Noise goes to the rows in an order that does not depend on the table's.
        order = self._by_cluster() if self.replicated else np.lexsort(np.atleast_2d(places.T))
        x, noise = np.empty((2, len(theta), repeats, self.n))
        noise[..., order] = rng.standard_normal(noise.shape)
        for j, z in enumerate(noise):
            at = {name: values[name][j % len(values[name])] for name in self.family.params}
            x[j] = at["mu"] + at["sigma"] * dependence.correlated(self.family, places, z, at)
        return self.with_samples(x)

    def _by_cluster(self) -> np.ndarray:
        """The rows by cluster, with the clusters in an order that their own values decide."""
        assert self.design
        groups, y, ranks = self.arrangement.places, self.x[0], canonical_order(self).argsort()
        sums = (np.bincount(groups, v) for v in (y**2, y, self.design.leverage, None))
        return np.lexsort([ranks, groups, *(rounded(each)[groups] for each in sums)])

    def expected(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Roughly, by `simulated`."""
        found = [
            self.sample(j).simulated(theta[j, None], UNITS // 4)[:2] for j in range(len(theta))
        ]
        K, J = zip(*found, strict=True)
        return np.array(K), np.array(J)

    def sample(self, j: int) -> Paired:
        """One sample of the batch."""
        one = self.take(slice(j, j + 1))
        assert isinstance(one, Paired)
        return one

    @np.errstate(all="ignore")
    def simulated(
        self, theta: np.ndarray, wanted: int = UNITS, units: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """One sample's K and J, from samples of the model at ``theta``; and the units behind J.

        Each sample is cut into independent ``units``, so a large one needs few repeats.
        """
        if not np.isfinite(theta).all():
            unknown = np.full((theta.size, theta.size), np.nan)
            return unknown, unknown, 1
        units = self.units(theta) if units is None else units
        count, terms = units.max() + 1, sum(each.rows.shape[1] for each in self.arrangement.tuples)
        repeats = max(min(-(-wanted // count), wanted * _TERMS_PER_UNIT // terms), 1)
        rng, J, size = fixed_stream(), 0.0, max(2**21 // (self.n * theta.size), 1)
        for done in range(0, repeats, size):
            samples = self.simulate(theta, rng, min(size, repeats - done))
            at = np.repeat(theta, len(samples.x), axis=0)
            sums = group_sums(samples.row_gradients(at), units).reshape(-1, theta.size)
            J = J + sums.T @ sums / repeats
            if not done:  # a sum of curvatures varies far less than a squared gradient
                few = slice(max(10 * wanted // self.n, 1))
                K = samples.take(few).totals(at[few]).hessian.mean(axis=0)
        return K, np.asarray(J), repeats * count

    def units(self, theta: np.ndarray) -> np.ndarray:
        """Number the rows by sets that are as good as independent at ``theta`` (1, k)."""
        return dependence.units(self.family, self.arrangement.places, self.values(theta))

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """See `Assembled.log_prior`."""
        chart = self.chart
        powers = np.array([(0, 1, 0.5)[domain.edges] for domain in chart.domains])
        return -np.log(chart.slope(chart.to_line(theta))) @ powers

    @property
    def prior_in_words(self) -> str:
        """See `Assembled.prior_in_words`."""
        return (
            "flat in the coefficients and in the logarithms of scales, and arcsine in a correlation"
        )
