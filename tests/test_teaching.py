"""The helpers that the chapters share. tests/built moves the sliders in a browser."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from bs4 import BeautifulSoup

from srlib.teaching import Mark, beside_paper, expectation, plot_orders, show_series, slider

AXES = {"xlim": (0, 1), "ylim": (0, 2), "xlabel": "x", "ylabel": "y", "control": "k", "alt": "alt"}


def page(frames, **options):
    return BeautifulSoup(slider(frames, **AXES | options).formats["text/html"], "html.parser")


def test_importing_srlib_does_not_load_them():
    code = "import sys, srlib; sys.exit('srlib.teaching' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_slider_opens_at_its_start_and_keeps_its_text():
    texts = ["a < b", 'a "b" & c', "last"]
    soup = page({text: [] for text in texts}, start=-2)
    assert [g["data-text"] for g in soup.select(".frame")] == texts
    assert [g["display"] for g in soup.select(".frame")] == ["none", "inline", "none"]
    assert (soup.input["value"], soup.output.text) == ("1", texts[1])


def test_the_limits_fall_on_the_corners_and_missing_points_are_left_out():
    soup = page({"only": [Mark([0, 0.5, 1], [0, np.nan, 2])]})
    x, y, width, height = (int(soup.svg.svg[key]) for key in ["x", "y", "width", "height"])
    assert soup.polyline["points"] == f"{x}.0,{y + height}.0 {x + width}.0,{y}.0"


def test_expectation_gives_the_moments_of_a_poisson_variable():
    x = sp.Symbol("x")
    cumulants = {x**k: 2 for k in range(1, 6)}  # each is the mean
    assert [expectation(x**k, [x], cumulants) for k in range(6)] == [1, 2, 6, 22, 94, 454]


def test_a_continued_line_of_a_series_has_one_sign():
    eps, a, b, c = sp.symbols("eps a b c")
    latex = show_series(a - b + c, eps, order=0, per_line=1).formats["text/latex"]
    assert r"&a\\[6pt]&- b\\[6pt]&+c" in latex


def test_beside_paper_stars_what_differs():
    cells = pd.DataFrame(
        {"paper": 0.95, "coverage": [0.9, 0.949], "se": 0.003, "differs": [True, False]},
        index=pd.MultiIndex.from_product([[10, 20], ["wald"]], names=["n", "method"]),
    )
    assert beside_paper(cells).loc["wald"].tolist() == ["0.950", "0.900(3)*", "0.950", "0.949(3)"]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_plot_orders_reports_the_power_of_n():
    plt.switch_backend("agg")
    n = np.array([10.0, 100.0, 1000.0])
    plot_orders(pd.DataFrame({"two-term": 3 * n**-1.5}, index=n), "error", ["C0o-"])
    assert plt.gca().get_legend_handles_labels()[1] == ["two-term: slope −1.5"]
    plt.close("all")
