"""The built-in models. Each is declared exactly as a user's own would be."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import digamma

from srlib.errors import check_count
from srlib.models.domains import RADIANS, Domain
from srlib.models.gaussian import equicorrelate, standard_rule, vector_rule
from srlib.models.model import MAX_DIM, Model, Values, built_in
from srlib.models.quadrature import Shape, grid
from srlib.models.special import LogBessel


def median_and_spread(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median on the last axis, and the MAD scaled to estimate a normal sigma.

    Where over half the values are tied, the mean absolute deviation stands in for the MAD.
    """
    centre = np.median(x, axis=-1, keepdims=True)
    distance = np.abs(x - centre)
    spread = 1.4826 * np.median(distance, axis=-1)
    return centre[..., 0], np.where(spread > 0, spread, 1.2533 * distance.mean(axis=-1))


def _normal_log_density(x: sp.Expr, mu: sp.Expr, sigma: sp.Expr) -> sp.Expr:
    return -((x - mu) ** 2) / (2 * sigma**2) - sp.log(sigma) - sp.log(2 * sp.pi) / 2


def _normal_power_integral(gamma: sp.Expr, log_determinant: sp.Expr, q: int = 1) -> sp.Expr:
    log_peak = -(q * sp.log(2 * sp.pi) + log_determinant) / 2
    return sp.exp((gamma - 1) * log_peak) * gamma ** sp.Rational(-q, 2)


def _normal_rule(loss: Shape, mu: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = standard_rule(loss)
    return mu + sigma * nodes, weights[None]


@built_in
@cache
def Normal() -> Model:
    """The normal distribution with mean ``mu`` and standard deviation ``sigma``.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Normal().log_density
    -log(sigma) - log(2*pi)/2 - (-mu + x)**2/(2*sigma**2)
    """
    return Model(
        _normal_log_density,
        params={"mu": "real", "sigma": "positive"},
        linear=("mu", "identity"),
        sample=lambda rng, size, mu, sigma: mu + sigma * rng.standard_normal(size),
        start=lambda x: dict(zip(("mu", "sigma"), median_and_spread(x), strict=True)),
        power_integral=lambda gamma, mu, sigma: _normal_power_integral(gamma, 2 * sp.log(sigma)),
        peak=lambda mu, sigma: _normal_log_density(mu, mu, sigma),
        quadrature=_normal_rule,
        name="Normal",
    )


@built_in
@cache
def NormalParabola() -> Model:
    """The normal distribution whose mean and standard deviation both equal ``theta`` > 0.

    Examples
    --------
    >>> import srlib as sr
    >>> G = sr.information(sr.NormalParabola(), sr.LogScore(), {"theta": 1}).G
    >>> round(float(G.loc["theta", "theta"]), 9)
    3.0
    """
    return Model(
        lambda x, theta: _normal_log_density(x, theta, theta),
        params={"theta": "positive"},
        sample=lambda rng, size, theta: theta * (1 + rng.standard_normal(size)),
        start=lambda x: {"theta": np.median(np.abs(x), axis=-1) / 1.0505},
        power_integral=lambda gamma, theta: _normal_power_integral(gamma, 2 * sp.log(theta)),
        quadrature=lambda loss, theta: _normal_rule(loss, theta, theta),
        name="NormalParabola",
    )


@np.errstate(all="ignore")
def log_gamma_start(x: np.ndarray) -> Values:
    """Robust guesses of a gamma variable's scale and shape, from its logarithms."""
    centre, spread = median_and_spread(x)
    beta = (1 + np.sqrt(1 + 2 * spread**2)) / (2 * spread**2)  # inverts 1/b + 1/(2 b**2)
    return {"alpha": np.exp(centre - digamma(beta + 1 / 6)), "beta": beta}


def log_gamma_power_integral(gamma: sp.Expr, shape: sp.Expr) -> sp.Expr:
    """The integral of the density of a gamma variable's logarithm, to the power ``gamma``."""
    area = sp.loggamma(shape * gamma) - shape * gamma * sp.log(gamma)
    return sp.exp(area - gamma * sp.loggamma(shape))


def _log_gamma_rule(_: Shape, alpha: np.ndarray, beta: np.ndarray) -> Any:
    """At a distance d from its mode, the log density has changed by beta (1 + d - exp(d))."""
    mode, reach = np.log(alpha * beta), 50 / beta + np.sqrt(100 / beta)
    extent = mode, np.minimum(beta**-0.5, 1), mode - reach, mode + np.log1p(reach)
    return grid(LogGamma(), {"alpha": alpha, "beta": beta}, extent=extent)[:2]


def _log_gamma_sample(
    rng: np.random.Generator, size: tuple[int, ...], alpha: np.ndarray, beta: np.ndarray
) -> np.ndarray:
    # Boosting the shape keeps the draws of a small shape from underflowing to zero.
    boosted = np.log(rng.standard_gamma(beta + 1, size))
    return np.log(alpha) + boosted - rng.standard_exponential(size) / beta


@built_in
@cache
def LogGamma() -> Model:
    """The logarithm of a gamma variable with scale ``alpha`` and shape ``beta``.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.LogGamma().log_density
    beta*(x - log(alpha)) - loggamma(beta) - exp(x)/alpha
    """
    return Model(
        lambda x, alpha, beta: beta * (x - sp.log(alpha)) - sp.exp(x) / alpha - sp.loggamma(beta),
        params={"alpha": "positive", "beta": "positive"},
        sample=_log_gamma_sample,
        start=log_gamma_start,
        power_integral=lambda gamma, alpha, beta: log_gamma_power_integral(gamma, beta),
        quadrature=_log_gamma_rule,
        name="LogGamma",
    )


@built_in
@cache
def Exponential() -> Model:
    """The exponential distribution with the given ``rate``; a formula drives its logarithm.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], score=sr.LogScore())
    >>> fit.params.round(6).to_dict()
    {'rate': 0.5}
    """
    return Model(
        lambda x, rate: sp.log(rate) - rate * x,
        params={"rate": "positive"},
        support="positive",
        linear=("rate", "log"),
        sample=lambda rng, size, rate: rng.standard_exponential(size) / rate,
        start=lambda x: {"rate": math.log(2) / np.median(x, axis=-1)},
        power_integral=lambda gamma, rate: sp.exp((gamma - 1) * sp.log(rate)) / gamma,
        log_scale={
            "power_integral": lambda gamma, rate: log_gamma_power_integral(gamma, sp.S.One),
            "peak": lambda rate: -sp.S.One,
        },
        name="Exponential",
    )


@np.errstate(all="ignore")
def _von_mises_start(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A circular median, found from the mean direction, and kappa from the median distance."""
    mu = RADIANS.mean_direction(angles, -1)
    for _ in range(3):
        shift, spread = median_and_spread(RADIANS.wrap(angles - mu[:, None]))
        mu = mu + shift
    return mu, 1 / spread**2


@built_in
@cache
def VonMises(degrees: bool = False) -> Model:
    """The von Mises distribution with mean direction ``mu`` and concentration ``kappa``.

    The data and ``mu`` are in radians, or in degrees if ``degrees`` is true. A formula drives
    ``mu`` itself, so a slope is the angle turned for each unit of its covariate.

    Examples
    --------
    >>> import srlib as sr
    >>> wind = sr.datasets.wind()["radians"]
    >>> fit = sr.fit(sr.VonMises(), wind, score=sr.Hyvarinen())
    >>> fit.params.round(3).to_dict()
    {'mu': 0.153, 'kappa': 2.443}
    """
    circle = Domain(period=360.0) if degrees else RADIANS
    unit, turn = (sp.pi / 180, 360) if degrees else (1, 2 * sp.pi)

    def log_peak(kappa: sp.Expr) -> sp.Expr:
        return -LogBessel(0, 0, kappa) - sp.log(turn)

    def start(x: np.ndarray) -> Values:
        mu, kappa = _von_mises_start(x * float(unit))
        return {"mu": mu / float(unit), "kappa": kappa}

    return Model(
        # The half-angle form of kappa (cos - 1) keeps its digits when kappa is large.
        lambda x, mu, kappa: log_peak(kappa) - 2 * kappa * sp.sin(unit * (x - mu) / 2) ** 2,
        params={"mu": circle, "kappa": "positive"},
        support=circle,
        linear=("mu", "identity"),
        sample=lambda rng, size, mu, kappa: (
            rng.vonmises(mu * float(unit), kappa, size) / float(unit)
        ),
        start=start,
        power_integral=lambda gamma, mu, kappa: sp.exp(
            gamma * log_peak(kappa) - log_peak(gamma * kappa)
        ),
        name="VonMises",
    )


@np.errstate(all="ignore")
def _equicorrelated_start(x: np.ndarray) -> Values:
    q = x.shape[-1]
    mu, between = median_and_spread(x.mean(axis=-1))
    variances = x.var(axis=-1, ddof=1)
    within = np.median(variances, axis=-1) / (1 - 2 / (9 * (q - 1))) ** 3  # a chi-square's median
    within = np.where(within > 0, within, variances.mean(axis=-1))
    variance = between**2 + within * (q - 1) / q
    rho = np.clip(1 - within / variance, -0.9 / (q - 1), 1 - 1e-12)
    return {"mu": mu, "sigma": np.sqrt(variance), "rho": rho}


@built_in
@cache
def EquicorrelatedNormal(q: int) -> Model:
    """Clusters of ``q`` normal values: mean ``mu``, deviation ``sigma``, correlation ``rho``.

    Each row of the data is a cluster, and ``rho`` ranges over (-1 / (q - 1), 1).

    Examples
    --------
    >>> import srlib as sr
    >>> rails = sr.datasets.rail()["travel"].to_numpy().reshape(6, 3)
    >>> sr.fit(sr.EquicorrelatedNormal(3), rails).params.round(2).to_dict()
    {'mu': 66.5, 'sigma': 22.98, 'rho': 0.97}
    """
    q = check_count("q", q, 2, MAX_DIM)

    def log_determinant(sigma: sp.Expr, rho: sp.Expr) -> sp.Expr:
        return 2 * q * sp.log(sigma) + (q - 1) * sp.log(1 - rho) + sp.log(1 + (q - 1) * rho)

    def log_density(x: tuple[sp.Symbol, ...], mu: sp.Expr, sigma: sp.Expr, rho: sp.Expr) -> sp.Expr:
        mean = sp.Add(*x) / q
        # Differences from the first value keep the expression short and its digits intact.
        gaps = [value - x[0] for value in x[1:]]
        within = sp.Add(*(gap**2 for gap in gaps)) - sp.Add(*gaps) ** 2 / q
        distance = within / (1 - rho) + q * (mean - mu) ** 2 / (1 + (q - 1) * rho)
        return (
            -distance / (2 * sigma**2) - (log_determinant(sigma, rho) + q * sp.log(2 * sp.pi)) / 2
        )

    def quadrature(loss: Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = vector_rule(q, loss)
        return equicorrelate(nodes, **at), weights[None]

    return Model(
        log_density,
        params={"mu": "real", "sigma": "positive", "rho": (-1 / (q - 1), 1)},
        dim=q,
        margin=lambda columns: EquicorrelatedNormal(len(columns)) if columns[1:] else Normal(),
        sample=lambda rng, size, **at: equicorrelate(rng.standard_normal((*size, q)), **at),
        start=_equicorrelated_start,
        power_integral=lambda gamma, mu, sigma, rho: _normal_power_integral(
            gamma, log_determinant(sigma, rho), q
        ),
        quadrature=quadrature,
        name="EquicorrelatedNormal",
    )
