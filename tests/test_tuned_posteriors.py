"""Posteriors whose spread is tuned, against intervals that are known to cover."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from srlib.bayes.bootstrap import REPLICATIONS
from srlib.bayes.preparation import weighted_draws
from tests.checks import share_off
from tests.reference import DATA

RUNS = 8
# Each run's limits rest on one bootstrap and on two importance samples of about 3,000 draws.
DRAWS = RUNS / (1 / REPLICATIONS + 2 / 3000)


def tails_off(fit, calibration, confidence):
    """How far the exact chances that the limits miss are from 2.5%, in standard errors."""
    limits = [
        weighted_draws(fit._fitted, np.random.default_rng(seed), calibration=calibration).interval(
            0.05
        )
        for seed in range(RUNS)
    ]
    shares = np.mean([confidence(each) for each in limits], axis=0)
    return share_off(shares, np.array([0.025, 0.975]), DRAWS).max()


def test_the_bootstrap_finds_the_exact_limits_for_a_mean_and_a_correlation():
    x = DATA["clusters6x4"]
    (n, q), means = x.shape, x.mean(axis=1)
    ratio = q * means.var(ddof=1) / x.var(axis=1, ddof=1).mean()

    def confidence(limits):
        mu, _, rho = limits
        return [
            stats.t.cdf(mu, n - 1, means.mean(), stats.sem(means)),
            stats.f.sf(ratio * (1 - rho) / (1 + (q - 1) * rho), n - 1, n * (q - 1)),
        ]

    fit = sr.fit(sr.EquicorrelatedNormal(q), x, information="expected")
    assert tails_off(fit, "bootstrap", confidence) < 4 < tails_off(fit, "normalised", confidence)


def test_the_bootstrap_finds_the_exact_limits_for_a_precision():
    x = DATA["outlier10"][:6]
    fit = sr.fit(sr.Normal(), x, score=sr.Hyvarinen(), fixed={"mu": 0}, information="expected")

    def confidence(limits):
        return stats.chi2.sf((x**2).sum() / limits**2, len(x))

    post = sr.exact_posterior(fit, calibration="bootstrap")
    assert (
        share_off(
            confidence(post.ppf([0.025, 0.975])), np.array([0.025, 0.975]), DRAWS / RUNS
        ).max()
        < 4
    )


def test_tuning_holds_where_the_kernel_has_a_plateau():
    rng = np.random.default_rng(2)
    for _ in range(4):
        x = rng.standard_normal((10, 1)) + rng.standard_normal((10, 10))
        fit = sr.fit(sr.EquicorrelatedNormal(10), x, information="expected")
        rho = weighted_draws(fit._fitted, rng, calibration="bootstrap").interval(0.05)[2]
        ratio = 10 * x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean()
        shares = stats.f.sf(ratio * (1 - rho) / (1 + 9 * rho), 9, 90)
        assert abs(stats.norm.ppf(shares) - [-1.96, 1.96]).max() < 0.6  # each has sd near 0.15


def test_a_direction_on_the_sphere_can_be_tuned_and_summarised():
    rows = stats.vonmises_fisher([0, 0, 1], 8, seed=1).rvs(12)
    fit = sr.fit(sr.VonMisesFisher(3), rows, score=sr.Hyvarinen(), information="expected")
    summary = fit.posterior(calibration="bootstrap", ess=500, rng=1).summary()
    assert summary.table.index.equals(fit.params.index)


def test_the_bootstrap_ignores_units_and_is_seeded():
    table = pd.DataFrame(DATA["line12"], columns=["x", "y"])
    first, again, scaled = (
        sr.regress("y ~ x", data, information="expected").posterior(calibration="bootstrap", rng=3)
        for data in (table, table, table * [1e-3, 1e4])
    )
    assert first.draws.equals(again.draws)
    assert_allclose(scaled.spread, first.spread, rtol=0.05)
    assert "tuned by simulation" in repr(first)


def test_tuning_does_not_undo_an_informative_prior():
    fit = sr.fit(sr.Normal(), DATA["outlier10"], fixed={"sigma": 1}, information="expected")
    post = sr.exact_posterior(fit, prior={"mu": stats.norm(1, 0.01)}, calibration="bootstrap")
    assert_allclose(post.interval().loc["mu"], stats.norm(1, 0.01).interval(0.95), atol=0.003)


def test_the_bootstrap_is_refused_where_it_cannot_be_trusted():
    x = np.random.default_rng(0).standard_normal(10_001)
    with pytest.raises(sr.InferenceError, match="does not trust"):
        sr.fit(sr.Normal(), x[:30], information="corrected").posterior(calibration="bootstrap")
    with pytest.raises(sr.InferenceError, match="at most 20,000"):
        sr.fit(sr.Normal(), x, information="expected").posterior(calibration="bootstrap")


def test_the_corrected_posterior_is_as_wide_as_the_t_interval():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(5), 40)
    y = rng.standard_normal(5)[groups] + 3 * rng.standard_normal(200)
    fit = sr.fit(sr.Normal(), y, score=sr.LogScore(), groups=groups, information="corrected")
    means = y.reshape(5, 40).mean(axis=1)
    truth = stats.t(4, means.mean(), stats.sem(means)).interval(0.95)
    width = np.ptp(fit.posterior(ess=20_000, rng=1).interval().loc["mu"])
    assert_allclose(width, np.ptp(truth), rtol=0.07)  # four standard errors of the tuning
    untuned = fit.posterior(calibration="magnitude", rng=1)
    assert (untuned.spread == 1).all()
