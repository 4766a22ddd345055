"""A score's formula applied to a model, with all that the formula itself says of the score.

The formula is written in the log density l. Its derivative in l is the factor by which a row's
likelihood gradient enters the estimating equation, and so is the row's weight. Its limit as l falls
says whether the score is bounded.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import sympy as sp

from srlib.derivatives import supplied_in
from srlib.errors import InferenceError
from srlib.models.integrals import HEIGHT, Integrated, normalised
from srlib.models.model import Model, unlocated
from srlib.models.rewriting import capped

GAMMA = sp.Symbol(r"\gamma", positive=True)
"""The Tsallis exponent. It stays a symbol, so one compiled loss serves every value."""

PEAK, FALL = sp.Symbol(r"\top", real=True), sp.Symbol(r"\delta", real=True)
"""The log density of a perfectly fitted row, and how far a row's own lies below that."""


@dataclass(frozen=True)
class Term:
    """A ``loss`` on the rows of ``model``, summed over some ``blocks`` of columns or on the whole.

    A bounded loss levels off at ``floor``, where the density is zero. ``log_weight`` is a function
    of `PEAK` and `FALL`; it is None if the height of the density does not decide a row's weight.
    """

    model: Model
    log_density: sp.Expr
    loss: sp.Expr
    floor: sp.Expr | None = None
    log_weight: sp.Expr | None = sp.S.Zero
    blocks: tuple[tuple[int, ...], ...] = ()


def term_of(formula: Callable[..., sp.Expr], model: Model, given: int) -> Term:
    """Apply a `Score.loss` to a row of ``model``, conditional on its last ``given`` columns."""
    unknown = sp.Function("l", real=True)(*model.x)
    form = _written(formula, unknown, model)
    slopes = {slope: sp.Dummy(real=True) for slope in form.atoms(sp.Derivative)}
    form = form.xreplace(slopes).xreplace({unknown: HEIGHT})
    uses_height, uses_x = form.has(HEIGHT), form.has(*model.x)
    model = normalised(model) if uses_height else model
    model = unlocated(model) if uses_x else model
    form = form.replace(Integrated, partial(_closed, model, given))
    integrals = {integral: sp.Dummy(real=True) for integral in supplied_in(form)}
    form, log_density = form.xreplace(integrals), conditional(model, given)
    filled = {dummy: log_density.diff(*slope.variables) for slope, dummy in slopes.items()}
    filled[HEIGHT] = log_density
    filled |= {dummy: integral.xreplace(filled) for integral, dummy in integrals.items()}
    loss = form.xreplace(filled)
    if not uses_height:
        return Term(model, log_density, loss)
    if (slope := form.diff(HEIGHT)) == 0 or uses_x:
        log_weight = None
    elif not (rate := slope.diff(HEIGHT) / slope).has(HEIGHT):
        log_weight = -rate * FALL
    else:
        ratio = slope.xreplace({HEIGHT: PEAK - FALL}) / slope.xreplace({HEIGHT: PEAK})
        log_weight = sp.log(ratio).xreplace(filled)
    if slope == 0 or (floor := _floor(form)) is None:
        return Term(model, log_density, loss, None, log_weight)
    return Term(model, log_density, capped(loss, log_density), floor.xreplace(filled), log_weight)


def _written(formula: Callable[..., sp.Expr], unknown: sp.Expr, model: Model) -> sp.Expr:
    cure = (
        "A score's loss(log_density, x, integral) must return a SymPy expression in log_density, "
        "with no symbols of its own. Use sympy.exp and sympy.log, not those of NumPy or math."
    )
    try:
        written = formula(unknown, model.x if model.dim else model.x[0], Integrated)
        form = sp.sympify(written, strict=True)
    except InferenceError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InferenceError(f"{cure} It raised {type(error).__name__}: {error}") from error
    if not form.has(unknown) or form.free_symbols - {GAMMA, *model.x}:
        raise InferenceError(cure)
    return form


def _floor(form: sp.Expr) -> sp.Expr | None:
    """The limit of the loss as the density falls to zero, if that is finite."""
    powers = [power for power in form.atoms(sp.exp) if power.has(HEIGHT)]
    fading = [p for p in powers if p.args[0].diff(HEIGHT).xreplace({GAMMA: 2}).is_positive]
    limit = form.xreplace(dict.fromkeys(fading, sp.S.Zero))
    if limit.has(sp.nan, sp.zoo) or (limit.has(HEIGHT) and limit != -HEIGHT):
        limit = sp.limit(form, HEIGHT, -sp.oo)
    return None if limit.has(HEIGHT, sp.oo, -sp.oo, sp.zoo, sp.nan) else limit


def _closed(model: Model, given: int, integrand: sp.Expr) -> sp.Expr:
    """An integral, in closed form as far as it is a sum of powers of the density."""
    total, rest = sp.S.Zero, sp.S.Zero
    for part in sp.Add.make_args(integrand):
        factor, varying = part.as_independent(HEIGHT, *model.x, as_Add=False)
        power = sp.cancel(varying.args[0] / HEIGHT) if isinstance(varying, sp.exp) else HEIGHT
        if power.free_symbols - {GAMMA} or (power != 1 and not model.power_integral):
            rest += part
        else:
            total += factor if power == 1 else factor * _power_integral(model, given, power)
    if rest != 0 and model.dim:
        raise InferenceError(
            "For a vector, a score can integrate only powers of the density, and needs their "
            f"closed form: declare {model.name} with power_integral=, or use the log or the "
            "Hyvarinen score."
        )
    return total + Integrated(rest) if rest != 0 else total


def _power_integral(model: Model, given: int, power: sp.Expr) -> sp.Expr:
    assert model.power_integral
    integral = model.power_integral(power, **model.symbols)
    if not given:
        return integral
    if not model.log_density.is_polynomial(*model.x):
        raise InferenceError(
            "This score of a conditional needs its integral, which srlib knows only for normal "
            "vectors. Use the log or the Hyvarinen score for that block."
        )
    condition = _condition(model, given)
    return integral / _closed(condition, 0, sp.exp(power * HEIGHT))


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


def conditional(model: Model, given: int) -> sp.Expr:
    """The log density of a row, given its last ``given`` columns."""
    if not given:
        return model.log_density
    condition = _condition(model, given)
    renamed = dict(zip(condition.x, model.x[-given:], strict=True))
    return model.log_density - condition.log_density.xreplace(renamed)
