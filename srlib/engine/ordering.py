"""An order of the rows that depends on their values alone, and subsamples drawn in that order.

Whatever pairs rows with random numbers does so in this order. The result is then the same however
the user's table was sorted, its levels coded or its terms arranged.
"""

from __future__ import annotations

import numpy as np

from srlib.engine.objective import Objective
from srlib.errors import fixed_stream

_MAX_SORTED = 2**16  # rows; sorting more would take longer than fitting them


def canonical_order(objective: Objective) -> np.ndarray:
    """Sort by leverage, then by the first sample's response, then by its least-squares fit."""
    y = objective.x[0].reshape(objective.n, -1)
    keys = [np.broadcast_to(value, objective.n) for value in objective.known.values()] + list(y.T)
    keys += [value[0] for value in objective.fixed.values() if np.ndim(value) == 2]
    for design in reversed([each.covariates for each in objective.predictors.values()]):
        fitted = design.matrix @ (y[:, 0] @ design.matrix)
        offset = [] if design.offset is None else [design.offset]
        keys = [rounded(fitted), *offset, *keys, rounded(design.leverage)]
    return np.lexsort(keys)


def rounded(values: np.ndarray) -> np.ndarray:
    """Make ties of values that differ by rounding alone."""
    return np.round(values / (np.abs(values).max() or 1.0), 10)


def in_order(objective: Objective) -> Objective:
    """The same samples, with their rows in the `canonical_order`."""
    return objective.rows(canonical_order(objective))


def thinning(objective: Objective, rows: int) -> np.ndarray | None:
    """About ``rows`` rows at random, with extra ones of high leverage so that rare levels stay.

    None stands for all of them, where there are not many more.
    """
    rows = max(rows, 50 * objective.q)
    if objective.n <= 2 * rows or not objective.thinnable:
        return None
    order = canonical_order(objective) if objective.n <= _MAX_SORTED else slice(None)
    leverage = sum(each.covariates.leverage[order] for each in objective.predictors.values())
    chance = rows / objective.n + 10 * leverage
    chosen = np.flatnonzero(fixed_stream().random(objective.n) < chance)
    return chosen if isinstance(order, slice) else order[chosen]


def typical_rows(objective: Objective) -> Objective:
    """Enough rows to average a property of their distributions, if those differ in shape."""
    alike = objective.alike and all(np.ndim(v) < 2 for v in objective.fixed.values())
    return objective if alike and not objective.known else thinned(objective, 100)


def thinned(objective: Objective, rows: int) -> Objective:
    """The rows of `thinning`."""
    chosen = thinning(objective, rows)
    return objective if chosen is None else objective.rows(chosen)
