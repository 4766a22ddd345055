"""The licences, the metadata and the bibliography agree with what the project holds."""

import re
import tomllib

import pytest
import yaml

import srlib as sr
from tools.cache import ROOT
from tools.floors import floors

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LICENCES = {
    name: (package, licence)
    for package, licence, names in re.findall(
        r"^\| (\w+) \| ([^|]+) \| (`.*) \|$",
        (ROOT / "LICENSES" / "README.md").read_text("utf-8"),
        re.MULTILINE,
    )
    for name in re.findall(r"`(\w+)`", names)
}
WORDING = {
    "GPL-2.0-only": "GPL, version 2.",
    "GPL-2.0-or-later": "GPL, version 2 or later.",
    "GPL-3.0-only": "GPL, version 3.",
    "GPL-2.0-only OR GPL-3.0-only": "GPL(, version 2 or 3)?.",
    "LicenseRef-R-Unlimited": '"Unlimited".',
}


def test_every_data_file_has_a_licence_that_the_metadata_names():
    assert set(LICENCES) == {path.stem for path in (ROOT / "srlib" / "datasets").glob("*.csv")}
    named = {part.strip("()") for part in PROJECT["license"].split(" AND ")}
    assert named == {"BSD-3-Clause", *(licence for _, licence in LICENCES.values())}


@pytest.mark.parametrize("name", LICENCES)
def test_a_data_set_states_the_same_licence(name):
    package, licence = LICENCES[name]
    pattern = rf"R package {package},.* {WORDING[licence]}$"
    assert re.search(pattern, getattr(sr.datasets, name).__doc__, re.MULTILINE)


def test_the_citation_is_of_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert (citation["version"], citation["authors"]) == (PROJECT["version"], PROJECT["authors"])


def test_every_dependency_has_a_floor_to_test():
    assert len(floors()) == len(PROJECT["dependencies"])
    assert [pin for pin in floors() if not re.fullmatch(r"[\w-]+==[\d.]+", pin)] == []


def test_the_bibliography_holds_just_what_is_cited():
    book = ROOT / "book"
    pages = [path for path in book.rglob("*") if path.suffix in {".md", ".ipynb"}]
    text = "".join(path.read_text("utf-8") for path in pages)
    roles = re.findall(r"\{cite[\w:]*\}`([^`]+)`", text)
    cited = {key for role in roles for key in re.findall(r"\w+", re.sub(r"\{.*?\}", "", role))}
    entries = re.findall(
        r"^@\w+\{(\w+),", (book / "references.bib").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(entries) == sorted(cited)
