"""The choice of a rung: by agreement with the rungs above it, or by estimated squared error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.engine import dispersion, leverage, moments
from srlib.engine.ladder import Ladder, Rungs, critical_value, largest_alpha, with_deletions
from srlib.engine.problem import Problem
from srlib.engine.solver import Status

HEIGHTS = np.linspace(1, 0, 5)
_CANDIDATES = np.r_[np.arange(20, 0, -1) / 20, 0.01]  # of alpha; 0.01 stands for the log score
_HALVINGS = 4


class Choice(NamedTuple):
    """For each sample: the chosen ``alpha`` and ``height``, and the minimum there.

    ``disagreement`` is Lepski's statistic at the bottom rung over its critical value. It is NaN
    if that rung has no regular minimum, or was not compared. ``highest`` is the minimum on the
    highest rung that has one.
    """

    alpha: np.ndarray
    height: np.ndarray
    theta: np.ndarray
    disagreement: np.ndarray
    highest: np.ndarray | None = None


class _Path(NamedTuple):
    """Every rung of every sample: ``theta`` (batch, rungs, k) is NaN where there is no minimum.

    ``compared`` leaves out a variance's power, which few data determine. ``problem`` is flat, and
    goes with ``compared``. ``V`` is the empirical sandwich. ``G`` is the model's information,
    divided by the design effect tr(GV) / k where unequal spread or dependence puts that above 1.
    """

    problem: Problem
    theta: np.ndarray
    compared: np.ndarray
    G: np.ndarray
    V: np.ndarray


def _path(
    ladder: Ladder,
    alpha: np.ndarray,
    height: np.ndarray,
    groups: np.ndarray | None,
    *,
    deleting: bool = True,
) -> _Path:
    """Fit the rungs at ``alpha`` and ``height``, each (batch, rungs)."""
    size, count = alpha.shape
    flat = ladder.take(np.repeat(np.arange(size), count))
    problem, solution = flat.approximate(
        flat.scored(alpha.ravel(), height.ravel()), deleting=deleting
    )
    regular = (solution.status == Status.REGULAR)[:, None]
    theta = np.where(regular, solution.theta, flat.start)
    if flat.is_subsampled and deleting:
        problem = with_deletions(problem, theta)
    problem, compared = dispersion.held(problem, theta, ("power",))
    G = moments.expected(problem, compared).G
    _, _, gradient, hessian = problem.totals(compared)
    data = moments.Sandwich(hessian, leverage.variability(problem, compared, groups))
    G /= np.fmax(np.einsum("bij,bji->b", G, data.V) / G.shape[-1], 1)[:, None, None]
    if flat.is_subsampled:  # one Newton step brings in all the rows
        compared = compared - (data.A @ gradient[..., None])[..., 0]
    regular &= np.isfinite(G).all(axis=2).all(axis=1, keepdims=True)
    theta, compared = (np.where(regular, part, np.nan) for part in (theta, compared))
    return _Path(
        problem, *(a.reshape(size, count, *a.shape[1:]) for a in (theta, compared, G, data.V))
    )


def _gap(problem: Problem, theta: np.ndarray, other: np.ndarray) -> np.ndarray:
    """``theta - other`` in the units at ``other``, a positive parameter by its logarithm."""
    chart = problem.chart
    positive = (chart.low >= 0) & np.isinf(chart.high)
    return np.where(positive, other * np.log(theta / other), chart.wrap(theta - other))


def _distance(path: _Path, theta: np.ndarray) -> np.ndarray:
    """(θ - θ_rung)' G_rung (θ - θ_rung) / k, from each of ``theta`` (batch, m, k) to each rung."""
    gap = _gap(path.problem, theta[:, :, None], path.compared[:, None])
    return np.nan_to_num(np.einsum("bmri,brij,bmrj->bmr", gap, path.G, gap)) / gap.shape[-1]


@np.errstate(all="ignore")
def by_agreement(ladder: Ladder, groups: np.ndarray | None) -> Choice:
    """The lowest rung that agrees with every rung above it (Lepski 1990).

    The height is interpolated to where the disagreement crosses its critical value, so that it
    moves continuously with the data.
    """
    size, each = len(ladder.start), np.arange(len(ladder.start))
    path = _path(ladder, ladder.alpha_at(HEIGHTS[:, None]).T, np.tile(HEIGHTS, (size, 1)), groups)
    regular, rungs = np.isfinite(path.compared).all(axis=2), np.arange(len(HEIGHTS))
    critical = critical_value(path.problem.take(each * len(HEIGHTS) + rungs[-1]), ladder.top)
    above = rungs[:, None] > rungs
    excess = np.sqrt((_distance(path, path.compared) * above).max(axis=2) / critical[:, None])
    disagrees = np.logical_or.accumulate(excess > 1, axis=1)
    last = np.where(regular & ~disagrees, rungs, -1).max(axis=1)
    theta, height = path.theta[each, last], HEIGHTS[last]
    if (which := np.flatnonzero(disagrees.any(axis=1))).size:
        first = disagrees.argmax(axis=1)
        inside, outside = excess[each, last], excess[each, first]
        between = height + (HEIGHTS[first] - height) * (1 - inside) / (outside - inside)
        part = ladder.take(which)
        trial = part.fit(part.scored(part.alpha_at(between[which]), between[which]), theta[which])
        moved = theta.copy()
        moved[which] = trial.solution.theta
        # The minimum may vanish between two rungs, and the search then ends at another one.
        distance = _distance(path, moved[:, None, : path.compared.shape[2]])[:, 0]
        near = (distance * (rungs <= last[:, None])).max(axis=1) < 1.2 * critical
        holds = which[near[which] & trial.solution.found]
        theta[holds], height[holds] = moved[holds], between[holds]
    disagreement = np.where(regular[:, -1], excess[:, -1] ** 2, np.nan)
    highest = path.theta[each, regular.argmax(axis=1)]
    return Choice(ladder.alpha_at(height), height, theta, disagreement, highest)


def lowest_rung(ladder: Ladder) -> Choice:
    """The efficient rung, without a comparison."""
    size = len(ladder.start)
    theta = np.full(ladder.start.shape, np.nan)
    return Choice(ladder.bottom.copy(), np.zeros(size), theta, np.full(size, np.nan))


@np.errstate(all="ignore")
def by_squared_error(ladder: Ladder, groups: np.ndarray | None) -> Choice:
    """The rung of least estimated mean squared error, by the rule of Basak, Basu and Jones (2021).

    The bias is the distance from a reference estimate, and the variance is the empirical sandwich
    (Warwick and Jones 2005). The most robust rung is the first reference, and each choice is the
    next, until it stays. Both terms are measured in the first's Godambe information, so that
    units do not matter. No row is deleted here, so that gamma itself must answer for outliers.
    """
    size, each = len(ladder.start), np.arange(len(ladder.start))
    alpha = np.minimum(_CANDIDATES, largest_alpha(ladder.problem)[:, None])
    alpha = alpha[:, np.r_[True, np.diff(alpha).any(axis=0)]]
    height = ladder.height_at(alpha.T).T
    path = _path(ladder, alpha, height, groups, deleting=False)
    chosen = np.isfinite(path.compared).all(axis=2).argmax(axis=1)
    metric = path.G[each, chosen]
    variance = np.einsum("bij,brij->br", metric, path.V)
    for _ in range(alpha.shape[1]):
        bias = _gap(path.problem, path.compared, path.compared[each, chosen, None])
        error = np.einsum("bri,bij,brj->br", bias, metric, bias) + variance
        chosen = np.nan_to_num(error, nan=np.inf).argmin(axis=1)
    picked = (part[each, chosen] for part in (alpha, height, path.theta))
    return Choice(*picked, np.full(size, np.nan))  # type: ignore[call-arg]


def fitted(ladder: Ladder, choice: Choice) -> Rungs:
    """Fit the chosen rungs. Where there is none with a minimum, halve alpha until one appears."""
    known = np.isfinite(choice.theta).all(axis=1, keepdims=True)
    for _ in range(_HALVINGS + 1):
        problem = ladder.scored(choice.alpha, choice.height)
        if not known.all():
            lost = np.flatnonzero(~known)
            found = ladder.take(lost).approximate(problem.take(lost)).solution
            choice.theta[lost], known[lost, 0] = found.theta, found.found
        if known.all():
            break
        choice.alpha[~known[:, 0]] /= 2
    else:
        choice.alpha[~known[:, 0]] = ladder.bottom[~known[:, 0]]
    start = np.where(known, choice.theta, ladder.start)
    return ladder.fit(ladder.scored(choice.alpha, choice.height), start)
