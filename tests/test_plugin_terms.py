"""The book's plug-in corrections, run from the chapter's own cell, against independent values."""

from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import srlib as sr
from tests.test_higher_order_values import Case, cases

CHAPTER = Path(__file__).parent.parent / "book" / "higher-order" / "05-root.ipynb"


@pytest.fixture(scope="module")
def chapter():
    cells = nbformat.read(CHAPTER, as_version=4).cells
    (cell,) = (cell for cell in cells if "plugin-terms" in cell.metadata.get("tags", []))
    namespace = {"np": np, "pd": pd, "sr": sr}
    exec(cell.source, namespace)
    return namespace


@cases
def test_plugin_terms(chapter, entry):
    case, wanted = Case(entry), entry["at_psi0"]
    theta = dict(zip(case.fit.params.index, wanted["constrained"], strict=True))
    found = chapter["plugin_terms"](case.model, case.score, theta, case.name, **case.size)
    adjusted = case.fit.test({case.name: entry["psi0"]}, method="adjusted").statistic
    found["r_M_plugin"] = chapter["plugin_pivot"](adjusted, found)
    for name in ("M", "Q", "Q_fixed", "rho3", "r_M_plugin"):
        assert_allclose(found[name], wanted[name], rtol=0, atol=1e-6, err_msg=name)


def test_estimating_the_scale_changes_the_variance_of_a_normal_mean(chapter):
    # The adjusted root is √(n / (n - 1)) times Student's t, with variance 1 + 3 / n + ...
    objective = sr.Normal(), sr.Hyvarinen(), {"mu": 1, "sigma": 2}
    known = sr.higher_order(*objective, n=10).root("mu")
    assert_allclose(chapter["plugin_terms"](*objective, "mu", n=10)["Q"], 3 / 10, atol=1e-6)
    assert_allclose(known["v"] / known["mu1"], 5 / 10)
