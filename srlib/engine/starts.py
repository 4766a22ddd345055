"""Where the solver starts: from a high-breakdown guess, or from the maximum likelihood estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine import high_breakdown, linked_start
from srlib.engine.ordering import in_order, thinned
from srlib.engine.problem import Problem
from srlib.engine.solver import minimise
from srlib.models.catalogue import median_and_spread
from srlib.models.domains import Domain
from srlib.models.model import LINKS, Values
from srlib.scores import LogScore

_SCOUTS = 8
_STEPS = np.array([-8, -2, -0.5, 0.5, 2, 8])[:, None]


@np.errstate(all="ignore")
def robust(problem: Problem) -> np.ndarray:
    """A start (batch, k) that outliers cannot carry away; NaN if most rows are fitted exactly."""
    problem = thinned(problem, 600)
    if not (problem.design and problem.p):
        return _complete(problem, np.zeros((len(problem.x), 0)))
    problem = in_order(problem)
    assert problem.design
    y, rows, flat = _working_response(problem)
    step = 0.0 if rows else rounding_step(problem)
    coefficients, scale = high_breakdown.plane(problem.design, less_offset(problem, y), step)
    if rows and problem.model.predictor:
        coefficients = linked_start.refined(rows, y, coefficients, flat)
    start = _complete(problem, coefficients)
    if problem.loss.bounded and problem.others and not problem.model.support.whole:
        start[scale <= 1e-13 * np.median(np.abs(y), axis=1)] = np.nan
    return start


def rounding_step(problem: Problem) -> np.ndarray:
    """The smallest gap between the values of each sample, if most of them are tied; else zero."""
    gaps = np.diff(np.sort(problem.x.reshape(len(problem.x), -1)))
    step = np.min(gaps, axis=1, initial=np.inf, where=gaps > 0)
    return np.where((2 * (gaps == 0).sum(axis=1) > gaps.shape[1]) & np.isfinite(step), step, 0.0)


@np.errstate(all="ignore")
def plain(problem: Problem) -> np.ndarray:
    """A start from least squares, for losses that have one minimum."""
    if not (problem.design and problem.p):
        return robust(problem)
    if problem.model.location not in problem.driven:  # suggestions are costly, and a few will do
        problem = thinned(problem, 600)
    assert problem.design
    y = less_offset(problem, _working_response(problem)[0])
    return _complete(problem, high_breakdown.least_squares(problem.design, y))


def likelihood(problem: Problem) -> np.ndarray:
    """The maximum likelihood estimate, or where the search for it ended."""
    return minimise(problem.scored_by(LogScore()), plain(problem)).theta


def less_offset(problem: Problem, y: np.ndarray) -> np.ndarray:
    """Take the offset from values on the scale of the linear predictor."""
    assert problem.design
    return y if problem.design.offset is None else y - problem.design.offset


def _working_response(problem: Problem) -> tuple[np.ndarray, linked_start.Rows | None, np.ndarray]:
    """The data on the scale of the linear predictor; and, unless that is their own scale, the
    rows' losses and coefficients that fit them all alike."""
    assert problem.design
    assert problem.family.linear
    name, link = problem.family.linear
    if problem.model.location == name:
        return problem.x, None, np.zeros(0)
    pooled = replace(problem, design=None)
    values = pooled.values(_complete(pooled, np.zeros((len(problem.x), 0))))
    centre = LINKS[link].to_line(values[name])
    rows = linked_start.Rows(problem, values)
    unit = 1.0 if LINKS[link].edges else np.abs(centre) + median_and_spread(problem.x)[1][:, None]
    y = rows.suggested(centre, unit)
    level = np.median(less_offset(problem, y), axis=1, keepdims=True)
    return y, rows, high_breakdown.least_squares(problem.design, level * np.ones_like(y))


def _complete(problem: Problem, coefficients: np.ndarray) -> np.ndarray:
    """Append a guess of each other parameter to the coefficients."""
    model, x, size = problem.model, problem.x, len(problem.x)
    theta = np.concatenate([coefficients, np.ones((size, len(problem.others)))], axis=1)
    if not problem.others:
        return theta
    located = problem.driven == (model.location,)
    if located:
        x = x - problem.values(theta)[problem.driven[0]]
    guess: Values = {}
    if model.start and (located or not problem.design):
        guess = model.start(_without_exact_fits(x, problem.p) if located else x)
        theta[:, problem.p :] = np.stack([guess[name] for name in problem.others], axis=1)
        inside = np.isfinite(problem.chart.to_line(theta)).all()
        # The guess ignores fixed parameters, so it could leave a robust score on its plateau.
        if model.dim or (inside and not (problem.fixed and problem.loss.bounded)):
            return theta
    return _search(problem, theta, x, guess)


def _without_exact_fits(residuals: np.ndarray, p: int) -> np.ndarray:
    """Fitting p coefficients shrinks the residuals; dropping the p smallest makes up for it."""
    if not 0 < p < residuals.shape[1] - 1 or residuals.shape[1] > 50 * p:
        return residuals
    kept = np.take_along_axis(residuals, np.argsort(np.abs(residuals))[:, p - 1 :], axis=1)
    return np.concatenate([kept, -kept], axis=1)


def _search(problem: Problem, theta: np.ndarray, x: np.ndarray, guess: Values) -> np.ndarray:
    """Try plausible values of each parameter in turn, keeping those that suit the median row."""
    centre, spread = median_and_spread(x)
    options = []
    for j, name in enumerate(problem.others, problem.p):
        plausible = _candidates(problem.model.params[name], centre, spread)
        options.append(np.stack(np.broadcast_arrays(*plausible, guess.get(name, np.nan))))
        theta[:, j] = np.where(np.isfinite(options[-1][0]), options[-1][0], 1.0)
    if len(theta) > 4 * _SCOUTS:  # simulated samples are alike, so a few can shortlist for all
        scouts = slice(None, None, len(theta) // _SCOUTS)
        found = _sweep(problem.take(scouts), theta[scouts], [o[:, scouts] for o in options], 2)
        for j, option in enumerate(options, problem.p):
            won = (option[:, scouts] == found[:, j]).any(axis=1)
            options[j - problem.p] = option = option[won] if won.any() else option
            theta[:, j] = np.where(np.isfinite(option[0]), option[0], theta[:, j])
    theta = _sweep(problem, theta, options, 2)
    # Newton's method can finish the job, unless a robust score leaves it on a plateau.
    for _ in range(3 * problem.loss.bounded):
        nearby = []
        for j, domain in enumerate(problem.chart.domains[problem.p :], problem.p):
            unit = 1.0 if domain.edges else 0.1 * np.maximum(spread, 1e-300)
            nearby.append(domain.from_line(domain.to_line(theta[:, j]) + unit * _STEPS))
        theta = _sweep(problem, theta, nearby, 1)
    return theta


def _sweep(
    problem: Problem, theta: np.ndarray, options: list[np.ndarray], times: int
) -> np.ndarray:
    """Offer each parameter in turn its ``options`` (count, batch), and keep the best."""
    theta, best = theta.copy(), _misfit(problem, theta)
    for _ in range(min(times, len(options))):
        for j, candidates in enumerate(options, problem.p):
            inside = np.isfinite(problem.chart.domains[j].to_line(candidates))
            for value, usable in zip(candidates, inside, strict=True):
                if (usable & (value != theta[:, j])).any():
                    trial = theta.copy()
                    trial[:, j] = np.where(usable, value, np.nan)
                    misfit = _misfit(problem, trial)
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


def _misfit(problem: Problem, theta: np.ndarray) -> np.ndarray:
    if not problem.model.normalised:
        misfit = problem.total(theta)
    else:
        losses = np.sort(-problem.model.logpdf(problem.x, problem.values(theta)), axis=1)
        # Averaging from the median to the 70th centile gives a scale near the normal sigma.
        middle = problem.n // 2
        misfit = losses[:, middle : max(int(0.7 * problem.n), middle + 1)].mean(axis=1)
    return np.where(np.isfinite(misfit), misfit, np.inf)
