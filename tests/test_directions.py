"""The von Mises-Fisher model, against closed forms, SciPy and another package's estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import srlib as sr
from srlib.models import quadrature
from tests.checks import share_off, standard_errors_off

SPHERE, MU = sr.VonMisesFisher(3), ["mu_1", "mu_2", "mu_3"]
SOUTH = dict(zip(MU, (0, 0, -1), strict=True))


@pytest.fixture(scope="module")
def poles():
    lat, long = np.radians(sr.datasets.polar().to_numpy().T)
    return np.c_[np.cos(lat) * np.cos(long), np.cos(lat) * np.sin(long), np.sin(lat)]


def test_the_poles_give_the_estimates_of_scorematchingad(poles):
    fit = sr.fit(SPHERE, poles, score=sr.Hyvarinen())
    assert fit.params["kappa"] == pytest.approx(4.730693769927, rel=1e-11)
    assert fit.params[MU].tolist() == pytest.approx([0.01931969, 0.22102119, -0.97507763], abs=1e-8)


@pytest.mark.parametrize(("dim", "kappa"), [(2, 2), (3, 0.01), (3, 1e6), (4, 3), (7, 10)])
def test_estimates_and_sandwiches_are_those_of_the_natural_parameter(dim, kappa):
    x = stats.vonmises_fisher(-np.eye(dim)[-1], kappa).rvs(40, random_state=0)
    K = len(x) * np.eye(dim) - x.T @ x
    natural = np.linalg.solve(K, (dim - 1) * x.sum(axis=0))
    pulls = np.linalg.solve(K, (natural - (x @ natural + dim - 1)[:, None] * x).T)
    mu = natural / (length := np.linalg.norm(natural))
    pulls = np.vstack([mu, (np.eye(dim) - np.outer(mu, mu)) / length]) @ pulls
    fit = sr.fit(sr.VonMisesFisher(dim), x, score=sr.Hyvarinen(), information="empirical")
    assert fit.params.to_numpy() == pytest.approx(np.r_[length, mu], rel=1e-6)
    assert fit.bse.to_numpy() == pytest.approx(np.linalg.norm(pulls, axis=1), rel=1e-5)


def test_the_log_score_is_scipys_likelihood(poles):
    mu, kappa = stats.vonmises_fisher.fit(poles)
    fit = sr.fit(SPHERE, poles, score=sr.LogScore())
    assert fit.params.to_numpy() == pytest.approx(np.r_[kappa, mu])
    assert fit.total_score == pytest.approx(-stats.vonmises_fisher(mu, kappa).logpdf(poles).sum())
    G = sr.information(SPHERE, sr.LogScore(), fit.params).G.to_numpy()
    length = 1 / np.tanh(kappa) - 1 / kappa
    assert G[0, 0] == pytest.approx(1 - length**2 - 2 * length / kappa)
    assert G[1:, 1:] == pytest.approx(kappa * length * (np.eye(3) - np.outer(mu, mu)))


def test_a_known_direction_leaves_kappa_which_may_be_on_its_edge(poles):
    w = -poles[:, 2]
    fit = sr.fit(SPHERE, poles, score=sr.Hyvarinen(), fixed=SOUTH)
    assert fit.params.to_dict() == pytest.approx({"kappa": 2 * w.sum() / (1 - w**2).sum()})
    assert sr.fit(SPHERE, -poles, score=sr.Hyvarinen(), fixed=SOUTH).at_boundary


def test_turning_the_data_turns_the_robust_fit_and_keeps_its_tests(poles):
    turn = stats.ortho_group.rvs(3, random_state=0)
    before, after = sr.fit(SPHERE, poles), sr.fit(SPHERE, poles @ turn.T)
    assert after.params[MU].to_numpy() == pytest.approx(turn @ before.params[MU])
    null = pd.Series(-turn[:, 2], MU)
    tests = before.test(SOUTH, method="adjusted"), after.test(null, method="adjusted")
    assert tests[0].df == 2
    assert tests[1].pvalue == pytest.approx(tests[0].pvalue)


def test_a_components_interval_ends_where_its_test_rejects(poles):
    fit = sr.fit(SPHERE, poles, score=sr.Hyvarinen(), information="expected")
    for name, row in fit.conf_int(method="wald", names=MU).iterrows():
        ends = [fit.test({name: row[end]}, method="wald").statistic for end in ("lower", "upper")]
        assert ends == pytest.approx([1.96, -1.96], abs=0.02)


def test_a_component_is_covered_on_its_own_axis_where_the_delta_method_fails():
    rng, covered, naive = np.random.default_rng(0), [], []
    for _ in range(40):
        x = stats.vonmises_fisher(np.eye(4)[3], 20).rvs(60, random_state=rng)
        fit = sr.fit(sr.VonMisesFisher(4), x, score=sr.LogScore(), information="expected")
        covered.append(fit.conf_int(method="wald", names="mu_4")["upper"].item() == 1)
        naive.append(np.arccos(fit.params["mu_4"]) < 1.96 * fit.bse["mu_1"])
    assert share_off(np.mean(covered), 0.975, 40) < 3 < share_off(np.mean(naive), 0.975, 40)


def test_draws_follow_scipys():
    mu = np.array([0.5, -0.5, 0.5, 0.5])
    values = {"kappa": 3.0} | {f"mu_{j + 1}": part for j, part in enumerate(mu)}
    values = {name: np.full((1, 1), value) for name, value in values.items()}
    ours = quadrature.draw(sr.VonMisesFisher(4), values, (1, 5000), np.random.default_rng(0))[0]
    theirs = stats.vonmises_fisher(mu, 3).rvs(5000, random_state=1)
    for axis in (mu, *np.eye(4)):
        assert stats.ks_2samp(ours @ axis, theirs @ axis).pvalue > 1e-3


def test_the_posterior_of_a_diffuse_direction_is_the_exact_one():
    x = stats.vonmises_fisher(np.eye(4)[0], 0.5).rvs(15, random_state=0)
    model, resultant = sr.VonMisesFisher(4), np.linalg.norm(x.sum(axis=0))
    fit = sr.fit(model, x, score=sr.LogScore(), fixed={"kappa": 0.5})
    post = fit.posterior(rng=1, calibration="none")
    cosine = post.chain @ fit.params.to_numpy()

    def mean_cosine(power):
        mass = [
            integrate.quad(
                lambda w, j=j: w**j * np.exp(resultant * w / 2) * (1 - w**2) ** power, -1, 1
            )
            for j in (0, 1)
        ]
        return mass[1][0] / mass[0][0]

    assert (
        standard_errors_off(cosine, mean_cosine(0.5))
        < 4
        < standard_errors_off(cosine, mean_cosine(0))
    )
    assert post.summary().table.index.tolist() == fit.params.index.tolist()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: sr.fit(SPHERE, 2 * x), "not a unit vector in rows 0, 1"),
        (lambda x: sr.fit(SPHERE, x, fixed={"mu_1": 0}), "Add 'mu_2', 'mu_3'"),
        (lambda x: sr.fit(SPHERE, x, fixed=dict.fromkeys(MU, 1)), "length 1.732"),
        (lambda x: sr.fit(SPHERE, x).posterior(bounds={"mu_1": (0, 1)}), "Name only 'kappa'"),
        (lambda x: sr.fit(SPHERE, x[[0] * 5]), "All 5 rows are tied"),
        (lambda x: sr.VonMisesFisher(1), "from 2 to"),
    ],
)
def test_bad_directions_are_refused(poles, call, words):
    with pytest.raises(sr.InferenceError, match=words):
        call(poles)
