"""A small book, built with and without the repository's address."""

import os
import shutil
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools.cache import ROOT
from tools.refresh import METADATA
from tools.repository import LOCAL_INSTALL


def build(root, repository):
    for folder in ["tools", "book/_static"]:
        shutil.copytree(ROOT / folder, root / folder)
    shutil.copy(ROOT / "_config.yml", root)
    (root / "_toc.yml").write_text("format: jb-book\nroot: book/index\n")
    (root / "book" / "references.bib").touch()
    cells = [new_markdown_cell(f"# Title\n\n```sh\n{LOCAL_INSTALL}\n```"), new_code_cell("6 * 7")]
    nbformat.write(new_notebook(cells=cells, metadata=METADATA), root / "book" / "index.ipynb")
    result = subprocess.run(
        [sys.executable, "-m", "tools.build", "--strict"],
        cwd=root,
        env=os.environ | {"GITHUB_REPOSITORY": repository, "GITHUB_SHA": "abc123"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert os.name != "posix" or "without encryption" not in result.stderr
    site = root / "_build" / "html"
    page = BeautifulSoup((site / "book" / "index.html").read_text("utf-8"), "html.parser")
    return page, site / "_sources"


def test_a_known_address_gives_buttons_and_an_install_line(tmp_path):
    page, sources = build(tmp_path, "owner/name")
    assert {link["href"] for link in page.select(".dropdown-launch-buttons a")} == {
        "https://mybinder.org/v2/gh/owner/name/notebooks?urlpath=lab/tree/book/index.ipynb",
        "https://colab.research.google.com/github/owner/name/blob/notebooks/book/index.ipynb",
    }
    line = "pip install git+https://github.com/owner/name"
    assert page.select_one("article pre").text.strip() == line
    assert line in nbformat.read(sources / "book" / "index.ipynb", 4).cells[0].source
    assert "owner/name@abc123" in (sources / "environment.yml").read_text()


def test_without_one_no_address_is_made_up(tmp_path):
    page, sources = build(tmp_path, "")
    assert not page.select(".dropdown-launch-buttons, a[href*='github.com']")
    assert page.select_one("article pre").text.strip() == LOCAL_INSTALL
    assert not (sources / "environment.yml").exists()


@pytest.mark.parametrize("name", ["index", "quickstart"])
def test_the_first_pages_have_the_line_that_is_replaced(name):
    assert LOCAL_INSTALL in (ROOT / "book" / f"{name}.ipynb").read_text("utf-8")
