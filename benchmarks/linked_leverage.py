"""How often wrong rows with a far-out covariate carry away a fit under a log or a logit link.

There are two standard normal covariates. In a fifth of the rows the first is moved to 5, with a
spread of 0.3 or 1, and the response is drawn as if it were -1. A fit is carried away if it has no
estimate, or if its slope is nearer than the truth to maximum likelihood's and its interval misses.
"""

from itertools import product

import numpy as np
from _studies import Batch, covers, percent, run
from scipy.special import expit

import srlib as sr

DESIGNS, BLOCK = 20, 10
FAMILIES = {  # the model, the coefficients, and how to draw from the linear predictor
    "logistic": (sr.Binomial(), (0, 1.5, 0.7), lambda rng, eta: rng.binomial(1, expit(eta))),
    "binomial": (sr.Binomial(10), (0, 1, 0.5), lambda rng, eta: rng.binomial(10, expit(eta))),
    "poisson": (sr.Poisson(), (0.5, 0.5, 0.3), lambda rng, eta: rng.poisson(np.exp(eta))),
    "gamma": (sr.Gamma(), (0, 0.5, 0.3), lambda rng, eta: rng.gamma(3, np.exp(eta) / 3)),
    "exponential": (sr.Exponential(), (0, 0.5, 0.3), lambda rng, eta: rng.gamma(1, np.exp(-eta))),
}  # fmt: skip
CELLS = list(product(FAMILIES, (100, 200), (0.3, 1.0)))


def study(family, n, spread, rng):
    model, truth, draw = FAMILIES[family]
    bad, outcomes = np.arange(n) < n / 5, []
    for _ in range(DESIGNS):
        X = np.c_[np.ones(n), rng.normal(size=(n, 2))]
        eta = np.where(bad[:, None] & (np.arange(3) == 1), -1, X) @ truth
        X[bad, 1] = 5 + spread * X[bad, 1]
        y = draw(rng, np.tile(eta, (BLOCK, 1)))
        ours, plain = Batch.of(model, X, y), Batch.of(model, X, y, sr.LogScore(), "expected")
        slope, covered = ours.fits.named[:, 1], covers(ours.limits(1, "wald"), truth[1])
        holds = np.abs(slope - truth[1]) < np.abs(slope - plain.fits.named[:, 1])
        outcomes.append(np.c_[~(holds | covered), covered])
    carried, covered = np.concatenate(outcomes).mean(axis=0)
    row = {"family": family, "n": n, "spread": spread, "samples": DESIGNS * BLOCK}
    return row | {"carried_away": carried, "coverage": covered}


def for_the_book(table):
    wide = percent(table.pivot_table("carried_away", "family", ["n", "spread"], sort=False))
    wide.columns = [f"n = {n}, spread {spread:g}" for n, spread in wide.columns]
    return wide.rename_axis("Model")


if __name__ == "__main__":
    run(study, CELLS, "linked_leverage", for_the_book)
