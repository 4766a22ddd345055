"""Why a score has no regular minimum, in terms of the user's rows and columns."""

from __future__ import annotations

import numpy as np
import pandas as pd

from srlib.engine import high_breakdown, moments, starts
from srlib.engine.joint import troubles
from srlib.engine.joint.paired import Paired
from srlib.engine.joint.vectors import Vectors
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import MODELLED
from srlib.errors import InferenceError, listing, rows_named
from srlib.scores.base import unscaled
from srlib.scores.hyvarinen import Hyvarinen

_LIMITS = {"NegativeBinomial": ("size", "Poisson()"), "BetaBinomial": ("rho", "Binomial(trials)")}


@np.errstate(all="ignore")
def why_no_minimum(result: Estimate, labels: pd.Index | None = None) -> str:
    """The first cause that fits, with its cure."""
    labels = pd.RangeIndex(result.objective.n) if labels is None else labels
    if isinstance(result.objective, Vectors):
        return troubles.why_no_minimum(result.objective, result.start, result.solution.theta)
    if isinstance(result.objective, Paired):
        return _exact_fit(result, labels) or _no_correlation(result)
    fitted_too_well = _separation if result.objective.model.support.discrete else _exact_fit
    return fitted_too_well(result, labels) or _overflow(result, labels) or _drift(result, labels)


def _no_correlation(result: Estimate) -> str:
    model = result.objective.family
    if "range" in model.params and result.solution.theta[0, -1] < 1e-3 and _share_a_site(result):
        return (
            "Some rows are at one site and have the same residual, so their correlation runs to 1. "
            "Drop the repeated rows."
        )
    if isinstance(unscaled(result.objective.score)[1], Hyvarinen):
        return (
            "The Hyvarinen score keeps falling as 'rho' runs to an end of its range, as it often "
            "does in a short series with a strong correlation. Use the default score."
        )
    if "range" in model.params:
        return (
            "No regular minimum was found: near sites are no more alike than the other pairs that "
            "are scored, so the data do not determine both 'range' and 'nugget'. If the sites are "
            "independent, use Normal(). If the range is long, score more pairs with "
            "Pairwise(within=), or hold a parameter, as in fixed={'nugget': 0.5}."
        )
    return (
        "No regular minimum was found: 'rho' runs to an end of its range, as it does when paired "
        "rows have equal residuals. Check that no row is repeated, and that the response varies "
        "between them."
    )


def _share_a_site(result: Estimate) -> bool:
    assert isinstance(result.objective, Paired)
    sites = result.objective.arrangement.places
    return len(np.unique(sites, axis=0)) < len(sites)


def why_inadmissible(objective: Objective) -> str:
    """Why a minimum is outside the model."""
    assert isinstance(objective, Vectors)
    return (
        f"The score is least where {listing(objective.family.matrices(diagonal='positive'))} is "
        "not positive definite, so it describes no distribution. The model fits these rows badly, "
        "or they are too few. Free some of any fixed entries, or transform the columns."
    )


def _exact_fit(result: Estimate, labels: pd.Index) -> str | None:
    objective, x = result.objective, result.objective.x[0]
    _, which, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    exact, how = which.ravel() == counts.argmax(), "are tied"
    if x.ndim == 1:
        how += f" at {x[exact][0]:.6g}"
    if (
        objective.design
        and objective.p
        and (plane := _on_a_plane(objective)).sum() > max(exact.sum(), objective.p)
    ):
        exact, how = plane, "lie exactly on one line or plane"
    scales = [name for name in objective.others if objective.model.params[name].edges == 1]
    if not scales or exact.sum() < max(
        2, 0.3 * objective.n if objective.loss.bounded else objective.n
    ):
        return None
    hold = f"hold {scales[0]!r} with fixed="
    if exact.all():
        return (
            f"All {objective.n:,} rows {how}, so there is no spread from which to estimate "
            f"{listing(scales)}. Check that the right columns were used, or {hold}."
        )
    return (
        f"{exact.sum():,} of the {objective.n:,} rows {how}: all but {rows_named(labels[~exact])}. "
        f"A robust score fits them exactly and ignores the rest, so it cannot estimate "
        f"{listing(scales)}. Use score=LogScore(), or {hold}."
    )


def _on_a_plane(objective: Objective) -> np.ndarray:
    assert objective.design
    if not objective.located and objective.model.support.low != 0:
        return np.zeros(objective.n, dtype=bool)

    def response(part: Objective) -> np.ndarray:
        return starts.less_offset(part, np.log(part.x) if part.model.predictor else part.x)

    subsample = thinned(objective, 600)
    assert subsample.design
    coefficients = high_breakdown.plane(subsample.design, response(subsample)).coefficients
    y = response(objective)[0]
    return np.abs(y - objective.design.matrix @ coefficients[0]) <= 1e-9 * np.median(np.abs(y))


def _separation(result: Estimate, labels: pd.Index) -> str | None:
    """Counts at an end of their range that the model can make certain."""
    objective, end = result.objective, result.solution.theta
    if not objective.model.normalised:
        return None
    x, height = objective.x, objective.model.logpdf(objective.x, objective.values(end))
    certain, ignored = height[0] > -1e-6, height[0] < -14
    if not certain.any():
        return None
    ignored &= objective.loss.bounded
    constant = not objective.design or np.ptp(x[0, ~ignored]) == 0
    cure = "Add rows that vary." if constant else "Drop that term, merge levels or add rows."
    if ignored.any():
        cure = (
            f"That leaves out {rows_named(labels[ignored])}, which the robust score has set aside. "
            "Use score=LogScore(), which keeps every row."
        )
    if constant or not objective.design:
        return (
            f"The response is at an end of its range in {rows_named(labels[certain])}, so "
            f"{objective.names[0]!r} runs to the end of its own. {cure}"
        )
    X = objective.design.columns()
    travel = np.abs(objective.design.basis @ (end - result.start)[0, : objective.p]) * np.ptp(
        X, axis=0
    )
    names = listing(np.array(objective.design.names)[travel >= travel.max() / 5])
    return (
        f"There is separation: {names} predicts the response perfectly in "
        f"{rows_named(labels[certain])}, so the estimate runs to infinity. {cure}"
    )


def _overflow(result: Estimate, labels: pd.Index) -> str | None:
    parts = result.objective.row_derivatives(result.start, 2).values()
    wild = ~np.isfinite(np.broadcast_to(sum(parts), (1, result.objective.n))[0])
    if not 0 < wild.sum() < len(wild):
        return None
    objective = result.objective
    if objective.loss.may_vanish:
        return (
            f"At the start, {rows_named(labels[wild])} would be outside the model's support. Give "
            "a start= at which every row is possible, or use a robust score such as Tsallis()."
        )
    return (
        f"The score cannot be computed in {rows_named(labels[wild])}: the density is undefined "
        "there, or the values are so extreme that it overflows. If they are codes for missing "
        "values, replace them with NaN."
    )


def _drift(result: Estimate, labels: pd.Index) -> str:
    objective, chart = result.objective, result.objective.chart
    start, end = (chart.to_line(theta[0]) for theta in (result.start, result.solution.theta))
    before, after = (objective.values(theta) for theta in (result.start, result.solution.theta))
    for name in objective.driven[1:]:
        if (rows := np.abs(after[name] - before[name])[0] > 15).any():
            return (
                f"The score keeps falling as {name!r} runs to the end of its range in "
                f"{rows_named(labels[rows].unique())}. They are too few, or too alike, to give it "
                f"a value of their own. Drop terms from the formula for {name!r}, or merge levels."
            )
    if (np.diag(moments.expected(objective, result.start).K[0]) < 0).all():
        return (
            f"{objective.score} is greatest at the truth, so it is not a proper score. Scores are "
            "losses here: change its sign."
        )
    lost = chart.bounded & ~(np.abs(end - start) < 15)
    if objective.loss.cornered and not lost.any():
        return (
            "No regular minimum was found. The log density has a corner, on which the search can "
            "stall. Round it: for example, write sqrt(u**2 + c**2) for Abs(u)."
        )
    if not lost.any() and np.isfinite(start).all():
        return (
            f"No regular minimum was found: the score is flat or keeps falling in some direction "
            f"of {listing(objective.names)}. Check that the data and the score determine every "
            "parameter; hold one with fixed=, or give start=."
        )
    name, limit = _LIMITS.get(objective.model.name, ("", ""))
    if name in np.array(objective.names)[lost & ((end > start) == (name == "size"))]:
        return (
            f"The counts that the score gives weight to are not over-dispersed, so {name!r} runs "
            f"to the end of its range. Use {limit}, which is the model's limit there."
        )
    spread_is_lost = not (objective.model.support.discrete or lost[: objective.p].any())
    cure = "Hold that parameter with fixed=, or use a model without it."
    if np.isfinite(chart.half_turn).any() and (end < start)[lost].all():
        cure = "The data show no preferred direction. Hold the direction with fixed=."
    elif objective.loss.bounded and spread_is_lost:
        cure = (
            "A robust score does this when it can fit some rows exactly, as when there are few for "
            "each coefficient, or many are copies. Use a larger gamma, as in Brier(), or "
            "LogScore(), or hold that parameter with fixed=. Weights that are precisions belong in "
            "var_weights."
        )
    names = listing(np.array(objective.names)[lost]) or "a parameter"
    return (
        f"The score has no regular minimum: it keeps falling as {names} runs to the end of its "
        f"range. {cure}"
    )


def check_groups(groups: np.ndarray, information: str) -> None:
    """Refuse groups that could give no variance, or that the information would ignore."""
    if information in MODELLED:
        raise InferenceError(
            f"The {information} information takes the rows to be independent, so it would ignore "
            'groups. Use information="corrected", or leave groups out.'
        )
    if groups.max() == 0:
        raise InferenceError(
            "Every row is in one group, and a variance between groups needs several. Check the "
            "labels, or leave groups out."
        )


def check_curve(result: Estimate, labels: pd.Index | None) -> None:
    """Refuse a curve that has no value in some rows, lest they be taken for outliers."""
    objective = result.objective
    theta = result.theta if result.solution.found[0] else result.start
    if objective.curve and (undefined := ~np.isfinite(objective.predictor(theta)[0])).any():
        labels = pd.RangeIndex(objective.n) if labels is None else labels
        raise InferenceError(
            f"The formula is undefined, or outside the range of {objective.driven[0]!r}, in "
            f"{rows_named(labels[undefined].unique())}. Check it and the domains in params, give "
            "another start=, or drop those rows."
        )


def why_singular(result: Estimate) -> str:
    """Why an estimate has no variance, with the cure."""
    objective, information, groups = result.objective, result.information, result.groups
    if isinstance(objective, Paired) and information == "simulated":
        return _no_correlation(result)
    cure = (
        "Hold a parameter with fixed=, or use a score that depends on all of them. If it is "
        "singular at one point only, as where a skewness is zero, give a start= away from there."
    )
    if groups is not None and information != "serial":
        cure = (
            f"It needs more groups than parameters, and there are {groups.max() + 1:,} groups for "
            f"{len(objective.names)} parameters. Drop terms, or use smaller groups."
        )
    elif isinstance(objective, Vectors):
        cure = "There are too few distinct rows. Use fewer columns, or the default information."
    elif information not in MODELLED:
        cure = 'There may be too few rows that carry weight: use information="expected".'
    return (
        f"The {information} information is singular, so {listing(objective.names)} cannot all be "
        f"estimated. {cure}"
    )
