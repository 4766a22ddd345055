"""Tests of one or several parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, ndtr

from srlib.engine.assembled import Assembled
from srlib.engine.linalg import solve_positive
from srlib.engine.moderation import Moderation
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, Seed, check_rng
from srlib.inference import auto, bootstrap, pivots
from srlib.inference.contrasts import in_terms_of
from srlib.inference.methods import FALLBACKS, check_for_fit, statistics, why_undefined
from srlib.inference.profile import Null, pick
from srlib.reading.joint import flattened
from srlib.reading.parameters import read_values

_JOINT = ("auto", "wald", "score", "adjusted", "bootstrap")


@dataclass(frozen=True)
class Test:
    """The result of a test.

    Attributes
    ----------
    statistic
        For one parameter, signed and on the standard normal scale. For several, on the scale of
        a chi-square with ``df`` degrees of freedom: the ratio W is divided by the mean weight in
        its limit law, a weighted sum of chi-squares.
    pvalue
        Two-sided. From a bootstrap of 1,999 samples it is at least 0.0005, or half that if
        several parameters are tested.
    df
        The number of parameters tested.
    method
        The method that was used.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.regress("Y ~ X1 + X2 + X3", sr.datasets.salinity())
    >>> round(fit.test({"X2": 0}, method="wald").pvalue, 2)
    0.34
    """

    __test__ = False  # keeps pytest from collecting this record

    statistic: float
    pvalue: float
    df: int
    method: str


@np.errstate(all="ignore")
def run_test(fitted: Estimate, given: Any, method: str, rng: Seed) -> Test:
    """Test that some parameters, or contrasts of coefficients, have the ``given`` values."""
    given = flattened("null", given, fitted.objective.family)
    fitted = in_terms_of(fitted, list(given.keys()) if hasattr(given, "keys") else [])
    objective, generator = fitted.objective, check_rng(rng)
    check_for_fit(method, fitted, "tests")
    values = read_values("null", given, objective.domains, closed=method == "wald")
    if not values:
        raise InferenceError(f"null needs at least one value, as in {{{objective.names[0]!r}: 1}}.")
    which = np.array([[objective.names.index(name) for name in values]])
    null = Null(fitted, which, np.array([list(values.values())]))
    if len(values) == 1:
        (statistic,), (method,) = statistics(null, method, generator)
        pvalue = 2 * ndtr(-abs(statistic))
    else:
        methods = joint_methods(null, method)
        for method in methods:
            (statistic,), (pvalue,) = joint(null, method, generator)
            if not np.isnan(pvalue):
                break
    if np.isnan(pvalue):
        raise why_undefined(method, f"at {values}")
    return Test(float(statistic), float(pvalue), len(values), method)


def joint_methods(null: Null, method: str) -> list[str]:
    """The methods to try in turn for a test of several parameters."""
    if method not in _JOINT:
        raise InferenceError(
            f"method={method!r} tests one parameter. For several, use one of {', '.join(_JOINT)}."
        )
    if method != "auto":
        return [method]
    # A joint test needs the most accurate method that any of its parameters does.
    needed = set(auto.first_choice(Null(null.fits, null.which[:1].T, null.value[:1].T)))
    # For counts, the choice would otherwise depend on how levels are coded. An assembled score's
    # J is noisy in many directions, and Wald's statistic would invert it.
    if null.fits.counts or isinstance(null.fits.objective, Assembled):
        needed = {"adjusted"}
    first = auto.last_resort(null.fits) if needed - {"wald", "adjusted"} else min(needed)
    return list(dict.fromkeys([first, *FALLBACKS]))


def joint(null: Null, method: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The statistics and p-values of nulls that all test the same parameters of one fit."""
    statistic, pvalue = _unmoderated(null if method == "bootstrap" else null.recentred, method, rng)
    if moderation := null.fits.moderation:
        return _moderated(moderation, null, statistic, pvalue, method)
    return statistic, pvalue


def _unmoderated(null: Null, method: str, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
    fits, d = null.fits, null.which.shape[1]
    df = np.inf if fits.modelled else pick(fits.df, null.which).min()
    if method in ("wald", "score"):
        wald = null.gap, null.block(null.fits.sandwich.V)
        gap, variance = wald if method == "wald" else pivots.efficient_score(null)
        statistic = (gap * solve_positive(variance, gap[..., None])[..., 0]).sum(axis=1)
        return statistic, chdtrc(d, statistic) if np.isinf(df) else fdtrc(d, df, statistic / d)
    statistic = pivots.adjusted_ratio(null)
    if np.isnan(statistic).all():
        return statistic, statistic
    if method == "bootstrap":
        return statistic, bootstrap.upper_tails(null, rng)
    weights = np.linalg.eigvals(np.nan_to_num(pivots.weights_of_ratio(null))).real
    if np.isfinite(df):  # Satterthwaite's effective number of terms, against an estimated variance
        terms = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        return statistic, fdtrc(terms, df, statistic / d)
    return statistic, np.array(list(map(weighted_chi2_tail, null.ratio, weights, strict=False)))


def _moderated(
    moderation: Moderation, null: Null, statistic: np.ndarray, pvalue: np.ndarray, method: str
) -> tuple[np.ndarray, np.ndarray]:
    """Allow for the data's own variance in a joint test that was made under the model.

    Along each principal contrast, the moderated variance is some multiple w of the model's. The
    chi-square could be divided by w along each, or left alone and referred to a sum with the
    weights w (Box 1954). Noise in w makes the first too liberal and the second too strict, so each
    takes √w.
    """
    which, p, d = null.which[0], moderation.objective.p, null.which.shape[1]
    parts, V = [], np.diag(moderation.objective.named_variance(moderation.expected.V[0]))
    gaps = [null.gap[:, which >= p]]
    if (which < p).any():
        rows = null.rows[:1, which < p, :p].mT
        contrasts = moderation.principal(rows, slice(p))
        plain = np.einsum(
            "jm,jl,lm->m", contrasts[0], moderation.expected.V[0, :p, :p], contrasts[0]
        )
        parts.append(np.vstack([*moderation.of(contrasts), plain]))
        lengths = np.linalg.norm(rows[0], axis=0)
        combination = (
            np.linalg.pinv(rows[0] / lengths) @ np.nan_to_num(contrasts[0]) / lengths[:, None]
        )
        gaps.insert(0, null.gap[:, which < p] @ combination)
    if (shared := which[which >= p]).size:
        parts.append(np.vstack([np.vstack(moderation.named)[:, shared], V[shared]]))
    variance, df, weights, ratio_df, plain = np.hstack(parts)
    chi_square, common = np.where(pvalue < 1e-300, statistic, chdtri(d, pvalue)), 0.0
    noise = 1 / ratio_df
    if method == "wald":
        weights, common = variance / plain, 1 / moderation.spare[0, 0]
        noise = np.maximum(1 / df - common, 0)
    elif method == "adjusted":
        chi_square *= 1 - pivots.restored_share(null.fits)[0]
    roots, squares = np.sqrt(weights), np.hstack(gaps) ** 2 / plain + 1e-300
    factor, shares = squares @ (1 / roots) / squares.sum(axis=1) / roots.mean(), roots / roots.sum()
    # The weights' own noise would make them look more unequal than they are.
    numerator = min(1 / (shares**2 @ (1 / (1 + noise / 2))), d)
    denominator = 1 / max(common + shares @ noise / np.sqrt(d), 1e-9)
    return statistic * factor, fdtrc(numerator, denominator, chi_square * factor / d)


def weighted_chi2_tail(x: float, weights: np.ndarray) -> float:
    """P(Σ weights[j] Z[j]² > x) for standard normal Z.

    The moment generating function is inverted along a parabola through the saddle point, where the
    integrand falls fast and does not oscillate, so even tiny tails keep their digits.
    """
    if x <= 1e-12 * weights.max():
        return 1.0
    x, weights = x / weights.max(), weights / weights.max()

    def log_integrand(s: np.ndarray) -> np.ndarray:
        return -np.log(1 - 2 * np.outer(s, weights)).sum(axis=1) / 2 - s * x - np.log(s)

    candidates = 0.5 / (1 + np.exp(np.linspace(-14, 8, 400)))
    saddle = candidates[log_integrand(candidates).argmin()]
    width = (saddle**-2 + (2 * weights**2 / (1 - 2 * saddle * weights) ** 2).sum()) ** -0.5
    bend = 0.25 / np.sqrt(len(weights))
    even, spacing = np.linspace(0, 16, 1601, retstep=True)
    y = np.sinh(even)
    s = saddle + width * (1j * y + bend * y**2)
    values = (np.exp(log_integrand(s)) * width * (1j + 2 * bend * y) * np.cosh(even)).imag
    return float(np.clip(np.trapezoid(values, dx=spacing) / np.pi, 0, 1))
