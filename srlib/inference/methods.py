"""Every method for one parameter, behind one function that tests, intervals and coverage share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.engine.uncertainty import MODELLED
from srlib.errors import InferenceError, check_choice
from srlib.inference import auto, bootstrap, pivots
from srlib.inference.profile import Null, pick
from srlib.inference.rstar import rstar
from srlib.scores.bregman import LogScore, Tsallis

PIVOTS: dict[str, Callable[[Null], np.ndarray]] = {
    "wald": pivots.wald,
    "score": pivots.score,
    "adjusted": pivots.adjusted,
    "modified": pivots.modified,
    "skew": pivots.skew,
    "rstar": rstar,
}
METHODS = ("auto", *PIVOTS, "bootstrap")
NEED_MODEL = ("modified", "skew", "rstar", "bootstrap")
FALLBACKS = ("adjusted", "wald")
"""Where the method that "auto" chose has no answer, the first of these that has one serves."""
_CHECKPOINTS = (3.0, 6.0)  # standard errors from the estimate


def check_method(method: str, objective: Objective, information: str) -> None:
    """Refuse a method that this score or this kind of information does not allow."""
    check_choice("method", method, METHODS)
    if method in NEED_MODEL and isinstance(objective, Assembled):
        raise InferenceError(
            f"srlib has no method={method!r} for many variables or dependent rows. Use the default "
            'method, or "adjusted", or posterior().'
        )
    if method in ("modified", "skew", "rstar"):
        objective.require_expansions(f"method={method!r}")
    if method == "rstar" and objective.score not in (LogScore(), Tsallis(1)):
        raise InferenceError('r* belongs to the likelihood. Use LogScore(), or method="skew".')
    if method in NEED_MODEL and information not in (*MODELLED, "auto"):
        raise InferenceError(
            f"method={method!r} assumes that the model is right, and the {information} information "
            'does not. Use method="auto", or, if the rows are independent, fit with '
            'information="expected" or the default.'
        )


def check_for_fit(method: str, fitted: Estimate, what: str) -> None:
    """Refuse, besides, a method that needs the estimate to be off the edge, if it is on one."""
    check_method(method, fitted.objective, fitted.information)
    if method in ("wald", "modified", "skew", "rstar"):
        fitted.require_interior(f"Wald {what}" if method == "wald" else "expansions")


def why_undefined(method: str, where: str) -> InferenceError:
    """The error for a statistic that came out as NaN."""
    cause = "under the null the score has no regular minimum, or infinite variance"
    if method in ("modified", "skew"):
        cause = f"its variance mu1 + v is not positive, or {cause}"
    cure = 'Use method="bootstrap" or "auto".'
    if method in ("bootstrap", "auto", "adjusted"):
        cause += " or in many samples simulated from it" * (method == "bootstrap")
        cure = 'There may be too few rows: use another gamma, posterior(), or method="wald".'
    return InferenceError(f"The {method!r} statistic is undefined {where}: {cause}. {cure}")


@np.errstate(all="ignore")
def statistics(
    null: Null, method: str, rng: np.random.Generator, alpha: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each null's statistic on the normal scale, and the name of the method that gave it.

    ``alpha`` says that only the decision at that level matters, which can shorten a bootstrap.
    """
    names = np.full(len(null), method, dtype=object)
    if method in PIVOTS:
        return PIVOTS[method](null), names
    if method == "bootstrap":
        return pivots.moderate(null, -ndtri(bootstrap.upper_tails(null, rng, alpha))), names
    result, names = _automatic(null, rng, alpha)
    # A bounded score levels off, so a far null can look plausible again. An interval ends at its
    # first crossing, and the test must agree with it.
    chart, distance = null.fits.objective.chart, null.travel / pick(null.fits.strides, null.which)
    for checkpoint in _CHECKPOINTS:
        far = np.flatnonzero((np.abs(distance[:, 0]) > checkpoint + 1) & ~(np.abs(result) > 3))
        if far.size:
            part = null.take(far)
            point = part.each(part.fits.objective.to_named(part.fits.point))
            value = chart.from_line(point + part.travel * checkpoint / np.abs(distance[far]))
            nearer, used = _automatic(
                Null(part.fits, part.which, pick(value, part.which)), rng, alpha
            )
            outward = np.sign(part.gap[:, 0])
            worse = np.isfinite(nearer) & ~(outward * nearer <= outward * result[far])
            result[far[worse]], names[far[worse]] = nearer[worse], used[worse]
    return result, names


def _automatic(
    null: Null, rng: np.random.Generator, alpha: float | None
) -> tuple[np.ndarray, np.ndarray]:
    result, names = np.full(len(null), np.nan), auto.first_choice(null)
    if (names != "wald").all():
        _ = null.constrained  # found once, for every method below
    if (tried := np.flatnonzero(names == "skew")).size:
        terms = pivots.root_terms(part := null.take(tried))
        result[tried] = pivots.skew(part, terms)
        names[tried[~auto.skew_suffices(part, terms)]] = auto.last_resort(null.fits)
    for method in ("wald", "adjusted", "bootstrap"):
        if (chosen := np.flatnonzero(names == method)).size:
            result[chosen] = statistics(null.take(chosen), method, rng, alpha)[0]
    for method in FALLBACKS:
        if (left := np.flatnonzero((names != method) & np.isnan(result))).size:
            result[left], names[left] = PIVOTS[method](null.take(left)), method
    return result, names
