"""Choosing and monitoring gamma, and how a fit shows itself."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import srlib as sr

TIMES = sr.datasets.newcomb()["time"]
STARS = sr.datasets.stars_cyg()


@pytest.fixture(autouse=True)
def _close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_auto_gamma_minimises_the_estimated_squared_error():
    x = TIMES.to_numpy()

    def gradients(theta, gamma):
        def loss(mu, sigma):
            integral = (2 * np.pi * sigma**2) ** ((1 - gamma) / 2) / np.sqrt(gamma)
            return (gamma - 1) * integral - gamma * stats.norm.pdf(x, mu, sigma) ** (gamma - 1)

        return np.array([loss(*theta + h) - loss(*theta - h) for h in 1e-3 * np.eye(2)]) / 2e-3

    def solve(gamma):
        def equation(theta):
            return gradients(theta, gamma).sum(axis=1)

        theta = optimize.root(equation, [27.0, 5.0]).x
        pulls = np.linalg.solve(
            optimize.approx_fprime(theta, equation, 1e-3), gradients(theta, gamma)
        )
        return theta, pulls @ pulls.T

    pilot, grid = solve(2.0)[0], np.arange(22, 41) / 20
    G = sr.information(sr.Normal(), sr.Brier(), {"mu": pilot[0], "sigma": pilot[1]}).G.to_numpy()
    path = [solve(gamma) for gamma in grid]
    for _ in grid:
        gaps = [np.array([t[0] - pilot[0], pilot[1] * np.log(t[1] / pilot[1])]) for t, _ in path]
        errors = [gap @ G @ gap + np.trace(G @ V) for gap, (_, V) in zip(gaps, path, strict=True)]
        pilot = path[np.argmin(errors)][0]
    fit = sr.fit(sr.Normal(), x, score=sr.Tsallis("auto"))
    assert fit.score.gamma == grid[np.argmin(errors)]
    assert "squared error" in repr(fit.summary(method="wald"))
    assert sr.fit(sr.Normal(), 1e6 * x - 3, score=sr.Tsallis("auto")).score == fit.score


def test_auto_gamma_grows_with_contamination():
    clean = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    samples = (clean, np.r_[clean, 5 + clean[::8]])
    first, second = (sr.fit(sr.Normal(), x, score=sr.Tsallis("auto")).score for x in samples)
    assert first.gamma < 1.1 < 1.4 < second.gamma


def test_auto_gamma_needs_data():
    with pytest.raises(sr.InferenceError, match="chooses gamma from data"):
        sr.information(sr.Normal(), sr.Tsallis("auto"), {"mu": 0, "sigma": 1})


@pytest.mark.parametrize("score", [sr.Tsallis(), sr.LogScore(), sr.Hyvarinen(), 3 * sr.Brier()])
@pytest.mark.parametrize("information", ["auto", "expected", "corrected"])
def test_monitor_is_a_fit_at_each_gamma(score, information):
    def fit(score):
        return sr.regress("log.light ~ log.Te", STARS, score=score, information=information)

    table = fit(score).monitor([1.5, 1, 1.25], alpha=0.1)
    for gamma, row in table["log.Te"].iterrows():
        alone = fit(sr.Tsallis(gamma))
        limits = alone.conf_int(0.1, method="wald").loc["log.Te"]
        assert_allclose(row, [alone.params["log.Te"], limits["lower"], limits["upper"]], rtol=1e-6)
    assert [ax.get_title() or ax.get_title("left") for ax in table.plot().axes] == list(
        alone._names
    )


@pytest.mark.parametrize("gammas", [[], [0.5], ["a"], [np.nan], np.ones(1001)])
def test_monitor_refuses_bad_gammas(gammas):
    with pytest.raises(sr.InferenceError, match="gamma"):
        sr.fit(sr.Normal(), TIMES).monitor(gammas)


def labels(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    return {text.get_text() for ax in figure.axes for text in ax.texts}


def test_diagnostics_of_a_normal_regression():
    fit = sr.regress("log.light ~ log.Te", STARS)
    rows, X = fit.diagnostics(), np.c_[np.ones(47), STARS["log.Te"]]
    residual = (STARS["log.light"] - X @ fit.params.iloc[:2]) / fit.params["sigma"]
    assert_allclose(rows["residual"], residual, atol=0.02)
    assert_allclose(rows["leverage"], np.diag(X @ np.linalg.pinv(X)))
    assert {"10", "19", "29", "33"} <= labels(fit.plot())


@pytest.mark.parametrize(
    ("model", "draw", "outlier"),
    [
        (sr.Poisson(), lambda rng: rng.poisson(4, 40), 30),
        (sr.Gamma(), lambda rng: rng.gamma(4, size=40), 60),
        (sr.VonMises(), lambda rng: rng.vonmises(3, 9, 40), 0),
        (sr.EquicorrelatedNormal(3), lambda rng: rng.normal(size=(40, 3)), [9, -9, 0]),
    ],
)
def test_the_plot_labels_the_outlier_of_any_model(model, draw, outlier):
    x = draw(np.random.default_rng(0))
    x[17] = outlier
    fit = sr.fit(model, x)
    assert fit.diagnostics()["residual"].abs().idxmax() == 17
    assert "17" in labels(fit.plot())


def test_labels_stay_text():
    name, row = r"$\bad{$ <script>", r"$\a$<b>"
    index = pd.MultiIndex.from_product([[row], range(47)])
    data = STARS.rename(columns={"log.Te": name}).set_axis(index)
    fit = sr.regress(f"log.light ~ `{name}`", data)
    for shown in (fit, fit.summary(method="wald"), fit.monitor([1.5])):
        html = shown._repr_html_()
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
        assert "<b>" not in html
        assert html.count("$") == html.count("<span>$</span>") > 0
    assert f"{row}, 33" in labels(fit.plot())
    labels(fit.monitor([1.5, 2]).plot())  # as mathematics, the name could not be drawn
    assert fit.predict().index.equals(index)
