"""Every score with every model: proper, correctly differentiated, or refused with a reason."""

from itertools import combinations

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import srlib as sr
from srlib.derivatives import compile_derivatives
from srlib.engine import moments
from srlib.reading.specification import specify_at

SCALARS = [
    (sr.Normal(), {"mu": 1, "sigma": 2}, stats.norm(1, 2)),
    (sr.NormalParabola(), {"theta": 2}, stats.norm(2, 2)),
    (sr.LogGamma(), {"alpha": 3, "beta": 2}, stats.loggamma(2, np.log(3))),
    (sr.Exponential(), {"rate": 2}, stats.expon(scale=0.5)),
    (sr.VonMises(), {"mu": 0, "kappa": 3}, stats.vonmises(3)),
]
CLUSTERS, THETA = sr.EquicorrelatedNormal(3), {"mu": 1, "sigma": 2, "rho": 0.4}
WHOLE = [sr.LogScore(), sr.Tsallis(1.3), sr.Brier(), sr.Hyvarinen()]
CHAIN = [(0,), sr.Block([1], given=[0]), sr.Block([2], given=[0, 1])]
MIXED = sr.Composite([sr.Block([0], score=sr.Tsallis(1.5)), sr.Block([1, 2], score=sr.Hyvarinen())])
PAIRS = [(model, theta, score) for model, theta, _ in SCALARS for score in WHOLE]
PAIRS += [(CLUSTERS, THETA, s) for s in (*WHOLE, *map(sr.Pairwise, WHOLE), MIXED)]
PAIRS += [(CLUSTERS, THETA, sr.Composite(CHAIN, base)) for base in WHOLE]


@pytest.mark.parametrize(("model", "theta", "score"), PAIRS, ids=str)
def test_simulated_gradients_have_mean_zero_and_variance_J(model, theta, score):
    objective, point = specify_at(model, score, theta, None, None, 40_000)
    sample = objective.simulate(point, np.random.default_rng(1))
    gradients, J = sample.row_gradients(point)[0], sr.information(model, score, theta).J.to_numpy()
    products = (gradients[:, :, None] * gradients[:, None, :] - J).reshape(objective.n, -1)
    for values in (gradients, products):
        assert (np.abs(values.mean(axis=0)) <= 4.5 * stats.sem(values)).all()
    elsewhere = sample.row_gradients(point * 1.2 + 0.1)[0]
    assert (np.abs(elsewhere.mean(axis=0)) > 4.5 * stats.sem(elsewhere)).any()
    K, observed = moments.expected(sample, point).K[0], sample.totals(point).hessian[0]
    assert_allclose((observed - K) / np.sqrt(np.outer(np.diag(K), np.diag(K))), 0, atol=0.15)


@pytest.mark.parametrize(
    ("model", "theta", "law"), SCALARS, ids=[model.name for model, *_ in SCALARS]
)
def test_tsallis_loss_and_weights_from_scipy(model, theta, law):
    x = law.rvs(30, random_state=1)
    objective, point = specify_at(model, sr.Tsallis(1.3), theta, None, None)
    ends = (-np.pi, np.pi) if model.support.period else law.ppf([1e-15, 1 - 1e-15])
    integral = integrate.quad(lambda y: law.pdf(y) ** 1.3, *ends)[0]
    loss = objective.loss.derivatives(x[None], objective.values(point))[()]
    assert_allclose(loss[0], 0.3 * integral - 1.3 * law.pdf(x) ** 0.3)
    peak = law.pdf(np.linspace(*ends, 400_001)).max()
    weights = objective.loss.weights(x[None], objective.values(point))[0]
    assert_allclose(weights, (law.pdf(x) / peak) ** 0.3, rtol=1e-6)


def test_composites_that_must_agree():
    x = np.random.default_rng(2).normal(size=(12, 3)) + np.arange(12)[:, None] / 6
    for first, second in [
        (sr.Composite(CHAIN), sr.LogScore()),
        (sr.Composite(list(combinations(range(3), 2))), sr.Pairwise()),
        (sr.Tsallis(1), sr.LogScore()),
    ]:
        one, two = (sr.fit(CLUSTERS, x, score=s, information="expected") for s in (first, second))
        assert_allclose(one.total_score, two.total_score)
        assert_allclose(one.cov_params(), two.cov_params(), atol=1e-12)
    mu, sigma, rho = two.params
    law = stats.multivariate_normal([mu] * 3, sigma**2 * (rho + (1 - rho) * np.eye(3)))
    assert_allclose(two.total_score, -law.logpdf(x).sum())


def test_efficiency_of_the_least_efficient_parameter():
    theta = {"alpha": 1, "beta": 2}
    found = sr.information(sr.LogGamma(), sr.Tsallis(efficiency=0.9), theta)
    best = sr.information(sr.LogGamma(), sr.LogScore(), theta)
    ratios = np.diag(np.linalg.inv(best.G)) / np.diag(np.linalg.inv(found.G))
    assert_allclose(ratios.min(), 0.9)
    assert ratios.max() > 0.901


def test_influence_predicts_the_effect_of_one_row():
    x = np.random.default_rng(5).standard_t(5, 2000)
    options = {"score": sr.Tsallis(1.3), "information": "empirical"}
    fit, without = sr.fit(sr.Normal(), x, **options), sr.fit(sr.Normal(), x[1:], **options)
    assert_allclose(fit.influence.iloc[0] / 2000, fit.params - without.params, rtol=0.01)
    assert_allclose(fit.influence.T @ fit.influence / 2000**2, fit.cov_params())


def test_compiled_derivatives_match_sympy_to_order_four():
    x, a, b = sp.symbols("x a b", positive=True)
    pieces = sp.Piecewise((a * x**2, x < 1), (sp.sqrt(a * b + x), True))
    for expression in (
        sp.log(1 + (x - a) ** 2 / b**2).diff(x),
        (x / a) ** b * sp.exp(-sp.sin(a * x)) + sp.loggamma(b),
        pieces * sp.besseli(0, b),
    ):
        found = compile_derivatives(expression, (x, a, b), (x,), (a, b), 4)(
            *np.array([1.7, 0.6, 1.2])
        )
        for index, value in found.items():
            exact = expression.subs(x, 1.7).diff((a, index.count(0)), (b, index.count(1)))
            assert_allclose(value, float(exact.subs({a: 0.6, b: 1.2})), rtol=1e-9, atol=1e-12)


UNNORMALISED = sr.Model(
    lambda x, t: -t * (x[0] ** 4 + x[1] ** 4),
    params={"t": "positive"},
    normalised=False,
    dim=2,
    start=lambda x: {"t": np.ones(len(x))},
    sample=lambda rng, size, t: stats.gennorm.rvs(4, size=(*size, 2), random_state=rng) / t**0.25,
)


@pytest.mark.parametrize(
    ("model", "theta", "score", "reason"),
    [
        (UNNORMALISED, {"t": 1}, sr.LogScore(), "normalising constant"),
        (UNNORMALISED, {"t": 1}, sr.Tsallis(), "normalising constant"),
        (sr.Exponential(), {"rate": 1}, sr.Hyvarinen(weight=None), "boundary terms"),
        (sr.Normal(), {"mu": 0, "sigma": 1}, sr.Pairwise(), "margins"),
        (CLUSTERS, THETA, sr.Composite([(0, 3)]), "positions run from 0 to 2"),
        (CLUSTERS, THETA, sr.Composite([(0,), (1,)]), "zero|does not determine"),
    ],
)
def test_undefined_pairs_are_refused(model, theta, score, reason):
    with pytest.raises(sr.InferenceError, match=reason):
        sr.information(model, score, theta)


@pytest.mark.parametrize(
    ("log_density", "law"),
    [
        (lambda z: -z - 2 * sp.log(1 + sp.exp(-z)), stats.logistic),
        (lambda z: sp.log(sp.exp(-z) / (1 + sp.exp(-z)) ** 2), stats.logistic),
        (lambda z: -sp.log(4 * sp.cosh(z / 2) ** 2), stats.logistic),
        (lambda z: sp.log(sp.sech(z) / sp.pi), stats.hypsecant),
    ],
    ids=["sum", "ratio", "cosh", "sech"],
)
@pytest.mark.parametrize("wild", [-1e3, 1e3, -1e9])
def test_a_wild_row_has_no_weight_where_an_exponential_stands_under_a_log(log_density, law, wild):
    model = sr.Model(
        lambda x, m, s: log_density((x - m) / s) - sp.log(s), params={"m": "real", "s": "positive"}
    )
    x = np.r_[law.rvs(size=30, random_state=0), wild]
    integral, _ = integrate.quad(lambda z: law.pdf(z) ** 1.25, -60, 60)

    def total(theta):
        m, s = theta
        return 0.25 * len(x) * integral * s**-0.25 - 1.25 * (law.pdf(x[:-1], m, s) ** 0.25).sum()

    fit = sr.fit(model, x, score=sr.Tsallis(1.25))
    best = optimize.minimize(total, [0, 1], method="Nelder-Mead", options={"xatol": 1e-7}).x
    assert_allclose(fit.params, best, atol=1e-5)
    assert fit.weights.iloc[-1] < 1e-20


def normal(z):
    return sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi)


@pytest.mark.parametrize(
    ("density", "domain", "support", "exact"),
    [
        (
            lambda x, a: normal(x) * (1 + sp.erf(a * x / sp.sqrt(2))),
            "real", "real", lambda x: stats.skewnorm.logpdf(x, 0.4),
        ),
        (
            lambda x, a: normal(x) * sp.erfc(-a * x / sp.sqrt(2)),
            "real", "real", lambda x: stats.skewnorm.logpdf(x, 0.4),
        ),
        (
            lambda x, a: a * normal(x - 1) + (1 - a) * normal(x + 1),
            (0, 1), "real",
            lambda x: np.logaddexp(*(np.log([[0.4], [0.6]]) + stats.norm.logpdf([x - 1, x + 1]))),
        ),
        (
            lambda x, a: x * sp.exp(-(x**2 + a**2) / 2) * sp.besseli(0, a * x),
            "positive", "positive", lambda x: np.log(x * special.i0e(0.4 * x)) - (x - 0.4) ** 2 / 2,
        ),
        (
            lambda x, a: (1 + a * sp.exp(-x)) * sp.exp(-x) / (1 + a / 2),
            (-1, 1), "positive", lambda x: np.log1p(0.4 * np.exp(-x)) - x - np.log(1.2),
        ),
    ],
    ids=["erf", "erfc", "mixture", "bessel", "a term of either sign"],
)  # fmt: skip
def test_the_log_of_a_density_keeps_its_digits_far_out(density, domain, support, exact):
    model = sr.Model(lambda x, a: sp.log(density(x, a)), params={"a": domain}, support=support)
    x = np.array([-1e4, -30, -1, 0.1, 2, 30, 1e4])[3 * (support == "positive") :]
    assert_allclose(model.logpdf(x, {"a": np.array(0.4)}), exact(x), rtol=1e-12)
    assert np.isfinite(model.logpdf(x, {"a": np.array(-0.4 if domain == (-1, 1) else 0.9)})).all()
