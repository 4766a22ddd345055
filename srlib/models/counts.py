"""Built-in models for counts, and for successes in a known number of trials."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import log1p

from srlib.errors import check_count
from srlib.models import quadrature
from srlib.models.catalogue import median_and_spread
from srlib.models.model import Model, Values, built_in
from srlib.models.special import Larger, LogRising

MAX_TRIALS = 10**9


def _poisson_sample(rng: np.random.Generator, size: tuple[int, ...], mean: np.ndarray) -> Any:
    return rng.poisson(np.minimum(mean, 1e18), size)  # NumPy refuses a larger mean


@built_in
@cache
def Poisson() -> Model:
    """The Poisson distribution with the given ``mean``; a formula drives its logarithm.

    The default score fits it within the negative binomial of variance mean + φ mean**q, with φ ≥ 0
    and q from 1 to 2. `Fit.dispersion` says how much wider that came out.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.fit(sr.Poisson(), [2, 4, 3, 1, 5, 3, 40]).params.round(1).to_dict()
    {'mean': 3.1}
    """
    return Model(
        lambda x, mean: x * sp.log(mean) - mean - sp.loggamma(x + 1),
        params={"mean": "positive"},
        support="counts",
        linear=("mean", "log"),
        sample=_poisson_sample,
        start=lambda x: {"mean": np.median(x, axis=-1) + 1 / 3},
        peak=lambda mean: sp.floor(mean) * sp.log(mean) - mean - sp.loggamma(sp.floor(mean) + 1),
        name="Poisson",
    )


def _negative_binomial(x: sp.Expr, mean: sp.Expr, size: sp.Expr) -> sp.Expr:
    kernel = x * sp.log(mean) - (x + size) * log1p(mean / size)
    return kernel + LogRising(0, size, x) - sp.loggamma(x + 1)


def _negative_binomial_start(x: np.ndarray) -> Values:
    median, spread = median_and_spread(x)
    mean = median + 1 / 3
    return {"mean": mean, "size": mean**2 / np.maximum(spread**2 - mean, mean / 2)}


@built_in
@cache
def NegativeBinomial() -> Model:
    """Counts with the given ``mean``, and variance mean + mean**2 / ``size``.

    A formula drives log(mean). As ``size`` grows it becomes `Poisson`, which is the model to use if
    the counts may not be over-dispersed: there, the default score allows for either.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.NegativeBinomial(), [0, 1, 2, 4, 7, 16], score=sr.LogScore())
    >>> fit.params.round(2).to_dict()
    {'mean': 5.0, 'size': 0.91}
    """

    def peak(mean: sp.Expr, size: sp.Expr) -> sp.Expr:
        return _negative_binomial(sp.floor(Larger(mean - mean / size, 0)), mean, size)

    def sample(rng: np.random.Generator, shape: Any, mean: np.ndarray, size: np.ndarray) -> Any:
        return _poisson_sample(rng, shape, mean * rng.standard_gamma(size, shape) / size)

    def rule(_: quadrature.Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = at["mean"]
        return quadrature.count_rule(NegativeBinomial(), at, mean, mean, 1 + mean / at["size"])

    return Model(
        _negative_binomial,
        params={"mean": "positive", "size": "positive"},
        support="counts",
        linear=("mean", "log"),
        sample=sample,
        start=_negative_binomial_start,
        peak=peak,
        quadrature=rule,
        name="NegativeBinomial",
    )


def _binomial_log_density(x: sp.Expr, p: sp.Expr, trials: sp.Expr) -> sp.Expr:
    ways = sp.loggamma(trials + 1) - sp.loggamma(x + 1) - sp.loggamma(trials - x + 1)
    return ways + x * sp.log(p) + (trials - x) * sp.log(1 - p)


def _binomial_peak(p: sp.Expr, trials: sp.Expr) -> sp.Expr:
    return _binomial_log_density(sp.Min(sp.floor((trials + 1) * p), trials), p, trials)


def _binomial_sample(
    rng: np.random.Generator, size: tuple[int, ...], p: np.ndarray, trials: np.ndarray
) -> Any:
    return rng.binomial(np.asarray(trials, dtype=np.int64), p, size)


@built_in
def Binomial(trials: Any = 1) -> Model:
    """The number of successes in ``trials``, each of probability ``p``; a formula drives logit(p).

    ``trials`` is a number, one number for each row or, for `regress`, the name of a column. With
    several trials, the default score fits it within the beta-binomial; see `Fit.dispersion`.

    Examples
    --------
    >>> import srlib as sr
    >>> model = sr.Binomial(trials=[10, 10, 20])
    >>> fit = sr.fit(model, [1, 4, 5], score=sr.LogScore())
    >>> fit.params.round(6).to_dict()
    {'p': 0.25}
    """
    return _with_trials(_binomial, trials, 1)


def _with_trials(declare: Callable[[Any], Model], trials: Any, least: int) -> Model:
    if isinstance(trials, Real):
        return _declared(declare, check_count("trials", trials, least, MAX_TRIALS))
    return declare(trials)


@cache
def _declared(declare: Callable[[Any], Model], trials: int) -> Model:
    return declare(trials)


def _binomial(trials: Any) -> Model:
    binary = isinstance(trials, int) and trials == 1

    def two_terms(gamma: sp.Expr, p: sp.Expr, trials: sp.Expr) -> sp.Expr:
        return sp.exp(gamma * sp.log(p)) + sp.exp(gamma * sp.log(1 - p))

    return Model(
        _binomial_log_density,
        params={"p": (0, 1)},
        support="counts",
        linear=("p", "logit"),
        known={"trials": trials},
        sample=_binomial_sample,
        power_integral=two_terms if binary else None,
        peak=_binomial_peak,
        name="Binomial",
    )


def is_poisson(model: Model) -> bool:
    """Whether ``model`` was made by `Poisson`, in this process or another."""
    return model.sample is _poisson_sample


def is_binomial(model: Model) -> bool:
    """Whether ``model`` was made by `Binomial`."""
    return model.sample is _binomial_sample


@built_in
def BetaBinomial(trials: Any) -> Model:
    """Successes in ``trials`` of probability ``p``, any two of which have the correlation ``rho``.

    The variance is 1 + (trials - 1) rho times the binomial's, and a formula drives logit(p).
    ``trials`` is as in `Binomial`, which is the model to use if rho may be zero.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.BetaBinomial(10), [0, 2, 3, 5, 7, 8, 10], score=sr.LogScore())
    >>> fit.params.round(2).to_dict()
    {'p': 0.5, 'rho': 0.39}
    """
    return _with_trials(_beta_binomial, trials, 2)


def _beta_binomial(trials: Any) -> Model:
    def log_density(x: sp.Expr, p: sp.Expr, rho: sp.Expr, trials: sp.Expr) -> sp.Expr:
        size = 1 / rho - 1
        rising = LogRising(0, size * p, x) + LogRising(0, size * (1 - p), trials - x)
        return _binomial_log_density(x, p, trials) + rising - LogRising(0, size, trials)

    def peak(p: sp.Expr, rho: sp.Expr, trials: sp.Expr) -> sp.Expr:
        size = 1 / rho - 1
        inner = sp.floor((trials + 1) * (size * p - 1) / (size - 2))
        modes = (sp.S.Zero, -Larger(-Larger(inner, 0), -trials), trials)
        return reduce(Larger, (log_density(mode, p, rho, trials) for mode in modes))

    def sample(rng: np.random.Generator, size: Any, p: Any, rho: Any, trials: Any) -> Any:
        a, b = (np.maximum((1 / rho - 1) * share, 1e-300) for share in (p, 1 - p))
        return _binomial_sample(rng, size, rng.beta(a, b, size), trials)

    def rule(_: quadrature.Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, ratio = at["trials"] * at["p"], 1 + (at["trials"] - 1) * at["rho"]
        return quadrature.count_rule(BetaBinomial(2), at, mean, mean * (1 - at["p"]), ratio)

    return Model(
        log_density,
        params={"p": (0, 1), "rho": (0, 1)},
        support="counts",
        linear=("p", "logit"),
        known={"trials": trials},
        sample=sample,
        peak=peak,
        quadrature=rule,
        name="BetaBinomial",
    )
