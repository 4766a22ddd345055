"""The entry points that estimate: `fit` for independent rows and `regress` for a formula."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.estimation import fit_one
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import INFORMATION
from srlib.errors import InferenceError, check_choice
from srlib.models.catalogue import Normal
from srlib.models.model import Model
from srlib.models.sphere import Directional
from srlib.reading.samples import Sample, check_support, read_known, read_sample, varying
from srlib.reading.specification import check_model, read_start, specify
from srlib.reading.tables import as_numbers, refuse_rows
from srlib.results.direction_fit import fit_direction
from srlib.results.fit import Fit
from srlib.scores.base import Score


def fit(
    model: Model,
    x: Any,
    *,
    score: Score | None = None,
    fixed: Mapping[str, float] | None = None,
    groups: Any = None,
    information: str = "auto",
    start: Mapping[str, float] | str | None = None,
) -> Fit:
    """Estimate a model's parameters from independent rows by minimising a total score.

    Parameters
    ----------
    model
        A built-in model or a `Model`.
    x
        A list, array, Series or DataFrame, with one observation in each row. Rows with a missing
        value are left out and counted.
    score
        By default Tsallis; Hyvärinen for an unnormalised model; pairwise for clusters. The default
        Tsallis score takes the lowest gamma, from that of 95% efficiency upwards, whose fit agrees
        with all the more robust ones. Rows that this fit all but rules out are deleted, and counts
        get a free `Fit.dispersion`. A score that you give, unless it is ``Tsallis("auto")``, is
        minimised as it is, on every row.
    fixed
        Parameters to hold, as in ``{"mu": 0}``.
    groups
        A label for each row. Rows that share one may be dependent.
    information
        ``"expected"`` takes the curvature K of the score and the variance J of its gradient from
        the model; ``"empirical"`` takes them from the data, as the plain sandwich does;
        ``"corrected"`` corrects that for leverage and uses t quantiles; ``"auto"`` is
        ``"corrected"`` if there are groups, and otherwise the moderated information: the corrected
        variance, shrunk towards the model's as far as it is noisy.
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
    sample = read_sample(check_model(model), x, {"groups": groups, **varying(model)})

    def fit_rows(family: Model, rows: np.ndarray, fixed: Any, start: Any) -> Fit:
        objective = specify(family, score, rows[None], fixed, known=sample.known)
        fitted = _estimate(objective, score, start, information, sample)
        return Fit(fitted, sample.labels, sample.dropped)

    if isinstance(model, Directional):
        return fit_direction(model, sample.x, fixed, start, partial(fit_rows, model.charted))
    return fit_rows(model, sample.x, fixed, start)


def regress(
    formula: str,
    data: Any,
    *,
    model: Model = Normal(),  # noqa: B008  (models are never changed)
    score: Score | None = None,
    offset: Any = None,
    fixed: Mapping[str, float] | None = None,
    groups: Any = None,
    information: str = "auto",
    start: Mapping[str, float] | str | None = None,
) -> Fit:
    """Fit a regression, by default a robust one with normal errors.

    Parameters
    ----------
    formula
        In formulaic's notation, as in ``"y ~ x + C(group)"``. It drives the model's ``linear``
        parameter. A formula is code that runs with your rights: use only formulas that you trust.
    data
        A DataFrame, or a dict of columns. A row is left out, and counted, only if a column that
        is used has a missing value there.
    model
        The distribution of the response.
    offset
        A column name, or one value for each row, to add to the linear predictor.
    groups
        A column name, or a label for each row. Rows that share one may be dependent.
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
    """
    from formulaic.utils.context import capture_context

    from srlib.reading.formulas import read_regression

    extras = {"offset": offset, "groups": groups, **varying(check_model(model))}
    table = read_regression(formula, data, extras, capture_context(1) or {})
    if model.dim:
        raise InferenceError(f"A regression has one response, and {model.name} has several.")
    known = read_known(model, table.extras)
    check_support(f"The response {table.response!r}", model, table.y, table.index, known)
    shift = None
    if offset is not None:
        shift = as_numbers("offset", table.extras["offset"]).copy()
        refuse_rows(np.isinf(shift), table.index, "offset is not finite in {rows}. Drop them.")
    objective = specify(model, score, table.y[None], fixed, table.names, table.X, shift, known)
    fitted = _estimate(
        objective,
        score,
        start,
        information,
        Sample(table.y, known, table.extras, table.index, table.dropped),
    )
    return Fit(fitted, table.index, table.dropped, formula, table)


def _estimate(
    objective: Objective, score: Score | None, start: Any, information: str, sample: Sample
) -> Estimate:
    check_choice("information", information, INFORMATION)
    if objective.x.size < len(objective.names):
        raise InferenceError(
            f"There are {len(objective.names)} parameters but only {objective.n} usable "
            f"row{'s' * (objective.n > 1)}. Add rows, drop terms or hold a parameter with fixed=."
        )
    codes = pd.factorize(sample.extras["groups"])[0] if "groups" in sample.extras else None
    first = read_start(objective, start)
    return fit_one(
        objective, first, information, default=score is None, groups=codes, labels=sample.labels
    )
