"""Turn a pilot's mixture into the proposal that gives the most effective draws for the work.

Draws from the mixture are first screened, as in rejection sampling but under a ceiling that the
target may exceed; Metropolis-Hastings then makes up the excess (Tierney 1994). That wastes fewer
points than letting walkers sit through rejections, and keeps the stored chain short.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.bayes.pilot import Pilot
from srlib.bayes.proposal import FEW, Mixture, weighted
from srlib.bayes.target import Target

_CEILINGS = np.geomspace(0.8, 200, 80)  # of the normalised target over the mixture


class Proposal(NamedTuple):
    """A ``mixture``, and the ceiling on the log of the target over it.

    The pilot predicts that a share ``passing`` of the draws will pass the screen, and that the
    chain will take ``time`` steps for each effective draw.
    """

    mixture: Mixture
    log_ceiling: float
    passing: float
    time: float


def tune(target: Target, pilot: Pilot, least_ceiling: float = 0.0) -> Proposal:
    """Refit the pilot's mixture, and choose its shares and its ceiling."""
    mixture = pilot.mixture
    if (
        pilot.efficiency > 0.5
    ):  # the fit needed heavy tails to find the target, but not to stay on it
        mixture = mixture.lightened()
    # With many parameters, further steps would only fit the pilot's noise.
    for _ in range(3 if pilot.v.shape[1] <= FEW else 1):
        mixture = mixture.refitted(pilot.v, pilot.weights)
    mixture = mixture.defended(target)
    v, weights = weighted(pilot.v, pilot.weights)
    log_density, parts = mixture.densities(v)
    parts /= mixture.shares[:, None]
    squares = (v - weights @ v) ** 2
    emphasis = weights * (squares / (weights @ squares + 1e-300)).T
    log_ratio = pilot.log_density[pilot.weights > 0] - pilot.log_mass - log_density
    ratio = np.exp(np.clip(log_ratio, -200, 200))
    shares = _shares(mixture, parts, ratio * (weights + emphasis.mean(axis=0)))
    defended = shares[len(mixture.fitted) :] > 0
    defensive = tuple(each for each, kept in zip(mixture.defensive, defended, strict=True) if kept)
    ceilings = np.unique(np.maximum(_CEILINGS, least_ceiling))
    passing, times = _forecast(ratio / (shares @ parts), weights, emphasis, ceilings)
    # Storing and checking a draw costs about as much as scoring a point.
    best = np.argmin(times * (1 / passing + 1))
    return Proposal(
        Mixture(mixture.fitted, shares[shares > 0], defensive),
        float(np.log(ceilings[best]) + pilot.log_mass),
        float(min(passing[best], 1.0)),
        float(times[best]),
    )


def _shares(mixture: Mixture, parts: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The shares that minimise the sum of ``cost`` over the mixture's density.

    A walker sticks where the target exceeds the proposal, which hurts most in the tails. So the
    cost of a point is that ratio times its squared distance from the centre.
    """
    shares, count = mixture.shares, len(mixture.fitted)
    for _ in range(12):
        shares = shares * np.sqrt(parts @ (cost / (shares @ parts) ** 2)) + 1e-9
        shares /= shares.sum()
    shares[count] = max(shares[count], 0.03)  # one safeguard always stays
    shares = np.where((shares > 0.004) | (np.arange(len(shares)) < count), shares, 0.0)
    return shares / shares.sum()


def _forecast(
    ratio: np.ndarray, weights: np.ndarray, emphasis: np.ndarray, ceilings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Under each ceiling, the share that passes and the worst parameter's autocorrelation time.

    With r the ratio raised to the ceiling, a walker at r moves with a chance proportional to
    E[min(1 / r', 1 / r)] over the target.
    """
    order = np.argsort(ratio)
    ratio, weights, emphasis = ratio[order], weights[order], emphasis[:, order]
    below, inverses = np.r_[0, np.cumsum(weights)], np.r_[0, np.cumsum(weights / ratio)]
    beyond = inverses[-1] - inverses
    first = np.searchsorted(ratio, ceilings)
    passing = below[first] / ceilings + beyond[first]
    stays = np.cumsum((emphasis / (below[1:] / ratio + beyond[1:]))[:, ::-1], axis=1)[:, ::-1]
    above = np.cumsum(emphasis[:, ::-1], axis=1)[:, ::-1]
    stays, above = (np.pad(sums, ((0, 0), (0, 1)))[:, first] for sums in (stays, above))
    return passing, 1 + 2 * (passing * stays - above).max(axis=0)
