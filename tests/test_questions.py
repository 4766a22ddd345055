"""Tests of terms, marginal means, functions of the parameters, regions, and the summary's table."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import srlib as sr
from srlib.inference.terms import for_any_pair
from tests.checks import share_off

CLASSICAL = {"score": sr.LogScore(), "information": "expected"}
COLUMNS = ["estimate", "se", "lower", "upper", "pvalue"]


def unbalanced(n=70, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    data["a"] = rng.choice(list("pq"), n, p=[0.65, 0.35])
    data["b"] = rng.choice(list("rst"), n, p=[0.45, 0.3, 0.25])
    eta = 1 + 0.5 * data["x"] + 0.4 * (data["b"] == "s")
    data["y"], data["size"] = eta + rng.normal(size=n), rng.gamma(3, np.exp(eta))
    data["count"] = rng.negative_binomial(4, 4 / (4 + np.exp(eta)))
    return data.assign(hit=rng.binomial(1, expit(2 * eta - 2)), team=np.arange(n) // 3)


KINDS = {
    "normal": ("y", {}),
    "least squares": ("y", CLASSICAL),
    "groups": ("y", {"groups": "team"}),
    "counts": ("count", {"model": sr.Poisson()}),
    "binary": ("hit", {"model": sr.Binomial()}),
    "gamma": ("size", {"model": sr.Gamma()}),
}


def fitted(kind, right, data=None):
    response, options = KINDS[kind]
    return sr.regress(f"{response} ~ {right}", unbalanced() if data is None else data, **options)


@pytest.mark.parametrize(
    "right", ["a * b + x", "a * b * x", "C(b, Sum) * a + x:z + x + z", "a + x"]
)
def test_anova_of_least_squares_is_statsmodels_type_two(right):
    expected = sm.stats.anova_lm(smf.ols(f"y ~ {right}", unbalanced()).fit(), typ=2)[:-1]
    found = fitted("least squares", right).anova()
    assert_allclose(found.loc[expected.index], expected[["df", "F", "PR(>F)"]], 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_anova_does_not_depend_on_coding_or_units(kind):
    data = unbalanced()
    plain = fitted(kind, "a * b + x").anova()
    other = fitted(kind, "C(a, contr.sum) * C(b, contr.treatment('t')) + I(1e6 * x + 5e6)", data)
    assert_allclose(other.anova(), plain, 2e-3)


def test_anova_covers_further_formulas_and_skips_held_terms():
    fit = sr.regress(["y ~ x + z + b", "sigma ~ b"], unbalanced(), fixed={"z": 0})
    table = fit.anova()
    assert table["df"].to_dict() == {"x": 1, "b": 2, "sigma_b": 2}
    null = {"sigma_b[T.s]": 0, "sigma_b[T.t]": 0}
    assert table.loc["sigma_b", "pvalue"] == pytest.approx(fit.test(null).pvalue, 1e-6)


def test_anova_keeps_its_level_and_power_where_outliers_ruin_the_f_test():
    rng, level, rejected = np.random.default_rng(2), np.repeat(list("abcdef"), 5), []
    for _ in range(120):
        y = rng.normal(size=30) + 10 * (rng.permutation(30) < 3)
        data = {"g": level, "null": y, "real": y + 2.5 * (level < "d")}
        fits = [sr.regress(f"{name} ~ g", data) for name in ("null", "real")]
        fits.append(sr.regress("real ~ g", data, **CLASSICAL))
        rejected.append([fit.anova()["pvalue"].item() < 0.05 for fit in fits])
    size, power, classical = np.mean(rejected, axis=0)
    assert share_off(size, 0.05, 120) < 3.5 < share_off(power, 0.05, 120)
    assert power > 2 * classical


def test_pairs_of_least_squares_are_tukey_kramer():
    data = unbalanced()
    expected = stats.tukey_hsd(*(rows["y"] for _, rows in data.groupby("b")))
    found = fitted("least squares", "b").means("b", pairs=True, alpha=0.1)
    later, earlier = [1, 2, 2], [0, 0, 1]
    assert found.index.tolist() == ["s - r", "t - r", "t - s"]
    columns = expected.statistic, *expected.confidence_interval(0.9), expected.pvalue
    assert_allclose(found.drop(columns="se").T, [c[later, earlier] for c in columns], 1e-6)


@pytest.mark.parametrize("df", [1.5, 6, 200, np.inf])
@pytest.mark.parametrize("levels", [3, 40])
def test_the_studentised_range_agrees_with_scipy(levels, df):
    pvalues = np.array([1, 0.4, 0.01, 1e-5])
    expected = stats.studentized_range.sf(np.sqrt(2) * stats.t.isf(pvalues / 2, df), levels, df)
    assert_allclose(for_any_pair(np.r_[pvalues, 0], levels, df), np.r_[expected, 0], 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_means_average_predictions_over_a_grid(kind):
    data, fit = unbalanced(), fitted(kind, "a * b + x")
    grid = pd.DataFrame({"b": list("rrsstt"), "a": list("pqpqpq"), "x": data["x"].mean()})
    link = {"counts": np.log, "gamma": np.log, "binary": lambda p: np.log(p / (1 - p))}
    cells = link.get(kind, np.array)(fit.predict(grid)["mean"].to_numpy())
    assert_allclose(fit.means(["b", "a"])["estimate"], cells, 1e-6)
    assert_allclose(fit.means("b")["estimate"], cells.reshape(3, 2).mean(axis=1), 1e-6)
    plain, pairs = fit.means("b"), fit.means("b", pairs=True)
    assert plain.columns.tolist() == pairs.columns.tolist() == COLUMNS
    assert_allclose(pairs["estimate"].iloc[[0, 2]], np.diff(plain["estimate"]))
    for alpha in pairs["pvalue"].clip(1e-3, 0.5) * 1.02:
        pairs = fit.means("b", pairs=True, alpha=alpha)
        assert ((pairs["lower"] * pairs["upper"] > 0) == (pairs["pvalue"] < alpha)).all()


def test_pairs_within_the_levels_of_another_factor_are_simple_effects():
    fit = fitted("normal", "a * b + x")
    table = fit.means("a", pairs=True, by="b")
    expected = fit.derive(["a[T.q]", "`a[T.q]` + `a[T.q]:b[T.s]`"])
    assert table.index[:2].tolist() == [("r", "q - p"), ("s", "q - p")]
    assert_allclose(table[:2], expected, 1e-6)
    assert "r, q - p & $" in table.as_latex()


@pytest.mark.parametrize(
    "term", ["C(z > -0.5)", "I(z > -0.5)", "pd.cut(z, [-9, -1, 0, 9])", "C(team % 3)"]
)
def test_means_average_over_the_levels_of_a_factor_that_the_formula_makes(term):
    data = unbalanced()
    data["made"] = eval(term, {"C": pd.Categorical, "I": pd.Categorical, "pd": pd}, dict(data))
    found, expected = (
        sr.regress(f"y ~ a * {each} + x", data, **CLASSICAL) for each in (term, "made")
    )
    assert_allclose(found.means("a"), expected.means("a"), 1e-7)


def test_angles_are_drawn_on_the_turn_of_their_curve():
    data = unbalanced().assign(angle=lambda rows: (3 + rows["y"] / 4) % (2 * np.pi))
    ax = sr.regress("angle ~ x", data, model=sr.VonMises()).plot_effect("x").axes[0]
    assert np.ptp(np.r_[ax.lines[0].get_ydata(), ax.collections[0].get_offsets()[:, 1]]) < 2


EXCESS = sr.Model(
    lambda x, mu, v: -((x - mu) ** 2) / (2 * (1 + v)) - sp.log(2 * sp.pi * (1 + v)) / 2,
    params={"mu": "real", "v": "positive"},
    linear=("mu", "identity"),
)


def test_a_regression_on_a_boundary_has_a_posterior():
    data = unbalanced().assign(y=lambda rows: 0.7 * rows["y"])
    slope = np.polyfit(data["x"], data["y"], 1)[0]
    for score in (sr.LogScore(), None):
        fit = sr.regress("y ~ x", data, model=EXCESS, score=score)
        assert fit.at_boundary
        draws = fit.posterior(rng=1, ess=500).draws["x"]
        assert abs(draws.mean() - slope) < 0.5 * draws.std()


def test_an_excess_variance_near_zero_regains_its_degrees_of_freedom():
    data = unbalanced()
    data["y"] *= np.sqrt(1.001 * 70 / smf.ols("y ~ x + z", data).fit().ssr)
    fit = sr.regress("y ~ x + z", data, model=EXCESS, score=sr.LogScore())
    assert fit.params["v"] == pytest.approx(0.001, 1e-4)
    assert fit._fitted.restored[0, -1] == pytest.approx(1.001 * 70 / 67 - 1, 1e-4)


def test_notes_under_a_table_stay_text():
    table = fitted("normal", "x + z").derive({"<b>$x$": "x / z"})
    assert "<b>" not in table._repr_html_()
    assert "of either sign" in str(table).replace("\n", " ")


def test_a_binary_response_under_a_continuous_model_is_pointed_out():
    assert "0 or 1" in str(sr.regress("hit ~ x", unbalanced(), **CLASSICAL).summary())
    assert "0 or 1" not in str(fitted("binary", "x").summary())


def test_means_of_whole_number_levels_with_a_held_coefficient():
    data = unbalanced().assign(k=lambda rows: rows["team"] % 3)
    fit = sr.regress("y ~ C(k) + x", data, fixed={"x": 0.5, "C(k)[T.1]": 0.25}, **CLASSICAL)
    pairs = fit.means("k", pairs=True)
    assert pairs.loc["1 - 0"].tolist()[:4] == [0.25, 0, 0.25, 0.25]
    assert fit.means("k").loc[0, "estimate"] == pytest.approx(
        fit.params["Intercept"] + 0.5 * data["x"].mean()
    )


@pytest.mark.parametrize("kind", ["normal", "groups", "counts", "binary", "least squares"])
def test_a_contrast_gets_the_row_that_it_would_get_as_a_coefficient(kind):
    fit = fitted(kind, "x + z + b")
    other = fitted(kind, "x + z + C(b, contr.treatment('s'))").summary().table
    expected = other.loc[other.index.str.endswith("[T.t]"), COLUMNS].iloc[0]
    contrast = "`b[T.t]` - `b[T.s]`"
    found = fit.derive(
        {"plain": contrast, "ratio": f"exp({contrast})", "moved": f"3 - 2 * ({contrast})"}
    )
    assert_allclose(found.loc["plain"], expected, 2e-3)
    assert_allclose(found.loc["ratio", "lower":"upper"], np.exp(expected[2:4].astype(float)), 2e-3)
    assert_allclose(
        found.loc["moved", ["upper", "lower"]], 3 - 2 * expected[2:4].astype(float), 2e-3
    )


def test_a_function_of_a_scale_gets_the_image_of_its_interval():
    fit = fitted("normal", "x")
    limits = fit.conf_int(names="sigma").iloc[0, :2].to_numpy(float)
    found = fit.derive(["sigma", "1 / sigma**2"])
    assert_allclose(found[["lower", "upper"]], [limits, limits[::-1] ** -2], 1e-6)
    assert found.loc["sigma", "se"] == pytest.approx(fit.bse["sigma"])
    assert found["pvalue"].isna().all()


@pytest.mark.parametrize("kind", ["normal", "binary", "groups"])
def test_a_ratio_s_limits_are_where_the_fit_s_own_test_rejects(kind):
    fit = fitted(kind, "x", unbalanced(120))
    row = fit.derive("-Intercept / x").iloc[0]
    for limit in row[["lower", "upper"]]:
        assert fit.test(
            {f"Intercept + {limit:.9f} * x".replace("+ -", "- "): 0}
        ).pvalue == pytest.approx(0.05, abs=2e-3)
    assert row["pvalue"] == pytest.approx(fit.test({"Intercept": 0}).pvalue, 1e-6)


def test_a_ratio_gets_fieller_s_interval_and_the_delta_method_s_error():
    data = unbalanced(2000)
    peer = smf.logit("hit ~ x", data).fit(disp=0)
    (a, b), V = peer.params, peer.cov_params().to_numpy()
    W = np.outer(peer.params, peer.params) - stats.norm.ppf(0.975) ** 2 * V
    row = (
        sr.regress("hit ~ x", data, model=sr.Binomial(), **CLASSICAL)
        .derive("-Intercept / x")
        .iloc[0]
    )
    slope = np.array([-1 / b, a / b**2])
    assert_allclose(row[:2], [-a / b, np.sqrt(slope @ V @ slope)], 1e-6)
    assert_allclose(row[2:4], np.sort(np.roots([W[1, 1], 2 * W[0, 1], W[0, 0]])), 1e-3)


def test_awkward_functions():
    fit = fitted("normal", "x + z")
    ends = fit.conf_int(names="z").iloc[0, :2].to_numpy(float)
    assert ends[0] < 0 < ends[1]
    table = fit.derive(["x / z", "z**2", f"log({fit.params['z']} * z)"])
    assert table.iloc[0, 2:4].tolist() == [-np.inf, np.inf]
    assert_allclose(table.iloc[1, 2:4], [0, max(ends**2)], 1e-5, 1e-9)
    assert table.iloc[2, 2] == -np.inf


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.floats(-8, 8), st.floats(-8, 8))
def test_units_change_a_derived_ratio_as_they_should(down, across):
    data = unbalanced()
    scaled = data.assign(y=data["y"] * 10**down, x=data["x"] * 10**across)
    plain, other = (fitted("normal", "x", rows).derive("Intercept / x") for rows in (data, scaled))
    assert_allclose(other.iloc[0], plain.iloc[0] * np.r_[[10**across] * 4, 1], 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_summary_s_p_values_are_those_of_its_tests_and_agree_with_its_limits(kind):
    fit = fitted(kind, "x + z + b", unbalanced(40))
    table = fit.summary(0.1).table.iloc[:5]
    assert_allclose(table["pvalue"], [fit.test({name: 0}).pvalue for name in table.index], 1e-6)
    assert ((table["lower"] * table["upper"] > 0) == (table["pvalue"] < 0.1)).all()
    assert fit.summary().table["pvalue"].iloc[5:].isna().all()


def test_odds_ratios():
    fit = fitted("binary", "x + b")
    plain, ratios = fit.summary().table, fit.summary(exp=True)
    columns = ["estimate", "lower", "upper"]
    assert_allclose(ratios.table[columns], np.exp(plain[columns]))
    assert ratios.table["pvalue"].equals(plain["pvalue"])
    assert "odds ratios" in str(ratios)
    assert (
        fitted("gamma", "x")
        .summary(exp=True)
        .table.iloc[-1]
        .equals(fitted("gamma", "x").summary().table.iloc[-1])
    )


def test_latex_keeps_names_as_text():
    data = unbalanced().replace({"s": r"z50% & $5_\input{x}^2", "t": "a\nb~#"})
    latex = sr.regress("I(1e-12 * y) ~ b", data).summary().as_latex()
    body = latex.splitlines()[4:-2]
    assert len(body) == 4
    assert {len(re.findall(r"(?<!\\)&", line)) for line in body} == {6}
    assert r"50\% \& \$5\_\textbackslash{}input\{x\}\textasciicircum{}2" in latex
    assert r"\times 10^{-12}$" in latex


def test_a_wald_region_of_the_likelihood_is_the_ellipse():
    fit = fitted("least squares", "x + z")
    gap = fit.conf_region(["x", "z"], 0.1, method="wald") - fit.params[["x", "z"]]
    precision = np.linalg.inv(fit.cov_params().loc[["x", "z"], ["x", "z"]])
    assert_allclose(np.einsum("ij,jk,ik->i", gap, precision, gap), stats.chi2.isf(0.1, 2), 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_region_ends_where_the_joint_test_rejects(kind):
    fit = fitted(kind, "x + z")
    region = fit.conf_region(["x - z", fit.params.index[-1]])
    assert region.attrs["estimate"][0] == pytest.approx(fit.params["x"] - fit.params["z"])
    for _, point in region[::19].iterrows():
        found = fit.test(point.to_dict(), method=region.attrs["method"])
        assert found.pvalue == pytest.approx(0.05, abs=1e-4)


def test_the_plotted_band_is_the_prediction_and_labels_stay_text():
    data = unbalanced().rename(columns={"x": "$x"}).replace({"p": r"$\bad$"})
    data["days"] = 1 + data["team"] % 4
    options = {"model": sr.Poisson(), "offset": np.log(data["days"])}
    fit = sr.regress("count ~ `$x` + a", data, **options)
    figure = fit.plot_effect("$x", by="a")
    figure.draw_without_rendering()
    x, y = figure.axes[0].lines[1].get_data()
    expected = fit.predict({"$x": np.asarray(x), "a": "q"}, offset=0)
    assert_allclose(y, expected["mean"], 1e-7)
    band = figure.axes[0].collections[-1].get_paths()[0].vertices[:, 1]
    assert_allclose(
        [band.min(), band.max()],
        [expected["mean_ci_lower"].min(), expected["mean_ci_upper"].max()],
        1e-6,
    )
    assert (
        figure.axes[0].collections[0].get_offsets()[:, 1].max()
        <= (data["count"] / data["days"]).max() + 1e-9
    )
    marks = fit.plot_effect("a")
    marks.draw_without_rendering()
    assert_allclose(marks.axes[0].lines[0].get_ydata(), np.exp(fit.means("a")["estimate"]), 1e-7)


def test_replicates_of_least_squares_follow_the_predictive_t():
    data = unbalanced(12).assign(w=np.linspace(1, 9, 12))
    post = sr.regress("y ~ x", data, var_weights="w", **CLASSICAL).posterior(rng=1)
    limits = smf.wls("y ~ x", data, weights=data["w"]).fit().get_prediction().conf_int(obs=True)
    replicated = post.simulate(draws=4000, rng=2)
    inside = ((replicated > limits[:, 0]) & (replicated < limits[:, 1])).mean()
    assert max(share_off(share, 0.95, 4000) for share in inside) < 4
    draws = post.draws
    assert_allclose(post.derive({"r": "x / sigma"})["r"], draws["x"] / draws["sigma"])


def test_a_predictive_check_finds_over_dispersion_that_the_model_lacks():
    days = sr.datasets.traffic()
    plain, default = (
        sr.regress("y ~ limit", days, model=sr.Poisson(), **options).posterior(rng=1)
        for options in (CLASSICAL, {})
    )
    assert plain.check(rng=1).loc["sd", "pvalue"] < 0.01 < default.check(rng=1).loc["sd", "pvalue"]
    outside = [
        len(post.plot_check(rng=1).axes[0].lines[1].get_xdata()) for post in (plain, default)
    ]
    assert outside[0] > 50 > outside[1]


@pytest.mark.parametrize("fixed", [None, {"mu_1": 0.6, "mu_2": 0.0, "mu_3": -0.8}])
def test_replicated_directions_lie_about_the_data(fixed):
    x = stats.vonmises_fisher([0.6, 0, -0.8], 50).rvs(40, random_state=1)
    post = sr.fit(sr.VonMisesFisher(3), x, fixed=fixed).posterior(rng=1, ess=200)
    mean = post.simulate(draws=100, rng=1).to_numpy().reshape(-1, 3).mean(axis=0)
    assert np.linalg.norm(mean - x.mean(axis=0)) < 0.1


@pytest.mark.filterwarnings("ignore")
def test_arviz_draws_its_predictive_check():
    import arviz

    post = fitted("normal", "x").posterior(rng=1, ess=200)
    container = post.to_arviz()
    assert_allclose(container.observed_data["y"], unbalanced()["y"])
    sizes = dict(container.posterior["x"].sizes)
    assert dict(container.posterior_predictive["y"].sizes) == sizes | {"row": 70}
    assert (getattr(arviz, "plot_ppc", None) or arviz.plot_ppc_dist)(container) is not None


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda fit: fit.derive("x / Intercep"), "Did you mean 'Intercept'"),
        (lambda fit: fit.derive("b[T.s] - x"), "needs backticks"),
        (lambda fit: fit.derive("log(-sigma)"), "undefined"),
        (lambda fit: fit.derive("x / 0"), "not one real number"),
        (lambda fit: fit.derive("x > 0"), "no derivative"),
        (lambda fit: fit.derive({"a": 1}), "dict from labels"),
        (lambda fit: fit.derive("x - x"), "depends on no parameter"),
        (lambda fit: fit.means("y"), "must be one of 'x', 'b'"),
        (lambda fit: fit.conf_region(["x", "x"]), "Name two parameters"),
        (lambda fit: fit.plot_effect("b", by="x"), "8 colours"),
        (lambda _: sr.fit(sr.Normal(), [1, 2, 4]).anova(), "needs a regression"),
        (lambda _: sr.fit(sr.Normal(), [1, 2, 4]).summary(exp=True), "linear formula"),
    ],
)
def test_refusals(ask, words):
    with pytest.raises(sr.InferenceError, match=words):
        ask(fitted("normal", "x + b"))
