"""Which rows of dependent data are scored together: pairs, neighbours in time, or one alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from srlib.errors import InferenceError

MAX_PAIRS = 10_000_000
MAX_SITES = 5000
_NEIGHBOURS = 10
_AT_ONCE = 2**13


@dataclass(frozen=True)
class Tuples:
    """Some tuples of ``rows`` (width, count), with their ``weights`` and their ``distance``.

    A whole-number distance is part of the formula. If they are ``conditional``, only the first row
    of each is scored, given the others.
    """

    rows: np.ndarray
    weights: np.ndarray | float = 1.0
    distance: np.ndarray | int = 1
    conditional: bool = False

    @cached_property
    def shares(self) -> tuple[np.ndarray, Any]:
        """The rows that are scored, and a sparse matrix of their shares of each tuple."""
        from scipy.sparse import csr_array

        scored = self.rows[:1] if self.conditional else self.rows
        rows, which = np.unique(scored, return_inverse=True)
        tuples = np.broadcast_to(np.arange(scored.shape[1]), scored.shape).ravel()
        return rows, csr_array((np.full(scored.size, 1 / len(scored)), (tuples, which.ravel())))

    def split(self) -> Iterator[Tuples]:
        """The same, a few thousand at a time."""
        for left in range(0, self.rows.shape[1], _AT_ONCE):
            some = slice(left, left + _AT_ONCE)
            parts: Any = (self.weights, self.distance)
            weights, distance = (part[some] if np.ndim(part) else part for part in parts)
            yield Tuples(self.rows[:, some], weights, distance, self.conditional)


class Arrangement(NamedTuple):
    """The ``places`` of the rows, as groups, steps in time or sites; and their ``tuples``."""

    places: np.ndarray
    tuples: tuple[Tuples, ...]


def _arranged(places: np.ndarray, tuples: list[Tuples]) -> Arrangement:
    """A row that is in no tuple enters by its margin."""
    alone = np.full(len(places), True)
    for each in tuples:
        alone[each.rows] = False
    if alone.all():
        raise InferenceError(
            "No two rows are paired, so their correlation cannot be estimated. Check the groups, "
            "times or coordinates, and any within=; or use Normal()."
        )
    tuples = [*tuples, Tuples(np.flatnonzero(alone)[None])]
    return Arrangement(places, tuple(part for each in tuples for part in each.split()))


def _check_count(pairs: float, cure: str) -> None:
    if pairs > MAX_PAIRS:
        raise InferenceError(
            f"There are {pairs:,.0f} pairs of rows, and srlib takes at most {MAX_PAIRS:,}. {cure}"
        )


def in_clusters(groups: np.ndarray) -> Arrangement:
    """Every pair in each of the ``groups``, weighted so that each row counts once in all."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    cure = "Groups so large lose little with model=Normal(), which takes groups= too."
    _check_count(sizes @ (sizes - 1.0) / 2, cure)
    first, rows, weights = np.cumsum(sizes) - sizes, [np.zeros((2, 0), int)], [np.zeros(0)]
    for m in np.unique(sizes[sizes > 1]):
        pairs = first[sizes == m, None] + np.array(np.triu_indices(m, 1))[:, None]
        rows.append(order[pairs.reshape(2, -1)])
        weights.append(np.full(pairs[0].size, 1 / (m - 1)))
    return _arranged(groups, [Tuples(np.hstack(rows), np.concatenate(weights))])


def _later(steps: np.ndarray, lag: int) -> np.ndarray:
    """For each row, the one that is ``lag`` steps on; -1 if there is none."""
    order = np.argsort(steps)
    found = order[np.minimum(np.searchsorted(steps, steps + lag, sorter=order), len(steps) - 1)]
    return np.where(steps[found] == steps + lag, found, -1)


def in_series(steps: np.ndarray, within: float) -> Arrangement:
    """The pairs that are at most ``within`` whole ``steps`` apart."""
    lags, tuples = range(1, int(min(within, np.ptp(steps))) + 1), []
    _check_count((len(steps) - 1) * (len(lags) - 1), "Use a smaller within=.")
    for lag in lags:
        later = _later(steps, lag)
        tuples.append(Tuples(np.stack([np.arange(len(steps)), later])[:, later >= 0], distance=lag))
    return _arranged(steps, tuples)


def among_neighbours(steps: np.ndarray) -> Arrangement:
    """Each row given those just before and after it. A gap ends one series and begins another."""
    rows = np.stack([np.arange(len(steps)), _later(steps, -1), _later(steps, 1)])
    count = (rows >= 0).sum(axis=0)
    ends = np.stack([rows[0], rows[1:].max(axis=0)])[:, count == 2]
    return _arranged(steps, [Tuples(t, conditional=True) for t in (rows[:, count == 3], ends)])


def neighbourhood(sites: np.ndarray) -> float:
    """The default reach of a field's pairs: the median distance to the tenth nearest site."""
    from scipy.spatial import KDTree

    distinct = np.unique(sites, axis=0)
    distances = KDTree(distinct).query(distinct, [min(_NEIGHBOURS + 1, len(distinct))])[0]
    return float(np.median(distances)) * (1 + 1e-9) or 1.0  # a lattice has ties at that distance


def in_field(sites: np.ndarray, within: float) -> Arrangement:
    """The pairs of ``sites`` (n, dimensions) that are at most ``within`` apart."""
    from scipy.spatial import KDTree

    if len(sites) > MAX_SITES:
        raise InferenceError(
            f"The field has {len(sites):,} sites. J is simulated from their joint distribution, "
            f"and srlib takes at most {MAX_SITES:,}. Fit a part of the region, or thin the sites."
        )
    pairs = KDTree(sites).query_pairs(within, output_type="ndarray").T
    _check_count(pairs.shape[1], "Use a smaller within=.")
    distance = np.linalg.norm(sites[pairs[0]] - sites[pairs[1]], axis=1)
    return _arranged(sites, [Tuples(pairs, distance=distance)])
