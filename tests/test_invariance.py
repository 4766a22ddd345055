"""What must not move a default answer: the order of rows, the coding, and rows of no weight."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import srlib as sr

MODELS = {"y": sr.Normal(), "count": sr.Poisson(), "yes": sr.Binomial(), "cost": sr.Gamma()}
SEEDS = st.integers(0, 1000)
few = partial(settings, deadline=None, derandomize=True)


def table(n, seed, share=0.1):
    """Four responses, of which a ``share`` are wrong and have high leverage."""
    rng, wrong = np.random.default_rng(seed), np.arange(n) < share * n
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    data["g"] = rng.permutation(np.array(list("abc"))[np.arange(n) % 3])
    eta = data.x / 2 + 0.4 * (data.g == "b")
    data["y"] = eta + rng.normal(size=n) * (1 + (data.g == "c")) - 6 * wrong
    data["count"] = rng.poisson(np.exp(1 + eta) * rng.gamma(4, 1 / 4, n))
    data["yes"] = rng.binomial(1, expit(2 * eta))
    data["cost"] = rng.gamma(3, np.exp(eta) / 3)
    return data.assign(x=data.x + 4 * wrong)


def answers(fit):
    return fit.conf_int()[["lower", "upper"]].assign(estimate=fit.params, se=fit.bse)


def moves(first, second, names=slice(None)):
    """The largest change of an estimate, a standard error or a limit, in standard errors."""
    one, other = (answers(fit).loc[names] for fit in (first, second))
    return (one - other).abs().div(one["se"], axis=0).max(axis=None, skipna=False)


@pytest.mark.parametrize("response", MODELS)
@given(SEEDS, st.sampled_from([30, 120]))
@few(max_examples=4)
def test_the_order_of_rows_and_of_terms(response, seed, n):
    data, fit = table(n, seed), partial(sr.regress, model=MODELS[response])
    first = fit(f"{response} ~ x + z + g", data)
    assert (
        moves(first, fit(f"{response} ~ g + z + x", data.sample(frac=1, random_state=seed))) < 0.01
    )


@pytest.mark.parametrize(("response", "n"), [("y", 3000), ("y", 50_000), ("yes", 25_000)])
def test_the_order_of_many_rows(response, n):
    data = table(n, 1, share=0.2)
    fits = [
        sr.regress(f"{response} ~ x + z + g", rows, model=MODELS[response])
        for rows in (data, data.sample(frac=1, random_state=0))
    ]
    assert moves(*fits) < 0.01
    assert fits[0].params["x"] > 0.4


@pytest.mark.parametrize("response", MODELS)
@given(SEEDS)
@few(max_examples=4)
def test_the_names_of_levels(response, seed):
    data = table(90, seed)
    renamed = data.assign(g=data.g.replace({"a": "d"}))
    first, second = (
        sr.regress(f"{response} ~ z + x * g", rows, model=MODELS[response])
        for rows in (data, renamed)
    )
    assert moves(first, second, ["z"]) < 0.01
    one, other = first.predict(), second.predict()
    means = (one - other).filter(like="mean").abs().div(one["mean_se"], axis=0)
    assert means.max(axis=None) < 0.01
    tests = first.test({"g[T.b]": 0, "g[T.c]": 0}), second.test({"g[T.c]": 0, "g[T.d]": 0})
    assert tests[0].pvalue == pytest.approx(tests[1].pvalue, rel=0.01)


@given(SEEDS, st.integers(-8, 8))
@few(max_examples=5)
def test_units(seed, power):
    data, unit = table(60, seed), 10.0**power
    first = sr.regress("y ~ x + g", data)
    second = sr.regress("y ~ x + g", data.assign(y=unit * data.y, x=unit * data.x))
    scale = np.where(first.params.index == "x", 1, unit)
    gaps = answers(second).div(scale, axis=0) - answers(first)
    assert gaps.abs().div(first.bse, axis=0).max(axis=None) < 0.001


@pytest.mark.parametrize("response", ["y", "count", "cost"])
@given(SEEDS)
@few(max_examples=4)
def test_a_row_of_no_weight_counts_as_a_deleted_one(response, seed):
    data, fit = (
        table(100, seed, share=0),
        partial(sr.regress, f"{response} ~ x", model=MODELS[response]),
    )
    spoilt = pd.concat([data, data.iloc[:20].assign(**{response: 5000})], ignore_index=True)
    assert fit(spoilt).weights[100:].max() == 0
    assert moves(fit(data), fit(spoilt)) < 0.5


def test_that_check_rejects_a_score_that_counts_remote_rows():
    data, fit = table(1000, 0, share=0), partial(sr.regress, "y ~ x", score=sr.Tsallis(2))
    spoilt = pd.concat([data, data.iloc[:200].assign(y=5000)], ignore_index=True)
    assert moves(fit(data), fit(spoilt)) > 1


@pytest.mark.parametrize(
    ("response", "values"), [("y", np.arange(0, 10, 0.2)), ("count", np.arange(5, 55, 2))]
)
def test_no_limit_jumps_as_one_value_is_dragged(response, values):
    data, path = table(50, 0, share=0), []
    for value in values:
        data.loc[data.x.idxmax(), response] = value
        fit = sr.regress(f"{response} ~ x + z", data, model=MODELS[response])
        path.append((answers(fit), len(fit.rivals)))
    for (before, rivals), (after, more) in pairwise(path):
        step = (after - before).abs().div(np.maximum(before["se"], after["se"]), axis=0)
        assert rivals or more or step.max(axis=None) < 0.5


@given(SEEDS)
@few(max_examples=4)
def test_binomial_rows_grouped_and_one_by_one(seed):
    rng, dose = np.random.default_rng(seed), np.linspace(-2, 2, 25)
    single = pd.DataFrame({"x": np.repeat(dose, 12)})
    single["y"] = rng.binomial(1, expit(single.x))
    grouped = single.groupby("x", as_index=False).sum()
    first = sr.regress("y ~ x", single, model=sr.Binomial())
    second = sr.regress("y ~ x", grouped, model=sr.Binomial(12))
    assert ((first.params - second.params).abs() < 0.5 * first.bse).all()
    assert (second.bse / first.bse).between(0.6, 1.6).all()
