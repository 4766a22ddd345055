"""Statistics for one parameter that are nearly standard normal under the null.

Each takes a batch of nulls, is positive when the estimate exceeds the null value, and is NaN where
it is undefined.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from srlib.engine.leverage import variability
from srlib.engine.linalg import solve_positive
from srlib.engine.moments import Sandwich
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.restoration import lost_share
from srlib.expansions.cumulants import Cumulants, RootTerms
from srlib.inference.profile import Null, pick
from srlib.models.interpolation import at_each
from srlib.models.model import Values
from srlib.scores.terms import GAMMA

_SHAPE_ROWS = 4  # by simulation, for the GEV


def to_normal(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Put a t statistic on the normal scale."""
    if np.isinf(df).all():
        return statistic
    tail = np.maximum(stdtr(df, -np.abs(statistic)), 1e-300)
    return np.where(np.isinf(df), statistic, -np.sign(statistic) * ndtri(tail))


def moderate(null: Null, root: np.ndarray) -> np.ndarray:
    """Allow for the data's own variance in a statistic that is standard normal under the model."""
    ratio, df = (
        pick(part, null.which)[:, 0]
        for part in (null.fits.uncertainty.ratio, null.fits.uncertainty.ratio_df)
    )
    return to_normal(root / np.sqrt(ratio), df)


def unmoderated_quantile(fits: Estimate, which: np.ndarray, alpha: float) -> np.ndarray:
    """The size of statistic that `moderate` takes to the two-sided critical value of ``alpha``."""
    ratio, df = (
        pick(part, which)[:, 0] for part in (fits.uncertainty.ratio, fits.uncertainty.ratio_df)
    )
    return -stdtrit(df, alpha / 2) * np.sqrt(ratio)


def wald(null: Null) -> np.ndarray:
    """The distance from the estimate in standard errors."""
    fits = null.fits
    gap = null.gap + pick(fits.uncertainty.centre - fits.named, null.which)
    gap, growth = gap / pick(fits.errors, null.which), pick(fits.uncertainty.growth, null.which)
    if growth.any():
        gap = np.where(growth == 0, gap, -np.log(np.maximum(1 - growth * gap, 1e-300)) / growth)
    statistic = np.where(fits.regular, gap[:, 0], np.nan)
    return to_normal(statistic, pick(fits.df, null.which)[:, 0])


def efficient_score(null: Null) -> tuple[np.ndarray, np.ndarray]:
    """The Newton step (batch, d) back from the null in the tested parameters, and its variance."""
    fits, objective = null.fits, null.fits.objective
    A, J = null.sandwich.A, null.sandwich.J
    if fits.information in ("empirical", "corrected"):
        J = variability(objective, null.theta, fits.groups)
    step = -null.rows @ A @ objective.totals(null.theta).gradient[..., None]
    return step[..., 0], null.block(A @ J @ A)


def score(null: Null) -> np.ndarray:
    """The gradient at the constrained estimate over its standard deviation there."""
    step, variance = efficient_score(null)
    return moderate(null, step[:, 0] / np.sqrt(variance[:, 0, 0]))


def weights_of_ratio(null: Null) -> np.ndarray:
    """The matrix (batch, d, d) whose eigenvalues weight the chi-squares in the limit law of W.

    A density with a pole can give the score infinite variance under a distant null. The weights at
    the estimate, which have the same limit, then stand in.
    """

    def weights(sandwich: Sandwich) -> np.ndarray:
        return solve_positive(null.block(sandwich.A), null.block(sandwich.V))

    result = weights(null.sandwich)
    if not (finite := np.isfinite(result).all(axis=(1, 2), keepdims=True)).all():
        result = np.where(finite, result, weights(null.fits.sandwich))
    return result


def adjusted_ratio(null: Null) -> np.ndarray:
    """W over the mean of its weights, for any number of parameters."""
    return null.ratio / np.einsum("bjj->bj", weights_of_ratio(null)).mean(axis=1)


def adjusted_root(null: Null) -> np.ndarray:
    """r_adj = r / √mu1, equation (11) of Mameli and Ventura."""
    return np.sign(null.gap[:, 0]) * np.sqrt(adjusted_ratio(null))


def restored_share(fits: Estimate) -> np.ndarray:
    """The share (batch,) by which a moderated ratio is shrunk for the parameters beside it.

    For the coefficients that is p / n, as in a t test. A free shape costs more rows than one.
    """
    objective = fits.objective
    shapes = _SHAPE_ROWS * min(objective.shapes, 2) / (objective.count + _SHAPE_ROWS)
    share = 1 - (1 - lost_share(objective)) * np.maximum(1 - shapes, 0.25)
    return share * bool(fits.moderation and objective.nuisance)


def wald_share(null: Null) -> np.ndarray:
    """How far Wald's statistic takes over from r_adj for a coefficient: wholly, at dispersion 2.

    With a dispersion held at its estimate, the score's asymmetry is no guide to the estimator's.
    It takes over too where a spread has a predictor, as Welch's t does from the likelihood ratio.
    """
    fits, objective = null.fits, null.fits.objective
    share = np.clip(objective.fixed.get("dispersion", 1.0) - 1, 0, 1)
    share = 1.0 if len(objective.predictors) > 1 else share
    linear = bool(fits.moderation and objective.design) & fits.regular
    return share * linear * (null.which[:, 0] < objective.p)


def adjusted(null: Null) -> np.ndarray:
    """r_adj. Under the moderated information, a scale's lost degrees of freedom are counted.

    There, too, a score that levels off cannot keep a very distant null plausible: the root grows by
    as much as the null lies past Wald's 99.99% limit.
    """
    fits = null.fits
    root = moderate(null, adjusted_root(null.recentred) * np.sqrt(1 - restored_share(fits)))
    if (share := wald_share(null)).any():
        root = np.where(share < 1, root, 0) * (1 - share) + share * wald(null)
    if fits.information != "moderated" or not fits.objective.loss.bounded:
        return root
    chart = fits.objective.chart
    line = chart.to_line(fits.uncertainty.centre)
    gap = pick(line - chart.to_line(null.named), null.which) / pick(fits.strides, null.which)
    distance = np.abs(to_normal(gap, pick(fits.df, null.which)))[:, 0]
    beyond = np.where(fits.regular, np.maximum(distance + ndtri(1e-4 / 2), 0), 0)
    return np.copysign(np.hypot(root, beyond), root)


def root_terms(null: Null) -> RootTerms:
    """The cumulants of the signed root at the constrained estimate."""
    objective, interest = null.fits.objective, null.rows[:, 0]
    values = objective.centred_values(null.theta)
    by_row = (
        not objective.alike
        or objective.weights is not None
        or any(map(np.ndim, objective.fixed.values()))
    )
    if by_row or np.ptp(null.which) or any(value.shape[1] > 1 for value in values.values()):
        terms = _root_terms(objective, null.theta, interest)
    else:
        # The nulls differ only in a few shared parameters, in which the terms are smooth.
        def at(values: Values) -> list[np.ndarray]:
            gamma = values[GAMMA.name]
            theta = np.hstack(
                [np.zeros((len(gamma), objective.p)), *(values[n] for n in objective.others)]
            )
            alike = objective.take(slice(1)).scored_by(objective.score, gamma[:, 0])
            return [_root_terms(alike, theta, np.repeat(interest[:1], len(theta), axis=0))]

        terms = null.each(at_each(at, values, objective.model, width=len(null))[0][:, 0])
    return RootTerms(*terms.T)


def _root_terms(objective: Objective, theta: np.ndarray, interest: np.ndarray) -> np.ndarray:
    """The terms (batch, 4), a few nulls at a time."""
    k = len(objective.names)
    width = max(2**16 // max(k**3, k * objective.n * bool(objective.main)), 1)
    batches = (slice(left, left + width) for left in range(0, len(theta), width))
    parts = [Cumulants(objective.take(b), theta[b]).root(interest[b]) for b in batches]
    return np.concatenate(parts, axis=1).T


def modified(null: Null) -> np.ndarray:
    """r_M = (r - m) / √(mu1 + v), equation (13); undefined where that variance is not positive."""
    return moderate(null, _standardised(null, root_terms(null)))


def _standardised(null: Null, terms: RootTerms) -> np.ndarray:
    variance = terms.mu1 + terms.v
    return (null.root - terms.m) / np.sqrt(np.where(variance > 0, variance, np.nan))


def skew(null: Null, terms: RootTerms | None = None) -> np.ndarray:
    """r_M with its skewness removed by the monotone cubic of Hall (1992)."""
    terms = terms or root_terms(null)
    t, a = _standardised(null, terms), -terms.rho3 / 6
    return moderate(null, t + a * (t**2 - 1) + a**2 * t**3 / 3)
