"""Stored results of many public calls, which guard a change that should move no number.

They are srlib's own outputs, so they show sameness and not truth. After a change that is meant to
move some, store them again with ``python -m tests.test_golden`` and read the difference.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import srlib as sr
from srlib import datasets

STORE = Path(__file__).parent / "data" / "golden.json"
LOG, EXPECTED = {"score": sr.LogScore()}, {"information": "expected"}


@cache
def table():
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"x": rng.normal(size=60), "g": list("abc") * 20, "id": np.arange(60) // 4})
    eta = data.x / 2 + 0.4 * (data.g == "b")
    data["y"] = eta + rng.normal(size=60) * (1 + 2 * (data.g == "c")) + 12 * (data.index < 3)
    data["count"] = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, 60))
    data["yes"], data["of8"] = rng.binomial(1, expit(2 * eta)), rng.binomial(8, expit(eta))
    return data.assign(cost=rng.gamma(3, np.exp(eta) / 3), exposure=rng.uniform(0, 1, 60))


def on_table(formula, **options):
    return lambda: sr.regress(formula, table(), **options)


def salinity(**options):
    return lambda: sr.regress("Y ~ X1 + X2 + X3", datasets.salinity(), **options)


def newcomb(model, **options):
    return lambda: sr.fit(model, datasets.newcomb()["time"], **options)


def rails(**options):
    rows = datasets.rail()["travel"].to_numpy().reshape(6, 3)
    return lambda: sr.fit(sr.EquicorrelatedNormal(3), rows, **options)


FITS = {
    "newcomb": newcomb(sr.Normal()),
    "newcomb, auto": newcomb(sr.Normal(), score=sr.Tsallis("auto")),
    "newcomb, t": newcomb(sr.StudentT(4), **LOG),
    "newcomb, sigma held": newcomb(sr.Normal(), fixed={"sigma": 5}),
    "salinity": salinity(),
    "salinity, the paper's": salinity(score=sr.Tsallis(1.25), **EXPECTED),
    "salinity, empirical": salinity(score=sr.Hyvarinen(), information="empirical"),
    "salinity, X2 held": salinity(fixed={"X2": 0}),
    "stars": lambda: sr.regress("Q('log.light') ~ Q('log.Te')", datasets.stars_cyg()),
    "wind": lambda: sr.fit(sr.VonMises(), datasets.wind()["radians"], score=sr.Hyvarinen()),
    "rails": rails(),
    "rails, likelihood": rails(**LOG, **EXPECTED),
    "unequal levels": on_table("y ~ x + g"),
    "groups": on_table("y ~ x", groups="id"),
    "counts": on_table("count ~ x + g", model=sr.Poisson()),
    "counts, offset": on_table("count ~ x", model=sr.Poisson(), offset="exposure", **LOG),
    "logistic": on_table("yes ~ x", model=sr.Binomial()),
    "proportions": on_table("of8 ~ x", model=sr.Binomial(8)),
    "gamma": on_table("cost ~ x", model=sr.Gamma()),
    "gumbel": on_table("y ~ x", model=sr.Gumbel()),
}
SAMPLED = ("newcomb", "salinity", "salinity, the paper's", "wind", "groups", "logistic")


def of_a_fit(name):
    fit = FITS[name]()
    results = {"params": fit.params, "cov": fit.cov_params(), "bias": fit.bias}
    results |= {"limits": fit.conf_int(), "rows": fit.diagnostics().iloc[:5]}
    null = (fit.params + fit.bse).to_dict()
    results["joint test"] = fit.test(null, method="adjusted").pvalue
    if fit.information == "expected":
        methods = ["score", "modified"] + ["rstar"] * (fit.score == sr.LogScore())
        results |= {m: fit.conf_int(method=m, names=fit.params.index[0]) for m in methods}
    if not fit.model.dim:
        results["predictions"] = fit.predict().iloc[:3]
    if name in SAMPLED:
        post = fit.posterior(ess=100, rng=0)
        results["density"] = np.diff(post.logpdf(pd.DataFrame([fit.params, pd.Series(null)])))
    return results


def of_the_theory(_):
    score, theta = sr.Tsallis(1.5), {"alpha": 2.0, "beta": 3.0}
    study = sr.coverage(
        sr.Normal(), {"mu": 0, "sigma": 1}, interest="mu", n=15, scores=[None, score],
        methods=["auto", "skew"], contamination=(0.1, stats.norm(8)), replications=200, rng=1,
    )  # fmt: skip
    fit = newcomb(sr.Normal(), score=score, fixed={"sigma": 5}, **EXPECTED)()
    return {
        "G": sr.information(sr.LogGamma(), score, theta).G,
        "bias": sr.higher_order(sr.LogGamma(), score, theta, n=20).bias,
        "prior": sr.log_prior(sr.LogGamma(), score, {"alpha": 2.0, "beta": [1.0, 2.0, 4.0]}),
        "exact": sr.exact_posterior(fit).interval(),
        "monitor": fit.monitor([1, 1.5, 2]),
        "coverage": study,
    }


CASES = dict.fromkeys(FITS, of_a_fit) | {"theory": of_the_theory}


def numbers(name):
    frames = {key: pd.DataFrame(np.atleast_1d(v)) for key, v in CASES[name](name).items()}
    return {
        key: frame.infer_objects().select_dtypes("number").to_numpy(float).ravel()
        for key, frame in frames.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_no_result_has_moved(name):
    stored, found = json.loads(STORE.read_text())[name], numbers(name)
    assert list(found) == list(stored)
    for key, values in found.items():
        assert_allclose(values, stored[key], 1e-4, 1e-6 * np.abs(values).max() + 1e-12, err_msg=key)


if __name__ == "__main__":
    rounded = {
        name: {key: [float(f"{v:.8g}") for v in values] for key, values in numbers(name).items()}
        for name in CASES
    }
    STORE.write_text(json.dumps(rounded).replace("], ", "],\n").replace("}, ", "},\n") + "\n")
