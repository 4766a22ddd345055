"""The choice of a rung: by agreement with the rungs above it, or by estimated squared error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from srlib.engine import dispersion, leverage, linalg, moments
from srlib.engine.assembled import Assembled
from srlib.engine.deletion import Rungs, with_deletions
from srlib.engine.efficiency import normal_efficiency
from srlib.engine.fanning import fanning
from srlib.engine.ladder import ALPHA_PER_ROW, SCREEN_ROWS, Ladder, flexibility, largest_alpha
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinning
from srlib.engine.solver import Status

HEIGHTS = np.linspace(1, 0, 5)
_CANDIDATES = np.r_[np.arange(20, 0, -1) / 20, 0.01]  # of alpha; 0.01 stands for the log score
_HALVINGS = 4
# A squared distance per row, as of a shift by a quarter of sigma or of a scale by a fifth. No model
# fits a large sample exactly, and a smaller disagreement than this is no sign of outliers.
_NEGLIGIBLE = 0.04
_STRICTER = 3.0
_FAN_ALLOWANCE = 8.0


class Choice(NamedTuple):
    """For each sample: the chosen ``alpha`` and ``height``, and the minimum there.

    ``disagreement`` is Lepski's statistic at the bottom rung over its critical value. It is NaN
    if that rung has no regular minimum, or was not compared. ``highest`` is the minimum on the
    highest rung that has one, and ``jump`` the largest disagreement between neighbouring rungs.
    """

    alpha: np.ndarray
    height: np.ndarray
    theta: np.ndarray
    disagreement: np.ndarray
    highest: np.ndarray | None = None
    jump: np.ndarray | None = None


class _Path(NamedTuple):
    """Every rung of every sample: ``theta`` (batch, rungs, k) is NaN where there is no minimum.

    ``compared`` leaves out a variance's power, which few data determine. ``objective`` is flat, and
    goes with ``compared``. ``V`` is the empirical sandwich. ``G`` is the model's information,
    divided by the design effect tr(GV) / k where unequal spread or dependence puts that above 1.
    """

    objective: Objective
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
    objective, solution = flat.approximate(
        flat.scored(alpha.ravel(), height.ravel()), deleting=deleting
    )
    regular = (solution.status == Status.REGULAR)[:, None]
    theta = np.where(regular, solution.theta, flat.start)
    if flat.is_subsampled and deleting:
        objective = with_deletions(objective, theta)
    model, variance = dispersion.with_power_unsure(objective, theta)
    objective, compared = dispersion.held(objective, theta, ("power",))
    _, _, gradient, hessian = objective.totals(compared)
    data = moments.Sandwich(hessian, leverage.variability(objective, compared, groups))
    effect = np.einsum("bij,bji->b", model.G, data.V) / compared.shape[1]
    if (
        groups is None and not objective.model.support.discrete
    ):  # this much is noise, or outliers' doing
        effect /= 1 + 50 / objective.n
    G = linalg.inverse(variance) / np.fmax(effect, 1)[:, None, None]
    if flat.is_subsampled:  # one Newton step brings in all the rows
        compared = compared - (data.A @ gradient[..., None])[..., 0]
    regular &= np.isfinite(G).all(axis=2).all(axis=1, keepdims=True)
    theta, compared = (np.where(regular, part, np.nan) for part in (theta, compared))
    return _Path(
        objective, *(a.reshape(size, count, *a.shape[1:]) for a in (theta, compared, G, data.V))
    )


def _gap(objective: Objective, theta: np.ndarray, other: np.ndarray) -> np.ndarray:
    """``theta - other`` in the units at ``other``, a positive parameter by its logarithm."""
    chart = objective.chart
    positive = (chart.low >= 0) & np.isinf(chart.high)
    return np.where(positive, other * np.log(theta / other), chart.wrap(theta - other))


def _distance(path: _Path, theta: np.ndarray) -> np.ndarray:
    """(θ - θ_rung)' G_rung (θ - θ_rung) / k, from each of ``theta`` (batch, m, k) to each rung."""
    gap = _gap(path.objective, theta[:, :, None], path.compared[:, None])
    return np.nan_to_num(np.einsum("bmri,brij,bmrj->bmr", gap, path.G, gap)) / gap.shape[-1]


@np.errstate(all="ignore")
def by_agreement(ladder: Ladder, groups: np.ndarray | None) -> Choice:
    """The lowest rung that agrees with every rung above it (Lepski 1990).

    The height is interpolated to where the disagreement crosses its critical value, so that it
    moves continuously with the data.
    """
    if (rows := thinning(ladder.objective, SCREEN_ROWS)) is not None:
        # If these rows put the disagreement far below what is negligible, all the rows would too.
        some = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        screened = _compared(ladder.rows(rows), some)
        if (screened.disagreement < 0.25).all():
            return screened
    return _compared(ladder, groups)


def critical_value(objective: Objective, alpha: np.ndarray) -> np.ndarray:
    """The distance (batch, rungs) from each rung that about 1% of clean samples exceed.

    In large samples two rungs differ by about 0.4 of the upper one's variance. The second term,
    fitted to simulations, is for the chance fits that a high rung finds in small ones.
    """
    n, k = objective.count[:, None], len(objective.names)
    if objective.is_binary:  # no scale can shrink, and every rung loses less
        return np.full(alpha.shape, chdtri(k, 0.01) / k * 0.3)
    if (
        objective.model.support.discrete
    ):  # a dispersion is as unsteady on the middle rungs as on the top
        alpha = np.broadcast_to(alpha[:, :1], alpha.shape)
    strain = alpha * flexibility(objective) / n / ALPHA_PER_ROW
    chance_fits = strain**2 * (0.7 + (2400 + 36 * objective.q**2) / n**2)
    apart = 0.4 * np.maximum(alpha, 1)
    if isinstance(objective, Assembled):  # in several dimensions a rung loses more efficiency
        lost = 1 - normal_efficiency(alpha, objective.joint_values or 1) ** 2
        apart = np.maximum(apart, 1.25 * lost)
    return chdtri(k, 0.01) / k * (apart + chance_fits)


def _fan_allowance(ladder: Ladder, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """The factor (batch, 1) by which residuals that fan out raise the critical value.

    A higher rung then follows the narrow end alone, and disagrees though no row is wrong.
    """
    objective = ladder.objective
    if objective.p < 2 or not objective.located:
        return np.ones((len(lowest), 1))
    evidence = np.minimum(fanning(objective, lowest), fanning(objective, highest))
    return _FAN_ALLOWANCE ** evidence[:, None]


def _compared(ladder: Ladder, groups: np.ndarray | None) -> Choice:
    size, each = len(ladder.start), np.arange(len(ladder.start))
    alpha = ladder.alpha_at(HEIGHTS[:, None]).T
    path = _path(ladder, alpha, np.tile(HEIGHTS, (size, 1)), groups)
    regular, rungs = np.isfinite(path.compared).all(axis=2), np.arange(len(HEIGHTS))
    highest = path.theta[each, regular.argmax(axis=1)]
    lowest = path.objective.take(each * len(HEIGHTS) + rungs[-1])
    distance = _distance(path, path.compared) * (rungs[:, None] > rungs)
    chance = critical_value(lowest, alpha) * _fan_allowance(ladder, path.theta[:, -1], highest)
    negligible = _NEGLIGIBLE / (
        4 if lowest.is_binary else 1
    )  # a trial's information is at most 1/4
    tolerated = np.maximum(chance, negligible * lowest.count[:, None] / path.compared.shape[2])
    disagreement = (distance[:, -1] / tolerated).max(axis=1)
    # Once the bottom rung is plainly wrong, less bias is worth tolerating on the others.
    wrong = np.clip(disagreement - 1, 0, 1)[:, None]
    critical = tolerated ** (1 - wrong) * (chance / _STRICTER) ** wrong
    excess = np.sqrt((distance / critical[:, None]).max(axis=2))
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
        moved_by = _distance(path, moved[:, None, : path.compared.shape[2]])[:, 0]
        near = (moved_by / critical * (rungs <= last[:, None])).max(axis=1) < 1.2
        holds = which[near[which] & trial.solution.found]
        theta[holds], height[holds] = moved[holds], between[holds]
    jump = (distance[:, rungs[1:], rungs[:-1]] / tolerated[:, :-1]).max(axis=1)
    disagreement[~regular[:, -1]] = np.nan
    return Choice(ladder.alpha_at(height), height, theta, disagreement, highest, jump)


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
    alpha = np.minimum(_CANDIDATES, largest_alpha(ladder.objective)[:, None])
    alpha = alpha[:, np.r_[True, np.diff(alpha).any(axis=0)]]
    height = ladder.height_at(alpha.T).T
    path = _path(ladder, alpha, height, groups, deleting=False)
    chosen = np.isfinite(path.compared).all(axis=2).argmax(axis=1)
    metric = path.G[each, chosen]
    variance = np.einsum("bij,brij->br", metric, path.V)
    for _ in range(alpha.shape[1]):
        bias = _gap(path.objective, path.compared, path.compared[each, chosen, None])
        error = np.einsum("bri,bij,brj->br", bias, metric, bias) + variance
        chosen = np.nan_to_num(error, nan=np.inf).argmin(axis=1)
    alpha, height, theta = (part[each, chosen] for part in (alpha, height, path.theta))
    return Choice(alpha, height, theta, np.full(size, np.nan))


def fitted(ladder: Ladder, choice: Choice) -> Rungs:
    """Fit the chosen rungs. Where there is none with a minimum, halve alpha until one appears."""
    known = np.isfinite(choice.theta).all(axis=1, keepdims=True)
    for _ in range(_HALVINGS + 1):
        objective = ladder.scored(choice.alpha, choice.height)
        if not known.all():
            lost = np.flatnonzero(~known)
            found = ladder.take(lost).approximate(objective.take(lost)).solution
            choice.theta[lost], known[lost, 0] = found.theta, found.found
        if known.all():
            break
        choice.alpha[~known[:, 0]] /= 2
    else:
        choice.alpha[~known[:, 0]] = ladder.bottom[~known[:, 0]]
    start = np.where(known, ladder.objective.chart.off_edges(choice.theta), ladder.start)
    rungs = ladder.fit(ladder.scored(choice.alpha, choice.height), start)
    rungs.solution.status[~known[:, 0] & rungs.solution.found] = Status.FAILED  # it has collapsed
    return rungs
