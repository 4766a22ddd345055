"""Tests and intervals: exact cases, the first-crossing rule, undefined statistics and "auto"."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import srlib as sr
from srlib.inference.crossing import first_crossing
from srlib.inference.hypotheses import weighted_chi2_tail
from tests.checks import share_off
from tests.families import BETA
from tests.reference import BY_LOG_SIGMA, DATA

EXPECTED = {"information": "expected"}
SALINITY = sr.regress("Y ~ X1 + X2 + X3", sr.datasets.salinity(), **EXPECTED)


def ends(fit, name, method, **options):
    return fit.conf_int(method=method, names=name, **options).iloc[0, :2].to_numpy(float)


@pytest.mark.parametrize("method", ["wald", "score", "adjusted", "modified", "skew", "auto"])
@pytest.mark.parametrize("name", ["X1", "sigma"])
def test_a_limit_is_where_the_test_reaches_its_level(name, method):
    for limit, sign in zip(ends(SALINITY, name, method, alpha=0.1), (1, -1), strict=True):
        result = SALINITY.test({name: limit}, method=method)
        assert_allclose([result.pvalue, result.statistic], [0.1, sign * 1.6448536], rtol=1e-6)


def test_bootstrap_limits_and_tests_agree_with_the_exact_chi_square():
    x = DATA["outlier10"][:9]
    fit = sr.fit(sr.Normal(), x, score=sr.Hyvarinen(), **EXPECTED)
    lower, upper = ends(fit, "sigma", "bootstrap")
    tails = stats.chi2(8).sf(9 * x.var() / lower**2), stats.chi2(8).cdf(9 * x.var() / upper**2)
    assert max(share_off(tail, 0.025, 2000) for tail in tails) < 4
    wald = stats.chi2(8).cdf(9 * x.var() / ends(fit, "sigma", "wald")[1] ** 2)
    assert share_off(wald, 0.025, 2000) > 10
    inside, outside = (fit.test({"sigma": f * upper}, method="bootstrap") for f in (0.999, 1.001))
    assert inside.pvalue > 0.05 > outside.pvalue


def test_bootstrap_where_the_law_depends_on_the_parameter():
    x = np.log(np.random.default_rng(4).gamma(2, size=10))
    fit = sr.fit(sr.LogGamma(), x, score=sr.Hyvarinen(), **EXPECTED)
    lower, upper = ends(fit, "beta", "bootstrap")
    # An independent check of the limits: the root of the moment estimates, in closed form.
    rng = np.random.default_rng(0)

    def root(y, beta):
        first, second = y.mean(axis=-1), (y**2).mean(axis=-1)
        ratio = first**2 / second
        return np.sign(ratio / (1 - ratio) - beta) * np.sqrt(
            ratio / (1 - ratio) - (beta + 1) ** 2 * ratio + beta**2
        )

    for beta, level in ((lower, 0.975), (upper, 0.025)):
        share = (root(rng.gamma(beta, size=(40_000, 10)), beta) < root(np.exp(x), beta)).mean()
        assert share_off(share, level, 2000) < 4


def test_rstar_for_a_model_of_ones_own():
    shape_five = sr.Model(
        lambda x, rate: 5 * sp.log(rate) + 4 * sp.log(x) - rate * x - sp.log(24),
        params={"rate": "positive"},
        support="positive",
    )
    x = np.array([3.1, 6.2])
    fit = sr.fit(shape_five, x, score=sr.LogScore(), **EXPECTED)
    exact = stats.gamma(10, scale=1 / x.sum())
    assert_allclose(ends(fit, "rate", "rstar"), exact.ppf([0.025, 0.975]), rtol=2e-4)
    assert not np.allclose(ends(fit, "rate", "adjusted"), exact.ppf([0.025, 0.975]), rtol=0.01)
    for rate in fit.params["rate"] * np.array([1, 1 + 1e-9, 0.999]):  # r* is 0 / 0 at the estimate
        statistic = fit.test({"rate": rate}, method="rstar").statistic
        assert_allclose(statistic, stats.norm.isf(exact.cdf(rate)), atol=3e-4)


@pytest.mark.parametrize("method", ["score", "adjusted", "modified", "skew", "rstar"])
def test_only_wald_depends_on_the_parametrisation(method):
    fits = [
        sr.fit(m, DATA["outlier10"], score=sr.LogScore(), **EXPECTED)
        for m in (sr.Normal(), BY_LOG_SIGMA)
    ]
    assert_allclose(ends(fits[0], "mu", method), ends(fits[1], "mu", method), rtol=1e-7)
    assert_allclose(
        np.log(ends(fits[0], "sigma", method)), ends(fits[1], "log_sigma", method), rtol=1e-7
    )


def test_open_ends():
    options = {"score": sr.Hyvarinen(), **EXPECTED}
    diffuse = DATA["angles10"] * 1.9
    fit = sr.fit(sr.VonMises(), diffuse, fixed={"mu": 0}, **options)
    assert ends(fit, "kappa", "adjusted")[0] == 0
    fit = sr.fit(sr.VonMises(), diffuse, **options)
    assert_allclose(ends(fit, "mu", "adjusted") - fit.params["mu"], [-np.pi, np.pi])
    # With three rows a bounded score cannot rise far enough to reject any location.
    fit = sr.fit(
        sr.Normal(), [0.0, 1.0, 2.5], score=sr.Tsallis(1.5), fixed={"sigma": 1}, **EXPECTED
    )
    assert ends(fit, "mu", "adjusted", alpha=1e-5).tolist() == [-np.inf, np.inf]


def test_an_angle_may_pass_pi():
    fit = sr.fit(sr.VonMises(), DATA["angles10"] / 2 + 3, **EXPECTED)
    lower, upper = ends(fit, "mu", "auto")
    assert lower < fit.params["mu"] < upper
    assert upper > np.pi
    assert_allclose(fit.test({"mu": 3.3}).statistic, fit.test({"mu": 3.3 - 2 * np.pi}).statistic)


def test_an_edge_estimate_has_a_bootstrap_interval():
    fit = sr.fit(
        sr.VonMises(),
        DATA["angles10"] * 1.5 + 2.5,
        score=sr.Hyvarinen(),
        fixed={"mu": 0},
        **EXPECTED,
    )
    assert fit.at_boundary
    lower, upper = ends(fit, "kappa", "auto")
    assert lower == 0 < upper < 2


def test_an_undefined_modified_root_is_reported():
    fit = sr.fit(sr.LogGamma(), np.log(DATA["positive8"]), score=sr.Hyvarinen(), **EXPECTED)
    with pytest.raises(sr.InferenceError, match=r"undefined.*mu1 \+ v.*bootstrap"):
        fit.test({"beta": 1.0}, method="modified")
    assert fit.test({"beta": 1.0}).method == "bootstrap"


def test_a_far_null_is_rejected_though_the_root_levels_off():
    fit = sr.fit(sr.NormalParabola(), np.random.default_rng(1).normal(2, 2, 10), **EXPECTED)
    assert max(fit.test({"theta": far}).pvalue for far in (1e-6, 0.05, 100, 1e9)) < 0.01


@pytest.mark.parametrize("cheap", [True, False])
def test_first_crossing(cheap):
    shapes = [
        lambda t: np.sin(2 * t - 2.2),  # crosses again and again
        lambda t: t + 0.4,  # has crossed already
        lambda t: -1 / (1 + t),
        lambda t: np.where(t < 1.2, t - 3, np.nan),
        lambda t: np.where(t < 1.4, t - 1.3, np.nan),
        lambda t: np.log1p(t) - 4,
    ]

    def curves(which, t):
        return np.array([shapes[i](at) for i, at in zip(which, t, strict=True)], dtype=float)

    found = first_crossing(curves, np.full((6, 2), np.inf), cheap=cheap)
    assert_allclose(found, [1.1, -0.4, np.inf, np.nan, 1.3, np.expm1(4)], rtol=1e-8)


def test_joint_tests_against_the_exact_f_test():
    data = sr.datasets.stackloss()
    fit, null = (
        sr.regress("stack.loss ~ .", data, score=sr.LogScore(), **EXPECTED),
        {"Water.Temp": 0.6, "Acid.Conc.": 0},
    )
    held = sr.regress("stack.loss ~ .", data, score=sr.LogScore(), fixed=null)
    ratio = (held.params["sigma"] / fit.params["sigma"]) ** 2
    wanted = {
        "wald": 21 * (ratio - 1),
        "score": 21 * (1 - 1 / ratio),
        "adjusted": 21 * np.log(ratio),
    }
    for method, statistic in wanted.items():
        result = fit.test(null, method=method)
        assert_allclose([result.statistic, result.pvalue], [statistic, stats.chi2(2).sf(statistic)])
    result = fit.test(null)
    assert (result.method, result.df) == ("bootstrap", 2)
    assert share_off(result.pvalue, stats.f(2, 17).sf((ratio - 1) * 17 / 2), 2000) < 4
    assert share_off(result.pvalue, stats.chi2(2).sf(wanted["adjusted"]), 2000) > 4


def test_the_joint_ratio_has_a_weighted_law():
    fit = sr.fit(sr.Normal(), DATA["outlier10"], score=sr.Hyvarinen(), **EXPECTED)
    at = sr.information(sr.Normal(), fit.score, {"mu": 0, "sigma": 1.5})
    first, second = np.diag(at.J) / np.diag(at.K)
    ratio = 2 * ((DATA["outlier10"] ** 2).sum() / (2 * 1.5**4) - 10 / 1.5**2 - fit.total_score)
    tail = integrate.quad(
        lambda z: 2 * stats.norm.pdf(z) * stats.chi2(1).sf((ratio - first * z**2) / second),
        0,
        40,
        points=[(ratio / first) ** 0.5],
    )[0]
    assert_allclose(fit.test({"mu": 0, "sigma": 1.5}, method="adjusted").pvalue, tail, rtol=1e-6)


@pytest.mark.parametrize("d", [2, 7, 100])
def test_weighted_chi_square_tail(d):
    for tail in (0.9999, 0.5, 0.01, 1e-30):
        assert_allclose(
            weighted_chi2_tail(3 * stats.chi2(d).isf(tail), np.full(d, 3.0)), tail, rtol=1e-6
        )
    # Weights in pairs give a sum of exponentials.
    exact = (1000 * np.exp(-d / 2000) - np.exp(-d / 2)) / 999
    assert_allclose(weighted_chi2_tail(d, np.array([1000.0, 1000, 1, 1])), exact, rtol=1e-6)


def test_auto_takes_cheaper_methods_as_the_data_grow():
    rng, chosen = np.random.default_rng(0), []
    for n in (10, 60, 100_000):
        data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["y", "a", "b"])
        chosen.append(set(sr.regress("y ~ a + b", data, **EXPECTED).conf_int()["method"]))
    assert chosen == [{"bootstrap"}, {"skew"}, {"wald"}]


def test_confidence_curve():
    curve = SALINITY.confidence_curve("X1", ends(SALINITY, "X1", "skew"), method="skew")
    assert_allclose(curve["confidence"], 0.95)
    assert SALINITY.confidence_curve("sigma", method="adjusted")[
        "statistic"
    ].is_monotonic_decreasing


def test_fifty_coefficients_take_little_memory():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 50))).add_prefix("x")
    fit = sr.regress("x0 ~ .", data, score=sr.LogScore(), **EXPECTED)
    tracemalloc.start()
    found = ends(fit, "x7", "modified")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 50**4 / 2  # half of one four-index array
    square = np.expm1(stats.norm.isf(0.025) ** 2 * (1 + 50.5 / 300) / 300)
    assert_allclose(np.diff(found) / 2, np.sqrt(300 * square) * fit.bse["x7"], rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SALINITY.conf_int(method="rstar"), "LogScore"),
        (lambda: SALINITY.conf_int(alpha=95), "between 0 and 1"),
        (lambda: SALINITY.conf_int(names=["X9"]), "one of"),
        (lambda: SALINITY.test({"x1": 0}), "one of"),
        (lambda: SALINITY.test({"sigma": -1}), "above 0"),
        (lambda: SALINITY.test({"X1": 0, "X2": 0}, method="skew"), "one parameter"),
        (
            lambda: sr.fit(sr.Normal(), range(9), information="empirical").conf_int(method="skew"),
            'information="expected"',
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sr.InferenceError, match=message):
        call()


def test_the_bootstrap_counts_samples_that_have_no_estimate():
    """One event in five rows: at the lower limit, nearly every simulated sample is all zeros."""
    fit = sr.fit(sr.Poisson(), [0, 0, 0, 0, 1], score=sr.LogScore(), **EXPECTED)
    for mean in ends(fit, "mean", "bootstrap"):
        law = stats.poisson(5 * mean)
        mid_p = min(law.sf(1), law.cdf(0)) + law.pmf(1) / 2
        assert_allclose(fit.test({"mean": mean}, method="bootstrap").pvalue / 2, mid_p, atol=0.012)
        assert 0.01 < mid_p < 0.05


def test_a_small_logistic_regression_has_default_intervals():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=14), "y": np.resize([0, 1], 14)})
    fit = sr.regress("y ~ x", data, model=sr.Binomial())
    table = fit.conf_int()
    assert ((table["lower"] < fit.params) & (fit.params < table["upper"])).all()


def test_a_null_with_infinite_variance_borrows_the_weight_at_the_estimate():
    x = np.random.default_rng(0).beta(0.6, 0.6, 30)
    fit = sr.fit(BETA, x, score=sr.Tsallis(1.25), information="expected")

    def total(b, a=0.3):
        integral = special.beta(1.25 * (a - 1) + 1, 1.25 * (b - 1) + 1) / special.beta(a, b) ** 1.25
        return (0.25 * integral - 1.25 * stats.beta.pdf(x, a, b) ** 0.25).sum()

    least = optimize.minimize_scalar(total, bounds=(0.25, 2)).fun
    at = sr.information(BETA, fit.score, fit.params)
    weight = np.linalg.inv(at.G)[0, 0] / np.linalg.inv(at.K)[0, 0]
    root = np.sqrt(2 * (least - fit.total_score) / weight)
    # Floating point cuts off the pole at 1, which holds a thousandth of the integral here.
    assert fit.test({"a": 0.3}).statistic == pytest.approx(root, rel=1e-3)
    lower, upper, method = fit.conf_int(names="a").iloc[0]
    assert (lower < 0.6 < upper, method) == (True, "adjusted")
