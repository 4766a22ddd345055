"""Models of many variables and of dependent rows, from the data to a printed summary.

Times are CPU seconds on one core, after a first call has compiled the score. Only srlib's include
standard errors. The script stops unless a peer that minimises the same score agrees with it.
"""

from _timing import save, seconds

# isort: split
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.covariance import MinCovDet

import srlib as sr


def normal_rows(rng, n, d):
    precision = np.eye(d) - 0.4 * (np.eye(d, k=1) + np.eye(d, k=-1))
    return rng.multivariate_normal(np.zeros(d), np.linalg.inv(precision), n)


def pseudo_likelihood(x, **options):
    d = x.shape[1]
    upper = np.triu_indices(d, 1)

    def value_and_gradient(theta):
        coupling = np.zeros((d, d))
        coupling[upper] = theta[d:]
        odds = theta[:d] + x @ (coupling + coupling.T)
        products = x.T @ (residuals := expit(odds) - x)
        gradient = np.r_[residuals.sum(axis=0), (products + products.T)[upper]]
        return (np.logaddexp(0, odds) - x * odds).sum(), gradient

    start = np.zeros(d * (d + 1) // 2)
    return minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x


def scatter_efficiency(rng, samples=100):
    """The sample covariance's squared error over each robust estimate's, on clean 200 × 5 rows."""
    errors = np.zeros(3)
    for x in rng.normal(size=(samples, 200, 5)):
        ours = sr.fit(sr.MultivariateNormal(), x).array("cov").to_numpy()
        found = [np.cov(x.T), ours, MinCovDet(random_state=0).fit(x).covariance_]
        errors += np.square(np.array(found) - np.eye(5)).sum(axis=(1, 2))
    return errors[0] / errors[1:]


def main():
    rng = np.random.default_rng(13)
    graph, cloud = normal_rows(rng, 2000, 50), normal_rows(rng, 10_000, 10)
    spins = 1.0 * (normal_rows(rng, 10_000, 30) > 0.3)
    g = np.repeat(np.arange(2000), rng.integers(1, 10, 2000))
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g))})
    data["y"] = data["x"] + rng.normal(size=2000)[g] + rng.normal(size=len(g))
    series = lfilter([1], [1, -0.7], rng.normal(size=100_000))
    exact = {"ftol": 1e-15, "gtol": 1e-6}
    np.testing.assert_allclose(
        sr.fit(sr.Ising(), spins).params, pseudo_likelihood(spins, **exact), atol=1e-5
    )
    work = [
        ("GaussianGraph, 2,000 × 50", lambda: sr.fit(sr.GaussianGraph(), graph), "", None),
        (
            "Ising, 10,000 × 30",
            lambda: sr.fit(sr.Ising(), spins),
            "L-BFGS-B, to five decimals",
            lambda: pseudo_likelihood(spins, **exact),
        ),
        (
            "Ising, 10,000 × 30",
            lambda: sr.fit(sr.Ising(), spins),
            "L-BFGS-B, at its defaults",
            lambda: pseudo_likelihood(spins),
        ),
        (
            "MultivariateNormal, 10,000 × 10",
            lambda: sr.fit(sr.MultivariateNormal(), cloud),
            "MinCovDet",
            lambda: MinCovDet(random_state=0).fit(cloud),
        ),
        (
            "RandomIntercept, 2,000 groups",
            lambda: sr.regress("y ~ x", data, model=sr.RandomIntercept(), groups="g"),
            "MixedLM",
            lambda: smf.mixedlm("y ~ x", data, groups="g").fit(),
        ),
        ("AR1, 100,000 values", lambda: sr.fit(sr.AR1(), series), "", None),
    ]
    rows = []
    for name, fit, peer, other in work:
        fit()
        own = seconds(lambda fit=fit: repr(fit().summary()))
        ratio = f"{seconds(other) / own:.1f}" if other else ""
        rows.append({"Work": name, "Seconds": f"{own:.2f}", "Peer": peer, "Times faster": ratio})
    ours, theirs = scatter_efficiency(rng)
    save(pd.DataFrame(rows), "joint_speed")
    save(pd.DataFrame({"srlib": [ours], "MinCovDet": [theirs]}).round(2), "scatter_efficiency")


if __name__ == "__main__":
    main()
