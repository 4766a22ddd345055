"""Which information stands behind the standard errors, the intervals and the posterior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from srlib.engine import leverage, moments
from srlib.engine.assembled import Assembled
from srlib.engine.joint import variance
from srlib.engine.joint.graphical import Graphical
from srlib.engine.joint.paired import Paired
from srlib.engine.moderation import Moderation
from srlib.engine.objective import Objective
from srlib.engine.serial import serial
from srlib.errors import InferenceError

INFORMATION = ("auto", "moderated", "expected", "empirical", "corrected")
MODELLED = ("expected", "moderated")

_VALUES = 2**20  # in each temporary array


class Uncertainty(NamedTuple):
    """What intervals need to know of a batch of estimates.

    ``K`` and ``J`` are the model's if the information is one of `MODELLED`, and else the data's.
    The rest, each (batch, k), concern the user's parameters: the centres of Wald's intervals, the
    standard errors, their degrees of freedom, and the `Moderated` correction of a signed root.
    A standard error may be known to rise by the share ``growth`` for each standard error that its
    parameter does. Wald's limits are then set on the scale where it is constant.
    """

    K: np.ndarray
    J: np.ndarray
    centre: np.ndarray
    errors: np.ndarray
    df: np.ndarray
    ratio: np.ndarray
    ratio_df: np.ndarray
    growth: np.ndarray


def t_over_normal(df: np.ndarray | float, tail: float) -> np.ndarray:
    """How many times further out a t quantile lies than the normal one."""
    return stdtrit(df, tail) / ndtri(tail)


def resolved(objective: Objective, information: str, groups: np.ndarray | None) -> str:
    """What ``"auto"`` stands for; and the refusal of a kind that this model cannot give."""
    if not isinstance(objective, Assembled):
        default = "moderated" if groups is None else "corrected"
        return default if information == "auto" else information
    kinds = {"auto": "corrected", "corrected": "corrected", "empirical": "empirical"}
    if isinstance(objective, Paired):
        kinds = kinds if objective.replicated else {"auto": "simulated"}
        kinds |= {"expected": "simulated", "simulated": "simulated"}
    elif not isinstance(objective, Graphical):
        kinds["expected"] = "expected"
    if information not in kinds:
        raise InferenceError(
            f"srlib has no {information} information for {objective.family.name}. Leave "
            "information= out."
        )
    return kinds[information]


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
    if information == "serial" and groups is not None:
        return from_sandwich(objective, theta, *serial(objective, theta, groups))
    if isinstance(objective, Paired) and information == "simulated":
        return from_sandwich(objective, theta, *variance.simulated(objective, theta))
    if isinstance(objective, Assembled) and information == "corrected":
        return from_sandwich(objective, theta, *variance.corrected(objective, theta, groups))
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
    bias: np.ndarray | float = 0.0,
    growth: np.ndarray | float = 0.0,
) -> Uncertainty:
    """The `Uncertainty` that one sandwich gives, with no moderation."""
    df, centre = (
        np.full(theta.shape, np.inf) if df is None else df,
        objective.to_named(theta - bias),
    )
    errors = np.sqrt(np.einsum("bjj->bj", objective.named_variance(sandwich.V)))
    ones = np.ones_like(df)
    return Uncertainty(sandwich.K, sandwich.J, centre, errors, df, ones, df, growth * ones)


def moderated(moderation: Moderation) -> Uncertainty:
    """The `Uncertainty` under the moderated information."""
    model, (variances, df, ratio, ratio_df) = moderation.expected, moderation.named
    centre, errors = moderation.objective.to_named(moderation.restored), np.sqrt(variances)
    return Uncertainty(model.K, model.J, centre, errors, df, ratio, ratio_df, 0 * centre)
