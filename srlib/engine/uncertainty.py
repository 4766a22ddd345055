"""Which information stands behind the standard errors, the intervals and the posterior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from srlib.engine import leverage, moments
from srlib.engine.moderation import Moderation
from srlib.engine.objective import Objective

INFORMATION = ("auto", "moderated", "expected", "empirical", "corrected")
MODELLED = ("expected", "moderated")

_VALUES = 2**20  # in each temporary array


class Uncertainty(NamedTuple):
    """What intervals need to know of a batch of estimates.

    ``K`` and ``J`` are the model's if the information is one of `MODELLED`, and else the data's.
    The rest, each (batch, k), concern the user's parameters: the centres of Wald's intervals, the
    standard errors, their degrees of freedom, and the `Moderated` correction of a signed root.
    """

    K: np.ndarray
    J: np.ndarray
    centre: np.ndarray
    errors: np.ndarray
    df: np.ndarray
    ratio: np.ndarray
    ratio_df: np.ndarray


def t_over_normal(df: np.ndarray | float, tail: float) -> np.ndarray:
    """How many times further out a t quantile lies than the normal one."""
    return stdtrit(df, tail) / ndtri(tail)


def resolved(information: str, groups: np.ndarray | None) -> str:
    """What ``"auto"`` stands for."""
    if information != "auto":
        return information
    return "moderated" if groups is None else "corrected"


@np.errstate(all="ignore")
def measure(
    objective: Objective, theta: np.ndarray, information: str, groups: np.ndarray | None = None
) -> Uncertainty:
    """Measure each estimate in ``theta``; ``groups`` numbers the rows' groups from 0."""
    size, k = theta.shape
    width = max(size if information == "expected" else _VALUES // (objective.n * k), 1)
    batches = (slice(left, left + width) for left in range(0, size, width))
    parts = [_measure(objective.take(b), theta[b], information, groups) for b in batches]
    return Uncertainty(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _measure(
    objective: Objective, theta: np.ndarray, information: str, groups: np.ndarray | None
) -> Uncertainty:
    if information == "moderated":
        return moderated(Moderation(objective, theta))
    if information == "corrected":
        corrected = leverage.corrected(objective, theta, groups)
        return from_sandwich(objective, theta, corrected.sandwich, corrected.df)
    if information == "empirical":
        return from_sandwich(objective, theta, leverage.clustered(objective, theta, groups))
    return from_sandwich(objective, theta, moments.expected(objective, theta))


def from_sandwich(
    objective: Objective,
    theta: np.ndarray,
    sandwich: moments.Sandwich,
    df: np.ndarray | None = None,
) -> Uncertainty:
    """The `Uncertainty` that one sandwich gives, with no moderation."""
    basis, df = objective.basis, np.full(theta.shape, np.inf) if df is None else df
    errors = np.sqrt(np.einsum("bjl,jl->bj", basis @ sandwich.V, basis))
    return Uncertainty(
        sandwich.K, sandwich.J, objective.to_named(theta), errors, df, np.ones_like(df), df
    )


def moderated(moderation: Moderation) -> Uncertainty:
    """The `Uncertainty` under the moderated information."""
    model, (variance, *rest) = moderation.expected, moderation.named
    centre = moderation.objective.to_named(moderation.restored)
    return Uncertainty(model.K, model.J, centre, np.sqrt(variance), *rest)
