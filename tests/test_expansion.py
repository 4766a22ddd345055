"""Theorem 3.1 and the posteriors by quadrature, against reference values and brute force."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from tests.reference import CASES, DATA, VALUES, label
from tests.test_objective_priors import BY_VARIANCE

CLOSE = {"rtol": 1e-6, "atol": 1e-6}


def reference_fit(entry):
    case = CASES[entry["model"]]
    if not case.squared.any():
        return case.fit(entry["data"])
    start = dict(zip(("mu", "sigma2", "rho"), (0, 1, 0.3), strict=True))
    data = DATA[entry["data"]]
    return sr.fit(BY_VARIANCE[4], data, score=case.score, start=start, information="expected")


@pytest.mark.parametrize("entry", VALUES["expansion"], ids=lambda entry: entry["model"])
def test_expansion(entry):
    fit, given = reference_fit(entry), entry["prior"]
    normals = map(stats.norm, given["independent_normal_mean"], given["sd"], strict=False)
    prior = dict(zip(fit.params.index, normals, strict=True))
    series = sr.expansion(fit, prior=prior, calibration="curvature")
    for name, key in [("estimate", "estimate"), ("C", "C"), ("H", "H"), ("T", "T1_to_T4")]:
        assert_allclose(getattr(series, name), entry[key], **CLOSE)
    values = pd.DataFrame(entry["values"])
    w = np.array(values["w"].tolist())
    assert_allclose(series.A1(w), values["A1"], **CLOSE)
    assert_allclose(series.A2(w), values["A2"], **CLOSE)
    assert_allclose(series.A2(w) + series.R(w)[2] ** 2 / 72, values["A2_as_printed"], **CLOSE)


def scale_fit(copies):
    x = np.tile(DATA["outlier10"], copies)
    return sr.fit(sr.Normal(), x, score=sr.Tsallis(1.25), fixed={"mu": 0}, information="expected")


def cluster_fit(copies):
    x = np.tile(DATA["clusters6x4"], (copies, 1))
    return sr.fit(sr.EquicorrelatedNormal(4), x, information="expected")


def line_fit(copies):
    table = pd.DataFrame(np.tile(DATA["line12"], (copies, 1)), columns=["x", "y"])
    return sr.regress("y ~ x", table, score=sr.Tsallis(1.25), information="expected")


def errors(fit, calibration):
    """The L1 errors of orders 0, 1 and 2, and of order 2 as printed, by Gauss-Hermite's rule."""
    series, k, n = sr.expansion(fit, calibration=calibration), len(fit.params), fit.nobs
    z, weights = np.polynomial.hermite_e.hermegauss(14)
    index = np.indices((len(z),) * k).reshape(k, -1).T
    gaps = z[index] @ np.linalg.cholesky(series.covariance).T
    post = fit.posterior(calibration=calibration, ess=100, rng=1)
    chart, point = post._target.calibration.coordinates, series.estimate.to_numpy() + gaps
    theta = pd.DataFrame(chart.from_line(point), columns=fit.params.index)
    limit, mass = series.pdf(theta, 0), weights[index].prod(axis=1) / weights.sum() ** k
    exact = np.exp(post.logpdf(theta)) / limit
    ratios = [series.pdf(theta, order) / limit for order in range(3)]
    ratios.append(ratios[2] + series.R(np.sqrt(n) * gaps)[2] ** 2 / (72 * n))
    return np.abs(ratios - exact / (mass @ exact)) @ mass


@pytest.mark.parametrize("calibration", ["curvature", "normalised"])
@pytest.mark.parametrize("fit_of", [scale_fit, cluster_fit, line_fit])
def test_the_error_falls_as_n_to_the_minus_three_halves(fit_of, calibration):
    # Copies of one sample keep every coefficient of the series fixed as n grows.
    before, after = (errors(fit_of(copies), calibration) for copies in (400, 1600))
    *rates, printed = np.log(before / after) / np.log(4)
    assert_allclose(rates, [0.5, 1, 1.5], atol=0.05)
    assert printed < 1.25


@pytest.mark.parametrize("entry", VALUES["posteriors"], ids=label)
def test_exact_posteriors(entry):
    case = CASES[entry["model"]]
    (name,), prior = case.names, entry["prior"].split()[0].replace("chi_square", "chi2")
    post = sr.exact_posterior(
        case.fit(entry["data"]),
        prior={name: stats.norm(0, 10)} if prior.startswith("normal") else prior,
        calibration=entry["calibration"],
        bounds={name: tuple(map(float, entry["support"]))},
    )
    levels, quantiles = list(map(float, entry["quantiles"])), list(entry["quantiles"].values())
    assert_allclose([post.mean, post.sd], [entry["mean"], entry["sd"]], **CLOSE)
    assert_allclose(post.ppf(levels), quantiles, **CLOSE)
    assert_allclose(post.cdf(quantiles), levels, **CLOSE)


@pytest.mark.parametrize("entry", VALUES["plateaus"], ids=label)
@pytest.mark.parametrize("calibration", ["curvature", "magnitude"])
def test_plateaus(entry, calibration):
    fit = CASES[entry["model"]].fit(entry["data"])
    centre = fit.params.iloc[0]
    far = centre + (
        120
        if calibration == "magnitude"
        else 110 / sr.expansion(fit, calibration=calibration).C.iloc[0, 0]
    )
    bounds = {"log_sigma": (centre - 1, far + 1)}
    post = sr.exact_posterior(fit, prior="flat", calibration=calibration, bounds=bounds)
    assert_allclose(
        np.log(post.pdf(far) / post.pdf(centre)), entry[f"log_height_{calibration}"], **CLOSE
    )


def test_a_conjugate_posterior_is_exact():
    x = DATA["positive8"]
    post = sr.exact_posterior(
        sr.fit(sr.Exponential(), x, score=sr.LogScore(), information="expected")
    )
    truth, grid = stats.gamma(len(x), scale=1 / x.sum()), np.linspace(-1, 3, 21)
    assert_allclose(post.pdf(grid), truth.pdf(grid), atol=1e-10)
    assert_allclose(post.cdf(grid), truth.cdf(grid), atol=1e-10)
    assert_allclose(post.interval(0.1).iloc[0], truth.interval(0.9))


def test_refusals():
    fit = cluster_fit(1)
    with pytest.raises(sr.InferenceError, match="one free parameter"):
        sr.exact_posterior(fit)
    with pytest.raises(sr.InferenceError, match="result of fit"):
        sr.expansion(fit.params)
    with pytest.raises(sr.InferenceError, match="smooth and positive"):
        sr.expansion(fit, prior={"mu": stats.uniform(5, 1)})
    with pytest.raises(sr.InferenceError, match="3 entries"):
        sr.expansion(fit).A1([1, 2])
