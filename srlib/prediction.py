"""Predictions of the mean response and of a new observation, from a fit or from posterior draws.

A row's distribution depends only on its *local* parameters: the linear predictor and the model's
other free parameters, each on its unconstrained scale.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from srlib.engine import residuals, starts
from srlib.engine.fitted import Fitted
from srlib.engine.misfit import misfit, wrong_spread
from srlib.engine.problem import Problem
from srlib.errors import InferenceError, check_number
from srlib.inputs import as_numbers, as_table, by_row, refuse_rows
from srlib.models import quadrature
from srlib.models.interpolation import at_each
from srlib.models.model import LINKS, Values

if TYPE_CHECKING:
    from srlib.formulas import Regression

MAX_POSTERIOR_ROWS = 20_000
_SIMULATED = 20_000  # observations for each row; a 2.5% point is then good to 0.02 of an sd
_STEP = 0.003  # in standard errors


@dataclass(frozen=True)
class _Rows:
    """New rows: their labels, the user's columns (rows, p), the offset and the known quantities."""

    problem: Problem
    index: pd.Index
    X: np.ndarray
    offset: np.ndarray
    known: dict[str, np.ndarray]

    def take(self, rows: slice) -> _Rows:
        known = {name: value[rows] for name, value in self.known.items()}
        return _Rows(self.problem, self.index[rows], self.X[rows], self.offset[rows], known)

    def local(self, named: np.ndarray) -> np.ndarray:
        """The local parameters (rows, draws, m) at the user's parameters (draws, k)."""
        p = self.problem.p
        others = self.problem.chart.to_line(named)[:, p:]
        others = np.broadcast_to(others, (len(self.X), *others.shape))
        if not self.problem.design:
            return others
        return np.dstack([self.X @ named[:, :p].T + self.offset[:, None], others])

    def values(self, local: np.ndarray) -> Values:
        """The model's arguments, which broadcast to (rows, draws)."""
        model = self.problem.model
        values = {name: np.full((1, 1), value) for name, value in self.problem.fixed.items()}
        for j, name in enumerate(self.problem.variables):
            values[name] = model.params[name].from_line(local[..., j])
        return values | {name: value[:, None] for name, value in self.known.items()}

    def mean(self, local: np.ndarray) -> np.ndarray:
        """The mean response, (rows, draws)."""
        model, values = self.problem.model, self.values(local)
        # Once a location is taken out, the rows usually share all their other parameters.
        centred = quadrature.centred(model, values)
        shared = {name: v[:1] if (v == v[:1]).all() else v for name, v in centred.items()}
        (mean,) = at_each(lambda at: [residuals.centre(model, at)], shared, model)
        return np.broadcast_to(mean + values.get(model.location or "", 0.0), local.shape[:2])

    def quantiles(self, local: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The points (rows, scores) with these normal scores, on the support's line."""
        model, values = self.problem.model, self.values(local[:, None])
        (points,) = at_each(
            lambda at: [residuals.quantiles(model, at, scores)], quadrature.centred(model, values)
        )
        points = points[:, 0] + values.get(model.location or "", 0.0)
        return np.broadcast_to(points, (len(local), len(scores)))


@dataclass(frozen=True)
class Predictor:
    """What predictions need to know of a fit."""

    fitted: Fitted
    regression: Regression | None

    @np.errstate(all="ignore")
    def from_estimate(self, new: Any, alpha: float, offset: Any, trials: Any) -> pd.DataFrame:
        """Wald limits for the mean; for an observation, its spread and theirs add in squares."""
        rows, fitted = self._read(new, offset, trials), self.fitted
        tail = check_number("alpha", alpha, 0, 1) / 2
        fitted.require_interior("prediction intervals")
        problem, local = rows.problem, rows.local(fitted.named[None])[:, 0]
        # With a scale to estimate, these are the factors that make the normal linear model exact.
        lost = max(problem.p, 1) if problem.others[not problem.design :] else 0
        spare = max(problem.n - lost, 1)
        widening = stdtrit(spare, tail) / ndtri(tail) * np.sqrt(problem.n / spare) if lost else 1.0
        reach = np.full(len(local), -ndtri(tail) * widening)
        if fitted.information != "expected":
            reach = -stdtrit(self._df(rows), tail)
        covariance = self._covariance(rows)
        slope = _gradient(rows, local, covariance)
        error, direction = _along(slope, covariance)
        if problem.design:  # moving the predictor alone lets the rows share their integrals
            main = slope[:, 0] ** 2 * covariance[:, 0, 0] > 0.1 * error**2
            direction[main] = (error / slope[:, 0])[main, None] * np.eye(local.shape[1])[0]
        ends = local[:, None] + (reach[:, None] * [-1, 1])[..., None] * direction[:, None]
        scores = self._scores(tail)
        middle, *plain = rows.quantiles(local, np.r_[0, scores]).T
        limits = []
        for j, sign in enumerate((-1, 1)):
            noise = rows.quantiles(ends[:, j], scores[j, None])[:, 0] - plain[j]
            limits.append(middle + sign * np.hypot(widening * (plain[j] - middle), noise))
        return _table(rows, local, error, ends, np.stack(limits, axis=1))

    @np.errstate(all="ignore")
    def from_draws(
        self, draws: np.ndarray, new: Any, alpha: float, offset: Any, trials: Any
    ) -> pd.DataFrame:
        """Posterior limits for the mean, and those of the posterior predictive distribution."""
        rows, tail = self._read(new, offset, trials), check_number("alpha", alpha, 0, 1) / 2
        if len(rows.X) > MAX_POSTERIOR_ROWS:
            raise InferenceError(
                f"A posterior predicts at most {MAX_POSTERIOR_ROWS:,} rows at a time, not "
                f"{len(rows.X):,}. Split them, or use the fit's predict()."
            )
        draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), _SIMULATED)).astype(int)]
        scores = np.r_[ndtri(tail), -ndtri(tail), self._scores(tail)]
        pieces = (rows.take(slice(top, top + 32)) for top in range(0, len(rows.X), 32))
        return pd.concat([_from_draws(piece, draws, tail, scores) for piece in pieces])

    def _scores(self, tail: float) -> np.ndarray:
        """The limits of a new quantile residual: the data's own, if the model's spread is wrong."""
        fitted = self.fitted
        if fitted.information == "expected" or not wrong_spread(
            misfit(fitted.problem, fitted.theta)
        ):
            return ndtri([tail, 1 - tail])
        scores = residuals.normal_scores(starts.thinned(fitted.problem, 10_000), fitted.theta)
        return np.quantile(residuals.middle(scores), [tail, 1 - tail], method="weibull")

    def _covariance(self, rows: _Rows) -> np.ndarray:
        """The variance of each row's local parameters, (rows, m, m)."""
        problem, p = rows.problem, rows.problem.p
        slope = problem.chart.slope(problem.chart.to_line(self.fitted.theta))[0]
        V = self.fitted.sandwich.V[0] / np.outer(slope, slope)
        if not problem.design:
            return np.broadcast_to(V, (len(rows.X), *V.shape))
        Z, m = rows.X @ problem.design.back, len(problem.variables)
        covariance = np.empty((len(Z), m, m))
        covariance[:, 0, 0] = np.einsum("ij,ij->i", Z @ V[:p, :p], Z)
        covariance[:, 0, 1:] = covariance[:, 1:, 0] = Z @ V[:p, p:]
        covariance[:, 1:, 1:] = V[p:, p:]
        return covariance

    def _df(self, rows: _Rows) -> np.ndarray:
        """Each row's degrees of freedom: a harmonic mean over the coefficients that it uses."""
        p, df = rows.problem.p, self.fitted.df
        if not p:
            return np.full(len(rows.X), df.min())
        shares = rows.X**2 * np.diag(self.fitted.covariance)[:p] + 1e-300
        return shares.sum(axis=1) / (shares @ (1 / df[:p]))

    def _read(self, new: Any, offset: Any, trials: Any) -> _Rows:
        problem, regression = self.fitted.problem, self.regression
        if problem.model.dim:
            raise InferenceError(
                f"Prediction is for one response, and a row of {problem.model.name} has several. "
                "Use conf_int() or posterior() for its parameters."
            )
        if offset is not None and regression is None:
            raise InferenceError("Only a regression has an offset. Leave it out.")
        if trials is not None and "trials" not in problem.known:
            raise InferenceError(f"{problem.model.name} has no trials. Leave them out.")
        if regression is None and new is not None:
            raise InferenceError(
                "Without a formula every row is alike. Call predict() with no new."
            )
        if regression is None:
            table = pd.DataFrame(index=range(np.size(trials)))
            X = np.empty((len(table), 0))
        elif new is None:
            table, X = pd.DataFrame(index=regression.index), regression.X
        else:
            from srlib.new_rows import design_of

            if isinstance(new, dict) and all(map(np.isscalar, new.values())):
                new = [new]
            table = as_table("new", new)
            X = design_of(regression, table)
        known = {}
        for name, fitted_with in problem.known.items():
            given = trials if name == "trials" else None
            if given is None and isinstance(problem.family.known[name], Real):
                given = fitted_with[0]
            known[name] = self._by_row(name, given, table, new)
            complaint = f"{name} is outside {problem.model.known_domain} in {{rows}}."
            refuse_rows(~problem.model.known_domain.contains(known[name]), table.index, complaint)
        shift = np.zeros(len(table))
        if regression and (offset is not None or "offset" in regression.extras):
            shift = self._by_row("offset", offset, table, new)
        if regression and len(regression.names) > problem.p:
            held = ~np.isin(regression.names, problem.names)
            shift, X = shift + X[:, held] @ self._held(held), X[:, ~held]
        return _Rows(problem, table.index, X, shift, known)

    def _by_row(self, what: str, given: Any, table: pd.DataFrame, new: Any) -> np.ndarray:
        """Read an offset or trials: as given, or else from where the fit took it."""
        if given is None and self.regression:
            given = self.regression.extras[what] if new is None else self.regression.sources[what]
        if given is None or (isinstance(given, str) and given not in table.columns):
            column = f", or add the column {given!r} to new" if given else ""
            raise InferenceError(
                f"The fit had {what}, so predictions need it. Give {what}={column}."
            )
        given = np.full(len(table), given) if isinstance(given, Real) else given
        values = as_numbers(what, by_row(what, given, table))
        complaint = f"{what} is missing or infinite in {{rows}}. Correct or drop them."
        refuse_rows(~np.isfinite(values), table.index, complaint)
        return values

    def _held(self, held: np.ndarray) -> np.ndarray:
        """The coefficients that were fixed, which the design keeps only as part of its offset."""
        design, regression = self.fitted.problem.design, self.regression
        assert design
        assert regression
        given = np.asarray(regression.extras.get("offset", 0.0), dtype=float)
        return np.linalg.lstsq(regression.X[:, held], design.offset - given)[0]


def _gradient(rows: _Rows, local: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The slope of the mean response in each local parameter, (rows, m)."""
    problem, sizes = rows.problem, _STEP * np.sqrt(np.einsum("ijj->ij", covariance))
    sizes = np.median(sizes, axis=0)
    steps = np.diag(sizes := np.where(sizes > 0, sizes, _STEP))
    ahead, behind = np.split(rows.mean(local[:, None] + np.r_[steps, -steps]), 2, axis=1)
    slope = (ahead - behind) / (2 * sizes)
    if problem.model.location in problem.variables:  # exact, whatever the units
        slope[:, problem.variables.index(problem.model.location)] = 1.0
    return slope


def _along(slope: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean's standard error, and the move in the local parameters that raises it by one."""
    move = np.einsum("ijk,ik->ij", covariance, slope)
    error = np.sqrt(np.maximum((move * slope).sum(axis=1), 0))
    return error, move / np.where(error > 0, error, 1.0)[:, None]


def _from_draws(rows: _Rows, draws: np.ndarray, tail: float, scores: np.ndarray) -> pd.DataFrame:
    model, local = rows.problem.model, rows.local(draws)
    centre = local.mean(axis=1)
    gaps = local - centre[:, None]
    covariance = gaps.mT @ gaps / len(draws)
    slope = _gradient(rows, centre, covariance)
    error, direction = _along(slope, covariance)
    # Ranking the draws by the linearised mean spares an integral for each of them.
    ranks = np.quantile(gaps @ slope[..., None], [0.5, tail, 1 - tail], axis=1).swapaxes(0, 1)
    points = centre[:, None] + ranks * (direction / np.where(error > 0, error, 1)[:, None])[:, None]
    if not model.sample:  # each distribution must then be tabulated
        local = local[:, :: max(len(draws) // 250, 1)]
    values = {name: value[..., None] for name, value in rows.values(local).items()}
    size = (*local.shape[:2], max(_SIMULATED // local.shape[1], 1))
    simulated = quadrature.draw(model, values, size, np.random.default_rng(0))
    plain = rows.quantiles(points[:, 0], np.r_[scores, 0])
    simulated = model.support.wrap(simulated.reshape(len(local), -1), plain[:, -1:])
    limits = np.quantile(simulated, [tail, 1 - tail], axis=1, method="inverted_cdf").T
    limits = limits if model.support.whole else model.support.to_line(limits)
    return _table(rows, points[:, 0], error, points[:, 1:], limits + plain[:, 2:4] - plain[:, :2])


def _table(
    rows: _Rows, local: np.ndarray, error: np.ndarray, ends: np.ndarray, limits: np.ndarray
) -> pd.DataFrame:
    """Label the results. ``limits`` are a new observation's, on the support's line."""
    problem, support = rows.problem, rows.problem.model.support
    if support.whole:
        limits = np.maximum(np.ceil(limits - 0.5), support.low) + 0.0
        possible = np.isfinite(problem.model.logpdf(limits, rows.values(local[:, None])))
        most = np.ceil(rows.quantiles(local, np.array([np.inf])) - 0.5)
        limits = np.where(possible, limits, most)
    else:
        limits = support.from_line(limits)
    means = rows.mean(np.concatenate([local[:, None], ends], axis=1))
    columns = {"mean": means[:, 0], "mean_se": error}
    columns |= {"mean_ci_lower": means[:, 1], "mean_ci_upper": means[:, 2]}
    columns |= {"obs_ci_lower": limits[:, 0], "obs_ci_upper": limits[:, 1]}
    if problem.design and problem.family.linear and problem.family.linear[1] != "identity":
        name, link = problem.family.linear
        columns.setdefault(name, LINKS[link].from_line(local[:, 0]))
    table = pd.DataFrame(columns, rows.index)
    beyond = ~np.isfinite(table).all(axis=1) | (support.whole & (means[:, 2] > 1e14))
    complaint = "The prediction is too large to compute in {rows}. Check their values and units."
    refuse_rows(beyond.to_numpy(), rows.index, complaint)
    return table
