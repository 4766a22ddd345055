"""One safeguarded Newton solver for a whole batch of samples, with or without constraints."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from srlib.engine import linalg
from srlib.engine.objective import Objective

_MAX_TRIALS = 250
_MAX_DRIFT = 40.0  # in logs or logits; a parameter that has gone this far is leaving its domain
_TOLERANCE = 1e-11  # of the predicted fall, relative to the total; one more step then squares it
_ROUNDING = 1e-7  # below this relative fall, rounding may hide whether a step helped


class Status(IntEnum):
    """How a minimisation ended."""

    REGULAR = 0
    BOUNDARY = 1
    FAILED = 2


class Solution(NamedTuple):
    """Where each sample ended, (batch, k), its total score there, and its `Status`."""

    theta: np.ndarray
    total: np.ndarray
    status: np.ndarray

    @property
    def found(self) -> np.ndarray:
        """Which samples have a minimum."""
        return self.status != Status.FAILED

    def put(self, where: np.ndarray, other: Solution) -> None:
        """Overwrite the samples at ``where``."""
        for mine, theirs in zip(self, other, strict=True):
            mine[where] = theirs

    def take(self, where: np.ndarray | slice) -> Solution:
        """The samples at ``where``."""
        return Solution(*(part[where] for part in self))


class _Local(NamedTuple):
    """What Newton's method knows at a point. The batch is on the last axis, for speed."""

    point: np.ndarray
    value: np.ndarray
    size: np.ndarray
    step: np.ndarray
    fall: np.ndarray  # minus the gradient times the step
    convex: np.ndarray
    curvature: np.ndarray

    def only(self, kept: np.ndarray) -> _Local:
        return _Local(*(part.compress(kept, axis=-1) for part in self))


@np.errstate(all="ignore")
def minimise(
    objective: Objective,
    start: np.ndarray,
    directions: np.ndarray | None = None,
    trials: int = _MAX_TRIALS,
) -> Solution:
    """Descend from each row of ``start`` to the nearest local minimum of the total score.

    With ``directions`` (batch, k, m), only those directions of the unconstrained coordinates move.
    """
    chart, units = objective.chart, _units(objective)[:, None]
    origin = np.ascontiguousarray(chart.to_line(start).T)
    here = _examine(objective, origin, directions)
    last, settled = _Local(*(part.copy() for part in here)), np.zeros(len(start), dtype=bool)
    active, length, part = np.arange(len(start)), np.ones(len(start)), objective
    # With many rows a pass is dear, and stopping sooner still leaves about seven digits.
    slack = 30.0 if objective.n > 50_000 else 1.0
    for trials_left in reversed(range(trials)):
        reach = np.abs(here.step / units)
        for place in objective.linear_slices:
            reach[place] = np.linalg.norm(reach[place], axis=0)
        reach = reach.max(axis=0)
        done = (here.fall <= slack**2 * _TOLERANCE * here.size) & (reach < slack * 1e-4)
        done |= (np.abs(here.step) <= 1e-15 * _magnitude(objective, here.point)).all(axis=0)
        done &= here.convex
        drift = np.abs((here.point - origin.take(active, axis=1)) / units).max(axis=0)
        going = (
            ~done & (drift < _MAX_DRIFT) & (length > 1e-14) & (here.fall >= 0) & (trials_left > 0)
        )
        if not going.all():
            settled[active] = done
            for kept, now in zip(last, here.only(~going), strict=True):
                kept[..., active[~going]] = now
            if not going.any():
                break
            here, active, length, reach = (
                here.only(going),
                active[going],
                length[going],
                reach[going],
            )
            part, directions = (
                objective.take(active),
                None if directions is None else directions[going],
            )
        stride = length / np.maximum(reach, 1)
        there = _examine(part, here.point + stride * here.step, directions)
        noise = _ROUNDING * here.size * (here.convex & (here.fall < _ROUNDING * here.size))
        better = (there.value < here.value - 0.1 * stride * here.fall + noise) & (there.fall >= 0)
        if not better.all():
            there = _Local(*(np.where(better, *pair) for pair in zip(there, here, strict=True)))
        here, length = there, np.where(better, 1.0, length / 4)
    # An exact fit leaves a false minimum whose width is the rounding error of the data.
    rounding = last.curvature * (1e-13 * _magnitude(objective, last.point)) ** 2
    regular = settled & (rounding <= last.size).all(axis=0)
    if directions is None:  # so does rounding on the level approach to the end of a range
        regular &= (last.curvature[chart.bounded] > 1e-13 * last.size).all(axis=0)
    point = np.ascontiguousarray(np.where(settled, last.point + last.step, last.point).T)
    before = chart.from_line(last.point.T)
    regular &= ~objective.runs_on(before, chart.from_line(point) - before)
    total = np.where(settled, last.value - last.fall / 2, last.value)
    status = np.where(regular, Status.REGULAR, Status.FAILED)
    solution = Solution(chart.from_line(point), total, status)
    if not regular.all():
        _settle_on_edges(objective, solution, point - origin.T, last)
    return solution


def _units(objective: Objective) -> np.ndarray:
    """A large step in each coordinate that has no units, and infinity for the others."""
    units = np.where(objective.chart.bounded, 1.0, objective.chart.half_turn / np.pi)
    for place in objective.linear_slices:
        name = objective.variables[objective.owners[place.start]]
        turn = objective.model.params[name].period or np.inf
        units[place] = 2.0 if name in objective.model.links else turn / (2 * np.pi)
    return units


def _magnitude(objective: Objective, point: np.ndarray) -> np.ndarray:
    """The size that sets each coordinate's rounding error; coefficients share theirs."""
    magnitude = np.abs(point)
    for place in objective.linear_slices:
        magnitude[place] = magnitude[place].max(axis=0)
    return magnitude


def _examine(objective: Objective, point: np.ndarray, directions: np.ndarray | None) -> _Local:
    chart = objective.chart
    value, size, gradient, hessian = objective.totals(chart.from_line(point.T))
    for j in np.flatnonzero(chart.bounded).tolist():
        slope = chart.domains[j].slope(point[j])
        gradient[:, j] *= slope
        hessian[:, j] *= slope[:, None]
        hessian[:, :, j] *= slope[:, None]
        hessian[:, j, j] += gradient[:, j] * chart.domains[j].bend(point[j])
    curvature = hessian.diagonal(axis1=1, axis2=2).T
    if directions is not None:
        gradient = np.einsum("bj,bjm->bm", gradient, directions)
        hessian = directions.swapaxes(1, 2) @ hessian @ directions
    step = -linalg.solve_positive(hessian, gradient[..., None])[..., 0]
    fall = np.einsum("bj,bj->b", gradient, step)
    convex = np.isfinite(fall)
    if not convex.all():
        bent, shared = np.flatnonzero(~convex), objective.linear_slices * (directions is None)
        bent = bent[np.isfinite(hessian[bent]).all(axis=(1, 2))]
        step[bent] = _downhill(gradient[bent], hessian[bent], size[bent], shared)
        fall = np.einsum("bj,bj->b", gradient, step)
    fall = np.where(np.isfinite(value + fall), np.abs(fall), np.nan)
    step = step if directions is None else np.einsum("bjm,bm->bj", directions, step)
    return _Local(point, value, size, np.ascontiguousarray(step.T), fall, convex, curvature)


def _downhill(
    gradient: np.ndarray, hessian: np.ndarray, size: np.ndarray, blocks: list[slice]
) -> np.ndarray:
    """Newton's step with each curvature made positive, and a push off any saddle point.

    The coordinates in each of ``blocks`` share one scale, so that the path, and with it the minimum
    that is reached, does not depend on the basis of a design.
    """
    scale = linalg.equilibrate(hessian)[1]
    for at in blocks:
        scale[:, at] = np.linalg.norm(hessian[:, at, at], axis=(1, 2))[:, None] ** 0.5 + 1e-150
    unit = hessian / (scale[:, :, None] * scale[:, None])
    curvature, axes = np.linalg.eigh(np.clip(unit, -1e100, 1e100))
    along = -((gradient / scale)[:, None, :] @ axes)[:, 0] / np.maximum(np.abs(curvature), 1e-6)
    push = np.where(curvature < -1e-6, np.sqrt(1e-4 * size[:, None] / np.abs(curvature)), 0.0)
    along = np.copysign(np.maximum(np.abs(along), push), along)
    return (axes @ along[..., None])[..., 0] / scale


def _settle_on_edges(
    objective: Objective, solution: Solution, moved: np.ndarray, state: _Local
) -> None:
    """Accept a descent that ran to an edge of the parameter space, if the score is finite there."""
    chart = objective.chart
    edge = np.where(moved < 0, chart.low, chart.high)
    leaving = (np.abs(moved) > 15) & np.isfinite(edge) & (moved * state.step.T > 0.1)
    which = np.flatnonzero(~solution.found & leaving.any(axis=1) & state.convex)
    if which.size:
        theta = np.where(leaving, edge, solution.theta)[which]
        total = objective.take(which).total(theta)
        holds = np.isfinite(total) & (
            total <= solution.total[which] + _ROUNDING * state.size[which]
        )
        settled = Solution(theta, total, np.full(len(which), Status.BOUNDARY))
        solution.put(which[holds], settled.take(holds))
