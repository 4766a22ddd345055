"""The rule behind ``method="auto"``: the cheapest method whose predicted error is small.

Errors are shifts of the 2.5% points on the normal scale; a shift of 0.07 moves a tail by 0.4%.
Wald and r_adj are judged by the terms that they leave out. r_S has removed those terms, so it is
judged by their size, which foretells the next ones. Where all three fail, the bootstrap serves
if it is quick enough. In a very large regression, so does whichever method is quick enough.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from srlib.engine import moments
from srlib.engine.assembled import Assembled
from srlib.engine.objective import MAX_VARIABLES, Objective
from srlib.engine.ordering import thinned
from srlib.engine.record import Estimate
from srlib.expansions.cumulants import MAX_PARAMETERS, Cumulants, RootTerms, dot
from srlib.inference.bootstrap import is_affordable
from srlib.inference.pivots import wald_share
from srlib.inference.profile import Null, pick

TOLERANCE = 0.07
EXCESS_VARIANCE = (-0.08, 0.22)
MAX_MEAN = 0.7
MAX_SKEWNESS = 0.3
MAX_DRIFT = 0.1  # this shift moves the two tails in opposite ways, and so spares the coverage

_Z2 = 1.96**2
_SCREEN_ROWS = 1000
EXPANSION_WORK, _PROFILE_WORK = 2e8, 2e10  # each is a second or two
_PRECISE = 0.02  # a scale with this relative error is too nearly normal to need a profile
_FEW = 8  # parameters
_STEP = 0.01  # standard errors, for finite differences


def first_choice(null: Null) -> np.ndarray:
    """From each estimate: "wald", "adjusted", "skew" (if it then passes) or "bootstrap"."""
    fits, objective = null.fits, null.fits.objective
    irregular = ~null.each(fits.regular)
    # A profile for each of many parameters would be slow, and a simulated variance comes with
    # corrections of its own.
    if isinstance(objective, Assembled):
        return np.where(irregular, "adjusted", "wald").astype(object)
    if not fits.modelled or len(objective.variables) > MAX_VARIABLES:
        # Without the model's cumulants, the ratio at least keeps an interval inside its domain.
        curved = objective.chart.bounded[null.which] & (pick(fits.strides, null.which) > _PRECISE)
        return np.where(curved[:, 0] | irregular, "adjusted", "wald").astype(object)
    if objective.without_expansions:
        return np.full(len(null), "adjusted", dtype=object)
    k, coefficient = len(objective.names), null.which[:, 0] < objective.q
    work = float(objective.n) * k**3  # of the third-order arrays, and of a profile for each name
    expands = k <= MAX_PARAMETERS and work < EXPANSION_WORK
    choice = np.full(len(null), "skew" if expands else last_resort(fits), dtype=object)
    if fits.counts and len(objective.variables) == 1:
        choice[:] = "adjusted"
    # Estimating k parameters inflates every pivot's variance by about this much. A t quantile
    # allows for that already, unless a shape is free.
    exact = fits.located & (not objective.shapes)
    room = TOLERANCE - (k + 3) / objective.n * ~exact[null.which[:, 0]]
    plain = (
        coefficient & (work > EXPANSION_WORK) & (exact[null.which[:, 0]] | (work > _PROFILE_WORK))
    )
    plain |= (
        (work > _PROFILE_WORK)
        & (pick(fits.strides, null.which)[:, 0] < _PRECISE)
        & bool(fits.moderation)
    )
    if (which := np.flatnonzero((room > 0) & ~plain)).size:
        wald, adjusted = _leading_errors(null.take(which))
        # Wald's leading terms can cancel by chance, while the next, from an edge, is still large.
        strides = pick(fits.strides * objective.chart.bounded, null.which)[which, 0]
        wald += 2 * strides**2
        choice[which[adjusted < room[which]]] = "adjusted"
        choice[which[wald < room[which]]] = "wald"
    if k > _FEW and (which := np.flatnonzero((choice == "skew") & ~coefficient)).size:
        # Many coefficients move a scale's root so far that r_S would be found, only to be refused.
        terms = Cumulants(objective.take(which), fits.take(which).theta, 3).root(
            null.rows[which, 0]
        )
        choice[which[terms.m**2 > (1.1 * MAX_MEAN) ** 2 * terms.mu1]] = last_resort(fits)
    choice[plain | (wald_share(null) == 1)] = "wald"
    choice[irregular] = last_resort(fits)
    return choice


def last_resort(fits: Estimate) -> str:
    """What serves where no expansion does."""
    return "bootstrap" if is_affordable(fits.objective) and not fits.counts else "adjusted"


def _leading_errors(null: Null) -> tuple[np.ndarray, np.ndarray]:
    """The errors of order n^(-1/2) in Wald and in r_adj, from at most a few thousand rows."""
    objective, theta = thinned(null.fits.objective, _SCREEN_ROWS), null.fits.theta
    cumulants, interest = Cumulants(objective, theta, order=3), null.rows[:, 0]
    terms, (c, pulled, mu1) = cumulants.root(interest), cumulants.directions(interest)
    error, scale = np.sqrt(null.block(cumulants.sandwich.V)[:, 0, 0]), np.sqrt(mu1)[:, None]
    e, u = (cumulants.jacobian.vector_at_rows(each / scale) for each in (c, pulled))
    growth = (
        _slope(objective, theta, pulled / scale, lambda s: null.block(s.V)[:, 0, 0] / error**2) / 2
    )
    bend = cumulants.along("k21", e, u, e) + cumulants.along("n3", e, u, u) / 2 - growth
    bend += cumulants.along("k111", e, e, e) / 6
    wald = dot(interest, cumulants.bias) / error - growth + (_Z2 - 1) * bend
    drift = _drift(null, objective, theta, cumulants.sandwich)
    adjusted = terms.m / scale[:, 0] + (_Z2 - 1) * terms.rho3 / 6 - _Z2 * drift / 2
    # Both errors shrink with the standard error as the remaining rows come in.
    shrink = np.sqrt(null.block(null.fits.sandwich.V)[:, 0, 0]) / error
    return np.abs(wald) * shrink, np.abs(adjusted) * shrink


def _slope(
    objective: Objective,
    theta: np.ndarray,
    direction: np.ndarray,
    ratio: Callable[[moments.Sandwich], np.ndarray],
) -> np.ndarray:
    """The derivative of the logarithm of a ``ratio`` that is 1 at ``theta``."""
    return np.log(ratio(moments.expected(objective, theta + _STEP * direction))) / _STEP


def _drift(null: Null, objective: Objective, theta: np.ndarray, at: moments.Sandwich) -> np.ndarray:
    """How fast log mu1 moves with the root through the estimated nuisance parameters."""
    V, A = (null.block(matrix)[:, 0] for matrix in (at.V, at.A))
    interest = null.rows.swapaxes(1, 2)
    direction = ((at.V @ interest)[..., 0] / V - (at.A @ interest)[..., 0] / A) * np.sqrt(V)
    return _slope(
        objective,
        theta,
        direction,
        lambda s: ((null.block(s.V) / null.block(s.A))[:, 0] * A / V)[:, 0],
    )


def skew_suffices(null: Null, terms: RootTerms) -> np.ndarray:
    """Whether the corrections in r_S, at the null, are small enough for the rest to be ignored."""
    excess = terms.v / terms.mu1
    small = (EXCESS_VARIANCE[0] < excess) & (excess < EXCESS_VARIANCE[1])
    small &= (terms.m**2 < MAX_MEAN**2 * terms.mu1) & (np.abs(terms.rho3) < MAX_SKEWNESS)
    if small.any() and len(null.fits.objective.names) > 1:
        drift = _drift(null, null.fits.objective, null.theta, null.sandwich)
        small &= _Z2 * np.abs(drift) / 2 < MAX_DRIFT
    return small
