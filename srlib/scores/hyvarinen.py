"""The Hyvärinen score, which needs no normalising constant."""

from __future__ import annotations

import math
from dataclasses import dataclass

import sympy as sp

from srlib.errors import InferenceError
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
