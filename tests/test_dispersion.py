"""Counts within their wider families."""

import mpmath  # comes with SymPy
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import srlib as sr
from srlib.engine.estimation import estimate
from srlib.engine.loss import loss_of
from srlib.models import quadrature
from srlib.models.dispersed import beta_binomial, negative_binomial
from srlib.models.special import LogRising
from srlib.reading.sides import Side
from srlib.reading.specification import specify
from srlib.scores.terms import GAMMA


def columns(**values):
    return {name: np.full((1, 1), float(value)) for name, value in values.items()}


@pytest.mark.parametrize("order", range(5))
@pytest.mark.parametrize(("r", "x"), [(0.01, 3), (2.5, 40), (9, 1), (1e4, 7), (1e9, 100)])
def test_the_rising_factorial_keeps_its_digits(order, r, x):
    with mpmath.workdps(80):
        wanted = mpmath.diff(lambda r: mpmath.log(mpmath.rf(r, x) / r**x), mpmath.mpf(r), order)
    found = LogRising.numeric(order, np.array([float(r)]), np.array([float(x)]))
    assert_allclose(found, float(wanted), rtol=1e-6, atol=1e-9 / max(r, 1) ** order)


def check_family(family, at, law, support):
    """The density, its peak, and the short rule's integral of the density to the power 1.5."""
    assert_allclose(family.logpdf(support[None, :20], at)[0], law.logpmf(support[:20]), rtol=1e-7)
    peak = loss_of(family, sr.Brier()).log_peak(at | {GAMMA.name: np.full((1, 1), 2.0)})
    assert peak.item() == pytest.approx(law.logpmf(support).max(), abs=1e-7)
    nodes, weights, _ = quadrature.rule(family, at)
    found = (weights * np.exp(family.logpdf(nodes, at) / 2) * nodes).sum()
    assert found == pytest.approx(law.pmf(support) ** 1.5 @ support, rel=1e-5)
    assert (weights * nodes).sum() == pytest.approx(law.mean(), rel=1e-5)


@pytest.mark.parametrize("mean", [0.05, 3, 60, 4000])
@pytest.mark.parametrize(("dispersion", "power"), [(1.001, 1.5), (3, 1), (10, 2)])
def test_the_negative_binomial(mean, dispersion, power):
    excess = (dispersion - 1) * (mean / 5) ** (power - 1)
    at = columns(mean=mean, dispersion=dispersion, power=power, typical=5)
    law = stats.nbinom(mean / excess, 1 / (1 + excess))
    check_family(negative_binomial().family, at, law, np.arange(200_000.0))


@pytest.mark.parametrize("trials", [20, 150, 3000])
@pytest.mark.parametrize(("p", "size"), [(0.5, 1), (0.97, 8), (0.02, 30), (0.6, 5000)])
def test_the_beta_binomial(trials, p, size):
    at = columns(p=p, dispersion=1 + 10 / size, typical=10, trials=trials)
    law = stats.betabinom(trials, size * p, size * (1 - p))
    check_family(beta_binomial().family, at, law, np.arange(trials + 1.0))


def test_the_estimate_minimises_the_negative_binomials_score():
    y, support = np.random.default_rng(0).negative_binomial(3, 0.3, 300), np.arange(400)
    fit = sr.fit(sr.Poisson(), y)
    gamma = fit.score.gamma

    def total(theta):
        mean, ratio = theta
        law = stats.nbinom(mean / (ratio - 1), 1 / ratio)
        area = (law.pmf(support) ** gamma).sum()
        return np.sum((gamma - 1) * area - gamma * law.pmf(y) ** (gamma - 1))

    best = optimize.minimize(total, [7, 3], method="Nelder-Mead", options={"xatol": 1e-6}).x
    assert_allclose([fit.params["mean"], fit.dispersion], best, rtol=1e-3)
    assert (fit.model, list(fit.params.index)) == (sr.Poisson(), ["mean"])


def test_counts_that_are_not_over_dispersed_get_the_model_asked_for():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    data = {"x": x, "y": rng.binomial(12, expit(x / 3))}
    fit = sr.regress("y ~ x", data, model=sr.Poisson())
    assert fit.dispersion == 1
    same = sr.regress("y ~ x", data, model=sr.Poisson(), score=fit.score)
    assert_allclose(fit.params, same.params, rtol=1e-6)


@pytest.mark.parametrize("power", [1, 2])
def test_the_mean_and_the_predictions_of_over_dispersed_counts(power):
    rng = np.random.default_rng(power)
    x = rng.normal(size=3000)
    mean = np.exp(1.5 + x / 2)
    excess = 4 * np.exp(x / 2) ** (power - 1)
    data = pd.DataFrame({"x": x, "y": rng.poisson(rng.gamma(mean / excess, excess))})
    train, new = data[:1500].copy(), data[1500:]

    def errors(fit):
        return ((fit.params - [1.5, 0.5]).abs() / fit.bse).max()

    assert errors(sr.regress("y ~ x", train, model=sr.Poisson(), score=sr.Tsallis())) > 4
    train.loc[:29, "y"] = 3000
    fit = sr.regress("y ~ x", train, model=sr.Poisson())
    assert errors(fit) < 3.5
    assert fit.weights[:30].max() == 0
    assert fit.dispersion == pytest.approx(1 + excess.mean(), rel=0.2)
    missed = new.y > fit.predict(new)["obs_ci_upper"]
    assert 0.005 < missed.mean() < 0.025 + 3.5 * np.sqrt(0.025 / 750)


def test_over_dispersed_proportions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=150), "m": rng.integers(1, 40, 150)})
    p = expit(data.x - 1)
    data["y"] = rng.binomial(data.m, rng.beta(4 * p, 4 * (1 - p)))
    fit = sr.regress("y ~ x", data, model=sr.Binomial("m"))
    assert ((fit.params - [-1, 1]).abs() < 3.5 * fit.bse).all()
    assert fit.dispersion == pytest.approx(1 + (data.m.mean() - 1) / 5, rel=0.3)
    post = fit.posterior(rng=1, ess=500)
    assert (post.draws.std() / fit.bse).between(0.8, 1.25).all()
    assert (post.predict({"x": [0], "m": [30]})["obs_ci_upper"] > 16).all()


def test_a_slope_allows_for_the_unknown_power_of_the_variance():
    """The errors, over their standard errors, have a mean square near 1 at dispersion 10."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(100), rng.normal(size=100)]
    y = rng.poisson(rng.gamma(np.exp(X @ [1.5, 0.5]) / 9, 9, (80, 100)))
    objective = specify(sr.Poisson(), None, 1.0 * y, None, [Side(["a", "b"], X)])
    fits = estimate(objective, default=True, rivals=False)
    squares = ((fits.named[:, 1] - 0.5) / fits.errors[:, 1]) ** 2
    assert abs(squares.mean() - 1) < 2.5 * np.sqrt(2 / 80)
