"""Special functions that SymPy can differentiate and that stay accurate at extreme arguments.

The compiler evaluates any SymPy function that has a ``numeric`` method by calling that method.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.polynomial import polynomial
from scipy.special import expit, gamma, gammaln, ive, log_expit, log_ndtr, poch, psi, zeta

_TERMS = 24
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])


class LogBessel(sp.Function):
    """``LogBessel(nu, j, kappa)`` is derivative ``j`` of log(I_nu(kappa) / kappa**nu) - kappa.

    I_nu overflows near kappa = 700, and its recurrences cancel for small and for large kappa.
    """

    nargs = 3

    def fdiff(self, argindex: int = 3) -> sp.Expr:
        """Differentiate in kappa."""
        nu, order, kappa = self.args
        return LogBessel(nu, order + 1, kappa)

    def _latex(self, printer: Any) -> str:
        nu, order, kappa = (printer.doprint(part) for part in self.args)
        power = "" if self.args[0] == 0 else rf"\left({kappa}\right)^{{-{nu}}}"
        value = rf"\log\left(e^{{-{kappa}}} {power} I_{{{nu}}}({kappa})\right)"
        return value if self.args[1] == 0 else rf"\partial^{{{order}}} {value}"

    @staticmethod
    def numeric(nu: float, order: float, kappa: np.ndarray) -> np.ndarray:
        """Evaluate on an array of kappa."""
        kappa, order = np.asarray(kappa, dtype=float), int(order)
        small, large = _ratio_series(nu)
        if order == 0:
            at_zero = -nu * np.log(2) - gammaln(nu + 1)
            near = polynomial.polyval(kappa, polynomial.polyint(small, k=at_zero))
            tail = polynomial.polyval(1 / kappa, np.r_[0, -large[2:] / np.arange(1, _TERMS - 1)])
            far = tail + large[1] * np.log(kappa) - np.log(2 * np.pi) / 2
            middle = np.log(ive(nu, kappa)) - nu * np.log(kappa)
        else:
            near = polynomial.polyval(kappa, polynomial.polyder(small, order - 1))
            far = polynomial.polyval(1 / kappa, large * poch(np.arange(_TERMS), order - 1))
            far = far * (-1 / kappa) ** (order - 1)
            middle = _ratio_derivative(order - 1)(nu, kappa, ive(nu + 1, kappa) / ive(nu, kappa))
        return np.where(kappa < 0.5, near, np.where(kappa > 30 + nu**2, far, middle))


@cache
def _ratio_series(nu: float) -> tuple[np.ndarray, np.ndarray]:
    """Expand A - 1, with A = I_(nu+1) / I_nu, in powers of kappa and of 1 / kappa.

    Both recursions come from A' = 1 - A**2 - (2 nu + 1) A / kappa.
    """
    small, large = np.zeros(_TERMS), np.zeros(_TERMS)
    large[0] = 1.0
    for j in range(1, _TERMS):
        small[j] = ((j == 1) - small[:j] @ small[:j][::-1]) / (j + 2 * nu + 1)
        large[j] = ((j - 2 - 2 * nu) * large[j - 1] - large[1:j] @ large[1:j][::-1]) / 2
    small[0], large[0] = -1.0, 0.0
    return small, large


@cache
def _ratio_derivative(order: int) -> Any:
    nu, kappa, ratio = sp.symbols("nu kappa A")
    result = ratio - 1
    for _ in range(order):
        slope = 1 - ratio**2 - (2 * nu + 1) * ratio / kappa
        result = sp.expand(result.diff(kappa) + result.diff(ratio) * slope)
    return sp.lambdify((nu, kappa, ratio), result, modules=[])


class LogRising(sp.Function):
    """``LogRising(j, r, x)`` is derivative ``j`` in r of log(Γ(r + x) / (Γ(r) r**x)).

    It vanishes as r grows, long after the difference of two log gammas has lost all its digits.
    """

    nargs, is_real = 3, True

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        """Differentiate in r."""
        order, r, x = self.args
        return LogRising(order + 1, r, x)

    @staticmethod
    def numeric(order: float, r: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Evaluate by Stirling's formula, whose leading terms cancel exactly."""
        order, end = int(order), r + x
        rest = _stirling_remainder(order, end) - _stirling_remainder(order, r)
        if order == 0:
            return (end - 0.5) * np.log1p(x / r) - x + rest
        if order == 1:
            return np.log1p(x / r) - (end - 0.5) * x / (r * end) + rest
        return _leading_derivative(order)(r, x) + rest


@cache
def _leading_derivative(order: int) -> Any:
    r, x = sp.symbols("r x")
    derivative = ((r + x - sp.S.Half) * (sp.log(r + x) - sp.log(r))).diff(r, order)
    return sp.lambdify((r, x), sp.factor(sp.together(derivative)), modules=[])


def _stirling_remainder(order: int, z: np.ndarray) -> np.ndarray:
    """Derivative ``order`` of log Γ(z) - (z - 1/2) log z + z - log(2π) / 2."""
    z = np.asarray(z, dtype=float)
    inverse = 1 / z
    series = polynomial.polyval(inverse**2, _STIRLING * poch(np.arange(1, 12, 2), order))
    result = np.asarray(series * inverse * (-inverse) ** order)
    if (small := z < 8).any():
        z = z[small]
        if order == 0:
            result[small] = gammaln(z) - (z - 0.5) * np.log(z) + z - np.log(2 * np.pi) / 2
        elif order == 1:
            result[small] = psi(z) - np.log(z) + 0.5 / z
        else:
            leading = z ** (1 - order) / (order - 1) + z**-order / 2
            result[small] = (-1) ** order * gamma(order) * (zeta(order, z) - leading)
    return result


class Log1pRatio(sp.Function):
    """``Log1pRatio(j, u)`` is derivative ``j`` of log(1 + u) / u, which is smooth through 0."""

    nargs, is_real = 2, True

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        """Differentiate in u."""
        return Log1pRatio(self.args[0] + 1, self.args[1])

    @staticmethod
    def numeric(order: float, u: np.ndarray) -> np.ndarray:
        """Evaluate by differentiating u f(u) = log(1 + u), or near 0 by the power series."""
        result = np.asarray(np.log1p(u) / u)
        for j in range(1, int(order) + 1):
            result = np.asarray((gamma(j) / (1 + u) / (-1 - u) ** (j - 1) - j * result) / u)
        if (near := np.abs(u) < 10.0 ** (-4 / (1 + order))).any():
            powers = np.arange(order, order + _TERMS)
            series = (-1) ** powers / (powers + 1) * poch(powers - order + 1, order)
            result[near] = polynomial.polyval(np.asarray(u)[near], series)
        return result


class Expit(sp.Function):
    """1 / (1 + exp(-u)), whose complement is ``Expit(-u)`` and so never cancels."""

    nargs, is_positive = 1, True
    numeric = _imp_ = staticmethod(expit)  # SymPy's lambdify and evalf look for _imp_

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate."""
        return self * Expit(-self.args[0])


class LogExpit(sp.Function):
    """The logarithm of `Expit`."""

    nargs, is_real = 1, True
    numeric = _imp_ = staticmethod(log_expit)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate."""
        return Expit(-self.args[0])


class LogNdtr(sp.Function):
    """The logarithm of the standard normal distribution function."""

    nargs, is_real = 1, True
    numeric = _imp_ = staticmethod(log_ndtr)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate."""
        return sp.exp(-(self.args[0] ** 2) / 2 - self) / sp.sqrt(2 * sp.pi)


class CappedExp(sp.Function):
    """exp(u), held at 1e65 so that its fourth power times a weight of zero is still zero."""

    nargs, is_positive = 1, True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate."""
        return self

    @staticmethod
    def numeric(u: np.ndarray) -> np.ndarray:
        """Evaluate on an array."""
        return np.exp(np.minimum(u, 150.0))


class Larger(sp.Function):
    """The larger of two values. SymPy's ``Max`` tries to prove which it is, and that is slow."""

    nargs, is_real = 2, True
    numeric = _imp_ = staticmethod(np.fmax)


class IfPositive(sp.Function):
    """u where it is positive and NaN elsewhere, for a formula that holds only there."""

    nargs, is_positive = 1, True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Differentiate."""
        return sp.S.One

    @staticmethod
    def numeric(u: np.ndarray) -> np.ndarray:
        """Evaluate on an array."""
        return np.where(u > 0, u, np.nan)
