"""A free dispersion for counts, so that a score judges outliers against the right spread."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import chdtri

from srlib.engine import moments
from srlib.engine.objective import Objective, Totals
from srlib.models.counts import is_binomial, is_poisson
from srlib.models.dispersed import Dispersed, beta_binomial, negative_binomial
from srlib.models.model import Model, Values

SHAPE = ("dispersion", "power")
# In log-likelihood units. The first moves a dispersion by at most 0.05 standard errors; the second
# settles the power where the data say nothing of it.
_BARRIERS = {"dispersion": 0.002, "power": 0.25}
_NOMINAL = 0.06  # a dispersion within this many standard errors of 1 is the barrier's doing


def wider_family(objective: Objective) -> Dispersed | None:
    """The family within which these counts are fitted, if their spread can be wrong."""
    if is_poisson(objective.family) or objective.family is negative_binomial().family:
        return negative_binomial()
    binomial = is_binomial(objective.family) or objective.family is beta_binomial().family
    return beta_binomial() if binomial and objective.known["trials"].max() > 1 else None


@dataclass(frozen=True)
class Widened(Objective):
    """Counts in their wider family. A slight logarithmic barrier keeps its shape off the edges."""

    @np.errstate(all="ignore")
    def totals(self, theta: np.ndarray) -> Totals:
        """The total score and the barrier, with their derivatives."""
        sums, alpha = super().totals(theta), self.gamma - 1
        # The score is about this multiple of a log likelihood.
        unit = alpha * (2 * np.pi * (1 + self.fixed["typical"])) ** (-alpha / 2)
        for name in set(SHAPE) & set(self.others):
            j, strength = (
                len(self.names) - len(self.others) + self.others.index(name),
                _BARRIERS[name],
            )
            for edge in filter(np.isfinite, (self.chart.low[j], self.chart.high[j])):
                gap = theta[:, j] - edge
                sums.value[:] -= strength * unit * np.log(np.abs(gap))
                sums.gradient[:, j] -= strength * unit / gap
                sums.hessian[:, j, j] += strength * unit / gap**2
        return sums


def widened(objective: Objective) -> Objective:
    """The same counts with a free dispersion; any other objective as it is."""
    if not (wider := wider_family(objective)) or np.ptp(objective.x) == 0:
        return objective
    fixed = objective.fixed | {"typical": wider.typical(objective.x, **objective.known)}
    if "power" in wider.family.params and not objective.main:  # one mean cannot show a power
        fixed["power"] = 2.0
    return _as(Widened, replace(objective, family=wider.family, fixed=fixed))


@np.errstate(all="ignore")
def with_shape(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """Append to the nominal model's parameters a robust guess of the shape, if that is free."""
    if theta.shape[1] == len(objective.names):
        return theta
    theta = np.pad(theta, ((0, 0), (0, len(objective.names) - theta.shape[1])), constant_values=1.5)
    wider, at = wider_family(objective), _values(objective, theta)
    assert wider
    pearson = (objective.x - wider.mean(**at)) ** 2 / wider.nominal_variance(**at)
    guess = np.nan_to_num(np.median(pearson, axis=1) / chdtri(1, 0.5))
    theta[:, -1 - ("power" in objective.others)] = np.clip(guess, 1.2, 1e8)
    return theta


def held(
    objective: Objective, theta: np.ndarray, names: tuple[str, ...]
) -> tuple[Objective, np.ndarray]:
    """Hold at their values in ``theta`` those of ``names`` that are free; they come last."""
    if not isinstance(objective, Widened):
        return objective, theta
    names = tuple(name for name in objective.others if name in names)
    kept = len(objective.names) - len(names)
    fixed = objective.fixed | dict(zip(names, theta[:, kept:].T.copy(), strict=True))
    return _as(Objective, replace(objective, fixed=fixed)), theta[:, :kept]


def settled(
    nominal: Model, objective: Objective, theta: np.ndarray
) -> tuple[Objective, np.ndarray]:
    """Hold the fitted shape, or go back to the ``nominal`` model if no sample needs another."""
    objective, theta = held(objective, theta, SHAPE)
    excess = objective.fixed["dispersion"] - 1
    needed = excess > _NOMINAL * np.sqrt(2 / objective.n)
    if not needed.any():
        return replace(objective, family=nominal, fixed={}), theta
    fixed = objective.fixed | {"dispersion": 1 + np.where(needed, excess, 1e-9)}
    return replace(objective, fixed=fixed), theta


@np.errstate(all="ignore")
def with_power_unsure(
    objective: Objective, theta: np.ndarray
) -> tuple[moments.Sandwich, np.ndarray]:
    """The model's sandwich with any free power held; and its variance, plus the power's share.

    The estimates follow the power at a rate K⁻¹K_power. The barrier draws it towards 1.5 when it is
    really 1 or 2, so its squared error is about 1 / (4 + its information).
    """
    full = moments.expected(objective, theta)
    if "power" not in objective.others:
        return full, full.V
    rest = moments.Sandwich(full.K[:, :-1, :-1], full.J[:, :-1, :-1])
    rate, information = rest.A @ full.K[:, :-1, -1:], np.nan_to_num(1 / full.V[:, -1:, -1:])
    return rest, rest.V + rate @ rate.mT / (4 + information)


def variance_with_shape_free(objective: Objective, theta: np.ndarray) -> np.ndarray | None:
    """The model's variance of ``theta``, counting that a held shape was really estimated too."""
    wider = wider_family(objective)
    if not wider or objective.family is not wider.family:
        return None
    fixed, (size, k) = dict(objective.fixed), theta.shape
    names = SHAPE[: 1 + bool("power" in fixed and objective.main)]
    shape = np.column_stack([fixed.pop(name) * np.ones(size) for name in names])
    shape[:, 0] = np.maximum(shape[:, 0], 1.001)
    V = with_power_unsure(replace(objective, fixed=fixed), np.c_[theta, shape])[1]
    # The dispersion lost degrees of freedom as a scale does, so far as it stands above 1.
    spare = np.maximum(objective.count - max(objective.p, 1), 1)
    lost = 1 + (1 - 1 / shape[:, 0]) * (objective.count / spare - 1)
    return V[:, :k, :k] * lost[:, None, None]


@np.errstate(all="ignore")
def mean_ratio(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The mean ratio of the fitted variance to its nominal one, over rows that count."""
    wider = wider_family(objective)
    if not wider or objective.family is not wider.family:
        return np.ones(len(theta))
    at = _values(objective, theta)
    counted = objective.weighted(np.ones((len(theta), objective.n)) * (at.get("trials", 1) > 0))
    ratios = np.where(counted > 0, wider.variance_ratio(**at), 0.0)
    return (ratios * counted).sum(axis=1) / counted.sum(axis=1)


def _values(objective: Objective, theta: np.ndarray) -> Values:
    """The family's own parameters, with the link undone."""
    values = objective.values(theta)
    at = {name: values[name] for name in objective.family.symbols}
    return at | {name: link.from_line(at[name]) for name, link in objective.model.links.items()}


def _as(kind: type[Objective], objective: Objective) -> Objective:
    return kind(*(getattr(objective, field.name) for field in fields(objective)))
