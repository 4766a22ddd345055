"""The default normal regression under outliers, beside statsmodels' MM-estimator `RLMDetSMM`.

Each sample has an intercept and two standard normal covariates, with a new design every 20 samples.
A share of the rows is moved by some standard deviations: upwards in the response, or downwards
and to x1 = 3 with sd 0.5, which gives them high leverage. Errors and biases are the lengths of the
vectors over the three coefficients, and coverage is that of the worst one's default interval.
"""

import warnings
from itertools import product

import numpy as np
from _studies import Batch, covers, run
from statsmodels.robust.resistant_linear_model import RLMDetSMM

import srlib as sr

DESIGNS, BLOCK = 20, 20
PEER_BLOCK = 5  # the peer is slow, and is compared on this many samples of each design
CELLS = list(product(("response", "leverage"), (50, 100, 1000), (0.1, 0.2, 0.3), (4, 6, 10)))


def draw(where, n, share, distance, rng):
    X, bad = np.c_[np.ones(n), rng.normal(size=(n, 2))], np.arange(n) < round(share * n)
    if where == "leverage":
        X[bad, 1], distance = 3 + X[bad, 1] / 2, -distance
    return X, rng.normal(size=(BLOCK, n)) + distance * bad


def peer(X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return RLMDetSMM(y, X).fit().params


def study(where, n, share, distance, rng):
    ours, theirs, hits, gammas = [], [], [], []
    for _ in range(DESIGNS):
        X, y = draw(where, n, share, distance, rng)
        batch = Batch.of(sr.Normal(), X, y)
        ours.append(batch.fits.named[:, :3])
        theirs += [peer(X, sample) for sample in y[:PEER_BLOCK]]
        hits.append(np.transpose([covers(batch.limits(j), 0) for j in range(3)]))
        gammas.append(1 + batch.fits.choice.alpha)
    paired = np.array(ours)[:, :PEER_BLOCK].reshape(-1, 3)
    row = {"where": where, "n": n, "share": share, "distance": distance}
    for name, errors in (("", paired), ("peer_", np.array(theirs))):
        row[f"{name}rmse"] = np.sqrt((errors**2).sum(axis=1).mean())
        row[f"{name}bias"] = np.linalg.norm(errors.mean(axis=0))
    row["ratio"] = row["rmse"] / row["peer_rmse"]
    return row | {"coverage": np.concatenate(hits).mean(axis=0).min(), "gamma": np.median(gammas)}


def for_the_book(table):
    table = table.assign(share=(100 * table["share"]).round().astype(int))
    rows = ["where", "share", "distance"]
    ratio, coverage = (
        table.pivot_table(name, rows, "n", sort=False) for name in ("ratio", "coverage")
    )
    ratio = ratio.map("{:.2f}".format).add_prefix("Error ratio, n = ")
    both = ratio.join(coverage.map(lambda c: f"{100 * c:.0f}").add_prefix("Coverage, n = "))
    return both.rename_axis(["Outliers in", "Rows, %", "sd away"])


if __name__ == "__main__":
    run(study, CELLS, "outliers", for_the_book)
