"""Wild values and thin levels, which the default must set aside and not stumble over."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import srlib as sr


def line(n, seed):
    x, e = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"x": x, "y": x + e, "g": np.arange(n) % 3})


def agree(fit, other, names):
    return ((fit.params - other.params)[names].abs() < 0.3 * other.bse[names]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("error", [30, 200, 1e12])
@pytest.mark.parametrize("rows", [2, 3, 20])
def test_one_wild_response_in_a_level_of_any_size(rows, error, seed):
    data = line(100, seed)
    data.loc[: rows - 1, "g"] = 9
    data.loc[0, "y"] += error
    fit = sr.regress("y ~ x + C(g)", data)
    clean = sr.regress("y ~ x + C(g)", data[1:])
    assert fit.score.gamma > 1.22
    assert agree(fit, clean, ["x", "sigma"])
    lower, upper, _ = fit.conf_int(names="C(g)[T.9]").iloc[0]
    assert lower < clean.params["C(g)[T.9]"] < upper
    if rows > 3 or error > 30:  # three normal rows of a wide level lie like that once in twelve
        assert fit.weights[0] == 0
        assert agree(fit, clean, ["C(g)[T.9]"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("code", [-999, 50, 99])
def test_a_code_for_a_missing_covariate_in_a_count_regression(code, seed):
    data = line(60, seed)
    data["y"] = 1 + np.random.default_rng(seed).poisson(np.exp(1 + data.x / 2))
    data.loc[0, "x"] = code
    fit = sr.regress("y ~ x", data, model=sr.Poisson())
    assert fit.summary().table.notna().all(axis=None)
    assert fit.weights[0] == 0
    assert agree(fit, sr.regress("y ~ x", data[1:], model=sr.Poisson()), ["Intercept", "x"])


@pytest.mark.parametrize("score", [None, sr.Tsallis(1.3)], ids=str)
@pytest.mark.parametrize("code", [9999, 999_999, 9_999_999])
def test_a_rejected_row_of_extreme_leverage(code, score):
    data = line(60, 1).assign(z=np.random.default_rng(5).normal(size=60))
    near, far = (
        sr.regress("y ~ x + z", data.assign(x=np.r_[value, data["x"][1:]]), score=score)
        for value in (100, code)
    )
    assert "fitted exactly" not in str(far.summary(method="wald"))
    np.testing.assert_allclose([far.params, far.bse], [near.params, near.bse], 1e-3)
    found = far.posterior(rng=1, ess=500).draws["x"].median()
    assert abs(found - far.params["x"]) < 0.3 * far.bse["x"]


def test_a_code_too_large_to_set_aside_is_named():
    data = line(60, 1)
    data.loc[7, "x"] = 999_999_999
    with pytest.raises(sr.InferenceError, match=r"'x' is millions .* in row 7 .* NaN"):
        sr.regress("y ~ x", data)


@pytest.mark.parametrize("n", [9, 20, 200])
def test_counts_that_are_all_zero(n):
    with pytest.raises(sr.InferenceError, match="at an end of its range"):
        sr.fit(sr.Poisson(), np.zeros(n))


def test_a_wide_levels_spread_is_found_in_a_large_sample():
    data = line(6000, 0)
    data["y"] = (data.y - data.x) * np.array([1, 1, 4])[data.g]
    fit = sr.regress("y ~ C(g)", data)
    widths = np.diff(fit.predict({"g": [0, 1, 2]}).filter(like="obs"))[:, 0]
    assert widths / 3.92 == pytest.approx([1, 1, 4], rel=0.07)


def test_a_value_whose_square_overflows():
    x = line(30, 0).x
    assert agree(sr.fit(sr.Normal(), [*x, 1e300]), sr.fit(sr.Normal(), x), ["mu", "sigma"])


@pytest.mark.parametrize("score", [None, sr.LogScore()], ids=str)
def test_a_line_through_three_rows_has_the_limits_of_students_t(score):
    data = {"x": [150, 750, 1500], "y": [1, 2, 3]}
    fit, exact = sr.regress("y ~ x", data, score=score), stats.linregress(data["x"], data["y"])
    wanted = stats.t(1, exact.slope, exact.stderr).interval(0.95)
    for table in (fit.conf_int(), fit.posterior(rng=0).interval()):
        assert np.abs(table.iloc[1, :2].to_numpy() - wanted).max() < 0.2 * np.ptp(wanted)


def test_the_posterior_of_a_mean_of_four_has_the_confidence_limits():
    fit = sr.fit(sr.Normal(), [0.3, -1.1, 0.9, 2.0], score=sr.LogScore())
    found, wanted = (
        t.iloc[0, :2].to_numpy() for t in (fit.posterior(rng=0).interval(), fit.conf_int())
    )
    assert np.abs(found - wanted).max() < 0.05 * np.ptp(wanted)


def test_rows_with_no_trials_do_not_dilute_the_dispersion():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"m": 5 * rng.integers(0, 3, 300)})
    data["y"] = rng.binomial(data.m, rng.beta(2, 2, 300))
    first, second = (
        sr.regress("y ~ 1", d, model=sr.Binomial("m")) for d in (data, data[data.m > 0])
    )
    assert first.dispersion == pytest.approx(second.dispersion, rel=0.01)


def test_a_mean_with_known_sigma_has_one_interval():
    fit = sr.fit(sr.Normal(), line(8, 0).x, fixed={"sigma": 1})
    exact = sr.exact_posterior(fit)
    lengths = [np.ptp(table.iloc[0, :2]) for table in (exact.interval(), fit.conf_int())]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.15)
    assert "levels off" in exact.notes[0]
