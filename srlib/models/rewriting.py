"""Equal forms of a symbolic log density that survive floating point."""

from __future__ import annotations

from collections.abc import Mapping

import sympy as sp

from srlib.models.domains import Domain
from srlib.models.special import CappedExp, Expit, Log1pRatio, LogBessel, LogExpit, LogNdtr

_GAMMAS = (sp.gamma, sp.factorial, sp.binomial, sp.beta)
_HYPERBOLIC = (sp.cosh, sp.sech)


def without_overflow(expression: sp.Expr, domains: Mapping[sp.Symbol, Domain]) -> sp.Expr:
    """Take logarithms inside products and sums, so that ``log(density)`` survives a wild row."""
    logs = _Logarithms(domains)
    expression = expression.rewrite(sp.KroneckerDelta, sp.Heaviside, sp.Piecewise)
    expression = expression.replace(sp.log, logs.of).xreplace({sp.zoo: -sp.oo})
    return expression.replace(sp.Sum, lambda term, *span: sp.Sum(sp.exp(logs.of(term)), *span))


class _Logarithms:
    """Logarithms of values that may overflow or underflow, given the symbols' ``domains``."""

    def __init__(self, domains: Mapping[sp.Symbol, Domain]) -> None:
        # SymPy knows only signs, so a bounded symbol is written in terms of its positive odds.
        self._in_odds = {}
        for symbol, domain in domains.items():
            if domain.edges == 2:
                low, high, odds = (
                    *map(sp.Rational, (domain.low, domain.high)),
                    sp.Dummy(positive=True),
                )
                self._in_odds[symbol] = (low + high * odds) / (1 + odds)

    def of(self, value: sp.Expr) -> sp.Expr:
        if isinstance(value, sp.exp):
            return value.args[0]
        if value.has(sp.Piecewise) and isinstance(cases := sp.piecewise_fold(value), sp.Piecewise):
            return sp.Piecewise(*((self.of(case), condition) for case, condition in cases.args))
        if (special := _special_log(value)) is not None:
            return special
        if isinstance(value, _GAMMAS + _HYPERBOLIC):
            return self.of(value.rewrite(sp.gamma if isinstance(value, _GAMMAS) else sp.exp))
        if value.is_Add and self._is_extreme(value):
            first, rest = map(self.of, value.as_two_terms())
            return first - LogExpit(first - rest)
        if value.is_Pow and (
            self._is_positive(value.base) or not value.exp.is_integer or value.has(*_GAMMAS)
        ):
            return value.exp * self.of(value.base)
        if value.is_Mul and (extreme := [part for part in value.args if self._is_extreme(part)]):
            rest = sp.Mul(*(part for part in value.args if part not in extreme))
            return sp.Add(*map(self.of, extreme)) + sp.log(rest)
        return sp.log(value)

    def _is_extreme(self, factor: sp.Expr) -> bool:
        base, power = factor.as_base_exp()
        if isinstance(base, _GAMMAS + _HYPERBOLIC) or _special_log(base) is not None:
            return True
        if not (power.is_number and base.is_Add):
            return not power.is_number
        # The logarithm can pass into a sum only if every term has one of its own.
        factors = [part for term in base.args for part in sp.Mul.make_args(term)]
        return any(map(self._is_extreme, factors)) and all(map(self._is_positive, factors))

    def _is_positive(self, value: sp.Expr) -> bool:
        return bool(value.is_positive or sp.together(value.xreplace(self._in_odds)).is_positive)


def _special_log(value: sp.Expr) -> sp.Expr | None:
    """The logarithm of a gamma, a Bessel or a normal distribution function, if it is one."""
    if isinstance(value, sp.gamma):
        return sp.loggamma(*value.args)
    if isinstance(value, sp.besseli) and value.order.is_Number and value.argument.is_positive:
        nu, u = value.args
        return LogBessel(nu, 0, u) + u + nu * sp.log(u) if nu >= 0 else None
    if isinstance(value, sp.erfc) or (value.is_Add and value.has(sp.erf, sp.erfc)):
        constant, rest = value.rewrite(sp.erf).as_coeff_Add()
        slope, erf = rest.as_coeff_Mul()
        if isinstance(erf, sp.erf) and constant == abs(slope):
            return sp.log(2 * constant) + LogNdtr(sp.sign(slope) * sp.sqrt(2) * erf.args[0])
    return None


def through_link(symbol: sp.Symbol, domain: Domain, eta: sp.Symbol) -> dict[sp.Expr, sp.Expr]:
    """The replacements that write a parameter in terms of its log or its logit ``eta``."""
    low, high = (sp.nsimplify(end, rational=True) for end in (domain.low, domain.high))
    if domain.edges == 1:
        return {symbol: low + sp.exp(eta) if low.is_finite else high - sp.exp(-eta)}
    if (low, high) != (0, 1):
        return {symbol: low + (high - low) * Expit(eta)}
    logs = {sp.log(symbol): LogExpit(eta), sp.log(1 - symbol): LogExpit(-eta)}
    return {**logs, 1 - symbol: Expit(-eta), symbol: Expit(eta)}


def may_vanish(log_density: sp.Expr, x: tuple[sp.Symbol, ...]) -> bool:
    """Whether the support may move: a case, or a logarithm or root of something of either sign."""
    bases = [log.args[0] for log in log_density.atoms(sp.log)]
    bases += [power.base for power in log_density.atoms(sp.Pow) if not power.exp.is_integer]
    mixed = [base for base in bases if base.has(*x) and base.free_symbols - set(x)]
    return log_density.has(sp.Piecewise, Log1pRatio) or not all(b.is_positive for b in mixed)


def capped(expression: sp.Expr, log_density: sp.Expr) -> sp.Expr:
    """Cap the exponentials of ``log_density``, wherever they occur in ``expression``.

    A robust score gives a wild row no weight, and its derivatives must then be 0, not 0 * inf. One
    under a logarithm is left alone: there a cap would change a density that is not negligible.
    """
    logged = {e for log in log_density.atoms(sp.log) for e in _exponentials(log)}
    return expression.xreplace(
        {e: CappedExp(_Logarithms({}).of(e)) for e in _exponentials(log_density) - logged}
    )


def _exponentials(expression: sp.Expr) -> set[sp.Expr]:
    powers = {p for p in expression.atoms(sp.Pow) if p.base.is_positive and not p.exp.is_number}
    return powers | expression.atoms(sp.exp)


def log_ratio(log_density: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """log p(x + 1) - log p(x), with the factorials cancelled."""
    steps = {x: x + 1}
    for term in log_density.atoms(sp.loggamma):
        (a,) = term.args
        if a.diff(x) in (1, -1):
            steps[term] = term + (sp.log(a) if a.diff(x) == 1 else -sp.log(a - 1))
    return sp.expand_mul(log_density.xreplace(steps) - log_density)
