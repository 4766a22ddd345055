"""Levels of a factor that are more variable than the others."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from srlib.engine.spreads import _log_chance
from tests.checks import share_off
from tests.test_ladder import batch, misses


def layout(sizes, spreads, samples, seed=0):
    level = np.repeat(range(len(sizes)), sizes)
    X = np.c_[np.ones(len(level)), np.eye(len(sizes))[level, 1:]]
    errors = np.random.default_rng(seed).normal(size=(samples, len(level)))
    return level, X, errors * np.take(spreads, level)


@pytest.mark.parametrize("ratio", [3, 6, 30])
@pytest.mark.parametrize("sizes", [(10, 10, 10, 5), (24, 7), (6, 6, 6, 6, 6)])
def test_a_small_noisy_level_is_covered(sizes, ratio):
    level, X, y = layout(sizes, [1] * (len(sizes) - 1) + [ratio], 1000)
    assert share_off(misses(batch(X, y), len(sizes) - 1), 0.055, 1000) < 3.5
    pooled = stats.ttest_ind(y[:, level < level.max()], y[:, level == level.max()], axis=1)
    assert share_off(np.mean(pooled.pvalue < 0.05), 0.055, 1000) > 3.5


@pytest.mark.parametrize("formula", ["y ~ C(g)", ["y ~ C(g)", "sigma ~ C(g)"]])
def test_three_rows_of_five_that_agree_by_chance_do_not_decide_their_level(formula):
    level, _, (y,) = layout((10, 10, 10, 5), (1, 1, 1, 1), 1)
    y[-5:] = -3.1, -0.5, 7.7, 8.7, 8.8
    fit = sr.regress(formula, {"y": y, "g": level})
    welch = stats.ttest_ind(y[-5:], y[:10], equal_var=False).confidence_interval()
    found = fit.conf_int(names="C(g)[T.3]").iloc[0, :2].astype(float)
    assert_allclose(found, welch, atol=0.15 * (welch.high - welch.low))


def test_one_gross_outlier_among_five_is_still_set_aside():
    level, _, (y,) = layout((10, 10, 10, 5), (1, 1, 1, 1), 1)
    y[-1] += 25
    assert sr.regress("y ~ C(g)", {"y": y, "g": level}).weights.iloc[-1] == 0


def test_the_spreads_do_not_depend_on_coding_or_on_the_order_of_terms():
    level, _, (y,) = layout((12, 12, 12, 6), (1, 1, 1, 5), 1)
    data = pd.DataFrame({"y": y, "g": level, "b": np.arange(42) % 2})
    rights = "C(g) + C(b)", "C(b) + C(g, contr.poly)", "0 + C(g, contr.helmert) + b"
    first, *others = (sr.regress(f"y ~ {right}", data).predict() for right in rights)
    widths = first["obs_ci_upper"] - first["obs_ci_lower"]
    assert widths.iloc[-1] > 2 * widths.iloc[0]
    for other in others:
        assert_allclose(other, first, atol=0.01)


@pytest.mark.parametrize(("spread", "named"), [(1, False), (2.5, True)])
def test_heavy_tails_alone_are_not_called_unequal_spread(spread, named):
    rng, level = np.random.default_rng(1), np.arange(300) % 3
    samples = rng.standard_t(2, (12, 300)) * np.where(level == 2, spread, 1)
    summaries = (str(sr.regress("y ~ C(g)", {"y": y, "g": level}).summary()) for y in samples)
    assert np.mean(["unequal between levels" in each for each in summaries]).round() == named


def test_the_chance_of_one_far_row_is_bonferronis_bound():
    smaller, t = np.array([2.0, 4, 9, 99]), np.array([40, 9, 7, 6])
    bound = (smaller + 1) * 2 * stats.t.sf(t, smaller - 1)
    assert_allclose(np.exp(_log_chance(t, smaller - 1, smaller, np.ones(4))), bound, 0.03)


def test_a_few_codes_in_a_covariate_do_not_flatten_a_small_regression():
    rng = np.random.default_rng(2)
    x = rng.normal(size=20)
    y = 2 * x + rng.normal(size=(500, 20))
    X = np.c_[np.ones(20), np.where(np.arange(20) < 3, 9999, x)]
    assert np.mean(batch(X, y).named[:, 1] < 1) < 1 / 50
    assert (np.linalg.lstsq(X, y.T)[0][1] < 1).all()
