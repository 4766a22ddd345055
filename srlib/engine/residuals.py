"""Quantile residuals (Dunn and Smyth 1996): where each row falls in its own fitted distribution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, log_ndtr, ndtr, ndtri, ndtri_exp

from srlib.engine.objective import Objective
from srlib.engine.ordering import canonical_order
from srlib.errors import fixed_stream
from srlib.models import quadrature
from srlib.models.interpolation import flatten, interpolate
from srlib.models.model import Model, Values

_FAR = 6.0  # past this normal score, the fall in log density measures distance better than the grid
_GRIDS = 2048  # distributions tabulated at once


@np.errstate(all="ignore")
def normal_scores(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The normal scores (2, batch, n) of P(X < x) and P(X <= x), for a scalar model.

    The two differ only for counts. Under the model, a residual drawn between them is normal.
    """
    everywhere = np.ones((len(theta), objective.n), dtype=bool)
    return scores_at(objective, theta, everywhere).reshape(2, *everywhere.shape)


@np.errstate(all="ignore")
def scores_at(objective: Objective, theta: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The `normal_scores` (2, count) of the entries that ``where`` (batch, n) marks."""
    model, values = objective.model, objective.values(theta)
    x = objective.x - values[model.location] if model.location else objective.x
    x = np.broadcast_to(x, where.shape)[where]
    flat, shape = flatten(quadrature.centred(model, {name: values[name] for name in model.symbols}))
    setting = np.broadcast_to(np.arange(np.prod(shape)).reshape(shape), where.shape)[where]
    used, setting = np.unique(setting, return_inverse=True)
    scores = np.empty((2, len(x)))
    for first in range(0, len(used), _GRIDS):
        at = {name: value[used[first : first + _GRIDS]] for name, value in flat.items()}
        entries = np.flatnonzero((setting >= first) & (setting < first + _GRIDS))
        scores[:, entries] = _scores(model, at, setting[entries] - first, x[entries])
    return scores


def chi_square_score(value: np.ndarray, df: int) -> np.ndarray:
    """The normal score with the same upper tail as a chi-square."""
    return -ndtri(chdtrc(df, value))


def nearest_zero(scores: np.ndarray) -> np.ndarray:
    """The least extreme residual that each row's pair of `normal_scores` allows."""
    return np.clip(0.0, scores[0], scores[1])


@np.errstate(all="ignore")
def randomised(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """One sample's residuals (n,). A count's is drawn between its two `normal_scores`.

    The draws are the same at every call, and do not depend on the order of the rows.
    """
    scores = normal_scores(objective, theta)[:, 0]
    if not objective.model.support.discrete:
        return scores[0]
    share = np.empty(objective.n)
    share[canonical_order(objective)] = fixed_stream().random(objective.n)
    side = np.where(scores.sum(axis=0) > 0, -1, 1)  # work in the tail, where the digits are
    parts = log_ndtr(side * scores) + np.log([1 - share, share])
    return side * ndtri_exp(np.logaddexp(*parts))


@np.errstate(all="ignore")
def first_moments(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the mean square of a residual drawn between each pair of `normal_scores`."""
    side = np.where(scores.sum(axis=0) > 0, -1, 1)
    ends = side * scores
    mass, density = np.diff(ndtr(ends), axis=0)[0], np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
    first, square = -np.diff([density, ends * density], axis=1)[:, 0] / mass
    point = ~(np.abs(mass) > 1e-12)
    middle = nearest_zero(scores)
    return np.where(point, middle, side * first), np.where(point, middle**2, 1 + square)


def of_vectors(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """For one sample of vectors, the normal score of how unlikely each row is; large is far out."""
    values = objective.values(theta)
    simulated = replace(objective, x=objective.x[:, :1]).simulate(theta, fixed_stream(), 4000)
    falls = np.sort(-objective.model.logpdf(simulated.x, values)[:, 0])
    scores = ndtri((np.arange(len(falls)) + 0.5) / len(falls))
    fall = -objective.model.logpdf(objective.x, values)[0]
    # Past the simulated rows, the tail is continued as a normal one.
    beyond = np.sqrt(scores[-1] ** 2 + 2 * np.clip(fall - falls[-1], 0, 1e200))
    return np.where(fall > falls[-1], beyond, np.interp(fall, falls, scores))


@np.errstate(all="ignore")
def quantiles(model: Model, values: Values, scores: np.ndarray) -> np.ndarray:
    """The points (batch, scores) on the support's line that have these normal scores.

    A count is spread over the unit interval around it. An infinite score gives the grid's end.
    """
    knots, table, _ = _tabulate(model, values, nodes=1025)
    rows = np.arange(len(knots))[:, None]
    near = np.where(np.isinf(scores), scores, np.clip(scores, -_FAR, _FAR))
    points = interpolate(np.tile(np.r_[0, near], (len(knots), 1)), table, knots, rows)
    stretch = np.where(np.isinf(scores), 1, np.maximum(np.abs(scores) / _FAR, 1))
    return points[:, :1] + stretch * (points[:, 1:] - points[:, :1])


@np.errstate(all="ignore")
def mean(model: Model, values: Values) -> np.ndarray:
    """The mean (batch,) of a distribution on a line; NaN if its tails are too heavy to find one."""
    points, weights, _ = quadrature.grid(model, values)
    x = points if model.support.discrete else model.support.from_line(points)
    found = (weights * x).sum(axis=1)
    spread = weights * np.abs(x - found[:, None])
    heavy = np.where(weights < 1e-15, spread, 0).sum(axis=1) > 1e-4 * spread.sum(axis=1)
    return np.where(heavy & (not model.support.discrete), np.nan, found)


def median(model: Model, values: Values) -> np.ndarray:
    """The median (batch,) of a continuous distribution."""
    return model.support.from_line(quantiles(model, values, np.zeros(1))[:, 0])


def _tabulate(model: Model, values: Values, nodes: int = 129) -> tuple[np.ndarray, ...]:
    """Knots on the support's line, the normal score at each, and a typical observation."""
    points, weights, _ = map(np.nan_to_num, quadrature.grid(model, values, nodes))
    typical = np.take_along_axis(points, weights.argmax(axis=1)[:, None], axis=1)
    below, above = np.cumsum(weights, axis=1), np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    if model.support.discrete:
        step = np.maximum(np.diff(points, axis=1, append=0), 1)
        points = np.concatenate([points[:, :1] - step[:, :1] / 2, points + step / 2], axis=1)
        below, above = np.pad(below, ((0, 0), (1, 0))), np.pad(above, ((0, 0), (0, 1)))
    else:
        # The share of a node's weight that lies below it, were the density exponential there.
        slope = np.gradient(np.log(weights), axis=1)
        share = np.where(np.abs(slope) > 1e-4, 1 / slope - 1 / np.expm1(slope), 0.5)
        below, above = below - (1 - share) * weights, above - share * weights
        typical = model.support.from_line(typical)
    return points, np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -9, 9), typical


def _scores(model: Model, values: Values, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The scores of each of ``x`` under its row of ``values``."""
    knots, table, typical = _tabulate(model, values)
    where = [x - 0.5, x + 0.5]
    if not model.support.discrete:
        centres = (knots[rows, 0] + knots[rows, -1]) / 2
        where = [model.support.to_line(model.support.wrap(x, centres))]
    scores = np.stack([interpolate(at, knots, table, rows) for at in where])[[0, -1]]
    own = {name: value[rows, 0] for name, value in values.items()}
    fall = model.logpdf(typical, values)[rows, 0] - model.logpdf(x, own)
    distance = np.sqrt(2 * np.clip(fall, _FAR**2 / 2, 1e200))
    return np.where(np.abs(nearest_zero(scores)) > _FAR, np.sign(scores) * distance, scores)
