"""The expected α-divergence between a prior and its SR-posterior, equation (11)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from srlib.bayes.calibration import CALIBRATIONS
from srlib.engine import moments
from srlib.engine.objective import Objective
from srlib.engine.solver import minimise
from srlib.errors import (
    InferenceError,
    Seed,
    check_choice,
    check_count,
    check_names,
    check_number,
    check_rng,
    listing,
)
from srlib.models.model import Model
from srlib.priors.prior import read_prior
from srlib.reading.parameters import read_bounds
from srlib.reading.specification import check_model
from srlib.scores.base import Score
from srlib.theory.setting import at_theta

MAX_ROWS = 10**7  # n times replications


def expected_divergence(
    model: Model,
    score: Score,
    priors: Mapping[Any, Any],
    *,
    n: int,
    bounds: Mapping[str, tuple[float, float]],
    alpha: float = 0.0,
    calibration: str = "curvature",
    fixed: Mapping[str, float] | None = None,
    replications: int = 2000,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Compare priors for one parameter by how far the data are expected to move them.

    Samples are simulated at values spread evenly over the bounds, on the unconstrained scale, and
    each prior weighs them by its own density. Each posterior is integrated by quadrature.

    Parameters
    ----------
    priors
        Maps labels to anything that `Fit.posterior` takes as a prior. Each must be positive
        throughout the bounds.
    n, replications
        The size of a sample and the number of samples; their product is at most 10,000,000.
    bounds
        Maps the one free parameter to a finite range, strictly inside its domain, on which the
        priors are normalised.
    alpha
        The divergence is ∫{1 - (prior / posterior)^α} posterior dθ / {α(1 - α)}. 0 gives that of
        Kullback and Leibler, and -1 half of χ². It must be at least -1 and below 1.
    calibration
        As in `Fit.posterior`, but not ``"bootstrap"``. The default is equation (8) of
        Giummolè et al. (2019).
    fixed
        Holds all the parameters but one, as in `fit`.

    Returns
    -------
    DataFrame
        For each label the ``divergence`` and its standard error ``se``, and the ``gap`` below the
        largest with its ``gap_se``. All priors share the same samples, so gaps are more precise.

    Examples
    --------
    >>> import srlib as sr
    >>> found = sr.expected_divergence(
    ...     sr.Exponential(), sr.LogScore(),
    ...     {"G": "godambe", "flat": "flat"},
    ...     n=50, bounds={"rate": (0.1, 10)},
    ... )  # fmt: skip
    >>> found["divergence"].round(1).to_dict()
    {'G': 2.1, 'flat': 1.6}
    """
    if not (isinstance(priors, Mapping) and priors):
        raise InferenceError('priors must be a dict of labelled priors, as in {"G": "godambe"}.')
    alpha = -1.0 if alpha == -1 else check_number("alpha, unless it is -1,", alpha, -1, 1)
    check_choice("calibration", calibration, [c for c in CALIBRATIONS if c != "bootstrap"])
    n = check_count("n", n, 2, MAX_ROWS // 100)
    pairs = check_count("replications", replications, 100, MAX_ROWS // n) // 2
    objective, anchor, ends = _specified(model, score, bounds, fixed, n)
    chart, generator = objective.chart, check_rng(rng)
    # Two samples in each cell of a grid: their difference measures the error.
    cells = (np.arange(pairs).repeat(2) + generator.random(2 * pairs)) / pairs
    truths = ends[0] + (ends[1] - ends[0]) * cells
    samples = objective.simulate(chart.from_line(truths[:, None]), generator)
    nodes, log_widths, log_kernel = _kernels(samples, truths, ends, calibration)
    terms = {}
    for label, prior in priors.items():
        log_prior = _normalised(objective, anchor, prior, ends)
        heights = log_prior(nodes) + log_widths
        log_ratio = log_kernel - logsumexp(heights + log_kernel, axis=1, keepdims=True)
        mass, log_ratio = np.exp(heights + log_ratio), np.where(log_ratio > -np.inf, log_ratio, 0.0)
        if alpha == 0:
            each = (mass * log_ratio).sum(axis=1)
        else:
            moment = np.exp(heights + (1 - alpha) * log_ratio, where=mass > 0, out=0 * mass)
            each = (1 - moment.sum(axis=1)) / (alpha * (1 - alpha))
        terms[label] = each * np.exp(log_prior(truths)) * (ends[1] - ends[0])
    table = np.array(list(terms.values()))
    gaps = table[table.mean(axis=1).argmax()] - table
    columns = {"divergence": table.mean(axis=1), "se": _standard_error(table)}
    columns |= {"gap": gaps.mean(axis=1), "gap_se": _standard_error(gaps)}
    return pd.DataFrame(columns, list(terms))


def _standard_error(terms: np.ndarray) -> np.ndarray:
    return np.linalg.norm(terms[:, ::2] - terms[:, 1::2], axis=1) / terms.shape[1]


def _specified(
    model: Model, score: Score, bounds: Any, fixed: Any, n: int
) -> tuple[Objective, np.ndarray, np.ndarray]:
    """The objective, a central parameter value, and the bounds on the unconstrained scale."""
    held = check_names("fixed", fixed, check_model(model).params)
    free = [name for name in model.params if name not in held]
    if len(free) != 1:
        raise InferenceError(
            f"The divergence needs one free parameter, not {len(free)}. Use fixed= to leave one of "
            f"{listing(model.params)}."
        )
    (name,), domain = free, model.params[free[0]]
    low, high = read_bounds(bounds, free).get(name, (-np.inf, np.inf))
    ends = domain.to_line(np.array([low, high]))
    if not np.isfinite(ends).all() or high - low > (domain.period or np.inf):
        raise InferenceError(
            f"The bounds of {name!r} must be finite and strictly inside its domain. Narrow them."
        )
    centre = {name: float(domain.from_line(ends.mean()))}
    return *at_theta(model, score, centre, fixed, None, n), ends


def _normalised(objective: Objective, anchor: np.ndarray, prior: Any, ends: np.ndarray) -> Any:
    """The prior's log density on the unconstrained scale, as a spline with mass 1."""
    from scipy.integrate import simpson
    from scipy.interpolate import CubicSpline

    knots = np.linspace(ends[0], ends[1], 257)[:, None]
    heights = read_prior(objective, anchor, prior)(objective.chart.from_line(knots), knots)
    if not np.isfinite(heights).all():
        raise InferenceError("Each prior must be positive throughout the bounds. Narrow them.")
    heights -= heights.max()
    return CubicSpline(knots[:, 0], heights - np.log(simpson(np.exp(heights), x=knots[:, 0])))


@np.errstate(all="ignore")
def _kernels(
    samples: Objective, truths: np.ndarray, ends: np.ndarray, calibration: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each sample, nodes crowded about its estimate, their log weights and the log kernel."""
    chart, (domain,) = samples.chart, samples.chart.domains
    solution = minimise(samples, chart.from_line(truths[:, None]))
    sandwich = moments.expected(samples, samples.chart.off_edges(solution.theta))
    if lost := int((~solution.found | ~np.isfinite(sandwich.V[:, 0, 0])).sum()):
        raise InferenceError(
            f"{lost:,} of the simulated samples have no estimate, and so no posterior. Raise n, or "
            "narrow the bounds."
        )
    estimate, weight = solution.theta, sandwich.weight[:, None]
    C = np.sqrt(weight) if calibration == "curvature" else 1.0
    weight = weight if calibration in ("normalised", "magnitude") else np.ones_like(weight)
    centre = np.clip(np.nan_to_num(domain.to_line(estimate)), *ends)
    error = np.sqrt(sandwich.A[:, 0] / (weight * C**2)) / domain.slope(centre)
    scale = 3 * np.minimum(error, ends[1] - ends[0])
    first, last = np.arcsinh((ends[0] - centre) / scale), np.arcsinh((ends[1] - centre) / scale)
    steps, widths = np.polynomial.legendre.leggauss(64)
    u = first + (last - first) * (steps + 1) / 2
    nodes, widths = centre + scale * np.sinh(u), scale * np.cosh(u) * (last - first) * widths / 2
    gaps = C * domain.wrap(domain.from_line(nodes) - estimate)
    totals = np.stack([samples.total(estimate + gap[:, None]) for gap in gaps.T], axis=1)
    inside = domain.contains(estimate + gaps) & (np.abs(gaps) <= chart.half_turn)
    log_kernel = np.where(inside & np.isfinite(totals), weight * -totals, -np.inf)
    if not np.isfinite(log_kernel).any(axis=1).all():
        raise InferenceError(
            "For some samples θ* leaves the parameter space throughout the bounds. Widen them, or "
            'use calibration="normalised".'
        )
    return nodes, np.log(widths), log_kernel
