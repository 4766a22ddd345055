"""The README and the table of limits say what the library does today."""

import re

import matplotlib.pyplot as plt
import nbformat
import pytest
from PIL import Image

from srlib.engine.design import MAX_COEFFICIENTS
from srlib.models.model import MAX_DIM
from srlib.reading.tables import MAX_ROWS
from srlib.results.posterior import MAX_ESS
from srlib.simulation import MAX_REPLICATIONS
from tools.cache import ROOT
from tools.picture import PAGE, PICTURE, stamp

README = (ROOT / "README.md").read_text("utf-8")


def test_the_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    plt.switch_backend("agg")
    names = {}
    exec(example, names)
    plt.close("all")
    assert names["post"].interval().loc["X3", "lower"] < names["fit"].params["X3"] < 0


def test_the_links_resolve():
    targets = re.findall(r"\]\((?!http)([^)#]+)", README)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_picture_is_that_of_the_landing_page():
    page = nbformat.read(PAGE, as_version=4)
    with Image.open(PICTURE) as picture:
        stored = picture.info["stamp"]
    assert stored == stamp(page), "run `make refresh NOTEBOOKS=book/index.ipynb`"
    next(cell for cell in reversed(page.cells) if cell.cell_type == "code").outputs.pop()
    assert stored != stamp(page)


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("Rows", MAX_ROWS),
        ("Coefficients", MAX_COEFFICIENTS),
        ("Columns", MAX_DIM),
        ("Replications", MAX_REPLICATIONS),
        ("Effective draws", MAX_ESS),
    ],
)
def test_the_stated_limits_are_the_real_ones(row, limit):
    page = (ROOT / "book" / "reference" / "4-api.md").read_text("utf-8")
    assert re.search(rf"^\| {row}[^|]*\| (100 to )?{limit:,}[ ;]", page, re.MULTILINE)
