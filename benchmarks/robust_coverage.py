"""Do the default intervals and posteriors cover when the model is wrong, and at what price?

Each sample has 200 rows and one standard normal covariate, with a new design every 50 samples.
Intervals are `conf_int()`'s, and posteriors are the default one, integrated by importance
sampling. Both are compared with those from the expected information on the same samples. A sample
with no answer counts as a miss. Counts, which are slower, get half as many samples.
A second study counts how often "auto" leaves a true model.

Run `python benchmarks/robust_coverage.py`, which takes about 15 minutes on one core.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

import srlib as sr
from srlib.bayes.preparation import weighted_draws
from srlib.engine.choice import choose
from srlib.engine.estimation import estimate
from srlib.engine.fitted import fit_one
from srlib.inference.intervals import limits
from srlib.inference.profile import Fits
from srlib.reading.specification import specify, specify_at

RESULTS = Path(__file__).parent / "results"
N, BLOCK = 200, 50
INTERVALS, POSTERIORS, TRUE_MODELS = 3000, 600, 2000
NAMES, TRUTH = ("intercept", "slope"), np.array([1.0, 0.5])


def line(x):
    return TRUTH[0] + TRUTH[1] * x


def normal_errors(spread):
    def draw(rng, n, size):
        x = rng.normal(size=n)
        return x, line(x) + spread(x) * rng.normal(size=(size, n)), None

    return draw


def outliers(rng, n, size):
    x, y, _ = normal_errors(np.ones_like)(rng, n, size)
    y[:, : n // 20] += 10
    return x, y, None


def bad_leverage(rng, n, size):
    x = rng.normal(size=n)
    x[: n // 20] = rng.normal(4, 0.5, n // 20)
    y = line(x) + rng.normal(size=(size, n))
    y[:, : n // 20] -= 10
    return x, y, None


def clusters(rng, n, size):
    """Thirty groups of unequal size, which share half the variance of both x and the errors."""
    groups = np.r_[np.arange(30), rng.choice(30, n - 30, p=rng.dirichlet(np.full(30, 5)))]
    x, errors = np.split(
        rng.normal(size=(size + 1, 30))[:, groups] + rng.normal(size=(size + 1, n)), [1]
    )
    return x[0] / np.sqrt(2), line(x / np.sqrt(2)) + errors / np.sqrt(2), groups


def counts(dispersion):
    """Negative binomial counts, whose variance is ``dispersion`` times their mean."""

    def draw(rng, n, size):
        x = rng.normal(size=n)
        rate = rng.gamma(np.exp(line(x)) / (dispersion - 1), dispersion - 1, (size, n))
        return x, rng.poisson(rate).astype(float), None

    return draw


class Setting(NamedTuple):
    draw: Callable
    model: sr.Model = sr.Normal()
    score: sr.Score | None = None
    expected_posterior: bool = False


SETTINGS = {
    "clean": Setting(normal_errors(np.ones_like), expected_posterior=True),
    "5% outliers": Setting(outliers, expected_posterior=True),
    "5% bad leverage": Setting(bad_leverage),
    "sd exp(x/2)": Setting(normal_errors(lambda x: np.exp(x / 2))),
    "sd √(1+x²)": Setting(normal_errors(lambda x: np.hypot(1, x))),
    "30 clusters": Setting(clusters),
    "dispersion 3": Setting(counts(3), sr.Poisson()),
    "dispersion 3, log score": Setting(counts(3), sr.Poisson(), sr.LogScore()),
    "dispersion 1.3, log score": Setting(counts(1.3), sr.Poisson(), sr.LogScore()),
}


def problem_of(setting, x, y):
    return specify(setting.model, setting.score, y, None, NAMES, np.c_[np.ones_like(x), x])


def intervals(problem, reconcile, information, groups, rng):
    """The limits (samples, 2 coefficients, 2), and which samples were corrected."""
    found = estimate(problem, reconcile=reconcile, information=information, groups=groups)
    choice = choose(found.problem, found.solution.theta, information, groups)
    fits = Fits.of(found, choice.sandwich, ~choice.corrected, choice.df, groups)
    ends = [limits(fits, np.full(len(problem.x), j), 0.05, "auto", rng)[0] for j in range(2)]
    return np.stack(ends, axis=1), choice.corrected


def posteriors(problem, reconcile, information, groups, rng, count):
    ends = np.full((count, 2, 2), np.nan)
    for i in range(count):
        try:
            one = replace(problem, x=problem.x[i : i + 1])
            fitted = fit_one(one, None, information, reconcile=reconcile, groups=groups)
            ends[i] = weighted_draws(fitted, rng).interval(0.05)[:2]
        except sr.InferenceError:
            pass
    return ends


def study(label, setting, rng):
    print(label, flush=True)
    reconcile = setting.score is None
    ends = {(kind, info): [] for kind in ("interval", "posterior") for info in ("auto", "expected")}
    corrected, count = [], BLOCK * POSTERIORS // INTERVALS
    for _ in range(INTERVALS // BLOCK // (2 if setting.model.support.whole else 1)):
        x, y, groups = setting.draw(rng, N, BLOCK)
        problem = problem_of(setting, x, y)
        for info, used in (("auto", groups), ("expected", None)):
            found, flags = intervals(problem, reconcile, info, used, rng)
            ends["interval", info].append(found)
            if info == "auto":
                corrected.append(flags)
            if count and (info == "auto" or setting.expected_posterior):
                ends["posterior", info].append(
                    posteriors(problem, reconcile, info, used, rng, count)
                )
    ends = {key: np.concatenate(parts) for key, parts in ends.items() if parts}
    for (kind, info), both in ends.items():
        for j, name in enumerate(NAMES):
            lower, upper = both[:, j].T
            covered = np.mean((lower <= TRUTH[j]) & (TRUTH[j] <= upper))
            yield {
                "setting": label,
                "kind": kind,
                "information": info,
                "parameter": name,
                "samples": len(both),
                "coverage": covered,
                "se": np.sqrt(covered * (1 - covered) / len(both)),
                "failed": np.isnan(upper - lower).mean(),
                "length": np.nanmean(upper - lower),
                "corrected": np.mean(corrected) if info == "auto" else 0.0,
            }


def true_models(rng):
    """The share of samples from the model on which "auto" leaves the expected information."""
    two_modes = sr.Model(
        lambda x, a, b, c: a * sp.cos(x) + b * sp.sin(x) + c * sp.cos(2 * x),
        params=dict.fromkeys("abc", "real"),
        support="circle",
        normalised=False,
    )
    usual = (sr.LogScore(), sr.Tsallis(1.25), sr.Brier(), sr.Hyvarinen())
    models = {
        "Normal": (sr.Normal(), {"mu": 0, "sigma": 1}, 0, usual),
        "Exponential": (sr.Exponential(), {"rate": 1}, 0, usual),
        "Von Mises": (sr.VonMises(), {"mu": 0, "kappa": 2}, 0, usual),
        "Two modes, unnormalised": (two_modes, {"a": 0.4, "b": 0.3, "c": 1}, 0, usual[3:]),
        "Normal, 2 coefficients": (sr.Normal(), {"sigma": 1}, 2, usual[:3]),
        "Normal, 4 coefficients": (sr.Normal(), {"sigma": 1}, 4, usual[:3]),
        "Poisson, 2 coefficients": (sr.Poisson(), {}, 2, usual[:2]),
    }
    for label, (model, theta, p, scores) in models.items():
        for n in (5, 10, 20, 50, 200)[p > 3 :]:
            design = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("b").assign(b0=2.0)
            truth = dict.fromkeys(design.columns[:p], 0.5) | theta
            for score in scores:
                problem, point = specify_at(model, score, truth, None, design if p else None, n)
                found = estimate(problem.simulate(point, rng, TRUE_MODELS), rivals=False)
                kept = np.flatnonzero(found.solution.status == 0)
                left = choose(
                    found.problem.take(kept), found.solution.theta[kept], "auto"
                ).corrected
                row = {"model": label, "n": n, "score": str(score), "samples": len(kept)}
                yield row | {"corrected": left.mean()}


def for_the_book(table):
    """Percentages for the slope, one row for each setting."""
    slope = (
        table[table["parameter"] == "slope"]
        .set_index(["kind", "information", "setting"])
        .sort_index()
    )
    default, expected = slope.loc["interval", "auto"], slope.loc["interval", "expected"]
    columns = {
        "Corrected": default["corrected"],
        "Expected information": expected["coverage"],
        "Default interval": default["coverage"],
        "Default posterior": slope.loc["posterior", "auto"]["coverage"],
        "Extra length": default["length"] / expected["length"] - 1,
    }
    return 100 * pd.DataFrame(columns).loc[list(SETTINGS)].rename_axis("Setting")


def main(parts):
    if "wrong" in parts:
        streams = np.random.default_rng(1).spawn(len(SETTINGS))
        studies = (study(*item, rng) for item, rng in zip(SETTINGS.items(), streams, strict=True))
        table = pd.DataFrame([row for rows in studies for row in rows])
        table.to_csv(RESULTS / "robust_coverage.csv", index=False, float_format="%.4f")
        for_the_book(table).to_csv(RESULTS / "robust_coverage_table.csv", float_format="%.1f")
    if "true" in parts:
        table = pd.DataFrame(true_models(np.random.default_rng(2)))
        table.to_csv(RESULTS / "auto_information.csv", index=False, float_format="%.4f")
        worst = 100 * table.pivot_table("corrected", "model", "n", "max", sort=False)
        worst = worst.add_prefix("n = ").rename_axis("Model")
        worst.to_csv(RESULTS / "auto_information_table.csv", float_format="%.1f", na_rep="–")


if __name__ == "__main__":
    main(sys.argv[1:] or ["wrong", "true"])
