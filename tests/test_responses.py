"""The models for regression, against SciPy, statsmodels and published results."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import srlib as sr
from srlib.engine.loss import loss_of
from srlib.models import quadrature
from srlib.scores.terms import GAMMA
from tests import families

LOG = sr.LogScore()
PEERS = {
    "t": (sr.StudentT(2.5), {"mu": 1, "sigma": 2}, stats.t(2.5, 1, 2)),
    "gumbel": (sr.Gumbel(), {"mu": 1, "sigma": 2}, stats.gumbel_r(1, 2)),
    "gamma": (sr.Gamma(), {"mean": 6, "shape": 3}, stats.gamma(3, scale=2)),
    "poisson": (sr.Poisson(), {"mean": 3.7}, stats.poisson(3.7)),
    "binary": (sr.Binomial(), {"p": 0.3, "trials": 1}, stats.binom(1, 0.3)),
    "binomial": (sr.Binomial(12), {"p": 0.8, "trials": 12}, stats.binom(12, 0.8)),
}
RESPONSES = {
    "t": (sr.StudentT(4), lambda rng, eta: eta + 0.3 * rng.standard_t(4, len(eta))),
    "gumbel": (sr.Gumbel(), lambda rng, eta: rng.gumbel(eta, 0.3)),
    "gamma": (sr.Gamma(), lambda rng, eta: rng.gamma(8, np.exp(eta) / 8)),
    "poisson": (sr.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
    "binary": (sr.Binomial(), lambda rng, eta: rng.binomial(1, special.expit(eta))),
    "binomial": (sr.Binomial(12), lambda rng, eta: rng.binomial(12, special.expit(eta))),
}
SCORES = [LOG, sr.Tsallis(1.3), sr.Hyvarinen()]


def as_batch(values):
    return {name: np.full((1, 1), float(value)) for name, value in values.items()}


def simulate(kind, seed=0, n=200, slope=1.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "g": rng.choice(list("ab"), n), "o": rng.uniform(0, 0.5, n)}
    )
    eta = (0.3 + slope * table["x"] - 0.4 * (table["g"] == "b") + table["o"]).to_numpy()
    return table.assign(y=RESPONSES[kind][1](rng, eta).astype(float), school=np.arange(n) % 25)


@pytest.mark.parametrize("kind", PEERS)
def test_tsallis_scores_weights_and_draws_agree_with_scipy(kind):
    model, values, peer = PEERS[kind]
    if model.support.discrete:
        log_density, grid = peer.logpmf, np.arange(100)
        area = (peer.pmf(grid) ** 1.4).sum()
    else:
        log_density, grid = peer.logpdf, np.linspace(*peer.ppf([0.1, 0.9]), 100_001)
        with np.errstate(over="ignore"):
            area = integrate.quad(lambda x: peer.pdf(x) ** 1.4, *peer.support())[0]
    x, at = peer.ppf([[0.01, 0.5, 0.9]]), as_batch(values | {GAMMA.name: 1.4})
    loss, power = loss_of(model, sr.Tsallis(1.4)), np.exp(0.4 * log_density(x))
    assert loss.derivatives(x, at)[()] == pytest.approx(0.4 * area - 1.4 * power, abs=1e-7)
    assert loss.weights(x, at) == pytest.approx(power / np.exp(0.4 * log_density(grid).max()))
    draws = quadrature.draw(model, as_batch(values), (1, 20_000), np.random.default_rng(0))
    share, truth = (draws <= x.T).mean(axis=1), peer.cdf(x[0])
    assert (np.abs(share - truth) <= 4 * np.sqrt(truth * (1 - truth) / 20_000)).all()


@pytest.mark.parametrize("kind", ["gamma", "poisson", "binary", "trials by row"])
def test_the_log_score_gives_statsmodels_estimates_and_sandwiches(kind):
    table = simulate(kind if kind in RESPONSES else "poisson")
    X = np.c_[np.ones(200), table["x"], table["g"] == "b", table["x"] * (table["g"] == "b")]
    model, y = RESPONSES.get(kind, [sr.Binomial("n")])[0], table["y"].to_numpy()
    family = {"gamma": sm.families.Gamma(sm.families.links.Log()), "poisson": sm.families.Poisson()}
    if kind == "trials by row":
        table["n"] = y + np.random.default_rng(1).integers(1, 6, 200)
        y = np.c_[y, table["n"] - y]
    peer = sm.GLM(y, X, family.get(kind, sm.families.Binomial()), offset=table["o"].to_numpy())
    clusters = {"groups": table["school"].to_numpy(), "use_correction": False}
    for groups, options in ((None, {"cov_type": "HC0"}), ("school", {"cov_type": "cluster"})):
        theirs = peer.fit(method="newton", cov_kwds=groups and clusters, tol=1e-12, **options)
        ours = sr.regress(
            "y ~ x * g",
            table,
            model=model,
            score=LOG,
            offset="o",
            groups=groups,
            information="empirical",
        )
        assert ours.params.iloc[:4].to_numpy() == pytest.approx(theirs.params, rel=1e-6)
        assert ours.bse.iloc[:4].to_numpy() == pytest.approx(theirs.bse, rel=1e-6)


def test_trials_by_row_give_the_pooled_share_and_its_two_standard_errors():
    n = np.arange(0, 30)
    y = np.random.default_rng(0).binomial(n, 0.3)
    p = y.sum() / n.sum()
    errors = np.sqrt(p * (1 - p) / n.sum()), np.linalg.norm(y - n * p) / n.sum()
    for information, error in zip(("expected", "empirical"), errors, strict=True):
        fit = sr.fit(sr.Binomial(n), y, score=LOG, information=information)
        assert (fit.params["p"], fit.bse["p"]) == pytest.approx((p, error))


def test_an_interpolated_tsallis_regression_minimises_the_exact_sum():
    table, counts = simulate("poisson"), np.arange(200)[:, None]

    def total(beta):
        mean = np.exp(beta[0] + beta[1] * table["x"].to_numpy())
        reward = stats.poisson.pmf(table["y"], mean) ** 0.5
        return (0.5 * stats.poisson.pmf(counts, mean) ** 1.5).sum() - 1.5 * reward.sum()

    fit = sr.regress("y ~ x", table, model=sr.Poisson(), score=sr.Tsallis(1.5))
    assert fit.total_score == pytest.approx(total(fit.params.to_numpy()), rel=1e-9)
    slope = optimize.approx_fprime(fit.params.to_numpy(), total, 1e-7)
    assert np.abs(slope).max() < 1e-4


@pytest.mark.parametrize("kind", RESPONSES)
@pytest.mark.parametrize("fault", ["response", "leverage"])
def test_the_default_fit_resists_what_carries_the_likelihood_away(kind, fault):
    if (kind, fault) == ("binary", "response"):
        pytest.skip("a binary response has no gross errors")
    table, model = simulate(kind, n=300, slope=1.5), RESPONSES[kind][0]
    if fault == "leverage":
        table.loc[:29, "x"], table.loc[:29, "y"] = np.linspace(6, 7, 30), 0.01 * (kind == "gamma")
    else:
        worst = table["x"].nsmallest(90).index[::2]
        table.loc[worst, "y"] = 12 if kind == "binomial" else 1e4
    robust = sr.regress("y ~ x + g", table, model=model, offset="o", information="empirical")
    assert abs(robust.params["x"] - 1.5) < 3.5 * robust.bse["x"] < 1.2
    if kind != "t":  # its likelihood is robust already
        plain = sr.regress("y ~ x + g", table, model=model, offset="o", score=LOG)
        assert abs(plain.params["x"] - 1.5) > 3.5 * robust.bse["x"]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    kind=st.sampled_from(list(RESPONSES)),
    score=st.sampled_from(SCORES),
    seed=st.integers(0, 999),
    unit=st.sampled_from([1e-6, 0.3, 1e6]),
    shift=st.sampled_from([0.0, 1e3]),
)
def test_fits_follow_the_units_and_ignore_the_order_of_rows(kind, score, seed, unit, shift):
    table, model = simulate(kind, seed, n=120), RESPONSES[kind][0]
    changed = table.assign(x=(table["x"] + shift) / unit).sample(frac=1, random_state=seed)
    factor = unit if model.location else 1.0
    if not model.support.discrete:
        changed["y"] *= unit
    before, after = (
        sr.regress("y ~ x + g", rows, model=model, score=score, information="expected")
        for rows in (table, changed)
    )
    for name, scale in (("x", factor * unit), ("g[T.b]", factor)):
        assert after.params[name] / scale == pytest.approx(before.params[name], abs=1e-6)
        assert after.bse[name] / scale == pytest.approx(before.bse[name], rel=1e-6)
    assert after.weights.sort_index().to_numpy() == pytest.approx(before.weights, abs=1e-6)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.floats(0.2, 9), st.floats(0.5, 3), st.floats(-1, 1), st.floats(-1, 1))
def test_the_score_for_counts_is_proper_with_no_normalising_constant(lam, nu, a, b):
    counts = np.arange(300.0)[None]
    truth = special.softmax(counts * np.log(lam) - nu * special.gammaln(counts + 1))[0]
    loss = loss_of(families.CONWAY_MAXWELL, sr.Hyvarinen())

    def risk(lam, nu):
        return loss.derivatives(counts, as_batch({"lam": lam, "nu": nu, GAMMA.name: 1}))[()] @ truth

    for step in (1.0, 1e-2):
        excess = risk(lam * np.exp(step * a), nu * np.exp(step * b)) - risk(lam, nu)
        assert excess > (0 if max(abs(a), abs(b)) > 0.01 else -1e-12)


USERS = {
    "weibull": (families.WEIBULL, lambda u: {"k": 2.5, "s": u}, stats.weibull_min(2.5)),
    "cauchy": (families.CAUCHY, lambda u: {"m": 5 * u, "s": u}, stats.cauchy(5)),
    "log-normal": (families.LOG_NORMAL, lambda u: {"m": np.log(u), "s": 0.5}, stats.lognorm(0.5)),
}


@pytest.mark.parametrize("kind", USERS)
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_users_model_finds_its_own_start_in_any_units(kind, unit):
    model, truth, peer = USERS[kind]
    x = unit * np.r_[peer.rvs(200, random_state=0), np.full(10, 1e9)]
    fit = sr.fit(model, x, information="expected")
    assert (np.abs(fit.params - pd.Series(truth(unit))) < 4 * fit.bse).all()


def test_a_users_likelihood_is_scipys():
    x = stats.beta(2, 5).rvs(80, random_state=0)
    theirs = stats.beta.fit(x, floc=0, fscale=1)[:2]
    assert sr.fit(families.BETA, x, score=LOG).params.to_numpy() == pytest.approx(theirs, rel=1e-6)


def test_two_modes_on_the_circle_solve_the_linear_equations_of_score_matching():
    x = np.radians(sr.datasets.turtles()["degrees"].to_numpy())
    model = sr.Model(
        lambda x, a, b, c, d: a * sp.cos(x) + b * sp.sin(x) + c * sp.cos(2 * x) + d * sp.sin(2 * x),
        params=dict.fromkeys("abcd", "real"),
        support="circle",
        normalised=False,
    )
    slopes = np.c_[-np.sin(x), np.cos(x), -2 * np.sin(2 * x), 2 * np.cos(2 * x)]
    bends = np.c_[np.cos(x), np.sin(x), 4 * np.cos(2 * x), 4 * np.sin(2 * x)].sum(axis=0)
    solution = np.linalg.solve(slopes.T @ slopes, bends)
    assert sr.fit(model, x).params.to_numpy() == pytest.approx(solution)


def test_a_gamma_posterior_survives_shapes_at_which_the_information_diverges():
    fit = sr.fit(sr.Gamma(), np.random.default_rng(1).gamma(3, size=40), information="expected")
    limits = fit.posterior(rng=1, ess=1000).interval()
    gaps = limits - fit.conf_int(method="adjusted")[["lower", "upper"]]
    assert (gaps.abs().div(fit.bse, axis=0) < 0.75).all(axis=None)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_logistic_posterior_stays_off_the_plateau(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(40, 3))).add_prefix("x")
    table["y"] = rng.binomial(1, 1 / (1 + np.exp(-0.35 * table.sum(axis=1))))
    fit = sr.regress("y ~ .", table, model=sr.Binomial())
    limits = fit.posterior(rng=1, ess=1000).interval()
    assert ((limits["upper"] - limits["lower"]) < 2.5 * 3.92 * fit.bse).all()
