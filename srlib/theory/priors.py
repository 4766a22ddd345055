"""Objective priors and their gradients at given parameters, with no data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine import moments
from srlib.errors import InferenceError
from srlib.models.model import Model
from srlib.priors.chi_square import SINGULAR, curl_of, gradient_field, maximisers_at, term_a
from srlib.priors.prior import read_prior
from srlib.reading.parameters import read_arrays, stacked
from srlib.reading.specification import check_model
from srlib.reading.tables import as_table
from srlib.scores.base import Score
from srlib.theory.setting import at_theta


def log_prior(
    model: Model,
    score: Score,
    theta: Any,
    *,
    prior: Any = "reference",
    fixed: Mapping[str, float] | None = None,
    design: Any = None,
    anchor: Mapping[str, float] | None = None,
) -> Any:
    """Evaluate, without data, the log of any prior that `Fit.posterior` takes.

    ``theta`` is a DataFrame, or a dict of numbers and arrays that broadcast. The result is zero at
    ``anchor``, by default the medians of ``theta``, and minus infinity outside the parameter space.
    The anchor stands in for the estimate: each factor of ``"reference"`` holds the other
    parameters there. ``design`` and ``fixed`` are as in `information`.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> theta = {"mu": 0, "sigma": [1, 2, 4]}
    >>> logs = sr.log_prior(sr.Normal(), sr.Brier(), theta, prior="godambe")
    >>> np.exp(logs).round(6)
    array([4.  , 1.  , 0.25])
    """
    columns = [] if design is None else [str(name) for name in as_table("design", design).columns]
    given = read_arrays(theta, [*columns, *check_model(model).params])
    anchor = {name: np.median(v) for name, v in given.items()} if anchor is None else anchor
    objective, centre = at_theta(model, score, anchor, fixed, design)
    named = stacked(given, objective.names)
    points = np.vstack([centre, objective.from_named(named.reshape(-1, len(objective.names)))])
    heights = read_prior(objective, centre, prior).in_parameters(objective, points)
    if not np.isfinite(heights[0]):
        raise InferenceError("The prior is zero or undefined at the anchor. Give another anchor=.")
    return (heights[1:] - heights[0]).reshape(named.shape[:-1])[()]


@dataclass(frozen=True, eq=False)
class ChiSquareGradient:
    """Equation (13) of Giummolè et al. (2019) at one point, as `chi2_gradient` returns it.

    Attributes
    ----------
    a
        The term that holds the expected third derivatives of the score, with the principal root.
    gradient
        (2a + ∂ log det G + 2G div G⁻¹) / 4.
    curl
        The derivative of the row's gradient in the column's parameter, minus the reverse. A prior
        with this gradient exists only if it is zero.
    maximisers
        For one parameter and no design, the log-gradients of the prior ``"(14)"`` and of the
        priors that do maximise the criteria ``"(22)"`` and ``"(11)"``. The three agree for the
        log score. Otherwise None.

    Examples
    --------
    >>> import srlib as sr
    >>> score = 4 * sr.LogScore()
    >>> found = sr.chi2_gradient(sr.Exponential(), score, {"rate": 1})
    >>> found.maximisers.round(6).abs().to_dict()
    {'(14)': 0.0, '(22)': 0.25, '(11)': 1.0}
    """

    a: pd.Series
    gradient: pd.Series
    curl: pd.DataFrame
    maximisers: pd.Series | None

    def __repr__(self) -> str:
        return repr(pd.concat([self.a, self.gradient, self.curl.add_prefix("curl with ")], axis=1))


def chi2_gradient(
    model: Model,
    score: Score,
    theta: Mapping[str, float],
    *,
    fixed: Mapping[str, float] | None = None,
    design: Any = None,
) -> ChiSquareGradient:
    """Evaluate the log-gradient of the χ² prior, with the arguments of `information`.

    This is equation (13) of Giummolè et al. (2019).
    It changes with the scale of the score and with the parametrisation, unless C is the identity.

    Examples
    --------
    >>> import srlib as sr
    >>> theta = {"mu": 0, "sigma": 1}
    >>> found = sr.chi2_gradient(sr.Normal(), sr.LogScore(), theta)
    >>> round(float(found.gradient["sigma"]), 6)
    -3.5
    """
    objective, point = at_theta(model, score, theta, fixed, design)
    names, named = objective.names, objective.named_derivative
    a, gradient = (
        term_a(objective, point, moments.expected(objective, point)),
        gradient_field(objective, point),
    )
    if not np.isfinite(gradient).all():
        raise InferenceError(SINGULAR)
    maximisers = None
    if len(names) == 1 and design is None:
        values = [gradient.item(), *maximisers_at(objective, point, a.item())]
        maximisers = pd.Series(values, ["(14)", "(22)", "(11)"])
    return ChiSquareGradient(
        pd.Series(named(a[0]), names, name="a"),
        pd.Series(named(gradient[0]), names, name="gradient"),
        pd.DataFrame(named(curl_of(objective, point)[0]), names, names),
        maximisers,
    )
