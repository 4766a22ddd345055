"""Formulas and tables, read as formulaic would read them or refused with a cure that works."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr

LOG = sr.LogScore()


def table(n=90):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.uniform(1, 9, n), "z": rng.normal(size=n)})
    data["k"] = rng.integers(1, 4, n)
    data["g"] = rng.choice(list("abc"), n)
    data["flag"] = rng.random(n) < 0.5
    data["scale"] = rng.normal(size=n)
    data["body mass"] = rng.uniform(1, 2, n)
    return data.assign(y=data["x"] + (data["g"] == "b") + rng.normal(size=n))


def halved(x):
    return x / 2


@pytest.mark.parametrize(
    "right",
    [
        "(x + z + g)**2", "g / x", "x %in% g", "0 + g:x", "2.5:x", "{x + z}", "x * flag", "scale",
        "C(k) * x", "C(k // 2)", "C(k, contr.sum)", "C(k, contr.treatment(2))", "C(k.astype(str))",
        "C(g, contr.helmert)", "C(g, contr.poly)", "C(g, levels=['c', 'a', 'b'])", "C(x > 4)",
        "C(g, Treatment('b'))", "bs(x, df=5)", "bs(x, knots=knots)", "poly(x, 3)", "center(x):g",
        "cr(x, df=4, constraints='center')", "standardize(x)", "Q('body mass')",
        "log(`body mass`)", "I((x + z).abs())", "halved(x)", "g.map(doses)", "g.str.upper()",
        "np.where(x > 4, x, 0)", "C(np.where(x > 4, 1, 0))", "pd.cut(x, [0, 3, 6, 9])",
        "C(k & 1)", "C(k * 1.0)", "C((k + 10).astype(str).str[-1]) + np.log(k + x)",
        "I(k.map(str) == '1')",
        "I(k**2)", "k.isin([1, 2])", "np.clip(x, **limits)", "1",
    ],
)  # fmt: skip
def test_a_formula_gives_formulaic_s_columns_in_the_fit_and_on_new_rows(right):
    knots, doses = np.array([3.0, 6.0]), {"a": 0.0, "b": 1.0, "c": 5.0}  # noqa: F841
    limits, data = {"a_min": 2, "a_max": 7}, table()  # noqa: F841
    X = model_matrix(right, data).astype(float)
    fit = sr.regress(f"y ~ {right}", data, score=LOG)
    coefficients = np.linalg.lstsq(X, data["y"])[0]
    assert fit.params.index[:-1].tolist() == X.columns.tolist()
    assert_allclose(fit.params.iloc[:-1], coefficients, 1e-7, 1e-9)
    assert_allclose(fit.predict(data[5:8])["mean"], X[5:8] @ coefficients, 1e-7)


def test_all_columns_may_be_crossed():
    assert len(sr.regress("y ~ .**2", table()[["y", "x", "z", "k"]], score=LOG).params) == 8


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("pd.cut(x, [3, 6, 9])", "x > 3"),
        ("C(g.map({'a': 'first', 'b': 'second'}))", "g != 'c'"),
        ("C(k.map({1: 10, 2: 20}))", "k < 3"),
        ("g.where(z > -1)", "z > -1"),
    ],
)
def test_a_level_that_the_formula_leaves_missing_is_a_missing_value(term, kept):
    data = table().assign(times=np.arange(90) % 3)
    data.loc[4, "z"] = np.nan
    options = {"score": LOG, "freq_weights": "times", "offset": "scale"}
    found, expected = (
        sr.regress(f"y ~ z + {term}", rows, **options) for rows in (data, data.query(kept))
    )
    assert_allclose(found.params, expected.params)
    assert found.weights.index.equals(expected.weights.index)
    assert found.dropped > expected.dropped
    with pytest.raises(sr.InferenceError, match="has no level"):
        found.predict(data.dropna())


def test_a_lag_loses_its_first_row_and_never_jumps_a_gap():
    data = table()
    expected = sr.regress("y ~ before", data.assign(before=data["x"].shift()), score=LOG)
    found = sr.regress("y ~ lag(x)", data, score=LOG)
    assert_allclose(found.params, expected.params)
    assert (found.nobs, found.dropped) == (89, 1)
    data.loc[40, "y"] = np.nan
    with pytest.raises(sr.InferenceError, match="neighbouring rows"):
        sr.regress("y ~ lag(x)", data)


@pytest.mark.parametrize(
    "term",
    [
        "I(x > x.median())", "I(x - x.mean())", "I(x / x.max())", "x.rank()", "pd.qcut(x, 3)",
        "pd.cut(x, 3)", "np.minimum(x, x.quantile(0.9))", "z:I(x < np.mean(x))", "x.cumsum()",
        "C(x > x.median())", "I(x.groupby(g).transform('mean'))", "lag(x)",
        "np.maximum(k, k.median())", "np.minimum(k, k.median())",
    ],
)  # fmt: skip
def test_a_term_of_the_whole_column_is_refused_on_new_rows(term):
    fit = sr.regress(f"y ~ {term}", table(), score=LOG)
    with pytest.raises(sr.InferenceError, match="depends on all the rows together"):
        fit.predict({"x": [4.0], "z": [1.0], "g": ["a"], "k": [1]})


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint32", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize(
    "term", ["I(n**3 * (g == 'a'))", "I(Q('n')**3)", "C(n**3 > 2e19)", "np.power(n, 3):C(g)"]
)
def test_whole_numbers_never_overflow(term, dtype):
    data = table()
    data["n"] = (data["x"] * 5e5).round()
    whole = data.astype({"n": dtype})
    found, expected = (sr.regress(f"y ~ {term}", rows, score=LOG) for rows in (whole, data))
    assert_allclose(found.params, expected.params)
    assert_allclose(found.predict(whole[:3]), expected.predict(data[:3]))


def test_identifiers_too_long_for_floats_stay_apart():
    data = table()
    fit = sr.regress("y ~ C(id)", data.assign(id=2**60 + data["k"]), score=LOG)
    assert_allclose(fit.params, sr.regress("y ~ C(k)", data, score=LOG).params)


def test_differences_of_huge_whole_numbers_are_exact():
    data = table().assign(stamp=lambda rows: 2**60 + rows["k"])
    fits = [sr.regress(f"y ~ {term}", data, score=LOG) for term in ("I(stamp - 2**60)", "k")]
    assert_allclose(fits[0].params, fits[1].params)


def test_exp10_is_a_power_of_ten():
    fits = [sr.regress(f"y ~ {term}", table(), score=LOG) for term in ("exp10(z)", "I(10**z)")]
    assert_allclose(fits[0].params, fits[1].params)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("k ~ z + offset(log(x))", "offset=np.log"),
        ("cbind(k, k) ~ z", "Binomial.trials="),
        ("y ~ factor(k)", "write C.name"),
        ("y ~ as.factor(k)", "write C.name"),
        ("y ~ relevel(g, 'b')", "contr.treatment"),
        ("y ~ x + (1 | g)", "groups="),
        ("y ~ sqrt(x)", "Write np.sqrt"),
        ("y ~ I(k^2)", r"write \*\* in place"),
        ("y ~ poly(x, 2, raw=TRUE)", "Write True"),
        ("y ~ np.where(x > 4, 'high', 'low')", r"put C\(\) around it"),
        ("y ~ C(g, levels=['a', 'b'])", "levels= leaves out"),
        ("y ~ np.log(z)", "not finite in rows"),
        ("y ~ np.log(stale)", "must be one of"),
    ],
)
def test_advice(formula, advice):
    stale = np.arange(1.0, 91)  # noqa: F841
    with pytest.raises(sr.InferenceError, match=advice):
        sr.regress(formula, table())


def test_the_advice_on_a_worded_response_works():
    data = table()
    data["ill"] = np.where(data["y"] + 3 * data["z"] > 5, "Yes", "No")
    with pytest.raises(sr.InferenceError, match=r"I\(column == 'label'\)"):
        sr.regress("ill ~ x", data, model=sr.Binomial())
    assert sr.regress("I(ill == 'Yes') ~ x", data, model=sr.Binomial()).params["x"] > 0


def test_an_exposure_needs_its_logarithm():
    data = table().assign(exposure=lambda rows: 100 * rows["x"])
    with pytest.raises(sr.InferenceError, match="give its logarithm"):
        sr.regress("k ~ z", data, model=sr.Poisson(), offset="exposure")


@pytest.mark.parametrize("right", ["C(id)", "label", "C(id % 150):C(id // 150)", "x:C(id)"])
def test_too_many_columns_are_refused_before_they_are_built(right):
    data = pd.DataFrame({"id": np.arange(40_000) % 20_000, "y": 1.0, "x": 2.0})
    data["label"] = "no. " + data["id"].astype(str)
    tracemalloc.start()
    with pytest.raises(sr.InferenceError, match="at most 1000"):
        sr.regress(f"y ~ {right}", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda data: pl.from_pandas(data).lazy(),
        pa.Table.from_pandas,
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
        lambda data: data.convert_dtypes(),
        lambda data: pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Categorical)),
    ],
)
def test_other_libraries_tables_give_the_same_fit(convert):
    data = table().astype({"k": "Int64", "flag": "boolean"})
    for row, name in enumerate(["x", "g", "k", "flag"]):
        data.loc[row, name] = None
    formula = "y ~ np.log(x) + g + C(k) + flag"
    found, expected = (sr.regress(formula, rows, score=LOG) for rows in (convert(data), data))
    pd.testing.assert_series_equal(found.params, expected.params)
    assert found.dropped == 4
    assert_allclose(found.predict(convert(data[4:])), expected.predict(data[4:]))


def test_declared_levels_keep_their_order_and_a_column_may_stand_alone():
    data = pl.from_pandas(table()).with_columns(pl.col("g").cast(pl.Enum(["c", "b", "a"])))
    fit = sr.regress("y ~ g", data, score=LOG, groups=data["k"] * 10 + data["flag"])
    assert fit.params.index[1:3].tolist() == ["g[T.b]", "g[T.a]"]
    for column in (data["y"], pa.chunked_array([data["y"].to_list()])):
        assert_allclose(sr.fit(sr.Normal(), column, score=LOG).params["mu"], data["y"].mean())


def test_a_later_change_to_the_table_leaves_the_fit_alone():
    data = table()
    fit = sr.regress("y ~ np.log(x)", data)
    before = fit.predict({"x": 3.0})
    data.loc[:, ["x", "y"]] = 1.0
    pd.testing.assert_frame_equal(fit.predict({"x": 3.0}), before)


@pytest.mark.skipif(not hasattr(stats, "Normal"), reason="SciPy is older than 1.15")
def test_scipy_s_newer_distributions_stand_for_the_frozen_ones():
    fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
    laws = stats.Normal(mu=26, sigma=0.5), stats.norm(26, 0.5)
    found, expected = (fit.posterior(prior={"mu": law}, rng=1).interval() for law in laws)
    assert_allclose(found, expected, 1e-6)
    study = {"interest": "mu", "n": 30, "scores": [LOG], "methods": "wald", "replications": 500}
    found, expected = (
        sr.coverage(sr.Normal(), {"mu": 0, "sigma": 1}, contamination=(0.2, law), rng=1, **study)
        for law in laws
    )
    assert expected["coverage"].item() < 0.5
    assert abs(found["coverage"].item() - expected["coverage"].item()) < 6 * expected["se"].item()


@pytest.mark.parametrize(
    "seed",
    [
        lambda: [1, 2],
        lambda: np.random.SeedSequence(1),
        lambda: np.random.RandomState(1),
        lambda: np.random.MT19937(1),
        lambda: np.random.Generator(np.random.Philox(key=1)),
        lambda: np.random.default_rng(np.random.RandomState(1)),
    ],
)
def test_any_seed_works_everywhere_and_repeats(seed):
    fit = sr.fit(sr.Exponential(), [1, 2, 3, 5, 9, 4], score=LOG)
    study = {"interest": "rate", "n": 8, "scores": [LOG], "methods": "wald", "replications": 200}
    for call in (
        lambda: fit.posterior(rng=seed(), ess=200).draws,
        lambda: fit.conf_int(method="bootstrap", rng=seed()),
        lambda: sr.coverage(sr.Exponential(), {"rate": 1}, rng=seed(), **study),
    ):
        pd.testing.assert_frame_equal(call(), call())


def test_scores_that_print_alike_are_both_studied():
    scores = [sr.Composite([(0, 1), (1, 2)]), sr.Composite([(0, 1), (0, 2)])]
    study = {"interest": "mu", "n": 20, "methods": "wald", "replications": 20, "rng": 1}
    theta = {"mu": 0, "sigma": 1, "rho": 0.3}
    assert len(sr.coverage(sr.EquicorrelatedNormal(3), theta, scores=scores, **study)) == 2
