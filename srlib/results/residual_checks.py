"""What the quantile residuals show against the model, in sentences. No answer depends on these.

Each check speaks on about one clean sample in two hundred, and gives the figure that it measured.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtrc, log_ndtr, stdtr

from srlib.engine import residuals
from srlib.engine.deletion import REMOTE
from srlib.engine.record import Estimate

_LEVEL = 0.005
_ANDERSON_DARLING = 1.159  # its 0.5% point for an estimated mean and variance (Stephens 1986)
_RUNS, _RUN = 10, 500  # of a long table, so many runs of consecutive rows are checked
_FEWEST = 12  # residual degrees of freedom
_CAP = 3.0  # so that one wild row is not taken for a trend


@np.errstate(all="ignore")
def residual_notes(fitted: Estimate, *, serial: bool) -> list[str]:
    """Check the spread, the shape and any ``serial`` order of the residuals that are not remote."""
    objective, rows = fitted.objective, np.arange(fitted.objective.n)
    if objective.model.dim:
        return []
    if len(rows) > _RUNS * _RUN:
        rows = (np.linspace(0, len(rows) - _RUN, _RUNS).astype(int)[:, None] + rows[:_RUN]).ravel()
    leverage = objective.leverage(fitted.theta)[rows]
    z = residuals.randomised(objective.rows(rows), fitted.theta)
    kept = (leverage < 0.99) & ((np.abs(z) < REMOTE) | (not objective.loss.bounded))
    kept &= objective.weighted(np.ones((1, objective.n)))[0, rows] > 0.5
    rows, z, spare = rows[kept], z[kept], (1 - leverage[kept]).sum()
    if spare < _FEWEST or not z.std() > 0:
        return []
    notes = [_dispersion(fitted, z, spare)]
    if not objective.model.support.discrete:
        z = z / np.sqrt(1 - leverage[kept])
    z = (z - z.mean()) / z.std()
    notes += [_unequal_spread(fitted, rows, z), _shape(z)]
    notes += [_serial_correlation(z)] * serial
    return [note for note in notes if note]


def _dispersion(fitted: Estimate, z: np.ndarray, spare: float) -> str | None:
    objective, total = fitted.objective, float(np.square(z - z.mean()).sum())
    if len(objective.variables) > 1 or min(chdtr(spare, total), chdtrc(spare, total)) > _LEVEL / 2:
        return None
    return (
        f"The data are {'over' if total > spare else 'under'}-dispersed: the quantile residuals "
        f"have variance {total / spare:.2f}, where the model gives 1."
    )


def _unequal_spread(fitted: Estimate, rows: np.ndarray, z: np.ndarray) -> str | None:
    """Correlate the residuals' size with each covariate, and with its distance from its median."""
    objective = fitted.objective
    if not (objective.main and objective.p):
        return None
    design = objective.main.covariates.rows(rows)
    X, names = design.columns(), [repr(name) for name in design.names]
    X, levels = (X / np.abs(X).max(axis=0)).round(9), design.discrete
    if len(names) > 2 and not fitted.spreads:
        X, levels = np.c_[X, objective.rows(rows).predictor(fitted.theta)[0]], np.r_[levels, False]
        names.append("the fitted value")
    names += [f"the distance of {name} from its median" for name in names]
    size = np.minimum(np.abs(z), _CAP)
    size = (size - size.mean()) / size.std() / np.sqrt(len(z))

    def ranks(j: np.ndarray) -> np.ndarray:
        """Centred, of some columns and, from the number of columns on, of their distances."""
        values = X[:, j % X.shape[1]]
        values = np.where(j < X.shape[1], values, np.abs(values - np.median(values, axis=0)))
        return pd.DataFrame(values).rank().to_numpy() - (len(z) + 1) / 2

    # Where the levels have their own spreads, those have been fitted, and reported.
    if not (used := np.flatnonzero(np.r_[~levels | (not fitted.spreads), ~levels])).size:
        return None
    with np.errstate(invalid="ignore"):
        blocks = map(ranks, np.array_split(used, 1 + len(used) // 64))
        found = np.concatenate([size @ each / np.linalg.norm(each, axis=0) for each in blocks])
    if not len(correlations := pd.Series(found, used).dropna()):
        return None
    r, name = correlations[j := correlations.abs().idxmax()], names[j]
    tail = stdtr(len(z) - 2, -abs(r) * np.sqrt((len(z) - 2) / (1 - r**2)))
    if not 2 * tail * len(correlations) < _LEVEL:
        return None
    upper = ranks(np.array([j]))[:, 0] > 0
    ratio = np.sqrt(np.mean(z[upper] ** 2) / np.mean(z[~upper] ** 2))
    return (
        f"The residuals' spread is unequal: it {'grows' if r > 0 else 'shrinks'} with {name}, at "
        f"whose higher values it is {ratio:.2f} times that at the lower."
    )


def _shape(z: np.ndarray) -> str | None:
    n, ordered = len(z), np.sort(z)
    tails = log_ndtr(ordered) + log_ndtr(-ordered[::-1])
    statistic = -n - (2 * np.arange(n) + 1) @ tails / n
    if statistic * (1 + 0.75 / n + 2.25 / n**2) < _ANDERSON_DARLING:
        return None
    return (
        f"The residuals' shape is not normal: their skewness is {np.mean(z**3):z.1f}, and their "
        f"excess kurtosis {np.mean(z**4) - 3:z.1f}."
    )


def _serial_correlation(z: np.ndarray) -> str | None:
    z = np.clip(z, -_CAP, _CAP)
    r = z[1:] @ z[:-1] / (z @ z)
    if not chdtrc(1, len(z) * r**2) < _LEVEL:
        return None
    return (
        f"In row order the residuals have a serial correlation of {r:.2f}. The intervals take the "
        "rows to be independent; if they are a series, regress() allows for that with time=."
    )
