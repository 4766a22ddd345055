"""Rules, draws and peaks from a log density alone, against SciPy's distributions."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

import srlib as sr
from srlib.models import quadrature
from srlib.models.interpolation import at_each
from srlib.models.model import linked
from tests import families

CASES = {
    "weibull": (families.WEIBULL, {"k": 2.5, "s": 3.0}, stats.weibull_min(2.5, scale=3)),
    "weibull, huge": (families.WEIBULL, {"k": 0.7, "s": 1e6}, stats.weibull_min(0.7, scale=1e6)),
    "weibull, tiny": (families.WEIBULL, {"k": 40, "s": 1e-6}, stats.weibull_min(40, scale=1e-6)),
    "beta": (families.BETA, {"a": 2.0, "b": 5.0}, stats.beta(2, 5)),
    "beta, U-shaped": (families.BETA, {"a": 0.5, "b": 0.7}, stats.beta(0.5, 0.7)),
    "beta, narrow": (families.BETA, {"a": 2e5, "b": 5e5}, stats.beta(2e5, 5e5)),
    "cauchy": (families.CAUCHY, {"m": 1e6, "s": 2.0}, stats.cauchy(1e6, 2)),
    "log-normal": (families.LOG_NORMAL, {"m": -14, "s": 1.5}, stats.lognorm(1.5, scale=np.e**-14)),
    "counts": (families.NEGATIVE_BINOMIAL, {"m": 4, "r": 2}, stats.nbinom(2, 2 / 6)),
    "counts, long": (
        families.NEGATIVE_BINOMIAL,
        {"m": 2e3, "r": 0.4},
        stats.nbinom(0.4, 0.4 / 2000.4),
    ),
    "counts, far": (families.NEGATIVE_BINOMIAL, {"m": 1e5, "r": 1e5}, stats.nbinom(1e5, 0.5)),
}


def as_batch(values):
    return {name: np.full((1, 1), float(value)) for name, value in values.items()}


@pytest.mark.parametrize("case", CASES)
def test_a_rule_gives_the_mass_and_the_entropy(case):
    model, values, peer = CASES[case]
    nodes, weights, log_mass = quadrature.rule(model, as_batch(values))
    if model.support.discrete:
        counts = np.arange(peer.isf(1e-15))
        entropy = -peer.pmf(counts) @ np.maximum(peer.logpmf(counts), -800)
    else:
        entropy = peer.entropy()
    assert log_mass == pytest.approx(0, abs=1e-8)
    found = -(weights * model.logpdf(nodes, as_batch(values))).sum()
    assert found == pytest.approx(entropy, abs=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_draws_by_inversion_follow_the_distribution(case):
    model, values, peer = CASES[case]
    x = quadrature.draw(model, as_batch(values), (1, 20_000), np.random.default_rng(0))[0]
    points = peer.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    share, truth = (x[:, None] <= points).mean(axis=0), peer.cdf(points)
    assert (np.abs(share - truth) < 4 * np.sqrt(truth * (1 - truth) / len(x))).all()


def test_each_row_is_drawn_from_its_own_parameters():
    scale = np.geomspace(1e-6, 1e6, 1500)[None]
    values = {"k": np.array([[1.0], [3.0]]), "s": scale}
    x = quadrature.draw(families.WEIBULL, values, (2, 1500), np.random.default_rng(0))
    assert stats.kstest(x[0] / scale[0], stats.weibull_min(1).cdf).pvalue > 1e-3
    assert stats.kstest(x[1] / scale[0], stats.weibull_min(3).cdf).pvalue > 1e-3
    assert stats.kstest(x[1] / scale[0], stats.weibull_min(2).cdf).pvalue < 1e-3


@pytest.mark.parametrize("case", ["weibull", "weibull, tiny", "beta", "cauchy", "counts, far"])
def test_the_peak_is_the_highest_density(case):
    model, values, peer = CASES[case]
    low, high = peer.ppf([0.01, 0.99])
    if model.support.discrete:
        peak = peer.logpmf(np.arange(low, high)).max()
    else:
        best = optimize.minimize_scalar(
            lambda u: -peer.logpdf(low + u * (high - low)), bounds=(0, 1), options={"xatol": 1e-9}
        )
        peak = -best.fun
    assert quadrature.log_peak(model, as_batch(values)) == pytest.approx(peak, abs=1e-7)


def test_a_divergent_sum_has_no_rule_and_no_draws():
    geometric = sr.Model(
        lambda x, q: x * sp.log(q), params={"q": "positive"}, support="counts", normalised=False
    )
    values = {"q": np.array([[0.5], [1.5], [0.75]])}
    assert np.exp(quadrature.rule(geometric, values).log_mass) == pytest.approx(
        [2, np.nan, 4], nan_ok=True
    )
    x = quadrature.draw(geometric, values, (3, 50), np.random.default_rng(0))
    assert np.isnan(x).all(axis=1).tolist() == [False, True, False]


def test_interpolation_is_exact_to_many_digits_and_leaves_rough_panels_alone():
    eta, calls = np.random.default_rng(0).uniform(-8, 8, (3, 4000)), []

    def function(at):
        calls.append(len(at["mean"]))
        return [(np.exp(at["mean"]) + np.abs(at["mean"] - 1.1))[:, 0]]

    (found,) = at_each(function, {"mean": eta}, linked(sr.Poisson(), ("mean",)))
    assert found == pytest.approx(np.exp(eta) + np.abs(eta - 1.1), rel=1e-9)
    assert sum(calls) < eta.size / 10


def test_two_parameters_are_interpolated_where_they_crowd():
    rng, calls = np.random.default_rng(0), []
    logs = np.c_[rng.normal(0, 0.3, (2, 20_000)), [[9, -30], [-7, 4]]]
    values = {"alpha": np.exp(logs[0])[:, None], "beta": np.exp(logs[1])[:, None]}

    def formula(alpha, beta):
        return np.c_[beta / alpha**2, np.log1p(alpha * beta**3)]

    def function(at):
        calls.append(len(at["alpha"]))
        return [formula(**at)]

    (found,) = at_each(function, values, sr.LogGamma())
    assert found[:, 0] == pytest.approx(formula(**values), rel=1e-6)  # what a panel must meet
    assert sum(calls) < logs.shape[1] / 10
