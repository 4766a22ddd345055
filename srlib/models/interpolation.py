"""Evaluate a costly function of a model's parameters, such as an integral, at very many values.

In a regression every row has its own linear predictor, but integrals vary smoothly with it. They
are computed at a few points of each short panel that holds a row, and interpolated in between. The
estimates from many simulated samples are treated alike, on square panels if two parameters vary.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from srlib.models.model import Model, Values

Costly = Callable[[Values], list[np.ndarray]]
"""Takes parameters of shape (count, 1), and returns arrays whose first axis has that length."""

_PANEL = 0.5  # in logs or logits; with eight nodes the relative error is near 1e-11
_NODES = np.cos(np.pi * (np.arange(8) + 0.5) / 8) / 2
_TO_POWERS = np.linalg.inv(np.vander(_NODES))
_LAST_TERM = np.cos(7 * np.arccos(2 * _NODES)) / 4  # gives the highest Chebyshev coefficient
_GRIDS = {axes: np.meshgrid(*[_NODES] * axes, indexing="ij") for axes in (1, 2)}
_FEW = 64  # settings that cost less to compute than to interpolate
_HUGE = 10.0  # the logarithm of a count
_REMEMBERED = 2**14  # panels
_FARTHEST = 1500  # panels from zero; beyond them exp overflows


def _shape(values: Values) -> tuple[int, ...]:
    return np.broadcast_shapes(*{np.shape(value) for value in values.values()})


def flatten(values: Values) -> tuple[Values, tuple[int, ...]]:
    """Lay parameters that broadcast together out as (batch, 1), and return their common shape."""
    shape = _shape(values)
    return {name: np.broadcast_to(v, shape).reshape(-1, 1) for name, v in values.items()}, shape


def at_each(
    function: Costly,
    values: Values,
    model: Model | None = None,
    *,
    width: int = 256,
    memory: dict | None = None,
) -> list[np.ndarray]:
    """Apply ``function`` to parameters that broadcast together, ``width`` settings at a time.

    The results' leading axes broadcast to the parameters' shape. Given the ``model``, they may be
    interpolated, in panels where the first result is smooth. ``memory`` keeps the panels for later
    calls.
    """
    values = {name: _squeezed(np.asarray(value)) for name, value in values.items()}
    few = memory is None and math.prod(_shape(values)) <= _FEW
    if few or not (model and (axes := _axes(model, values))):
        return _direct(function, values, width)
    shared, key = _distinct({name: v for name, v in values.items() if name not in axes})
    count, offsets, ranges = len(_NODES) ** len(axes), [], []
    for name in axes:
        position = model.params[name].to_line(values[name]) / _PANEL
        panel = np.rint(position)
        if not np.abs(panel).max() < _FARTHEST:
            position = np.where(np.abs(panel) < _FARTHEST, position, np.nan)
            panel = np.nan_to_num(np.rint(position))
        lowest, span = panel.min(), int(np.ptp(panel)) + 1
        key = key * span + (panel - lowest).astype(np.intp)
        offsets.append(position - panel)
        ranges.append((lowest, span))
    used, cell = _labels(key)
    remember = memory is not None and len(used) * count <= _REMEMBERED // 2
    if not remember and len(used) * count > cell.size / 16:
        crowded = np.bincount(cell.ravel()) > count
        if not crowded.any():
            return _distinct_rows(function, values, width)
        used, cell = used[crowded], np.where(crowded, np.cumsum(crowded) - 1, -1)[cell]
    setting, *panels = np.unravel_index(used, (used.max() + 1, *(span for _, span in ranges)))
    lines = [
        (lowest + panel[:, None] + nodes.ravel()) * _PANEL
        for (lowest, _), panel, nodes in zip(ranges, panels, _GRIDS[len(axes)], strict=True)
    ]
    knots = {name: value[setting] for name, value in shared.items()}
    knots |= {name: model.params[name].from_line(at) for name, at in zip(axes, lines, strict=True)}
    if memory is not None and remember:
        tables = _recalled(function, knots, width, memory)
    else:
        tables = _direct(function, knots, width)
    tables = [t.reshape(len(t), *(len(_NODES),) * len(axes), *t.shape[2:]) for t in tables]
    results = [_between(table, cell, offsets) for table in tables]
    # Sums over huge counts are noisy, and would be no better computed one by one.
    tolerance = np.where(model.support.discrete & (lines[0].mean(axis=1) > _HUGE), 1e-2, 1e-6)
    # The last flag is for the cell -1, which holds the entries of panels too empty to tabulate.
    doubtful = np.r_[_rough(tables[0], len(axes), tolerance), True]
    if (where := doubtful[cell]).any():
        entries = {name: np.broadcast_to(v, cell.shape)[where] for name, v in values.items()}
        for result, exact in zip(results, _direct(function, entries, width), strict=True):
            result[where] = exact
    return results


def _axes(model: Model, values: Values) -> list[str]:
    """The predictors, or else the one or two parameters that vary if they have logs or logits."""
    varying = [name for name in model.params if values[name].size > len(_NODES)]
    if predictors := [name for name in varying if name in model.links]:
        by_row = [v for v in varying if model.params[v].edges and values[v].shape[-1] > 1]
        return (predictors + by_row)[:2]
    return varying if len(varying) <= 2 and all(model.params[v].edges for v in varying) else []


@np.errstate(all="ignore")
def _rough(table: np.ndarray, axes: int, tolerance: np.ndarray) -> np.ndarray:
    """The panels whose polynomials are in doubt. Those with no finite value stay undefined."""
    last_terms = [np.tensordot(table, _LAST_TERM, (1 + axis, 0)) for axis in range(axes)]
    doubt = np.abs(np.stack(last_terms, axis=1)).reshape(len(table), -1).max(axis=1)
    table = table.reshape(len(table), -1)
    return ~(doubt <= tolerance * np.abs(table).max(axis=1)) & np.isfinite(table).any(axis=1)


def _recalled(function: Costly, knots: Values, width: int, memory: dict) -> list[np.ndarray]:
    if len(memory) > _REMEMBERED:
        memory.clear()
    keys = [row.tobytes() for row in np.hstack([value[:, :1] for value in knots.values()])]
    if new := [i for i, key in enumerate(keys) if key not in memory]:
        tables = _direct(function, {name: value[new] for name, value in knots.items()}, width)
        memory.update(zip((keys[i] for i in new), np.stack(tables, axis=1), strict=True))
    return list(np.stack([memory[key] for key in keys], axis=1))


def _distinct_rows(function: Costly, values: Values, width: int) -> list[np.ndarray]:
    """Evaluate once for the rows of a design that repeat, which lie along the last axis."""
    long = {name: value for name, value in values.items() if value.shape[-1] > 1}
    if not long:
        return _direct(function, values, width)
    stacked = np.vstack([value.reshape(-1, value.shape[-1]) for value in long.values()])
    _, first, row = np.unique(stacked, axis=1, return_index=True, return_inverse=True)
    few = values | {name: value[..., first] for name, value in long.items()}
    last = max(value.ndim for value in values.values()) - 1
    return [result.take(row.ravel(), axis=last) for result in _direct(function, few, width)]


def _direct(function: Costly, values: Values, width: int) -> list[np.ndarray]:
    flat, shape = flatten(values)
    pieces = [
        function({name: value[left : left + width] for name, value in flat.items()})
        for left in range(0, int(np.prod(shape)), width)
    ]
    results = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    return [result.reshape(*shape, *result.shape[1:]) for result in results]


def _squeezed(value: np.ndarray) -> np.ndarray:
    """Keep one entry of an array whose entries are all the same."""
    first = value[(slice(1),) * value.ndim]
    return first if value.flat[0] == value.flat[-1] and (value == first).all() else value


def _distinct(values: Values) -> tuple[Values, np.ndarray]:
    """The distinct settings, each parameter (count, 1), and which of them each entry has."""
    setting = np.zeros((), dtype=np.intp)
    shared: Values = {}
    for name, value in values.items():
        levels, level = np.unique(value, return_inverse=True)
        used, setting = _labels(setting * len(levels) + level.reshape(value.shape))
        shared = {other: column[used // len(levels)] for other, column in shared.items()}
        shared[name] = levels[used % len(levels), None]
    return shared, setting


def _labels(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct whole numbers in ``keys``, and each entry's place among them."""
    if keys.max() > 4 * keys.size:
        used, place = np.unique(keys, return_inverse=True)
        return used, place.reshape(keys.shape)
    present = np.bincount(keys.ravel("K")) > 0  # counting is far quicker than sorting
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


@np.errstate(all="ignore")
def _between(table: np.ndarray, cell: np.ndarray, offsets: list[np.ndarray]) -> np.ndarray:
    """Horner's rule for the polynomial through each cell's knots, ``table`` (cells, knots, ...)."""
    powers, cell = table, np.ascontiguousarray(cell)
    for _ in offsets:  # each turn brings the last axis of knots to the front
        powers = np.tensordot(_TO_POWERS, powers, axes=(1, len(offsets)))
    trailing = (..., *(None,) * (table.ndim - 1 - len(offsets)))
    offsets = [np.ascontiguousarray(offset)[trailing] for offset in offsets]

    def horner(coefficients: np.ndarray, axis: int) -> np.ndarray:
        if axis == len(offsets):
            return coefficients.take(cell, axis=0)
        result = horner(coefficients[0], axis + 1)
        for coefficient in coefficients[1:]:
            result *= offsets[axis]
            result += horner(coefficient, axis + 1)
        return result

    return horner(powers, 0)


def bracket(x: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of ``x`` in its row of ``knots``: the knot below, and the share of the next step."""
    x = np.clip(x, knots[rows, 0], knots[rows, -1])
    low, high = np.zeros(x.shape, dtype=int), np.full(x.shape, knots.shape[1] - 1)
    for _ in range(knots.shape[1].bit_length()):
        middle = (low + high + 1) // 2
        past = (knots[rows, middle] < x) & (middle < high)
        low, high = np.where(past, middle, low), np.where(past, high, middle)
    low = np.minimum(low, knots.shape[1] - 2)
    gap = knots[rows, low + 1] - knots[rows, low]
    return low, (x - knots[rows, low]) / np.where(gap > 0, gap, 1.0)


def interpolate(
    x: np.ndarray, knots: np.ndarray, table: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """`numpy.interp` of each of ``x`` in its row of the table, by one bisection for all."""
    low, share = bracket(x, knots, rows)
    return table[rows, low] + share * (table[rows, low + 1] - table[rows, low])
