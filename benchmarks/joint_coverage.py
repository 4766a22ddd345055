"""Coverage of the default 95% intervals and posteriors, for many variables and dependent rows.

Under a misfit, the truth is the estimate from 400,000 rows; with outliers it is that of the other
rows. Coverage is averaged over the entries of each array, and a failed fit counts as a miss.
"""

from _studies import percent, run

# isort: split
from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import srlib as sr
from srlib.bayes.preparation import weighted_draws


def chain(d, r):
    return np.eye(d) - r * (np.eye(d, k=1) + np.eye(d, k=-1))


def normal(rng, n, d):
    return rng.multivariate_normal(np.ones(d), np.linalg.inv(chain(d, 0.4)), n)


def student(rng, n, d):
    return 1 + (normal(rng, n, d) - 1) * np.sqrt(6 / rng.chisquare(8, (n, 1)))


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def with_outliers(x):
    return x + 8.0 * (np.arange(len(x)) % 10 == 0).reshape(-1, *[1] * (x.ndim - 1))


def exactly(model, **arrays):
    """A model's own draws, and its parameters."""
    arrays = {name: np.array(value, dtype=float) for name, value in arrays.items()}
    sized = model.for_columns(range(len(next(iter(arrays.values())))))
    truth = pd.Series(sized.entries(arrays), list(sized.params))
    return model, lambda rng, n: model.sample(rng, (1, n), **arrays)[0], truth


SCATTER = exactly(sr.MultivariateNormal(), mean=np.ones(4), cov=np.linalg.inv(chain(4, 0.4)))
VECTORS = {
    "GaussianGraph, 5 columns": (
        300, *exactly(sr.GaussianGraph(), linear=np.ones(5), precision=chain(5, 0.4))
    ),
    "GaussianGraph, t₈ rows": (300, sr.GaussianGraph(), lambda rng, n: student(rng, n, 5), None),
    "GaussianGraph, positive": (
        500, *exactly(sr.GaussianGraph("positive"), linear=np.ones(3), precision=chain(3, 0.3))
    ),
    "GaussianGraph, positive, folded normal rows": (
        500, sr.GaussianGraph("positive"), lambda rng, n: np.abs(normal(rng, n, 3)), None
    ),
    "Ising, 6 columns": (
        500, *exactly(sr.Ising(), field=np.full(6, -0.5), coupling=np.eye(6) - chain(6, 0.8))
    ),
    "Ising, thresholded normals": (500, sr.Ising(), lambda rng, n: normal(rng, n, 6) > 1.3, None),
    "SineVonMises": (
        300, *exactly(sr.SineVonMises(), mu=[0, 1], kappa=[2, 3], coupling=[[0, 1], [1, 0]])
    ),
    "SineVonMises, wrapped normals": (
        300, sr.SineVonMises(), lambda rng, n: 0.6 * normal(rng, n, 2), None
    ),
    "Bingham": (200, *exactly(sr.Bingham(), concentration=np.diag([3, 0, -3]))),
    "Bingham, projected normals": (200, sr.Bingham(), lambda rng, n: unit(normal(rng, n, 3)), None),
    "MultivariateNormal, 4 columns": (200, *SCATTER),
    "MultivariateNormal, t₈ rows": (
        200, sr.MultivariateNormal(), lambda rng, n: student(rng, n, 4), None
    ),
    "MultivariateNormal, 10% outliers": (
        200, SCATTER[0], lambda rng, n: with_outliers(normal(rng, n, 4)), SCATTER[2]
    ),
}  # fmt: skip


@cache
def limit(name):
    _, model, draw, truth = VECTORS[name]
    if truth is not None:
        return truth
    small = sr.fit(model, draw(np.random.default_rng(0), 200))
    return sr.fit(model, draw(np.random.default_rng(0), 400_000), score=small.score).params


def clusters(rng, count, kind):
    g = np.repeat(np.arange(count), np.arange(count) % 8 + 1)
    between, within = rng.normal(size=count)[g], rng.normal(size=len(g))
    errors = (rng.normal(size=count)[g] + rng.normal(size=len(g))) / np.sqrt(2)
    truth = {"between": 1, "within": 1, "sigma": 1, "rho": 0.5}
    if kind == "random slopes":
        errors, truth = (
            errors + 0.7 * rng.normal(size=count)[g] * within,
            {"between": 1, "within": 1},
        )
    y = between + within + (with_outliers(errors) if kind == "10% outliers" else errors)
    data = {"y": y, "between": between, "within": within, "g": g}
    return sr.regress("y ~ between + within", data, model=sr.RandomIntercept(), groups="g"), truth


def series(rng, n, kind):
    noise = rng.normal(size=(2, n + 100))
    x, y = lfilter([np.sqrt(0.51)], [1, -0.7], noise)[:, 100:]
    if kind == "AR1":
        return sr.fit(sr.AR1(), y), {"mu": 0, "sigma": 1, "rho": 0.7}
    if kind == "ARMA errors":
        y = lfilter([1, 0.5], [1, -0.6], noise[1])[100:]
    data = {"y": y, "x": x, "t": np.arange(n)}
    return sr.regress("y ~ t + x", data, time="t"), {"t": 0, "x": 0}


def field(rng, n, reach):
    sites = rng.random((n, 2))
    cov = 0.8 * np.exp(-cdist(sites, sites) / reach) + 0.2 * np.eye(n)
    y = np.linalg.cholesky(cov) @ rng.normal(size=n)
    return sr.fit(sr.GaussianField(sites), y), {"mu": 0, "sigma": 1, "range": reach, "nugget": 0.2}


DEPENDENT = {
    "RandomIntercept, 50 groups": (225, lambda rng: clusters(rng, 50, "")),
    "RandomIntercept, 12 groups": (46, lambda rng: clusters(rng, 12, "")),
    "RandomIntercept, random slopes": (225, lambda rng: clusters(rng, 50, "random slopes")),
    "RandomIntercept, 10% outliers": (225, lambda rng: clusters(rng, 50, "10% outliers")),
    "AR1, ρ = 0.7": (100, lambda rng: series(rng, 100, "AR1")),
    "time=, ρ = 0.7": (100, lambda rng: series(rng, 100, "")),
    "time=, ARMA errors": (100, lambda rng: series(rng, 100, "ARMA errors")),
    "GaussianField, range 0.1": (150, lambda rng: field(rng, 150, 0.1)),
}


def one_sample(name, rng):
    if name in DEPENDENT:
        fit, truth = DEPENDENT[name][1](rng)
        return fit, pd.Series(truth)
    n, model, draw, _ = VECTORS[name]
    return sr.fit(model, draw(rng, n)), limit(name)


def study(name, samples, posteriors, seed):
    hits = {"interval": [], "posterior": []}
    for number, rng in enumerate(seed.spawn(samples)):
        try:
            fit, truth = one_sample(name, rng)
            limits = {"interval": fit.conf_int()[["lower", "upper"]].to_numpy()}
            if number < posteriors:
                limits["posterior"] = weighted_draws(fit._fitted, rng).interval(0.05)
        except sr.InferenceError:
            continue
        for method, ends in limits.items():
            ends = pd.DataFrame(ends, fit.params.index).loc[truth.index]
            hits[method].append(truth.between(ends[0], ends[1]))
    row = {"setting": name, "rows": (VECTORS | DEPENDENT)[name][0], "samples": samples}
    for method, count in (("interval", samples), ("posterior", posteriors)):
        shares = (sum(hits[method]) / count).groupby(lambda entry: entry.partition("[")[0]).mean()
        row |= {f"{method}_least": shares.min(), f"{method}_most": shares.max()}
        row[f"{method}_worst"] = shares.idxmin()
    return row | {"posteriors": posteriors, "failed": samples - len(hits["interval"])}


def for_the_book(table):
    shown = table[["setting", "rows"]].rename(columns=str.capitalize)
    for method, title in (("interval", "Intervals"), ("posterior", "Posteriors")):
        least, most = (percent(table[f"{method}_{end}"]) for end in ("least", "most"))
        shown[title] = least.where(least == most, least + " to " + most)
    return shown.set_index("Setting").iloc[::-1]


if __name__ == "__main__":
    cells = [(name, 500, 100) for name in VECTORS]
    cells += [(name, *((300, 50) if "Field" in name else (500, 150))) for name in DEPENDENT]
    run(study, cells[::-1], "joint_coverage", for_the_book)
