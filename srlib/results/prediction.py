"""Predictions of the mean response and of a new observation, from a fit or posterior draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from srlib.engine import residuals
from srlib.engine.deletion import with_deletions
from srlib.engine.ladder import SUBSAMPLE
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import t_over_normal
from srlib.errors import InferenceError, check_number, fixed_stream
from srlib.models import quadrature
from srlib.reading.samples import Sample
from srlib.reading.tables import refuse_rows
from srlib.results.new_rows import Rows, plain_rows, read_rows

if TYPE_CHECKING:
    from srlib.reading.formulas import Regression

MAX_POSTERIOR_ROWS = 20_000
_SIMULATED = 20_000  # observations for each row; a 2.5% point is then good to 0.02 of an sd
_SORTED, _FEWEST = 4 * 10**7, 4000  # draws for all the rows together, and at least for each
_STEP = 0.003  # in standard errors


@dataclass(frozen=True)
class Predictor:
    """What predictions need to know of a fit."""

    fitted: Estimate
    sample: Sample
    regression: Regression | None

    @np.errstate(all="ignore")
    def from_estimate(self, new: Any, alpha: float, given: dict[str, Any]) -> pd.DataFrame:
        """Wald limits for the mean; for an observation, its spread and theirs add in squares."""
        rows = read_rows(self.fitted, self.sample, self.regression, new, given)
        return self._at(rows, alpha, "prediction intervals")

    @np.errstate(all="ignore")
    def at_columns(self, matrices: list[np.ndarray], alpha: float) -> pd.DataFrame:
        """The same for each formula's columns, with one trial, unit weight and no offset."""
        return self._at(plain_rows(self.fitted, matrices), alpha, "confidence bands")

    def _at(self, rows: Rows, alpha: float, what: str) -> pd.DataFrame:
        tail = check_number("alpha", alpha, 0, 1) / 2
        self.fitted.require_interior(what)
        return _with_one_centre(rows, partial(self._from_estimate, tail=tail))

    def _from_estimate(self, rows: Rows, tail: float) -> pd.DataFrame:
        fitted = self.fitted
        centre = fitted.named if fitted.information == "expected" else fitted.restored
        local, widening = rows.local(centre)[:, 0], self._widening(rows, tail)
        covariance, df = self._covariance(rows)
        reach = -ndtri(tail) * widening if fitted.information == "expected" else -stdtrit(df, tail)
        reach = np.broadcast_to(reach, len(local))
        slope = _gradient(rows, local, covariance)
        error, direction = _along(rows, slope, covariance)
        ends = local[:, None] + (reach[:, None] * [-1, 1])[..., None] * direction[:, None]
        scores = self._scores(tail)
        middle, *plain = rows.quantiles(local, np.r_[0, scores]).T
        limits = []
        for j, sign in enumerate((-1, 1)):
            noise = rows.quantiles(ends[:, j], scores[j, None])[:, 0] - plain[j]
            limits.append(middle + sign * np.hypot(widening * (plain[j] - middle), noise))
        means = rows.mean(np.concatenate([local[:, None], ends], axis=1))
        return _table(rows, local, np.insert(means, 1, error, axis=1), np.stack(limits, axis=1))

    @np.errstate(all="ignore")
    def from_draws(
        self, draws: np.ndarray, new: Any, alpha: float, given: dict[str, Any]
    ) -> pd.DataFrame:
        """Posterior limits for the mean, and those of the posterior predictive distribution."""
        rows = read_rows(self.fitted, self.sample, self.regression, new, given)
        tail = check_number("alpha", alpha, 0, 1) / 2
        if len(rows.index) > MAX_POSTERIOR_ROWS:
            raise InferenceError(
                f"A posterior predicts at most {MAX_POSTERIOR_ROWS:,} rows at a time, not "
                f"{len(rows.index):,}. Split them, or use the fit's predict()."
            )
        draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), _SIMULATED)).astype(int)]
        scores = np.r_[ndtri(tail), -ndtri(tail), self._scores(tail)]

        def in_pieces(rows: Rows) -> pd.DataFrame:
            if _differ_by_a_shift(rows):
                return _from_shifted_draws(rows, draws, tail, scores)
            pieces = (rows.take(slice(top, top + 32)) for top in range(0, len(rows.index), 32))
            return pd.concat([_from_draws(piece, draws, tail, scores) for piece in pieces])

        return _with_one_centre(rows, in_pieces)

    def _scores(self, tail: float) -> np.ndarray:
        """The limits of a new quantile residual, from the mean and spread of the data's own."""
        fitted, normal = self.fitted, ndtri([tail, 1 - tail])
        if fitted.information == "expected":
            return normal
        objective = replace(thinned(fitted.objective, SUBSAMPLE), weights=None)
        theta = objective.from_named(fitted.restored)
        objective = with_deletions(objective, theta) if objective.loss.bounded else objective
        moments = residuals.first_moments(residuals.normal_scores(objective, theta))
        mean, square = (objective.weighted(each).sum() / objective.count[0] for each in moments)
        spare = max(1 - objective.p / fitted.objective.count[0], 1 / objective.n)
        return mean + normal * np.sqrt((square - mean**2) / spare)

    def _widening(self, rows: Rows, tail: float) -> np.ndarray | float:
        """With a scale to estimate, the factor that makes the normal linear model exact."""
        objective, n = self.fitted.objective, self.fitted.objective.count[0]
        if len(objective.variables) == 1:
            return 1.0
        spare = max(n - max(objective.p, 1), 1)
        # A scale with a predictor of its own is known at a row as if from 1 / leverage rows.
        further = list(rows.objective.predictors.values())[1:]
        remote = [len(rows.index) * design.covariates.leverage for design in further]
        widening = t_over_normal(np.maximum(spare / np.max(remote or [1], axis=0), 1), tail)
        unrestored = self.fitted.information == "expected" or not objective.p
        return widening * np.sqrt(n / spare) if unrestored else widening

    def _covariance(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The variance (rows, m, m) of each row's local parameters, and its degrees of freedom."""
        fitted, objective = self.fitted, rows.objective
        slope = objective.chart.slope(objective.chart.to_line(fitted.restored[0]))
        slope[: objective.q] = 1  # the chain rule takes the coefficients as they are
        jacobian = objective.jacobian(fitted.theta)
        covariance = jacobian.matrix_at_rows(fitted.joint.V / np.outer(slope, slope))[0].T
        covariance = covariance * np.ones((objective.n, 1, 1))
        if not objective.p:
            return covariance, np.full(objective.n, fitted.df.min())
        Z, p = jacobian.blocks[0].matrix.reshape(objective.n, -1), objective.p
        if not fitted.moderation:  # a harmonic mean over the coefficients that the row uses
            X = Z @ np.linalg.inv(objective.named_rows()[:p, :p])
            shares = (X * fitted.errors[:, :p]) ** 2 + 1e-300
            return covariance, shares.sum(axis=1) / (shares @ (1 / fitted.df[0, :p]))
        # Each row's predictor is a contrast, and is moderated as a coefficient would be.
        variance, df, *_ = fitted.moderation.of(Z.T[None])
        scale = np.nan_to_num(np.sqrt(variance[0] / covariance[:, 0, 0]))[:, None]
        covariance[:, 0] *= scale
        covariance[:, :, 0] *= scale
        return covariance, np.nan_to_num(df[0], nan=self.fitted.df[0].min())


def _with_one_centre(rows: Rows, predict: Callable[[Rows], pd.DataFrame]) -> pd.DataFrame:
    """Predict means; or medians throughout, if any distribution that is met on the way has none."""
    table, support = predict(rows), rows.objective.model.support
    if table.isna().any(axis=None) and not (support.discrete or rows.by_median):
        table = predict(replace(rows, by_median=True))
    beyond = ~np.isfinite(table).all(axis=1) | (support.discrete & (table["mean_ci_upper"] > 1e14))
    complaint = "The prediction is undefined or too large in {rows}. Check their values and units."
    refuse_rows(beyond.to_numpy(), rows.index, complaint)
    if support.period:  # each row's angles move together, to the turn nearest zero
        angles = table.columns.drop("mean_se")
        table[angles] = table[angles].add(support.wrap(table["mean"]) - table["mean"], axis=0)
    return table


def _gradient(rows: Rows, local: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The slope of the mean response in each local parameter, (rows, m)."""
    objective, sizes = rows.objective, _STEP * np.sqrt(np.einsum("ijj->ij", covariance))
    sizes = np.median(sizes, axis=0)
    steps = np.diag(sizes := np.where(sizes > 0, sizes, _STEP))
    ahead, behind = np.split(rows.mean(local[:, None] + np.r_[steps, -steps]), 2, axis=1)
    slope = (ahead - behind) / (2 * sizes)
    if objective.model.location in objective.variables:  # exact, whatever the units
        slope[:, objective.variables.index(objective.model.location)] = 1.0
    return slope


def _along(rows: Rows, slope: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean's standard error, and the move in the local parameters that raises it by one."""
    move = np.einsum("ijk,ik->ij", covariance, slope)
    error = np.sqrt(np.maximum((move * slope).sum(axis=1), 0))
    direction = move / np.where(error > 0, error, 1.0)[:, None]
    if rows.objective.main:  # moving the predictor alone lets the rows share their integrals
        main = slope[:, 0] ** 2 * covariance[:, 0, 0] > 0.1 * error**2
        direction[main] = (error / slope[:, 0])[main, None] * np.eye(slope.shape[1])[0]
    return error, direction


def _from_draws(rows: Rows, draws: np.ndarray, tail: float, scores: np.ndarray) -> pd.DataFrame:
    model, local = rows.objective.model, rows.local(draws)
    centre = local.mean(axis=1)
    gaps = local - centre[:, None]
    covariance = gaps.mT @ gaps / len(draws)
    slope = _gradient(rows, centre, covariance)
    error, direction = _along(rows, slope, covariance)
    # Moving each draw onto the line of steepest change spares an integral for each of them.
    unit = direction / np.where(error > 0, error, 1)[:, None]
    along = centre[:, None] + (gaps @ slope[..., None]) * unit[:, None]
    means = rows.mean(along if rows.objective.main else local)
    ends = np.quantile(means, [tail, 1 - tail], axis=1)
    summary = np.stack([means.mean(axis=1), means.std(axis=1), *ends], axis=1)
    median = np.median(along, axis=1)
    if not model.sample:  # each distribution must then be tabulated
        local = local[:, :: max(len(draws) // 250, 1)]
    values = {name: value[..., None] for name, value in rows.values(local).items()}
    size = (*local.shape[:2], max(_SIMULATED // local.shape[1], 1))
    simulated = quadrature.draw(model, values, size, fixed_stream())
    plain = rows.quantiles(median, np.r_[scores, 0])
    simulated = model.support.wrap(simulated.reshape(len(local), -1), plain[:, -1:])
    limits = np.quantile(simulated, [tail, 1 - tail], axis=1, method="inverted_cdf").T
    limits = limits if model.support.discrete else model.support.to_line(limits)
    return _table(rows, median, summary, limits + plain[:, 2:4] - plain[:, :2], along[..., 0])


def _differ_by_a_shift(rows: Rows) -> bool:
    objective = rows.objective
    by_row = objective.known or any(np.ndim(value) == 2 for value in objective.fixed.values())
    return objective.located and objective.alike and not (by_row or objective.model.support.period)


def _from_shifted_draws(
    rows: Rows, draws: np.ndarray, tail: float, scores: np.ndarray
) -> pd.DataFrame:
    """`_from_draws` for rows with one law of errors, which is then simulated only once."""
    objective, first = rows.objective, rows.take(slice(1))
    size = max(_SORTED // objective.n, _FEWEST)
    draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), size)).astype(int)]
    theta, local = (
        objective.from_named(draws),
        first.local(draws) * (np.arange(len(objective.variables)) > 0),
    )
    values = {name: value[..., None] for name, value in first.values(local).items()}
    repeats = 10 * _SIMULATED // len(draws) if objective.model.sample else 4
    errors = quadrature.draw(
        objective.model, values, (1, len(draws), repeats), fixed_stream()
    ).ravel()
    # Evenly spaced ones of the sorted errors, each with its own draw, stand for them all.
    ranks = (np.arange(count := min(size, _SIMULATED)) + 0.5) * len(errors) / count
    chosen, excess = errors.argsort()[ranks.astype(int)], first.mean(local)[0]
    plain = first.quantiles(np.median(local, axis=1), scores)[0]

    def summarised(at: np.ndarray, extra: np.ndarray, part: Objective) -> list[np.ndarray]:
        assert part.main
        values = part.main.predictor(at[:, : part.p], by_column=True).T + extra
        mean = values.mean(axis=1)
        gaps = np.subtract(values, mean[:, None], out=values).astype(np.float32)  # sorts faster
        gaps.sort(axis=1)
        ends = gaps[:, np.clip(np.array([tail, 1 - tail]) * len(at), 0, len(at) - 1).astype(int)]
        return [mean, np.sqrt(np.einsum("is,is->i", values, values) / len(at)), *(mean + ends.T)]

    parts = [objective.rows(slice(top, top + 16)) for top in range(0, objective.n, 16)]
    means = np.hstack([summarised(theta, excess, part) for part in parts])
    paired = theta[chosen // repeats], errors[chosen]
    limits = np.hstack([summarised(*paired, part)[2:] for part in parts])
    return _table(rows, local[0], means.T, limits.T + plain[2:] - plain[:2])


def _table(
    rows: Rows,
    local: np.ndarray,
    means: np.ndarray,
    limits: np.ndarray,
    predictors: np.ndarray | None = None,
) -> pd.DataFrame:
    """Label the results.

    ``means`` (rows, 4) holds the mean response, its standard error and its limits. ``limits`` are a
    new observation's, on the support's line. ``predictors`` (rows, draws) come from a posterior.
    """
    objective, support = rows.objective, rows.objective.model.support
    if support.discrete:
        limits = np.maximum(np.ceil(limits - 0.5), support.low) + 0.0
        possible = np.isfinite(objective.model.logpdf(limits, rows.values(local[:, None])))
        most = np.ceil(rows.quantiles(local, np.array([np.inf])) - 0.5)
        limits = np.where(possible, limits, most)
    else:
        limits = support.from_line(limits)
    columns = dict(zip(["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"], means.T, strict=True))
    columns |= {"obs_ci_lower": limits[:, 0], "obs_ci_upper": limits[:, 1]}
    if name := objective.model.predictor:
        predictors = local[:, :1] if predictors is None else predictors
        columns.setdefault(name, objective.model.links[name].from_line(predictors).mean(axis=1))
    table = pd.DataFrame(columns, rows.index)
    if objective.main and objective.main.spread is not None:
        table = table.mul(objective.main.spread, axis=0)
    return table
