"""The stochastic expansions (17), (23) and (27): each added term must cut the error by √n."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import srlib as sr
from srlib.reading.specification import specify_at


def remainders(n, rng, score):
    design = pd.DataFrame({"Intercept": 1.0, "x": np.resize([-1.0, 0, 0.5, 3], n)})
    theta = pd.Series({"Intercept": 1.0, "x": 2.0, "sigma": 1.5})
    terms = sr.higher_order(sr.Normal(), score, theta, design=design)
    A, errors = np.linalg.inv(terms.array("K")), []
    objective, truth = specify_at(sr.Normal(), score, theta, None, design)
    for _ in range(48):
        y = design @ theta[:2] + 1.5 * rng.normal(size=n)
        fit = sr.regress(
            "y ~ x", design.assign(y=y), score=score, start=theta, information="expected"
        )
        ratio = 2 * (replace(objective, x=y.to_numpy()[None]).total(truth)[0] - fit.total_score)
        found = terms.expand(y)
        estimate = (found["estimate"].cumsum() - (fit.params - theta)).abs().sum(axis=1)
        w = found["root"].cumsum().to_numpy()
        errors.append(
            [estimate, found["ratio"].cumsum() - ratio, ((w @ A) * w).sum(axis=1) - ratio]
        )
    return np.log(np.abs(errors))


@pytest.mark.parametrize("score", [sr.Tsallis(1.3), sr.Hyvarinen()], ids=str)
def test_orders_of_the_remainders(score):
    rng = np.random.default_rng(0)
    gaps = (remainders(25_600, rng, score) - remainders(100, rng, score)) / np.log(256)
    slopes, errors = gaps.mean(axis=0), gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps))
    wanted = -np.array([[1, 1.5, 2], [0.5, 1, 1.5], [0.5, 1, 1.5]])
    assert (np.abs(slopes - wanted) < 4 * errors).all()
    assert (errors < 0.5 / 4).all()  # so a missing or wrong term, worth 0.5, would be rejected


def test_rows_with_their_own_arrays_add_up():
    """Two groups under a log link are two independent samples, so their excesses add."""
    design = pd.DataFrame({"a": [1.0] * 5 + [0.0] * 8, "b": [0.0] * 5 + [1.0] * 8})
    score = sr.Tsallis(1.4)
    both = sr.higher_order(sr.Exponential(), score, {"a": 0.3, "b": -1}, design=design)
    a, b = (
        sr.higher_order(sr.Exponential(), score, {"rate": np.exp(eta)}, n=n)
        for eta, n in ((0.3, 5), (-1, 8))
    )
    assert_allclose(both.R, a.R + b.R)
    assert_allclose(both.root("b"), b.root("rate"))
    assert_allclose(both.array("k211")[0, 0, 0, 1], 0, atol=1e-12)
