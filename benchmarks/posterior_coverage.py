"""How often equal-tailed 95% credible intervals cover the truth.

Three settings, each with the reference prior:

- regression: an intercept and two standard normal covariates, drawn afresh for each sample, with
  normal errors and the Tsallis score;
- von Mises: kappa = 3 with a known direction, and the Hyvärinen score;
- pairwise: clusters of ten with rho = 0.5, and the pairwise likelihood.

And four posteriors, on the same samples:

- normalised: gamma = 1.25, the expected information, logs and logits as coordinates, and a box of
  12 standard errors on each side for the regression and 10 for the clusters;
- joint prior: the same with the prior √det G, for the regression only;
- default: every argument of the fit and of the posterior left alone, but the Hyvärinen score;
- bootstrap: calibration="bootstrap", with gamma = 1.25 and the expected information.

The limits come from 3,000 importance draws of the density that emcee would sample. A sample with
no fit or no posterior counts as a miss, so coverage, below, above and failed sum to one; below is
the share of intervals that lie under the truth. Seconds are the mean processor time of a
posterior, without the fit. An argument sets the number of samples in a cell.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import srlib as sr
from srlib.bayes.importance import weigh
from srlib.bayes.preparation import prepare

SAMPLES = 1000
TRUTH = {
    "regression": {"Intercept": 1.0, "x1": 1.0, "x2": 1.0, "sigma": 1.0},
    "von Mises": {"kappa": 3.0},
    "pairwise": {"mu": 0.0, "sigma": 1.0, "rho": 0.5},
}
MAIN = ("default", "normalised", "bootstrap")
CELLS = [(setting, n, MAIN) for n in (10, 20, 50) for setting in TRUTH]
CELLS += [("regression", n, ("normalised", "joint prior")) for n in (15, 30)]
CELLS += [("regression", 20, ("joint prior",))]


def fitter(setting, n, rng):
    """Draw a sample, and return a function that fits it with the defaults or as the papers do."""
    if setting == "regression":
        table = pd.DataFrame(rng.standard_normal((n, 2)), columns=["x1", "x2"])
        table["y"] = 1 + table["x1"] + table["x2"] + rng.standard_normal(n)
        stated = {"score": sr.Tsallis(1.25), "information": "expected"}
        return lambda default: sr.regress("y ~ x1 + x2", table, **({} if default else stated))
    if setting == "von Mises":
        model, x = sr.VonMises(), rng.vonmises(0, 3, n)
        options = {"score": sr.Hyvarinen(), "fixed": {"mu": 0}}
    else:
        model, options = sr.EquicorrelatedNormal(10), {}
        x = (rng.standard_normal((n, 1)) + rng.standard_normal((n, 10))) / np.sqrt(2)
    return lambda default: sr.fit(
        model, x, information="auto" if default else "expected", **options
    )


def arguments(setting, posterior, fitted):
    if posterior in ("default", "bootstrap") or setting == "von Mises":
        return {"calibration": "bootstrap" if posterior == "bootstrap" else "normalised"}
    chart = fitted.objective.chart
    centre = chart.to_line(fitted.named[0])
    errors = np.sqrt(np.diag(fitted.covariance[0])) / chart.slope(centre)
    reach = 12 if setting == "regression" else 10
    box = chart.from_line(centre + np.outer([-reach, reach], errors))
    return {
        "prior": "godambe" if posterior == "joint prior" else "reference",
        "coordinates": {"sigma": "log"} | ({"rho": "logit"} if setting == "pairwise" else {}),
        "bounds": dict(zip(fitted.objective.names, box.T, strict=True)),
    }


def replicate(setting, n, posteriors, seed):
    """For each posterior, its limits (2, k), NaN if it failed, and its time."""
    fit, fits, done = fitter(setting, n, np.random.default_rng(seed)), {}, {}
    for posterior in posteriors:
        default, limits = posterior == "default", np.full((2, len(TRUTH[setting])), np.nan)
        try:
            fitted = fits[default] = fits.get(default) or fit(default)._fitted
            options = arguments(setting, posterior, fitted)
            if (key := (id(fitted), repr(options))) not in done:
                rng, start = np.random.default_rng([*seed, 1]), time.process_time()
                limits = weigh(*prepare(fitted, rng, **options), rng, 3000).interval(0.05).T
                done[key] = limits, time.process_time() - start
            yield done[key]
        except sr.InferenceError:
            yield limits, np.nan


def cell(setting, n, posteriors, samples):
    key = list(TRUTH).index(setting)
    runs = [list(replicate(setting, n, posteriors, [key, n, index])) for index in range(samples)]
    for posterior, results in zip(posteriors, zip(*runs, strict=True), strict=True):
        limits, seconds = (np.array(part) for part in zip(*results, strict=True))
        for j, (parameter, truth) in enumerate(TRUTH[setting].items()):
            lower, upper = limits[:, :, j].T
            coverage = np.mean((lower <= truth) & (truth <= upper))
            yield {
                "setting": setting,
                "n": n,
                "posterior": posterior,
                "parameter": parameter,
                "coverage": coverage,
                "se": np.sqrt(coverage * (1 - coverage) / samples),
                "below": np.mean(upper < truth),
                "above": np.mean(lower > truth),
                "failed": np.isnan(lower).mean(),
                "median_length": np.nanmedian(upper - lower),
                "samples": samples,
                "seconds": np.nanmean(seconds),
            }


def write(table):
    """Write every figure, and the book's narrower table of percentages."""
    results = Path(__file__).parent / "results"
    table.to_csv(results / "posterior_coverage.csv", index=False)
    shown = table[table["posterior"].isin(MAIN[:2]) & table["n"].isin((10, 20, 50))]
    wide = shown.pivot_table("coverage", ["setting", "parameter"], ["posterior", "n"])
    rows = pd.MultiIndex.from_frame(shown[["setting", "parameter"]].drop_duplicates())
    columns = pd.MultiIndex.from_product([MAIN[:2], (10, 20, 50)])
    wide = 100 * wide.reindex(rows, columns=columns).rename_axis(["Setting", "Parameter"])
    wide.columns = [f"{posterior[:4].removesuffix('a')}. {n}" for posterior, n in wide.columns]
    wide.to_csv(results / "posterior_coverage_table.csv", float_format="%.1f")


def main():
    samples, tables = int(sys.argv[1]) if sys.argv[1:] else SAMPLES, []
    for setting, n, posteriors in CELLS:
        tables.append(pd.DataFrame(cell(setting, n, posteriors, samples)).round(4))
        print(tables[-1].to_string(index=False), flush=True)
        write(pd.concat(tables))


if __name__ == "__main__":
    main()
