"""The notebook that a page offers is plain Jupyter, and needs nothing but srlib."""

import re
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient

from tools import prepare_kernels
from tools.cache import ROOT
from tools.repository import install_line

MYST = {
    "markdown": r"\{[a-z:-]+\}`|(```|:::)\{|^[> ]*:::|^\([\w-]+\)=$|\$\$ *\([\w-]+\)",
    "code": r"myst_nb|\bglue\(",
}
# Files that are in the repository but not beside a download.
REPOSITORY = r"""["'](\.\./|benchmarks/)"""
CHAPTER = "book/bayes/08-tsallis-regression.ipynb"


@pytest.fixture(scope="module")
def downloads(site):
    """Map each notebook of the built book to the file behind its page's download button."""
    found = {}
    for page in sorted(site.glob("book/**/*.html")):
        name = page.relative_to(site).with_suffix(".ipynb")
        if (ROOT / name).exists():
            header = page.read_text("utf-8").partition("<article")[0]
            button = BeautifulSoup(header, "html.parser").select_one("a.btn-download-source-button")
            found[name.as_posix()] = (page.parent / button["href"]).resolve()
    assert CHAPTER in found
    return found


def leftovers(path):
    """List the lines of a notebook that only the book's build would understand."""
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return [
        line
        for cell in notebook.cells
        for line in cell.source.splitlines()
        if re.search(MYST[cell.cell_type], line)
        or (cell.cell_type == "code" and re.search(REPOSITORY, line))
    ]


def test_no_myst_is_left(downloads):
    assert {name: lines for name, path in downloads.items() if (lines := leftovers(path))} == {}
    assert len(leftovers(ROOT / CHAPTER)) > 20  # the source is full of it


def test_no_download_needs_a_name_from_a_removed_cell(downloads):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F821"]
    result = subprocess.run(
        [*command, *downloads.values()], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_download_keeps_the_numbers_the_citations_and_the_figures(downloads):
    source = nbformat.read(ROOT / CHAPTER, as_version=4)
    cells = nbformat.read(downloads[CHAPTER], as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert "94.1%" in prose  # glued: the efficiency at gamma = 1.25 is (1 + 1/24)^(-3/2)
    assert "Objective Bayesian inference with proper scoring rules" in prose
    assert re.search(r"\$\$G = K J\^\{-1\} K \\tag\{[\d.]+\}\$\$", prose)
    figures = sum("figure" in cell.metadata.get("mystnb", {}) for cell in source.cells)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == figures > 0
    assert prose.count("**Fig. ") == figures


def test_no_download_stores_a_script(downloads):
    for name, path in downloads.items():
        cells = nbformat.read(path, as_version=4).cells
        assert not re.search("<script|oninput", str([cell.get("outputs") for cell in cells])), name


def dead_links(cells):
    """The links that lead nowhere when the notebook is alone in its folder."""
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    prose = re.sub(r"(?s)```.*?```|`[^`]*`|\$\$.*?\$\$|(?<!\\)\$[^$]*\$", "", prose)
    held = {f"#{name}" for name in re.findall(r'<a id="([^"]+)"', prose)}
    held |= {f"attachment:{name}" for cell in cells for name in cell.get("attachments", {})}
    links = re.findall(r"""(?:\]\(|href="|src=")([^)"\s]+)""", prose)
    return [link for link in links if link not in held and not re.match(r"https?://", link)]


def test_a_download_says_how_to_get_srlib_and_has_no_dead_links(downloads):
    for name, path in downloads.items():
        cells = nbformat.read(path, as_version=4).cells
        assert install_line() in cells[0].source, name
        assert dead_links(cells) == [], name
    text = '<a id="here"></a> [a](#here) [b](#gone) [c](other.ipynb#here) ![d](d.png) $f[x](y)$'
    assert dead_links([nbformat.v4.new_markdown_cell(text)]) == [
        "#gone",
        "other.ipynb#here",
        "d.png",
    ]


def printed(cells):
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))


def test_a_download_runs_alone_and_prints_what_its_page_shows(downloads, tmp_path):
    notebook = nbformat.read(downloads[CHAPTER], as_version=4)
    shown = printed(notebook.cells)
    # None in sys.modules makes an import fail.
    absent = "import sys; sys.modules.update(myst_nb=None, tools=None)"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(absent))
    prepare_kernels()
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert printed(notebook.cells) == shown != ""
