"""Scores built on the height of the density: Bregman's family, and the pseudo-spherical."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from srlib.derivatives import compile_derivatives
from srlib.errors import InferenceError, check_choice, check_number
from srlib.models.integrals import on_log_scale
from srlib.models.model import Model
from srlib.scores.base import MAX_GAMMA, Integrator, Score
from srlib.scores.terms import GAMMA, Term

_DENSITY = sp.Symbol("p", positive=True)


@dataclass(frozen=True)
class LogScore(Score):
    """Minus the log density, whose minimum is the maximum likelihood estimate.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.LogScore().expression(sr.Exponential())
    rate*x - log(rate)
    """

    def loss(self, log_density: sp.Expr, x: Any, integral: Integrator) -> sp.Expr:
        """See `Score.loss`."""
        return -log_density


@dataclass(frozen=True, repr=False)
class Tsallis(Score):
    """The robust score (gamma - 1) ∫ p**gamma - gamma p(x)**(gamma - 1).

    Give ``gamma``, from 1 (the log score) to 10, or the ``efficiency`` to keep on clean data; with
    neither it is 0.95. Efficiency is that of the location or the coefficients, or else of the
    least efficient parameter. It fixes gamma once, at the robust start; for counts, an efficiency
    of 0.9 or more takes gamma no higher than 2. ``"auto"`` chooses gamma from the data,
    by the estimated mean squared error of Warwick and Jones (2005), iterated as in Basak, Basu and
    Jones (2021); like the default score, it then deletes the rows that have no weight.

    With ``log_scale``, p is the density of log x, or of the log odds if the support has two ends.
    The model and its parameters are unchanged. That density has no pole, and its height does not
    depend on a scale, so the default score uses it wherever the data have a logarithm.

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> fit = sr.fit(sr.Normal(), times, score=sr.Tsallis(efficiency=0.95))
    >>> round(fit.score.gamma, 4)
    1.2245
    """

    symbol: ClassVar[sp.Symbol] = GAMMA
    gamma: Any = None
    efficiency: float | None = field(default=None, kw_only=True)
    log_scale: bool = field(default=False, kw_only=True)
    adaptive: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.gamma, str) and self.efficiency is None:
            check_choice("gamma, unless it is a number,", self.gamma, ["auto"])
            object.__setattr__(self, "gamma", None)
            object.__setattr__(self, "adaptive", True)
        if self.gamma is None:
            wanted = 0.95 if self.efficiency is None else self.efficiency
            object.__setattr__(self, "efficiency", check_number("efficiency", wanted, 0, 1))
        elif self.efficiency is not None:
            raise InferenceError("Give Tsallis either gamma or efficiency, not both.")
        else:
            gamma = check_number("gamma", self.gamma, 1, MAX_GAMMA, closed=True)
            object.__setattr__(self, "gamma", gamma)

    def __repr__(self) -> str:
        setting = f"gamma={self.gamma:.5g}" if self.gamma else f"efficiency={self.efficiency:g}"
        setting = "'auto'" if self.adaptive else setting
        return f"Tsallis({setting}{', log_scale=True' if self.log_scale else ''})"

    def with_gamma(self, gamma: float) -> Score:
        """See `Score.with_gamma`."""
        return Tsallis(gamma, log_scale=self.log_scale)

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        return super().term(on_log_scale(model) if self.log_scale else model, given)

    def loss(self, log_density: sp.Expr, x: Any, integral: Integrator) -> sp.Expr:
        """See `Score.loss`."""
        if self.gamma == 1:
            return -log_density
        reward = GAMMA * sp.exp((GAMMA - 1) * log_density)
        return (GAMMA - 1) * integral(sp.exp(GAMMA * log_density)) - reward


def Brier() -> Score:
    """The quadratic score ∫ p**2 - 2 p(x), which is ``Tsallis(2)``.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Brier()
    Tsallis(gamma=2)
    """
    return Tsallis(2.0)


@dataclass(frozen=True, repr=False)
class Bregman(Score):
    """The score ∫ {p ψ'(p) - ψ(p)} - ψ'(p(x)), which is proper for any convex function ψ.

    ``psi`` takes a SymPy symbol for the density and returns an expression, or is an expression in
    one symbol. p log p gives the log score, and p**gamma the Tsallis score. A row's weight goes as
    p ψ''(p). Unless ψ is a power, the answer depends on the units of the data, as the density does.

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> score = sr.Bregman(lambda p: p**1.25)
    >>> sr.fit(sr.Normal(), times, score=score).params.round(3).to_dict()
    {'mu': 27.637, 'sigma': 5.036}
    """

    psi: Any

    def __post_init__(self) -> None:
        psi = _read_psi(self.psi)
        heights = np.geomspace(1e-12, 100, 141)
        bend = (
            compile_derivatives(psi.diff(_DENSITY, 2), (_DENSITY,), ())(heights)[()] + 0 * heights
        )
        if (bend < 0).any() or np.isnan(bend[0]) or not (bend > 0).any():
            raise InferenceError(
                f"psi must be strictly convex for p > 0, or the score is not proper, and {psi} is "
                "not. Use one whose second derivative is positive, such as p**1.5."
            )
        object.__setattr__(self, "psi", psi)

    def __repr__(self) -> str:
        return f"Bregman({self.psi})"

    def loss(self, log_density: sp.Expr, x: Any, integral: Integrator) -> sp.Expr:
        """See `Score.loss`."""
        slope, density = self.psi.diff(_DENSITY), {_DENSITY: sp.exp(log_density)}
        # A constant in psi would only add the length of the support, which may be infinite.
        integrand = sp.expand(_DENSITY * slope - self.psi) + sp.limit(self.psi, _DENSITY, 0)
        if integrand.has(sp.oo, -sp.oo):
            raise InferenceError(f"psi must be finite at p = 0, and {self.psi} is not. Change it.")
        return integral(integrand.xreplace(density)) - slope.xreplace(density)


def _read_psi(given: Any) -> sp.Expr:
    try:
        psi = sp.sympify(given(_DENSITY) if callable(given) else given, strict=True)
        (symbol,) = psi.free_symbols
    except TypeError, ValueError, AttributeError:
        raise InferenceError(
            "psi must be a SymPy function of the density alone, as in lambda p: p * sympy.log(p). "
            "Use sympy.log and sympy.exp, not those of NumPy or math."
        ) from None
    return psi.xreplace({symbol: _DENSITY})


@dataclass(frozen=True)
class PseudoSpherical(Score):
    """The robust score -p(x)**(gamma - 1) / (∫ p**gamma)**(1 - 1 / gamma).

    ``gamma`` runs from 1 (the log score) to 10, and 2 gives the spherical score. Rows have the same
    weights as under `Tsallis`, but those of no weight do not inflate a scale. Its minimum is that
    of the gamma-divergence of Fujisawa and Eguchi (2008).

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> fit = sr.fit(sr.Normal(), times, score=sr.PseudoSpherical(1.25))
    >>> fit.params.round(2).to_dict()
    {'mu': 27.64, 'sigma': 5.01}
    """

    gamma: float = field()

    def __post_init__(self) -> None:
        gamma = check_number("gamma", self.gamma, 1, MAX_GAMMA, closed=True)
        object.__setattr__(self, "gamma", gamma)

    def with_gamma(self, gamma: float) -> Score:
        """See `Score.with_gamma`."""
        return PseudoSpherical(gamma)

    def loss(self, log_density: sp.Expr, x: Any, integral: Integrator) -> sp.Expr:
        """See `Score.loss`."""
        if self.gamma == 1:
            return -log_density
        log_norm = sp.log(integral(sp.exp(GAMMA * log_density))) / GAMMA
        return -sp.exp((GAMMA - 1) * (log_density - log_norm))
