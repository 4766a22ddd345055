"""Sandwiches for groups and leverage, and quantile residuals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from srlib.engine import residuals

LOG = sr.LogScore()


def table(n=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.exponential(size=n), "z": rng.normal(size=n)})
    data["g"] = rng.choice(list("abcdefghijkl"), n)
    data["y"] = 1 + data.x + rng.normal(size=n) * (1 + data.x)
    data["count"] = rng.poisson(np.exp(1 + 0.3 * data.z) * rng.gamma(3, 1 / 3, n))
    data["trials"] = rng.integers(5, 20, n)
    data["hits"] = rng.binomial(data.trials, rng.beta(2, 3, n))
    return data


def textbook_cr2(X, residual, groups):
    """CR2 and Bell and McCaffrey's degrees of freedom, from the n by n matrices."""
    bread = np.linalg.inv(X.T @ X)
    M = np.eye(len(X)) - X @ bread @ X.T
    pulls, forms = [], []
    for label in np.unique(groups):
        rows = groups == label
        values, vectors = np.linalg.eigh(M[np.ix_(rows, rows)])
        carried = (vectors / np.sqrt(values)) @ vectors.T @ X[rows] @ bread
        pulls.append(residual[rows] @ carried)
        forms.append(M[:, rows] @ carried)
    spectra = [np.linalg.eigvalsh(F @ F.T) for F in np.transpose(forms, (2, 0, 1))]
    return np.transpose(pulls) @ pulls, [s.sum() ** 2 / (s**2).sum() for s in spectra]


@pytest.mark.parametrize("grouped", [False, True])
def test_corrected_is_cr2_with_satterthwaite_degrees_of_freedom(grouped):
    data = table()
    ols = smf.ols("y ~ x + z", data).fit()
    labels = data.g.to_numpy(str) if grouped else np.arange(len(data))
    variance, df = textbook_cr2(ols.model.exog, ols.resid.to_numpy(), labels)
    groups = "g" if grouped else None
    fit = sr.regress("y ~ x + z", data, score=LOG, groups=groups, information="corrected")
    assert_allclose(fit.cov_params().iloc[:3, :3], variance, rtol=1e-6)
    upper = ols.params + stats.t.ppf(0.975, df) * np.sqrt(np.diag(variance))
    assert_allclose(fit.conf_int()["upper"].iloc[:3], upper, rtol=1e-6)
    if not grouped:
        assert_allclose(variance, ols.cov_HC2)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("family", ["normal", "poisson", "binomial"])
def test_empirical_matches_statsmodels(family, grouped):
    data = table()
    model, response, theirs, y = {
        "normal": (sr.Normal(), "y", sm.families.Gaussian(), data.y),
        "poisson": (sr.Poisson(), "count", sm.families.Poisson(), data["count"]),
        "binomial": (
            sr.Binomial("trials"),
            "hits",
            sm.families.Binomial(),
            np.c_[data.hits, data.trials - data.hits],
        ),
    }[family]
    options = {"groups": pd.factorize(data.g)[0], "use_correction": False} if grouped else None
    glm = sm.GLM(y, sm.add_constant(data[["x", "z"]]), theirs)
    glm = glm.fit(cov_type="cluster" if grouped else "HC0", cov_kwds=options, tol=1e-12)
    fit = sr.regress(
        f"{response} ~ x + z",
        data,
        model=model,
        score=LOG,
        groups="g" if grouped else None,
        information="empirical",
    )
    assert_allclose(fit.params.iloc[:3], glm.params, rtol=1e-6)
    assert_allclose(fit.cov_params().iloc[:3, :3], glm.cov_params(), rtol=1e-5)


def test_a_corrected_mean_has_students_interval():
    x = table(9).y
    interval = sr.fit(sr.Normal(), x, score=LOG, information="corrected").conf_int(names="mu")
    assert_allclose(
        interval.iloc[0, :2].astype(float), stats.ttest_1samp(x, 0).confidence_interval()
    )


@pytest.mark.parametrize("score", [LOG, sr.Tsallis(1.3)])
def test_groups_of_one_row_are_rows(score):
    data = table()
    rows = sr.regress("y ~ x + z", data, score=score, information="corrected")
    groups = sr.regress("y ~ x + z", data, score=score, groups=np.arange(len(data))[::-1])
    assert_allclose(groups.cov_params(), rows.cov_params(), rtol=1e-4)
    assert_allclose(groups._fitted.df[0], rows._fitted.df[0], rtol=1e-4)


def test_a_level_with_one_row_takes_the_pooled_variance():
    data = table().assign(alone=np.arange(60) == 7)
    ols = smf.ols("z ~ alone", data).fit()
    fit = sr.regress("z ~ alone", data, score=LOG, information="corrected")
    assert_allclose(fit.bse.iloc[:2], ols.bse, rtol=1e-6)


def test_groups_may_also_be_a_factor():
    data = table()
    plain = sr.regress("y ~ x + g", data, score=LOG, groups="g")
    assert (plain.bse > 0.1 * smf.ols("y ~ x + g", data).fit().bse.min()).all()
    assert "for 12 groups" in repr(plain.summary(method="wald"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.zeros(60)}, "one group"),
        ({"groups": np.arange(60) % 3}, "3 groups for 4 parameters"),
        ({"groups": "g", "information": "expected"}, "ignore groups"),
    ],
)
def test_unusable_groups_are_refused(options, message):
    with pytest.raises(sr.InferenceError, match=message):
        sr.regress("y ~ x + z", table(), **options)


@pytest.mark.parametrize(
    ("model", "x", "law"),
    [
        (sr.Normal(), [-3.0, 0.1, 0.4, 2, 4], lambda p: stats.norm(p.mu, p.sigma)),
        (sr.Exponential(), [0.01, 0.3, 1, 2, 9], lambda p: stats.expon(scale=1 / p.rate)),
        (sr.Gumbel(), [0.01, 0.3, 1, 2, 9], lambda p: stats.gumbel_r(p.mu, p.sigma)),
        (sr.Poisson(), [0, 1, 3, 4, 12], lambda p: stats.poisson(p["mean"])),
        (sr.Poisson(), [9900, 10000, 10250], lambda p: stats.poisson(p["mean"])),
        (sr.Binomial(12), [0, 1, 3, 4, 12], lambda p: stats.binom(12, p.p)),
    ],
)
def test_quantile_residuals_match_scipy(model, x, law):
    fit = sr.fit(model, x, score=LOG)
    lower = residuals.normal_scores(fit._fitted.objective, fit._fitted.theta)[0, 0]
    wanted = stats.norm.ppf(law(fit.params).cdf(np.array(x) - model.support.discrete))
    assert_allclose(lower, np.clip(wanted, -9, 9), atol=0.02)


@given(st.integers(0, 50), st.integers(-8, 8), st.sampled_from([None, "g"]))
@settings(max_examples=8, deadline=None, derandomize=True)
def test_the_information_ignores_units_and_row_order(seed, power, groups):
    data, unit = table(80, seed), 10.0**power
    other = data.assign(y=unit * data.y, x=data.x / unit).sample(frac=1, random_state=seed)
    first, second = (sr.regress("y ~ x", rows, score=LOG, groups=groups) for rows in (data, other))
    assert_allclose(second.bse, first.bse * [unit, unit**2, unit], rtol=1e-6)
    gaps = (second.predict().loc[data.index] / unit - first.predict()).abs() / first.params["sigma"]
    assert gaps.filter(like="mean").max(axis=None) < 1e-6
    assert gaps.filter(like="obs").max(axis=None) < 0.005  # these are read off a grid


@pytest.mark.parametrize(
    ("formula", "data", "low", "high"),
    [
        ("log.light ~ log.Te", sr.datasets.stars_cyg(), 2.3, 3.3),
        ("Calls ~ Year", sr.datasets.telef(), 0.10, 0.12),
    ],
)
def test_the_default_estimate_interval_and_posterior_agree(formula, data, low, high):
    fit = sr.regress(formula, data)
    slope, rival = fit.params.iloc[1], fit.rivals.iloc[0, 1]
    assert low < slope < high
    for table in (fit.conf_int(), fit.posterior(rng=1).interval()):
        lower, upper = table.iloc[1, :2]
        assert lower < slope < upper
        assert not lower < rival < upper
