"""Expectations and draws under any model, from its log density alone.

The support is mapped to the real line, the density's peak, width and reach are found there, and
the trapezoidal rule is applied on a grid that stretches into the tails. For a smooth density the
error falls geometrically with the number of nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from srlib.errors import InferenceError, fixed_stream
from srlib.models.domains import Domain
from srlib.models.interpolation import at_each, flatten
from srlib.models.model import Model, Values

_REACH = 45.0  # tails whose log mass is this far below the peak's are dropped
_MAX_NODES = 4097
_MAX_COUNTS = 2**12
LARGEST_COUNT = 1e12  # beyond it, rounding swamps the logarithm of a probability
_SETTINGS = 512  # parameter values whose grids are held at once
_DRAWS = 2**16
_DECADES = 10.0 ** np.arange(-12, 16)
_SCAN = np.r_[-_DECADES[::-1], 0.0, _DECADES]
_ZOOM = np.linspace(0, 1, 17)
_DOUBLINGS = 2.0 ** np.arange(-1, 72)

LogDensity = Callable[[np.ndarray], np.ndarray]


class Rule(NamedTuple):
    """Nodes (batch, m) or (batch, m, dim), weights that sum to one, and the log of the mass."""

    nodes: np.ndarray
    weights: np.ndarray
    log_mass: np.ndarray | float = 0.0


class Shape(NamedTuple):
    """What is known of a loss that lets a model's own rule use fewer nodes."""

    quadratic: bool = False
    isotropic: bool = False


ANY_SHAPE = Shape()


def centred(model: Model, values: Values) -> Values:
    """Move a location parameter to zero: no expectation changes, and no digits are lost."""
    return {**values, model.location: np.zeros((1, 1))} if model.location else values


def rule(model: Model, values: Values, loss: Shape = ANY_SHAPE) -> Rule:
    """Give a rule for expectations at each row of ``values``, arrays of shape (batch, 1)."""
    if model.quadrature:
        return Rule(*model.quadrature(loss, **values))
    if model.dim:
        # The same stream at every parameter value keeps the averages smooth.
        flat = np.hstack(list(flatten(values)[0].values()))
        settings = [dict(zip(values, at, strict=True)) for at in flat]
        draws = [draw(model, at, (_DRAWS,), fixed_stream()) for at in settings]
        return Rule(np.stack(draws), np.full((1, _DRAWS), 1 / _DRAWS))
    points, weights, log_mass = grid(model, values)
    return Rule(from_line(model.support, points), weights, log_mass)


def draw(
    model: Model, values: Values, size: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Simulate an array of shape ``size``, to which the parameters broadcast."""
    if model.sample:
        return np.asarray(model.sample(rng, size, **values), dtype=float)
    if model.dim:
        raise InferenceError(f"To simulate from {model.name}, declare it with sample=.")
    flat, shape = flatten(centred(model, values))
    count = int(np.prod(shape))
    which = np.broadcast_to(np.arange(count).reshape(shape), size).ravel()
    order, uniform = np.argsort(which, kind="stable"), rng.random(which.size)
    x, each = np.empty(which.size), which.size // count
    for left in range(0, count, _SETTINGS):
        part = order[left * each : (left + _SETTINGS) * each]
        at = {name: value[left : left + _SETTINGS] for name, value in flat.items()}
        x[part] = _invert(
            model, at, which[part] - left, uniform[part], 1025 if count < 100 else 257
        )
    return x.reshape(size) + (values[model.location] if model.location else 0.0)


def _invert(
    model: Model, values: Values, which: np.ndarray, uniform: np.ndarray, nodes: int
) -> np.ndarray:
    """Quantiles under the rows ``which`` of ``values``; NaN where there is no distribution."""
    points, weights, _ = grid(model, values, nodes)
    proper = np.isfinite(weights).all(axis=1)
    weights[~proper] = 0.0
    # One search serves every row when row j's distribution function runs from 2j to 2j + 1.
    cdf = np.cumsum(weights, axis=1) + 2 * np.arange(len(weights))[:, None]
    level = np.minimum(uniform + 2 * which, cdf[which, -1])
    if model.support.discrete:
        x = points.ravel()[np.searchsorted(cdf.ravel(), level)]
    else:
        x = model.support.from_line(np.interp(level, (cdf - weights / 2).ravel(), points.ravel()))
    return np.where(proper[which], x, np.nan)


def log_peak(model: Model, values: Values) -> np.ndarray:
    """The log density of a perfectly fitted observation of a scalar model."""

    def peaks(at: Values) -> list[np.ndarray]:
        points = (_summit(model, _on_line(model, at, jacobian=j))[0] for j in (False, True))
        peak, typical = (model.logpdf(from_line(model.support, point), at) for point in points)
        # A density with a pole has no peak, so the bulk of the distribution stands in for it.
        return [np.where(peak < typical + 5, np.maximum(peak, typical), typical)[:, 0]]

    # The most likely count jumps as the predictor moves, so its probability is not smooth.
    return at_each(peaks, centred(model, values), None if model.support.discrete else model)[0]


def from_line(support: Domain, point: np.ndarray) -> np.ndarray:
    """The observations at some points of a `grid`."""
    return np.round(point) if support.discrete else support.from_line(point)


def _limits(support: Domain) -> tuple[float, float]:
    """The part of the line that floating point can tell apart from the support's edges."""
    if support.discrete:
        return support.low, LARGEST_COUNT
    if support.period:
        return -support.period, support.period
    if not support.edges:
        return -np.inf, np.inf
    return (-300.0 if support.low == 0 else -35.0), (35.0 if support.high < np.inf else 300.0)


def _on_line(model: Model, values: Values, *, jacobian: bool = True) -> LogDensity:
    support = model.support

    def log_density(point: np.ndarray) -> np.ndarray:
        result = model.kernel.logpdf(from_line(support, point), values)
        if jacobian and support.edges and not support.discrete:
            result = result + np.log(support.slope(point))
        result[result == np.inf] = -np.inf
        return result

    return log_density


@np.errstate(invalid="ignore")
def _summit(
    model: Model, log_density: LogDensity, flat: float = 1e-9
) -> tuple[np.ndarray, np.ndarray]:
    """Zoom in on the highest point; return it and a step that changes the log by ``flat``."""
    support = model.support
    trials: np.ndarray
    if support.period:
        trials = np.linspace(-0.52, 0.52, 105)[None] * support.period
    else:
        scan = (
            np.sinh(np.linspace(-6.4, 6.4, 49)) if support.edges and not support.discrete else _SCAN
        )
        if support.discrete:  # a case of its own for zero could hide the bulk of the counts
            scan = np.maximum(np.round(scan), support.low + (not model.smooth))
        trials = np.unique(np.clip(scan, *_limits(support)))[None]
    for _ in range(24):
        heights = log_density(trials)
        around = np.clip(heights.argmax(axis=1)[:, None] + [-1, 0, 1], 0, trials.shape[1] - 1)
        rows = np.arange(len(heights))[:, None]
        trials, heights = trials[rows % len(trials), around], heights[rows, around]
        mode, width = trials[:, 1:2], trials[:, 2:] - trials[:, :1]
        steep = heights[:, 1] - heights.min(axis=1) > flat
        if not (model.smooth or support.discrete):  # beside a jump, only one side can become flat
            steep &= heights[:, 1] - heights[:, ::2].max(axis=1) > 1e-9
        if not (steep & (width[:, 0] > (2 if support.discrete else 0))).any():
            break
        trials = trials[:, :1] + width * _ZOOM
    return mode, np.maximum(width / 2, 1.0 if support.discrete else 1e-13 * np.abs(mode) + 1e-300)


@np.errstate(invalid="ignore")
def _extent(model: Model, log_density: LogDensity) -> tuple[np.ndarray, ...]:
    """The peak's position and width, and how far the mass reaches on either side of it."""
    support, (mode, step) = model.support, _summit(model, log_density, flat=0.02)
    peak, (low, high) = log_density(mode), _limits(support)
    if support.period:
        low, high = mode - support.period / 2, mode + support.period / 2
    widths, ends = [], []
    for sign in (-1, 1):
        for doublings in (_DOUBLINGS[:24], _DOUBLINGS):  # only heavy tails need them all
            points = np.clip(mode + sign * step * doublings, low, high)
            distance, drop = np.abs(points - mode), peak - log_density(points)
            near = np.logical_and.accumulate(drop < 1, axis=1)
            width = np.maximum((distance * near).max(axis=1, keepdims=True), step)
            heavy = drop - np.log1p(distance / width) < _REACH
            if not (heavy[:, -1] & (points[:, -1] != points[:, -2])).any():
                break
        beyond = (heavy * np.arange(1, len(doublings) + 1)).max(axis=1)
        ends.append(points[np.arange(len(points)), np.minimum(beyond, len(doublings) - 1), None])
        widths.append(width)
    return mode, np.minimum(*widths), *ends


@np.errstate(all="ignore")
def count_rule(
    model: Model, values: Values, mean: np.ndarray, variance: np.ndarray, ratio: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A short rule for counts whose variance is ``ratio`` times a nominal ``variance``.

    It needs no search, and keeps about nine digits for a Tsallis score up to gamma = 2.
    """
    sd = np.sqrt(variance * ratio)
    # A gamma's tail, whose scale is the ratio, bounds that of a count on the side of its skew.
    near, far = 7 * sd, 6 * sd + 20 * ratio - 10
    upwards = mean <= values.get("trials", np.inf) / 2
    low, high = mean - np.where(upwards, near, far), mean + np.where(upwards, far, near)
    points, weights, _ = grid(model, values, 33, (mean, sd, np.maximum(low, 0), high))
    return points, weights


@np.errstate(all="ignore")
def grid(
    model: Model, values: Values, nodes: int = 129, extent: tuple[np.ndarray, ...] | None = None
) -> tuple[np.ndarray, ...]:
    """Points on the line, their normalised weights, and the log of the total mass."""
    support, log_density = model.support, _on_line(model, values)
    (mode, width, low, high), before = extent or _extent(model, log_density), np.inf
    # Across a join, halving the spacing no longer squares the error, and six digits cost too much.
    nodes, tolerance = (
        (nodes, 1e-6) if model.smooth or support.discrete else (max(nodes, 257), 1e-4)
    )
    while True:
        if support.discrete:
            points, spacing = _count_grid(support, width, low, high, nodes)
            if (last := values.get("trials")) is not None and (high >= last).any():
                points, spacing = _up_to(last, low, high >= last, points, spacing, nodes)
        elif support.period:
            points = low + (high - low) * np.linspace(0, 1, nodes)
            spacing = (high - low) / (nodes - 1) * np.r_[0.5, np.ones(nodes - 2), 0.5]
        else:
            first, last = (np.arcsinh((end - mode) / (2 * width)) for end in (low, high))
            rising = np.exp(first + (last - first) * np.linspace(0, 1, nodes))
            falling = 1 / rising  # sinh and cosh would each cost more than this exp
            points = mode + width * (rising - falling)
            spacing = width * (last - first) / (nodes - 1) * (rising + falling)
        heights = log_density(points)
        peak = heights.max(axis=1, keepdims=True)
        density = np.exp(heights - peak)
        weights = density * spacing
        error = 0.0 if support.discrete else _coarse_error(weights, weights * density**2)
        # A small error that falls slowly comes from rounding at an edge, and more nodes are wasted.
        if error < tolerance or before / 8 < error < 1e-4 or nodes >= _MAX_NODES:
            break
        nodes, before = 2 * nodes - 1, error
    total = weights.sum(axis=1, keepdims=True)
    weights *= (weights > 1e-40 * total) / total
    # A node of no weight must not turn 0 * inf into NaN, so it moves onto the nearest that counts.
    first = np.where(weights > 0, points, np.inf).min(axis=1, keepdims=True)
    last = np.where(weights > 0, points, -np.inf).max(axis=1, keepdims=True)
    return np.clip(points, first, last), weights, (np.log(total) + peak)[:, 0]


def _coarse_error(*integrands: np.ndarray) -> float:
    """The relative error of using every other node; using all of them squares it."""
    errors = [np.abs(2 * f[:, ::2].sum(axis=1) / f.sum(axis=1) - 1) for f in integrands]
    return np.nan_to_num(errors).max()


def _count_grid(
    support: Domain, width: np.ndarray, low: np.ndarray, high: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Counts, and how many each stands for.

    Away from zero a smooth sum is as exact on every tenth count as on all of them. A sum that
    starts at zero climbs a ladder whose stride keeps doubling.
    """
    rungs, shares = _ladder(nodes // 2)
    low, high = np.floor(np.nan_to_num(low)), np.where(high < LARGEST_COUNT, high, np.nan)
    stride = np.maximum(width // (nodes // 16), np.ceil((high - low) / _MAX_COUNTS))
    stride = np.maximum(np.nan_to_num(stride), 1)
    from_zero = low <= support.low
    sizes = np.where(from_zero, np.searchsorted(rungs, high), (high - low) / stride)
    steps = np.arange(int(np.where(np.isnan(high), 0, sizes).max()) + 2)
    ladder = np.minimum(steps, len(rungs) - 1)
    points = np.where(from_zero, rungs[ladder], low + stride * steps)
    # Where the mass reaches past the largest count, the sum diverges.
    return points, np.where(from_zero, shares[ladder], stride) + 0 * high


def _up_to(
    last: np.ndarray,
    low: np.ndarray,
    reached: np.ndarray,
    points: np.ndarray,
    spacing: np.ndarray,
    nodes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Where the mass has ``reached`` the ``last`` count, shrink the strides towards both ends."""
    rungs, shares = _ladder(nodes // 2)
    low = np.floor(np.nan_to_num(low))
    span = np.where(reached, last - low, 0)
    if span.max() <= 4 * nodes:
        steps = np.arange(span.max() + 1)
        both, weights = low + steps, 1.0 * (steps <= span)
    else:
        kept = rungs <= 0.9 * span.max()
        # Each end's sum hands over to the other's along a normal curve.
        handed = shares[kept] * ndtr((0.5 - rungs[kept] / np.maximum(span, 1e-9)) * 16)
        both = np.concatenate([low + rungs[kept], last - rungs[kept] + 0 * low], axis=1)
        order = np.argsort(both, axis=1, kind="stable")
        both, weights = (np.take_along_axis(a, order, 1) for a in (both, np.tile(handed, 2)))
    if reached.all():
        return both, weights
    width = max(both.shape[1], int(((points <= last) & ~reached).sum(axis=1).max()))

    def fitted(array: np.ndarray, mode: Any) -> np.ndarray:
        return np.pad(array[:, :width], ((0, 0), (0, max(width - array.shape[1], 0))), mode)

    return (
        np.where(reached, fitted(both, "edge"), fitted(points, "edge")),
        np.where(reached, fitted(weights, "constant"), fitted(spacing, "constant")),
    )


@cache
def _ladder(per_octave: int) -> tuple[np.ndarray, np.ndarray]:
    """Counts with strides 1, 2, 4 …, each stride handing over to the next along a normal curve."""
    strides = 2.0 ** np.arange(40)
    rungs = np.unique(np.outer(strides, np.arange(2 * per_octave + 24)))[:, None]
    reached = ndtr((rungs / strides - per_octave) / 1.3)
    reached[:, 0] = 1.0
    shares = -np.diff(reached, append=0.0) * strides * (rungs % strides == 0)
    return rungs[:, 0], shares.sum(axis=1)
