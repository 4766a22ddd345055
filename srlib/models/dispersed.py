"""Wider families, within which the default score judges outliers against the right spread.

For counts, ``dispersion`` is near the ratio of the variance to the nominal one at a ``typical``
row, and the family becomes the nominal one as it falls to 1.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import log1p

from srlib.models import quadrature
from srlib.models.model import Model
from srlib.models.special import Larger, LogRising

_ABOVE_ONE = (1.0, np.inf)


class Dispersed(NamedTuple):
    """A wider ``family``, and what a fit within it needs. The functions take its parameters.

    ``typical(x, **known)`` gives each sample's typical mean, or its typical trials less one.
    """

    family: Model
    typical: Callable[..., np.ndarray]
    mean: Callable[..., np.ndarray]
    nominal_variance: Callable[..., np.ndarray]
    variance_ratio: Callable[..., np.ndarray]


@cache
def with_spread(model: Model) -> Model:
    """A location model whose errors are multiplied by a ``relative_spread``."""
    name = model.location
    assert name

    def log_density(x: sp.Expr, relative_spread: sp.Expr, **at: sp.Expr) -> sp.Expr:
        narrowed = at[name] + (x - at[name]) / relative_spread
        return model.log_density.xreplace({model.x[0]: narrowed}) - sp.log(relative_spread)

    def sample(rng: np.random.Generator, size: Any, relative_spread: Any, **at: Any) -> Any:
        return at[name] + relative_spread * (quadrature.draw(model, at, size, rng) - at[name])

    def rule(loss: quadrature.Shape, relative_spread: Any, **at: Any) -> Any:
        nodes, weights, _ = quadrature.rule(model, at, loss)
        return at[name] + relative_spread * (nodes - at[name]), weights

    def power_integral(gamma: sp.Expr, relative_spread: sp.Expr, **at: sp.Expr) -> sp.Expr:
        assert model.power_integral
        return model.power_integral(gamma, **at) * sp.exp((1 - gamma) * sp.log(relative_spread))

    def peak(relative_spread: sp.Expr, **at: sp.Expr) -> sp.Expr:
        assert model.peak
        return model.peak(**at) - sp.log(relative_spread)

    return Model(
        log_density,
        params={**model.params, "relative_spread": "positive"},
        linear=model.linear,
        known=model.known,
        sample=sample,
        power_integral=model.power_integral and power_integral,
        peak=model.peak and peak,
        quadrature=rule,
        name=model.name,
    )


def _size(mean: Any, dispersion: Any, power: Any, typical: Any) -> Any:
    return typical ** (power - 1) * mean ** (2 - power) / (dispersion - 1)


def _negative_binomial(x: sp.Expr, mean: sp.Expr, **shape: sp.Expr) -> sp.Expr:
    size = _size(mean, **shape)
    kernel = x * sp.log(mean) - (x + size) * log1p(mean / size)
    return kernel + LogRising(0, size, x) - sp.loggamma(x + 1)


@cache
def negative_binomial() -> Dispersed:
    """Counts of variance mean + phi mean**power, with ``power`` from 1 to 2."""

    def ratio(mean: np.ndarray, **shape: np.ndarray) -> np.ndarray:
        return 1 + mean / _size(mean, **shape)

    def peak(mean: sp.Expr, **shape: sp.Expr) -> sp.Expr:
        mode = sp.floor(Larger(mean - mean / _size(mean, **shape), 0))
        return _negative_binomial(mode, mean, **shape)

    def sample(rng: np.random.Generator, size: Any, mean: np.ndarray, **shape: np.ndarray) -> Any:
        r = _size(mean, **shape)
        return rng.poisson(np.minimum(mean * rng.standard_gamma(r, size) / r, 1e18))

    def rule(_: quadrature.Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return quadrature.count_rule(family, at, at["mean"], at["mean"], ratio(**at))

    family = Model(
        _negative_binomial,
        params={
            "mean": "positive",
            "dispersion": _ABOVE_ONE,
            "power": (1, 2),
            "typical": "positive",
        },
        support="counts",
        linear=("mean", "log"),
        sample=sample,
        peak=peak,
        quadrature=rule,
        name="Poisson",
    )

    def mean(mean: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return mean

    return Dispersed(family, lambda x: np.exp(np.log(x + 0.5).mean(axis=1)), mean, mean, ratio)


def _beta_binomial(
    x: sp.Expr, p: sp.Expr, dispersion: sp.Expr, typical: sp.Expr, trials: sp.Expr
) -> sp.Expr:
    size = typical / (dispersion - 1)
    ways = sp.loggamma(trials + 1) - sp.loggamma(x + 1) - sp.loggamma(trials - x + 1)
    rising = LogRising(0, size * p, x) + LogRising(0, size * (1 - p), trials - x)
    return ways + x * sp.log(p) + (trials - x) * sp.log(1 - p) + rising - LogRising(0, size, trials)


@cache
def beta_binomial() -> Dispersed:
    """Successes in ``trials`` that share a probability drawn from a beta distribution."""

    def mean(p: np.ndarray, trials: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return trials * p

    def variance(p: np.ndarray, trials: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return trials * p * (1 - p)

    def ratio(dispersion: Any, typical: Any, trials: Any, **_: np.ndarray) -> np.ndarray:
        return 1 + (trials - 1) * (dispersion - 1) / (typical + dispersion - 1)

    def peak(p: sp.Expr, dispersion: sp.Expr, typical: sp.Expr, trials: sp.Expr) -> sp.Expr:
        size = typical / (dispersion - 1)
        inner = sp.floor((trials + 1) * (size * p - 1) / (size - 2))
        modes = (sp.S.Zero, -Larger(-Larger(inner, 0), -trials), trials)
        heights = (_beta_binomial(mode, p, dispersion, typical, trials) for mode in modes)
        return reduce(Larger, heights)

    def sample(rng: np.random.Generator, size: Any, **at: np.ndarray) -> Any:
        total = at["typical"] / (at["dispersion"] - 1)
        a, b = (np.maximum(total * share, 1e-300) for share in (at["p"], 1 - at["p"]))
        return rng.binomial(np.asarray(at["trials"], dtype=np.int64), rng.beta(a, b, size))

    def rule(_: quadrature.Shape, **at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return quadrature.count_rule(family, at, mean(**at), variance(**at), ratio(**at))

    family = Model(
        _beta_binomial,
        params={"p": (0, 1), "dispersion": _ABOVE_ONE, "typical": "positive"},
        support="counts",
        linear=("p", "logit"),
        known={"trials": 2},
        sample=sample,
        peak=peak,
        quadrature=rule,
        name="Binomial",
    )

    def typical(x: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return np.full(len(x), trials.mean() - 1)

    return Dispersed(family, typical, mean, variance, ratio)
