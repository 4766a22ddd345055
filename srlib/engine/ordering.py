"""An order of the rows that depends on their values alone, and subsamples drawn in that order.

Whatever pairs rows with random numbers does so in this order. The result is then the same however
the user's table was sorted, its levels coded or its terms arranged.
"""

from __future__ import annotations

import numpy as np

from srlib.engine.problem import Problem
from srlib.errors import fixed_stream

_MAX_SORTED = 2**16  # rows; sorting more would take longer than fitting them


def canonical_order(problem: Problem) -> np.ndarray:
    """Sort by leverage, then by the first sample's response, then by its least-squares fit."""
    y = problem.x[0].reshape(problem.n, -1)
    keys = [np.broadcast_to(value, problem.n) for value in problem.known.values()] + list(y.T)
    if design := problem.design:
        fitted = design.matrix @ (y[:, 0] @ design.matrix)
        offset = [] if design.offset is None else [design.offset]
        keys = [_rounded(fitted), *offset, *keys, _rounded(design.leverage)]
    return np.lexsort(keys)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Make ties of values that differ by rounding alone."""
    return np.round(values / (np.abs(values).max() or 1.0), 10)


def in_order(problem: Problem) -> Problem:
    """The same samples, with their rows in the `canonical_order`."""
    return problem.rows(canonical_order(problem))


def thinning(problem: Problem, rows: int) -> np.ndarray | None:
    """About ``rows`` rows at random, with extra ones of high leverage so that rare levels stay.

    None stands for all of them, where there are not many more.
    """
    rows = max(rows, 50 * problem.p)
    if problem.n <= 2 * rows:
        return None
    order = canonical_order(problem) if problem.n <= _MAX_SORTED else slice(None)
    chance = rows / problem.n + (10 * problem.design.leverage[order] if problem.design else 0.0)
    chosen = np.flatnonzero(fixed_stream().random(problem.n) < chance)
    return chosen if isinstance(order, slice) else order[chosen]


def typical_rows(problem: Problem) -> Problem:
    """Enough rows to average a property of their distributions, if those differ in shape."""
    alike = problem.driven in ((), (problem.model.location,))
    alike &= all(np.ndim(v) < 2 for v in problem.fixed.values())
    return problem if alike and not problem.known else thinned(problem, 100)


def thinned(problem: Problem, rows: int) -> Problem:
    """The rows of `thinning`."""
    chosen = thinning(problem, rows)
    return problem if chosen is None else problem.rows(chosen)
