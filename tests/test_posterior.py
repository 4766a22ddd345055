"""The posterior against exact laws and quadrature, and its promises to users."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import srlib as sr
from srlib.bayes import sampler
from srlib.bayes.diagnostics import diagnose, tail_size
from srlib.bayes.proposal import Mixture, StudentT
from srlib.bayes.tuning import Proposal
from tests.checks import standard_errors_off
from tests.reference import DATA

SALINITY = sr.regress("Y ~ X1 + X2 + X3", sr.datasets.salinity())


def worst_tail(draws, law):
    levels = (0.025, 0.25, 0.5, 0.75, 0.975)
    return max(standard_errors_off(draws < law.ppf(level), level) for level in levels)


@pytest.mark.parametrize("n", [6, 9, 21])
def test_log_score_gives_the_exact_student_t(n):
    data = sr.datasets.stackloss().iloc[-n:]
    X, y = np.c_[np.ones(n), data.iloc[:, :3]], data["stack.loss"].to_numpy()
    beta, (squares,), *_ = np.linalg.lstsq(X, y)
    errors = np.sqrt(squares / (n - 4) * np.diag(np.linalg.inv(X.T @ X)))
    fit = sr.regress("stack.loss ~ .", data, score=sr.LogScore(), information="expected")
    chain = fit.posterior(rng=n, ess=20_000).chain
    for j in range(4):
        assert worst_tail(chain[..., j], stats.t(n - 4, beta[j], errors[j])) < 4
    assert worst_tail(squares / chain[..., 4] ** 2, stats.chi2(n - 4)) < 4
    # The joint Godambe prior has n degrees of freedom instead.
    joint = fit.posterior(prior="godambe", rng=n, ess=20_000).chain[..., 1]
    assert worst_tail(joint, stats.t(n - 4, beta[1], errors[1])) > 6
    assert worst_tail(joint, stats.t(n, beta[1], errors[1] * np.sqrt(1 - 4 / n))) < 4


@pytest.mark.parametrize(("mean", "sd"), [(0.0, 1.0), (40.0, 0.5), (3.0, 1e-4)])
@pytest.mark.parametrize("as_function", [False, True])
def test_conjugate_priors_however_far_or_tight(mean, sd, as_function):
    x, prior = DATA["outlier10"], stats.norm(mean, sd)
    fit = sr.fit(sr.Normal(), x, score=sr.LogScore(), fixed={"sigma": 1}, information="expected")
    post = fit.posterior(
        prior=(lambda **at: prior.logpdf(at["mu"])) if as_function else {"mu": prior}, rng=1
    )
    precision = len(x) + sd**-2
    law = stats.norm((x.sum() + mean / sd**2) / precision, precision**-0.5)
    assert worst_tail(post.chain[..., 0], law) < 4


def grid_weights(post, points=70):
    axes = {name: np.linspace(*ends, points) for name, ends in post.region.iterrows()}
    axes["sigma"] = np.geomspace(*post.region.loc["sigma"], points)
    grid = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    weights = np.exp(post.logpdf(grid)) * grid["sigma"]
    return grid, weights / weights.sum()


def test_two_modes_keep_their_proportions():
    stars = sr.datasets.stars_cyg()
    stars["log.Te"] -= stars["log.Te"].mean()
    fit = sr.regress("log.light ~ log.Te", stars, score=sr.Tsallis(1.35), information="expected")
    box = {"Intercept": (4, 5.6), "log.Te": (-2.5, 6), "sigma": (0.15, 1.3)}
    post = fit.posterior(bounds=box, rng=1, ess=10_000)
    grid, weights = grid_weights(post)
    mean = (weights * grid["log.Te"]).sum()
    assert 0.2 < weights[grid["log.Te"] < 0.8].sum() < 0.8
    assert standard_errors_off(post.chain[..., 1], mean) < 4
    assert standard_errors_off(post.chain[..., 1], fit.params["log.Te"]) > 20


def test_logpdf_is_the_formula():
    x, gamma = DATA["outlier10"], 1.25
    fit = sr.fit(sr.Normal(), x, score=sr.Tsallis(gamma), information="expected")
    post, at = fit.posterior(rng=1, ess=100), sr.information(sr.Normal(), fit.score, fit.params)
    C = np.diag(at.C) / np.sqrt(at.weight)

    def formula(mu, sigma):
        centre = fit.params["mu"] + C[0] * (mu - fit.params["mu"])
        scale = fit.params["sigma"] * (sigma / fit.params["sigma"]) ** C[1]
        integral = (2 * np.pi * scale**2) ** ((1 - gamma) / 2) / np.sqrt(gamma)
        total = (
            (gamma - 1) * integral - gamma * stats.norm.pdf(x, centre, scale) ** (gamma - 1)
        ).sum()
        return -at.weight * total - np.log(sigma)

    found = post.logpdf(mu=[0.9, -0.2], sigma=[2.0, 0.7])
    assert_allclose(found[0] - found[1], formula(0.9, 2.0) - formula(-0.2, 0.7))
    assert post.logpdf({"mu": 1e6, "sigma": 1.0}) == -np.inf


@pytest.mark.parametrize("n", [3, 5, 10])
def test_tripling_the_default_region_moves_no_limit(n):
    fit = sr.fit(sr.Normal(), np.random.default_rng(n).normal(size=n))
    post = fit.posterior(rng=1, ess=200)
    region, (mu, sigma) = post.region, fit.params
    tripled = {"mu": tuple(mu + 3 * (region.loc["mu"] - mu))}
    tripled["sigma"] = tuple(sigma * (region.loc["sigma"] / sigma) ** 3)
    # The same prior on the larger region: a stated proper prior carries its own support.
    wide = sr.Posterior(post._fitted, *widened(post, tripled), post._predictor)
    narrow, broad = grid_limits(post), grid_limits(wide)
    assert (np.abs(broad - narrow) < 0.02 * np.diff(narrow)).all()


def grid_limits(post):
    grid, weights = grid_weights(post, 700)
    margins = (weights.sum(axis=1), weights.sum(axis=0))
    return np.array(
        [
            np.interp([0.025, 0.975], mass.cumsum() - mass / 2, np.unique(axis))
            for mass, axis in zip(margins, grid.values(), strict=True)
        ]
    )


def widened(post, ends):
    target = post._target
    for name, (low, high) in target.prior.supports.items():
        ends[name] = max(ends[name][0], low), min(ends[name][1], high)
    box = post._fitted.objective.chart.to_line(np.array(list(ends.values())).T)
    return replace(target, box=box), post._chain


def test_an_improper_posterior_gets_a_stated_prior_or_asks_for_bounds():
    x = 1000 * DATA["outlier10"]
    fit = sr.fit(sr.Normal(), x, score=sr.Tsallis(1.25), information="expected")
    assert "improper" in str(fit.posterior(calibration="curvature", rng=1, ess=200).summary())
    assert "improper" not in str(fit.posterior(rng=1, ess=200).summary())
    with pytest.raises(sr.InferenceError, match=r"improper.*bounds="):
        fit.posterior(prior="flat", calibration="curvature", rng=1)


def test_an_estimate_on_the_edge_has_a_posterior_but_no_wald():
    angles = DATA["angles10"] + np.pi
    options = {"score": sr.Hyvarinen(), "fixed": {"mu": 0}, "information": "expected"}
    fit = sr.fit(sr.VonMises(), angles, **options)
    assert fit.at_boundary
    assert fit.params["kappa"] == 0
    with pytest.raises(sr.InferenceError, match=r"edge.*posterior"):
        fit.conf_int(method="wald")
    # At kappa = 0, K = J = 1/2, so the posterior is exp(-S), a cut normal.
    precision, centre = (np.sin(angles) ** 2).sum(), np.cos(angles).sum()
    law = stats.truncnorm(-centre / precision**0.5, np.inf, centre / precision, precision**-0.5)
    assert worst_tail(fit.posterior(prior="flat", rng=1).chain[..., 0], law) < 4


def test_the_same_seed_gives_the_same_draws_and_the_size_asked_for():
    first = SALINITY.posterior(rng=7, ess=6000)
    np.random.seed(1)  # noqa: NPY002  (the global stream must play no part)
    second = SALINITY.posterior(rng=np.random.default_rng(7), ess=6000)
    pd.testing.assert_frame_equal(first.draws, second.draws)
    assert not first.draws.iloc[:9].equals(SALINITY.posterior(rng=8, ess=6000).draws.iloc[:9])
    assert (first.ess >= 6000).all()
    assert (first.rhat <= 1.01).all()


def test_emcee_scores_every_point_and_the_acceptance_counts_them_all(monkeypatch):
    scored, samplers, compute = [], set(), sampler.emcee.EnsembleSampler.compute_log_prob

    def counting(self, points):
        scored.append(len(points))
        samplers.add(self)
        return compute(self, points)

    monkeypatch.setattr(sampler.emcee.EnsembleSampler, "compute_log_prob", counting)
    post, (used,) = SALINITY.posterior(rng=1), samplers
    assert type(used) is sampler.emcee.EnsembleSampler
    # A few points are left over in the last pool.
    assert post.acceptance == pytest.approx(used.backend.accepted.sum() / sum(scored), rel=0.1)


def test_the_tail_size_sees_what_the_bulk_misses():
    rng = np.random.default_rng(0)
    independent = rng.normal(size=(1, 40, 1000))
    assert tail_size(independent) == pytest.approx(40_000, rel=0.1)
    # The spread wanders slowly, which leaves the draws uncorrelated and their extremes clustered.
    spread = np.repeat(np.exp(rng.normal(size=(1, 40, 10))), 100, axis=2)
    assert tail_size(independent * spread) < diagnose(independent * spread)[0] / 5


def test_a_chain_that_cannot_mix_raises(monkeypatch):
    def stay(self, model, state):
        return state, np.zeros(len(state.coords), dtype=bool)

    for move in (sampler.IndependenceMove, sampler.emcee.moves.DEMove):
        monkeypatch.setattr(move, "propose", stay)
    with pytest.raises(sr.InferenceError, match="cannot be trusted"):
        SALINITY.posterior(rng=1, ess=100)


@pytest.mark.parametrize("phi", [0.0, 0.5, 0.9])
def test_diagnostics_on_an_autoregression(phi):
    noise = np.random.default_rng(3).normal(size=(1, 64, 4200))
    chains = 1e6 + signal.lfilter([1], [1, -phi], noise)[..., 200:]
    (ess,), (rhat,) = diagnose(chains)
    assert_allclose(ess, chains.size * (1 - phi) / (1 + phi), rtol=0.1)
    assert rhat < 1.01
    shifted, scaled = chains.copy(), chains.copy()
    shifted[:, :8] += chains.std()
    scaled[:, :8] = 1e6 + 2 * (scaled[:, :8] - 1e6)
    assert diagnose(shifted)[1] > 1.01
    assert diagnose(scaled)[1] > 1.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "jeffreys"}, "must be one of"),
        ({"prior": {"sgima": stats.norm()}}, "Did you mean 'sigma'"),
        ({"prior": {"sigma": stats.norm}}, "SciPy distribution"),
        ({"prior": {"sigma": stats.uniform(-3, 1)}}, "no value in common"),
        ({"prior": lambda mu: mu}, "keyword arrays"),
        ({"prior": lambda **at: np.full_like(at["X1"], -np.inf)}, "zero at every point"),
        ({"bounds": {"X1": (2, 1)}}, "low < high"),
        ({"calibration": "normalized"}, "Did you mean 'normalised'"),
        ({"coordinates": {"X1": "log"}}, "is positive"),
        ({"ess": 10**9}, "ess must be"),
        ({"rng": "seed"}, "rng must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(sr.InferenceError, match=message):
        SALINITY.posterior(**options)


@pytest.mark.parametrize("seed", [0, 2, 4, 10])
def test_the_plateau_at_the_lowest_correlation_is_found(seed):
    """The pairwise kernel levels off there, along a ridge that C tilts away from the axis."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((10, 1)) + rng.standard_normal((10, 10))
    posts = [sr.fit(sr.EquicorrelatedNormal(10), x).posterior(rng=r, ess=1000) for r in (1, 2)]
    assert "distance from -0.1111" in posts[0].summary().notes[1]
    assert posts[0].interval().loc["rho", "lower"] > 0
    pd.testing.assert_frame_equal(posts[0].region, posts[1].region)


@pytest.mark.parametrize("index", [270, 399])
def test_a_plateau_that_the_pilot_misses_is_found_on_its_ridge(index):
    """Here a seventh of the mass lies beyond ten logits, where no draw of the pilot falls."""
    rng = np.random.default_rng([2, 10, index])
    x = rng.standard_normal((10, 1)) + rng.standard_normal((10, 10))
    post = sr.fit(sr.EquicorrelatedNormal(10), x).posterior(rng=1, ess=1000)
    assert "distance from -0.1111" in post.summary().notes[1]
    assert post.interval().loc["rho", "lower"] > 0


def test_a_narrow_curved_ridge():
    """With a flat prior on (a, b), a + b**2 and b are independent normals: a thin parabola."""

    def log_density(x, a, b):
        return -((x[0] - a - b**2) ** 2) * 200 - (x[1] - b) ** 2 / 2 + np.log(10 / np.pi)

    def quadrature(_, a, b):
        nodes, weights = np.polynomial.hermite_e.hermegauss(4)
        first, second = (grid.ravel() for grid in np.meshgrid(nodes, nodes))
        x = np.stack([a + b**2 + first / 20, b + second], axis=-1)
        return x, np.outer(weights, weights).reshape(1, -1) / weights.sum() ** 2

    def start(x):
        return {"a": x[:, 0, 0] - x[:, 0, 1] ** 2, "b": x[:, 0, 1]}

    params = {"a": "real", "b": "real"}
    model = sr.Model(log_density, params=params, dim=2, quadrature=quadrature, start=start)
    fit = sr.fit(model, [[1.0, 1.0]], score=sr.LogScore(), information="expected")
    chain = fit.posterior(prior="flat", rng=1).chain
    assert worst_tail(chain[..., 1], stats.norm(1, 1)) < 4
    assert worst_tail(chain[..., 0] + chain[..., 1] ** 2, stats.norm(1, 0.05)) < 4


@pytest.mark.parametrize("corrected", [True, False])
def test_a_ceiling_that_the_target_exceeds_leaves_the_law_exact(monkeypatch, corrected):
    """Screening alone would give the smaller of target and ceiling, here too peaked a law."""
    x = DATA["outlier10"]
    fit = sr.fit(sr.Normal(), x, score=sr.LogScore(), fixed={"sigma": 1}, information="expected")

    def narrow(target, pilot, least_ceiling=0):
        mixture = Mixture((StudentT(np.zeros(1), np.full((1, 1), 0.2), 3.0),), np.ones(1))
        return Proposal(mixture, pilot.log_mass, 0.7, 2.0)

    def uncorrected(self, model, state, propose=sampler.IndependenceMove.propose):
        self._log_prob, self._log_weight = state.log_prob, np.full(len(state.coords), -np.inf)
        return propose(self, model, state)

    monkeypatch.setattr(sampler, "tune", narrow)
    if not corrected:
        monkeypatch.setattr(sampler.IndependenceMove, "propose", uncorrected)
    chain = fit.posterior(rng=1).chain[..., 0]
    assert (worst_tail(chain, stats.norm(x.mean(), len(x) ** -0.5)) < 4) == corrected
