"""The default score of a response whose support has an end is that of its logarithm."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import logit

import srlib as sr
from tests.families import BETA

LOGGED = sr.Tsallis(1.4, log_scale=True)


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (sr.Exponential(), lambda rate: stats.expon(scale=1 / rate)),
        (sr.Gamma(), lambda mean, shape: stats.gamma(shape, scale=mean / shape)),
        (sr.Weibull(), lambda scale, shape: stats.weibull_min(shape, scale=scale)),
    ],
)
def test_the_total_score_and_the_weights_are_those_of_the_density_of_log_y(model, law):
    y = np.random.default_rng(1).gamma(0.5, 3, 60)
    fit = sr.fit(model, y, score=LOGGED)
    logpdf, grid = law(**fit.params).logpdf, np.linspace(-80, 8, 200_001)
    heights, rows = logpdf(np.exp(grid)) + grid, logpdf(y) + np.log(y)
    area = integrate.trapezoid(np.exp(1.4 * heights), grid)
    assert_allclose(fit.total_score, np.sum(0.4 * area - 1.4 * np.exp(0.4 * rows)), 1e-7)
    assert_allclose(fit.weights, np.exp(0.4 * (rows - heights.max())), 1e-6)


def test_a_weibull_regression_is_a_gumbel_regression_of_minus_log_y():
    rng = np.random.default_rng(2)
    x = rng.normal(size=50)
    data = {"x": x, "y": np.exp(1 + x) * rng.weibull(0.6, 50)}
    ours = sr.regress("y ~ x", data, model=sr.Weibull(), score=LOGGED).params
    theirs = sr.regress("I(-np.log(y)) ~ x", data, model=sr.Gumbel(), score=sr.Tsallis(1.4)).params
    assert_allclose(ours, [-theirs["Intercept"], -theirs["x"], 1 / theirs["sigma"]], 1e-6)


def test_a_users_model_with_two_ends_is_scored_by_its_log_odds():
    y = np.random.default_rng(3).beta(0.4, 0.6, 80)
    odds = sr.Model(
        lambda x, a, b: a * x - (a + b) * sp.log(1 + sp.exp(x)) - sp.log(sp.beta(a, b)),
        params={"a": "positive", "b": "positive"},
    )
    expected = sr.fit(odds, logit(y), score=sr.Tsallis(1.4))
    found = sr.fit(BETA, y, score=LOGGED)
    assert_allclose(found.params, expected.params, 1e-6)
    assert_allclose(found.bse, expected.bse, 1e-4)
    assert sr.fit(BETA, y).score.log_scale


@pytest.mark.parametrize("shape", [0.3, 0.6])
def test_a_fifth_of_the_rows_far_too_high_do_not_carry_away_a_gamma_with_a_pole(shape):
    rng, errors = np.random.default_rng(4), []
    for _ in range(8):
        x = rng.normal(size=100)
        mean = np.exp(1 + x / 2)
        data = {"x": x, "y": np.r_[200 * mean[:20], rng.gamma(shape, mean[20:] / shape)]}
        fits = (sr.regress("y ~ x", data, model=sr.Gamma(), score=s) for s in (None, sr.LogScore()))
        errors.append([fit.params["Intercept"] - 1 for fit in fits])
    ours, likelihood = np.abs(np.mean(errors, axis=0)) * np.sqrt(8 * 80 * shape)
    assert ours < 4 < likelihood


def test_zeros_count_as_the_small_values_that_they_are():
    y = np.round(np.random.default_rng(5).exponential(2.5, 4000))
    fit = sr.fit(sr.Exponential(), y)
    assert not fit.score.log_scale
    assert fit.weights[y == 0].min() == 1
    assert abs(fit.params["rate"] - 0.4) < 4 * fit.bse["rate"]
    with pytest.raises(sr.InferenceError, match="Leave out log_scale"):
        sr.fit(sr.Exponential(), y, score=LOGGED)


def test_a_model_on_the_line_has_no_log_scale():
    with pytest.raises(sr.InferenceError, match="Normal has no such scale"):
        sr.fit(sr.Normal(), [1.0, 2.0, 4.0], score=LOGGED)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.floats(-12, 12))
def test_the_units_of_a_rounded_response_change_nothing(decades):
    y = np.ceil(np.random.default_rng(6).gamma(2, 2, 80))
    y[:8] = 400
    plain, scaled = (sr.fit(sr.Gamma(), unit * y) for unit in (1, 10**decades))
    assert_allclose(scaled.params / [10**decades, 1], plain.params, 1e-5)
    assert plain.params["mean"] < 6
