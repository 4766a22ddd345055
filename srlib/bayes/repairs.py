"""Proper priors that take over where the reference prior leaves a posterior without an end."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.bayes.calibration import near_edge
from srlib.bayes.objective import Function
from srlib.bayes.priors import Prior, marginal
from srlib.engine.fitted import Fitted
from srlib.errors import listing
from srlib.models.domains import REAL

_BECAUSE = "The reference prior left the posterior improper"


def repaired(prior: Prior, fitted: Fitted, j: int, side: int) -> Prior:
    """Change the prior of parameter ``j``, whose lower (0) or upper (1) tail never ends."""
    problem = fitted.problem
    if j < problem.p:
        return _coefficients_held(prior, fitted)
    name, domain = problem.names[j], problem.chart.domains[j]
    if domain.edges < 2:
        return _cut_normal(prior, fitted, j)
    if (key := (name, "taper")) in prior.factors:
        factors = {other: factor for other, factor in prior.factors.items() if other != key}
        return _uniform(replace(prior, factors=factors), fitted, j)
    # Only the pole at fault goes: the one at the other edge keeps an estimate near it honest.
    note = (
        f"{_BECAUSE}, so for {name!r} it is multiplied by the distance from "
        f"{(domain.low, domain.high)[side]:.4g}, which removes its pole there."
    )
    taper = {key: lambda _, point: -np.log1p(np.exp((2 * side - 1) * point[:, j]))}
    return replace(prior, factors=prior.factors | taper, repairs=prior.repairs | {name: note})


def _coefficients_held(prior: Prior, fitted: Fitted) -> Prior:
    """The coefficients run off together, so each that has the reference prior takes a normal."""
    every = fitted.problem.names[: fitted.problem.p]
    names = [name for name in every if name in prior.replaceable]
    for name in names:
        prior = _cut_normal(prior, fitted, every.index(name))
    note = (
        f"{_BECAUSE}, so for "
        f"{'each coefficient' if len(names) == len(every) else listing(names)} it is multiplied by "
        f"a normal density about the estimate, with an sd of {_breadth(fitted):.3g} standard "
        "errors, cut at three sd."
    )
    return replace(prior, repairs=prior.repairs | dict.fromkeys(names, note))


def _breadth(fitted: Fitted) -> float:
    """The standard errors in the sd of a prior that holds the information of one observation."""
    return float(np.sqrt(max(fitted.problem.n, 9)))


def _uniform(prior: Prior, fitted: Fitted, j: int) -> Prior:
    domain = fitted.problem.chart.domains[j]
    words = f"uniform on ({domain.low:.4g}, {domain.high:.4g})"
    return _proper(prior, fitted, j, np.zeros_like, (domain.low, domain.high), words)


def _cut_normal(prior: Prior, fitted: Fitted, j: int) -> Prior:
    """A normal about the estimate, on the log scale if the parameter is clear of its edge."""
    value, domain = fitted.named[j], fitted.problem.chart.domains[j]
    logged = bool(domain.edges) and not near_edge(fitted, j, 1.0)
    scale = domain if logged else REAL
    centre = scale.to_line(value)
    sd = float(_breadth(fitted) * fitted.errors[j] / scale.slope(centre))

    def logpdf(values: np.ndarray) -> np.ndarray:
        point = scale.to_line(values)
        return -(((point - centre) / sd) ** 2) / 2 - np.log(scale.slope(point))

    low, high = np.clip(scale.from_line(centre + np.array([-3, 3]) * sd), domain.low, domain.high)
    words = (
        f"{'log-' * logged}normal about {value:.4g} with {'log ' * logged}sd {sd:.3g}, cut to "
        f"({low:.4g}, {high:.4g})"
    )
    return _proper(prior, fitted, j, logpdf, (float(low), float(high)), words)


def _proper(
    prior: Prior, fitted: Fitted, j: int, logpdf: Function, support: tuple[float, float], words: str
) -> Prior:
    name = fitted.problem.names[j]
    return replace(
        prior,
        factors=prior.factors | {name: marginal(fitted.problem, j, logpdf)},
        replaceable=prior.replaceable - {name},
        supports=prior.supports | {name: support},
        repairs=prior.repairs | {name: f"{_BECAUSE}, so the prior of {name!r} is {words}."},
    )
