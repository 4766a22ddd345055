"""What the default costs when the model is right: how often gamma is raised, and the efficiency.

Covariates are standard normal, with a new design every 50 samples. The efficiency is the mean
squared error of maximum likelihood over the default's, both in the Fisher information at the truth,
on the samples where both exist. The length is that of the first slope's median interval, over that
of the model's own: the same estimate and method, with the expected information and, for a normal
response, the t quantile on n - p degrees of freedom.
"""

from dataclasses import replace

import numpy as np
from _studies import Batch, percent, run
from scipy.special import expit, stdtrit

import srlib as sr
from srlib.engine import moments

BLOCK = 50
CELLS = [("normal", *size) for size in [(20, 2), (20, 6), (20, 8), (30, 3), (50, 5), (50, 20)]]
CELLS += [("normal", *size) for size in [(100, 3), (100, 10), (100, 40), (200, 3), (1000, 3)]]
CELLS += [("gamma", 30, 3), ("gamma", 200, 3), ("poisson", 30, 3), ("poisson", 200, 3)]
CELLS += [("negative binomial", 60, 6), ("binomial", 30, 3), ("logistic", 30, 3)]
CELLS += [("logistic", 60, 6), ("logistic", 200, 3), ("rare events", 500, 2)]
FAMILIES = {  # the model, the intercept, and how to draw from the linear predictor
    "normal": (sr.Normal(), 0, lambda rng, eta: rng.normal(eta)),
    "gamma": (sr.Gamma(), 0, lambda rng, eta: rng.gamma(3, np.exp(eta) / 3)),
    "poisson": (sr.Poisson(), 1.5, lambda rng, eta: rng.poisson(np.exp(eta))),
    "negative binomial": (sr.Poisson(), 2, lambda rng, eta: rng.negative_binomial(2, expit(-eta))),
    "binomial": (sr.Binomial(10), 0, lambda rng, eta: rng.binomial(10, expit(eta))),
    "logistic": (sr.Binomial(), 0, lambda rng, eta: rng.binomial(1, expit(eta))),
    "rare events": (sr.Binomial(), -4, lambda rng, eta: rng.binomial(1, expit(eta))),
}  # fmt: skip


def study(family, n, p, rng):
    model, intercept, draw = FAMILIES[family]
    truth, parts = np.r_[intercept, 0.5, np.zeros(p - 2)], []
    for _ in range(20 if family == "normal" else 10):
        X = np.c_[np.ones(n), rng.normal(size=(n, p - 1))]
        y = draw(rng, np.tile(X @ truth, (BLOCK, 1)))
        ours, best = Batch.of(model, X, y), Batch.of(model, X, y, sr.LogScore(), "expected")
        objective = best.fits.objective
        at = objective.from_named(np.r_[truth, np.ones(len(objective.others))][None])
        fisher = moments.expected(objective, at).K[0, :p, :p]
        gaps = (each.fits.theta[:, :p] - at[:, :p] for each in (ours, best))
        errors = [np.einsum("bi,ij,bj->b", gap, fisher, gap) for gap in gaps]
        own = replace(ours.fits, information="expected").errors[:, 1]
        own *= stdtrit(n - p, 0.975) * np.sqrt(n / (n - p)) if objective.others else 1.96
        length = stdtrit(ours.fits.df[:, 1], 0.975) * ours.fits.errors[:, 1]
        parts.append(np.c_[(*errors, ours.raised, length, own)])
    mine, theirs, raised, length, own = np.concatenate(parts).T
    both = np.isfinite(mine + theirs)
    row = {"family": family, "n": n, "coefficients": p, "samples": len(both)}
    row |= {"raised": raised.mean(), "efficiency": theirs[both].sum() / mine[both].sum()}
    row["failed"] = np.mean(np.isnan(mine) & np.isfinite(theirs))
    return row | {"length": np.nanmedian(length) / np.nanmedian(own)}


def for_the_book(table):
    table = table.set_index(["family", "n", "coefficients"])
    shown = table[["efficiency", "length"]].map("{:.2f}".format)
    shown.insert(0, "Raised, %", percent(table["raised"]))
    return shown.rename(columns=str.capitalize).rename_axis(["Model", "n", "Coefficients"])


if __name__ == "__main__":
    run(study, CELLS, "clean_data", for_the_book)
