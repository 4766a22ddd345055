"""The shortcuts that large samples take give the answers of the long way round."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from tests.checks import standard_errors_off

FLAT = {"prior": "flat", "rng": 1}


def has_cubic(post):
    return any("cubic" in note for note in post.summary().notes)


def test_the_cubic_gives_the_gamma_posterior_of_a_rate():
    x = np.random.default_rng(1).exponential(size=10_000)
    fit = sr.fit(sr.Exponential(), x, score=sr.LogScore(), information="expected")
    post, exact = fit.posterior(calibration="none", **FLAT), stats.gamma(10_001, scale=1 / x.sum())
    rates = exact.ppf([1e-4, 0.5, 1 - 1e-4])
    assert has_cubic(post)
    many = np.resize(rates, 200_000)  # so many values get the cubic, and a few the score itself
    assert 1e-6 < np.ptp(post.logpdf(rate=many) - exact.logpdf(many)) < 0.01
    assert np.ptp(post.logpdf(rate=rates) - exact.logpdf(rates)) < 1e-8
    assert (
        np.ptp(stats.norm(fit.params["rate"], fit.bse["rate"]).logpdf(rates) - exact.logpdf(rates))
        > 0.1
    )
    assert standard_errors_off(exact.cdf(post.chain[..., 0]), 0.5) < 4


def test_quadrature_never_takes_the_cubic():
    x = np.random.default_rng(1).exponential(size=10_000)
    fit = sr.fit(sr.Exponential(), x, score=sr.LogScore(), information="expected")
    found = sr.exact_posterior(fit, prior="flat", calibration="none").interval(1e-4)
    exact = stats.gamma(10_001, scale=1 / x.sum()).interval(1 - 1e-4)
    assert_allclose(np.ravel(found), exact, rtol=1e-7)


def test_rare_events_send_the_posterior_back_to_the_score_itself():
    x = np.arange(12_000) < 4
    fit = sr.fit(sr.Binomial(), x, score=sr.LogScore(), information="expected")
    post = fit.posterior(calibration="none", ess=1000, **FLAT)
    assert not has_cubic(post)
    assert standard_errors_off(stats.beta(5, 11_997).cdf(post.chain[..., 0]), 0.5) < 4


def test_predictions_for_many_rows_are_students():
    rng = np.random.default_rng(2)
    data = {"x": (x := rng.normal(size=12)), "y": x + rng.normal(size=12)}
    fit = sr.regress("y ~ x", data, score=sr.LogScore(), information="expected")
    new = {"x": np.linspace(-3, 3, 10_000)}
    found, exact = fit.posterior(rng=1).predict(new), fit.predict(new)
    # From 4,000 draws, the 2.5% point of a t on 10 df has an error of 1.3% of the interval's width.
    for kind in ("mean", "obs"):
        ends = [f"{kind}_ci_lower", f"{kind}_ci_upper"]
        widths = np.diff(exact[ends])
        assert_allclose((found[ends] - exact[ends]) / widths, 0, atol=4 * 0.013)


def test_the_scale_of_a_wide_regression_has_nearly_the_chi_square_interval():
    rng = np.random.default_rng(3)
    data = {"y": rng.normal(size=1500), "g": np.arange(1500) % 60}
    fit = sr.regress("y ~ C(g)", data, score=sr.LogScore())
    exact = fit.params["sigma"] * np.sqrt(1500 / stats.chi2(1440).ppf([0.975, 0.025]))
    found = fit.conf_int(names="sigma").iloc[0, :2].to_numpy(dtype=float)
    assert np.abs(found - exact).max() < 0.25 * fit.bse["sigma"]
