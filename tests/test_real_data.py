"""Fits to real data against other packages: delicatessen, and R's RTDE, dpdSIS, scorematchingad."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import srlib as sr

T = sr.Tsallis(1.25)
CALLS = ("Calls ~ Year", sr.datasets.telef(), "Year")
STARS = ("log.light ~ log.Te", sr.datasets.stars_cyg(), "log.Te")


def test_newcomb():
    fit = sr.fit(sr.Normal(), sr.datasets.newcomb(), score=T)
    assert_allclose(fit.params, [27.6369254, 5.0356071], atol=2e-6)
    assert fit.weights.nsmallest(2).index.tolist() == [1, 53]


def test_wind():
    fit = sr.fit(sr.VonMises(), sr.datasets.wind(), score=sr.Hyvarinen())
    mu, kappa = fit.params
    assert_allclose(kappa, 2.443043563497, rtol=1e-10)
    assert_allclose([np.cos(mu), np.sin(mu)], [0.98826867, 0.15272538], atol=1e-8)


@pytest.mark.parametrize(
    ("case", "estimate", "rival", "rival_is_lower"),
    [
        (CALLS, [-5.2225044, 0.1095032, 0.1138621], 0.4277, False),
        (STARS, [-5.7973632, 2.4401647, 0.4048126], -0.4252, True),
    ],
    ids=["calls", "stars"],
)
def test_robust_line_and_its_rival(case, estimate, rival, rival_is_lower):
    formula, data, slope = case
    fit = sr.regress(formula, data, score=T)
    assert_allclose(fit.params, estimate, atol=1e-7)
    assert_allclose(fit.rivals[slope], [rival], atol=5e-5)
    assert (fit.rivals["total_score"].item() < fit.total_score) == rival_is_lower
    other = sr.regress(formula, data, score=T, start="likelihood")
    assert_allclose(other.params[slope], rival, atol=5e-5)
    assert_allclose(other.rivals[slope], [estimate[1]], atol=1e-7)


@pytest.mark.parametrize("information", ["auto", "expected"])
@pytest.mark.parametrize(
    ("case", "robust", "rival"), [(CALLS, (0.1, 0.12), 0.4277), (STARS, (2, 3.5), -0.4252)]
)
def test_defaults_tell_one_story(case, robust, rival, information):
    formula, data, slope = case
    fit = sr.regress(formula, data, information=information)
    assert robust[0] < fit.params[slope] < robust[1]
    for lower, upper in (fit.posterior(rng=1).interval().loc[slope], fit.conf_int().loc[slope][:2]):
        assert lower < fit.params[slope] < upper
        assert not lower < rival < upper


def test_a_given_score_is_kept_and_its_rival_named():
    formula, data, slope = STARS
    fit = sr.regress(formula, data, score=sr.Tsallis(), information="expected")
    assert_allclose(fit.score.gamma, 1.2245, atol=1e-4)
    assert "competing" in str(fit.summary(method="wald"))
    post = fit.posterior(rng=1)
    assert "hold both" in str(post.summary())
    assert post.interval().loc[slope, "upper"] < fit.params[slope]


def test_gamma_is_rarely_raised_on_clean_samples():
    rng = np.random.default_rng(20)
    tables = (pd.DataFrame(rng.normal(size=(20, 3)), columns=["y", "a", "b"]) for _ in range(150))
    raised = [sr.regress("y ~ a + b", table).score.gamma > 1.23 for table in tables]
    assert sum(raised) <= 4  # at a rate of 1%, more than four has probability 0.02
