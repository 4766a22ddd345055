"""Posteriors of angles and at edges against quadrature, and their pictures and exports."""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import srlib as sr
from tests.checks import standard_errors_off
from tests.reference import DATA

LEVELS = np.array([0.025, 0.5, 0.975])


def quantiles(grid, log_density):
    mass = np.exp(log_density - log_density.max())
    return np.interp(LEVELS, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)


def discrepancy(draws, limits):
    return max(standard_errors_off(draws < x, p) for x, p in zip(limits, LEVELS, strict=True))


def midpoints(low, high, count=40_000):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def von_mises_fit(x, degrees=False, **fixed):
    model, score = sr.VonMises(degrees), sr.Hyvarinen()
    return sr.fit(model, x, score=score, fixed=fixed, information="expected")


def test_a_negative_concentration_leaves_a_usable_posterior():
    x = DATA["angles10"] + 1.7
    assert np.cos(x).sum() < 0
    fit, kappa = von_mises_fit(x, mu=0), midpoints(0, 12)
    ratio = special.i1e(kappa) / special.i0e(kappa) / kappa
    score = kappa**2 * (np.sin(x) ** 2).sum() / 2 - kappa * np.cos(x).sum()
    truth = quantiles(kappa, np.log(ratio / np.sqrt(2 - 3 * ratio)) - score)  # K = J at 0
    draws = fit.posterior(rng=1).chain[..., 0]
    assert fit.at_boundary
    assert discrepancy(draws, truth) < 4 < discrepancy(draws, 1.3 * truth)
    assert_allclose(sr.exact_posterior(fit).ppf(LEVELS), truth, rtol=1e-4)
    with pytest.raises(sr.InferenceError, match="edge"):
        sr.expansion(fit)
    assert (
        fit.posterior(calibration="bootstrap", rng=1).interval().loc["kappa", "upper"]
        > 0.9 * truth[2]
    )


def test_a_negative_correlation_leaves_a_usable_posterior_on_the_unit_interval():
    x, q = DATA["clusters6x4"] * [1, -1, 1, -1], 4
    fit = sr.fit(sr.EquicorrelatedNormal(q), x, fixed={"mu": 0, "sigma": 1}, information="expected")
    assert fit.params["rho"] < 0

    def K_and_J(rho):
        b = (1 + 2 * (q - 1) * rho + rho**2) / ((1 - rho) * (1 + rho) ** 2)
        d = (q - 1) * (1 + (q - 1) * rho) / (1 + rho) ** 2
        return 6 * (1 + rho**2) / (1 - rho**2) ** 2, ((q - 1) * b**2 + d**2) / 2

    rho, squares = midpoints(0, 1), (x**2).sum()
    form = (q - 1) * squares - rho * ((x.sum(axis=1) ** 2).sum() - squares)
    score = 3 * len(x) * np.log(1 - rho**2) + form / (2 * (1 - rho**2))
    K, J = K_and_J(rho)
    truth = quantiles(rho, np.log(K / J**0.5) - np.divide(*K_and_J(fit.params["rho"])) * score)
    bounds = {"rho": (0, 1)}
    draws = fit.posterior(bounds=bounds, rng=1).chain[..., 0]
    assert discrepancy(draws, truth) < 4 < discrepancy(draws, 1.3 * truth)
    assert_allclose(sr.exact_posterior(fit, bounds=bounds).ppf(LEVELS), truth, rtol=1e-3)


def test_three_parameters_with_a_negative_correlation_and_positive_bounds():
    x = DATA["clusters6x4"] * [1, -1, 1, -1]
    post = sr.fit(sr.EquicorrelatedNormal(4), x, information="expected").posterior(
        bounds={"rho": (0, 1)}, rng=1
    )
    ends = post.region.clip(-6, 6)
    axes = {name: midpoints(*pair, 300 if name == "rho" else 70) for name, pair in ends.iterrows()}
    grid = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    marginal = special.logsumexp(post.logpdf(grid), axis=(0, 1))
    below = np.cumsum(np.exp(marginal - special.logsumexp(marginal)))
    truth = np.interp(LEVELS, np.r_[0, below], np.linspace(*ends.loc["rho"], 301))
    assert discrepancy(post.chain[..., 2], truth) < 4


def test_an_edge_is_not_near_if_the_standard_error_vanishes_there():
    rails = sr.datasets.rail()["travel"].to_numpy().reshape(6, 3)
    fit = sr.fit(sr.EquicorrelatedNormal(3), rails, information="expected")
    assert 1 - fit.params["rho"] < 1.5 * fit.bse["rho"]
    on_logit = fit.posterior(coordinates={"rho": "logit"}, ess=500, rng=1)
    assert fit.posterior(ess=500, rng=1).draws.equals(on_logit.draws)


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_an_angle_is_summarised_across_the_half_turn(turn):
    x = DATA["angles10"] * turn / (2 * np.pi)
    near, far = (
        von_mises_fit(data, turn == 360).posterior(rng=1).summary().table.loc["mu"]
        for data in (x, (x + turn) % turn - turn / 2)
    )
    assert far["lower"] < np.sign(far["mean"]) * turn / 2 < far["upper"]
    slices = ["mean", "median", "lower", "upper"]
    assert_allclose((far - near)[slices] % turn, turn / 2, atol=0.3 * near["sd"])
    assert_allclose(far["sd"], near["sd"], rtol=0.1)


def test_the_exact_posterior_of_a_direction_is_von_mises():
    x = DATA["angles10"] + 3
    fit = sr.fit(
        sr.VonMises(), x, score=sr.LogScore(), fixed={"kappa": 0.2}, information="expected"
    )
    post, resultant, grid = sr.exact_posterior(fit), 0.2 * np.exp(1j * x).sum(), np.arange(-7.0, 7)
    truth = np.exp((resultant * np.exp(-1j * grid)).real) / (2 * np.pi * special.i0(abs(resultant)))
    assert_allclose(post.pdf(grid), truth, rtol=1e-6)
    assert_allclose(post.mean, np.angle(resultant), rtol=1e-6)


def test_a_plot_marks_angles_as_angles():
    figure = von_mises_fit(np.degrees(DATA["angles10"]) + 170, True).posterior(rng=1).plot("mu")
    figure.canvas.draw()
    assert all(tick.get_text().endswith("°") for tick in figure.axes[0].get_xticklabels())
    plt.close(figure)


@pytest.fixture(scope="module")
def priced():
    table = pd.DataFrame(DATA["line12"], columns=["x", "y"])
    table["band"] = [r"$\bad{ <b> $", "$ cheap"] * 6
    return sr.regress("y ~ x + band", table, information="expected").posterior(ess=500, rng=1)


def test_labels_stay_text(priced):
    figure, svg = priced.plot(), io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    plt.close(figure)
    assert r"$\bad{ &lt;b&gt; $" in svg.getvalue()
    assert "<b>" not in priced._repr_html_()


def test_arviz_gets_each_walker_as_a_chain(priced):
    arviz = pytest.importorskip("arviz")
    data = priced.to_arviz()
    for j, name in enumerate(priced.draws):
        assert_allclose(data.posterior[name].transpose("draw", "chain"), priced.chain[..., j])
    assert_allclose(arviz.ess(data)["x"], priced.ess["x"], rtol=0.3)


def test_arviz_keeps_parameters_whose_names_it_reserves():
    pytest.importorskip("arviz")
    table = pd.DataFrame(DATA["line12"], columns=["draw", "y"])
    post = sr.regress("y ~ draw + I(draw**2 / 2)", table, score=sr.LogScore()).posterior(
        ess=100, rng=1
    )
    assert len(post.to_arviz().posterior.data_vars) == 4


def test_without_arviz_the_error_names_the_cure(priced, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(sr.InferenceError, match="pip install arviz"):
        priced.to_arviz()


@pytest.mark.parametrize("index", [1, 20, 49])
def test_mass_does_not_pile_up_at_the_pole_of_a_correlation(index):
    rng = np.random.default_rng([2, 20, index])
    x = (rng.standard_normal((20, 1)) + rng.standard_normal((20, 10))) / np.sqrt(2)
    fit = sr.fit(sr.EquicorrelatedNormal(10), x, information="expected")
    for calibration in ("normalised", "bootstrap"):
        rho = fit.posterior(calibration=calibration, ess=1000, rng=1).draws["rho"]
        assert (rho < -0.11).mean() < 0.005
