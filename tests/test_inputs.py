"""Untidy and degenerate input gets the right answer, or an error with its cause and its cure."""

import io

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import optimize, stats

import srlib as sr

LOG = sr.LogScore()
X, NOISE = np.arange(30.0), np.random.default_rng(0).normal(size=30)
TABLE = pd.DataFrame({"x": X, "y": 1 + 2 * X + NOISE, "g": list("abc") * 10})


def regress(formula="y ~ x", options=None, **columns):
    return sr.regress(formula, TABLE.assign(**columns), **options or {})


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def coefficients(fit):
    return fit.params.drop("sigma").to_numpy()


def test_rows_go_only_for_missing_values_that_are_used_and_the_data_are_untouched():
    table = TABLE.assign(unused=np.nan, o=0.5, school=X % 6).set_axis([f"r{i % 20}" for i in X])
    for row, column in enumerate(["x", "y", "o", "school"]):
        table.iloc[row, table.columns.get_loc(column)] = np.nan
    original = table.copy()
    fit = sr.regress("y ~ x", table, score=LOG, offset="o", groups=table["school"].to_numpy())
    assert (fit.nobs, fit.dropped) == (26, 4)
    assert "missing values: 4" in str(fit.summary(method="wald"))
    assert fit.weights.index.equals(table.index[4:])
    assert coefficients(fit) == pytest.approx(least_squares(TABLE["y"][4:] - 0.5, X[4:]))
    pd.testing.assert_frame_equal(table, original)


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, pd.Series, pd.DataFrame, lambda v: pd.array(v, "Float64")]
)
def test_a_sample_may_take_any_form(form):
    fit = sr.fit(sr.Normal(), form([*NOISE, np.nan, 7]), score=LOG, groups=[*X % 5, 1, None])
    assert fit.params.tolist() == pytest.approx([NOISE.mean(), NOISE.std()])
    assert fit.dropped == 2


def test_names_with_dots_and_spaces_and_unused_levels():
    columns = {"a.b": X, "c d": NOISE**2, "g": pd.Categorical(TABLE["g"], list("qabc"))}
    fit = regress("y ~ a.b + `c d` + g", {"score": LOG}, **columns)
    expected = least_squares(TABLE["y"], X, NOISE**2, X % 3 == 1, X % 3 == 2)
    assert coefficients(fit) == pytest.approx(expected)


def test_powers_of_whole_numbers_do_not_overflow_and_callers_names_do_not_intrude():
    I = C = print  # noqa: F841
    table = TABLE.assign(x=(X * 1e4).astype(int), k=X.astype(int) % 2)
    fit = sr.regress("y ~ I(x**4) + C(k)", table, score=LOG)
    expected = least_squares(TABLE["y"], X**4, X % 2) / [1, 1e16, 1]
    assert coefficients(fit) == pytest.approx(expected, rel=1e-6, abs=0)
    assert "C(k)[T.1]" in fit.params


def test_common_labels_that_differ_by_case_are_kept_apart():
    assert len(regress("y ~ g", g=["AA", "Aa", "aa"] * 10).params) == 4


def test_every_coefficient_may_be_held():
    fit = regress(options={"score": LOG, "fixed": {"Intercept": 1, "x": 2}})
    assert fit.params.to_dict() == pytest.approx({"sigma": np.sqrt(np.mean(NOISE**2))})


def test_a_level_with_one_row_is_fitted_exactly():
    fit = regress("y ~ x + g", g=np.where(X == 4, "z", TABLE["g"]))
    assert fit.weights[4] == pytest.approx(1)
    assert np.isfinite(fit.bse).all()


def test_many_dummies_beside_continuous_covariates_keep_the_fit_robust():
    rng = np.random.default_rng(0)
    level, x = np.arange(300) % 50, rng.normal(size=300)
    y = level + 2 * x + rng.normal(size=300) + 50 * (np.arange(300) < 30)
    fit = sr.regress("y ~ x + C(level)", {"y": y, "x": x, "level": level})
    assert abs(fit.params["x"] - 2) < 3 * fit.bse["x"] < 0.5
    assert fit.weights[:30].max() < 1e-6


@pytest.mark.parametrize(
    ("x", "near"),
    [
        ([150.4, 28.8, 46.6, 40.2, 46.5], [41, 8]),
        (np.repeat([0, 10, 20], 10) + NOISE / 10, [10, 9]),
        ([3] * 18 + [1, 2, 4, 5] * 3, [3, 1]),
    ],
    ids=["five values", "three clumps", "ties"],
)
def test_awkward_samples_get_the_regular_minimum(x, near):
    fit = sr.fit(sr.Normal(), x)
    gamma, x = fit.score.gamma, np.asarray(x)[fit.weights > 0]

    def total(theta):
        area = (2 * np.pi * theta[1] ** 2) ** ((1 - gamma) / 2) / np.sqrt(gamma)
        return np.sum((gamma - 1) * area - gamma * stats.norm.pdf(x, *theta) ** (gamma - 1))

    best = optimize.minimize(total, near, method="Nelder-Mead", options={"xatol": 1e-7}).x
    assert fit.params.to_numpy() == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("score", [LOG, sr.Hyvarinen(), None])
def test_a_huge_concentration_across_the_cut_is_the_normal_limit(score):
    fit = sr.fit(sr.VonMises(), np.angle(-np.exp(1e-3j * NOISE)), score=score)
    normal = sr.fit(sr.Normal(), 1e-3 * NOISE, score=fit.score).params
    assert fit.params["kappa"] == pytest.approx(normal["sigma"] ** -2, rel=1e-4)
    assert np.sin(fit.params["mu"] - np.pi) == pytest.approx(normal["mu"], abs=1e-7)


def test_the_cure_for_an_exact_line_works():
    y = 1 + 2 * X + 50 * (X == 3)
    fit = regress(options={"fixed": {"sigma": 1}}, y=y)
    assert fit.params.tolist() == pytest.approx([1, 2])


def test_a_saturated_logistic_model_gives_the_shares():
    fit = regress("y ~ 0 + g", {"model": sr.Binomial()}, y=NOISE > 0)
    shares = pd.Series(NOISE > 0).groupby(TABLE["g"]).mean()
    assert fit.params.to_numpy() == pytest.approx(np.log(shares / (1 - shares)), abs=1e-8)


def read(text, **options):
    return sr.regress("y ~ x", pd.read_csv(io.StringIO(text), **options))


def own(log_density, **options):
    return sr.Model(log_density, params={"s": "positive"}, **options)


BINARY, COUNTS = {"model": sr.Binomial()}, {"model": sr.Poisson()}
REFUSALS = {
    "numbers stored as text.*to_numeric": lambda: regress(x=X.astype(str)),
    "numbers stored as text.*C\\(x\\)": lambda: regress("y ~ I(2 * x)", x=X.astype(str)),
    "'n/a' in rows 3": lambda: regress(x=np.where(X == 3, "n/a", X.astype(str))),
    "labels 'no', 'yes'. Code": lambda: regress(options=BINARY, y=["no", "yes"] * 15),
    "only by spaces.*: 'a', 'a '": lambda: regress("y ~ g", g=np.where(X == 4, "a ", TABLE["g"])),
    "spelling: 'A', 'a'": lambda: regress("y ~ g", g=np.where(X == 3, "A", TABLE["g"])),
    "'x' has no values": lambda: regress(x=np.nan),
    "mean 'Y'": lambda: read("x,Y\n1,2\n"),
    "'a' in every usable row": lambda: regress("y ~ x + g", g="a"),
    "'y' is not finite in row 2": lambda: regress(y=np.where(X == 2, np.inf, X)),
    "'log\\(x\\)' is not finite in row 0": lambda: regress("y ~ log(x)"),
    "cannot be computed in row 30": lambda: sr.fit(sr.Normal(), [*NOISE, 1e300], score=sr.Brier()),
    "support of Poisson .* rows 1, 2": lambda: sr.fit(sr.Poisson(), [1, -1, 0.5]),
    "row 0, which is outside the support": lambda: sr.fit(sr.Gamma(), [0, 1, 2]),
    "more than 'trials' allows in row 1": lambda: sr.fit(sr.Binomial([5, 2, 5]), [1, 3, 2]),
    "trials is outside .* row 1": lambda: sr.fit(sr.Binomial([5, 2.5]), [1, 2]),
    "All 30 rows lie exactly": lambda: regress(y=0.1 + 0.3 * X),
    "All 30 rows lie exactly.*fixed=": lambda: regress(options={"score": LOG}, y=1 + 2 * X),
    "29 of the 30 .* all but row 3\\.": lambda: regress(y=1 + 2 * X + 50 * (X == 3)),
    "all but row 103": lambda: sr.regress(
        "y ~ x", TABLE.assign(y=X + 50 * (X == 3)).set_axis(range(100, 130))
    ),
    "All 30 rows are tied at 3": lambda: regress(y=3.0),
    "18 of the 30 rows are tied at 3.*LogScore": lambda: regress(
        y=np.random.default_rng(0).permutation([3] * 18 + [1, 2, 4, 5] * 3)
    ),
    "32 coefficients but only 30": lambda: regress("y ~ C(x) + g"),
    "'z' is a linear combination of 'Intercept', 'x'": lambda: regress("y ~ x + z", z=2 * X + 1),
    "separation: 'x'": lambda: regress(options=BINARY, y=X > 14),
    "separation: 'x'.*add rows": lambda: regress(options=BINARY | {"score": LOG}, y=X > 14),
    "leaves out row 1,": lambda: regress(
        options=BINARY | {"score": sr.Brier()}, y=(X > 14) | (X == 1)
    ),
    "separation: 'g\\[T.b\\]' .* rows 1, 4": lambda: regress(
        "y ~ g", COUNTS, y=(2 + X % 4) * (X % 3 != 1)
    ),
    "at an end of its range": lambda: sr.fit(sr.Poisson(), [0] * 9),
    "tied at 1.*'kappa'": lambda: sr.fit(sr.VonMises(), [1] * 9, score=sr.Hyvarinen()),
    "degrees=True": lambda: sr.fit(sr.VonMises(), [10, 20, 350]),
    "one of 'x', 'y', 'g', not 'z'": lambda: regress("y ~ z"),
    "one of 'x', 'y', 'g', not 'w'": lambda: regress("y ~ np.log(w)"),
    "write I\\(x\\*\\*2\\)": lambda: regress("y ~ x + x^2"),
    "in fixed .* mean 'sigma'": lambda: regress(options={"fixed": {"sigm": 1}}),
    "in null .* not 'z'": lambda: regress().test({"z": 0}),
    "in bounds .* not 'z'": lambda: regress().posterior(bounds={"z": (0, 1)}),
    "in prior .* not 'z'": lambda: regress().posterior(prior={"z": stats.norm()}),
    "Use sympy.log": lambda: own(lambda x, s: np.log(s) - s * x),
    "integrates to 2.507": lambda: sr.fit(own(lambda x, s: -sp.log(s) - (x / s) ** 2 / 2), NOISE),
    "boundary terms": lambda: sr.fit(sr.Exponential(), X + 1, score=sr.Hyvarinen(weight=None)),
    "sep=';'": lambda: read("x;y\n1;2,5\n2;3,5\n"),
    "sep='\\\\t'": lambda: read("x\ty\n1\t2\n"),
    'decimal=","': lambda: read("x;y\n1;2,5\n2;3,5\n3;1,5\n", sep=";"),
    "header=1": lambda: read("Our survey,\nx,y\n1,2\n"),
    "header=1, or with skiprows": lambda: read("Our survey\nx,y\n1,2\n"),
    "str.strip": lambda: read("x, y\n1, 2\n"),
    "names=": lambda: read("1,2\n3,4\n"),
    "reset_index": lambda: read("x,y\n1,2\n", index_col=0),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_an_error_names_the_cause_and_the_cure(words):
    with pytest.raises(sr.InferenceError, match=words):
        REFUSALS[words]()
