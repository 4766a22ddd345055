"""The calls that users make most, at sizes where they could be kept waiting.

A robust regression with its printed summary is set beside statsmodels' high-breakdown `RLMDetSMM`
with its own. Times are CPU seconds on one core, after a first call has compiled the score.
"""

from _timing import save, seconds

# isort: split
import tracemalloc

import numpy as np
import pandas as pd
from statsmodels.robust.resistant_linear_model import RLMDetSMM

import srlib as sr

SIZES = [(50, 3), (120, 7), (300, 20), (1000, 10), (2000, 50), (5000, 100)]


def regression(n, p):
    """A formula and its data, of which 5% are outliers."""
    rng = np.random.default_rng(n + p)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    y = data.sum(axis=1) + rng.normal(size=n) + 10 * (np.arange(n) % 20 == 0)
    return f"y ~ {' + '.join(data.columns)}", data.assign(y=y)


def printed(formula, data):
    return repr(sr.regress(formula, data).summary())


def peer(data):
    design = data.drop(columns="y").assign(constant=1.0)
    return str(RLMDetSMM(data["y"], design.iloc[:, ::-1]).fit().summary())


def rows():
    printed(*regression(40, 2))
    for n, p in SIZES:
        formula, data = regression(n, p)
        repeats = 3 if n < 2000 else 1
        own = seconds(lambda f=formula, d=data: printed(f, d))
        ratio = seconds(lambda d=data: peer(d), repeats) / own
        yield f"Regression and summary, {n:,} × {p}", own, f"{ratio:.1f} times RLMDetSMM's speed"
    levels = {"y": np.random.default_rng(1).normal(size=2000), "g": np.arange(2000) % 100}
    yield "The same, a factor of 100 levels", seconds(lambda: printed("y ~ C(g)", levels), 1), ""
    wide = regression(5000, 500)
    own = seconds(lambda: printed(*wide), 1)
    tracemalloc.start()
    printed(*wide)
    memory = tracemalloc.get_traced_memory()[1] / wide[1].to_numpy().nbytes
    tracemalloc.stop()
    yield "The same, 5,000 × 500", own, f"memory {memory:.1f} times the design's"
    long = regression(10**6, 5)
    fit, fitting = sr.regress(*long), seconds(lambda: sr.regress(*long))
    own = seconds(lambda: fit.posterior(rng=1))
    yield "Posterior, 1,000,000 × 5", own, f"{own / fitting:.1f} times the fit's time"
    post = sr.regress(long[0], long[1][:200]).posterior(rng=1)
    yield "Posterior.predict, 10,000 rows", seconds(lambda: post.predict(long[1][:10_000])), ""


if __name__ == "__main__":
    found = [(work, f"{own:.2f}", remark) for work, own, remark in rows()]
    save(pd.DataFrame(found, columns=["Work", "Seconds", "Compared"]), "printed_speed")
