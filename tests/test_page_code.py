"""The code that a page shows runs when it is copied in order, with only srlib installed.

nbval runs every cell. What it cannot see is that a shown cell leans on one that the reader never
sees, or on a package that only the book's build installs.
"""

import ast
import json
import re
import subprocess
import sys
import textwrap
import tomllib

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from tools.cache import ROOT

PAGES = sorted(
    path
    for path in (ROOT / "book").rglob("*")
    if path.suffix in {".ipynb", ".md"} and ".ipynb_checkpoints" not in path.parts
)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
INSTALLED = {"srlib", "mpl_toolkits", *sys.stdlib_module_names} | {
    re.match(r"\w+", requirement)[0] for requirement in PROJECT["dependencies"]
}
UNSEEN = {"hide-input", "hide-cell", "remove-input", "remove-cell"}
FENCE = re.compile(r"^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
FUNCTIONS = ast.FunctionDef, ast.Lambda
SCOPES = ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def blocks(cells):
    """Yield each piece of code, with the tags of its cell."""
    for cell in cells:
        tags = set(cell.metadata.get("tags", []))
        if cell.cell_type == "code":
            yield cell.source, tags
        else:
            yield from ((textwrap.dedent(code), tags) for code in FENCE.findall(cell.source))


def packages(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def assigned(node):
    """Yield the global names that `node` binds, other than by importing them."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from assigned(child)


def undefined(code, *, in_functions):
    """The names that Ruff finds to be used before they are defined."""
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--exit-zero"]
    command += ["--select=F821", "--target-version=py315", "--output-format=json", "-"]
    report = subprocess.run(command, input=code, capture_output=True, encoding="utf-8", check=True)
    skipped = {
        line
        for node in ast.walk(ast.parse(code))
        if isinstance(node, FUNCTIONS) and not in_functions
        for line in range(node.lineno, node.end_lineno + 1)
    }
    return {
        fault["message"].split("`")[1]
        for fault in json.loads(report.stdout)
        if fault["location"]["row"] not in skipped
    }


def faults(cells):
    found, shown, erased = set(), [], []
    for code, tags in blocks(cells):
        if "remove-cell" not in tags:  # the download keeps folded cells
            found |= {f"imports {name}" for name in packages(code) if name not in INSTALLED}
            found |= {"writes its own slider" for _ in re.findall(r'<script|type="range"', code)}
        if tags & UNSEEN:  # the reader would be left with an earlier value of these names
            erased += [f"{name} = None; del {name}" for name in assigned(ast.parse(code))]
        else:
            shown.append(code)
            erased.append(code)
    missing = undefined("\n".join(shown), in_functions=True)
    changed = undefined("\n".join(erased), in_functions=False) - missing
    found |= {f"uses {name}, which no shown code has defined" for name in missing}
    found |= {f"uses {name}, which an unseen cell has changed" for name in changed}
    return sorted(found)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(ROOT / "book").as_posix())
def test_the_shown_code_stands_alone(path):
    if path.suffix == ".md":
        cells = [new_markdown_cell(path.read_text("utf-8"))]
    else:
        cells = nbformat.read(path, as_version=4).cells
    found = faults(cells)
    assert not found, "\n".join(found)


def cell(source, *tags):
    return new_code_cell(source, metadata={"tags": list(tags)})


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ([cell("from myst_nb import glue")], "imports myst_nb"),
        ([cell("import statsmodels.api", "hide-input")], "imports statsmodels"),
        ([cell("x = 1", "hide-input"), cell("print(x)")], "uses x, which no shown"),
        ([cell("import numpy as np", "remove-cell"), cell("np.e")], "uses np, which no shown"),
        ([cell("x = 1", "hide-cell"), cell("def f(): return x")], "uses x, which no shown"),
        ([cell("print(x)"), cell("x = 1")], "uses x, which no shown"),
        ([new_markdown_cell("```python\nprint(x)\n```")], "uses x, which no shown"),
        ([cell("x = 1"), cell("x = 2", "hide-input"), cell("x")], "uses x, which an unseen"),
        ([cell("'<script>'", "hide-input")], "writes its own slider"),
    ],
)
def test_a_page_that_leans_on_something_unseen_is_caught(cells, fault):
    (found,) = faults(cells)
    assert found.startswith(fault)


def test_unseen_cells_may_use_shown_names_and_their_own():
    unseen = cell("from myst_nb import glue\ny = [x for x in range(x)]", "remove-cell")
    assert faults([cell("import numpy as np\nx = 1"), unseen, cell("np.exp(x)")]) == []
