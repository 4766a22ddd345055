"""Tests of the assumptions behind the expected information, made on quantile residuals.

The residuals are standard normal under any model and any score, so one set of critical values
serves all. The levels sum to 0.9%. Gross outliers take no part in the tests of variance: a robust
score has already set them aside.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.special import gammaincc, ndtr, stdtr

from srlib.engine import linalg, moments, residuals, starts
from srlib.engine.design import Design
from srlib.engine.problem import Problem
from srlib.engine.solver import minimise
from srlib.models.model import Model
from srlib.scores import LogScore, Score, Term, Tsallis

_ROWS = 5000  # enough to notice any misfit that matters
_LEVELS = {"over": 0.003, "under": 0.0005, "trend": 0.0025, "leverage": 0.002, "outlier": 0.001}
OUTLYING = 3.0
_LOST = 0.1  # outliers that carry more of a parameter's information cost over 1% of coverage


class Misfit(IntEnum):
    """What the data hold against the model."""

    NONE = 0
    OUTLIERS = 1
    UNEQUAL = 2
    OVER = 3
    UNDER = 4


def wrong_spread(found: np.ndarray) -> np.ndarray:
    """Which misfits concern the spread of all the rows, and not just a few outliers."""
    return (found != Misfit.NONE) & (found != Misfit.OUTLIERS)


def _spread_table() -> tuple[np.ndarray, np.ndarray, float]:
    """Tabulate, against the probability, the integral of a standardised measure of spread.

    The measure is the squared residual, capped at 2.5 standard deviations and zero beyond 4.
    """
    edges = np.linspace(-4, 4, 801)
    mass, square = np.diff(ndtr(edges)), np.minimum((edges[1:] + edges[:-1]) ** 2 / 4, 2.5**2)
    spread = square - np.average(square, weights=mass)
    spread /= np.sqrt(mass @ spread**2)
    return ndtr(edges), np.r_[0, np.cumsum(mass * spread)], float(mass @ spread**3)


_PROBABILITIES, _INTEGRAL, _SKEWNESS = _spread_table()


@np.errstate(all="ignore")
def misfit(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The `Misfit` of each sample, (batch,). Rows that are vectors are not tested."""
    problem = starts.thinned(problem, _ROWS)
    n, k = problem.n, len(problem.names)
    if problem.model.dim or n < 2 * k + 2:  # a robust fit could match half of so few rows exactly
        return np.full(len(theta), Misfit.NONE)
    found = _tested(problem, theta)
    if (which := np.flatnonzero(found)).size:
        # A noisy estimate makes a true model look wrong, so an efficient one must agree.
        again, exists = _efficient(problem.take(which), theta[which], found[which])
        found[which] = np.where(exists, _tested(problem.take(which), again), Misfit.NONE)
    return found


def _efficient(
    problem: Problem, theta: np.ndarray, found: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An estimate near ``theta`` that is robust only if the score is; and whether it exists."""
    if not problem.model.normalised:
        return _by_scoring(problem.scored_by(_Kernel()), theta)
    if problem.loss.bounded:
        # Outliers of high leverage could capture the fit at 1.25. With many rows, 1.5 is safe.
        many = problem.n > 50 * len(problem.names)
        most = np.where(many & (found == Misfit.OUTLIERS), 1.5, 1.25)
        problem = problem.scored_by(Tsallis(1.25), np.minimum(problem.gamma, most))
    else:
        problem = problem.scored_by(LogScore())
    solution = minimise(problem, theta)
    return solution.theta, solution.found


@dataclass(frozen=True)
class _Kernel(Score):
    """Minus the log density as it was declared, without its constant."""

    def term(self, model: Model, given: int = 0) -> Term:
        return Term(model, model.log_density, -model.log_density)


def _by_scoring(kernel: Problem, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maximum likelihood by Fisher scoring, with quadrature in place of the constant."""

    def summarise(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        mean = (tensors[0] * weights).sum(axis=2, keepdims=True)
        return [mean[..., 0], ((tensors[0] - mean) * weights) @ (tensors[0] - mean).mT]

    chart = kernel.chart
    for _ in range(12):
        mean, variance = moments.expect(kernel, theta, 1, summarise)
        gradient = kernel.totals(theta).gradient
        for a, place in enumerate(kernel.places):
            rows = np.broadcast_to(mean[..., a], (len(theta), kernel.n))
            design = kernel.design if a == 0 else None
            gradient[:, place] -= design.sum(rows) if design else rows.sum(axis=1, keepdims=True)
        step = linalg.solve_positive(moments.sum_over_rows(kernel, variance), gradient[..., None])
        size = np.einsum("bj,bj->b", gradient, step[..., 0])  # in squared standard errors
        if not (size > 0.01).any():
            break
        point = chart.to_line(theta)
        move = step[..., 0] * np.minimum(np.sqrt(kernel.n / size) / 2, 1)[:, None]
        move = np.nan_to_num(move / chart.slope(point))
        theta = chart.from_line(point - np.where(chart.bounded, np.clip(move, -1, 1), move))
    return theta, size < 0.25


def _tested(problem: Problem, theta: np.ndarray) -> np.ndarray:
    found, n, k = np.full(len(theta), Misfit.NONE), problem.n, len(problem.names)
    scores = residuals.normal_scores(problem, theta)
    # A count stands for a range of residuals, and the measure is averaged over that range.
    low, high = ndtr(scores[0]) - 1e-9, ndtr(scores[1]) + 1e-9
    ends = np.interp([low, high], _PROBABILITIES, _INTEGRAL)
    spread = (ends[1] - ends[0]) / (high - low)
    everywhere = np.ones((n, 1))
    found[_tail(spread, -everywhere)[:, 0] < _LEVELS["under"]] = Misfit.UNDER
    found[_tail(spread, everywhere)[:, 0] < _LEVELS["over"]] = Misfit.OVER
    distance = np.abs(residuals.nearest_zero(scores))
    lost = lost_share(problem, distance > OUTLYING).max(axis=1)
    if problem.design and problem.p:
        found[_unequal(problem, theta, spread)] = Misfit.UNEQUAL
        # The other rows predict a row of high leverage poorly, even under the model.
        distance *= np.sqrt(np.maximum(1 - _leverage(problem.design), 0))
    # A robust fit can match half the rows closely by chance, which leaves few degrees of freedom.
    gross = 2 * n * stdtr(n / 2 - 2 * k + 1, -distance.max(axis=1)) < _LEVELS["outlier"]
    found[gross & (found == Misfit.NONE) & (lost > _LOST * problem.loss.bounded)] = Misfit.OUTLIERS
    return found


def lost_share(problem: Problem, aside: np.ndarray) -> np.ndarray:
    """The share of each coefficient's variance that falls on the rows ``aside`` (batch, n)."""
    if not (problem.design and problem.p):
        return aside.mean(axis=1, keepdims=True)
    shares = np.square(problem.design.matrix @ problem.design.back.T)
    return aside @ shares / shares.sum(axis=0)


def _leverage(design: Design) -> np.ndarray:
    """The hat values, also of a design that was thinned and so is no longer orthogonal."""
    return np.square(np.linalg.qr(design.matrix)[0]).sum(axis=1)


def _unequal(problem: Problem, theta: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Whether the spread follows a column, the predictor or the leverage."""
    assert problem.design
    design = problem.design
    columns = design.columns()
    columns = _centred(columns[:, np.ptp(columns, axis=0) > 1e-9 * np.abs(columns).max(axis=0)])
    if not columns.size:
        return np.zeros(len(theta), dtype=bool)
    tails = [_tail(spread, columns), _tail(spread, -columns)]
    if columns.shape[1] > 1:
        predictor = _centred(design.predictor(theta[:, : problem.p])[..., None])
        tails += [_tail(spread, predictor), _tail(spread, -predictor)]
    trends = np.nan_to_num(np.concatenate(tails, axis=1), nan=1.0)
    # In a balanced design the leverages differ by rounding alone.
    leverage = _centred(np.round(design.leverage / design.leverage.mean(), 6)[:, None])
    found = trends.min(axis=1) * trends.shape[1] < _LEVELS["trend"]
    return found | (_tail(spread, leverage)[:, 0] < _LEVELS["leverage"])


def _centred(weights: np.ndarray) -> np.ndarray:
    return weights - weights.mean(axis=-2, keepdims=True)


def _tail(spread: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The upper tail probability of each weighted sum, from a gamma with the same skewness."""
    weights = weights / np.linalg.norm(weights, axis=-2, keepdims=True)
    statistic = (spread[:, None] @ weights)[:, 0]
    # Weights of both signs cancel in the skewness but still lengthen the tail, so each sign
    # counts alone.
    cubes = (weights**2 * np.maximum(weights, 0)).sum(axis=-2)
    shape = np.minimum(4 / (_SKEWNESS * cubes) ** 2, 1e6)
    return gammaincc(shape, np.maximum(shape + statistic * np.sqrt(shape), 0))
