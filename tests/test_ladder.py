"""The default estimator: it resists outliers, and costs little where there are none."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.special import expit

import srlib as sr
from srlib.engine import tuning
from srlib.engine.estimation import estimate
from srlib.inference.intervals import limits
from srlib.reading.sides import Side
from srlib.reading.specification import specify
from tests.checks import share_off

EFFICIENT = 1.2245


def batch(X, y, score=None):
    objective = specify(
        sr.Normal(), score, y, None, [Side([f"b{j}" for j in range(X.shape[1])], X)]
    )
    return estimate(objective, default=score is None, rivals=False)


def design(n, p, rng):
    return np.c_[np.ones(n), rng.normal(size=(n, p - 1))]


def misses(found, j):
    """The share of samples whose default interval for parameter ``j`` misses zero."""
    size = len(found.solution.theta)
    fits, rng = found, np.random.default_rng(0)
    lower, upper = limits(fits, np.full(size, j), 0.05, "auto", rng)[0].T
    return 1 - np.mean((lower <= 0) & (upper >= 0))


@pytest.mark.parametrize(("share", "distance"), [(0.2, 6), (0.3, 6), (0.3, 10)])
def test_intervals_cover_beside_a_group_of_outliers(share, distance):
    rng = np.random.default_rng(distance)
    X = design(100, 3, rng)
    y = rng.normal(size=(400, 100)) + distance * (np.arange(100) < 100 * share)
    assert share_off(misses(batch(X, y), 0), 0.05, 400) < 4
    if distance == 6:
        assert misses(batch(X, y, sr.Tsallis()), 0) > 0.2


def test_the_start_prefers_the_bulk_to_a_tight_group_at_high_leverage():
    """Good leverage points lie beyond the bad ones, as in Hawkins, Bradu and Kass's example."""
    rng = np.random.default_rng(1)
    X = np.r_[rng.normal(size=(60, 3)), rng.normal([6, 12, 18], 0.5, (10, 3))]
    X = np.r_[X, rng.normal([6, 18, 18], 3, (4, 3))]
    y = rng.normal(size=74) + 18 * (np.arange(74) // 10 == 6)
    fit = sr.regress("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y))
    assert list(fit.weights.index[fit.weights < 0.01]) == list(range(60, 70))
    assert fit.posterior(rng=1, ess=500).draws.iloc[:, :4].median().between(-0.4, 0.4).all()


def clean_samples(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return [(design(n, p, rng), rng.normal(size=(100, n))) for _ in range(8)]


@pytest.mark.parametrize(
    ("n", "p", "least"), [(20, 6, 0.75), (20, 8, 0.75), (50, 5, 0.9), (200, 3, 0.9)]
)
def test_clean_data_pay_little(n, p, least):
    raised, ratios = [], []
    for X, y in clean_samples(n, p):
        found = batch(X, y)
        raised.append(found.objective.gamma * np.ones(100) > EFFICIENT + 1e-9)
        plain = y @ found.objective.design.matrix / n
        ratios.append(np.square(plain).sum() / np.square(found.solution.theta[:, :p]).sum())
    assert np.mean(raised) < 0.02 + 2 * np.sqrt(0.02 / 800)
    assert np.mean(ratios) > least - 2 * np.std(ratios) / np.sqrt(8)


def test_that_rate_would_notice_a_lax_critical_value(monkeypatch):
    monkeypatch.setattr(tuning, "chdtri", lambda k, _: 0.3 * k)
    X, y = clean_samples(50, 3)[0]
    assert np.mean(batch(X, y).choice.height > 0) > 0.1


def test_with_no_remote_row_the_default_is_the_efficient_rung():
    rng = np.random.default_rng(3)
    data = {"x": rng.normal(size=80), "y": rng.normal(size=80)}
    default, given = (sr.regress("y ~ x", data, score=s) for s in (None, sr.Tsallis(EFFICIENT)))
    assert default.score == given.score
    assert_allclose(default.params[:2], given.params[:2], rtol=1e-6)


def test_remote_outliers_alone_neither_raise_gamma_nor_inflate_sigma():
    x = np.random.default_rng(0).normal(size=30_000) + 50 * (np.arange(30_000) < 9000)
    fit = sr.fit(sr.Normal(), x)
    assert fit.score.gamma == EFFICIENT
    assert abs(fit.params["sigma"] - 1) < 4 * fit.bse["sigma"]
    assert fit.bse["mu"] == pytest.approx((21_000 * 0.95) ** -0.5, rel=0.03)
    assert sr.fit(sr.Normal(), x, score=sr.Tsallis()).params["sigma"] > 1 + 4 * fit.bse["sigma"]


def test_a_users_model_climbs_the_same_ladder():
    logistic = sr.Model(
        lambda x, m, s: -(x - m) / s - sp.log(s) - 2 * sp.log(1 + sp.exp(-(x - m) / s)),
        params={"m": "real", "s": "positive"},
    )
    x = np.random.default_rng(0).logistic(size=300) + 12 * (np.arange(300) < 75)
    fit = sr.fit(logistic, x)
    assert abs(fit.params["m"]) < 3 * fit.bse["m"] < 0.6
    assert sr.fit(logistic, x, score=sr.Tsallis()).params["m"] > 0.6


@pytest.mark.parametrize("seed", range(3))
def test_rounded_responses_are_no_exact_fit(seed):
    x, e = np.random.default_rng(seed).normal(size=(2, 200))
    fit = sr.regress("y ~ x", {"x": x, "y": np.round(3 + 0.2 * x + 0.55 * e)})
    assert abs(fit.params["x"] - 0.2) < 3.5 * fit.bse["x"]
    assert fit.params["sigma"] > 0.4


def test_efficiency_is_judged_at_the_fit():
    """A shape near 0.15 gives the score infinite variance from gamma = 1.09."""
    x, e = np.random.default_rng(1).normal(size=(2, 100))
    fit = sr.regress("y ~ x", {"x": x, "y": np.exp(1 + x + 4 * e)}, model=sr.Gamma())
    assert np.isfinite(fit.bse).all()


@pytest.mark.parametrize("seed", range(6))
def test_far_out_covariates_do_not_carry_a_logistic_fit(seed):
    rng, wrong = np.random.default_rng(seed), np.arange(150) < 30
    x = rng.normal(size=150)
    data = {"x": np.where(wrong, 5 + x / 2, x), "y": rng.binomial(1, expit(1.5 * x)) * ~wrong}
    fit = sr.regress("y ~ x", data, model=sr.Binomial())
    assert abs(fit.params["x"] - 1.5) < 3.5 * fit.bse["x"]
    assert fit.weights[wrong].median() < 0.01
    assert "far-out covariates" in str(fit.summary())
    assert sr.regress("y ~ x", data, model=sr.Binomial(), score=sr.Tsallis()).params["x"] < 0.3


def test_a_wide_level_is_not_taken_for_outliers():
    rng, wide = np.random.default_rng(0), np.arange(80) < 20
    X, y = np.c_[np.ones(80), wide], rng.normal(size=(600, 80)) * (1 + 3 * wide)
    assert share_off(misses(batch(X, y), 1), 0.05, 600) < 3.5
    assert misses(batch(X, y, sr.Tsallis(1.5)), 1) > 0.09
    fit = sr.regress("y ~ g", {"y": y[0], "g": wide * 1})
    narrow, broad = np.diff(fit.predict({"g": [0, 1]}).filter(like="obs"))[:, 0]
    assert 2 < broad / narrow < 6


def test_monitor_passes_through_the_estimate():
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(2, 100))
    fit = sr.regress("y ~ x", {"x": x, "y": e + 5 * (np.arange(100) < 20)})
    assert fit.score.gamma > 1.3
    path = fit.monitor([EFFICIENT, fit.score.gamma]).xs("estimate", axis=1, level=1)
    assert_allclose(path.iloc[1], fit.params, rtol=1e-3, atol=1e-3)
    assert path.iloc[0]["Intercept"] > 0.5 > fit.params["Intercept"]


@pytest.mark.parametrize("score", [None, sr.Tsallis("auto")])
@pytest.mark.parametrize("model", [sr.Normal(), sr.Poisson()])
def test_a_batch_gets_the_estimates_and_errors_of_single_fits(model, score):
    """`coverage` fits its samples in batches."""
    rng = np.random.default_rng(5)
    X = design(50, 2, rng)
    y = rng.poisson(np.exp(2 + X[:, 1] / 4), (6, 50)) + 18.0 * (rng.random((6, 50)) < 0.15)
    objective = specify(model, score, y, None, [Side(["Intercept", "x"], X)])
    fits = estimate(objective, default=score is None, rivals=False)
    for sample, named, errors in zip(y, fits.named, fits.errors, strict=True):
        fit = sr.regress("y ~ x", {"x": X[:, 1], "y": sample}, model=model, score=score)
        assert (np.abs(fit.params[:2] - named[:2]) < 0.01 * errors[:2]).all()
        assert_allclose(fit.bse, errors, rtol=0.01)


def test_a_near_group_at_high_leverage_does_not_drag_the_start():
    rng, wrong = np.random.default_rng(0), np.arange(1000) < 200
    X = design(1000, 3, rng)
    X[wrong, 1] = 3 + X[wrong, 1] / 2
    y = rng.normal(size=(40, 1000)) - 4 * wrong
    slopes = (found := batch(X, y)).solution.theta @ found.objective.basis[1]
    assert np.median(np.abs(slopes)) < 0.2 < np.abs(np.linalg.lstsq(X, y.T)[0][1]).min()
