"""Wider families, within which the default score judges outliers against the right spread.

For counts, ``dispersion`` is near the ratio of the variance to the nominal one at a ``typical``
row, and the family becomes the nominal one as it falls to 1.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from srlib.models import quadrature
from srlib.models.counts import BetaBinomial, NegativeBinomial
from srlib.models.model import Model, rewritten
from srlib.models.responses import Gamma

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


@cache
def weighted_gamma() -> Model:
    """The gamma distribution, with its shape multiplied by each row's ``var_weights``."""
    gamma = Gamma()

    def rule(shape: sp.Expr, var_weights: sp.Expr, **_: sp.Expr) -> dict:
        return {gamma.symbols["shape"]: shape * var_weights}

    return rewritten(gamma, rule, gamma.params | {"var_weights": "positive"})


def _size(mean: Any, dispersion: Any, power: Any, typical: Any) -> Any:
    return typical ** (power - 1) * mean ** (2 - power) / (dispersion - 1)


@cache
def negative_binomial() -> Dispersed:
    """Counts of variance mean + phi mean**power, with ``power`` from 1 to 2."""

    def mean(mean: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return mean

    def ratio(mean: np.ndarray, **shape: np.ndarray) -> np.ndarray:
        return 1 + mean / _size(mean, **shape)

    params = {"mean": "positive", "dispersion": _ABOVE_ONE, "power": (1, 2), "typical": "positive"}
    size = NegativeBinomial().symbols["size"]
    family = rewritten(
        NegativeBinomial(),
        lambda **at: {size: _size(**at)},
        params,
        name="Poisson",
    )
    return Dispersed(family, lambda x: np.exp(np.log(x + 0.5).mean(axis=1)), mean, mean, ratio)


@cache
def beta_binomial() -> Dispersed:
    """Successes in ``trials`` that share a probability drawn from a beta distribution."""

    def mean(p: np.ndarray, trials: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return trials * p

    def variance(p: np.ndarray, trials: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return trials * p * (1 - p)

    def correlation(dispersion: Any, typical: Any, **_: Any) -> Any:
        return (dispersion - 1) / (typical + dispersion - 1)

    def ratio(**at: np.ndarray) -> np.ndarray:
        return 1 + (at["trials"] - 1) * correlation(**at)

    def typical(x: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return np.full(len(x), trials.mean() - 1)

    params = {"p": (0, 1), "dispersion": _ABOVE_ONE, "typical": "positive"}
    rho = BetaBinomial(2).symbols["rho"]
    family = rewritten(
        BetaBinomial(2),
        lambda **at: {rho: correlation(**at)},
        params,
        name="Binomial",
    )
    return Dispersed(family, typical, mean, variance, ratio)
