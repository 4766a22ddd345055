"""Where each of a batch of curves first crosses zero, going outwards from t = 0."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Curves = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the numbers of some curves and a point on each; returns their heights, NaN if undefined."""

_NEAR = np.array([0.75, 1.5, 2.0, 2.5, 3.0])
_FAR = np.array([3.75, 4.5, 5.5, 7.0, 9.0, 12.0, 16.0, 22.0, 30.0, 60.0, 250.0, 1000.0])
_LOST = 16.0  # this far out, an undefined curve has merely run out of floating point


@np.errstate(all="ignore")
def first_crossing(curves: Curves, reach: np.ndarray, *, cheap: bool) -> np.ndarray:
    """Solve for curves that rise with t and are negative at 0, or else positive and searched back.

    ``reach`` (batch, 2) bounds t on each side. The result is infinite for a curve that does not
    cross within it, and NaN for one that becomes undefined first. If evaluations are ``cheap``
    beside the cost of a call, several steps are taken at once.
    """
    size = len(reach)
    everyone, steps = np.arange(size), np.r_[0.0, _NEAR if cheap else []]
    first = curves(np.repeat(everyone, len(steps)), np.minimum(steps, reach[:, 1:]).ravel())
    first = first.reshape(size, -1)
    way = np.where(first[:, 0] > 0, -1.0, 1.0)
    limit = np.where(way > 0, reach[:, 1], reach[:, 0])

    def height(which: np.ndarray, t: np.ndarray) -> np.ndarray:
        return way[which] * curves(which, way[which] * t)

    # The last three points on each curve; once it has crossed, the last two bracket the crossing.
    t, f = np.zeros((3, size)), np.tile(way * first[:, 0], (3, 1))
    grid = np.r_[_NEAR, _FAR]
    known = np.full((size, len(grid)), np.inf)
    known[way > 0, : len(steps) - 1] = first[way > 0, 1:]
    for j, step in enumerate(grid):
        active = np.flatnonzero((f[2] < 0) & (t[2] < limit))
        if (new := active[np.isposinf(known[active, j])]).size:
            ahead = np.minimum(grid[j : j + (4 if cheap else 1)], limit[new, None])
            heights = height(np.repeat(new, ahead.shape[1]), ahead.ravel())
            known[new, j : j + ahead.shape[1]] = np.minimum(heights, 1e300).reshape(ahead.shape)
        t[:, active] = t[1, active], t[2, active], np.minimum(step, limit[active])
        f[:, active] = f[1, active], f[2, active], known[active, j]
    result = np.where((f[2] < 0) | (np.isnan(f[2]) & (t[1] >= _LOST)), np.inf, np.nan)
    crossed = np.flatnonzero(np.isnan(result) & np.isfinite(f[1]))
    result[crossed] = _refine(height, crossed, t[:, crossed], f[:, crossed])
    return way * result


def _refine(height: Curves, which: np.ndarray, t: np.ndarray, f: np.ndarray) -> np.ndarray:
    """Inverse quadratic interpolation inside a bracket, with bisection as its safeguard."""
    low, high, above = t[1].copy(), t[2].copy(), f[2].copy()
    result, active = np.full(len(which), np.nan), np.arange(len(which))
    for round_ in range(60):
        secant = (t[2] - t[1]) / (f[2] - f[1])
        bend = np.nan_to_num((secant - (t[1] - t[0]) / (f[1] - f[0])) / (f[2] - f[0]))
        guess = t[2] - f[2] * secant + bend * f[2] * f[1]
        inside = (guess >= low) & (guess <= high) & (round_ < 8 or round_ % 2 == 1)
        guess = np.where(inside, guess, (low + high) / 2)
        # The error of an interpolated point is about the product of the last three heights.
        done = inside & (np.abs(f[2]) < 1e-4) & ((np.abs(f.prod(axis=0)) < 1e-7) | (round_ > 6))
        narrow = high - low < 1e-4  # standard errors; only a curve that jumps comes to this
        result[active] = np.where(done | (narrow & np.isfinite(above)), guess, np.nan)
        going = ~(done | narrow)
        active, low, high, above, guess = (a[going] for a in (active, low, high, above, guess))
        if not active.size:
            break
        value = height(which[active], guess)
        t, f = np.vstack([t[1:, going], guess]), np.vstack([f[1:, going], value])
        short = value < 0
        low, high = np.where(short, guess, low), np.where(short, high, guess)
        above = np.where(short, above, value)
    return result
