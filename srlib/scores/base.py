"""Proper scoring rules. Each turns a model's symbolic log density into a symbolic loss."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import sympy as sp

from srlib.errors import InferenceError, check_choice, check_number
from srlib.models.model import Model
from srlib.models.rewriting import log_ratio
from srlib.models.special import LogExpit

GAMMA = sp.Symbol(r"\gamma", positive=True)
"""The Tsallis exponent. It stays a symbol, so one compiled loss serves every value."""

MAX_GAMMA = 10.0


@dataclass(frozen=True)
class Term:
    """A loss on the rows of ``model``, summed over some ``blocks`` of columns or on the whole row.

    The loss is ``pointwise`` plus the integral of ``integrand`` over the support. An observation
    counts in the estimating equation in proportion to ``exp(power * log_density)``.
    """

    model: Model
    log_density: sp.Expr
    pointwise: sp.Expr
    integrand: sp.Expr = sp.S.Zero
    power: sp.Expr = sp.S.Zero
    blocks: tuple[tuple[int, ...], ...] = ()


class Score:
    """The interface of a scoring rule. Scores are losses, and ``c * score`` rescales one.

    Examples
    --------
    >>> import srlib as sr
    >>> (4 * sr.LogScore()).expression(sr.Exponential())
    4*rate*x - 4*log(rate)
    """

    gamma: float | None = None
    efficiency: float | None = None
    adaptive: bool = False
    __array_ufunc__: ClassVar[None] = None  # so that a NumPy number times a score reaches __rmul__

    def term(self, model: Model, given: int = 0) -> Term:
        """The loss for a row of ``model``, conditional on its last ``given`` columns.

        Examples
        --------
        >>> import srlib as sr
        >>> sr.LogScore().term(sr.Exponential()).pointwise
        rate*x - log(rate)
        """
        raise NotImplementedError

    def terms(self, model: Model) -> list[Term]:
        """The parts of the loss for one row of ``model``.

        Examples
        --------
        >>> import srlib as sr
        >>> (pairs,) = sr.Pairwise().terms(sr.EquicorrelatedNormal(3))
        >>> pairs.blocks
        ((0, 1), (0, 2), (1, 2))
        """
        return [self.term(model)]

    def with_gamma(self, gamma: float) -> Score:
        """The same rule with its Tsallis exponent set, if it has one.

        Examples
        --------
        >>> import srlib as sr
        >>> (3 * sr.Tsallis()).with_gamma(1.5)
        3 * Tsallis(gamma=1.5)
        """
        return self

    def expression(self, model: Model) -> sp.Expr:
        """The loss of one observation, exactly as srlib differentiates and compiles it.

        The data are ``model.x`` and the parameters ``model.symbols``. A Tsallis exponent stays a
        symbol, ``Tsallis.symbol``.

        Examples
        --------
        >>> import srlib as sr
        >>> sr.LogScore().expression(sr.Poisson())
        mean - x*log(mean) + loggamma(x + 1)
        """
        total = sp.S.Zero
        for term in self.terms(model):
            loss, support = term.pointwise, term.model.support
            if term.integrand != 0:
                span = (term.model.x[0], support.low, support.high)
                span = (span[0], 0, support.period) if support.period else span
                loss += (sp.Sum if support.discrete else sp.Integral)(term.integrand, span)
            for block in term.blocks or [tuple(range(len(model.x)))]:
                columns = (model.x[j] for j in block)
                total += loss.xreplace(dict(zip(term.model.x, columns, strict=True)))
        return total

    def __mul__(self, factor: float) -> Score:
        return Scaled(self, check_number("The multiplier of a score", factor, 0))

    __rmul__ = __mul__


def check_score(score: Any) -> Score:
    """Return ``score`` if it is one."""
    if not isinstance(score, Score):
        raise InferenceError(
            f"A score is an object such as LogScore(), Tsallis(1.25) or Hyvarinen(), not {score!r}."
        )
    return score


def margin_of(model: Model, columns: tuple[int, ...]) -> Model:
    """The model of some columns of a row."""
    if model.margin is None:
        raise InferenceError(
            f"A composite score sums over margins of a vector, and {model.name} has none. Use a "
            "score for the whole row, or a model declared with dim= and margin=."
        )
    return model.margin(columns)


def _condition(model: Model, given: int) -> Model:
    return margin_of(model, tuple(range(len(model.x) - given, len(model.x))))


def _log_density(model: Model, given: int) -> sp.Expr:
    if not given:
        return model.log_density
    condition = _condition(model, given)
    renamed = dict(zip(condition.x, model.x[-given:], strict=True))
    return model.log_density - condition.log_density.xreplace(renamed)


def _require_normalised(model: Model, score: str) -> None:
    if not model.normalised:
        raise InferenceError(
            f"The {score} score needs the normalising constant, and {model.name} is declared "
            "without it. Use Hyvarinen(), or add the constant to the log density."
        )


@dataclass(frozen=True)
class LogScore(Score):
    """Minus the log density, whose minimum is the maximum likelihood estimate.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.LogScore().expression(sr.Exponential())
    rate*x - log(rate)
    """

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        _require_normalised(model, "log")
        log_density = _log_density(model, given)
        return Term(model, log_density, -log_density)


@dataclass(frozen=True, repr=False)
class Tsallis(Score):
    """The robust score (gamma - 1) ∫ p**gamma - gamma p(x)**(gamma - 1).

    Give ``gamma``, from 1 (the log score) to 10, or the ``efficiency`` to keep on clean data; with
    neither it is 0.95. Efficiency is that of the location or the coefficients, or else of the
    least efficient parameter. It fixes gamma once, at the robust start; for counts, an efficiency
    of 0.9 or more takes gamma no higher than 2. ``"auto"`` chooses gamma from the data,
    by the estimated mean squared error of Warwick and Jones (2005), iterated as in Basak, Basu and
    Jones (2021); like the default score, it then deletes the rows that have no weight.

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
        if self.adaptive:
            return "Tsallis('auto')"
        setting = f"gamma={self.gamma:.5g}" if self.gamma else f"efficiency={self.efficiency:g}"
        return f"Tsallis({setting})"

    def with_gamma(self, gamma: float) -> Score:
        """See `Score.with_gamma`."""
        return Tsallis(gamma)

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        _require_normalised(model, "Tsallis")
        if self.gamma == 1:
            return LogScore().term(model, given)
        log_density = _log_density(model, given)
        reward = GAMMA * sp.exp((GAMMA - 1) * log_density)
        if model.power_integral is None and not model.dim:
            integrand = (GAMMA - 1) * sp.exp(GAMMA * log_density)
            return Term(model, log_density, -reward, integrand, GAMMA - 1)
        integral = _power_integral(model)
        if given:
            if not model.log_density.is_polynomial(*model.x):
                raise InferenceError(
                    "The Tsallis score of a conditional needs its integral, which srlib knows "
                    "only for normal vectors. Use the log or the Hyvarinen score for that block."
                )
            integral /= _power_integral(_condition(model, given))
        return Term(model, log_density, (GAMMA - 1) * integral - reward, power=GAMMA - 1)


def _power_integral(model: Model) -> sp.Expr:
    if model.power_integral is None:
        raise InferenceError(
            f"The Tsallis score of a vector needs a closed form: declare {model.name} with "
            "power_integral=, or use the log or the Hyvarinen score."
        )
    return model.power_integral(GAMMA, **model.symbols)


def Brier() -> Score:
    """The quadratic score ∫ p**2 - 2 p(x), which is ``Tsallis(2)``.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Brier()
    Tsallis(gamma=2)
    """
    return Tsallis(2.0)


@dataclass(frozen=True)
class Hyvarinen(Score):
    """The score (w l')' + w l'² / 2 of the log density l, which needs no normalising constant.

    The weight w is 1 on the line and the circle. At each finite end a of the support it gains the
    factor (x - a)**2, which removes the boundary term (Hyvärinen 2007). ``weight=None`` keeps
    w = 1, and is refused where a boundary term remains. On the sphere the derivatives are the
    sphere's own.

    For counts, the ratios r(x) = p(x + 1) / p(x) stand in for derivatives, and the score is
    (x + 1) log(1 + r(x)) + x log(1 + 1 / r(x - 1)). It adds up the log score of x given that it is
    one of two neighbours, so it is proper, and local in the sense of Dawid, Lauritzen and Parry
    (2012).

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Hyvarinen().expression(sr.Exponential())
    rate**2*x**2/2 - 2*rate*x
    """

    weight: str | None = "auto"

    def __post_init__(self) -> None:
        if self.weight not in ("auto", None):
            raise InferenceError(f"weight must be 'auto' or None, not {self.weight!r}.")

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        support, log_density = model.support, _log_density(model, given)
        if support.discrete and self.weight is None:
            raise InferenceError("Counts have no derivative to weight. Use Hyvarinen() as it is.")
        if support.discrete or support.sphere:
            loss_of = _local_count_loss if support.discrete else _sphere_loss
            return Term(model, log_density, loss_of(log_density, *model.x))
        ends = [sp.Rational(end) for end in (support.low, support.high) if math.isfinite(end)]
        loss = sp.S.Zero
        for x in model.x[: len(model.x) - given]:
            weight = sp.Mul(*((x - end) ** 2 for end in ends)) if self.weight else sp.S.One
            slope = log_density.diff(x)
            loss += weight * slope.diff(x) + weight.diff(x) * slope + weight * slope**2 / 2
        if support.period not in (None, 2 * math.pi):  # derivatives are always per radian
            loss *= (sp.Rational(support.period) / (2 * sp.pi)) ** 2
        return Term(model, log_density, loss)


def _local_count_loss(log_density: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """Each pair of neighbours is weighted by its larger count, which suits a Poisson's variance."""
    step = log_ratio(log_density, x)
    # The second term vanishes at zero, which has no lower neighbour.
    return -(x + 1) * LogExpit(-step) - x * LogExpit(step.xreplace({x: sp.Max(x - 1, 0)}))


def _sphere_loss(log_density: sp.Expr, *x: sp.Symbol) -> sp.Expr:
    """The Laplacian and half the squared gradient, each less its part along the radius."""
    slope = [log_density.diff(a) for a in x]
    radial = sp.Add(*(a * part for a, part in zip(x, slope, strict=True)))
    laplacian = sp.Add(
        *(
            (int(a == b) - a * b) * part.diff(b)
            for a, part in zip(x, slope, strict=True)
            for b in x
            if part.has(b)
        )
    )
    square = sp.Add(*(part**2 for part in slope)) - radial**2
    return laplacian - (len(x) - 1) * radial + square / 2


class Wrapper(Score):
    """A score built on a ``base``, whose gamma or efficiency it takes over."""

    base: Score

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", check_score(self.base).gamma)
        object.__setattr__(self, "efficiency", self.base.efficiency)
        object.__setattr__(self, "adaptive", self.base.adaptive)

    def with_gamma(self, gamma: float) -> Score:
        """See `Score.with_gamma`."""
        return replace(self, base=self.base.with_gamma(gamma))  # type: ignore[type-var]


@dataclass(frozen=True, repr=False)
class Scaled(Wrapper):
    """A positive multiple of a score, as made by ``c * score``."""

    base: Score
    factor: float

    def __repr__(self) -> str:
        return f"{self.factor:g} * {self.base!r}"

    def _scale(self, term: Term) -> Term:
        factor = sp.Rational(self.factor)
        return replace(term, pointwise=factor * term.pointwise, integrand=factor * term.integrand)

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        return self._scale(self.base.term(model, given))

    def terms(self, model: Model) -> list[Term]:
        """See `Score.terms`."""
        return [self._scale(term) for term in self.base.terms(model)]
