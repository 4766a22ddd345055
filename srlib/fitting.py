"""The entry points that estimate: `fit` for independent rows and `regress` for a formula."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.estimation import fit_one
from srlib.engine.objective import Objective
from srlib.engine.plain import from_plain
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import INFORMATION
from srlib.errors import InferenceError, check_choice
from srlib.models.catalogue import Normal
from srlib.models.dependent import Dependent
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.models.sphere import Directional
from srlib.reading.joint import read_times
from srlib.reading.samples import Sample, read_sample, varying
from srlib.reading.sides import refuse_codes
from srlib.reading.specification import check_model, read_start, specify
from srlib.reading.tables import as_table, why_misread
from srlib.results.direction_fit import fit_direction
from srlib.results.fit import Fit
from srlib.scores.base import Score

_SHORTEST = 12


def fit(
    model: Model,
    x: Any,
    *,
    score: Score | None = None,
    fixed: Mapping[str, float] | None = None,
    groups: Any = None,
    freq_weights: Any = None,
    var_weights: Any = None,
    information: str = "auto",
    start: Mapping[str, float] | str | None = None,
) -> Fit:
    """Estimate a model's parameters from rows of data by minimising a total score.

    Parameters
    ----------
    model
        A built-in model or a `Model`.
    x
        A list, array, Series or DataFrame, with one observation in each row. Rows with a missing
        value are left out and counted.
    score
        By default Tsallis; Hyvärinen for an unnormalised model; pairwise for clusters. A model of
        many variables or of dependent rows names its own. The default
        Tsallis score takes the lowest gamma, from that of 95% efficiency upwards, whose fit agrees
        with all the more robust ones. Rows that this fit all but rules out are deleted, and counts
        get a free `Fit.dispersion`. A positive or bounded response is scored on the log scale. A
        score that you give, unless it is ``Tsallis("auto")``, is minimised as it is, on every row.
    fixed
        Parameters to hold, as in ``{"mu": 0}``. For an array, name an entry, or give all of it
        with NaN wherever it is free.
    groups
        A label for each row. Rows that share one may be dependent.
    freq_weights
        How many times each row occurred, as whole numbers. The fit is that of the repeated rows,
        and tables by row, such as `Fit.weights`, show one copy of each.
    var_weights
        Each row's known relative precision: its variance is the model's divided by this. A mean of
        m readings has the weight m. The model must have a location and a scale, or be `Gamma`.
    information
        ``"expected"`` takes the curvature K of the score and the variance J of its gradient from
        the model; ``"empirical"`` takes them from the data, as the plain sandwich does;
        ``"corrected"`` corrects that for leverage and uses t quantiles; ``"auto"`` is
        ``"corrected"`` if there are groups, and otherwise ``"moderated"``: the corrected
        variance, shrunk towards the model's as far as it is noisy. A model of many variables,
        or `RandomIntercept`, takes ``"corrected"`` by default. For `AR1` and `GaussianField`,
        K and J are ``"simulated"`` from the fitted model, as ``"expected"`` makes them for
        `RandomIntercept`.
    start
        A dict of values, ``"likelihood"``, or None for the high-breakdown start. The estimate is
        the local minimum reached from there. With one of yours, gamma is not raised.

    Returns
    -------
    Fit
        The estimates, with their intervals, tests and posterior.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
    >>> fit.params.round(2).to_dict()
    {'mu': 27.65, 'sigma': 4.99}
    """
    extras = {"groups": groups, "freq_weights": freq_weights, "var_weights": var_weights}
    options = {"score": score, "fixed": fixed, "information": information, "start": start}
    return fit_rows(model, x, extras | varying(check_model(model)), options)


def regress(
    formula: str | Sequence[str],
    data: Any,
    *,
    model: Model = Normal(),  # noqa: B008  (models are never changed)
    score: Score | None = None,
    params: Mapping[str, Any] | None = None,
    offset: Any = None,
    fixed: Mapping[str, float] | None = None,
    groups: Any = None,
    time: Any = None,
    freq_weights: Any = None,
    var_weights: Any = None,
    information: str = "auto",
    start: Mapping[str, float] | str | None = None,
) -> Fit:
    """Fit a regression, by default a robust one with normal errors.

    Parameters
    ----------
    formula
        In formulaic's notation, as in ``"y ~ x + C(group)"``. It drives the model's ``linear``
        parameter. A formula is code that runs with your rights: use only formulas that you trust.

        A list, such as ``["y ~ x", "sigma ~ x"]``, gives later formulas to the model's other
        parameters, through a log link if one is positive and a logit if it is bounded. Their
        coefficients have names such as ``sigma_x``. A robust estimate is then the local minimum
        that is reached from the fit in which those parameters are constant.
    data
        A DataFrame, or a dict of columns. A row is left out, and counted, only if a column that
        is used has a missing value there.
    model
        The distribution of the response.
    params
        For a nonlinear mean: maps each of its parameters to a domain, as in `Model`. The right of
        the first formula is then arithmetic, as in ``"rate ~ Vm * conc / (K + conc)"``, and gives
        the ``linear`` parameter itself, with no link. It may compare columns, as in ``(state ==
        "treated")``, and call exp, log, log10, log1p, sqrt, expit, sin, cos, tan, tanh, arctan,
        abs, maximum and minimum. ``start`` is optional.
    offset
        A column name, or one value for each row, to add to the linear predictor. A nonlinear mean
        takes it on that scale too: under a log link, it is multiplied by exp(offset).
    groups, freq_weights, var_weights
        As in `fit`. Each may also name a column.
    time
        A column name, or a number or a date for each row, if the rows are one series. The estimate
        is unchanged, but its standard errors allow for serial correlation, by an autoregression
        of the residuals in that order. For `AR1`, it says which rows are neighbours.
    score, fixed, information, start
        As in `fit`. ``fixed`` and ``start`` may name coefficients.

    Returns
    -------
    Fit
        Its parameters are the formula's coefficients, then the model's others, such as ``sigma``.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
    >>> fit.params.round(2).to_dict()
    {'Intercept': -5.22, 'Year': 0.11, 'sigma': 0.11}

    >>> treated = sr.datasets.puromycin().query("state == 'treated'")
    >>> domains = {"Vm": "real", "K": "positive"}
    >>> fit = sr.regress("rate ~ Vm * conc / (K + conc)", treated, params=domains)
    >>> fit.params.round(2).to_dict()
    {'Vm': 215.16, 'K': 0.07, 'sigma': 9.7}
    """
    from formulaic.utils.context import capture_context

    extras = {"offset": offset, "groups": groups, "time": time, **varying(check_model(model))}
    extras |= {"freq_weights": freq_weights, "var_weights": var_weights}
    options = {"score": score, "fixed": fixed, "information": information, "start": start}
    scope = capture_context(1) or {}
    return fit_formula(model, data, extras, options | {"formula": formula, "params": params}, scope)


def fit_rows(model: Model, x: Any, extras: dict, options: dict, stored: dict | None = None) -> Fit:
    """`fit`, with the inputs by row in ``extras``. A ``stored`` estimate spares the search."""
    if isinstance(model, Multivariate):
        table = as_table("x", x)
        first, *others = re.split(r"[;\t|]", str(table.columns[0]))
        if others and table.shape[1] == 1 and (cause := why_misread(table, first)):
            raise InferenceError(f"x has one column, {table.columns[0]!r}. {cause}")
        model = model.for_columns(table.columns)
    extras = _with_steps(model, x, extras)
    sample, score = read_sample(model, x, extras), options["score"]

    def refit(family: Model, rows: np.ndarray, fixed: Any, start: Any, stored: dict | None) -> Fit:
        objective = specify(family, score, rows[None], fixed, (), sample.known, sample.extras)
        fitted = _estimate(family, objective, options | {"start": start}, sample, stored)
        return Fit(fitted, sample, _options=_copied(options))

    given = sample.x, options["fixed"], options["start"]
    if isinstance(model, Directional):
        return fit_direction(model, *given, partial(refit, model.charted), stored)
    return refit(model, *given, stored)


def fit_formula(
    model: Model, data: Any, extras: dict, options: dict, scope: Any, stored: dict | None = None
) -> Fit:
    """`regress`, likewise. The formula may use the names in ``scope``."""
    from srlib.reading.formulas import read_regression

    formula, score, fixed = (options[name] for name in ("formula", "score", "fixed"))
    extras = _with_steps(model, data, extras)
    table = read_regression(model, formula, data, options["params"], extras, scope)
    sample = table.sample
    objective = specify(
        model, score, sample.x[None], fixed, table.sides, sample.known, sample.extras
    )
    if objective.design and objective.loss.bounded and not stored:
        refuse_codes(table.sides[0], sample.labels)
    fitted = _estimate(model, objective, options, sample, stored)
    formula = formula if isinstance(formula, str) else list(formula)
    return Fit(fitted, sample, formula, table, _copied(options))


def _with_steps(model: Model, data: Any, extras: dict) -> dict:
    """Number the rows of a series before any is left out, so that a missing one leaves a gap."""
    if not (isinstance(model, Dependent) and model.structure == "series"):
        return extras
    given = extras.get("time")
    return extras | {"time": np.arange(len(as_table("data", data))) if given is None else given}


def _in_time(sample: Sample, information: str) -> np.ndarray:
    """The rank of each row of a series whose model does not describe its correlation."""
    others = sample.extras.keys() & {"groups", "freq_weights"}
    if others or information != "auto":
        raise InferenceError(
            f"Both time= and {min(others, default='information')}= decide the standard errors. "
            "Leave one out."
        )
    if len(sample.x) < _SHORTEST:
        raise InferenceError(
            f"A series needs {_SHORTEST} rows to show its correlation, and this has "
            f"{len(sample.x)}. Leave out time=, which takes the rows to be independent."
        )
    return read_times(sample.extras["time"]).argsort().argsort()


def _copied(options: dict) -> dict:
    """The caller may change a dict after the fit."""
    return {name: dict(v) if hasattr(v, "items") else v for name, v in options.items()}


def _estimate(
    model: Model, objective: Objective, options: dict, sample: Sample, stored: dict | None
) -> Estimate:
    information = check_choice("information", options["information"], INFORMATION)
    if objective.x.size < len(objective.names):
        raise InferenceError(
            f"There are {len(objective.names)} parameters but only {objective.n} usable "
            f"row{'s' * (objective.n > 1)}. Add rows, drop terms or hold a parameter with fixed=."
            + " If the table has a column for each observation, transpose it."
            * bool(model.dim)
        )
    codes = pd.factorize(sample.extras["groups"])[0] if "groups" in sample.extras else None
    if "time" in sample.extras and not isinstance(model, Dependent):
        information, codes = "serial", _in_time(sample, information)
    start, default = read_start(objective, options["start"]), options["score"] is None
    if stored:
        return from_plain(objective, stored, start, codes).knowing(model=model)
    fitted = fit_one(
        objective, start, information, default=default, groups=codes, labels=sample.labels
    )
    return fitted.knowing(model=model)
