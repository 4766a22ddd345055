"""A wider spread for the levels of a factor that plainly have one.

Against one common scale, the ordinary rows of a wide level look like outliers, and its estimate
settles on whichever few lie close together. So a row is first judged by its own level alone.
Continuous covariates get no such allowance: there, a group of bad leverage points would pass for a
wide region.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln, chdtrc, fdtrc, ndtri

from srlib.engine.design import Design
from srlib.engine.objective import Objective
from srlib.engine.smoothstep import taper
from srlib.models.dispersed import with_spread

_REMOTE = (2.5, 3.5)  # studentised residuals, over which a row may leave its level's spread
_UNLIKELY = (0.02, 0.1)  # chances that a normal level has such rows; below the first they leave
_EVIDENCE = (1.75, 2.75)  # normal scores of a level's F statistic
_MATTERS = (1.15, 1.45)  # ratios of spreads, over which the allowance comes in
_NARROWEST = 1 / 3  # of the common scale; tied rows would make every other level infinitely wide
_PLAIN = 0.01  # the p-value below which a summary calls the spread unequal
_WIDEST = (3e4, 1e5)  # common scales; past them a level would cost the others their digits
_CORE, _CORE_SQUARE = (1.5, 2.5), 0.767  # a taper, and the mean square that it leaves of a normal
_PRECEDENT = 3.0  # what each other level that is wide, or holds outliers, adds to the odds of that
_PER_LOG_ODDS = 0.4  # the normal score that those odds are worth


class Spreads(NamedTuple):
    """The ``coefficients`` (batch, p) of the logarithm of the rows' relative spread."""

    coefficients: np.ndarray

    @classmethod
    def of(cls, design: Design, spread: np.ndarray) -> Spreads:
        """Fit the rows' ``spread`` (batch, n) by the columns that code levels."""
        directions = design.discrete_directions()
        return cls(design.sum(np.log(spread)) @ directions @ directions.T / spread.shape[1])

    def at(self, design: Design) -> np.ndarray:
        """The relative spread (batch, rows) of the rows of a ``design``."""
        return np.exp(np.round(self.coefficients @ design.matrix.T, 12))


@np.errstate(all="ignore")
def level_spreads(objective: Objective, start: np.ndarray) -> Spreads | None:
    """The spreads in a location-scale regression, if any level needs its own."""
    design = objective.design
    common = objective.located and objective.alike and not objective.model.support.period
    if not (design and common and objective.others and design.factors and design.spread is None):
        return None
    room, residual = np.maximum(1 - design.leverage, 0), objective.residuals(start)
    free = room > 1e-6
    size = np.abs(residual[:, free]) / np.sqrt(room[free])
    scale = _core_scales(size, np.indices(size.shape)[0])[:, None]
    spread = np.ones(residual.shape)
    for factor in design.factors:
        spread = np.fmax(spread, _by_level(residual / scale, room, pd.factorize(factor.codes)[0]))
    return Spreads.of(design, spread) if (spread > 1).any() else None


def with_level_spreads(objective: Objective, start: np.ndarray) -> tuple[Objective, Spreads | None]:
    """Give each row its level's spread, if any level needs one."""
    if not (spreads := level_spreads(objective, start)):
        return objective, None
    assert objective.design
    fixed = objective.fixed | {"relative_spread": spreads.at(objective.design)}
    return replace(objective, family=with_spread(objective.family), fixed=fixed), spreads


def are_plain(objective: Objective, theta: np.ndarray) -> bool:
    """Whether chance would seldom make one sample's levels so unequal.

    The distances from the levels' medians are compared by rank, so that heavy tails do not count.
    """
    assert objective.design
    rows = pd.Series(objective.residuals(theta)[0])
    for _, codes in objective.design.factors:
        size = (rows - rows.groupby(codes).transform("median")).abs().rank()
        levels = size.groupby(codes)
        between = (levels.size() * (levels.mean() - size.mean()) ** 2).sum() / size.var()
        if chdtrc(levels.ngroups - 1, between) * len(objective.design.factors) < _PLAIN:
            return True
    return False


def _core_scales(size: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """In each of the ``cells``, the scale of the narrow majority of residuals of these sizes."""
    size, cells = size.ravel(), cells.ravel()
    scale = 1.4826 * pd.Series(size).groupby(cells).median().to_numpy()
    for _ in range(3):
        near = taper(size / scale[cells], *_CORE)
        squares = np.bincount(cells, np.where(near > 0, size, 0) ** 2 * near)
        scale = np.sqrt(squares / np.bincount(cells, near) / _CORE_SQUARE)
    return scale


def _by_level(z: np.ndarray, room: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's spread (batch, n) under one factor.

    ``z`` are residuals in units of the common scale, and ``room`` one less their leverages. A
    doubtful level is judged a second time, by whether the others proved wide or held outliers.
    """
    cells = codes + (codes.max() + 1) * np.arange(len(z))[:, None]  # a level of a sample

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells.ravel(), values.ravel()).reshape(len(z), -1)

    # Outliers near a large level would inflate its variance, so that may exceed the core's only by
    # what a normal sample of its size does once in some hundreds.
    sizes, core = np.bincount(codes), _core_scales(np.abs(z), cells).reshape(len(z), -1)
    most = np.square(np.fmax(core, _NARROWEST) * np.exp(2.5 / np.sqrt(sizes) * (1 + 12 / sizes)))
    log_odds = np.zeros(core.shape)
    for _ in range(2):
        kept = _within_level(np.abs(z).ravel(), cells.ravel(), log_odds.ravel()).reshape(z.shape)
        count, near = totals(kept), np.where(kept > 0, z, 0)
        squares = totals(kept * near**2) - np.nan_to_num(totals(kept * near) ** 2 / count)
        df = np.maximum(totals(kept * room) - (1 - count / sizes), 0)
        prior = _PER_LOG_ODDS * np.maximum(log_odds, 0)
        ratio, share = _compared(np.minimum(squares, most * df), df, prior)
        outlying = np.minimum(sizes - count, 1)
        wide, outlying = (_of_others(each) for each in (share * (1 - outlying), outlying))
        log_odds = np.log((1 + _PRECEDENT * wide) / (1 + _PRECEDENT * outlying))
    return np.where(share > 0, 1 + share * (ratio - 1), 1.0)[:, codes]


def _of_others(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=-1, keepdims=True) - values


def _compared(squares: np.ndarray, df: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each level's spread over that of the others that are not wide, and the share allowed.

    ``prior`` adds to the evidence, as a normal score.
    """
    others, others_df = np.ones(df.shape), _of_others(df)
    for _ in range(3):
        ratio = np.sqrt(squares / df / np.maximum(others, _NARROWEST**2))
        pvalues = np.where(df > 1e-6, np.nan_to_num(fdtrc(df, others_df, ratio**2), nan=1.0), 1.0)
        share = (1 - taper(prior - ndtri(pvalues), *_EVIDENCE)) * (1 - taper(ratio, *_MATTERS))
        share = np.nan_to_num(share)
        pooled, others_df = _of_others((1 - share) * np.stack([squares, df]))
        others = pooled / others_df
    return ratio, share


def _within_level(size: np.ndarray, cells: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """From 1 to 0, as a residual's ``size`` becomes too large for any normal spread of its level.

    Each is studentised by the smaller ones of its level, and takes those beyond it along (Rosner
    1983). A few rows say so little of their spread that they rule out only the grossest outlier.
    ``log_odds`` are each level's, for being wide against holding outliers.
    """
    near, kept = size < _REMOTE[0], np.ones(len(size))
    far = np.flatnonzero(~near)
    far = far[np.argsort(size[far])]
    cell, squares = cells[far], pd.Series(size[far] ** 2)
    smaller = np.bincount(cells, near)[cell] + squares.groupby(cell).cumcount().to_numpy()
    total = squares.groupby(cell).shift(fill_value=0.0).groupby(cell).cumsum().to_numpy()
    total = total + np.bincount(cells, np.where(near, size, 0) ** 2)[cell]
    df = np.maximum(smaller - 1, 1)  # a single row borrows the common scale
    t = size[far] / np.sqrt(np.maximum(total / df, 1) * (1 + 1 / smaller))
    larger = np.bincount(cells)[cell] - smaller
    odds = log_odds[cell] * np.where(log_odds[cell] < 0, larger, 1)  # each outlier is the likelier
    chance = _log_chance(t, df, smaller, larger) + odds
    plausible = 1 - taper(chance, *np.log(_UNLIKELY))
    passes = np.where(smaller >= larger, np.maximum(plausible, taper(t, *_REMOTE)), 1.0)
    kept[far] = pd.Series(passes).groupby(cell).cummin() * taper(size[far], *_WIDEST)
    return kept


def _log_chance(
    t: np.ndarray, df: np.ndarray, smaller: np.ndarray, larger: np.ndarray
) -> np.ndarray:
    """The log chance, about, that any ``larger`` rows all lie ``t`` spreads out from the others.

    For one row it is Bonferroni's bound on Student's tail, taken from its Mills ratio.
    """
    square = larger * t**2
    tail = np.log(2 / np.sqrt(df * square)) - betaln(df / 2, 0.5)
    tail -= (df - 1) / 2 * np.log1p(square / df)
    return tail - np.log(smaller + larger + 1) - betaln(smaller + 1, larger + 1)
