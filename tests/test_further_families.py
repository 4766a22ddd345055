"""The negative binomial, beta-binomial, Weibull and GEV, and scores beyond the papers' own."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.formula.api as smf
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import srlib as sr
from srlib.engine.loss import loss_of
from srlib.models.special import Log1pRatio
from srlib.scores.terms import GAMMA
from tests.checks import share_off

PLAIN = {"score": sr.LogScore(), "information": "expected"}
TIMES = sr.datasets.newcomb()["time"]
LAWS = {
    "negative binomial": (sr.NegativeBinomial(), {"mean": 6, "size": 2}, stats.nbinom(2, 0.25)),
    "beta-binomial": (sr.BetaBinomial(40), {"p": 0.2, "rho": 1 / 21}, stats.betabinom(40, 4, 16)),
    "Weibull": (sr.Weibull(), {"scale": 3, "shape": 1.7}, stats.weibull_min(1.7, scale=3)),
    "heavy GEV": (sr.GEV(), {"mu": 1, "sigma": 2, "xi": 0.2}, stats.genextreme(-0.2, 1, 2)),
    "bounded GEV": (sr.GEV(), {"mu": 1, "sigma": 2, "xi": -0.2}, stats.genextreme(0.2, 1, 2)),
    "Gumbel GEV": (sr.GEV(), {"mu": 1, "sigma": 2, "xi": 0.0}, stats.gumbel_r(1, 2)),
}


def losses(model, score, theta, x):
    values = {name: np.full((1, 1), float(v)) for name, v in (theta | model.known).items()}
    values[GAMMA.name] = np.full((1, 1), score.gamma or np.nan)
    return loss_of(model, score).derivatives(np.array([x], dtype=float), values)[()][0]


def density_and_total(law):
    """The density, and a function that sums or integrates over the support."""
    if hasattr(law, "pmf"):
        return law.pmf, lambda f, cut=0: f(np.arange(1000)).sum()
    low, high = law.ppf(1e-14), law.isf(1e-14)

    def total(f, cut=1):
        points = np.r_[cut, law.ppf([0.01, 0.5, 0.99, 0.9999])]
        return integrate.quad(f, low, high, points=points, limit=200)[0]

    return law.pdf, total


@pytest.mark.parametrize("name", LAWS)
def test_each_score_s_value_against_scipy(name):
    model, theta, law = LAWS[name]
    (p, total), x = density_and_total(law), law.ppf([0.03, 0.5, 0.999])
    power = total(lambda y: p(y) ** 1.5)
    logged = total(lambda y: p(y) - np.log1p(p(y)))
    expected = {
        sr.LogScore(): -np.log(p(x)),
        sr.Tsallis(1.5): 0.5 * power - 1.5 * p(x) ** 0.5,
        sr.PseudoSpherical(1.5): -(p(x) ** 0.5) / power ** (1 / 3),
        sr.Bregman(lambda p: (1 + p) * sp.log(1 + p)): logged - np.log1p(p(x)) - 1,
    }
    for score, values in expected.items():
        assert_allclose(losses(model, score, theta, x), values, rtol=1e-6, err_msg=str(score))
    ranked = [total(lambda y, at=at: (law.cdf(y) - (y >= at)) ** 2, at) for at in x]
    assert_allclose(losses(model, sr.CRPS(), theta, x), ranked, rtol=1e-4)


@pytest.mark.parametrize("name", LAWS)
def test_draws_and_gross_outliers(name):
    model, theta, law = LAWS[name]
    at = theta | model.known
    draws = model.sample(np.random.default_rng(0), (4000,), **at)
    for quantile in law.ppf([0.1, 0.5, 0.9]):
        assert share_off(np.mean(draws <= quantile), law.cdf(quantile), 4000) < 3.5
    spoiled = np.r_[draws[:180], np.full(20, at.get("trials", 5000))]
    clean, robust = sr.fit(model, draws[:180]), sr.fit(model, spoiled)
    plain = sr.fit(model, spoiled, **PLAIN)
    moved, carried = (
        ((fit.params - clean.params) / clean.bse).abs().max() for fit in (robust, plain)
    )
    assert moved < 1 < 3 < carried


def test_port_pirie_and_the_traffic_agree_with_other_packages():
    fit = sr.fit(sr.GEV(), sr.datasets.portpirie(), **PLAIN)
    assert_allclose(fit.params, [3.8748, 0.1980, -0.0501], atol=1e-4)
    data = sr.datasets.traffic()
    theirs = smf.negativebinomial("y ~ limit", data).fit(disp=0, gtol=1e-9).params.to_numpy()
    ours = sr.regress("y ~ limit", data, model=sr.NegativeBinomial(), **PLAIN).params
    assert_allclose(ours, [*theirs[:2], 1 / theirs[2]], rtol=1e-5)


def test_the_gev_has_a_default_posterior_near_its_intervals():
    fit = sr.fit(sr.GEV(), sr.datasets.portpirie())
    gaps = fit.posterior(rng=1).interval() - fit.conf_int()[["lower", "upper"]]
    assert gaps.abs().div(fit.bse, axis=0).max(axis=None) < 0.3


@pytest.mark.parametrize("order", range(5))
def test_the_gev_s_logarithm_keeps_its_digits_through_zero(order):
    u, points = sp.Symbol("u"), np.r_[-np.geomspace(1e-9, 0.9, 12), np.geomspace(1e-9, 50, 14)]
    exact = (sp.log(1 + u) / u).diff(u, order)
    expected = [float(exact.subs(u, sp.Float(point, 120))) for point in points]
    assert_allclose(Log1pRatio.numeric(order, points), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "limit"), [(sr.NegativeBinomial(), "Poisson"), (sr.BetaBinomial(10), "Binomial")]
)
@pytest.mark.parametrize("score", [None, sr.LogScore()], ids=str)
def test_counts_with_no_extra_spread_are_sent_to_the_limiting_model(model, limit, score):
    with pytest.raises(sr.InferenceError, match=f"not over-dispersed.* Use {limit}"):
        sr.fit(model, np.tile([4, 5, 5, 6], 10), score=score)


@pytest.mark.parametrize(
    ("psi", "score"),
    [(lambda p: p * sp.log(p), sr.LogScore()), (lambda p: p**1.5, sr.Tsallis(1.5))],
)
def test_bregman_s_family_holds_the_log_and_the_tsallis_score(psi, score):
    fits = [sr.fit(sr.Normal(), TIMES, score=each) for each in (sr.Bregman(psi), score)]
    assert_allclose(*(fit.conf_int().iloc[:, :2] for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.weights for fit in fits), atol=1e-8)


def test_a_bregman_weight_goes_as_p_times_the_curvature():
    fit = sr.fit(sr.Normal(), TIMES / 20, score=sr.Bregman(lambda p: (1 + p) * sp.log(1 + p)))
    law = stats.norm(*fit.params)
    p, peak = law.pdf(TIMES / 20), law.pdf(law.mean())
    assert_allclose(fit.weights, p / (1 + p) / (peak / (1 + peak)), atol=1e-9)


def test_remote_rows_do_not_move_a_pseudo_spherical_fit():
    x = np.random.default_rng(0).normal(size=40)
    for score, same in ((sr.PseudoSpherical(1.5), True), (sr.Tsallis(1.5), False)):
        fits = [sr.fit(sr.Normal(), y, score=score).params for y in (x, np.r_[x, [99] * 10])]
        assert np.allclose(*fits, rtol=1e-6) == same


def test_the_crps_against_a_minimiser_and_its_known_efficiency():
    def total(theta):
        z = (TIMES - theta[0]) / theta[1]
        parts = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)
        return theta[1] * parts.sum()

    fit = sr.fit(sr.Normal(), TIMES, score=sr.CRPS())
    assert_allclose(fit.params, optimize.minimize(total, [27, 5], tol=1e-10).x, rtol=1e-6)
    assert fit.weights[1] < 0.05 < 0.8 < fit.weights.median()
    G = sr.information(sr.Normal(), sr.CRPS(), {"mu": 0, "sigma": 1}).G
    assert G.loc["mu", "mu"] == pytest.approx(3 / np.pi)


class Spherical(sr.Score):
    def loss(self, log_density, x, integral):
        p = sp.exp(log_density)
        return -p / sp.sqrt(integral(p**2))


class Matching(sr.Score):
    def loss(self, log_density, x, integral):
        return log_density.diff(x, 2) + log_density.diff(x) ** 2 / 2


@dataclass(frozen=True)
class Tilted(sr.Score):
    """The likelihood, weighted towards a ``centre``: its information moves with a location."""

    centre: float

    def loss(self, log_density, x, integral):
        weight = sp.exp(-((x - self.centre) ** 2) / 50)
        return integral(weight * sp.exp(log_density)) - weight * log_density


@pytest.mark.parametrize("model", [sr.Normal(), sr.Gumbel()], ids=str)
@pytest.mark.parametrize(
    ("own", "score"), [(Spherical(), sr.PseudoSpherical(2)), (Matching(), sr.Hyvarinen())], ids=str
)
def test_a_score_of_one_s_own_is_the_built_in_one(model, own, score):
    x = np.r_[np.random.default_rng(0).gumbel(size=40), 9]
    fits = [sr.fit(model, x, score=each) for each in (own, score)]
    assert_allclose(*(fit.conf_int(method="adjusted").iloc[:, :2] for fit in fits), rtol=1e-6)
    assert_allclose(*(fit.weights for fit in fits), atol=1e-8)


def test_a_score_that_uses_x_has_information_that_depends_on_the_location():
    for mu in (0, 8):
        found = sr.information(sr.Normal(), Tilted(0), {"mu": mu}, fixed={"sigma": 1})
        K = stats.norm(mu).expect(lambda x, mu=mu: np.exp(-(x**2) / 50) * (x - mu) ** 2)
        assert found.K.iloc[0, 0] == pytest.approx(K, rel=1e-6)


def score_of(formula):
    return type("Own", (sr.Score,), {"loss": staticmethod(formula)})()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: score_of(lambda l, x, integral: -sp.exp(l / 2)), "not a proper score"),
        (lambda: score_of(lambda l, x, integral: l), "change its sign"),
        (lambda: score_of(lambda l, x, integral: -np.exp(l)), "Use sympy.exp"),
        (lambda: sr.Bregman(sp.sqrt), "strictly convex"),
        (lambda: sr.Bregman(lambda p: -sp.log(p)), "finite at p = 0"),
    ],
)
def test_a_bad_score_is_refused(make, reason):
    with pytest.raises(sr.InferenceError, match=reason):
        sr.fit(sr.Normal(), TIMES, score=make())


@pytest.mark.parametrize(("xi", "centre"), [(0.1, "mean"), (0.7, "median")])
def test_a_prediction_keeps_to_the_mean_or_to_the_median(xi, centre):
    fit = sr.fit(sr.GEV(), stats.genextreme(-xi).rvs(100, random_state=2), **PLAIN)
    law = stats.genextreme(-fit.params["xi"], fit.params["mu"], fit.params["sigma"])
    assert fit.predict()["mean"].item() == pytest.approx(getattr(law, centre)(), abs=1e-3)
    for row in (fit.predict().iloc[0], fit.posterior(rng=0).predict().iloc[0]):
        assert row["mean_ci_lower"] < getattr(law, centre)() < row["mean_ci_upper"]
        assert row["mean_se"] < 0.3
