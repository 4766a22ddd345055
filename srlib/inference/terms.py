"""Tests of a formula's terms, and families of contrasts with simultaneous limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import fdtrc, gammaln, ndtr, stdtrit

from srlib.engine.linalg import equilibrate, joint_axes, solve_positive
from srlib.engine.record import Estimate
from srlib.inference.contrasts import restated, unit
from srlib.inference.hypotheses import run_test
from srlib.inference.intervals import confidence_intervals, pvalues_beside
from srlib.inference.profile import Null
from srlib.models.catalogue import Normal
from srlib.scores.bregman import LogScore, Tsallis

_MAX_WORK = 2e6  # pairs times rows times coefficients; refitting under each takes about a second


def exact_df(fitted: Estimate) -> int | None:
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
    if (
        not fitted.modelled
    ):  # each contrast has its own degrees of freedom, so no coding may pick them
        V = objective.named_variance(fitted.sandwich.V[0])[place, place] / np.outer(scale, scale)
        rows = joint_axes(*((rows @ each @ rows.T)[None] for each in (V, A)))[1][0].T @ rows
    fit = restated(fitted, rows / scale, which=which)
    tested = slice(place.start, place.start + d)
    if (df := exact_df(fitted)) and method == "auto":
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
    exact, objective = exact_df(fitted), fitted.objective
    groups = list(_independent(rows @ objective.basis[: objective.p, : objective.p]))
    fits = [restated(fitted, rows[group]) for group in groups]
    if exact:
        fits = [_with_t_law(fit, exact) for fit in fits]
    dfs = np.concatenate([fit.df[0, : len(g)] for fit, g in zip(fits, groups, strict=True)])
    df, method = float(np.median(dfs)), "wald" if exact else "auto"
    if levels > 2:
        alpha = _for_each_pair(alpha, levels, df)
        # A bootstrap would need too many samples so far out in the tails.
        quick = len(rows) * objective.n * objective.p < _MAX_WORK
        curved = fitted.modelled and not fitted.located[0] and not exact
        method = "adjusted" if curved and quick else "wald"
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
        table["pvalue"] = for_any_pair(table["pvalue"].to_numpy(), levels, df)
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
    return replace(fitted).knowing(uncertainty=found)  # without what the old errors gave


def _for_each_pair(alpha: float, levels: int, df: float) -> float:
    """The level for each pair that gives ``alpha`` for all of them."""
    from scipy.optimize import brentq

    def excess(log_level: float) -> float:
        return np.log(for_any_pair(np.exp([log_level]), levels, df)[0] / alpha)

    return np.exp(brentq(excess, np.log(alpha / levels**2), np.log(alpha), xtol=1e-10))


@np.errstate(all="ignore")
def for_any_pair(pvalues: np.ndarray, levels: int, df: float) -> np.ndarray:
    """The chance that the largest t among all pairs exceeds one whose own p-value is given.

    This is the tail of Tukey's studentised range. SciPy's takes 10 ms for each value, and has no
    digits left below 1e-10.
    """
    df, tails = min(df, 1e7), []
    width = 1 / np.sqrt(2 * df)
    constant = df / 2 * (np.log(df / 2) - 1) - gammaln(df / 2) + np.log(2 / np.sqrt(2 * np.pi))
    for t in -stdtrit(df, np.maximum(pvalues, 1e-60) / 2):
        # The integrand peaks where the estimated scale s has fallen to (1 + t² / df)^(-1/2).
        log_s = -np.log1p(t**2 / df) / 2 + np.linspace(-9 * width - 25 / df, 9 * width, 161)
        weights = np.exp(df * (log_s - np.expm1(2 * log_s) / 2))
        spread = np.sqrt(2) * t * np.exp(log_s)[:, None]
        z = spread / 2 + np.linspace(-8, 8, 81)  # the largest of the means
        wide = -np.expm1((levels - 1) * np.log1p(-np.minimum(ndtr(z - spread) / ndtr(z), 1)))
        chance = levels * np.exp(-(z**2) / 2) * ndtr(z) ** (levels - 1) * wide
        tails.append(np.exp(constant) * np.trapezoid(weights * np.trapezoid(chance, z), log_s))
    return np.clip(tails, pvalues, np.minimum(pvalues * levels * (levels - 1) / 2, 1))
