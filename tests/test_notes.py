"""A summary names what the data show, and seldom anything else."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.special import expit

import srlib as sr

FINDINGS = ("spread is unequal", "-dispersed", "shape is not normal", "serial correlation")
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, 300))
RNG = np.random.default_rng(1)
COUNTS = RNG.poisson(np.exp(1 + X / 2) * RNG.gamma(2, 1 / 2, 300))


def notes(y, formula="y ~ x + z", **options):
    data = {"x": X[: len(y)], "z": Z[: len(y)], "g": Z[: len(y)] > 0.5, "y": y}
    return " ".join(sr.regress(formula, data, **options).summary(method="wald").notes)


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        (NOISE * np.exp(Z / 2), {}, "it grows with 'z'"),
        (NOISE * np.hypot(0.5, X), {}, "grows with the distance of 'x'"),
        (NOISE * (1 + 2 * (Z > 0.5)), {"formula": "y ~ x + g"}, "unequal between levels"),
        (np.exp(NOISE / 2), {}, "shape is not normal"),
        (signal.lfilter([1], [1, -0.5], NOISE), {}, "serial correlation of 0."),
        (COUNTS, {"model": sr.Poisson()}, "over-dispersed. They are fitted as negative binomial"),
        (COUNTS, {"model": sr.Poisson(), "score": sr.LogScore()}, "data are over-dispersed"),
        (RNG.binomial(10, 0.7, 300), {"model": sr.Poisson()}, "data are under-dispersed"),
        (NOISE + 5 * (np.arange(300) % 5 == 0), {}, "Gamma was raised from 1.2245"),
    ],
)
def test_a_misfit_is_named(y, options, words):
    assert words in notes(y, **options)


def test_clean_samples_seldom_get_a_finding():
    rng = np.random.default_rng(2)
    found = [
        any(word in text for word in FINDINGS)
        for text in (notes(rng.normal(size=60)) for _ in range(200))
    ]
    assert np.mean(found) < 0.015 + 3.5 * np.sqrt(0.015 / 200)


@pytest.mark.parametrize(
    ("model", "y"),
    [(sr.Binomial(), RNG.binomial(1, expit(X))), (sr.Poisson(), RNG.poisson(np.exp(X / 2 - 1)))],
)
def test_residuals_of_discrete_responses_are_normal(model, y):
    data = pd.DataFrame({"x": X, "y": y})
    first, second = (
        sr.regress("y ~ x", rows, model=model).diagnostics()["residual"]
        for rows in (data, data[::-1])
    )
    assert stats.kstest(first, "norm").pvalue > 0.001
    assert abs(first.std() - 1) < 3.5 / np.sqrt(600)
    assert (first - second).abs().max() < 1e-6


def test_competing_minima_are_both_shown():
    fit = sr.regress("Calls ~ Year", sr.datasets.telef(), start="likelihood", score=sr.Tsallis(1.3))
    shown = fit.summary(method="wald").table
    assert shown.loc["Year", "rival"] == pytest.approx(0.11, abs=0.01)
    assert shown.loc["Year", "estimate"] > 0.3
