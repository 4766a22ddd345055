"""Time `regress` with standard errors beside statsmodels' RLM and delicatessen.

The data have 10 coefficients, normal errors and 5% gross outliers. srlib starts from a DataFrame
and a formula, and its robust start is counted; the peers are handed the design matrix. Both use
Tukey's biweight at 95% efficiency, and delicatessen is also handed the scale and a least-squares
start. Times are the median process CPU time of a few runs, after a small warm-up. Memory is the
peak that srlib allocates, over the size of the design matrix.
"""

from _timing import save, seconds

# isort: split
import tracemalloc

import numpy as np
import pandas as pd
import statsmodels.api as sm
from delicatessen import MEstimator
from delicatessen.estimating_equations import ee_robust_regression

import srlib as sr

COEFFICIENTS = 10
RUNS = {10**5: 7, 10**6: 3, 10**7: 1}
PEER_ROWS = 10**6


def simulate(n):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, COEFFICIENTS - 1))
    y = 1 + X.sum(axis=1) + rng.standard_normal(n)
    y += (rng.random(n) < 0.05) * rng.choice([-1, 1], n) * rng.uniform(10, 20, n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def with_srlib(data):
    fit = sr.regress("y ~ " + " + ".join(data.columns[:-1]), data)
    return fit.params.to_numpy()[:-1], fit.bse.to_numpy()[:-1]


def with_rlm(X, y):
    fit = sm.RLM(y, X, M=sm.robust.norms.TukeyBiweight()).fit()
    return fit.params, fit.bse


def with_delicatessen(X, y):
    def equations(theta):
        return ee_robust_regression(theta, X=X, y=y, model="linear", k=4.685, loss="tukey")

    fit = MEstimator(equations, init=np.linalg.lstsq(X, y)[0])
    fit.estimate()
    return fit.theta, np.sqrt(np.diag(fit.variance))


def timed(runs, method, *arguments):
    """The CPU time, and the largest error of a coefficient in its standard errors."""
    results = []
    taken = seconds(lambda: results.append(method(*arguments)), runs)
    estimates, errors = results[0]
    return taken, np.abs((estimates - 1) / errors).max()


def memory(data):
    tracemalloc.start()
    with_srlib(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / (8 * len(data) * COEFFICIENTS)


def measure(n, runs):
    data = simulate(n)
    row = {"rows": n}
    row["srlib_seconds"], row["srlib_error"] = timed(runs, with_srlib, data)
    if n <= PEER_ROWS:
        arrays = sm.add_constant(data.to_numpy()[:, :-1]), data["y"].to_numpy()
        for name, method in (("rlm", with_rlm), ("delicatessen", with_delicatessen)):
            row[f"{name}_seconds"], row[f"{name}_error"] = timed(runs, method, *arrays)
            row[f"{name}_ratio"] = row[f"{name}_seconds"] / row["srlib_seconds"]
    return row | {"memory_ratio": memory(data)}


if __name__ == "__main__":
    measure(2000, 1)
    save(pd.DataFrame([measure(*size) for size in RUNS.items()]).round(4), "regression_speed")
