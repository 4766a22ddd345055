"""Tests of a formula's terms, and families of contrasts with simultaneous limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import fdtrc, stdtrit

from srlib.engine.linalg import equilibrate, solve_positive
from srlib.engine.record import Estimate
from srlib.inference.contrasts import restated, unit
from srlib.inference.hypotheses import run_test
from srlib.inference.intervals import confidence_intervals, pvalues_beside
from srlib.inference.profile import Null
from srlib.models.catalogue import Normal
from srlib.scores.bregman import LogScore, Tsallis

_KNOTS = 40  # SciPy takes about 10 ms for each tail of the studentised range


def _exact_df(fitted: Estimate) -> int | None:
    """n - p for least squares under the expected information, whose t and F laws are exact."""
    objective = fitted.objective
    plain = objective.family is Normal() and objective.score in (LogScore(), Tsallis(1))
    exact = plain and fitted.information == "expected" and objective.others == ("sigma",)
    return objective.n - objective.p if exact else None


def term_test(
    fitted: Estimate, which: int, own: np.ndarray, higher: np.ndarray, method: str
) -> tuple[int, float, float]:
    """Test a term after all that do not contain it: its df, an F-like statistic and a p-value.

    ``own`` and ``higher`` are the positions, in formula ``which``, of its coefficients and of
    those of the terms that contain it. The contrasts of both that are uncorrelated with the second
    are the same under any coding of the factors.
    """
    objective, both = fitted.objective, np.r_[own, higher].astype(int)
    place, d = objective.slices[which], len(own)
    A, scale = equilibrate(objective.named_variance(fitted.sandwich.A[0])[place, place])
    rows = np.zeros((d, len(A)))
    rows[:, both] = null_space(A[np.ix_(higher, both)]).T if len(higher) else np.eye(d)
    fit = restated(fitted, rows / scale, which=which)
    tested = slice(place.start, place.start + d)
    if (df := _exact_df(fitted)) and method == "auto":
        gap, V = fit.named[:, tested], fit.covariance[:, tested, tested]
        F = float((gap @ solve_positive(V, gap[..., None]))[0, 0, 0]) / d * df / objective.n
        return d, F, fdtrc(d, df, F)
    test = run_test(fit, dict.fromkeys(fit.objective.names[tested], 0.0), method, 0)
    if d > 1:
        return d, test.statistic / d, test.pvalue
    # One coefficient's statistic is on the normal scale, and an F is the square of a t.
    t = stdtrit(fit.df[0, place.start], test.pvalue / 2) if test.pvalue else test.statistic
    return d, float(t**2), test.pvalue


def contrast_table(
    fitted: Estimate, rows: np.ndarray, shifts: np.ndarray, alpha: float, levels: int = 0
) -> pd.DataFrame:
    """Estimate ``rows @ coefficients + shifts``, for the first formula.

    For all the differences of so many ``levels``, the limits and p-values are simultaneous.
    """
    fitted.require_interior("standard errors")
    exact, objective = _exact_df(fitted), fitted.objective
    groups = list(_independent(rows @ objective.basis[: objective.p, : objective.p]))
    fits = [restated(fitted, rows[group]) for group in groups]
    if exact:
        fits = [_with_t_law(fit, exact) for fit in fits]
    dfs = np.concatenate([fit.df[0, : len(g)] for fit, g in zip(fits, groups, strict=True)])
    df, method = float(np.median(dfs)), "wald" if exact else "auto"
    if levels > 2:
        alpha = _for_each_pair(alpha, levels, df)
        # A bootstrap would need too many samples so far out in the tails.
        method = "wald" if exact or fitted.located[0] or not fitted.modelled else "adjusted"
    parts = []
    for fit, group in zip(fits, groups, strict=True):
        which = np.arange(len(group))
        table = confidence_intervals(fit, alpha, method, fit.objective.names[: len(group)], 0)
        null = Null(fit, which[:, None], -shifts[group, None])
        columns = {"estimate": fit.named[0, which] + shifts[group], "se": fit.errors[0, which]}
        columns |= {end: table[end].to_numpy() + shifts[group] for end in ("lower", "upper")}
        parts.append(pd.DataFrame(columns | {"pvalue": pvalues_beside(null, table, alpha, method)}))
    table = pd.concat(parts, ignore_index=True)
    if levels > 2:
        table["pvalue"] = _for_any_pair(table["pvalue"].to_numpy(), levels, df)
    return table


def _independent(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Cut rows into runs that are linearly independent, and so can be coefficients together."""
    start, basis = 0, rows[:0]
    for j, row in enumerate(unit(rows)):
        if np.linalg.norm(rest := row - basis.T @ (basis @ row)) < 1e-3:
            yield np.arange(start, j)
            start, basis, rest = j, rows[:0], row
        basis = np.vstack([basis, unit(rest)])
    yield np.arange(start, len(rows))


def _with_t_law(fitted: Estimate, df: int) -> Estimate:
    errors = fitted.errors * np.sqrt(fitted.objective.n / df)
    found = fitted.uncertainty._replace(errors=errors, df=np.full(errors.shape, float(df)))
    return replace(fitted).knowing(uncertainty=found)


def _for_each_pair(alpha: float, levels: int, df: float) -> float:
    """The level for each pair that gives ``alpha`` for all, by Tukey's studentised range."""
    from scipy.optimize import brentq
    from scipy.stats import studentized_range

    def excess(log_level: float) -> float:
        spread = -np.sqrt(2) * stdtrit(df, np.exp(log_level) / 2)
        return np.log(studentized_range.sf(spread, levels, df) / alpha)

    # Between these bounds the excess is nearly linear, so this is quicker than SciPy's own inverse.
    return np.exp(brentq(excess, np.log(alpha / levels**2), np.log(alpha), xtol=1e-8))


@np.errstate(all="ignore")
def _for_any_pair(pvalues: np.ndarray, levels: int, df: float) -> np.ndarray:
    """The inverse of `_for_each_pair`. In the far tail, Bonferroni's bound serves."""
    from scipy.interpolate import CubicSpline
    from scipy.stats import studentized_range

    bound = np.minimum(pvalues * levels * (levels - 1) / 2, 1)
    if (near := bound > 1e-8).any():
        knots, where = np.unique(-np.sqrt(2) * stdtrit(df, pvalues[near] / 2), return_inverse=True)
        grid = knots if len(knots) <= _KNOTS else np.linspace(knots[0], knots[-1], _KNOTS)
        tails = studentized_range.sf(grid, levels, df)
        tails = tails if grid is knots else np.exp(CubicSpline(grid, np.log(tails))(knots))
        bound[near] = np.minimum(tails[where], bound[near])
    return bound
