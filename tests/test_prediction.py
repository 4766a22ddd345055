"""Predictions on new rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from tests.checks import share_off

LOG = sr.LogScore()
MEANS = ["mean", "mean_ci_lower", "mean_ci_upper"]
OBS = ["obs_ci_lower", "obs_ci_upper"]


def table(n=80, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(1, 3, n), "g": rng.choice(list("abc"), n)})
    data["k"], data["exposure"] = rng.integers(1, 4, n), rng.uniform(0, 1, n)
    data["y"] = data.x * (1 + (data.g == "b")) + rng.normal(size=n)
    data["count"] = rng.poisson(np.exp(0.5 * data.x + data.exposure))
    data["trials"] = rng.integers(5, 20, n)
    data["hits"] = rng.binomial(data.trials, data.x / 4)
    return data


DATA = table()
NEW = table(4, 1).assign(g=["c", "b", "c", "c"], x=[1.5, 2, 2.2, 2.5]).set_axis(list("wzzy"))


@pytest.mark.parametrize(
    "right", ["x * g", "C(k) + np.log(x)", "center(x) + I(x**2)", "bs(x, df=4)", "I(g == 'b')", "1"]
)
def test_the_normal_linear_model_is_exact(right):
    fit = sr.regress(f"y ~ {right}", DATA, score=LOG, information="expected")
    wanted = smf.ols(f"y ~ {right}", DATA).fit().get_prediction(NEW).summary_frame(0.1)
    ours = fit.predict(NEW, alpha=0.1)
    assert ours.index.equals(NEW.index)
    assert_allclose(ours[MEANS + OBS], wanted[MEANS + OBS], atol=2e-4)


def test_counts_with_an_offset_match_statsmodels():
    options = {"model": sr.Poisson(), "score": LOG, "information": "expected"}
    fit = sr.regress("count ~ x + g", DATA, offset="exposure", **options)
    glm = smf.glm("count ~ x + g", DATA, family=sm.families.Poisson(), offset=DATA.exposure).fit()
    wanted = glm.get_prediction(NEW, offset=NEW.exposure.to_numpy()).summary_frame()
    assert_allclose(fit.predict(NEW)[wanted.columns], wanted, rtol=1e-5)
    assert_allclose(fit.predict()["mean"], glm.fittedvalues, rtol=1e-6)
    at_zero = fit.predict(NEW.drop(columns="exposure"), offset=0)["mean"]
    assert_allclose(at_zero, wanted["mean"] * np.exp(-NEW.exposure.to_numpy()), rtol=1e-6)


def test_trials_scale_the_mean_and_bound_an_observation():
    fit = sr.regress(
        "hits ~ x", DATA, model=sr.Binomial("trials"), score=LOG, information="expected"
    )
    y = np.c_[DATA.hits, DATA.trials - DATA.hits]
    glm = sm.GLM(y, sm.add_constant(DATA.x), sm.families.Binomial()).fit()
    wanted = glm.get_prediction(sm.add_constant(NEW.x)).summary_frame()[MEANS].to_numpy()
    assert_allclose(fit.predict(NEW)[MEANS], wanted * NEW[["trials"]].to_numpy(), rtol=1e-5)
    single = fit.predict(NEW, trials=1)
    assert_allclose(single["p"], wanted[:, 0], rtol=1e-6)
    assert single[OBS].to_numpy().tolist() == [[0, 1]] * 4


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (sr.Gumbel(), stats.gumbel_r(2, 3)),
        (sr.StudentT(3), stats.t(3, 2, 3)),
        (sr.Gamma(), stats.gamma(2, scale=3)),
        (sr.Exponential(), stats.expon(scale=3)),
        (sr.Poisson(), stats.poisson(6.5)),
        (sr.VonMises(), stats.norm(1, 0.05)),
    ],
)
def test_a_long_sample_predicts_its_distribution(model, law):
    x = law.ppf((np.arange(4000) + 0.5) / 4000)
    row = sr.fit(model, x, score=LOG).predict().iloc[0]
    assert_allclose(row["mean"], law.mean(), rtol=0.002)
    assert_allclose(row[OBS], law.ppf([0.025, 0.975]), rtol=0.01, atol=0.01)
    assert row["mean_ci_lower"] < row["mean"] < row["mean_ci_upper"]


def test_the_median_stands_in_where_there_is_no_mean():
    fit = sr.regress("y ~ x", DATA, model=sr.StudentT(1), score=LOG)
    assert_allclose(fit.predict(NEW)["mean"], fit.params.iloc[0] + fit.params.x * NEW.x, atol=1e-3)


def test_fixed_coefficients_are_part_of_the_prediction():
    fit = sr.regress("y ~ x + k", DATA, offset="exposure", fixed={"x": 2, "sigma": 1})
    wanted = fit.params.Intercept + 2 * NEW.x + fit.params.k * NEW.k + NEW.exposure
    assert_allclose(fit.predict(NEW)["mean"], wanted)


def test_over_dispersion_widens_the_limits_for_an_observation():
    rng = np.random.default_rng(2)
    x = rng.normal(size=3000)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(3 + 0.2 * x) * rng.gamma(6, 1 / 6, 3000))})
    old, new = data.iloc[:1500], data.iloc[1500:]

    def missed(**options):
        limits = sr.regress("y ~ x", old, model=sr.Poisson(), **options).predict(new)
        return 1 - new.y.between(limits.obs_ci_lower, limits.obs_ci_upper).mean()

    assert share_off(missed(), 0.05, 750) < 3  # both halves are random
    assert share_off(missed(score=LOG), 0.05, 750) < 3
    assert share_off(missed(score=LOG, information="expected"), 0.05, 750) > 10


def test_the_posterior_predicts_students_t():
    data = DATA.iloc[:15]
    post = sr.regress("y ~ x", data, score=LOG, information="expected").posterior(ess=20_000, rng=1)
    wanted = smf.ols("y ~ x", data).fit().get_prediction(NEW).summary_frame()
    ours = post.predict(NEW)
    assert ours.index.equals(NEW.index)
    for columns in (MEANS[1:], OBS):
        # A 2.5% point of 20,000 draws has a standard error of 0.6% of the interval's width.
        errors = (ours[columns].to_numpy() - wanted[columns]) / np.ptp(
            wanted[columns], axis=1
        ).max()
        assert np.abs(errors).max(axis=None) < 4 * 0.006


@pytest.mark.parametrize(
    ("right", "new", "message"),
    [
        ("x + g", NEW.assign(g=["a", "b", "d", "a"]), "new level in row 'z': 'd'"),
        ("C(g)", NEW.assign(g="d"), "never saw: 'd'"),
        ("C(k)", NEW.assign(k=7), "never saw"),
        ("C(k)", NEW.assign(k=1.5), "never saw"),
        ("x + g", NEW.drop(columns="g"), "needs the columns 'g'"),
        ("x", [1.0, 2.0], "needs the columns 'x'"),
        ("x + g", NEW.assign(x=[1, 2, 3, np.nan]), "no value in row 'y'"),
        ("x + g", NEW.assign(g=None), "no value in rows"),
        ("x", NEW.assign(x="2"), "stored as text"),
        ("x", NEW.assign(x=np.inf), "not finite"),
        ("np.log(x)", NEW.assign(x=-1), "not finite"),
        ("bs(x, df=4)", NEW.assign(x=9), "within the range"),
        ("I(x - x.mean())", NEW, "all the rows together"),
    ],
)
def test_unusable_rows_are_refused(right, new, message):
    fit = sr.regress(f"y ~ {right}", DATA, score=LOG)
    with pytest.raises(sr.InferenceError, match=message):
        fit.predict(new)


def test_offsets_and_trials_are_never_guessed():
    counts = sr.regress("count ~ x", DATA, model=sr.Poisson(), offset=DATA.exposure, score=LOG)
    hits = sr.regress("hits ~ x", DATA, model=sr.Binomial("trials"), score=LOG)
    for fit, options, message in [
        (counts, {}, "Give offset="),
        (counts, {"offset": 0, "trials": 2}, "has no trials"),
        (counts, {"offset": 1000}, "too large"),
        (hits, {}, "add the column 'trials'"),
        (hits, {"trials": 1.5}, "trials is outside"),
    ]:
        with pytest.raises(sr.InferenceError, match=message):
            fit.predict(NEW[["x"]], **options)


@pytest.mark.parametrize("n", [60, 3000])
def test_a_row_gets_the_same_limits_alone_and_among_many(n):
    rng = np.random.default_rng(n)
    table = pd.DataFrame(rng.standard_t(3, (n + 5000, 3)), columns=["y", "a", "b"])
    fit = sr.regress("y ~ a + b", table.iloc[:n])
    together, alone = fit.predict(table).iloc[-3:], fit.predict(table.iloc[-3:])
    pd.testing.assert_frame_equal(together, alone, rtol=1e-9)
