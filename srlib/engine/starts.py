"""Where the solver starts: from a high-breakdown guess, or from the maximum likelihood estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine import curve_start, high_breakdown, linked_start
from srlib.engine.assembled import Assembled
from srlib.engine.circular_start import circular_plane
from srlib.engine.design import Design
from srlib.engine.objective import Objective
from srlib.engine.ordering import in_order, thinned
from srlib.engine.solver import minimise
from srlib.engine.spreads import Spreads, level_spreads
from srlib.models.catalogue import median_and_spread
from srlib.models.domains import Domain
from srlib.models.integrals import has_log_scale
from srlib.models.model import LINKS, Values
from srlib.scores.bregman import LogScore, Tsallis

_TRIED = 8
_JUDGE = 1.75  # gamma
_LEAST_GAIN, _FAR_FALL = 0.02, 25.0  # in log density
_STEPS = np.array([-8, -2, -0.5, 0.5, 2, 8])[:, None]


@np.errstate(all="ignore")
def robust(objective: Objective, given: np.ndarray | None = None) -> np.ndarray:
    """A start (batch, k) that outliers cannot carry away; NaN if most rows are fitted exactly.

    A curve's search begins at any values that are ``given`` for the user's parameters.
    """
    if isinstance(objective, Assembled):
        return objective.guess(robust=True)
    objective = thinned(objective, 600)
    if len(objective.predictors) > 1:
        theta = robust(simple := constant(objective), given)
        return from_constant(objective, theta, level_spreads(simple, theta))
    if not objective.p:
        return _complete(objective, np.zeros((len(objective.x), 0)))
    objective = in_order(objective)
    y, rows, level = _working_response(objective)
    if curve := objective.curve:
        given = None if given is None else given[:1, : objective.p]
        found = curve_start.fitted(curve, y, given, robust=not objective.is_binary)
        return _complete(objective, found)
    design = objective.design
    assert design
    if objective.model.support.period and objective.located:
        plane = circular_plane(design, less_offset(objective, y), objective.model.support)
    else:
        step = 0.0 if rows else rounding_step(objective)
        plane = high_breakdown.plane(design, less_offset(objective, y), step)
    coefficients = plane.coefficients
    # On the log scale the trimmed fit is that of a location, and needs no second opinion.
    if rows and objective.model.predictor and not has_log_scale(objective.model):
        flat = high_breakdown.least_squares(design, level * np.ones_like(y))
        coefficients = linked_start.refined(rows, y, coefficients, flat)
    start = _complete(objective, coefficients)
    if objective.loss.bounded and objective.others and not objective.model.support.discrete:
        start[plane.scale <= 1e-13 * np.median(np.abs(y), axis=1)] = np.nan
    return start


def constant(objective: Objective) -> Objective:
    """The same regression with its first predictor alone."""
    return replace(objective, predictors=dict(list(objective.predictors.items())[:1]))


def from_constant(
    objective: Objective, theta: np.ndarray, spreads: Spreads | None = None
) -> np.ndarray:
    """Turn parameters of the `constant` regression into the nearest of the whole one.

    Any ``spreads`` of its levels multiply the scale.
    """
    shared = dict(zip(constant(objective).others, theta.T[objective.p :, :, None], strict=True))
    parts = [theta[:, : objective.p]]
    for name, design in list(objective.predictors.items())[1:]:
        assert isinstance(design, Design)
        value = shared[name] * np.ones(objective.n)
        if spreads and objective.design and _is_scale(constant(objective), theta, name):
            value = value * spreads.at(objective.design)
        level = objective.family.params[name].to_line(value)
        level = level if design.offset is None else level - design.offset
        parts.append(high_breakdown.least_squares(design, level))
    return np.hstack([*parts, *(shared[name] for name in objective.others)])


def _is_scale(objective: Objective, theta: np.ndarray, name: str) -> bool:
    """Whether doubling a shared parameter doubles the errors of a `located` regression."""
    values, model = objective.values(theta), objective.model
    doubled = values | {name: 2 * values[name]}
    wider = model.logpdf(objective.x + objective.residuals(theta), doubled) + np.log(2)
    return bool(np.isclose(wider, model.logpdf(objective.x, values)).mean() > 0.5)


def rounding_step(objective: Objective) -> np.ndarray:
    """The smallest gap between the values of each sample, if most of them are tied; else zero."""
    gaps = np.diff(np.sort(objective.x.reshape(len(objective.x), -1)))
    step = np.min(gaps, axis=1, initial=np.inf, where=gaps > 0)
    return np.where((2 * (gaps == 0).sum(axis=1) > gaps.shape[1]) & np.isfinite(step), step, 0.0)


@np.errstate(all="ignore")
def plain(objective: Objective) -> np.ndarray:
    """A start from least squares, for losses that have one minimum."""
    if isinstance(objective, Assembled):
        return objective.guess(robust=False)
    if len(objective.predictors) > 1:
        return from_constant(objective, plain(constant(objective)))
    if not objective.p or objective.model.support.period:
        return robust(objective)
    if objective.curve or not objective.located:  # suggestions are costly, and a few will do
        objective = thinned(objective, 600)
    if objective.curve:
        objective = in_order(objective)
        assert objective.curve
        y = _working_response(objective)[0]
        return _complete(objective, curve_start.fitted(objective.curve, y, None, robust=False))
    assert objective.design
    y = less_offset(objective, _working_response(objective)[0])
    return _complete(objective, high_breakdown.least_squares(objective.design, y))


def likelihood(objective: Objective) -> np.ndarray:
    """The maximum likelihood estimate, or where the search for it ended."""
    score = objective.score.with_gamma(1.0) if isinstance(objective, Assembled) else LogScore()
    return minimise(objective.scored_by(score), plain(objective)).theta


def less_offset(objective: Objective, y: np.ndarray) -> np.ndarray:
    """Take the offset from values on the scale of the linear predictor."""
    assert objective.main
    return y if objective.main.offset is None else y - objective.main.offset


def _working_response(
    objective: Objective,
) -> tuple[np.ndarray, linked_start.Rows | None, np.ndarray]:
    """The data on the scale of the linear predictor; and, unless that is their own scale, the
    rows' losses and the predictor that fits them all alike."""
    assert objective.family.linear
    name, link = objective.family.linear
    if objective.model.location == name:
        return objective.x, None, np.zeros(0)
    pooled = replace(objective, predictors={})
    values = pooled.values(_complete(pooled, np.zeros((len(objective.x), 0))))
    centre = LINKS[link].to_line(values[name])
    rows = linked_start.Rows(objective, values)
    unit = 1.0 if LINKS[link].edges else np.abs(centre) + median_and_spread(objective.x)[1][:, None]
    y = rows.suggested(centre, unit)
    return y, rows, np.median(less_offset(objective, y), axis=1, keepdims=True)


def _complete(objective: Objective, coefficients: np.ndarray) -> np.ndarray:
    """Append a guess of each other parameter to the coefficients."""
    model, x, size = objective.model, objective.x, len(objective.x)
    theta = np.concatenate([coefficients, np.ones((size, len(objective.others)))], axis=1)
    if not objective.others:
        return theta
    if located := objective.located:
        x = objective.residuals(theta)
    guess: Values = {}
    if model.start and (located or not objective.main):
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
    centre = centre + 0.003 * spread * objective.loss.cornered  # the median row would be a corner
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
    theta = rough = _sweep(objective, theta, options, 2)
    # Newton's method can finish the job, unless a robust score leaves it on a plateau.
    for _ in range(3 * objective.loss.bounded):
        nearby = []
        for j, domain in enumerate(objective.chart.domains[objective.p :], objective.p):
            unit = 1.0 if domain.edges else 0.1 * np.maximum(spread, 1e-300)
            nearby.append(domain.from_line(domain.to_line(theta[:, j]) + unit * _STEPS))
        theta = _sweep(objective, theta, nearby, 1)
    if objective.loss.bounded and len(objective.others) > 1 and not objective.model.start:
        return _best_shaped(objective, theta, rough)
    return theta


def _best_shaped(objective: Objective, refined: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """Let a proper, robust score choose between two searches and two answers of the likelihood.

    The central rows alone are best suited by a density that ends where they do. The likelihood is
    tried on all the rows, and on those that are not far from the search's density.
    """
    free = np.eye(rough.shape[1])[None, :, objective.p :].repeat(len(rough), axis=0)
    plain, chart = objective.scored_by(LogScore()), objective.chart
    first, options = _complete(plain, rough[:, : objective.p]), [refined, rough]
    near = replace(plain, weights=1.0 * (objective.falls(refined) < _FAR_FALL))
    for found in (minimise(plain, first, free), minimise(near, refined, free)):
        travel = np.abs(chart.to_line(found.theta) - chart.to_line(rough))[:, chart.bounded]
        inside = found.found & (travel < 15).all(axis=1)  # or it has run to the end of a range
        options.append(np.where(inside[:, None], found.theta, rough))
    judge = objective.scored_by(Tsallis(_JUDGE, log_scale=objective.model.log_jacobian != 0))
    totals = [judge.total(each) for each in options]
    best = np.nan_to_num(totals, nan=np.inf).argmin(axis=0)
    return np.array(options)[best, np.arange(len(rough))]


def _sweep(
    objective: Objective, theta: np.ndarray, options: list[np.ndarray], times: int
) -> np.ndarray:
    """Offer each parameter in turn its ``options`` (count, batch), and keep the best."""
    theta, best = theta.copy(), _misfit(objective, theta)
    # The central rows say little of a shape, which tiny gains would carry to the end of its range.
    least = _LEAST_GAIN * (len(options) > 1 and objective.model.normalised)
    for _ in range(min(times, len(options))):
        for j, candidates in enumerate(options, objective.p):
            inside = np.isfinite(objective.chart.domains[j].to_line(candidates))
            for value, usable in zip(candidates, inside, strict=True):
                if (usable & (value != theta[:, j])).any():
                    trial = theta.copy()
                    trial[:, j] = np.where(usable, value, np.nan)
                    misfit = _misfit(objective, trial)
                    better = misfit < best - least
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
        if objective.loss.may_vanish and not objective.loss.bounded:  # every row must be possible
            misfit += 1e3 * np.isinf(losses).sum(axis=1)
    return np.where(np.isfinite(misfit), misfit, np.inf)
