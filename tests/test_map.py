"""The reference pages point at things that exist, and the map leaves out nothing numbered."""

import re
from functools import cache
from operator import attrgetter
from pathlib import Path

import nbformat
import numpy as np
import pytest

import srlib as sr

BOOK = Path(__file__).parent.parent / "book"
PAGES = ["1-corrections.md", "2-map.md", "3-notation.md"]
MAP = (BOOK / "reference" / "2-map.md").read_text("utf-8")


def numbered(form, last):
    return {form.format(j) for j in range(1, last + 1)}


PAPERS = {
    "Objective Bayes": numbered("({})", 26)
    | numbered("Figure {}", 9)
    | numbered("§{}", 6)
    | numbered("§4.1.{}", 2)
    | numbered("§5.{}", 3)
    | {"§2.1", "§4.1", "Theorem 3.1", "Theorem 4.1", "Appendix"},
    "Higher-order inference": numbered("({})", 49)
    | numbered("Table {}", 3)
    | numbered("Remark {}", 5)
    | numbered("§{}", 5)
    | numbered("§3.{}", 4)
    | numbered("§4.{}", 3)
    | {"§2.1", "Conditions 1–4", "Appendix A", "Appendix B"},
}


@cache
def targets():
    """For each of MyST's roles, the labels that the book defines."""
    texts, figures = [path.read_text("utf-8") for path in BOOK.rglob("*.md")], set()
    for path in BOOK.rglob("*.ipynb"):
        if ".ipynb_checkpoints" not in path.parts:
            for cell in nbformat.read(path, as_version=4).cells:
                texts.append(cell.source)
                figures.add(cell.metadata.get("mystnb", {}).get("figure", {}).get("name"))
    text = "\n".join(texts)
    glossary = text.partition("```{glossary}")[2].partition("```")[0]
    return {
        "ref": set(re.findall(r"^\((\S+)\)=$", text, re.MULTILINE)),
        "eq": set(re.findall(r"\$\$ \((\S+)\)$", text, re.MULTILINE)),
        "numref": figures | set(re.findall(r"^:name: (\S+)$", text, re.MULTILINE)),
        "term": {line.lower() for line in re.findall(r"^\w.*", glossary, re.MULTILINE)},
        "doc": {path.stem for path in (BOOK / "reference").iterdir()},
    }


def resolves(role, target):
    if role in targets():
        return (target.lower() if role == "term" else target) in targets()[role]
    name = target.removeprefix("~").removeprefix("srlib.")
    try:
        attrgetter(name)(sr)
    except AttributeError:
        return False
    return name.partition(".")[0] in sr.__all__


def broken_links(text):
    links = re.findall(r"\{(\w+)\}`(?:[^`<]*<)?([^`>]+)>?`", text)
    assert links
    return [target for role, target in links if not resolves(role, " ".join(target.split()))]


def entries(text, paper):
    """The items in the first column of a paper's tables, where the row links to the book."""
    part = text.partition(f"\n## {paper}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| ([^|]+) \|[^|]+\| \{(?:ref|eq|numref)\}", part, re.MULTILINE)
    return sorted(item for row in rows for item in row.split(", "))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_name_resolves(page):
    assert broken_links((BOOK / "reference" / page).read_text("utf-8")) == []


@pytest.mark.parametrize("paper", PAPERS)
def test_everything_numbered_has_one_row(paper):
    assert entries(MAP, paper) == sorted(PAPERS[paper])


@pytest.mark.parametrize(("option", "value"), sorted(set(re.findall(r'`(\w+)="(\w+)"`', MAP))))
def test_every_option_runs(option, value):
    x = np.random.default_rng(1).exponential(size=40)
    fit = sr.fit(sr.Exponential(), x, score=sr.LogScore(), information="expected")
    if option == "method":
        limits = fit.conf_int(method=value)
    elif option == "information":
        limits = sr.fit(sr.Exponential(), x, score=sr.LogScore(), information=value).conf_int()
    else:
        limits = fit.posterior(**{option: value}, ess=200, rng=1).interval()
    assert limits.loc["rate", "lower"] < 1 / x.mean() < limits.loc["rate", "upper"]


def test_the_reference_has_every_public_name():
    page = (BOOK / "reference" / "4-api.md").read_text("utf-8")
    listed = re.findall(r"^\.\. auto\w+:: (?:srlib\.)?(\w+)", page, re.MULTILINE)
    assert sorted(listed) == sorted(sr.__all__)


def test_faults_are_caught():
    good = "{eq}`root-modified` {ref}`text <root>` {obj}`~srlib.Fit.test`"
    bad = "{eq}`root` {ref}`text <nowhere>` {obj}`x <srlib.Fit.nothing>` {obj}`srlib.engine`"
    assert broken_links(good + bad) == ["root", "nowhere", "srlib.Fit.nothing", "srlib.engine"]
    paper = "Higher-order inference"
    assert PAPERS[paper] - set(entries(MAP.replace("| (27) |", "| |"), paper)) == {"(27)"}
