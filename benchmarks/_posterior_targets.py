"""The three posteriors of Giummolè et al. and a large one, written out by hand for the peers.

Each density takes the array module, so that emcee runs it in NumPy and NumPyro compiles it with
JAX. Its variables are the calibration's coordinates: a log for a scale, a logit for a correlation.
Where a score has sufficient statistics, they are computed once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

import srlib as sr


@dataclass(frozen=True)
class Case:
    """A fit, with its total score and reference prior as functions of one point.

    ``to_line`` maps rows of named parameters to the coordinates, and ``log_slope`` is the log
    Jacobian of its inverse. ``score`` takes (point, xp), and ``log_prior`` (point, xp, special).
    """

    fit: sr.Fit
    coordinates: dict[str, str]
    to_line: Callable
    log_slope: Callable
    score: Callable
    log_prior: Callable
    prior: str = "reference"

    def log_density(self, post, xp=np, special=special):
        """The log density of one point, with the weight, C, taper and region of ``post``."""
        centre = self.to_line(self.fit.params.to_numpy())
        low, high = self.to_line(post.region.to_numpy().T)
        C, weight, taper = post.C.to_numpy(), post.weight, post._target.taper
        to_working = np.linalg.inv(post._fitted.objective.basis)

        def log_density(point):
            star = centre + C @ (point - centre)
            value = self.log_prior(point, xp, special) - weight * self.score(star, xp)
            if taper:
                gap = to_working @ (star - centre)
                square = gap @ taper.metric @ gap
                value -= (xp.sqrt(xp.maximum(square, taper.radius**2)) - taper.radius) ** 2 / 2
            return xp.where(((low <= point) & (point <= high)).all(), value, -np.inf)

        return log_density


def _log_last(values):
    return np.concatenate([values[..., :-1], np.log(values[..., -1:])], axis=-1)


def salinity():
    """§5.3: Tsallis regression at 95% efficiency. The prior is flat in beta and log sigma."""
    data = sr.datasets.salinity()
    fit = sr.regress("Y ~ X1 + X2 + X3", data, score=sr.Tsallis(), information="expected")
    X, y = np.c_[np.ones(len(data)), data[["X1", "X2", "X3"]]], data["Y"].to_numpy()
    gamma = fit.score.gamma
    alpha = gamma - 1
    integral, peak = len(y) * alpha / np.sqrt(gamma), (2 * np.pi) ** (-alpha / 2)

    def score(point, xp):
        residuals, log_sigma = y - X @ point[:-1], point[-1]
        rewards = xp.exp(residuals**2 * (-alpha / 2 * xp.exp(-2 * log_sigma)))
        return peak * xp.exp(-alpha * log_sigma) * (integral - gamma * rewards.sum())

    return Case(fit, {"sigma": "log"}, _log_last, lambda at: at[:, -1], score, lambda *_: 0.0)


def von_mises(n=50, kappa=3.0):
    """§5.1: the Hyvärinen score for a concentration, with the direction known to be zero."""
    angles = np.random.default_rng(0).vonmises(0, kappa, n)
    fit = sr.fit(
        sr.VonMises(), angles, score=sr.Hyvarinen(), fixed={"mu": 0}, information="expected"
    )
    cosines, squared_sines = np.cos(angles).sum(), (np.sin(angles) ** 2).sum()

    def score(point, xp):
        kappa = xp.exp(point[0])
        return kappa * (kappa * squared_sines / 2 - cosines)

    def log_prior(point, xp, special):
        kappa = xp.exp(point[0])
        K = special.i1e(kappa) / (special.i0e(kappa) * kappa)
        return xp.log(K) - xp.log(2 - 3 * K) / 2 + point[0]

    return Case(fit, {"kappa": "log"}, _log_last, lambda at: at[:, 0], score, log_prior)


def pairwise(n=10, q=10, rho=0.5):
    """§5.2: the pairwise likelihood of equicorrelated normal clusters."""
    rng = np.random.default_rng(0)
    x = np.sqrt(rho) * rng.standard_normal((n, 1)) + np.sqrt(1 - rho) * rng.standard_normal((n, q))
    fit = sr.fit(sr.EquicorrelatedNormal(q), x, score=sr.Pairwise(), information="expected")
    mean, within, between = x.mean(), n * q * x.var(axis=1).mean(), n * x.mean(axis=1).var()
    least, ordered_pairs = -1 / (q - 1), q * (q - 1)

    def correlation(point, xp):
        return least + (1 - least) / (1 + xp.exp(-point[2]))

    def to_line(values):
        mu, sigma, rho = values.T
        return np.array([mu, np.log(sigma), special.logit((rho - least) / (1 - least))]).T

    def log_slope(at):
        return at[:, 1] + special.log_expit(at[:, 2]) + special.log_expit(-at[:, 2])

    def score(point, xp):
        rho = correlation(point, xp)
        squares = (q - 1 + rho) * within / (1 - rho)
        squares += ordered_pairs * (between + n * (mean - point[0]) ** 2)
        volume = n * ordered_pairs * (point[1] + xp.log1p(-(rho**2)) / 4)
        return volume + squares * xp.exp(-2 * point[1]) / (2 * (1 + rho))

    def log_prior(point, xp, _):
        # The poles of the root of G for rho cancel against the Jacobian of the logit.
        # The default prior then removes the lower pole, which leaves this posterior improper.
        return xp.log1p((q - 1) * correlation(point, xp) ** 2) / 2 - xp.logaddexp(0, -point[2])

    return Case(fit, {"sigma": "log", "rho": "logit"}, to_line, log_slope, score, log_prior)


def poisson(n=1000, p=20):
    """A Poisson regression with the log score and a flat prior."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(n), rng.standard_normal((n, p - 1))]
    y = rng.poisson(np.exp(X @ np.r_[1, rng.normal(0, 0.15, p - 1)]))
    data = {"y": y} | {f"x{j}": X[:, j] for j in range(1, p)}
    fit = sr.regress("y ~ .", data, model=sr.Poisson(), score=sr.LogScore(), information="expected")
    sums = y @ X

    def score(point, xp):
        return xp.exp(X @ point).sum() - sums @ point

    return Case(fit, {}, lambda at: at, lambda at: 0.0, score, lambda *_: 0.0, "flat")


CASES = {
    "von Mises (5.1)": von_mises,
    "pairwise (5.2)": pairwise,
    "salinity (5.3)": salinity,
    "Poisson, 20 coefficients": poisson,
}
