"""The moderated sandwich, and the intervals and posteriors that rest on it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import srlib as sr
from srlib.engine.estimation import estimate
from srlib.inference.intervals import limits
from srlib.reading.specification import specify
from tests.checks import share_off
from tests.test_ladder import batch, design, misses
from tests.test_sandwiches import table, textbook_cr2

LOG = sr.LogScore()


def test_least_squares_follows_the_formula():
    data = table()
    ols = smf.ols("y ~ x + z", data).fit()
    corrected, nu = textbook_cr2(ols.model.exog, ols.resid.to_numpy(), np.arange(60))
    log_ratio, noise = np.log(np.diag(corrected) / ols.bse**2), 2 / np.array(nu) - 2 / 57
    trust = (1 + log_ratio**2) / (1 + log_ratio**2 + noise)
    error = ols.bse * np.sqrt(1 + trust * np.expm1(log_ratio))
    df = 1 / (1 / 57 + trust**2 * noise / 2)
    fit = sr.regress("y ~ x + z", data, score=LOG)
    assert fit.information == "moderated"
    assert_allclose(fit.bse[:3], error, rtol=1e-6)
    assert_allclose(fit.conf_int()["upper"][:3], ols.params + stats.t.ppf(0.975, df) * error)
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    assert np.linalg.eigvalsh(fit.cov_params()).min() > 0
    # A prediction is the intercept of a shifted design.
    shifted = sr.regress("y ~ x + z", data.assign(x=data.x - 3, z=data.z + 1), score=LOG)
    limits = fit.predict({"x": [3], "z": [-1]}).filter(like="mean_ci")
    assert_allclose(limits.iloc[0], shifted.conf_int().iloc[0, :2].astype(float), rtol=1e-6)


def test_a_mean_has_students_interval():
    x = table(9).y
    interval = sr.fit(sr.Normal(), x, score=LOG).conf_int(names="mu").iloc[0, :2].astype(float)
    assert_allclose(interval, stats.ttest_1samp(x, 0).confidence_interval(), rtol=1e-6)


@pytest.mark.parametrize("n", [30, 200])
def test_intervals_cover_under_unequal_spread(n):
    rng = np.random.default_rng(n)
    X = design(n, 2, rng)
    y = rng.normal(size=(1000, n)) * np.exp(X[:, 1] / 2)
    assert share_off(misses(batch(X, y), 1), 0.05, 1000) < 3.5


def test_sigma_allows_for_heavy_tails_and_the_model_alone_does_not():
    options = {"n": 200, "interest": "sigma", "scores": [LOG], "methods": ["adjusted"], "rng": 1}
    options |= {"contamination": (1.0, stats.t(8, scale=0.75**0.5)), "replications": 1500}
    moderated, alone = (
        sr.coverage(sr.Normal(), {"mu": 0, "sigma": 1}, information=kind, **options)["coverage"]
        for kind in ("auto", "expected")
    )
    assert share_off(moderated.item(), 0.95, 1500) < 3.5 < share_off(alone.item(), 0.95, 1500)


def many_coefficients(seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(100, 40))).add_prefix("x")


def test_many_coefficients_leave_sigma_and_the_standard_errors_right():
    fits = [sr.regress("x0 ~ .", many_coefficients(seed)) for seed in range(25)]
    sigmas = np.array([fit.params["sigma"] for fit in fits])
    assert abs(sigmas.mean() - 1) < 3.5 * sigmas.std() / 5
    sizes = np.abs([(fit.params / fit.bse)[:-1] for fit in fits])
    missed = (sizes > stats.t.ppf(0.975, 60)).mean(axis=1)
    assert abs(missed.mean() - 0.05) < 3.5 * missed.std() / 5


@pytest.mark.parametrize("score", [None, LOG])
def test_every_printed_estimate_lies_inside_its_interval(score):
    fit = sr.regress("x0 ~ .", many_coefficients(0), score=score)
    shown = fit.summary().table
    assert ((shown["lower"] < shown["estimate"]) & (shown["estimate"] < shown["upper"])).all()
    if score:
        wanted = smf.ols("x0 ~ " + "+".join(fit.params.index[1:-1]), many_coefficients(0)).fit()
        assert shown.loc["sigma", "estimate"] == pytest.approx(np.sqrt(wanted.scale))


def test_a_joint_test_keeps_its_level_where_the_model_alone_does_not():
    rng, level = np.random.default_rng(0), np.repeat(list("abcd"), [6, 6, 14, 14])
    null, rejected = {f"g[T.{name}]": 0 for name in "bcd"}, []
    for _ in range(250):
        data = {"g": level, "y": rng.normal(size=40) * np.where(level < "c", 3, 1)}
        fits = (sr.regress("y ~ g", data, score=LOG, information=k) for k in ("auto", "expected"))
        rejected.append([fit.test(null, method="wald").pvalue < 0.05 for fit in fits])
    moderated, alone = np.mean(rejected, axis=0)
    assert share_off(moderated, 0.05, 250) < 3.5 < share_off(alone, 0.05, 250)


@pytest.mark.parametrize("groups", [None, "g"])
def test_a_level_with_one_row_has_a_finite_interval(groups):
    fit = sr.regress("z ~ x + alone", table().assign(alone=np.arange(60) == 7), groups=groups)
    assert np.isfinite(fit.conf_int()[["lower", "upper"]]).all(axis=None)
    assert "Row 7 has leverage 1" in str(fit.summary())


def nearly_separated(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, 32))
    return {"x": x, "z": z, "y": rng.binomial(1, expit(3 * x - 1.5 * z))}


@pytest.mark.parametrize("seed", range(4))
def test_a_small_logistic_interval_agrees_with_its_test_and_its_posterior(seed):
    fit = sr.regress("y ~ x + z", nearly_separated(seed), model=sr.Binomial())
    limits, credible = fit.conf_int(), fit.posterior(rng=1, ess=1000).interval()
    assert fit.params.between(limits["lower"], limits["upper"]).all()
    for end in limits.loc["x", ["lower", "upper"]]:
        assert fit.test({"x": end}).pvalue == pytest.approx(0.05, abs=1e-3)
    ratios = (credible["upper"] - credible["lower"]) / (limits["upper"] - limits["lower"])
    assert ratios.between(0.6, 1.5).all()


def test_bootstrap_limits_do_not_cross_the_estimate_where_distant_nulls_separate():
    fit = sr.regress("y ~ x + z", nearly_separated(0), model=sr.Binomial(), score=sr.Tsallis(1.3))
    lower, upper, _ = fit.conf_int(names="x", method="bootstrap").iloc[0]
    assert lower < fit.params["x"] < upper
    assert 0.01 < fit.test({"x": lower}, method="bootstrap").pvalue < 0.15


def test_the_posterior_of_two_proportions_is_near_jeffreyss():
    """A bounded score has the longer tail, but it must not run out along its plateau."""
    rng = np.random.default_rng(0)
    odds = [rng.beta(k + 0.5, 34.5 - k, 200_000) for k in (1, 7)]
    exact = np.quantile(np.log(odds[0] / (1 - odds[0]) * (1 - odds[1]) / odds[1]), [0.025, 0.975])
    data = {"y": [1] * 7 + [0] * 27 + [1] + [0] * 33, "g": [0] * 34 + [1] * 34}
    post = sr.regress("y ~ g", data, model=sr.Binomial()).posterior(rng=1)
    assert_allclose(post.interval().loc["g"], exact, atol=0.3 * np.ptp(exact))
    assert "levels off" in str(post)


@pytest.mark.parametrize(
    ("model", "score", "theta", "interest"),
    [
        (sr.VonMises(), sr.Hyvarinen(), {"mu": 0, "kappa": 3}, "kappa"),
        (sr.EquicorrelatedNormal(10), None, {"mu": 0, "sigma": 1, "rho": 0.5}, "rho"),
    ],
)
def test_a_small_samples_posterior_has_the_higher_order_limits(model, score, theta, interest):
    x = model.sample(np.random.default_rng(0), (10,), **theta)
    fit = sr.fit(model, x, score=score)
    wanted = fit.conf_int(names=interest, method="skew").iloc[0, :2].astype(float)
    found = fit.posterior(rng=1).interval().loc[interest]
    assert_allclose(found, wanted, atol=0.06 * np.ptp(wanted))


def test_the_posterior_mean_of_a_prediction_is_a_mean():
    data = {"x": range(8), "y": [1, 0, 2, 1, 3, 2, 5, 4]}
    post = sr.regress("y ~ x", data, model=sr.Poisson(), score=LOG).posterior(rng=1)
    means = np.exp(post.draws["Intercept"] + 14 * post.draws["x"])
    found = post.predict({"x": [14]}).iloc[0]
    assert_allclose(found[["mean", "mean_se"]], [means.mean(), means.std()], rtol=1e-3)
    assert means.median() < 0.8 * means.mean()


@pytest.mark.parametrize(("information", "covers"), [("moderated", True), ("expected", False)])
def test_sigma_of_heavy_tailed_clusters(information, covers):
    rng, size = np.random.default_rng(0), (3000, 30)
    normal = rng.normal(size=(*size, 4)) + rng.normal(size=(*size, 1))
    x = normal * np.sqrt(2 / rng.chisquare(6, (*size, 1)))  # multivariate t, with sigma = 1
    found = estimate(specify(sr.EquicorrelatedNormal(4), None, x, None), rivals=False)
    ends = limits(replace(found, information=information), np.full(3000, 1), 0.05, "auto", rng)[0]
    assert (share_off(np.mean((ends[:, 0] < 1) & (ends[:, 1] > 1)), 0.95, 3000) < 3) == covers
