"""What every scoring rule is: a way to turn a symbolic log density into a symbolic loss."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import sympy as sp

from srlib.derivatives import Supplied
from srlib.errors import InferenceError, check_number
from srlib.models.model import Model
from srlib.models.special import CappedExp
from srlib.scores.terms import Term, term_of

MAX_GAMMA = 10.0

type Integrator = Callable[[sp.Expr], sp.Expr]


class Score:
    """A scoring rule. Scores are losses, and ``c * score`` rescales one.

    For a score of your own, subclass this and write `loss`. Estimates, intervals, posteriors and
    the weights of the rows all follow from it. A score that is not proper is refused.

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"

    def loss(self, log_density: sp.Expr, x: Any, integral: Integrator) -> sp.Expr:
        """The loss of one observation, as a SymPy expression.

        Parameters
        ----------
        log_density
            The log density at ``x``. You may differentiate it in ``x``.
        x
            The observation's symbol, or a tuple of them for a vector.
        integral
            A function that integrates an expression over ``x``; for counts it sums.

        Examples
        --------
        >>> import srlib as sr, sympy as sp
        >>> class Spherical(sr.Score):
        ...     def loss(self, log_density, x, integral):
        ...         p = sp.exp(log_density)
        ...         return -p / sp.sqrt(integral(p**2))
        >>> Spherical().loss(sp.Symbol("l"), sp.Symbol("x"), sp.Function("I"))
        -exp(l)/sqrt(I(exp(2*l)))
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"], score=Spherical())
        >>> fit.weights.nsmallest(3).round(2).tolist()
        [0.0, 0.0, 0.01]
        """
        raise InferenceError(
            f"{type(self).__name__} needs a method loss(self, log_density, x, integral)."
        )

    def term(self, model: Model, given: int = 0) -> Term:
        """The loss for a row of ``model``, conditional on its last ``given`` columns.

        Examples
        --------
        >>> import srlib as sr
        >>> sr.LogScore().term(sr.Exponential()).loss
        rate*x - log(rate)
        """
        return term_of(self.loss, model, given)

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
        """The same rule with its exponent gamma set, if it has one.

        Examples
        --------
        >>> import srlib as sr
        >>> (3 * sr.Tsallis()).with_gamma(1.5)
        3 * Tsallis(gamma=1.5)
        """
        return self

    def expression(self, model: Model) -> sp.Expr:
        """The loss of one observation, from which srlib derives everything that it compiles.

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
            loss = term.loss.replace(
                lambda part: isinstance(part, Supplied),
                lambda part, model=term.model: part.written_out(model),
            )
            for block in term.blocks or [tuple(range(len(model.x)))]:
                columns = (model.x[j] for j in block)
                total += loss.xreplace(dict(zip(term.model.x, columns, strict=True)))
        return total.replace(CappedExp, sp.exp)

    def __mul__(self, factor: float) -> Score:
        return Scaled(self, check_number("The multiplier of a score", factor, 0))

    __rmul__ = __mul__


def check_score(score: Any) -> Score:
    """Return ``score`` if it is one."""
    if not isinstance(score, Score):
        raise InferenceError(
            f"A score is an object such as LogScore(), Tsallis(1.25) or Hyvarinen(), not {score!r}."
        )
    if not isinstance(score, Hashable):
        raise InferenceError(
            f"A score is compiled once, so it must not change. Declare {type(score).__name__} with "
            "@dataclass(frozen=True)."
        )
    return score


def unscaled(score: Score) -> tuple[float, Score]:
    """A score as a multiplier, and the rule that it multiplies."""
    if not isinstance(score, Scaled):
        return 1.0, score
    factor, rule = unscaled(score.base)
    return factor * score.factor, rule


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
        floor = None if term.floor is None else factor * term.floor
        return replace(term, loss=factor * term.loss, floor=floor)

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        return self._scale(self.base.term(model, given))

    def terms(self, model: Model) -> list[Term]:
        """See `Score.terms`."""
        return [self._scale(term) for term in self.base.terms(model)]
