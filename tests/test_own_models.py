"""Densities as statisticians write them: each fits, or is refused for its real reason."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import srlib as sr

J, LOG = sp.Symbol("j", integer=True), sr.LogScore()
SHIFTED = {"m": "real", "s": "positive"}
INFLATED, COUNTS = {"p": (0, 1), "m": "positive"}, {"rate": "positive", "nu": "positive"}


def rng():
    return np.random.default_rng(0)


def poisson(x, m):
    return x * sp.log(m) - m - sp.loggamma(x + 1)


def by_cases(x, p, m):
    zero = sp.log(p + (1 - p) * sp.exp(-m))
    return sp.Piecewise((zero, sp.Eq(x, 0)), (sp.log(1 - p) + poisson(x, m), True))


def by_delta(x, p, m):
    return sp.log(p * sp.KroneckerDelta(x, 0) + (1 - p) * sp.exp(-m) * m**x / sp.factorial(x))


def conway_maxwell(last):
    def log_density(x, rate, nu):
        constant = sp.Sum(rate**J / sp.factorial(J) ** nu, (J, 0, last)) if last else 1
        return x * sp.log(rate) - nu * sp.loggamma(x + 1) - sp.log(constant)

    return sr.Model(log_density, params=COUNTS, support="counts", normalised=bool(last))


def gev(x, m, s, xi):
    t = 1 + xi * (x - m) / s
    return -sp.log(s) - (1 + 1 / xi) * sp.log(t) - t ** (-1 / xi)


def huber(x, m, s):
    z = (x - m) / s
    return sp.Piecewise((-(z**2) / 2, (z > -1.5) & (z < 1.5)), (1.125 - 1.5 * sp.Abs(z), True))


@pytest.mark.parametrize("density", [by_cases, by_delta])
@pytest.mark.parametrize("mean", [4, 3000])
def test_zero_inflated_counts(density, mean):
    x = rng().poisson(mean, 300) * (np.arange(300) % 10 > 2)
    model = sr.Model(density, params=INFLATED, support="counts")
    m = optimize.brentq(lambda m: m / -np.expm1(-m) - x[x > 0].mean(), 1, 1e4)
    plain, robust = sr.fit(model, x, score=LOG), sr.fit(model, np.r_[x, 50 * mean])
    assert_allclose(plain.params, [1 - x.mean() / m, m], rtol=1e-7)
    assert ((robust.params - plain.params).abs() < plain.bse).all()


@pytest.mark.parametrize("last", [60, sp.oo, None], ids=["finite", "infinite", "by quadrature"])
def test_a_constant_that_is_a_sum(last):
    x, j = rng().poisson(5, 200), np.arange(200)

    def loss(at):
        def kernel(y):
            return y * at[0] - at[1] * special.gammaln(y + 1)

        return len(x) * special.logsumexp(kernel(j)) - kernel(x).sum()

    best = optimize.minimize(loss, [1.6, 1], method="Nelder-Mead", tol=1e-12)
    fit = sr.fit(conway_maxwell(last), x, score=LOG)
    assert_allclose(fit.params, [np.exp(best.x[0]), best.x[1]], rtol=1e-5)
    assert fit.total_score == pytest.approx(best.fun)


@pytest.mark.parametrize("score", [LOG, sr.Tsallis(1.4), sr.CRPS()], ids=str)
def test_a_constant_by_quadrature_is_the_constant(score):
    data = {"x": np.arange(25.0), "y": 1e3 + np.arange(25) / 4 + rng().normal(size=25)}
    kernel = sr.Model(
        lambda x, mu, sigma: -((x - mu) ** 2) / (2 * sigma**2),
        params={"mu": "real", "sigma": "positive"},
        normalised=False,
        linear=("mu", "identity"),
    )
    fits = [sr.regress("y ~ x", data, model=model, score=score) for model in (kernel, sr.Normal())]
    assert fits[0].model is kernel
    one, other = (fit.summary().table.drop(columns="method") for fit in fits)
    assert (one - other).abs().div(other["se"], axis=0).max(axis=None) < 0.002
    assert_allclose(*(fit.weights for fit in fits), atol=1e-3)


@pytest.mark.parametrize("score", [None, LOG], ids=str)
def test_a_support_that_moves(score):
    x = stats.genextreme(0.2, 10, 2).rvs(200, random_state=0)
    options = {"score": score, "information": "expected"}
    options = {"score": score, "information": "expected"}
    own = sr.fit(sr.Model(gev, params=SHIFTED | {"xi": "real"}), x, **options)
    built_in = sr.fit(sr.GEV(), x, **options)
    assert_allclose(own.params, built_in.params, rtol=1e-4)
    assert_allclose(own.bse, built_in.bse, rtol=1e-3)


def test_a_robust_fit_ignores_a_row_past_the_end_of_the_support():
    x = stats.genpareto(-0.2, 0, 2).rvs(300, random_state=1)
    model = sr.Model(
        lambda x, s, xi: -sp.log(s) - (1 + 1 / xi) * sp.log(1 + xi * x / s),
        params={"s": "positive", "xi": "real"},
        support="positive",
    )
    clean, spoiled = sr.fit(model, x), sr.fit(model, np.r_[x, 500])
    assert_allclose(spoiled.params, clean.params, rtol=1e-4)
    assert abs(clean.params["xi"] + 0.2) < 3 * clean.bse["xi"] < 0.25


SHAPES = {
    "power of Abs": (
        lambda x, m, s, b: sp.log(b / (2 * s * sp.gamma(1 / b))) - sp.Abs((x - m) / s) ** b,
        stats.gennorm(3, 1, 2),
    ),
    "free degrees of freedom": (
        lambda x, m, s, b: (
            sp.log(sp.gamma((b + 1) / 2) / (sp.gamma(b / 2) * s * sp.sqrt(b * sp.pi)))
            - (b + 1) / 2 * sp.log(1 + ((x - m) / s) ** 2 / b)
        ),
        stats.t(3, 1, 2),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_free_shape(name):
    density, law = SHAPES[name]
    x, model = law.rvs(301, random_state=1), sr.Model(density, params=SHIFTED | {"b": "positive"})
    b, m, s = law.dist.fit(x, *law.args[:1], loc=1, scale=2)
    plain, default = sr.fit(model, x, score=LOG), sr.fit(model, x)
    assert_allclose(plain.params, [m, s, b], rtol=1e-3)
    assert default.score.gamma < 1.23
    assert ((default.params - plain.params).abs() < plain.bse).all()


def test_compound_conditions_give_huber_s_estimate_and_its_variance():
    x, model = rng().normal(size=200), sr.Model(huber, params=SHIFTED, normalised=False)
    fit = sr.fit(model, x, score=LOG, fixed={"s": 1}, information="expected")
    root = optimize.brentq(lambda m: np.clip(x - m, -1.5, 1.5).sum(), -1, 1)
    middle = np.sqrt(2 * np.pi) * (2 * special.ndtr(1.5) - 1)
    information = middle / (middle + 2 * np.exp(-1.125) / 1.5)
    assert fit.params["m"] == pytest.approx(root, abs=1e-7)
    assert fit.bse["m"] == pytest.approx((200 * information) ** -0.5, rel=1e-3)


def test_over_64_parameters():
    waves = {f"{f.__name__}{j}": (f, j) for j in range(1, 34) for f in (sp.cos, sp.sin)}
    model = sr.Model(
        lambda x, **at: sum(at[name] * f(j * x) for name, (f, j) in waves.items()),
        params=dict.fromkeys(waves, "real"),
        support="circle",
        normalised=False,
    )
    x, j = rng().vonmises(0, 1, 600), np.repeat(np.arange(1, 34), 2)
    phase = np.outer(x, j) - np.tile([0, np.pi / 2], 33)
    slopes = j * np.sin(phase)
    solved = np.linalg.solve(slopes.T @ slopes, (j**2 * np.cos(phase)).sum(axis=0))
    fit = sr.fit(model, x, start=dict.fromkeys(waves, 0), information="expected")
    assert_allclose(fit.summary().table["estimate"], solved, atol=1e-7)


NORMAL_TAIL = (1 + sp.erf(sp.Symbol("z") / sp.sqrt(2))) / 2
IRREGULAR = {
    "Laplace": (lambda x, m, s: -sp.Abs(x - m) / s - sp.log(2 * s), {}, "kink that moves with 'm'"),
    "check loss": (
        lambda x, m, s: sp.log(0.21 / s) - sp.Max(0.3 * (x - m), 0.7 * (m - x)) / s,
        {},
        "kink that moves with 'm'",
    ),
    "shifted exponential": (
        lambda x, m, s: sp.log(sp.Heaviside(x - m) / s) - (x - m) / s,
        {},
        "jumps.* moves with 'm'",
    ),
    "censored at zero": (
        lambda x, m, s: sp.Piecewise(
            (sp.log(NORMAL_TAIL.subs("z", -m / s)), sp.Eq(x, 0)),
            (-(((x - m) / s) ** 2) / 2 - sp.log(s * sp.sqrt(2 * sp.pi)), True),
        ),
        {"support": "positive"},
        "censored",
    ),
    "one censored row": (
        lambda x, m, s, event: event * (sp.log(s) + m + (s - 1) * sp.log(x)) - sp.exp(m) * x**s,
        {"support": "positive", "known": {"event": 1.0 * (np.arange(61) != 5)}},
        "censored",
    ),
}


@pytest.mark.parametrize("score", [None, LOG], ids=str)
@pytest.mark.parametrize("name", IRREGULAR)
def test_an_irregular_density_is_refused_for_its_real_reason(name, score):
    density, options, reason = IRREGULAR[name]
    with pytest.raises(sr.InferenceError, match=reason) as refusal:
        sr.fit(
            sr.Model(density, params=SHIFTED, **options), rng().exponential(size=61), score=score
        )
    assert "Hyvarinen" not in str(refusal.value)


def test_the_advice_for_a_kink_and_for_a_bend_can_be_followed():
    x = rng().laplace(2, 1, 400)
    rounded = sr.Model(
        lambda x, m, s: -sp.sqrt((x - m) ** 2 + 0.01) / s, params=SHIFTED, normalised=False
    )
    assert_allclose(sr.fit(rounded, x, score=LOG).params, [2, 1], atol=3 / 20)
    with pytest.raises(sr.InferenceError, match=r"second derivative jumps.*Tsallis"):
        sr.fit(sr.Model(huber, params=SHIFTED, normalised=False), x)
    fit = sr.fit(sr.Model(huber, params=SHIFTED, normalised=False), x, score=sr.Tsallis())
    assert abs(fit.params["m"] - 2) < 3 * fit.bse["m"]


@pytest.mark.parametrize("score", [sr.LogScore(), sr.Tsallis(1.5)])
def test_sympy_alone_can_evaluate_the_loss_of_a_density_with_a_double_exponential(score):
    model = sr.Gumbel()
    loss = score.expression(model).subs(sr.Tsallis.symbol, 1.5)
    value = sp.lambdify([*model.x, *model.symbols], loss)(0.7, 0.2, 1.3)
    law = stats.gumbel_r(0.2, 1.3)
    integral = law.expect(lambda x: law.pdf(x) ** 0.5, lb=-10, ub=80)
    tsallis = 0.5 * integral - 1.5 * law.pdf(0.7) ** 0.5
    assert value == pytest.approx(tsallis if isinstance(score, sr.Tsallis) else -law.logpdf(0.7))
