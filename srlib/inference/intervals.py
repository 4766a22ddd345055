"""Confidence intervals and curves, by inverting the tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import exprel, ndtr, ndtri, stdtrit

from srlib.engine.assembled import Assembled
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, Seed, check_choice, check_number, check_rng, listing
from srlib.inference import auto, bootstrap, pivots
from srlib.inference.crossing import first_crossing
from srlib.inference.methods import FALLBACKS, PIVOTS, check_for_fit, statistics, why_undefined
from srlib.inference.profile import Null, pick
from srlib.reading.joint import entry_names
from srlib.reading.parameters import read_names

_MAX_CURVE = 2000
_ROUNDS = 6
_SETTLED = 0.5  # standard errors; over this distance a critical value moves less than its noise


@dataclass(frozen=True)
class _Ends:
    """Ends of intervals: of parameter ``which`` (ends, 1), the lower where ``sides`` is 1."""

    fits: Estimate
    which: np.ndarray
    sides: np.ndarray

    def take(self, where: np.ndarray) -> _Ends:
        return _Ends(self.fits.take(where), self.which[where], self.sides[where])

    def at(self, t: np.ndarray) -> Null:
        """The nulls ``t`` standard errors outwards; at infinity, the edges of the domain."""
        fits, chart = self.fits, self.fits.objective.chart
        travel = np.clip(
            -(self.sides * t)[:, None] * fits.strides, -chart.half_turn, chart.half_turn
        )
        value = chart.from_line(fits.objective.to_named(fits.point) + travel)
        return Null(fits, self.which, pick(value, self.which))

    def solve(self, pivot: Callable[[Null], np.ndarray], critical: np.ndarray) -> np.ndarray:
        """How far out the ``pivot`` first reaches each ``critical`` value."""
        objective, chart = self.fits.objective, self.fits.objective.chart
        outwards = self.sides[:, None] * [1, -1]
        far = np.where(np.isfinite(chart.high - chart.low), 25.0, 100.0)[self.which]
        room = far - outwards * pick(self.fits.point, self.which) * (far < 100)
        room = np.where(chart.bounded[self.which], room, 0.999 * chart.half_turn[self.which])

        # Each end keeps its furthest fit short of the crossing, and its latest, to start from.
        points = np.broadcast_to(self.fits.point, (2, len(self.sides), len(objective.names))).copy()
        reached = np.zeros((2, len(self.sides)))

        def curves(where: np.ndarray, t: np.ndarray) -> np.ndarray:
            nearer = np.abs(reached[:, where] - t).argmin(axis=0)
            null = replace(self.take(where).at(t), origin=points[nearer, where])
            heights = self.sides[where] * (pivot(null) - critical[where])
            theta = (null.recentred if pivot is pivots.adjusted else null).theta
            for slot, kept in enumerate([heights * t < 0, np.isfinite(heights)]):
                points[slot, where[kept]] = chart.to_line(theta[kept])
                reached[slot, where[kept]] = t[kept]
            return heights

        cheap = len(self.sides) * (objective.x[0].size + len(objective.names) ** 3) < 30_000
        return first_crossing(curves, room / pick(self.fits.strides, self.which), cheap=cheap)


@np.errstate(all="ignore")
def limits(
    fits: Estimate, which: np.ndarray, alpha: float, method: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper limits (batch, 2) of parameters ``which`` (batch,), and each one's method."""
    twice = np.repeat(np.arange(len(which)), 2)
    ends = _Ends(fits.take(twice), which[twice, None], np.tile([1.0, -1.0], len(which)))
    names = np.full(len(which), method, dtype=object)
    if method == "auto":
        names = auto.first_choice(Null(fits, which[:, None], pick(fits.named, which[:, None])))
    result, critical = np.full(len(twice), np.nan), -ndtri(alpha / 2) * ends.sides
    for name in ("skew", *(other for other in PIVOTS if other != "skew"), "bootstrap"):
        if not (chosen := np.flatnonzero(names[twice] == name)).size:
            continue
        part = ends.take(chosen)
        if name == "wald":
            result[chosen] = _wald(part, alpha)
        elif name == "bootstrap":
            result[chosen] = part.at(_bootstrap(part, alpha, rng)).value[:, 0]
        else:
            t = part.solve(PIVOTS[name], critical[chosen])
            result[chosen] = part.at(t).value[:, 0]
            if method == "auto" and name == "skew":
                there = part.at(np.where(np.isfinite(t), t, 2.0))
                sound = auto.skew_suffices(there, pivots.root_terms(there)) & ~np.isnan(t)
                names[twice[chosen[~sound]]] = auto.last_resort(fits)
    pairs = result.reshape(-1, 2)
    centre = pick(fits.uncertainty.centre, which[:, None])[:, 0]
    # A sound interval may exclude the raw minimum of a regression's scale, or of anything if it is
    # far narrower than usual.
    biased = (which >= fits.objective.p) & (fits.objective.p > 0) & (fits.information == "expected")
    biased |= alpha > 0.1
    for name in FALLBACKS if method == "auto" else ():
        holds = (pairs[:, 0] <= centre) & (centre <= pairs[:, 1])
        holds |= biased & (pairs[:, 0] < pairs[:, 1])
        if (left := np.flatnonzero(~holds & (names != name))).size:
            pairs[left], names[left] = limits(fits.take(left), which[left], alpha, name, rng)
    return pairs, names


def _wald(ends: _Ends, alpha: float) -> np.ndarray:
    fits, chart = ends.fits, ends.fits.objective.chart
    centre, error, df = (
        pick(a, ends.which)[:, 0] for a in (fits.uncertainty.centre, fits.errors, fits.df)
    )
    reach, growth = ends.sides * stdtrit(df, alpha / 2), pick(fits.uncertainty.growth, ends.which)
    limit = centre + error * reach * exprel(growth[:, 0] * reach)
    if isinstance(fits.objective, Assembled):
        limit = np.clip(limit, *(edge[ends.which[:, 0]] for edge in (chart.low, chart.high)))
    return np.where(fits.regular, limit, np.nan)


def _bootstrap(ends: _Ends, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """Simulate at provisional limits, and solve again with the critical values found there.

    Those can change fast, as where distant nulls give separated samples. So each simulation also
    says whether its own null is rejected, and the next one stays between the two kinds.
    """
    goals = ends.sides * pivots.unmoderated_quantile(ends.fits, ends.which, alpha)
    t = ends.solve(pivots.adjusted_root, goals)
    at = np.where(np.isfinite(t), t, 2.0)
    accepted, rejected = np.full(len(t), -np.inf), np.full(len(t), np.inf)
    # An interval needs both its ends, so neither is simulated unless both can be.
    both = np.repeat(bootstrap.simulable(ends.at(at)).reshape(-1, 2).all(axis=1), 2)
    t[~both], moving = np.nan, np.flatnonzero(both)
    for _ in range(_ROUNDS):
        if not moving.size:
            break
        part, before = ends.take(moving), at[moving]
        null = part.at(before)
        critical, everywhere = bootstrap.critical_values(null, goals[moving], alpha, rng)
        t[moving] = found = part.solve(pivots.adjusted_root, critical)
        if everywhere:
            break
        rejects = part.sides * (pivots.adjusted_root(null) - critical) > 0
        rejected[moving[rejects]], accepted[moving[~rejects]] = before[rejects], before[~rejects]
        low, high = accepted[moving], rejected[moving]
        trusted = np.abs(found - before) <= _SETTLED
        inside = trusted | (found > np.maximum(low, 0)) & (found < high) | np.isinf(high)
        t[moving] = at[moving] = np.where(
            inside | np.isnan(found), found, (np.maximum(low, 0) + high) / 2
        )
        moving = moving[np.isfinite(t[moving]) & ~trusted & (high - low > _SETTLED / 2)]
    return t


@np.errstate(all="ignore")
def pvalues_beside(
    null: Null, table: pd.DataFrame, alpha: float, method: str, rng: Seed = 0
) -> np.ndarray:
    """The p-values of nulls, one for each of the `confidence_intervals` in ``table``."""
    statistic, wald = pivots.wald(null), (table["method"] == "wald").to_numpy()
    if (rest := np.flatnonzero(~wald)).size:
        statistic[rest] = statistics(null.take(rest), method, check_rng(rng))[0]
    values = pick(null.named, null.which)[:, 0]
    inside = (table["lower"].to_numpy() <= values) & (values <= table["upper"].to_numpy())
    return agreeing(2 * ndtr(-np.abs(statistic)), inside, alpha)


def agreeing(pvalue: Any, inside: Any, alpha: float) -> np.ndarray:
    """Put p-values above ``alpha`` just where their null values are ``inside`` the intervals.

    This matters only beside a limit, where a test and an interval may have used other simulations.
    """
    return np.where(inside, np.maximum(pvalue, alpha), np.minimum(pvalue, alpha * (1 - 1e-9)))


def confidence_intervals(
    fitted: Estimate, alpha: float, method: str, names: Any, rng: Seed
) -> pd.DataFrame:
    """Give ``lower``, ``upper`` and ``method`` for each of ``names``."""
    check_for_fit(method, fitted, "intervals")
    known = fitted.objective.names
    names, alpha = (
        read_names(entry_names(names, fitted.objective), known),
        check_number("alpha", alpha, 0, 1),
    )
    which = np.array([known.index(name) for name in names])
    ends, used = limits(fitted, which, alpha, method, check_rng(rng))
    if (undefined := np.isnan(ends).any(axis=1)).any():
        raise why_undefined(method, f"short of a limit for {listing(np.array(names)[undefined])}")
    if (empty := ends[:, 0] >= ends[:, 1]).any() and method in ("modified", "skew"):
        raise InferenceError(
            f"The {method!r} statistic rejects every value of {listing(np.array(names)[empty])} "
            'near the estimate: its corrections are too large. Use method="bootstrap" or "auto".'
        )
    return pd.DataFrame({"lower": ends[:, 0], "upper": ends[:, 1], "method": used}, index=names)


@np.errstate(all="ignore")
def confidence_curve(
    fitted: Estimate, name: str, values: Any, method: str, rng: Seed
) -> pd.DataFrame:
    """The test of each value: its ``statistic``, ``pvalue``, ``confidence`` and ``method``."""
    check_for_fit(method, fitted, "intervals")
    fits, objective = fitted, fitted.objective
    j = objective.names.index(check_choice("name", name, objective.names))
    if values is None:
        ends = _Ends(fits, np.full((81, 1), j), -np.ones(81))
        values = ends.at(np.linspace(-4, 4, 81)).value
    domain = objective.chart.domains[j]
    values = [check_number("Each value", v, domain.low, domain.high) for v in np.ravel(values)]
    if not 0 < len(values) <= _MAX_CURVE:
        raise InferenceError(f"Give 1 to {_MAX_CURVE:,} values, not {len(values):,}.")
    null = Null(fits, np.full((len(values), 1), j), np.array(values)[:, None])
    statistic, used = statistics(null, method, check_rng(rng))
    pvalue = 2 * ndtr(-np.abs(statistic))
    table = {"statistic": statistic, "pvalue": pvalue, "confidence": 1 - pvalue, "method": used}
    return pd.DataFrame(table, index=pd.Index(values, name=name))
