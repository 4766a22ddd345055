"""Built-in models for responses that are heavy-tailed, skewed, positive or counted."""

from __future__ import annotations

import math
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtri, stdtrit

from srlib.errors import check_count, check_number
from srlib.models.catalogue import log_gamma_start, median_and_spread
from srlib.models.model import Model, Values
from srlib.models.special import IfPositive

MAX_TRIALS = 10**9


@cache
def StudentT(df: float) -> Model:
    """Student's t with ``df`` degrees of freedom, location ``mu`` and scale ``sigma``.

    ``df`` is given, from 0.5 to 1,000,000; 1 is the Cauchy distribution.

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> fit = sr.fit(sr.StudentT(4), times, score=sr.LogScore())
    >>> fit.params.round(1).to_dict()
    {'mu': 27.5, 'sigma': 4.5}
    """
    df = check_number("df", df, 0.5, 1e6, closed=True)
    nu = sp.nsimplify(df, rational=True)

    def log_area(power: sp.Expr) -> sp.Expr:
        """The log of the integral of (1 + z**2 / nu)**-power."""
        upper, lower = (sp.loggamma(power - half, evaluate=False) for half in (sp.S.Half, 0))
        return sp.log(nu * sp.pi) / 2 + upper - lower

    def log_peak(sigma: sp.Expr) -> sp.Expr:
        return -sp.log(sigma) - log_area((nu + 1) / 2).evalf(20)

    def start(x: np.ndarray) -> Values:
        mu, spread = median_and_spread(x)
        return {"mu": mu, "sigma": spread * ndtri(0.75) / stdtrit(df, 0.75)}

    return Model(
        lambda x, mu, sigma: (
            log_peak(sigma) - (nu + 1) / 2 * sp.log(1 + (x - mu) ** 2 / (nu * sigma**2))
        ),
        params={"mu": "real", "sigma": "positive"},
        linear=("mu", "identity"),
        sample=lambda rng, size, mu, sigma: mu + sigma * rng.standard_t(df, size),
        start=start,
        power_integral=lambda gamma, mu, sigma: sp.exp(
            gamma * log_peak(sigma) + sp.log(sigma) + log_area(gamma * (nu + 1) / 2)
        ),
        peak=lambda mu, sigma: log_peak(sigma),
        name=f"StudentT({df:g})",
    )


def _gumbel_start(x: np.ndarray) -> Values:
    median, spread = median_and_spread(x)
    sigma = spread / 1.1372  # the scaled MAD of a standard Gumbel variable
    return {"mu": median + sigma * math.log(math.log(2)), "sigma": sigma}


@cache
def Gumbel() -> Model:
    """The Gumbel distribution of maxima, with mode ``mu`` and scale ``sigma``.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Gumbel().log_density
    -log(sigma) - exp(-(-mu + x)/sigma) - (-mu + x)/sigma
    """

    def log_density(x: sp.Expr, mu: sp.Expr, sigma: sp.Expr) -> sp.Expr:
        z = (x - mu) / sigma
        return -z - sp.exp(-z) - sp.log(sigma)

    return Model(
        log_density,
        params={"mu": "real", "sigma": "positive"},
        linear=("mu", "identity"),
        sample=lambda rng, size, mu, sigma: mu + sigma * rng.gumbel(size=size),
        start=_gumbel_start,
        power_integral=lambda gamma, mu, sigma: sp.exp(
            sp.loggamma(gamma) - gamma * sp.log(gamma) - (gamma - 1) * sp.log(sigma)
        ),
        peak=lambda mu, sigma: -1 - sp.log(sigma),
        name="Gumbel",
    )


def _gamma_log_density(x: sp.Expr, mean: sp.Expr, shape: sp.Expr) -> sp.Expr:
    kernel = shape * (sp.log(x) - sp.log(mean) - x / mean) - sp.log(x)
    return kernel + shape * sp.log(shape) - sp.loggamma(shape)


def _gamma_power_integral(gamma: sp.Expr, mean: sp.Expr, shape: sp.Expr) -> sp.Expr:
    a = IfPositive(gamma * (shape - 1) + 1)  # otherwise the integral diverges
    area = sp.loggamma(a) - a * sp.log(gamma)
    return sp.exp(area - gamma * sp.loggamma(shape) + (gamma - 1) * (sp.log(shape) - sp.log(mean)))


@np.errstate(all="ignore")
def _gamma_start(x: np.ndarray) -> Values:
    logged = log_gamma_start(np.log(x))
    return {"mean": logged["alpha"] * logged["beta"], "shape": logged["beta"]}


@cache
def Gamma() -> Model:
    """The gamma distribution with the given ``mean`` and ``shape``; a formula drives log(mean).

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Gamma(), [1, 2, 3, 6], score=sr.LogScore())
    >>> fit.params.round(2).to_dict()
    {'mean': 3.0, 'shape': 2.62}
    """
    return Model(
        _gamma_log_density,
        params={"mean": "positive", "shape": "positive"},
        support="positive",
        linear=("mean", "log"),
        sample=lambda rng, size, mean, shape: mean / shape * rng.standard_gamma(shape, size),
        start=_gamma_start,
        power_integral=_gamma_power_integral,
        name="Gamma",
    )


def _poisson_sample(rng: np.random.Generator, size: tuple[int, ...], mean: np.ndarray) -> Any:
    return rng.poisson(np.minimum(mean, 1e18), size)  # NumPy refuses a larger mean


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


def _binomial_log_density(x: sp.Expr, p: sp.Expr, trials: sp.Expr) -> sp.Expr:
    ways = sp.loggamma(trials + 1) - sp.loggamma(x + 1) - sp.loggamma(trials - x + 1)
    return ways + x * sp.log(p) + (trials - x) * sp.log(1 - p)


def _binomial_peak(p: sp.Expr, trials: sp.Expr) -> sp.Expr:
    return _binomial_log_density(sp.Min(sp.floor((trials + 1) * p), trials), p, trials)


def _binomial_sample(
    rng: np.random.Generator, size: tuple[int, ...], p: np.ndarray, trials: np.ndarray
) -> Any:
    return rng.binomial(np.asarray(trials, dtype=np.int64), p, size)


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
    if isinstance(trials, Real):
        return _binomial_of(check_count("trials", trials, 1, MAX_TRIALS))
    return _binomial(trials)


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


def is_binomial(model: Model) -> bool:
    """Whether ``model`` was made by `Binomial`."""
    return model.sample is _binomial_sample


_binomial_of = cache(_binomial)
