"""Proper priors that take over where the reference prior leaves a posterior without an end."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine.record import Estimate, near_edge
from srlib.errors import listing
from srlib.models.domains import REAL
from srlib.priors.godambe import Function
from srlib.priors.prior import Prior, marginal

_BECAUSE = "The reference prior left the posterior improper"


def repaired(prior: Prior, fitted: Estimate, j: int, side: int) -> Prior:
    """Change the prior of parameter ``j``, whose lower (0) or upper (1) tail never ends."""
    objective = fitted.objective
    if j < objective.q:
        return _coefficients_held(prior, fitted)
    name, domain = objective.names[j], objective.chart.domains[j]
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


def _coefficients_held(prior: Prior, fitted: Estimate) -> Prior:
    """The coefficients run off together, so each that has the reference prior takes a normal."""
    every = fitted.objective.names[: fitted.objective.q]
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


def _breadth(fitted: Estimate) -> float:
    """The standard errors in the sd of a prior that holds the information of one observation."""
    return float(np.sqrt(max(fitted.objective.n, 9)))


def _uniform(prior: Prior, fitted: Estimate, j: int) -> Prior:
    domain = fitted.objective.chart.domains[j]
    words = f"uniform on ({domain.low:.4g}, {domain.high:.4g})"
    return _proper(prior, fitted, j, np.zeros_like, (domain.low, domain.high), words)


def _cut_normal(prior: Prior, fitted: Estimate, j: int) -> Prior:
    """A normal about the estimate, on the log scale if the parameter is clear of its edge."""
    value, domain = fitted.named[0, j], fitted.objective.chart.domains[j]
    logged = bool(domain.edges) and not near_edge(fitted, j, 1.0)
    scale = domain if logged else REAL
    centre = scale.to_line(value)
    sd = float(_breadth(fitted) * fitted.errors[0, j] / scale.slope(centre))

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
    prior: Prior,
    fitted: Estimate,
    j: int,
    logpdf: Function,
    support: tuple[float, float],
    words: str,
) -> Prior:
    name = fitted.objective.names[j]
    return replace(
        prior,
        factors=prior.factors | {name: marginal(fitted.objective, j, logpdf)},
        replaceable=prior.replaceable - {name},
        supports=prior.supports | {name: support},
        repairs=prior.repairs | {name: f"{_BECAUSE}, so the prior of {name!r} is {words}."},
    )
