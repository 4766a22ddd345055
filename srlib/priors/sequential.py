"""The sequential prior of Berger and Bernardo (1992), with G in place of Fisher's information."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from srlib.engine import moments
from srlib.engine.linalg import log_determinant
from srlib.engine.objective import Objective
from srlib.errors import InferenceError, check_choice, listing
from srlib.priors.godambe import Function, Piece, in_chunks, natural_units, varying, with_rest_at
from srlib.reading.parameters import read_bounds

_GRID = {1: 129, 2: 49, 3: 15, 4: 7}  # points on each axis, by the number of axes


@dataclass(frozen=True)
class Sequential:
    """The prior that treats parameters in turn, as Berger and Bernardo (1992) do, but with G.

    Let h be a group's information when later groups are unknown and earlier ones known. Working
    back from the last group, each gets the conditional prior exp(E log √det h), where the mean is
    over the later groups.

    Parameters
    ----------
    order
        Names, or lists of names, from the most interesting to the least. Names that are left out
        form a last group.
    bounds
        Maps names to the ``(low, high)`` on which the conditional priors are normalised. They are
        needed only if some det h is not a function of its group times a function of the rest, and
        then G may depend on at most four parameters.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> prior = sr.Sequential(["mu", "sigma"])
    >>> theta = {"mu": 0, "sigma": [1, 2, 4]}
    >>> logs = sr.log_prior(sr.Normal(), sr.Brier(), theta, prior=prior)
    >>> np.exp(logs).round(6)
    array([2. , 1. , 0.5])
    """

    order: Sequence[Any]
    bounds: Mapping[str, tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        entries = self.order if isinstance(self.order, list | tuple) else ()
        groups = tuple(tuple(e) if isinstance(e, list | tuple) else (e,) for e in entries)
        names = [name for group in groups for name in group]
        if not (names and all(groups) and all(isinstance(name, str) for name in names)):
            raise InferenceError(
                'order must be a list of names or of lists of names, as in ["rho", ["mu", '
                f'"sigma"]], not {self.order!r}.'
            )
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InferenceError(f"order has {listing(repeated)} twice. List each name once.")
        object.__setattr__(self, "order", groups)

    def __str__(self) -> str:
        return f"sequential ({'; '.join(', '.join(group) for group in self.order)})"

    def supports(self, objective: Objective) -> dict[str, tuple[float, float]]:
        """The bounds, checked against the names of the parameters."""
        return read_bounds(self.bounds, objective.names)

    def pieces(self, objective: Objective, anchor: np.ndarray) -> list[Piece]:
        """The prior's factors."""
        names, free = objective.names, varying(objective)
        groups = [
            [names.index(check_choice("A name in order", name, names)) for name in group]
            for group in self.order
        ]
        groups.append(sorted(set(range(len(names))).difference(*groups)))
        heights = [
            (block, _half_log_h(objective, [j for g in groups[:i] for j in g], group))
            for i, group in enumerate(groups)
            if (block := [j for j in group if j in free])
        ]
        if all(_separates(objective, anchor, *height) for height in heights):
            return [with_rest_at(objective, anchor, *height) for height in heights]
        return [_on_grid(objective, anchor, heights, self.supports(objective))]


def _half_log_h(objective: Objective, earlier: list[int], group: list[int]) -> Function:
    def at(theta: np.ndarray) -> np.ndarray:
        V = objective.named_variance(moments.expected(objective, theta).V)
        before, after = (log_determinant(V[:, js][:, :, js]) for js in (earlier, earlier + group))
        return (before - after) / 2

    return lambda theta: in_chunks(objective, at, theta)


def _separates(
    objective: Objective, anchor: np.ndarray, block: list[int], height: Function
) -> bool:
    """Whether ``height`` is a function of ``block`` plus a function of the rest."""
    chart, k = objective.chart, len(objective.names)
    units = natural_units(objective, anchor, moments.expected(objective, anchor).V)
    steps = np.sin(np.outer([1, 2, 3, 4], np.arange(k) + 1.0) ** 2) / np.sqrt(k)
    theta = chart.from_line(chart.to_line(anchor) + steps * units)
    rest = [j for j in range(k) if j not in block]
    parts = sum(
        with_rest_at(objective, anchor, js, height).log_density(theta) for js in (block, rest)
    )
    return not (np.abs(height(theta) + height(anchor) - parts) > 1e-6).any()


def _on_grid(
    objective: Objective,
    anchor: np.ndarray,
    heights: list[tuple[list[int], Function]],
    bounds: dict[str, tuple[float, float]],
) -> Piece:
    """Run the whole scheme on a grid of unconstrained coordinates, and interpolate the result."""
    from scipy.integrate import simpson
    from scipy.interpolate import RegularGridInterpolator
    from scipy.sparse.linalg import spsolve

    chart, free = objective.chart, varying(objective)
    names = [objective.names[j] for j in free]
    ends = [
        chart.domains[j].to_line(np.array(bounds.get(objective.names[j], np.nan))) for j in free
    ]
    if len(free) not in _GRID or not all(np.isfinite(pair).all() for pair in ends):
        raise InferenceError(
            f"In this order the sequential prior depends on the ranges of {listing(names)}. Give "
            f"Sequential bounds= for each (at most {max(_GRID)}), finite and strictly inside the "
            'parameter space, or put them in one group, or use prior="reference".'
        )
    count = _GRID[len(free)]
    axes = [np.linspace(low, high, count) for low, high in ends]
    point = np.tile(objective.to_named(chart.to_line(anchor)), (count ** len(free), 1))
    point[:, free] = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(len(point), -1)
    theta, shape = chart.from_line(objective.from_named(point)), (count,) * len(free)
    cell = np.log(simpson(np.eye(count)))
    cells = [
        (cell + np.log(chart.domains[j].slope(axis))).reshape(-1, *[1] * (len(free) - 1 - a))
        for a, (j, axis) in enumerate(zip(free, axes, strict=True))
    ]
    log_prior, later = np.zeros(shape), list[int]()
    for block, height in reversed(heights):
        own = [free.index(j) for j in block]
        mass = np.exp(log_prior + sum(cells[a] for a in later))
        mean = (mass * height(theta).reshape(shape)).sum(axis=tuple(later), keepdims=True)
        log_prior += mean - logsumexp(mean + sum(cells[a] for a in own), tuple(own), keepdims=True)
        later += own
    if not np.isfinite(log_prior).all():
        raise InferenceError(
            f"The information is singular somewhere in the bounds of {listing(names)}. Narrow them."
        )
    # The default solver is iterative, and stops at about four digits.
    table = RegularGridInterpolator(
        axes, log_prior, "cubic", bounds_error=False, fill_value=None, solver=spsolve
    )
    return Piece(free, lambda theta: table(objective.to_named(chart.to_line(theta))[:, free]))
