"""Clusters, series and fields, against closed forms, other minimisers and other packages."""

import pickle
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import srlib as sr
from tests.checks import share_off
from tests.test_many_variables import QUICK, stationary_point

CHICKS, HURON, SOIL = sr.datasets.chickweight(), sr.datasets.lakehuron(), sr.datasets.meuse()
HORMONE = sr.datasets.lh()["lh"].to_numpy()
CLUSTERS = {"model": sr.RandomIntercept(), "groups": "g"}


def clusters(sizes, seed=1):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(g))
    y = x + 2 * rng.normal(size=len(sizes))[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y})


def pair_density(a, b, sigma, r):
    square = (a**2 - 2 * r * a * b + b**2) / (sigma**2 * (1 - r**2))
    return np.exp(-square / 2) / (2 * np.pi * sigma**2 * np.sqrt(1 - r**2))


def test_equal_clusters_give_maximum_likelihood():
    data = clusters([4] * 20).assign(t=np.tile(np.arange(4), 20), z=lambda d: d["g"] % 3)
    fit = sr.regress("y ~ t + z", data, score=sr.Pairwise(), **CLUSTERS)
    plain = smf.ols("y ~ t + z", data).fit()
    means = plain.resid.groupby(data["g"]).transform("mean")
    within, between = ((plain.resid - means) ** 2).sum() / 60, (means**2).sum() / 20
    total = within + (between - within) / 4
    assert_allclose(fit.params, [*plain.params, np.sqrt(total), 1 - within / total], rtol=1e-7)
    mixed = smf.mixedlm("y ~ t + z", data, groups="g").fit(reml=False)
    assert_allclose(mixed.scale, within, rtol=1e-3)


def test_unequal_clusters_and_singletons_against_another_solver():
    data, gamma = clusters([1, 2, 3, 5] * 8), 1.3
    rows = data.groupby("g").indices.values()
    a, b, w = np.transpose([(*p, 1 / (len(r) - 1)) for r in rows for p in combinations(r, 2)])
    alone = [r[0] for r in rows if len(r) == 1]

    def loss(theta):
        e, sigma, r = data["y"].to_numpy() - theta[0] - theta[1] * data["x"].to_numpy(), *theta[2:]
        power = pair_density(0, 0, sigma, r) ** (gamma - 1) / gamma
        p = pair_density(e[a.astype(int)], e[b.astype(int)], sigma, r)
        g, peak = 2 * gamma - 1, 1 / (np.sqrt(2 * np.pi) * sigma)
        single = (g - 1) / np.sqrt(g) - g * np.exp(-(g - 1) * (e[alone] / sigma) ** 2 / 2)
        return (
            w @ ((gamma - 1) * power - gamma * p ** (gamma - 1))
            + peak ** (g - 1) * single.sum() / 2
        )

    fit = sr.regress("y ~ x", data, score=sr.Pairwise(sr.Tsallis(gamma)), **CLUSTERS)
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)


@QUICK
@given(st.integers(0, 1000), st.floats(-5, 5))
def test_clusters_ignore_units_and_order(seed, power):
    data = clusters([1, 2, 3, 5] * 8)
    changed = data.sample(frac=1, random_state=seed).assign(y=data["y"] * 10**power)
    one, other = (sr.regress("y ~ x", each, **CLUSTERS) for each in (data, changed))
    units = np.r_[[10**power] * 3, 1]
    assert np.abs((other.params / units - one.params) / one.bse).max() < 0.01
    assert_allclose(other.bse / units, one.bse, rtol=0.01)


def test_clusters_resist_outliers_that_only_their_neighbours_reveal():
    data = clusters([5] * 80)
    spoiled = data.assign(y=data["y"] + 12 * (np.arange(400) % 10 == 0))
    clean = sr.regress("y ~ x", data, **CLUSTERS)
    robust, plain = (
        sr.regress("y ~ x", spoiled, score=s, **CLUSTERS) for s in (None, sr.Pairwise())
    )
    assert np.abs((robust.params - clean.params) / clean.bse).max() < 1
    assert np.abs((plain.params - clean.params) / clean.bse).max() > 5
    assert robust.weights[::10].max() < 0.01


def test_the_chicks_are_within_two_standard_errors_of_lme():
    fit = sr.regress("np.log(weight) ~ Time", CHICKS, model=sr.RandomIntercept(), groups="Chick")
    variance = 0.187688**2 + 0.171303**2
    lme = [3.802205, 0.0770279, np.sqrt(variance), 0.187688**2 / variance]
    assert np.abs((fit.params - lme) / fit.bse).max() < 2


def test_ties_between_clusters_do_not_let_the_order_in():
    one, other = (
        sr.regress("weight ~ Time", data, model=sr.RandomIntercept(), groups="Chick").bse
        for data in (CHICKS, CHICKS.sample(frac=1, random_state=1))
    )
    assert_allclose(other, one, rtol=1e-4)


def test_few_blocks_with_many_treatments_have_intervals():
    data = clusters([8] * 6).assign(treatment=np.tile(np.arange(8), 6))
    fit = sr.regress("y ~ C(treatment)", data, **CLUSTERS)
    assert np.isfinite(fit.conf_int()[["lower", "upper"]]).all(axis=None)
    assert fit.anova()["df"].tolist() == [7]


def test_a_series_by_pairs_and_by_hyvarinen_against_another_solver():
    def pairs(theta):
        e = HORMONE - theta[0]
        return -np.log(pair_density(e[:-1], e[1:], *theta[1:])).sum()

    def hyvarinen(theta):
        P = np.linalg.inv(theta[1] ** 2 * theta[2] ** toeplitz(np.arange(48)))
        return -np.trace(P) + ((P @ (HORMONE - theta[0])) ** 2).sum() / 2

    for loss, score in ((pairs, None), (hyvarinen, sr.Hyvarinen())):
        fit = sr.fit(sr.AR1(), HORMONE, score=score)
        assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)


def test_the_hormone_series_agrees_with_arima():
    fit = sr.fit(sr.AR1(), HORMONE)
    assert_allclose(fit.params[["mu", "rho"]], [2.4133, 0.5739], atol=0.03)
    assert_allclose(fit.bse[["mu", "rho"]], [0.147, 0.116], rtol=0.2)


def test_a_missing_value_leaves_a_gap():
    y = np.where(np.arange(48) == 20, np.nan, HORMONE)

    def loss(theta):
        e = np.nan_to_num(y) - theta[0]
        return -np.delete(np.log(pair_density(e[:-1], e[1:], *theta[1:])), [19, 20]).sum()

    fit = sr.fit(sr.AR1(), y)
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)
    months = pd.DataFrame({"y": y, "month": pd.date_range("2020-01", periods=48, freq="MS")})
    dated = sr.regress("y ~ 1", months.dropna()[::-1], model=sr.AR1(), time="month")
    assert_allclose(dated.params, fit.params, rtol=1e-7)


def test_the_simulated_errors_of_a_long_series_are_bartletts():
    n = 20_000
    fit = sr.fit(sr.AR1(), lfilter([1], [1, -0.7], np.random.default_rng(1).normal(size=n)))
    _, sigma, r = fit.params
    variances = [sigma**2 * (1 + r) / (1 - r), sigma**2 * (1 + r**2) / (2 - 2 * r**2), 1 - r**2]
    # The root of a variance from 2,000 replicates has a relative error of 1.6%.
    assert np.abs(np.log(fit.bse / np.sqrt(np.array(variances) / n))).max() < 3.5 * 0.016


def test_a_field_against_another_solver_and_the_exact_variance_of_its_mean():
    sites, y = SOIL[["x", "y"]].to_numpy(), np.log(SOIL["zinc"]).to_numpy()
    h = cdist(sites, sites)
    a, b = np.nonzero(np.triu(h <= 400, 1))

    def loss(theta):
        r = 0.9 * np.exp(-h[a, b] / theta[2])
        return -np.log(pair_density(y[a] - theta[0], y[b] - theta[0], theta[1], r)).sum()

    model, score = sr.GaussianField(sites), sr.Pairwise(within=400)
    fit = sr.fit(model, y, score=score, fixed={"nugget": 0.1})
    assert_allclose(fit.params, stationary_point(loss, fit.params), rtol=1e-6)
    mean = sr.fit(model, y, score=score, fixed={"nugget": 0.1, "range": 300, "sigma": 1})
    cov = 0.9 * np.exp(-h / 300) + 0.1 * np.eye(155)
    w = np.bincount(np.r_[a, b], np.tile(1 / (1 + cov[a, b]), 2), 155)
    assert abs(np.log(mean.bse["mu"] / np.sqrt(w @ cov @ w) * w.sum())) < 3.5 * 0.016


def test_a_nugget_of_zero_still_has_intervals():
    t = np.linspace(0, 10, 80)
    fit = sr.fit(sr.GaussianField(t), np.sin(3 * t))
    table = fit.summary().table
    assert fit.params["nugget"] == table.loc["nugget", "lower"] == 0
    assert (table["lower"] < table["upper"]).all()


def test_a_field_with_no_correlation_is_sent_to_the_normal_model():
    sites = np.indices((8, 8)).reshape(2, -1).T
    with pytest.raises(sr.InferenceError, match=r"use Normal\(\)"):
        sr.fit(sr.GaussianField(sites), (-1.0) ** sites.sum(axis=1) + sites[:, 0] / 100)


def test_lake_huron_gets_the_standard_error_of_gls():
    fit, plain = (sr.regress("level ~ year", HURON, time=time) for time in ("year", None))
    assert fit.information == "serial"
    assert_allclose(fit.params["year"], plain.params["year"], rtol=1e-6)
    assert_allclose(fit.bse["year"], 0.0106, rtol=0.15)
    shuffled = sr.regress("level ~ year", HURON.sample(frac=1, random_state=1), time="year")
    assert_allclose(shuffled.bse, fit.bse, rtol=1e-5)


def test_time_restores_the_coverage_of_a_trend():
    noise = np.random.default_rng(5).normal(size=(150, 200))
    hits = {"t": 0, None: 0}
    for y in lfilter([1], [1, -0.7], noise)[:, 100:]:
        for time in hits:
            fit = sr.regress("y ~ t", {"y": y, "t": np.arange(100)}, score=sr.LogScore(), time=time)
            hits[time] += fit.test({"t": 0}, method="wald").pvalue > 0.05
    assert share_off(hits["t"] / 150, 0.95, 150) < 3 < share_off(hits[None] / 150, 0.95, 150)


def test_coverage_simulates_clusters():
    theta, groups = {"mu": 0, "sigma": 1, "rho": 0.5}, np.arange(120) // 4
    study = {"interest": "mu", "scores": [sr.Pairwise()], "methods": ["auto"], "n_jobs": 1}
    table = sr.coverage(
        sr.RandomIntercept(),
        theta,
        n=120,
        groups=groups,
        replications=60,
        length=True,
        rng=1,
        **study,
    )
    assert share_off(table["coverage"].iloc[0], 0.95, 60) < 3
    assert_allclose(table["length"], 2 * 2.045 * np.sqrt(2.5 / 120), rtol=0.08)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ x", clusters([1, 2, 3, 5] * 8), CLUSTERS),
        ("level ~ year", HURON, {"model": sr.AR1()}),
        ("level ~ year", HURON, {"time": "year"}),
    ],
    ids=["clusters", "AR1", "time"],
)
def test_posteriors_agree_with_intervals_and_all_is_stored(formula, data, options):
    fit = sr.regress(formula, data, **options)
    limits, credible = fit.conf_int()[["lower", "upper"]], fit.posterior(rng=1).interval()
    assert (credible - limits).div(limits["upper"] - limits["lower"], axis=0).abs().max(
        axis=None
    ) < 0.15
    assert repr(pickle.loads(pickle.dumps(fit)).summary()) == repr(fit.summary())
    plt.close(fit.plot())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": sr.RandomIntercept()}, "Give groups="),
        ({"model": sr.RandomIntercept(), "groups": np.arange(578)}, "No two rows are paired"),
        ({"model": sr.RandomIntercept(), "groups": "Chick", "score": sr.Tsallis()}, "Pairwise"),
        ({"model": sr.AR1(), "groups": "Chick"}, "does not take 'groups'"),
        ({"model": sr.AR1(), "time": np.arange(578) ** 0.5}, "whole steps apart"),
        ({"model": sr.AR1(), "information": "empirical"}, "no empirical information"),
        ({"time": "Time"}, "time repeats"),
        ({"time": np.arange(578).astype(str)}, "pd.to_datetime"),
        ({"time": np.arange(578), "groups": "Chick"}, "Leave one out"),
    ],
    ids=range(9),
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(sr.InferenceError, match=message):
        sr.regress("weight ~ Time", CHICKS, **options)


def test_sizes_past_the_limits_are_refused():
    y = np.random.default_rng(1).normal(size=10_000)
    with pytest.raises(sr.InferenceError, match="at most 5,000"):
        sr.fit(sr.GaussianField(np.arange(10_000)), y)
    with pytest.raises(sr.InferenceError, match="at most 10,000,000"):
        sr.fit(sr.RandomIntercept(), y, groups=np.arange(10_000) % 2)
