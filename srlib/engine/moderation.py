"""The moderated sandwich: the corrected variance, shrunk towards the model's as far as it is noisy.

For a parameter or a contrast, let l be the log of the corrected variance over the model's, centred
under the model, and s² its variance there. Then

    λ = (1 + l²) / (1 + l² + s²),   V = V_model {1 + λ (exp(l) - 1)},
    1 / df = 1 / (n - p) + λ² s² / 2.

A signed root is moderated in the same way, with its variance mu1 = V / K⁻¹ in place of V.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlib.engine import dispersion, leverage, linalg, moments
from srlib.engine.deletion import with_deletions, without_outliers
from srlib.engine.objective import Objective
from srlib.engine.ordering import typical_rows
from srlib.engine.restoration import restored
from srlib.engine.smoothstep import taper
from srlib.scores.bregman import LogScore

# A few residuals are often all small by chance, so l below this counts as no stronger evidence.
_LOWEST = -1.0
_FLATTEST = 0.55  # of the model's curvature
_MANY_ROWS = np.log([10, 1000])  # for each parameter; over this range that floor fades away
_FEW_ROWS = (0.02, 0.08)  # s², as for a slope on 200 rows and on 50


class Moderated(NamedTuple):
    """For each of some contrasts, (batch, m): its ``variance``, and the ``df`` of its t quantile.

    A signed root is divided by the square root of ``ratio``, and referred to t on ``ratio_df``.
    """

    variance: np.ndarray
    df: np.ndarray
    ratio: np.ndarray
    ratio_df: np.ndarray


@dataclass(frozen=True)
class Moderation:
    """What a batch of estimates ``theta`` needs in order to moderate any contrast."""

    objective: Objective
    theta: np.ndarray

    @cached_property
    def counted(self) -> Objective:
        """The objective less the rows that a robust score ignores, which carry no information."""
        objective = self.objective
        if objective.loss.bounded and objective.weights is None:
            return with_deletions(objective, self.theta)
        return objective

    @cached_property
    def expected(self) -> moments.Sandwich:
        """The model's K and J at the estimate."""
        return moments.expected(self.counted, self.theta)

    @cached_property
    def corrected(self) -> leverage.Corrected:
        """The data's K and J, corrected for leverage.

        A bounded score's curvature falls to zero where a minimum is about to vanish, and the
        sandwich would explode. So in small samples it is held to a share of the model's.
        """
        objective, found = self.objective, leverage.corrected(self.objective, self.theta, None)
        least = _FLATTEST * taper(
            np.log(objective.count[:, None] / len(objective.names)), *_MANY_ROWS
        )
        if not (objective.loss.bounded and least.any()):
            return found
        model = moments.expected(without_outliers(objective, self.theta), self.theta)
        K = linalg.at_least(found.sandwich.K, model.K, least)
        return found._replace(sandwich=moments.Sandwich(K, found.sandwich.J))

    @cached_property
    def spare(self) -> np.ndarray:
        """The residual degrees of freedom, (batch, 1)."""
        return np.maximum(self.counted.count - max(self.objective.p, 1), 1)[:, None]

    @cached_property
    def restored(self) -> np.ndarray:
        """The estimate, with the degrees of freedom that the coefficients took from a scale."""
        return restored(self.objective, self.theta)

    @cached_property
    def model(self) -> np.ndarray:
        """The model's variance with those degrees of freedom counted, (batch, k, k)."""
        objective, V = self.counted, self.expected.V
        if objective.p and objective.nuisance:
            V = moments.expected(objective, self.restored).V
        short = objective.owners > 0 if objective.main else objective.shifts
        factor = np.where(short, np.sqrt(objective.count[:, None] / self.spare), 1.0)
        return V * factor[:, :, None] * factor[:, None]

    @cached_property
    def _with_dispersion_free(self) -> np.ndarray:
        """The model's variance, when a dispersion that is held was really estimated too."""
        V = dispersion.variance_with_shape_free(self.objective, self.theta)
        return self.expected.V if V is None else np.where(np.isfinite(V), V, self.expected.V)

    @cached_property
    def _by_likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """The log score's corrected variance and its model's, on the rows that are not remote."""
        objective = without_outliers(self.objective, self.theta)
        objective = objective.scored_by(LogScore())
        model = moments.expected(objective, self.restored)
        J = leverage.corrected(objective, self.restored, None).sandwich.J
        return model.A @ J @ model.A, model.V

    @cached_property
    def _noise(self) -> np.ndarray:
        return _limiting_noise(self.counted, self.theta)

    def of(self, contrasts: np.ndarray) -> Moderated:
        """Moderate contrasts (batch or 1, p, m) of the engine's coefficients."""
        block = (slice(None), slice(self.objective.p), slice(self.objective.p))

        def along(matrix: np.ndarray) -> np.ndarray:
            return np.einsum("...jm,...jm->...m", matrix[block] @ contrasts, contrasts)

        if self.objective.is_binary:
            return _unmoderated(along(self.model))
        data, model = self.corrected.sandwich, along(self.model)
        noise = np.maximum(2 * self.corrected.noise(contrasts) - 2 / self.spare, 0)
        log_ratio = np.log(along(data.V) / model)
        hides = self.objective.loss.bounded and self.objective.located
        if hides and (share := 1 - taper(noise, *_FEW_ROWS)).any():
            # A robust score hides the large residuals by which a few rows would show their spread.
            plain = np.log(np.divide(*map(along, self._by_likelihood)))
            log_ratio += share * np.clip(np.nan_to_num(plain - log_ratio), 0, 30)
        factor, inverse_df = _shrunk(log_ratio, noise)
        if hides:  # a variance that wide rows have raised rests on fewer rows than the design says
            inverse_df = _noisier(inverse_df, np.clip(factor, 1, 2), 1 / 8)
        ratio, extra = _shrunk(log_ratio - np.log(along(data.A) / along(self.expected.A)), noise)
        nuisance = along(self._with_dispersion_free) / along(self.expected.V)
        factor, ratio = factor * nuisance, ratio * nuisance
        if len(self.objective.predictors) > 1:  # the model's variance rests on those few rows too
            inverse_df = extra = noise / 2
        elif (spread := self.objective.fixed.get("relative_spread")) is not None:
            assert self.objective.design  # and so does the share of it that wide levels have added
            precision = self.objective.design.gram(spread**-2) / self.objective.n
            added = 1 - np.square(contrasts).sum(axis=1) / along(linalg.inverse(precision))
            least = (1 - taper(added, 0, 0.5)) * noise / 2
            inverse_df, extra = np.maximum(inverse_df, least), np.maximum(extra, least)
        # A root allows by itself for a scale that is estimated beside the coefficients.
        extra = extra + (0.0 if self.objective.nuisance else 1 / self.spare)
        return Moderated(model * factor, 1 / (1 / self.spare + inverse_df), ratio, 1 / extra)

    def of_nuisance(self, contrasts: np.ndarray) -> Moderated:
        """Moderate contrasts (batch or 1, k - p, k - p), each within one of the other blocks."""
        objective, data, expected = self.counted, self.corrected.sandwich, self.expected
        p, owners = objective.p, objective.owners[objective.p :]

        def own(matrix: np.ndarray) -> np.ndarray:
            return np.einsum("...jm,...jm->...m", matrix[:, p:, p:] @ contrasts, contrasts)

        if objective.is_binary:
            return _unmoderated(own(self.model))
        log_ratio = np.log(own(data.V) / own(expected.V))
        log_ratios = log_ratio, log_ratio - np.log(own(data.A) / own(expected.A))
        location = objective.shifts[p:]
        log_ratios -= location * np.log(objective.count[:, None] / self.spare)
        rows = objective.count[:, None] * np.ones(log_ratio.shape)
        for a in set(owners[: objective.q - p]):  # a coefficient rests on fewer rows than a mean
            within = owners == a
            rows[:, within] = 1 / self.corrected.noise(contrasts[:, within][..., within], a)
        limit = self._noise[..., owners] / rows
        # A logarithm is biased downwards. An unbounded score owes most of the limit to tails that a
        # small sample seldom shows, which adds to that bias and takes from the noise.
        mean, noise, unseen = -np.log1p(limit) / 3, limit, 0 * limit
        if not objective.loss.bounded:
            mean = -2 * np.log1p(np.minimum(limit, 1)) / 3
            noise, unseen = limit / (1 + 3 * limit), limit**2 / 3
        (factor, ratio), (inverse_df, extra) = _shrunk(log_ratios - mean, noise, unseen)
        if not objective.loss.bounded:
            # Heavy tails that raise a variance raise its own noise by about the square as much.
            tails = np.where(location, 1, np.maximum(ratio, 1) ** 2)
            inverse_df, extra = (_noisier(each, tails, 1 / 4) for each in (inverse_df, extra))
        spare = self.spare * rows / objective.count[:, None]
        df = 1 / ((len(objective.variables) > 1 or not location.any()) / spare + inverse_df)
        nuisance = own(self._with_dispersion_free) / own(expected.V)
        return Moderated(own(self.model) * factor * nuisance, df, ratio * nuisance, 1 / extra)

    def of_all(self, contrasts: np.ndarray) -> Moderated:
        """Moderate k contrasts (batch or 1, k, k), none of which mixes two blocks."""
        p = self.objective.p
        parts = [self.of(contrasts[:, :p, :p])] if p else []
        parts += [self.of_nuisance(contrasts[:, p:, p:])] if p < contrasts.shape[1] else []
        return Moderated(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))

    @cached_property
    def named(self) -> Moderated:
        """Moderate each of the user's parameters."""
        return self.of_all(self.objective.basis.T[None])

    def renamed(self, objective: Objective) -> Moderation:
        """For an ``objective`` that differs only in the user's parameters; the work is kept."""
        _ = self.named
        other = copy(self)
        vars(other).update(objective=objective)
        del vars(other)["named"]
        return other

    def principal(self, contrasts: np.ndarray, place: slice) -> np.ndarray:
        """A basis of the span of ``contrasts`` of one block, in which both variances are diagonal.

        It depends on that span alone, and so not on how a factor's levels are coded.
        """
        model, data = (
            contrasts.mT @ V[:, place, place] @ contrasts for V in (self.model, self._data)
        )
        return contrasts @ linalg.joint_axes(data, model)[1]

    @cached_property
    def axes(self) -> tuple[np.ndarray, Moderated]:
        """The `principal` contrasts and the other parameters, as rows (batch, k, k); moderated."""
        size, k = self.theta.shape
        rows = np.tile(np.eye(k), (size, 1, 1))
        for place in self.objective.slices[: len(self.objective.predictors)]:
            if (plain := rows[:1, place, place]).size:
                principal = self.principal(plain, place).mT
                rows[:, place, place] = np.where(np.isfinite(principal), principal, plain)
        return rows, self.of_all(rows.mT)

    def matrix(self, rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """A positive definite variance of ``rows @ theta``, whose diagonal is ``variances``."""
        trust = np.clip(1 - 2 / self.axes[1].df.mean(axis=1), 0, 1 - 1e-9)[:, None, None]
        blend = rows @ (self.model + trust * (self._data - self.model)) @ rows.mT
        scale = np.sqrt(variances / np.einsum("bjj->bj", blend))
        return blend * scale[:, :, None] * scale[:, None]

    def sandwich(self, variances: np.ndarray) -> moments.Sandwich:
        """The data's K, and the J that gives these ``variances`` along the `axes`."""
        undo, K = np.linalg.inv(self.axes[0]), self.corrected.sandwich.K
        usable = np.isfinite(self.corrected.sandwich.A) & (not self.objective.is_binary)
        K = np.where(usable, K, self.expected.K)
        root = K @ undo
        return moments.Sandwich(K, root @ self.matrix(self.axes[0], variances) @ root.mT)

    @cached_property
    def _data(self) -> np.ndarray:
        """The corrected variance; the model's where the data's curvature is singular."""
        V = self.model if self.objective.is_binary else self.corrected.sandwich.V
        return np.where(np.isfinite(V).all(axis=(1, 2), keepdims=True), V, self.model)


def _unmoderated(variance: np.ndarray) -> Moderated:
    """A binary response has the variance that its mean dictates, so l would be noise alone."""
    never = np.full(variance.shape, np.inf)
    return Moderated(variance, never, np.ones(variance.shape), never)


def _shrunk(
    log_ratio: np.ndarray, noise: np.ndarray, unseen: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """V over the model's variance, and λ² s² / 2. ``unseen`` adds to s² in λ alone."""
    log_ratio = np.nan_to_num(log_ratio, nan=0.0, neginf=-30.0)
    evidence = 1 + np.maximum(log_ratio, _LOWEST) ** 2
    trust = evidence / (evidence + noise + unseen)
    return 1 + trust * np.expm1(log_ratio), trust**2 * noise / 2


def _noisier(inverse_df: np.ndarray, factor: np.ndarray, most: float) -> np.ndarray:
    """Raise 1 / df by a ``factor``, but not past ``most``, where t quantiles grow too fast."""
    return np.minimum(inverse_df * factor, np.maximum(inverse_df, most))


def _limiting_noise(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """n times the variance of l in large samples, by the delta method; for V, then for mu1.

    The result is (2, batch, variables).
    """

    def summarise(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
        gradient, hessian = tensors
        size, m, nodes = gradient.shape
        K = (hessian @ weights.mT).reshape(size, m, m)
        A, centred = linalg.inverse(K), hessian.reshape(size, m, m, nodes) - K[..., None]
        influence = A @ gradient
        V = (influence * weights) @ influence.mT
        variance, inverse = (np.einsum("bjj->bj", matrix)[..., None] for matrix in (V, A))
        of_V = (influence**2 - 2 * np.einsum("bja,bacn,bcj->bjn", A, centred, V)) / variance - 1
        of_A = -np.einsum("bja,bacn,bcj->bjn", A, centred, A) / inverse
        terms = np.concatenate([of_V, of_V - of_A], axis=1)
        # Both variances are taken at the estimate, which absorbs what its influence explains.
        cross = influence @ (terms * weights).mT
        explained = (cross * linalg.solve_positive(V, cross)).sum(axis=1)
        return [(terms**2 * weights).sum(axis=2) - explained]

    (noise,) = moments.expect(typical_rows(objective), theta, 2, summarise, fine=True)
    noise = noise.mean(axis=1).reshape(len(theta), 2, -1)
    return np.clip(np.nan_to_num(noise, nan=np.inf), 0, 100 * objective.n).swapaxes(0, 1)
