"""A wider spread for the levels of a factor that plainly have one.

Against one common scale, the ordinary rows of a wide level look like outliers, and its estimate
settles on whichever few lie close together. Continuous covariates get no such allowance: there, a
group of bad leverage points would pass for a wide region.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from srlib.engine.covariates import standardiser
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned
from srlib.engine.smoothstep import taper
from srlib.models.dispersed import with_spread
from srlib.models.gaussian import standard_rule
from srlib.models.quadrature import ANY_SHAPE

_IGNORED = (6.0, 10.0)  # residuals, in common scales, that are outliers and not spread
_MATTERS = (1.15, 1.45)  # ratios of spreads, over which the allowance comes in
_FAN_EVIDENCE = (0.6, 1.6)  # normal scores
_NULL_SD = 0.59  # of log(1 + z²) for a standard normal z
_SCALES = np.geomspace(0.05, 20, 61)


@dataclass(frozen=True)
class Spreads:
    """For each sample, the regression of log(1 + z²) on the discrete columns; z is a residual.

    ``directions`` (p, d) span those columns in the engine's basis. ``excess`` (batch, d) gives a
    row's departure from the overall ``mean``, whose standard error is ``noise`` times its distance
    from the ``centre`` of the rows. ``base`` is the scale of the narrower rows.
    """

    directions: np.ndarray
    centre: np.ndarray
    excess: np.ndarray
    mean: np.ndarray
    noise: np.ndarray
    base: np.ndarray

    @np.errstate(all="ignore")
    def at(self, Z: np.ndarray) -> np.ndarray:
        """The relative spread (batch, rows) of rows ``Z`` of a design, in the engine's basis."""
        excess, evidence = self._departures(Z)
        ratio = _scale(self.mean + excess) / self.base
        share = (1 - taper(evidence, -0.6, 0.6)) * (1 - taper(ratio, *_MATTERS))
        return 1 + share * (ratio - 1)

    def are_plain(self, Z: np.ndarray) -> bool:
        """Whether chance would seldom give so wide a level among these rows."""
        return bool(self._departures(Z)[1].max() > 0.9)

    @np.errstate(all="ignore")
    def _departures(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's excess; and its normal score, less what is usual for the widest level."""
        levels = Z @ self.directions - self.centre
        excess, usual = self.excess @ levels.T, np.sqrt(2 * np.log(4 * len(self.centre)))
        return excess, np.nan_to_num(excess / (self.noise * np.linalg.norm(levels, axis=1))) - usual


def _scale(size: np.ndarray) -> np.ndarray:
    """The standard deviation of a normal z whose log(1 + z²) has the mean ``size``."""
    nodes, weights = standard_rule(ANY_SHAPE)
    return np.interp(size, np.log1p(np.outer(_SCALES, nodes) ** 2) @ weights, _SCALES)


def _regressed(
    size: np.ndarray, counts: np.ndarray, directions: np.ndarray, levels: np.ndarray
) -> Spreads:
    """Regress ``size`` (batch, n) on ``levels``. A row that does not count takes the mean's."""
    n, centre = len(levels), levels.mean(axis=0)
    mean = (counts * size).sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    size = counts * (size - mean)
    excess = size @ (levels - centre) / n
    fitted = excess @ (levels - centre).T
    noise = np.maximum((size - fitted).std(axis=1, keepdims=True), _NULL_SD) / np.sqrt(n)
    below = np.minimum(fitted, 0)  # the narrower a row's level, the more it counts in the base
    base = _scale(mean + np.nan_to_num((below**2).sum(axis=1) / below.sum(axis=1))[:, None])
    return Spreads(directions, centre, excess, mean, noise, base)


@np.errstate(all="ignore")
def fanning(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The evidence (batch,), from 0 to 1, that residuals fan out along a covariate.

    They must do so on both sides of the fit, which a group of bad leverage points does not.
    """
    objective = thinned(objective, 5000)
    assert objective.main
    design = objective.main.covariates
    X = np.clip(standardiser(design)(design), -1, 1)
    if not X.size:
        return np.zeros(len(theta))
    X = np.c_[X, np.abs(X)]  # the spread may grow towards one end, or towards both
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    residual = objective.residuals(theta)
    size = np.log(
        np.clip(np.abs(residual) / np.median(np.abs(residual), axis=1)[:, None], 0.2, 2.5)
    )
    size = size / size.std(axis=1, keepdims=True) / np.sqrt(objective.n)
    trend, lopsided = size @ X, (np.maximum(size, 0) * np.sign(residual)) @ X
    evidence = (np.abs(trend) - np.abs(lopsided) / 2).max(axis=1)
    evidence = np.nan_to_num(evidence) - np.sqrt(2 * np.log(X.shape[1] / 2)) / 2
    return 1 - taper(evidence, *_FAN_EVIDENCE)


@np.errstate(all="ignore")
def with_level_spreads(objective: Objective, start: np.ndarray) -> tuple[Objective, Spreads | None]:
    """Give each row of a location-scale regression its level's spread, if any level needs one."""
    design = objective.design
    common = objective.located and objective.alike and not objective.model.support.period
    if not (design and common and objective.others and design.spread is None):
        return objective, None
    if objective.p < 2 or design.discrete.sum() < 2:
        return objective, None
    directions = design.discrete_directions()
    levels = design.matrix @ directions
    room = np.sqrt(np.maximum(1 - design.leverage, 1e-8))
    residual = objective.residuals(start) / room
    z = np.abs(residual) / (1.4826 * np.median(np.abs(residual[:, room > 1e-3]), axis=1))[:, None]
    spread = np.ones_like(z)
    for _ in range(2):  # a wide level's own residuals may pass for outliers at first
        counts = taper(z / spread, *_IGNORED) * (room > 1e-3)
        spreads = _regressed(np.log1p(z**2), counts, directions, levels)
        spread = np.nan_to_num(spreads.at(design.matrix), nan=1.0)
    if not (spread > 1).any():
        return objective, None
    fixed = objective.fixed | {"relative_spread": spread}
    return replace(objective, family=with_spread(objective.family), fixed=fixed), spreads
