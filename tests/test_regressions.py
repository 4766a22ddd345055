"""Formulas for a spread, nonlinear means, weights and angles."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import srlib as sr
from tests.checks import share_off

PLAIN = {"score": sr.LogScore(), "information": "expected"}
TREATED = sr.datasets.puromycin().query("state == 'treated'")
SATURATION, KINETIC = "rate ~ Vm * conc / (K + conc)", {"Vm": "real", "K": "positive"}
SPREAD = ["y ~ x", "sigma ~ x"]
few = settings(max_examples=4, deadline=None, derandomize=True)


def table(n=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "w": rng.uniform(0.5, 8, n)})
    data["g"], data["f"] = np.resize(list("abc"), n), rng.integers(0, 4, n)
    data["y"] = 1 + data.x + np.exp(data.x / 2) * rng.normal(size=n)
    data["count"] = rng.poisson(np.exp(1 + data.x / 2))
    return data.assign(cost=rng.gamma(2 * data.w, np.exp(data.x / 2) / (2 * data.w)))


def numbers(fit):
    return (
        fit.summary().table.drop(columns=["method", "pvalue", "rival"], errors="ignore").to_numpy()
    )


def tsallis(residual, sigma, gamma):
    integral = (2 * np.pi * sigma**2) ** ((1 - gamma) / 2) / np.sqrt(gamma)
    return np.sum(
        (gamma - 1) * integral - gamma * stats.norm.pdf(residual, 0, sigma) ** (gamma - 1)
    )


@pytest.mark.parametrize("gamma", [1, 1.3])
def test_a_formula_for_sigma_against_scipy(gamma):
    data = table()

    def loss(theta):
        residual, sigma = (
            data.y - theta[0] - theta[1] * data.x,
            np.exp(theta[2] + theta[3] * data.x),
        )
        if gamma == 1:
            return -stats.norm.logpdf(residual, 0, sigma).sum()
        return tsallis(residual, sigma, gamma)

    fit = sr.regress(SPREAD, data, score=sr.Tsallis(gamma))
    assert list(fit.params.index) == ["Intercept", "x", "sigma_Intercept", "sigma_x"]
    assert_allclose(fit.params, optimize.minimize(loss, [1, 1, 0, 0], tol=1e-9).x, atol=1e-5)


def test_the_information_of_a_formula_for_sigma_has_its_closed_form():
    data = table()
    fit, X = sr.regress(SPREAD, data, **PLAIN), sm.add_constant(data.x.to_numpy())
    precision = np.exp(-2 * X @ fit.params.iloc[2:])
    variance = fit.cov_params().to_numpy()
    assert_allclose(variance[:2, :2], np.linalg.inv((X.T * precision) @ X), rtol=1e-8)
    assert_allclose(variance[2:, 2:], np.linalg.inv(2 * X.T @ X), rtol=1e-8)


@pytest.mark.parametrize("method", ["adjusted", "skew", "rstar"])
def test_a_constant_formula_is_the_plain_fit(method):
    plain = sr.regress("y ~ x", table(20), **PLAIN).conf_int(method=method).iloc[:, :2]
    logged = sr.regress(["y ~ x", "sigma ~ 1"], table(20), **PLAIN).conf_int(method=method)
    assert_allclose(logged.iloc[:2, :2], plain.iloc[:2], rtol=1e-5)
    assert_allclose(np.exp(logged.iloc[2, :2].astype(float)), plain.iloc[2], rtol=1e-5)


def test_two_samples_get_welch_s_standard_error_and_their_own_variances():
    rng = np.random.default_rng(1)
    first, second = 3 * rng.normal(size=8), rng.normal(size=24)
    data = {"y": np.r_[first, second], "x": np.arange(32) >= 8}
    fit = sr.regress(SPREAD, data, score=sr.LogScore())
    welch = stats.ttest_ind(second, first, equal_var=False)
    assert fit.bse.iloc[1] == pytest.approx(fit.params.iloc[1] / welch.statistic, rel=1e-6)
    limits = fit.conf_int().iloc[1, :2].astype(float)
    assert np.ptp(limits) == pytest.approx(np.ptp(welch.confidence_interval()), rel=0.03)


@pytest.mark.parametrize(("formula", "holds"), [(SPREAD, True), ("y ~ x", False)])
def test_two_unequal_samples_keep_their_level(formula, holds):
    rng, x = np.random.default_rng(0), 1.0 * (np.arange(32) < 8)
    options = {} if holds else {"information": "expected"}  # which pools the two spreads
    rejected = [
        sr.regress(formula, {"x": x, "y": (1 + 2 * x) * rng.normal(size=32)}, **options)
        .test({"x": 0})
        .pvalue
        < 0.05
        for _ in range(200)
    ]
    assert (share_off(np.mean(rejected), 0.05, 200) < 3) == holds


@pytest.mark.parametrize(("spread", "follows"), [("bs(times, df=5)", True), ("1", False)])
def test_predictions_follow_the_motorcycle_s_spread(spread, follows):
    data = sr.datasets.mcycle()
    band = sr.regress(["accel ~ bs(times, df=10)", f"sigma ~ {spread}"], data).predict()
    width = band["obs_ci_upper"] - band["obs_ci_lower"]
    assert data.accel.between(band["obs_ci_lower"], band["obs_ci_upper"]).mean() > 0.9
    assert (width[data.times.between(25, 35)].mean() > 5 * width[data.times < 12].mean()) == follows


def test_puromycin_agrees_with_nls():
    fit = sr.regress(SATURATION, TREATED, params=KINETIC, **PLAIN)
    assert_allclose(fit.params[:2], [212.6836, 0.0641210], rtol=1e-5)
    assert_allclose(fit.bse[:2] * np.sqrt(12 / 10), [6.947, 0.008281], rtol=2e-4)


def test_a_curve_s_interval_is_its_profile():
    fit = sr.regress(SATURATION, TREATED, params=KINETIC, **PLAIN)

    def squares(K):
        column = TREATED.conc / (K + TREATED.conc)
        return sm.OLS(TREATED.rate, column).fit().ssr

    for end in fit.conf_int().loc["K", ["lower", "upper"]]:
        ratio = 12 * np.log(squares(end) / squares(fit.params["K"]))
        assert ratio == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)


def test_a_curve_s_sandwich_holds_its_second_derivatives():
    fit = sr.regress(
        SATURATION, TREATED, params=KINETIC, score=sr.Tsallis(1.3), information="empirical"
    )
    theta, steps = fit.params.to_numpy(), np.diag(1e-4 * fit.params)

    def rows(theta):
        residuals = TREATED.rate - theta[0] * TREATED.conc / (theta[1] + TREATED.conc)
        return np.array([tsallis(each, theta[2], 1.3) for each in residuals])

    def slopes(function, at):
        return np.array([(function(at + h) - function(at - h)) / (2 * h.sum()) for h in steps])

    A = np.linalg.inv(slopes(lambda at: slopes(rows, at).sum(axis=1), theta))
    pulls = A @ slopes(rows, theta)
    assert_allclose(fit.cov_params(), pulls @ pulls.T, rtol=1e-4)


@pytest.mark.parametrize("model", [sr.Normal(), sr.Poisson()])
def test_a_curve_that_is_linear_is_the_regression(model):
    data, free = table(), {"a": "real", "b": "real"}
    formula = "count ~ a + b * x" if model is sr.Normal() else "count ~ exp(a + b * x)"
    fits = (
        sr.regress(formula, data, model=model, params=free, score=sr.Tsallis(1.2)),
        sr.regress("count ~ x", data, model=model, score=sr.Tsallis(1.2)),
    )
    assert_allclose(*(fit.conf_int(method="adjusted").iloc[:, :2] for fit in fits), rtol=1e-4)
    assert_allclose(*(fit.predict({"x": [0, 3]}) for fit in fits), rtol=1e-4)


CURVES = {
    "lo + (hi - lo) / (1 + (x / e) ** h)": (
        {"lo": 5, "hi": 100, "e": 8e-8, "h": 1.3},
        np.repeat([0, 1e-9, 1e-8, 3e-8, 1e-7, 3e-7, 1e-6, 1e-5], 5),
    ),
    "a / (1 + np.exp(-(x - m) / s))": ({"a": 3e8, "m": 1975, "s": 14}, np.linspace(1900, 2020, 40)),
    "a * np.exp(-b * np.exp(-c * x))": ({"a": 700, "b": 6, "c": 0.03}, np.linspace(0, 200, 40)),
    "c + a * np.sin(w * x + p)": ({"c": 2, "a": 3, "w": 0.52, "p": 1}, np.linspace(0, 48, 40)),
}


@pytest.mark.parametrize("formula", CURVES)
def test_a_curve_is_found_among_outliers_with_no_start(formula):
    (truth, x), rng = CURVES[formula], np.random.default_rng(0)
    mean = eval(formula, {"np": np, "x": x, **truth})
    sigma = np.ptp(mean) / 30
    y = mean + sigma * (rng.normal(size=40) + 30 * (np.arange(40) % 10 == 3))
    params = {name: "positive" if name == "e" else "real" for name in truth}
    fits = [
        sr.regress(f"y ~ {formula}", {"x": x, "y": y}, params=params, score=score)
        for score in (None, sr.LogScore())
    ]
    robust, plain = (np.sqrt(np.mean((fit.predict()["mean"] - mean) ** 2)) for fit in fits)
    assert robust < 0.7 * sigma < plain / 3


def test_a_weakly_determined_curve_s_posterior_stays_near_the_rows():
    fit = sr.regress(SATURATION, TREATED.query("conc < 0.2"), params=KINETIC)
    bands = (each.predict({"conc": [0.06]}).iloc[0] for each in (fit.posterior(rng=1), fit))
    credible, confident = (band["mean_ci_upper"] - band["mean_ci_lower"] for band in bands)
    assert 2 / 3 < credible / confident < 3 / 2


def test_a_curve_may_compare_columns_and_hold_a_parameter():
    data = sr.datasets.puromycin().rename(columns={"conc": "the dose"})
    formula = "rate ~ (Vm + d * (state == 'treated')) * `the dose` / (K + `the dose`)"
    fit = sr.regress(formula, data, params=KINETIC | {"d": "real"}, fixed={"K": 0.06}, **PLAIN)
    share = data["the dose"] / (0.06 + data["the dose"])
    ols = sm.OLS(data.rate, np.c_[share, share * (data.state == "treated")]).fit()
    assert_allclose(fit.params[["Vm", "d"]], ols.params, rtol=1e-7)
    new = fit.predict({"the dose": 0.06, "state": "treated"})
    assert new["mean"].item() == pytest.approx(ols.params.sum() / 2)


@given(st.integers(0, 1000), st.integers(-6, 6))
@few
def test_a_curve_and_a_spread_ignore_units_and_order(seed, power):
    rng, unit = np.random.default_rng(seed), 10.0**power
    x = rng.uniform(0, 5, 50)
    data = pd.DataFrame({"conc": x, "rate": 20 * x / (1 + x) + (1 + x / 5) * rng.normal(size=50)})
    first, second = (
        sr.regress([SATURATION, "sigma ~ conc"], rows, params=KINETIC)
        for rows in (data, unit * data.sample(frac=1, random_state=0))
    )
    scale = np.array([[unit], [unit], [np.nan], [1 / unit]])
    gaps = (numbers(second) / scale - numbers(first)) / first.bse.to_numpy()[:, None]
    assert np.nanmax(np.abs(gaps)) < 0.01


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(x) + g", {}),
        (SPREAD, {}),
        ("y ~ x", {"groups": np.arange(60) // 4, "var_weights": "w"}),
        ("count ~ x", {"model": sr.Poisson(), "offset": "w"}),
        ("cost ~ a * exp(b * x)", {"params": {"a": "positive", "b": "real"}}),
    ],
)
def test_frequency_weights_are_repeated_rows(formula, options):
    data = table().assign(groups=options.get("groups"))
    options = options | {"groups": "groups"} if "groups" in options else options
    data.loc[data.f.idxmax(), ["y", "count"]] = 90
    weighted = sr.regress(formula, data, freq_weights="f", **options)
    repeated = sr.regress(formula, data.loc[data.index.repeat(data.f)], **options)
    assert weighted.nobs == repeated.nobs == data.f.sum()
    assert_allclose(numbers(weighted), numbers(repeated), rtol=1e-10)
    for rows in (sr.Fit.diagnostics, sr.Fit.predict):
        once = rows(repeated).loc[lambda each: ~each.index.duplicated()]
        pd.testing.assert_frame_equal(rows(weighted), once)


def test_frequency_weights_give_the_same_posterior():
    values, counts = [1.0, 2, 3, 4, 5, 7, 40], [2, 5, 9, 6, 3, 0, 1]
    fits = (
        sr.fit(sr.Normal(), values, freq_weights=counts),
        sr.fit(sr.Normal(), np.repeat(values, counts)),
    )
    assert_allclose(*(fit.posterior(rng=1, ess=200).interval() for fit in fits))
    assert fits[0].weights.index.tolist() == [0, 1, 2, 3, 4, 6]


def test_variance_weights_agree_with_statsmodels():
    data, X = table(), sm.add_constant(table().x)
    wls, fit = sm.WLS(data.y, X, data.w).fit(), sr.regress("y ~ x", data, var_weights="w", **PLAIN)
    assert_allclose(fit.params[:2], wls.params, rtol=1e-8)
    theirs = wls.get_prediction([[1, 2.0]], weights=4.0).summary_frame()
    ours = fit.predict({"x": [2.0], "w": [4.0]})
    columns = ["mean", "mean_ci_lower", "obs_ci_lower", "obs_ci_upper"]
    assert_allclose(ours[columns], theirs[columns], rtol=1e-3)
    family = sm.families.Gamma(sm.families.links.Log())
    glm = sm.GLM(data.cost, X, family, var_weights=data.w).fit(tol=1e-12)
    fit = sr.regress("cost ~ x", data, model=sr.Gamma(), var_weights="w", **PLAIN)
    assert fit.model is sr.Gamma()
    assert_allclose(fit.params[:2], glm.params, rtol=1e-6)
    mean, shape = np.exp(fit.params["Intercept"]), 3 * fit.params["shape"]
    limits = fit.predict({"x": 0, "w": 3}).filter(like="obs").iloc[0]
    assert_allclose(stats.gamma.cdf(limits, shape, scale=mean / shape), [0.025, 0.975], atol=0.01)


def test_variance_weights_are_relative_and_keep_the_fit_robust():
    rng, w = np.random.default_rng(0), np.geomspace(0.01, 100, 80)
    y = 3 + (rng.normal(size=80) + 15 * (np.arange(80) % 10 == 9)) / np.sqrt(w)
    one, other = (sr.fit(sr.Normal(), y, var_weights=unit * w) for unit in (1, 400))
    assert_allclose(numbers(other) / [[1], [20]], numbers(one), rtol=1e-5)
    assert abs(one.params["mu"] - 3) < 3 / np.sqrt(w.sum())
    assert (one.weights < 0.01).sum() == 8


@pytest.mark.parametrize("degrees", [False, True])
@pytest.mark.parametrize("slope", [0.0, 1.0, 7.0])
def test_a_regression_of_angles(slope, degrees):
    rng, unit = np.random.default_rng(3), 180 / np.pi if degrees else 1.0
    x = rng.uniform(0, 2, 80)
    y = rng.vonmises(3 + slope * x, 5) % (2 * np.pi)
    best = optimize.minimize(lambda b: -np.cos(y - b[0] - b[1] * x).sum(), [3, slope], tol=1e-10).x
    model = sr.VonMises(degrees)
    fit = sr.regress("y ~ x", {"x": x, "y": unit * y}, model=model, score=sr.LogScore())
    assert_allclose(np.exp(1j * fit.params.iloc[0] / unit), np.exp(1j * best[0]), atol=1e-5)
    assert fit.params["x"] / unit == pytest.approx(best[1], abs=1e-5)
    spoiled = (y + np.pi * (np.arange(80) < 8)) % (2 * np.pi)
    robust = sr.regress("y ~ x", {"x": x, "y": unit * spoiled}, model=model)
    assert abs(robust.params["x"] - unit * slope) < 3 * robust.bse["x"] < 0.5 * unit


def test_coverage_takes_formulas():
    truth = {"Intercept": 0, "x": 1, "sigma_Intercept": 0, "sigma_x": 0.5}
    study = sr.coverage(
        sr.Normal(), truth, interest="sigma_x", design=table(30)[["x"]], formula=SPREAD,
        scores={"robust": None, "plain": sr.LogScore()}, methods=["auto"],
        contamination=(0.05, stats.norm(60)), replications=300, rng=0,
    )["coverage"].droplevel("method")  # fmt: skip
    assert share_off(study["robust"], 0.95, 300) < 3 < share_off(study["plain"], 0.95, 300)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        (["y ~ x", "sd ~ x"], {}, "another parameter of Normal, once: 'sigma'"),
        (["y ~ x", "sigma ~ x", "sigma ~ g"], {}, "none is left"),
        (
            ["y ~ I(x == x.max())", "sigma ~ I(x == x.max())"],
            {"score": sr.LogScore()},
            "'sigma' runs to the end",
        ),
        ("y ~ a * z", {"params": {"a": "real"}}, "neither in params nor among the columns"),
        ("y ~ a * x", {"params": {"a": "real", "b": "real"}}, "does not use 'b'"),
        ("y ~ w * x", {"params": {"w": "real"}}, "both a column and in params"),
        ("y ~ a * bs(x)", {"params": {"a": "real"}}, "'bs' is not one of them"),
        ("y ~ a * (x > c)", {"params": {"a": "real", "c": "real"}}, "has no derivative"),
        ("y ~ a * (g == 'a^b')", {"params": {"a": "real"}}, r"'a\^b'\) is False in every"),
        ("y ~ a * (0 < x < 1)", {"params": {"a": "real"}}, "multiply them"),
        ("y ~ a * log(x)", {"params": {"a": "real"}}, "formula is undefined"),
        ("y ~ x", {"freq_weights": "w"}, "For a known precision use var_weights"),
        ("y ~ x", {"freq_weights": np.full(60, 10**7)}, "adds up to 600,000,000 rows"),
        ("y ~ x", {"var_weights": "f"}, "must be positive"),
        ("count ~ x", {"var_weights": "w", "model": sr.Poisson()}, "use freq_weights"),
    ],
)
def test_refusals(formula, options, reason):
    with pytest.raises(sr.InferenceError, match=reason):
        sr.regress(formula, table(), **options)


def test_a_curve_names_the_faults_of_a_table():
    data, formula = sr.datasets.puromycin(), f"{SATURATION} + d * (state == 'treated')"
    misspelt = data.assign(state=data.state.mask(data.index == 1, "Treated "))
    unsplit = pd.DataFrame({"conc;rate;state": ["0.02;76;treated"]})
    for rows, reason in [(misspelt, "differ only by spaces, case"), (unsplit, "sep=';'")]:
        with pytest.raises(sr.InferenceError, match=reason):
            sr.regress(formula, rows, params=KINETIC | {"d": "real"})


def test_a_curve_refuses_the_expansions():
    fit = sr.regress(SATURATION, TREATED, params=KINETIC)
    for call in (lambda: fit.conf_int(method="rstar"), lambda: fit.bias, lambda: sr.expansion(fit)):
        with pytest.raises(sr.InferenceError, match="for a nonlinear mean"):
            call()


@pytest.mark.parametrize(("response", "model"), [("y", sr.Normal()), ("count", sr.Poisson())])
def test_a_contrast_is_tested_as_it_would_be_as_a_coefficient(response, model):
    data = table()
    first, second = (
        sr.regress(f"{response} ~ x + g", rows, model=model)
        for rows in (data, data.replace({"g": {"a": "d"}}))
    )
    for more in ({}, {"x": 0.7}):
        contrast = first.test({"`g[T.c]` - `g[T.b]`": 0.3} | more)
        coefficient = second.test({"g[T.c]": 0.3} | more)
        assert contrast.method == coefficient.method
        assert contrast.pvalue == pytest.approx(coefficient.pvalue, rel=1e-3)
    for null, reason in [({"x * x": 0}, "contrast"), ({"x": 0, "2 * x": 0}, "follows from")]:
        with pytest.raises(sr.InferenceError, match=reason):
            first.test(null)


def test_an_intercept_of_angles_is_the_same_on_every_turn():
    y = np.random.default_rng(0).vonmises(np.pi + np.repeat([-0.1, 0.1], 30), 8)
    data = {"y": y, "side": np.repeat(["a", "b"], 30)}
    levels, plain = (sr.regress(f, data, model=sr.VonMises()) for f in ("y ~ 0 + side", "y ~ side"))
    assert levels.params.iloc[0] > 2 > -2 > levels.params.iloc[1]
    difference = levels.test({"`side[b]` - `side[a]`": 0}), plain.test({"side[T.b]": 0})
    assert difference[0].pvalue == pytest.approx(difference[1].pvalue, rel=1e-3)
    turns = (3.0, 3.0 - 2 * np.pi)
    assert_allclose(*(plain.test({"Intercept": value}).pvalue for value in turns))
    for options in (
        lambda value: {"prior": {"Intercept": stats.norm(value, 0.1)}},
        lambda value: {"bounds": {"Intercept": (value - 0.1, value + 0.2)}},
    ):
        one, other = (plain.posterior(**options(value), rng=0).interval() for value in turns)
        assert (one - other).abs().div(plain.bse, axis=0).max(axis=None) < 0.3
    assert plain.predict({"side": ["a", "b"]})["mean"].abs().max() <= np.pi
