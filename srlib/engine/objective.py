"""A total score as a function of the free parameters, for a batch of samples at once.

Parameters have shape (batch, k), as the `Layout` orders them. A regression is the chain rule on the
model's own few parameters.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from srlib.derivatives import Derivatives
from srlib.engine.condensed import Condensed
from srlib.engine.curve import Curve
from srlib.engine.design import Design
from srlib.engine.jacobian import Constant, Jacobian
from srlib.engine.layout import Layout
from srlib.engine.loss import Loss, loss_of, total
from srlib.errors import InferenceError
from srlib.models import quadrature
from srlib.models.model import Model, Values, linked
from srlib.scores.base import Score
from srlib.scores.terms import GAMMA

MAX_VARIABLES = 8  # each row needs arrays of this number to the fourth
_ONE = np.ones((1, 1))
CHUNK = 2**14  # values in each temporary array, so that a kernel's work stays in the cache


class Totals(NamedTuple):
    """The total score, the sum of its rows' magnitudes, and its gradient and Hessian."""

    value: np.ndarray
    size: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray


@dataclass(frozen=True)
class Objective(Layout):
    """A family, a score, and samples ``x`` of shape (batch, n) or (batch, n, dim).

    ``predictors`` give some of the family's parameters a value for each row; the first is its
    ``linear`` one. A batch of one sample, or one ``gamma``, serves any batch of parameters.
    ``known`` holds the model's given quantities, such as trials, each of shape (n,) or (1,). A
    ``fixed`` value is a number, one for each sample, or (batch, n). ``weights`` (batch, n) multiply
    the rows' losses.
    """

    family: Model
    score: Score
    x: np.ndarray
    predictors: dict[str, Design | Curve] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    gamma: np.ndarray = field(default_factory=lambda: np.full(1, np.nan))
    known: dict[str, np.ndarray] = field(default_factory=dict)
    weights: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Other processes compile for themselves."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def n(self) -> int:
        """The number of rows in each sample."""
        return self.x.shape[1]

    @property
    def size(self) -> int:
        """The number of samples in the batch, or of settings for one sample."""
        arrays = (self.x, self.gamma, self.weights, *self.fixed.values())
        return max(len(array) for array in arrays if isinstance(array, np.ndarray))

    @cached_property
    def count(self) -> np.ndarray:
        """The number of rows that count in each sample, (batch,) or (1,)."""
        return np.full(1, float(self.n)) if self.weights is None else self.weights.sum(axis=1)

    @property
    def is_binary(self) -> bool:
        """Whether every row is one trial."""
        return self.model.support.discrete and self.known.get("trials", np.zeros(1)).max() == 1

    @property
    def levels_off(self) -> bool:
        """Whether the total score has a plateau far from its minimum."""
        return self.loss.bounded

    @property
    def thinnable(self) -> bool:
        """Whether some of the rows can stand in for all."""
        return True

    @property
    def joint_values(self) -> int | None:
        """How many values are in each density that is scored, unless that is one."""
        return self.model.dim

    @property
    def model(self) -> Model:
        """See `Layout.model`. It has its constant, if the score needs that."""
        return self.loss.model

    @cached_property
    def loss(self) -> Loss:
        """The compiled loss of one row."""
        return loss_of(linked(self.family, self.driven), self.score)

    @property
    def tuned_score(self) -> Score:
        """The score with the first sample's gamma."""
        return self.score.with_gamma(float(self.gamma[0])) if self.score.efficiency else self.score

    def scored_by(self, score: Score, gamma: np.ndarray | None = None) -> Objective:
        """The same samples under another score."""
        gamma = np.full(1, score.gamma or np.nan) if gamma is None else gamma
        return replace(self, score=score, gamma=gamma)

    def driven_by(self, design: Design, which: int = 0) -> Objective:
        """The same samples, with another ``design`` as one of the predictors."""
        return replace(self, predictors=self.predictors | {self.driven[which]: design})

    def take(self, batch: slice | np.ndarray) -> Objective:
        """Some samples of the batch."""
        if self.size == 1:
            return self

        def part(array: Any) -> Any:
            return array if np.ndim(array) == 0 or len(array) == 1 else array[batch]

        fixed = {name: part(value) for name, value in self.fixed.items()}
        x, gamma, weights = part(self.x), part(self.gamma), part(self.weights)
        taken = replace(self, x=x, gamma=gamma, weights=weights, fixed=fixed)
        if "_condensed" in vars(self):  # the solver takes a part at every step
            vars(taken)["_condensed"] = self._condensed.take(batch)
        return taken

    def rows(self, rows: slice | np.ndarray) -> Objective:
        """Some rows of every sample."""
        known = {name: v[rows] if len(v) > 1 else v for name, v in self.known.items()}
        predictors = {name: each.rows(rows) for name, each in self.predictors.items()}
        weights = None if self.weights is None else self.weights[:, rows]
        fixed = {name: v[:, rows] if np.ndim(v) == 2 else v for name, v in self.fixed.items()}
        x = self.x[:, rows]
        return replace(self, x=x, predictors=predictors, fixed=fixed, known=known, weights=weights)

    @cached_property
    def reduced(self) -> Objective:
        """The rows that have less than full weight in any sample, and the first row."""
        assert self.weights is not None
        return self.rows(np.union1d(0, np.flatnonzero((self.weights < 1).any(axis=0))))

    def values(self, theta: np.ndarray, *, first: int = 0) -> Values:
        """The model's own parameters, (batch, n) if they have predictors or else (batch, 1).

        The predictors before the ``first`` are left out.
        """
        values, long_batch = self._shared_values(theta), len(self.x) == 1 and len(theta) > self.n
        for name, place in zip(self.driven[first:], self.slices[first:], strict=False):
            values[name] = self.predictors[name].predictor(theta[:, place], by_column=long_batch)
        return values

    def centred_values(self, theta: np.ndarray) -> Values:
        """Parameters with the same expectations as ``theta``: any location is moved to zero."""
        return quadrature.centred(self.model, self.values(theta, first=self.located))

    def predictor(self, theta: np.ndarray) -> np.ndarray:
        """The first predictor, (batch, n)."""
        assert self.main
        return self.main.predictor(theta[:, : self.p])

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """The responses less a `located` predictor, (batch, n); angles go the short way round."""
        return self.model.support.wrap(self.x - self.predictor(theta))

    def jacobian(self, theta: np.ndarray) -> Jacobian:
        """The derivative of each row's `variables` in the free parameters."""
        pairs = zip(self.predictors.values(), self.slices, strict=False)
        blocks = [predictor.tangent(theta[:, place]) for predictor, place in pairs]
        shared = [Constant(_ONE, self.n)] * len(self.others)
        return Jacobian((*blocks, *shared), self.slices, self.n)

    def leverage(self, theta: np.ndarray) -> np.ndarray:
        """The diagonal (n,) of the hat matrix of one sample's first predictor."""
        if self.curve:
            return self.jacobian(theta).blocks[0].leverages(_ONE)[0]
        return np.minimum(self.design.leverage, 1) if self.design else np.full(self.n, 1 / self.n)

    @property
    def without_expansions(self) -> str | None:
        """What keeps srlib from the score's derivatives of third and fourth order, if anything."""
        if self.curve:
            return "a nonlinear mean"
        if len(self.variables) > MAX_VARIABLES:
            return f"a model with over {MAX_VARIABLES} parameters of its own"
        return "a density with cases or corners" if self.loss.cornered else None

    def require_expansions(self, what: str) -> None:
        """Refuse a calculation that needs those derivatives, where there are none."""
        if cause := self.without_expansions:
            raise InferenceError(
                f"srlib has no {what} for {cause}. The default intervals and posterior do without."
            )

    def _shared_values(self, theta: np.ndarray) -> Values:
        values = {name: np.atleast_2d(np.transpose(value)).T for name, value in self.fixed.items()}
        values |= {name: theta[:, j, None] for j, name in enumerate(self.others, self.q)}
        values |= {name: value[None] for name, value in self.known.items()}
        return values | {GAMMA.name: self.gamma[:, None]}

    def simulate(self, theta: np.ndarray, rng: np.random.Generator, repeats: int = 1) -> Objective:
        """Draw ``repeats`` successive samples from the model at each row of ``theta``."""
        values = self.values(theta)
        at = {name: values[name][:, None] for name in self.model.symbols}
        return self.with_samples(
            quadrature.draw(self.model, at, (len(theta), repeats, self.n), rng)
        )

    def with_samples(self, x: np.ndarray) -> Objective:
        """Put ``x`` (batch, repeats, n, ...) in place of the data, with each sample's settings."""
        repeated = replace(self, x=self.x[:1]).take(np.repeat(np.arange(len(x)), x.shape[1]))
        return replace(repeated, x=x.reshape(-1, *x.shape[2:]))

    def row_derivatives(self, theta: np.ndarray, order: int) -> Derivatives:
        """Each row's loss and its derivatives in `variables`, broadcasting to (batch, n)."""
        variables = self.variables * (order > 0)
        derivatives = self.loss.derivatives(self.x, self.values(theta), variables, order)
        return {index: self.weighted(part) for index, part in derivatives.items()}

    @np.errstate(all="ignore")
    def weighted(self, rows: np.ndarray, power: int = 1) -> np.ndarray:
        """Multiply an array with leading axes (batch, n) by a ``power`` of the rows' weights."""
        if self.weights is None:
            return rows
        weights = self.weights if power == 1 else self.weights**power
        weights = weights[(..., *(None,) * max(np.ndim(rows) - 2, 0))]
        product = rows * weights
        # A deleted row counts for nothing even if its loss has overflowed.
        return product if np.isfinite(product.sum()) else np.where(weights == 0, 0.0, product)

    def falls(self, theta: np.ndarray) -> np.ndarray:
        """How far each row's log density lies below its peak, (batch, n)."""
        if self.model.dim and not (self.model.peak or self.model.location):  # the best row serves
            return self.loss.falls(self.x, self.values(theta))
        falls = np.empty((len(theta), self.n))
        for rows in self.strips(len(theta)):
            part = self.rows(rows)
            falls[:, rows] = self.loss.falls(part.x, part.values(theta))
        return falls

    def strips(self, size: int) -> list[slice]:
        """Split the rows, so that a batch of ``size`` in each piece fits the cache."""
        height = max(CHUNK // size, 256)
        return [slice(top, top + height) for top in range(0, self.n, height)]

    def row_losses(self, theta: np.ndarray) -> np.ndarray:
        """Each row's loss, (batch, n)."""
        return np.broadcast_to(self.row_derivatives(theta, 0)[()], (len(theta), self.n))

    def row_gradients(self, theta: np.ndarray) -> np.ndarray:
        """Each row's gradient in the free parameters, (batch, n, k)."""
        derivatives = self.row_derivatives(theta, 1)
        return self.jacobian(theta).by_row(derivatives, len(theta))

    @np.errstate(all="ignore")
    def total(self, theta: np.ndarray) -> np.ndarray:
        """The total score, (batch,)."""
        if len(theta) > len(self.x) and self.loss.quadratic and not (self.main or self.known):
            return self._condensed.sums(self.values(theta))[0][()]
        value = np.zeros(len(theta))
        for batch, part in self.chunks(len(theta)):
            value[batch] += total(part.row_derivatives(theta[batch], 0)[()], part.n)
        return value

    @cached_property
    def _condensed(self) -> Condensed:
        return Condensed.of(self.loss, self.x)

    @np.errstate(all="ignore")
    def totals(self, theta: np.ndarray) -> Totals:
        """The total score with its first two derivatives."""
        size, k = theta.shape
        sums = Totals(np.zeros(size), np.zeros(size), np.zeros((size, k)), np.zeros((size, k, k)))
        if self.loss.quadratic and self.loss.terms[0].blocks and not (self.main or self.known):
            at, sums.size[:] = self._condensed.sums(self.values(theta), self.others, 2)
            sums.value[:] = at[()]
            for a, b in np.ndindex(k, k):
                sums.gradient[:, a], sums.hessian[:, a, b] = at[a,], at[min(a, b), max(a, b)]
            return sums
        for batch, part in self.chunks(size):
            rows = part.row_derivatives(theta[batch], 2)
            sums.value[batch] += total(rows[()], part.n)
            sums.size[batch] += total(np.abs(rows[()]), part.n)
            jacobian = part.jacobian(theta[batch])
            jacobian.add_vector(sums.gradient[batch], rows)
            jacobian.add_matrix(sums.hessian[batch], rows)
            part.add_curvature(sums.hessian[batch], theta[batch], rows[0,])
        return sums

    def runs_on(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Where (batch,) Newton's last ``step`` gains next to nothing, and yet is not small."""
        return np.full(len(theta), False)

    def add_curvature(self, hessian: np.ndarray, theta: np.ndarray, slopes: np.ndarray) -> None:
        """Add to a ``hessian`` what a curve's own bend adds, given the rows' ``slopes`` in it."""
        if self.curve:
            hessian[:, : self.p, : self.p] += self.curve.curvature(theta[:, : self.p], slopes)

    def chunks(self, size: int, widest: int = 8 * CHUNK) -> Iterator[tuple[slice, Objective]]:
        """Split a batch of ``size`` and the rows into pieces that fit the cache."""
        budget = max(CHUNK // max(len(term.blocks) or 1 for term in self.loss.terms), 1)
        if self.loss.integrates:
            budget *= 8  # the rows of a piece share their quadratures
        height = min(self.n, max(budget // max(size, 1), budget // 16, 1))
        width = min(max(budget // height, 1), widest)
        for top in range(0, self.n, height):
            strip = self if height == self.n else self.rows(slice(top, top + height))
            for left in range(0, size, width):
                batch = slice(left, left + width)
                yield batch, strip if width >= size else strip.take(batch)
