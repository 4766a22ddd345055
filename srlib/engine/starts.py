"""Where the solver starts: from a high-breakdown guess, or from the maximum likelihood estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine import high_breakdown, linked_start
from srlib.engine.objective import Objective
from srlib.engine.ordering import in_order, thinned
from srlib.engine.solver import minimise
from srlib.models.catalogue import median_and_spread
from srlib.models.domains import Domain
from srlib.models.model import LINKS, Values
from srlib.scores.base import LogScore

_TRIED = 8
_STEPS = np.array([-8, -2, -0.5, 0.5, 2, 8])[:, None]


@np.errstate(all="ignore")
def robust(objective: Objective) -> np.ndarray:
    """A start (batch, k) that outliers cannot carry away; NaN if most rows are fitted exactly."""
    objective = thinned(objective, 600)
    if not (objective.design and objective.p):
        return _complete(objective, np.zeros((len(objective.x), 0)))
    objective = in_order(objective)
    assert objective.design
    y, rows, flat = _working_response(objective)
    step = 0.0 if rows else rounding_step(objective)
    coefficients, scale = high_breakdown.plane(objective.design, less_offset(objective, y), step)
    if rows and objective.model.predictor:
        coefficients = linked_start.refined(rows, y, coefficients, flat)
    start = _complete(objective, coefficients)
    if objective.loss.bounded and objective.others and not objective.model.support.discrete:
        start[scale <= 1e-13 * np.median(np.abs(y), axis=1)] = np.nan
    return start


def rounding_step(objective: Objective) -> np.ndarray:
    """The smallest gap between the values of each sample, if most of them are tied; else zero."""
    gaps = np.diff(np.sort(objective.x.reshape(len(objective.x), -1)))
    step = np.min(gaps, axis=1, initial=np.inf, where=gaps > 0)
    return np.where((2 * (gaps == 0).sum(axis=1) > gaps.shape[1]) & np.isfinite(step), step, 0.0)


@np.errstate(all="ignore")
def plain(objective: Objective) -> np.ndarray:
    """A start from least squares, for losses that have one minimum."""
    if not (objective.design and objective.p):
        return robust(objective)
    if (
        objective.model.location not in objective.driven
    ):  # suggestions are costly, and a few will do
        objective = thinned(objective, 600)
    assert objective.design
    y = less_offset(objective, _working_response(objective)[0])
    return _complete(objective, high_breakdown.least_squares(objective.design, y))


def likelihood(objective: Objective) -> np.ndarray:
    """The maximum likelihood estimate, or where the search for it ended."""
    return minimise(objective.scored_by(LogScore()), plain(objective)).theta


def less_offset(objective: Objective, y: np.ndarray) -> np.ndarray:
    """Take the offset from values on the scale of the linear predictor."""
    assert objective.design
    return y if objective.design.offset is None else y - objective.design.offset


def _working_response(
    objective: Objective,
) -> tuple[np.ndarray, linked_start.Rows | None, np.ndarray]:
    """The data on the scale of the linear predictor; and, unless that is their own scale, the
    rows' losses and coefficients that fit them all alike."""
    assert objective.design
    assert objective.family.linear
    name, link = objective.family.linear
    if objective.model.location == name:
        return objective.x, None, np.zeros(0)
    pooled = replace(objective, design=None)
    values = pooled.values(_complete(pooled, np.zeros((len(objective.x), 0))))
    centre = LINKS[link].to_line(values[name])
    rows = linked_start.Rows(objective, values)
    unit = 1.0 if LINKS[link].edges else np.abs(centre) + median_and_spread(objective.x)[1][:, None]
    y = rows.suggested(centre, unit)
    level = np.median(less_offset(objective, y), axis=1, keepdims=True)
    return y, rows, high_breakdown.least_squares(objective.design, level * np.ones_like(y))


def _complete(objective: Objective, coefficients: np.ndarray) -> np.ndarray:
    """Append a guess of each other parameter to the coefficients."""
    model, x, size = objective.model, objective.x, len(objective.x)
    theta = np.concatenate([coefficients, np.ones((size, len(objective.others)))], axis=1)
    if not objective.others:
        return theta
    located = objective.driven == (model.location,)
    if located:
        x = x - objective.values(theta)[objective.driven[0]]
    guess: Values = {}
    if model.start and (located or not objective.design):
        guess = model.start(_without_exact_fits(x, objective.p) if located else x)
        theta[:, objective.p :] = np.stack([guess[name] for name in objective.others], axis=1)
        inside = np.isfinite(objective.chart.to_line(theta)).all()
        # The guess ignores fixed parameters, so it could leave a robust score on its plateau.
        if model.dim or (inside and not (objective.fixed and objective.loss.bounded)):
            return theta
    return _search(objective, theta, x, guess)


def _without_exact_fits(residuals: np.ndarray, p: int) -> np.ndarray:
    """Fitting p coefficients shrinks the residuals; dropping the p smallest makes up for it."""
    if not 0 < p < residuals.shape[1] - 1 or residuals.shape[1] > 50 * p:
        return residuals
    kept = np.take_along_axis(residuals, np.argsort(np.abs(residuals))[:, p - 1 :], axis=1)
    return np.concatenate([kept, -kept], axis=1)


def _search(objective: Objective, theta: np.ndarray, x: np.ndarray, guess: Values) -> np.ndarray:
    """Try plausible values of each parameter in turn, keeping those that suit the median row."""
    centre, spread = median_and_spread(x)
    options = []
    for j, name in enumerate(objective.others, objective.p):
        plausible = _candidates(objective.model.params[name], centre, spread)
        options.append(np.stack(np.broadcast_arrays(*plausible, guess.get(name, np.nan))))
        theta[:, j] = np.where(np.isfinite(options[-1][0]), options[-1][0], 1.0)
    if len(theta) > 4 * _TRIED:  # simulated samples are alike, so a few can shortlist for all
        tried = slice(None, None, len(theta) // _TRIED)
        found = _sweep(objective.take(tried), theta[tried], [o[:, tried] for o in options], 2)
        for j, option in enumerate(options, objective.p):
            won = (option[:, tried] == found[:, j]).any(axis=1)
            options[j - objective.p] = option = option[won] if won.any() else option
            theta[:, j] = np.where(np.isfinite(option[0]), option[0], theta[:, j])
    theta = _sweep(objective, theta, options, 2)
    # Newton's method can finish the job, unless a robust score leaves it on a plateau.
    for _ in range(3 * objective.loss.bounded):
        nearby = []
        for j, domain in enumerate(objective.chart.domains[objective.p :], objective.p):
            unit = 1.0 if domain.edges else 0.1 * np.maximum(spread, 1e-300)
            nearby.append(domain.from_line(domain.to_line(theta[:, j]) + unit * _STEPS))
        theta = _sweep(objective, theta, nearby, 1)
    return theta


def _sweep(
    objective: Objective, theta: np.ndarray, options: list[np.ndarray], times: int
) -> np.ndarray:
    """Offer each parameter in turn its ``options`` (count, batch), and keep the best."""
    theta, best = theta.copy(), _misfit(objective, theta)
    for _ in range(min(times, len(options))):
        for j, candidates in enumerate(options, objective.p):
            inside = np.isfinite(objective.chart.domains[j].to_line(candidates))
            for value, usable in zip(candidates, inside, strict=True):
                if (usable & (value != theta[:, j])).any():
                    trial = theta.copy()
                    trial[:, j] = np.where(usable, value, np.nan)
                    misfit = _misfit(objective, trial)
                    better = misfit < best
                    theta[better], best[better] = trial[better], misfit[better]
    return theta


def _candidates(domain: Domain, centre: np.ndarray, spread: np.ndarray) -> list[np.ndarray]:
    ones = np.ones_like(centre)
    if domain.period:
        return [ones * domain.period * (j + 0.5) / 12 for j in range(12)]
    if domain.edges == 2:
        return [domain.from_line(ones * point) for point in (0, -4, -2, -1, 1, 2, 4)]
    size = np.abs(centre)
    sizes = [spread, spread**2, size, (size / spread) ** 2, spread**2 / size]
    sizes += [1 / value for value in sizes] + [ones]
    if domain.edges:
        return [domain.from_line(np.log(value)) for value in sizes]
    return [centre, 0 * ones, np.log(size), -np.log(size), np.log(spread), -np.log(spread)] + [
        sign * value for value in (ones, 1 / size, 1 / spread, size / spread**2) for sign in (1, -1)
    ]


def _misfit(objective: Objective, theta: np.ndarray) -> np.ndarray:
    if not objective.model.normalised:
        misfit = objective.total(theta)
    else:
        losses = np.sort(-objective.model.logpdf(objective.x, objective.values(theta)), axis=1)
        # Averaging from the median to the 70th centile gives a scale near the normal sigma.
        middle = objective.n // 2
        misfit = losses[:, middle : max(int(0.7 * objective.n), middle + 1)].mean(axis=1)
    return np.where(np.isfinite(misfit), misfit, np.inf)
