"""The batched solver and the high-breakdown start."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import srlib as sr
from srlib.engine.estimation import estimate
from srlib.engine.linalg import solve_positive
from srlib.reading.specification import specify_at


def test_a_batch_is_many_single_fits_and_each_is_a_minimum():
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"one": 1.0, "x": rng.normal(size=15)})
    theta = {"one": 1, "x": 2, "sigma": 1}
    objective, truth = specify_at(sr.Normal(), sr.Tsallis(1.3), theta, None, design)
    batch = objective.simulate(truth, rng, 12)
    batch = replace(batch, x=batch.x + 20 * (rng.random(batch.x.shape) < 0.1))
    found = estimate(batch).solution.theta @ objective.basis.T
    for y, together in zip(batch.x, found, strict=True):
        alone = sr.regress("y ~ x", design.assign(y=y), score=sr.Tsallis(1.3))
        assert_allclose(together, alone.params, rtol=1e-8)

        def total(at, y=y):
            weights = np.exp(-0.15 * ((y - design @ at[:2]) / at[2]) ** 2)
            return (2 * np.pi * at[2] ** 2) ** -0.15 * (15 * 0.3 / 1.3**0.5 - 1.3 * weights.sum())

        assert_allclose(optimize.minimize(total, together * 1.01, tol=1e-9).x, together, atol=1e-4)


@pytest.mark.parametrize(("n", "p", "spoiled"), [(60, 2, 0.35), (200, 5, 0.25), (30_000, 10, 0.2)])
@pytest.mark.parametrize("leverage", [0, 10])
def test_the_start_resists_a_tight_cluster_of_outliers(n, p, spoiled, leverage):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    data["y"] = data.sum(axis=1) + rng.normal(size=n)
    data.loc[: spoiled * n, "x0"] += leverage
    data.loc[: spoiled * n, "y"] -= 60
    robust = sr.regress("y ~ .", data, score=sr.Tsallis(1.5), information="expected")
    assert (np.abs(robust.params[1:-1] - 1) < 5 * 1.1 / np.sqrt((1 - spoiled) * n)).all()
    assert robust.params["sigma"] < 1.8
    assert sr.regress("y ~ .", data, score=sr.LogScore()).params["sigma"] > 5


def test_a_saddle_is_not_returned():
    x = np.r_[np.linspace(-5.5, -4.5, 10), np.linspace(4.5, 5.5, 10)]
    fit = sr.fit(sr.Normal(), x, score=sr.Brier(), fixed={"sigma": 2}, start={"mu": 0.0})
    assert_allclose(abs(fit.params["mu"]), 5, atol=0.01)


@pytest.mark.parametrize("k", [1, 4, 40])
def test_positive_solver_marks_only_the_bad_systems(k):
    rng = np.random.default_rng(k)
    roots, right = rng.normal(size=(50, k, 2 * k)), rng.normal(size=(50, k, 2))
    units = 10.0 ** rng.uniform(-9, 9, (50, k, 1))
    matrices = roots @ roots.swapaxes(1, 2)
    wanted = np.linalg.solve(matrices, right) / units
    matrices[3], wanted[3] = -matrices[3], np.nan
    found = solve_positive(matrices * units * units.swapaxes(1, 2), right * units)
    assert_allclose(found, wanted, rtol=1e-7)


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_rows_of_a_pilot_owe_nothing_to_a_seed_that_users_choose(seed):
    rng = np.random.default_rng(seed)
    outlier = rng.random(50_000) < 0.2
    x = rng.normal(30.0 * outlier)
    assert sr.fit(sr.Normal(), x).params["mu"] == pytest.approx(0, abs=4 * 1.1 / np.sqrt(40_000))
