"""The χ², Godambe, reference and sequential priors against reference values and closed forms."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import srlib as sr
from srlib.engine.linalg import matrix_root
from tests.checks import standard_errors_off
from tests.reference import CASES, DATA, VALUES, label, normal

CLOSE = {"rtol": 1e-6, "atol": 1e-6}


def equicorrelated_by_variance(q):
    """(13) is not invariant, so the reference's (mu, sigma2, rho) needs a model of its own."""
    own = sr.EquicorrelatedNormal(q)

    def log_density(x, mu, sigma2, rho):
        values = dict(zip(own.symbols.values(), (mu, sp.sqrt(sigma2), rho), strict=True))
        return own.log_density.xreplace(values | dict(zip(own.x, x, strict=True)))

    return sr.Model(
        log_density,
        params={"mu": "real", "sigma2": "positive", "rho": (-1 / (q - 1), 1)},
        dim=q,
        start=lambda x: {**own.start(x), "sigma2": own.start(x)["sigma"] ** 2},
        margin=lambda columns: BY_VARIANCE[len(columns)],
        quadrature=lambda loss, sigma2, **at: own.quadrature(loss, sigma=np.sqrt(sigma2), **at),
    )


BY_VARIANCE = {q: equicorrelated_by_variance(q) for q in (2, 4, 10)}


def missing_skew(q, rho):
    """The error in the reference's maximiser of (22) for the pairwise score.

    The gradient is b χ²(q - 1) + d χ²(1), centred, so its third moment is 8 (q - 1) b³ + 8 d³. The
    reference has 2 d³, as a three-point Gauss-Hermite rule would give.
    """
    b = (1 + 2 * (q - 1) * rho + rho**2) / (2 * (1 - rho) * (1 + rho) ** 2)
    d = -(q - 1) * (1 + (q - 1) * rho) / (2 * (1 + rho) ** 2)
    K, J = q * (q - 1) / 2 * (1 + rho**2) / (1 - rho**2) ** 2, 2 * ((q - 1) * b**2 + d**2)
    return 6 * d**3 * K / (4 * J**2)


@pytest.mark.parametrize("entry", VALUES["chi_square_log_gradient"], ids=label)
def test_chi_square_gradient(entry):
    case = CASES[entry["model"]]
    model, names = case.model, list(case.names)
    if case.squared.any():
        model, names = BY_VARIANCE[model.dim], ["mu", "sigma2", "rho"]
    theta = dict(zip(names, entry["theta"], strict=True))
    found = sr.chi2_gradient(model, case.score, theta, fixed=case.fixed)
    assert_allclose(found.a[names], entry["a"], rtol=1e-8, atol=1e-8)
    assert_allclose(found.gradient[names], entry["printed"], **CLOSE)
    if len(names) == 1:
        expected = [entry[key][0] for key in ("printed", "direct_22", "direct_11")]
        if model.dim:
            expected[1] -= missing_skew(model.dim, theta["rho"])
        assert_allclose(found.maximisers, expected, **CLOSE)
    elif "curl" in entry:
        assert_allclose(found.curl.loc["sigma2", "rho"], entry["curl"], rtol=1e-5)
    else:
        assert_allclose(found.curl, 0, atol=1e-4)


def relative(values):
    return values - values[len(values) // 2]


SIGMA = np.array([0.2, 0.5, 1.0, 3.0, 40.0])


def test_chi_square_prior_of_a_tsallis_scale():
    found = sr.log_prior(
        sr.Normal(), sr.Tsallis(1.25), {"sigma": SIGMA}, prior="chi2", fixed={"mu": 0}
    )
    (a,) = (
        e["a"][0]
        for e in VALUES["chi_square_log_gradient"]
        if (e["model"], e["theta"]) == ("tsallis1.25_normal_scale", [1])
    )
    assert_allclose(found, relative(np.log(SIGMA) / 2 + 4 * a * SIGMA**0.125), **CLOSE)


def test_chi_square_prior_of_the_normal_likelihood():
    theta = {"mu": np.arange(5), "sigma": SIGMA}
    found = sr.log_prior(sr.Normal(), sr.LogScore(), theta, prior="chi2")
    assert_allclose(found, -3.5 * np.log(SIGMA), **CLOSE)


def test_chi_square_prior_of_a_canonical_regression_is_the_fourth_root_of_the_information():
    counts = sr.Model(
        lambda x, mean: x * sp.log(mean) - mean - sp.loggamma(x + 1),
        params={"mean": "positive"},
        support="counts",
        linear=("mean", "log"),
    )
    design = pd.DataFrame({"a": 1.0, "b": [-1, 0, 0.5, 3]})
    theta = pd.DataFrame({"a": [-0.5, 0.2, 1], "b": [-0.4, 0.1, 0.3]})
    found = sr.log_prior(counts, sr.LogScore(), theta, prior="chi2", design=design)
    X = design.to_numpy()
    logs = [np.linalg.slogdet((X.T * np.exp(X @ beta)) @ X)[1] for beta in theta.to_numpy()]
    assert_allclose(found, relative(np.array(logs)) / 4, **CLOSE)


def test_chi_square_prior_is_refused_where_it_is_no_gradient():
    with pytest.raises(sr.InferenceError, match=r"not a gradient.*'sigma' and 'rho'"):
        CASES["pairwise4"].fit("clusters6x4").posterior(prior="chi2")


@pytest.mark.parametrize("entry", VALUES["information"], ids=label)
def test_godambe_prior_and_the_three_roots(entry):
    case = CASES[entry["model"]]
    first = next(e for e in VALUES["information"] if e["model"] == entry["model"])
    at, anchor = (case.theta(e["theta"]) for e in (entry, first))
    found = sr.log_prior(
        case.model, case.score, at, prior="godambe", fixed=case.fixed, anchor=anchor
    )
    here, there = (
        e["half_log_det_G"] + np.log(case.jacobian(e["theta"])).sum() for e in (entry, first)
    )
    assert_allclose(found, here - there, atol=1e-8)
    for root, C in entry["C"].items():
        assert_allclose(
            matrix_root(np.array(entry["K"]), np.array(entry["G"]), root), C, atol=1e-10
        )


RHO = np.array([-0.25, 0.0, 0.3, 0.6, 0.95])


def pairwise_information(rho, q=4):
    """The closed form of G for (sigma, rho) at sigma = 1."""
    pairs, scale = q * (q - 1) / 2, (1 - rho) * (1 + (q - 1) * rho)
    return 2 * q, -2 * pairs * rho / scale, pairs * (1 + (q - 1) * rho**2) / scale**2


@pytest.mark.parametrize(
    "order", [["rho", "sigma", "mu"], ["mu", "sigma", "rho"], ["sigma", "rho"]]
)
def test_sequential_prior_depends_on_the_order(order):
    ss, sr_, rr = pairwise_information(RHO)
    first = order.index("rho") < order.index("sigma")
    theta = {"mu": 1.0, "sigma": SIGMA, "rho": RHO}
    found = sr.log_prior(
        sr.EquicorrelatedNormal(4), sr.Pairwise(), theta, prior=sr.Sequential(order)
    )
    assert_allclose(found, relative(np.log(rr - first * sr_**2 / ss) / 2 - np.log(SIGMA)), **CLOSE)


def test_one_group_gives_the_godambe_prior():
    theta, arguments = (
        {"mu": 1.0, "sigma": SIGMA, "rho": RHO},
        (sr.EquicorrelatedNormal(4), sr.Pairwise()),
    )
    found = sr.log_prior(*arguments, theta, prior=sr.Sequential([["mu", "sigma", "rho"]]))
    assert_allclose(found, relative(-2 * np.log(SIGMA) - np.log((1 - RHO) * (1 + 3 * RHO) ** 1.5)))


def test_sequential_prior_that_depends_on_its_bounds():
    # The mean is a and the deviation a + b, so 1 / V_aa = 1 / (a + b)² and G_bb is twice it.
    model = sr.Model(
        lambda x, a, b: normal(x, a, (a + b) ** 2), params={"a": "positive", "b": "positive"}
    )
    theta = {"a": np.array([0.6, 1.0, 2.7]), "b": np.array([0.3, 2.0, 3.9])}
    with pytest.raises(sr.InferenceError, match="depends on the ranges of 'a', 'b'"):
        sr.log_prior(model, sr.LogScore(), theta, prior=sr.Sequential(["a", "b"]))
    prior = sr.Sequential(["a", "b"], bounds={"a": (0.5, 3), "b": (0.2, 4)})
    low, high = np.log(theta["a"] + 0.2), np.log(theta["a"] + 4)
    expected = -(low + high) / 2 - np.log(high - low) - np.log(theta["a"] + theta["b"])
    found = sr.log_prior(model, sr.LogScore(), theta, prior=prior)
    assert_allclose(found, relative(expected), atol=1e-4)
    outside = {"a": 4, "b": 1}
    assert (
        sr.log_prior(model, sr.LogScore(), outside, prior=prior, anchor={"a": 1, "b": 1}) == -np.inf
    )


@pytest.mark.parametrize(("prior", "power"), [(sr.Sequential(["mu"]), 1), ("chi2", 3.5)])
def test_normal_posteriors_are_inverse_chi_square(prior, power):
    x = DATA["outlier10"]
    fit = sr.fit(sr.Normal(), x, score=sr.LogScore(), information="expected")
    sigma = fit.posterior(prior=prior, rng=1).chain[..., 1]
    ratio = ((x - x.mean()) ** 2).sum() / sigma**2
    assert standard_errors_off(ratio, len(x) - 2 + power) < 4
    assert standard_errors_off(ratio, len(x)) > 10


def exponential_divergence(power, n, alpha, low=0.5, high=4.0):
    """(11) for the prior rate**power and the likelihood, through incomplete gamma functions."""

    def moment(shape, total):
        share = stats.gamma.cdf(high * total, shape) - stats.gamma.cdf(low * total, shape)
        return (
            special.gamma(shape)
            * share
            / total**shape
            / integrate.quad(lambda r: r**power, low, high)[0]
        )

    def integrand(total):
        evidence = moment(n + power + 1, total)
        ratio = moment((1 - alpha) * n + power + 1, (1 - alpha) * total) / evidence ** (1 - alpha)
        return evidence * total ** (n - 1) / special.gamma(n) * (1 - ratio) / (alpha * (1 - alpha))

    return integrate.quad(integrand, 0.3, 3 * n / low / 1.2, limit=200)[0]


@pytest.mark.parametrize("alpha", [-1, -0.5, 0, 0.5])
def test_expected_divergence(alpha):
    priors = {-1: "godambe", 0: "flat", 1: lambda **at: np.log(at["rate"])}
    found = sr.expected_divergence(
        sr.Exponential(),
        sr.LogScore(),
        priors,
        n=10,
        bounds={"rate": (0.5, 4)},
        alpha=alpha,
        replications=20_000,
    )
    truth = np.array([exponential_divergence(power, 10, alpha or 1e-5) for power in priors])
    assert (abs(found["divergence"] - truth) < 4 * found["se"]).all()
    other = exponential_divergence(-1, 10, alpha - 0.3)
    assert abs(found["divergence"][-1] - other) > 4 * found["se"][-1]


def test_the_godambe_prior_moves_furthest_under_a_calibrated_score():
    priors = {power: lambda theta, m=power: m * np.log(theta) for power in (-1.5, -1, -0.5)}
    case = CASES["hyvarinen_precision"]
    found = sr.expected_divergence(
        case.model, case.score, priors, n=100, bounds={"theta": (0.1, 10)}
    )
    assert (found["gap"] > 4 * found["gap_se"]).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("theta", "prior", "complaint"),
    [
        ({"mu": 0}, "reference", "needs a value for 'sigma'"),
        ({"mu": [0, 1], "sigma": [1, 2, 3]}, "flat", "do not broadcast"),
        ({"mu": "a", "sigma": 1}, "flat", "array of numbers"),
        ({"mu": 0, "sigma": 1}, "chi", "Did you mean 'chi2'"),
        ({"mu": 0, "sigma": 1}, sr.Sequential(["sigm"]), "Did you mean 'sigma'"),
    ],
)
def test_bad_arguments(theta, prior, complaint):
    with pytest.raises(sr.InferenceError, match=complaint):
        sr.log_prior(sr.Normal(), sr.LogScore(), theta, prior=prior)


@pytest.mark.parametrize("order", ["mu", [], ["mu", []], ["mu", ["mu"]], [1]])
def test_bad_orders(order):
    with pytest.raises(sr.InferenceError, match="order"):
        sr.Sequential(order)
