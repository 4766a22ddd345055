"""The Hyvärinen score, which needs no normalising constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from srlib.errors import InferenceError
from srlib.models.domains import BINARY, Domain
from srlib.models.model import Model
from srlib.models.rewriting import log_ratio
from srlib.models.special import LogExpit
from srlib.scores.base import Score
from srlib.scores.terms import Term, conditional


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

    For a vector the columns' scores are added, and a binary column has the log score of its value
    given the rest.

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
        support, log_density = model.support, conditional(model, given)
        if support.discrete and self.weight is None:
            raise InferenceError("Counts have no derivative to weight. Use Hyvarinen() as it is.")
        if support.sphere:
            gradient = [log_density.diff(x) for x in model.x]
            loss = sphere_loss(model.x, gradient, sphere_bend(log_density, model.x))
        elif support == BINARY:
            raise InferenceError("Two values have no local score but the log score. Use that.")
        elif support.discrete:
            loss = count_loss(model.x[0], *count_steps(log_density, *model.x))
        else:
            slopes = {x: log_density.diff(x) for x in model.x[: len(model.x) - given]}
            loss = sp.Add(*(self.on_a_line(support, x, s, s.diff(x)) for x, s in slopes.items()))
        return Term(model, log_density, loss)

    def on_a_line(self, support: Domain, x: sp.Symbol, slope: sp.Expr, bend: sp.Expr) -> sp.Expr:
        """One column's part of the loss, from the log density's first two derivatives in it.

        Examples
        --------
        >>> import srlib as sr, sympy as sp
        >>> sr.Hyvarinen().on_a_line(sr.Exponential().support, *sp.symbols("x u v"))
        u**2*x**2/2 + 2*u*x + v*x**2
        """
        ends = [sp.Rational(end) for end in (support.low, support.high) if math.isfinite(end)]
        weight = sp.Mul(*((x - end) ** 2 for end in ends)) if self.weight else sp.S.One
        loss = weight * bend + weight.diff(x) * slope + weight * slope**2 / 2
        if support.period not in (None, 2 * math.pi):  # derivatives are always per radian
            loss *= (sp.Rational(support.period) / (2 * sp.pi)) ** 2
        return loss


def count_steps(log_density: sp.Expr, x: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """The rise in log density from ``x`` to the next count, and to ``x`` from the one before."""
    step = log_ratio(log_density, x)
    return step, step.xreplace({x: sp.Max(x - 1, 0)})


def count_loss(x: sp.Symbol, ahead: sp.Expr, behind: sp.Expr) -> sp.Expr:
    """Each pair of neighbours is weighted by its larger count, which suits a Poisson's variance."""
    # The second term vanishes at zero, which has no lower neighbour.
    return -(x + 1) * LogExpit(-ahead) - x * LogExpit(behind)


def sphere_bend(log_density: sp.Expr, x: Sequence[sp.Symbol]) -> sp.Expr:
    """The Laplacian, less its part along the radius."""
    slopes = {a: log_density.diff(a) for a in x}
    return sp.Add(
        *((int(a == b) - a * b) * s.diff(b) for a, s in slopes.items() for b in x if s.has(b))
    )


def sphere_loss(x: Sequence[sp.Symbol], slopes: Sequence[sp.Expr], bend: sp.Expr) -> sp.Expr:
    """The sphere's own Laplacian, and half the squared gradient along its surface."""
    radial = sp.Add(*(a * slope for a, slope in zip(x, slopes, strict=True)))
    square = sp.Add(*(slope**2 for slope in slopes)) - radial**2
    return bend - (len(x) - 1) * radial + square / 2
