"""Takeuchi's criterion and the prequential Hyvärinen score."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats

import srlib as sr
from tests.families import BETA

CLASSICAL = {"score": sr.LogScore(), "information": "expected"}
FORMULAS = ["y ~ 1", "y ~ x0", "y ~ x0 + x1", "y ~ x0 + x1 + x2"]


def table(n=60, seed=1, outliers=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3))).add_prefix("x")
    data["y"] = data["x0"] + 0.7 * data["x1"] + rng.normal(size=n) + 10 * (data.index < outliers)
    return data.assign(g=rng.choice(list("abc"), n), size=rng.gamma(2, np.exp(data["x0"] / 2)))


def compared(data, criterion="takeuchi", formulas=FORMULAS, **options):
    return sr.compare({f: sr.regress(f, data, **options) for f in formulas}, criterion)


def test_under_the_log_score_it_is_half_of_aic():
    peers = {formula: smf.ols(formula, table()).fit() for formula in FORMULAS}
    found = compared(table(), **CLASSICAL)
    assert found["criterion"].is_monotonic_increasing
    assert_allclose(found["criterion"], [peers[f].aic / 2 + 1 for f in found.index])
    rows = [stats.norm.logpdf(p.resid, 0, p.resid.std(ddof=0)) for p in map(peers.get, found.index)]
    assert_allclose(found["se"], np.sqrt(60) * np.std(np.subtract(rows, rows[0]), axis=1, ddof=1))


def test_fits_are_compared_at_their_largest_gamma():
    data, score = table(outliers=6), sr.Tsallis(1.5)
    fits = {
        "plain": sr.regress("y ~ x0", data, score=sr.Tsallis(1.2), information="expected"),
        "larger": sr.regress("y ~ x0 + x1", data, score=score, information="expected"),
    }
    refit = sr.regress("y ~ x0", data, score=score, information="expected")
    design = pd.DataFrame({"Intercept": 1.0, "x0": data["x0"]})
    known = sr.information(sr.Normal(), score, refit.params, design=design)
    expected = refit.total_score + np.trace(np.linalg.solve(known.K, known.J))
    assert sr.compare(fits).loc["plain", "criterion"] == pytest.approx(expected, 1e-7)


def test_among_outliers_the_true_model_wins_more_often_than_by_aic():
    right = [
        [
            compared(table(40, seed, 4), **options).index[0] == FORMULAS[2]
            for options in ({}, CLASSICAL)
        ]
        for seed in range(40)
    ]
    gains = -np.diff(np.array(right, dtype=float))
    assert gains.mean() > 2.5 * stats.sem(gains)[0]


def test_families_are_compared_on_one_scale():
    data = table(400)
    models = {"normal": sr.Normal(), "gamma": sr.Gamma(), "exponential": sr.Exponential()}
    fits = {name: sr.regress("size ~ x0", data, model=model) for name, model in models.items()}
    assert sr.compare(fits).index[0] == "gamma"
    assert "log_scale" not in sr.compare(fits).attrs["score"]
    del fits["normal"]
    assert "log_scale" in sr.compare(fits).attrs["score"]
    assert sr.compare(fits, "hyvarinen").index[0] == "gamma"


def test_a_logit_scale_is_not_compared_with_a_log_scale():
    y = np.random.default_rng(0).beta(8, 2, 300)
    assert sr.compare({"gamma": sr.fit(sr.Gamma(), y), "beta": sr.fit(BETA, y)}).index[0] == "beta"


def student_scores(X, y, first):
    """l'' + l'² / 2 for the predictive t of each row, under the prior 1 / sigma."""
    for i in range(first, len(y)):
        beta, (squares,), *_ = np.linalg.lstsq(X[:i], y[:i])
        df, gap = i - X.shape[1], y[i] - X[i] @ beta
        width = squares * (1 + X[i] @ np.linalg.solve(X[:i].T @ X[:i], X[i]))
        slope = -(df + 1) * gap / (width + gap**2)
        yield -(df + 1) * (width - gap**2) / (width + gap**2) ** 2 + slope**2 / 2


@pytest.mark.parametrize(("n", "unit", "shift"), [(50, 1, 0), (50, 1e-6, 0), (300, 1e4, 1e7)])
def test_the_hyvarinen_criterion_of_a_normal_regression_is_the_closed_form(n, unit, shift):
    data, formulas = table(n), [*FORMULAS, "y ~ x0 + g"]
    data["y"] = data["y"] * unit + shift
    designs = {formula: smf.ols(formula, data).exog for formula in formulas}
    first = next(
        i
        for i in range(5, n)
        if all(np.linalg.matrix_rank(X[:i]) == X.shape[1] for X in designs.values())
    )
    found = compared(data, "hyvarinen", formulas)
    assert found.attrs["rows"] == n - first
    expected = [sum(student_scores(designs[f], data["y"].to_numpy(), first)) for f in found.index]
    assert_allclose(found["criterion"], expected, 1e-4)


def test_laplace_s_approximation_is_near_quadrature_for_a_positive_response():
    """Under a flat prior in log(rate), the exact predictive is Lomax, and Laplace's is too."""
    y = table(30)["size"].to_numpy()
    fits = {
        "exponential": sr.fit(sr.Exponential(), y),
        "held": sr.fit(sr.Gamma(), y, fixed={"shape": 1}),
    }
    found = sr.compare(fits, "hyvarinen")

    def log_marginal(i, u):
        total = y[:i].sum() + np.exp(u)
        return u + np.log(
            integrate.quad(lambda r: r**i * np.exp(-r * total), 0, 30 * (i + 1) / total, epsabs=0)[
                0
            ]
        )

    expected, h = 0, 0.02
    for i in range(1, 30):
        below, middle, above = (log_marginal(i, np.log(y[i]) + step) for step in (-h, 0, h))
        expected += (above - 2 * middle + below) / h**2 + ((above - below) / (2 * h)) ** 2 / 2
    assert_allclose(found["criterion"], expected, 2e-3)


@pytest.mark.parametrize(
    ("other", "criterion", "words"),
    [
        (lambda d: sr.regress("size ~ x0", d[1:]), "takeuchi", "same rows"),
        (lambda d: sr.regress("size ~ x0", d[::-1]), "hyvarinen", "same order"),
        (lambda d: sr.regress("np.log(size) ~ x0", d), "takeuchi", "different responses"),
        (lambda d: sr.regress("size ~ x0", d, score=sr.CRPS()), "takeuchi", "different kinds"),
        (lambda d: sr.regress("size ~ x0", d, var_weights="size"), "takeuchi", "var_weights"),
        (lambda d: sr.regress("size ~ x0", d, model=sr.Poisson()), "takeuchi", "one kind"),
        (lambda d: sr.regress("size ~ x0", d, model=sr.Gamma()), "hyvarinen", "one support"),
        (lambda d: sr.regress("size ~ I(x0 == x0.iloc[-1])", d), "hyvarinen", "until row 60"),
        (lambda d: sr.regress("size ~ x0", d, information="expected"), "takeuchi", "penalties"),
        (lambda _: 3, "takeuchi", "two or more fits"),
    ],
)
def test_refusals(other, criterion, words):
    data = table().assign(size=lambda rows: np.ceil(3 * rows["size"]))
    with pytest.raises(sr.InferenceError, match=words):
        sr.compare({"one": sr.regress("size ~ x0", data), "other": other(data)}, criterion)
