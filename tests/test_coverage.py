"""Coverage studies against exact tail areas, and their bookkeeping."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from tests.checks import share_off

OUTCOMES = ["coverage", "below", "above", "failed"]


def exponential(**options):
    options = {
        "n": 6,
        "scores": [sr.LogScore()],
        "methods": ["wald"],
        "rng": 1,
        "information": "expected",
        "n_jobs": 1,
    } | options
    return sr.coverage(sr.Exponential(), {"rate": 2}, interest="rate", **options)


def test_both_tails_and_the_length_are_exact():
    (row,) = exponential(length=True).to_dict("records")
    total, reach = stats.gamma(6), stats.norm.isf(0.025) * np.sqrt(6)
    assert share_off(row["below"], total.sf(6 + reach), 10_000) < 4
    assert share_off(row["above"], total.cdf(6 - reach), 10_000) < 4
    assert share_off(row["below"], 0.025, 10_000) > 4
    assert share_off(total.cdf(4 * reach / row["length"]), 0.5, 10_000) < 4
    assert_allclose(row["se"], np.sqrt(row["coverage"] * (1 - row["coverage"]) / 10_000))


def test_auto_repairs_what_the_modified_root_cannot():
    table = sr.coverage(
        sr.LogGamma(), {"alpha": 1, "beta": 2}, interest="beta", n=10, scores=[sr.Hyvarinen()],
        methods=["auto", "modified"], replications=2500, rng=1,
    )  # fmt: skip
    (auto, modified) = table[["below", "above"]].to_numpy()
    assert (share_off(auto, 0.025, 2000) < 4).all()
    assert (share_off(modified, 0.025, 2000) > 4).all()


def test_failures_are_counted():
    table = sr.coverage(
        sr.LogGamma(), {"alpha": 1, "beta": 1}, interest="beta", n=10, scores=[sr.Hyvarinen()],
        methods=["modified", "wald"], replications=200, rng=1, information="expected",
    )  # fmt: skip
    assert table["failed"].tolist() == [1, 0]
    assert_allclose(table[OUTCOMES].sum(axis=1), 1)


def test_contamination_replaces_the_errors():
    design = pd.DataFrame({"one": 1.0, "x": np.linspace(-1, 1, 30)})
    table = sr.coverage(
        sr.Normal(), {"one": 50, "x": 2, "sigma": 1}, interest="one", design=design,
        scores={"plain": sr.LogScore(), "robust": None}, methods=["wald"], length=True,
        contamination=(0.1, stats.norm(100, 30)), replications=400, rng=1, information="expected",
    )  # fmt: skip
    assert table["length"].iloc[0] > 10 > 1 > table["length"].iloc[1]
    assert table.loc[("plain", "wald"), "above"] > 0.2 > table.loc[("plain", "wald"), "below"]


def test_the_posterior_is_a_method():
    table = exponential(methods=["posterior", "rstar"], replications=50, alpha=0.4, length=True)
    assert_allclose(*table["length"], rtol=0.05)
    assert_allclose(*table[OUTCOMES].to_numpy(), atol=0.07)


def test_results_do_not_depend_on_the_workers():
    from distributed import Client

    options = {"methods": ["skew", "bootstrap"], "replications": 2600}
    alone = exponential(**options)
    pd.testing.assert_frame_equal(exponential(**options, n_jobs=2), alone)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster) as client, joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(exponential(**options, n_jobs=2), alone)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_a_worker_fits_counts_with_their_free_dispersion():
    def study(n_jobs):
        return sr.coverage(
            sr.Poisson(), {"mean": 5}, interest="mean", n=30, scores=[None], methods=["wald"],
            contamination=(1, stats.nbinom(1, 1 / 6)), length=True, replications=20, rng=0,
            n_jobs=n_jobs,
        )  # fmt: skip

    pd.testing.assert_frame_equal(study(2), study(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": None}, "either n"),
        ({"replications": 10**9}, "replications must"),
        ({"contamination": (0.1, 5)}, "SciPy distribution"),
        ({"contamination": (0.5, stats.norm(-9))}, "outside the support"),
        ({"scores": [sr.Tsallis()], "methods": ["rstar"]}, "LogScore"),
        ({"methods": ["skew"], "information": "empirical"}, "assumes"),
        ({"scores": [sr.Hyvarinen(weight=None)]}, "boundary terms"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sr.InferenceError, match=message):
        exponential(**options)
