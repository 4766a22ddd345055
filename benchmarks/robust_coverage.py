"""Do the default intervals, posteriors and predictions cover when the model is wrong?

Each sample has an intercept and one covariate, standard normal unless the setting says otherwise,
with a new design every 50 samples. For the slope, the study counts how often the truth lies in
`conf_int()`'s interval, in estimate ± t × `bse`, and in the default posterior's interval, found by
importance sampling. ``prediction`` is the share of new responses, at the same covariates, inside
`predict()`'s limits. A sample with no answer counts as a miss. Counts are slower, and get fewer.
One setting is no regression: it covers the sigma of an `EquicorrelatedNormal`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from _studies import Batch, covers, percent, run
from scipy.special import expit, stdtrit

import srlib as sr
from srlib.bayes.preparation import weighted_draws

BLOCK, SLOPE = 50, 0.5
DESIGNS = 40
SHORT = {"interval": "CI", "posterior": "Post.", "prediction": "Pred."}
WHOLE_FITS = 10  # of each block, these also get a posterior and predictions


class Setting(NamedTuple):
    """``draw(rng, x)`` gives responses; ``covariate(rng, n)`` gives x."""

    draw: Callable
    covariate: Callable = lambda rng, n: rng.normal(size=n)
    model: sr.Model = sr.Normal()
    score: sr.Score | None = None
    intercept: float = 1.0
    idle: int = 0  # further covariates, with no effect
    group_size: int | None = None


def spread(sd):
    return lambda rng, x: 1 + SLOPE * x + sd(x) * rng.normal(size=len(x))


def counts(dispersion, power):
    """Negative binomial counts whose variance is ``dispersion`` times the mean where x = 0."""

    def draw(rng, x):
        mean = np.exp(1.5 + SLOPE * x)
        excess = (dispersion - 1) * np.exp(SLOPE * x) ** (power - 1)
        return rng.poisson(rng.gamma(mean / excess, excess))

    return Setting(draw, model=sr.Poisson(), intercept=1.5)


def proportions(rng, x):
    """Twenty trials with a correlation of 0.15, so nearly four times the binomial variance."""
    p, size = expit(SLOPE * x), 0.85 / 0.15
    return rng.binomial(20, rng.beta(size * p, size * (1 - p)))


def clusters(rng, x):
    """Groups of three that share a t₄ effect."""
    return (
        1 + SLOPE * x + rng.standard_t(4, len(x))[np.arange(len(x)) // 3] + rng.normal(size=len(x))
    )


def clustered_covariate(rng, n):
    return (rng.normal(size=n)[np.arange(n) // 3] + rng.normal(size=n)) / np.sqrt(2)


SETTINGS = {
    "clean": Setting(spread(np.ones_like)),
    "t₃ errors": Setting(lambda rng, x: 1 + SLOPE * x + rng.standard_t(3, len(x))),
    "sd exp(x/2)": Setting(spread(lambda x: np.exp(x / 2))),
    "sd √(1+x²)": Setting(spread(lambda x: np.hypot(1, x))),
    "sd x, x from 1 to 10": Setting(spread(np.abs), lambda rng, n: rng.uniform(1, 10, n)),
    "sd 3 in a quarter": Setting(spread(lambda x: 1 + 2 * x), lambda _, n: np.arange(n) < n / 4),
    "sd 4 in five rows": Setting(spread(lambda x: 1 + 3 * x), lambda _, n: np.arange(n) < 5),
    "sd 20 in five rows": Setting(spread(lambda x: 1 + 19 * x), lambda _, n: np.arange(n) < 5),
    "heavy-tailed clusters": Setting(clusters, clustered_covariate, group_size=3),
    "dispersion 1.3, linear": counts(1.3, 1),
    "dispersion 3, linear": counts(3, 1),
    "dispersion 3, quadratic": counts(3, 2),
    "dispersion 10, linear": counts(10, 1),
    "dispersion 10, quadratic": counts(10, 2),
    "dispersion 1.3, log score": counts(1.3, 1)._replace(score=sr.LogScore()),
    "dispersion 3, log score": counts(3, 1)._replace(score=sr.LogScore()),
    "over-dispersed proportions": Setting(proportions, model=sr.Binomial(20), intercept=0.0),
}
VECTORS = "t₆ vectors, σ"
CELLS = [(label, n) for n in (30, 100) for label in (*SETTINGS, VECTORS)]
CELLS += [("40 coefficients", 100)]
SETTINGS["40 coefficients"] = Setting(spread(np.ones_like), idle=38)


def whole_fit(setting, X, y, groups, rng):
    """Whether the posterior covers, and the share of new responses that are predicted."""
    table = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)
    try:
        fit = sr.regress("y ~ .", table, model=setting.model, score=setting.score, groups=groups)
        limits = fit.predict()[["obs_ci_lower", "obs_ci_upper"]].to_numpy()
        credible = weighted_draws(fit._fitted, rng).interval(0.05)[1]
    except sr.InferenceError:
        return 0.0, 0.0
    return covers(credible, SLOPE), covers(limits, setting.draw(rng, X[:, 1])).mean()


def vectors(n, rng):
    """Clusters of four from a multivariate t₆ with sigma = 1 and rho = 1/2."""
    hits, credible = [], []
    for sample in range(DESIGNS * BLOCK):
        normal = rng.normal(size=(n, 4)) + rng.normal(size=(n, 1))
        fit = sr.fit(sr.EquicorrelatedNormal(4), normal * np.sqrt(2 / rng.chisquare(6, (n, 1))))
        hits.append(covers(fit.conf_int(names="sigma")[["lower", "upper"]].to_numpy(), 1))
        if sample % BLOCK < WHOLE_FITS:
            credible.append(covers(weighted_draws(fit._fitted, rng).interval(0.05)[1], 1))
    row = {"setting": VECTORS, "n": n, "samples": len(hits), "interval": np.mean(hits)}
    return row | {"whole_fits": len(credible), "posterior": np.mean(credible)}


def study(label, n, rng):
    if label == VECTORS:
        return vectors(n, rng)
    setting, hits, whole = SETTINGS[label], [], []
    groups = setting.group_size and np.arange(n) // setting.group_size
    slow = (setting.model.support.discrete and not setting.score) or setting.idle
    for _ in range(DESIGNS // (4 if slow else 1)):
        X = np.c_[np.ones(n), setting.covariate(rng, n), rng.normal(size=(n, setting.idle))]
        y = np.array([setting.draw(rng, X[:, 1]) for _ in range(BLOCK)])
        batch = Batch.of(setting.model, X, y, setting.score, groups=groups)
        fits, reach = batch.fits, stdtrit(n - X.shape[1], 0.975)
        by_hand = np.abs(fits.named[:, 1] - SLOPE) <= reach * fits.errors[:, 1]
        hits.append(
            np.c_[
                covers(batch.limits(1), SLOPE), by_hand, covers(batch.limits(0), setting.intercept)
            ]
        )
        whole += [whole_fit(setting, X, each, groups, rng) for each in y[:WHOLE_FITS]]
    interval, by_hand, intercept = np.concatenate(hits).mean(axis=0)
    posterior, prediction = np.mean(whole, axis=0) if whole else (np.nan, np.nan)
    row = {"setting": label, "n": n, "samples": len(hits) * BLOCK, "interval": interval}
    row |= {"t_times_bse": by_hand, "intercept": intercept, "whole_fits": len(whole)}
    return row | {"posterior": posterior, "prediction": prediction}


def for_the_book(table):
    shown = table.set_index(["setting", "n"])[["interval", "posterior", "prediction"]]
    shown = percent(shown).where(shown.notna())
    wide = shown.unstack(sort=False).sort_index(axis=1, level="n", sort_remaining=False)
    wide.columns = [f"{SHORT[kind]} {n}" for kind, n in wide.columns]
    return wide.fillna("–").rename_axis("Setting")


if __name__ == "__main__":
    run(study, CELLS, "robust_coverage", for_the_book)
