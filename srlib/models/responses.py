"""Built-in models for responses that are heavy-tailed, skewed or positive."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import exprel, ndtri, softmax, stdtrit

from srlib.errors import check_number
from srlib.models import quadrature
from srlib.models.catalogue import log_gamma_power_integral, log_gamma_start, median_and_spread
from srlib.models.model import Model, Values, built_in
from srlib.models.special import IfPositive, Log1pRatio

_GUMBEL_NODES = np.arange(-3.75, 40, 0.25)
_GUMBEL_WEIGHTS = softmax(-_GUMBEL_NODES - np.exp(-_GUMBEL_NODES))[None]


@built_in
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


@built_in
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


@built_in
@cache
def GEV() -> Model:
    """The generalised extreme value distribution: location ``mu``, scale ``sigma``, shape ``xi``.

    Its distribution function is exp{-(1 + xi z)**(-1 / xi)}, with z = (x - mu) / sigma, so a
    positive ``xi`` gives a heavy upper tail, a negative one an upper end, and zero the `Gumbel`.
    SciPy's ``c`` is minus ``xi``. The likelihood is regular only for ``xi`` above -1/2.

    Examples
    --------
    >>> import srlib as sr
    >>> levels = sr.datasets.portpirie()["portpirie"]
    >>> sr.fit(sr.GEV(), levels, score=sr.LogScore()).params.round(3).to_dict()
    {'mu': 3.875, 'sigma': 0.198, 'xi': -0.05}
    """

    def log_density(x: sp.Expr, mu: sp.Expr, sigma: sp.Expr, xi: sp.Expr) -> sp.Expr:
        z = (x - mu) / sigma
        gumbel = z * Log1pRatio(0, xi * z)
        return -(1 + xi) * gumbel - sp.exp(-gumbel) - sp.log(sigma)

    def power_integral(gamma: sp.Expr, mu: sp.Expr, sigma: sp.Expr, xi: sp.Expr) -> sp.Expr:
        a = IfPositive(1 + (1 + xi) * (gamma - 1))
        return sp.exp(sp.loggamma(a) - a * sp.log(gamma) - (gamma - 1) * sp.log(sigma))

    def from_gumbel(gumbel: np.ndarray, mu: Any, sigma: Any, xi: Any) -> np.ndarray:
        return mu + sigma * gumbel * exprel(xi * gumbel)

    def rule(_: quadrature.Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Past this, the distance from an upper end would be lost to rounding.
        gumbel = np.minimum(_GUMBEL_NODES, 25 / np.maximum(-at["xi"], 0.1))
        return from_gumbel(gumbel, **at), _GUMBEL_WEIGHTS

    return Model(
        log_density,
        params={"mu": "real", "sigma": "positive", "xi": "real"},
        linear=("mu", "identity"),
        sample=lambda rng, size, **at: from_gumbel(rng.gumbel(size=size), **at),
        start=lambda x: _gumbel_start(x) | {"xi": np.zeros(len(x))},
        power_integral=power_integral,
        peak=lambda mu, sigma, xi: (1 + xi) * (sp.log(1 + xi) - 1) - sp.log(sigma),
        quadrature=rule,
        name="GEV",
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


@built_in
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
        log_scale={
            "power_integral": lambda gamma, mean, shape: log_gamma_power_integral(gamma, shape),
            "peak": lambda mean, shape: shape * (sp.log(shape) - 1) - sp.loggamma(shape),
        },
        name="Gamma",
    )


@np.errstate(all="ignore")
def _weibull_start(x: np.ndarray) -> Values:
    gumbel = _gumbel_start(-np.log(x))
    return {"scale": np.exp(-gumbel["mu"]), "shape": 1 / gumbel["sigma"]}


@built_in
@cache
def Weibull() -> Model:
    """Lifetimes that outlast x with chance exp{-(x / ``scale``) ** ``shape``}.

    A formula drives log(scale). Every lifetime must be complete: srlib cannot fit censored ones.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Weibull(), [1, 2, 3, 6], score=sr.LogScore())
    >>> fit.params.round(2).to_dict()
    {'scale': 3.38, 'shape': 1.7}
    """

    def log_density(x: sp.Expr, scale: sp.Expr, shape: sp.Expr) -> sp.Expr:
        z = shape * (sp.log(x) - sp.log(scale))
        return z - sp.exp(z) + sp.log(shape) - sp.log(x)

    def power_integral(gamma: sp.Expr, scale: sp.Expr, shape: sp.Expr) -> sp.Expr:
        a = IfPositive(gamma - (gamma - 1) / shape)  # otherwise the integral diverges
        height = sp.log(shape) - sp.log(scale)
        return sp.exp(sp.loggamma(a) - a * sp.log(gamma) + (gamma - 1) * height)

    return Model(
        log_density,
        params={"scale": "positive", "shape": "positive"},
        support="positive",
        linear=("scale", "log"),
        sample=lambda rng, size, scale, shape: scale * rng.weibull(shape, size),
        start=_weibull_start,
        power_integral=power_integral,
        log_scale={
            "power_integral": lambda gamma, scale, shape: (
                log_gamma_power_integral(gamma, sp.S.One) * sp.exp((gamma - 1) * sp.log(shape))
            ),
            "peak": lambda scale, shape: sp.log(shape) - 1,
        },
        quadrature=lambda _, scale, shape: (
            scale * np.exp(-_GUMBEL_NODES / shape),
            _GUMBEL_WEIGHTS,
        ),
        name="Weibull",
    )
