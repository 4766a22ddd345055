"""Priors that are read off the Godambe information, as densities in the named parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from srlib.engine import moments
from srlib.engine.assembled import Assembled
from srlib.engine.linalg import log_determinant
from srlib.engine.objective import Objective

Function = Callable[[np.ndarray], np.ndarray]


class Piece(NamedTuple):
    """One factor of a prior: a log density, at (batch, k), of the parameters in ``block`` alone."""

    block: list[int]
    log_density: Function


def varying(objective: Objective) -> list[int]:
    """The parameters on which G can depend: all but those that only shift the distribution."""
    return np.flatnonzero(~objective.shifts).tolist()


def in_chunks(objective: Objective, function: Function, theta: np.ndarray) -> np.ndarray:
    """Apply a function of expectations to a long batch, a few megabytes at a time."""
    by_row = len(objective.names) if objective.curve else len(objective.variables)
    size = objective.n * bool(objective.main) * by_row + len(objective.names) ** 2
    width = max(2**20 // size, 1)
    return np.concatenate([function(theta[i : i + width]) for i in range(0, len(theta), width)])


def with_rest_at(objective: Objective, anchor: np.ndarray, block: list[int], of: Function) -> Piece:
    """Make ``of`` a function of the user's parameters in ``block``, with the rest at ``anchor``."""
    own = np.isin(np.arange(len(objective.names)), block)
    if not objective.predictors:
        return Piece(block, lambda theta: of(np.where(own, theta, anchor)))
    projection = objective.scaling(own)
    rest = anchor - anchor @ projection.T
    return Piece(block, lambda theta: of(theta @ projection.T + rest))


def _half_log_godambe(objective: Objective, block: slice) -> Function:
    def at(theta: np.ndarray) -> np.ndarray:
        return log_determinant(moments.expected(objective, theta).G[:, block, block]) / 2

    return lambda theta: in_chunks(objective, at, theta)


def godambe(objective: Objective, anchor: np.ndarray) -> list[Piece]:
    """√det G, equation (12)."""
    block, half_log = varying(objective), _half_log_godambe(objective, slice(None))
    return [with_rest_at(objective, anchor, block, half_log)] if block else []


def reference(objective: Objective, anchor: np.ndarray, names: Sequence[str]) -> list[Piece]:
    """√det of each block of G that holds one of ``names``: the coefficients, and each other one.

    Two kinds of parameter are left flat. The coefficients of a later predictor are so under the
    likelihood of a scale. And where a support moves, G is infinite over part of a real one's range.
    """
    if isinstance(objective, Assembled):
        return _declared(objective, anchor, names)
    flat = (objective.owners > 0) & (objective.owners < len(objective.predictors))
    flat |= objective.loss.may_vanish & ~objective.chart.bounded
    wanted = {j for j in varying(objective) if objective.names[j] in names and not flat[j]}
    return [
        with_rest_at(objective, anchor, block, _half_log_godambe(objective, place))
        for place in objective.slices
        if wanted.intersection(block := list(range(len(objective.names)))[place])
    ]


def _declared(objective: Assembled, anchor: np.ndarray, names: Sequence[str]) -> list[Piece]:
    """G is not known away from the data's own parameters, so the model's default stands in."""
    block = [j for j, name in enumerate(objective.names) if name in names]
    apart = [[j] for j in block if objective.chart.bounded[j]]
    rest = [j for j in block if not objective.chart.bounded[j]]
    return [
        with_rest_at(objective, anchor, each, objective.log_prior)
        for each in (*apart, rest)
        if each
    ]


@np.errstate(all="ignore")
def natural_units(objective: Objective, theta: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A step in each unconstrained coordinate over which the information changes moderately."""
    chart = objective.chart
    one_row = np.sqrt(objective.n * np.einsum("bjj->bj", variance))
    return np.where(chart.bounded, 1.0, np.minimum(one_row, chart.half_turn / np.pi))
