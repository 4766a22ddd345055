"""Models of many variables, against closed forms, other minimisers and their own draws."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize, root
from scipy.special import expit

import srlib as sr
from tests.checks import share_off, standard_errors_off

MARKS, ANIMALS = sr.datasets.marks(), np.log(sr.datasets.animals())
RISKS = (lambda table: table != table.iloc[0])(sr.datasets.coronary())
BUTTERFLY = [{"MECH", "VECT", "ALG"}, {"ALG", "ANL", "STAT"}]
QUICK = settings(max_examples=4, deadline=None, derandomize=True)


def chain(d, r=0.4):
    return np.eye(d) - r * (np.eye(d, k=1) + np.eye(d, k=-1))


def symmetric(entries, d, offset=0):
    matrix = np.zeros((d, d), entries.dtype)
    matrix[np.triu_indices(d, offset)] = entries
    return matrix + np.triu(matrix, 1).T


def stationary_point(loss, near):
    """Solve for a zero of the gradient, taken by complex steps, from a little way off."""

    def gradient(theta):
        return [loss(theta + 1e-30j * step).imag / 1e-30 for step in np.eye(len(theta))]

    return root(gradient, 1.02 * np.asarray(near), tol=1e-13).x


def draws(model, n, seed=1, **arrays):
    arrays = {name: np.array(value, dtype=float) for name, value in arrays.items()}
    return model.sample(np.random.default_rng(seed), (1, n), **arrays)[0]


def test_a_gaussian_graph_inverts_the_covariance():
    fit, precision = sr.fit(sr.GaussianGraph(), MARKS), np.linalg.inv(MARKS.cov(ddof=0))
    assert_allclose(fit.array("precision"), precision, rtol=1e-8)
    assert_allclose(fit.array("linear"), precision @ MARKS.mean(), rtol=1e-8)
    assert fit.params["precision[MECH,ALG]"] == fit.array("precision").loc["ALG", "MECH"]


def test_its_sandwich_is_that_of_an_inverse_covariance():
    fit = sr.fit(sr.GaussianGraph(), MARKS, information="empirical")
    P = fit.array("precision").to_numpy()
    z = (MARKS - MARKS.mean()).to_numpy() @ P
    errors = (z[:, :, None] * z[:, None]).std(axis=0) / np.sqrt(len(z))
    assert_allclose(fit.bse.iloc[5:], errors[np.triu_indices(5)], rtol=1e-7)


def test_the_marks_have_no_edge_outside_the_butterfly():
    table = sr.fit(sr.GaussianGraph(), MARKS).summary().table.filter(like="precision", axis=0)
    edges = [set(name[10:-1].split(",")) for name in table.query("pvalue < 0.05").index]
    assert len(edges) >= 4
    assert all(any(edge <= wing for wing in BUTTERFLY) for edge in edges)


def test_the_butterfly_is_preferred_to_the_full_graph_and_to_none():
    held = pd.DataFrame(0.0, MARKS.columns, MARKS.columns)
    for wing in BUTTERFLY:
        held.loc[list(wing), list(wing)] = np.nan
    masks = {"butterfly": held, "full": np.nan, "none": np.where(np.eye(5), np.nan, 0)}
    fits = {k: sr.fit(sr.GaussianGraph(), MARKS, fixed={"precision": v}) for k, v in masks.items()}
    assert sr.compare(fits).index.tolist() == ["butterfly", "full", "none"]
    assert fits["butterfly"].array("precision").loc["MECH", "STAT"] == 0


def test_the_intervals_centre_is_near_the_jackknifes():
    x = MARKS.to_numpy()
    fit, upper = sr.fit(sr.GaussianGraph(), x), np.triu_indices(5)
    left_out = [np.linalg.inv(np.cov(np.delete(x, i, 0).T, ddof=0))[upper] for i in range(len(x))]
    estimate = fit.params.to_numpy()[5:]
    bias = (len(x) - 1) * (np.mean(left_out, axis=0) - estimate)
    found = estimate - fit.conf_int()[["lower", "upper"]].mean(axis=1).to_numpy()[5:]
    edges, errors = upper[0] < upper[1], fit.bse.to_numpy()[5:]
    assert np.abs((found - bias) / errors)[edges].max() < 0.1 < np.abs(bias / errors)[edges].max()


def test_one_wild_row_is_named_and_leaves_the_diagonal_positive():
    summary = sr.fit(sr.GaussianGraph(), MARKS.assign(ALG=np.r_[670, MARKS["ALG"][1:]])).summary()
    assert summary.table.loc["precision[ALG,ALG]", "lower"] > 0
    assert any(note.startswith("Row 0 alone") for note in summary.notes)


def test_an_entry_answers_to_either_order_and_an_array_to_its_name():
    fit = sr.fit(sr.Ising(), RISKS)
    assert fit.test({"coupling[Family, Smoking]": 0}) == fit.test({"coupling[Smoking,Family]": 0})
    assert fit.test({"coupling": 0}).df == len(fit.conf_int(names="coupling")) == 15


def test_scores_on_different_supports_are_not_compared():
    fits = {each: sr.fit(sr.GaussianGraph(each), MARKS) for each in ("real", "positive")}
    with pytest.raises(sr.InferenceError, match="one support"):
        sr.compare(fits)


def test_the_positive_orthant_against_another_solver():
    x = draws(sr.GaussianGraph("positive"), 200, linear=[1, 0, -1], precision=chain(3))

    def loss(theta):
        P = symmetric(theta[3:], 3)
        slope = theta[:3] - x @ P
        return (-(x**2) * P.diagonal() + 2 * x * slope + (x * slope) ** 2 / 2).sum()

    fit = sr.fit(sr.GaussianGraph("positive"), x)
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)


@pytest.mark.parametrize("gamma", [1, 1.3, 2])
def test_an_ising_model_against_another_solver(gamma):
    x = RISKS.to_numpy(dtype=float)[:, :4]

    def loss(theta):
        p = 1 / (1 + np.exp((1 - 2 * x) * (theta[:4] + x @ symmetric(theta[4:], 4, 1))))
        if gamma == 1:
            return -np.log(p).sum()
        return ((gamma - 1) * (p**gamma + (1 - p) ** gamma) - gamma * p ** (gamma - 1)).sum()

    fit = sr.fit(sr.Ising(), x, score=sr.PseudoLikelihood(sr.Tsallis(gamma)))
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)
    assert_allclose(fit.total_score, loss(fit.params.to_numpy()), rtol=1e-9)


def test_two_binary_columns_get_woolfs_standard_error():
    pair = RISKS.iloc[:, :2]
    counts = pair.value_counts().to_numpy()
    fit = sr.fit(sr.Ising(), pair, information="empirical")
    assert_allclose(fit.bse.iloc[-1], np.sqrt((1 / counts).sum()), rtol=1e-7)


def test_the_sine_model_against_another_solver():
    x = sr.datasets.tim8().to_numpy()

    def loss(theta):
        s, c = np.sin(x - theta[:2]), np.cos(x - theta[:2])
        slope = -theta[2:4] * s + theta[4] * c * s[:, ::-1]
        return (-theta[2:4] * c - theta[4] * s * s[:, ::-1] + slope**2 / 2).sum()

    fit = sr.fit(sr.SineVonMises(), x)
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)
    starts = np.random.default_rng(1).uniform(-3, 3, (10, 5))
    assert fit.total_score < min(minimize(loss, start).fun for start in starts) + 1e-6


def test_bingham_against_the_spheres_own_laplacian():
    x = draws(sr.Bingham(), 100, concentration=np.diag([2, 1, -3]))

    def loss(theta):
        A = symmetric(np.r_[theta, -theta[0] - theta[3]], 3)
        height = (x @ A * x).sum(axis=1)
        return (-6 * height + 2 * (((x @ A) ** 2).sum(axis=1) - height**2)).sum()

    fit = sr.fit(sr.Bingham(), x)
    assert_allclose(fit.params, stationary_point(loss, fit.params), atol=1e-7)
    assert abs(np.trace(fit.array("concentration"))) < 1e-12


@pytest.mark.parametrize(
    ("model", "arrays"),
    [
        (sr.GaussianGraph(), {"linear": [1, 0, -1], "precision": chain(3)}),
        (sr.GaussianGraph("positive"), {"linear": [1, 0, -1], "precision": chain(3)}),
        (sr.Ising(), {"field": [-1, 0, 1], "coupling": np.eye(3) - chain(3, 1)}),
        (sr.Ising(), {"field": np.full(13, -0.5), "coupling": np.eye(13) - chain(13, 0.8)}),
        (sr.SineVonMises(), {"mu": [1, -2], "kappa": [2, 1], "coupling": [[0, 2], [2, 0]]}),
        (sr.Bingham(), {"concentration": [[4, 1, 0], [1, -1, 2], [0, 2, -3]]}),
        (sr.MultivariateNormal(), {"mean": [1, 0, -1], "cov": chain(3)}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_models_draws_give_back_its_parameters(model, arrays):
    fit = sr.fit(model, draws(model, 3000, **arrays))
    truth = fit.model.entries(arrays)
    assert np.abs((fit.params - truth) / fit.bse).max() < 4
    assert np.abs((fit.params - 1.7 * truth) / fit.bse).max() > 4


def test_the_normals_likelihood_has_its_textbook_errors():
    fit = sr.fit(sr.MultivariateNormal(), MARKS, score=sr.LogScore(), information="expected")
    S, n = MARKS.cov(ddof=0).to_numpy(), len(MARKS)
    variances = np.r_[S.diagonal(), (S**2 + np.outer(*[S.diagonal()] * 2))[np.triu_indices(5)]] / n
    assert_allclose(fit.array("cov"), S, rtol=1e-8)
    assert_allclose(fit.bse**2, variances, rtol=1e-8)


def test_the_normals_tsallis_estimate_solves_its_weighted_equations():
    x, alpha = ANIMALS.to_numpy(), 0.3
    fit = sr.fit(sr.MultivariateNormal(), x, score=sr.Tsallis(1.3), information="expected")
    gaps, cov = x - fit.array("mean").to_numpy(), fit.array("cov").to_numpy()
    squares = (gaps @ np.linalg.inv(cov) * gaps).sum(axis=1)
    w = np.exp(-alpha * squares / 2)
    assert_allclose(w @ gaps, 0, atol=1e-7)
    assert_allclose((w * gaps.T) @ gaps / (w.sum() - 28 * alpha / 1.3**2), cov, rtol=1e-7)
    assert_allclose(fit.diagnostics()["distance"] ** 2, squares)
    inflation = (1 + alpha**2 / (1 + 2 * alpha)) ** 2
    assert_allclose(fit.bse.iloc[:2] ** 2, cov.diagonal() * inflation / 28, rtol=1e-8)


def test_the_animals_furthest_out_are_those_that_covmcd_sets_aside():
    rows = sr.fit(sr.MultivariateNormal(), ANIMALS).diagnostics().nlargest(5, "distance")
    assert set(rows.index[:3]) == {"Brachiosaurus", "Dipliodocus", "Triceratops"}
    assert rows.index[3:].tolist() == ["Human", "Rhesus monkey"]
    assert (rows["weight"].iloc[:3] == 0).all()


@pytest.mark.parametrize(("n", "d", "share"), [(60, 13, 0.1), (200, 4, 0.3)])
def test_a_tight_group_of_outliers_is_set_aside(n, d, share):
    x = np.random.default_rng(2).normal(size=(n, d))
    x[: int(share * n)] = x[: int(share * n)] / 2 + 12 / np.sqrt(d)
    scores = {"default": None, "likelihood": sr.LogScore()}
    fits = {name: sr.fit(sr.MultivariateNormal(), x, score=s) for name, s in scores.items()}
    along = {name: fit.array("cov").to_numpy().sum() / d for name, fit in fits.items()}
    assert along["default"] < 2 < 5 < along["likelihood"]


def test_a_derived_correlation_stays_below_one():
    fit = sr.fit(sr.MultivariateNormal(), ANIMALS.set_axis(["a", "b"], axis=1))
    row = fit.derive("`cov[a,b]` / sqrt(`cov[a,a]` * `cov[b,b]`)").iloc[0]
    assert 0.8 < row["lower"] < row["estimate"] < row["upper"] < 1


def test_clean_samples_keep_the_efficiency_of_their_covariance():
    samples = np.random.default_rng(7).normal(size=(40, 200, 5))
    fits = [sr.fit(sr.MultivariateNormal(), x) for x in samples]
    assert sum(fit.score.gamma > 1.14 for fit in fits) <= 2
    errors = [np.square(fit.array("cov").to_numpy() - np.eye(5)).sum() for fit in fits]
    assert sum(np.square(np.cov(x.T) - np.eye(5)).sum() for x in samples) > 0.85 * sum(errors)


def test_skewed_real_data_keep_most_of_their_rows():
    assert (sr.fit(sr.MultivariateNormal(), sr.datasets.sachs()).weights > 0.25).mean() > 0.6


@QUICK
@given(st.integers(0, 1000), st.floats(-4, 4))
def test_order_and_units_do_not_matter(seed, power):
    rng = np.random.default_rng(seed)
    changed = MARKS.sample(frac=1, random_state=rng).assign(ALG=MARKS["ALG"] * 10**power)
    for model, name in ((sr.GaussianGraph(), "precision"), (sr.MultivariateNormal(), "cov")):
        one, other = (sr.fit(model, x).summary().table for x in (MARKS, changed))
        assert_allclose(other["pvalue"], one["pvalue"], rtol=1e-4, atol=1e-9)
        reversed_ = sr.fit(model, MARKS.iloc[:, ::-1]).array(name).iloc[::-1, ::-1]
        assert_allclose(reversed_, sr.fit(model, MARKS).array(name), rtol=1e-6)


def centred(x, mu, P):
    gap = sp.Matrix(x) - mu
    return -gap.T * P * gap / 2


def test_an_own_nonlinear_model_of_eleven_columns_needs_only_its_log_density():
    x = sr.datasets.sachs().iloc[:300]
    model = sr.Model(centred, params={"mu": "vector", "P": "positive definite"}, normalised=False)
    fit = sr.fit(model, x)
    assert_allclose(fit.array("mu"), x.mean(), rtol=1e-7)
    assert_allclose(fit.array("P"), np.linalg.inv(x.cov(ddof=0)), atol=1e-6)
    assert len(fit.model.cliques) == len(model.for_columns("abc").cliques)  # formulas to compile


def test_mixed_columns_that_are_independent_are_fitted_as_they_would_be_alone():
    rng = np.random.default_rng(3)
    x = np.c_[rng.poisson(3, 200), rng.exponential(size=200), rng.random(200) < 0.3]
    model = sr.Model(
        lambda x, m, rate, odds: (
            x[0] * sp.log(m) - sp.loggamma(x[0] + 1) - rate * x[1] + odds * x[2]
        ),
        params={"m": "positive", "rate": "positive", "odds": "real"},
        support=["counts", "positive", "binary"],
        normalised=False,
    )
    m, rate, odds = sr.fit(model, x).params
    assert_allclose(m, sr.fit(sr.Poisson(), x[:, 0], score=sr.Hyvarinen()).params.iloc[0])
    assert_allclose(rate, 2 * x[:, 1].sum() / (x[:, 1] ** 2).sum())
    assert_allclose(expit(odds), x[:, 2].mean())


def test_a_quadratic_score_and_a_flat_prior_give_a_normal_posterior():
    fit = sr.fit(sr.GaussianGraph(), sr.datasets.sachs().iloc[:, :5], information="empirical")
    z = (fit.posterior(rng=1).chain - fit.params.to_numpy()) / fit.bse.to_numpy()
    assert max(standard_errors_off(z[..., j], 0) for j in range(20)) < 4.5
    assert max(standard_errors_off(z[..., j] ** 2, 1) for j in range(20)) < 4.5
    assert max(standard_errors_off(z[..., j] ** 2, 1.1) for j in range(20)) > 4.5


def test_the_posterior_is_cut_to_positive_definite_matrices():
    fit = sr.fit(sr.GaussianGraph(), MARKS.iloc[:25, :4], information="empirical")

    def definite(rows):
        return np.mean([np.linalg.eigvalsh(symmetric(row[4:], 4))[0] > 0 for row in rows])

    uncut = np.random.default_rng(1).multivariate_normal(fit.params, fit.cov_params(), 500)
    assert definite(uncut) < definite(fit.posterior(rng=1, ess=500).draws.to_numpy()) == 1


def test_hamiltonian_draws_of_a_normals_variances_follow_the_chi_square():
    x = MARKS.iloc[:60, :4]
    fit = sr.fit(sr.MultivariateNormal(), x, score=sr.LogScore(), information="expected")
    chain_ = fit.posterior(rng=1, ess=2000).chain
    pivot = 59 * x["MECH"].var() / chain_[..., 4]
    assert standard_errors_off(stats.chi2(59).cdf(pivot), 0.5) < 4
    assert standard_errors_off(stats.chi2(56).cdf(pivot), 0.5) > 4


def test_a_prior_of_ones_own_moves_a_posterior_of_many_parameters():
    fit = sr.fit(sr.GaussianGraph(), sr.datasets.sachs().iloc[:, :5], information="empirical")
    name, estimate, error = fit.params.index[6], fit.params.iloc[6], fit.bse.iloc[6]
    post = fit.posterior(prior={name: stats.norm(estimate + 4 * error, error)}, rng=1, ess=1000)
    assert standard_errors_off(post.chain[..., 6], estimate + 2 * error) < 4


def test_coverage_needs_the_default_corrections():
    theta = {"linear": np.zeros(10), "precision": chain(10)}
    study = {"interest": "precision[4,4]", "n": 100, "scores": [None], "methods": ["auto"]}
    study |= {"replications": 600, "rng": 1, "n_jobs": 1}
    default, plain = (
        sr.coverage(sr.GaussianGraph(), theta, information=kind, **study).iloc[0]
        for kind in ("auto", "empirical")
    )
    assert share_off(default["coverage"], 0.95, 600) < 3.5
    assert share_off(plain["above"], 0.025, 600) > 3.5


def test_more_parameters_than_rows_still_have_a_covariance_and_a_short_summary():
    fit = sr.fit(sr.GaussianGraph(), np.random.default_rng(4).normal(size=(100, 20)))
    summary = fit.summary()
    assert np.linalg.eigvalsh(fit.cov_params())[0] > 0
    assert len(summary.table) == 230
    assert len(repr(summary).splitlines()) < 40


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (sr.Ising(), RISKS),
        (sr.MultivariateNormal(), ANIMALS),
        (sr.Model(centred, params={"mu": "vector", "P": "symmetric"}, normalised=False), ANIMALS),
    ],
    ids=["Ising", "normal", "own"],
)
def test_fits_are_stored_and_drawn_with_labels_as_text(model, x):
    fit = sr.fit(model, x.rename(columns={x.columns[0]: r"$\bad{$"}))
    assert repr(pickle.loads(pickle.dumps(fit)).summary()) == repr(fit.summary())
    figure = fit.plot()
    figure.draw_without_rendering()
    plt.close(figure)


@pytest.mark.parametrize(
    ("model", "x", "options", "message"),
    [
        (sr.GaussianGraph(), MARKS.assign(total=MARKS.sum(axis=1)), {}, "'total' is a linear"),
        (sr.MultivariateNormal(), MARKS.assign(total=MARKS.sum(axis=1)), {}, "'total' is a linear"),
        (sr.GaussianGraph(), MARKS.assign(one=1), {}, "'one' of x is 1 in every row"),
        (sr.GaussianGraph(), MARKS.assign(notes=np.nan), {}, "are empty: 'notes'"),
        (sr.GaussianGraph(), pd.DataFrame({"a;b": ["1;2", "3;4"]}), {}, "with sep=';'"),
        (sr.GaussianGraph(), MARKS.iloc[:5], {}, "5 columns but only 5"),
        (sr.GaussianGraph(), np.ones((3, 101)), {}, "2 to 100 values"),
        (sr.GaussianGraph("positive"), MARKS - 20, {}, "outside the support"),
        (sr.GaussianGraph(), MARKS, {"score": sr.LogScore()}, "Use Hyvarinen"),
        (sr.GaussianGraph(), MARKS, {"information": "expected"}, "no expected information"),
        (sr.GaussianGraph(), MARKS, {"fixed": {"precision": np.eye(4)}}, r"shape \(5, 5\)"),
        (sr.MultivariateNormal(), MARKS, {"score": sr.Hyvarinen()}, "GaussianGraph"),
        (sr.Ising(), 2 * RISKS - 1, {}, "outside the support"),
        (sr.Ising(), RISKS.assign(both=RISKS.all(axis=1)), {}, "No row has"),
        (sr.Ising(), RISKS.query("not (Family and Smoking)"), {}, "No row has"),
        (sr.Ising(), RISKS.assign(most=RISKS.iloc[:, :3].sum(axis=1) > 1), {}, "predict one"),
        (sr.SineVonMises(), np.degrees(sr.datasets.tim8()), {}, "np.radians"),
        (sr.Bingham(), MARKS, {}, "not a unit vector"),
    ],
    ids=range(18),
)
def test_bad_input_is_refused_by_name(model, x, options, message):
    with pytest.raises(sr.InferenceError, match=message):
        sr.fit(model, x, **options)
