"""A wheel, or a git URL, brings all that srlib needs once it is away from the repository."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from hatchling.builders.wheel import WheelBuilder

from tools.cache import ROOT

CHECKS = """
from pathlib import Path

import matplotlib.pyplot as plt

assert Path(sr.__file__).is_relative_to(Path.cwd().resolve()), sr.__file__
plt.style.use("srlib.book")
"""


def files(folder):
    found = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(folder).as_posix() for path in found if not path.name.startswith(".")}


def wheel(folder):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    return path


def git_url(folder):
    """Commit the working copy to a new repository, so that .gitignore has its say."""
    for name in ["srlib", "LICENSES"]:
        shutil.copytree(ROOT / name, folder / name)
    for name in ["pyproject.toml", "README.md", "LICENSE", ".gitignore"]:
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for step in [["init"], ["add", "."], ["commit", "-m", "Test"]]:
        subprocess.run([*git, *step], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_is_complete_and_runs_the_readme(tmp_path, source):
    target = tmp_path / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    pip += ["--no-build-isolation", "--no-compile", "--target", target]
    subprocess.run([*pip, source(tmp_path / "source")], check=True)
    (licences,) = target.glob("srlib-*.dist-info/licenses")
    assert files(licences) >= {"LICENSE", "LICENSES/GPL-2.0.txt", "LICENSES/GPL-3.0.txt"}
    assert files(target / "srlib") == files(ROOT / "srlib") >= {"py.typed", "book.mplstyle"}

    readme = (ROOT / "README.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    result = subprocess.run(
        [sys.executable, "-c", example + CHECKS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(target), "MPLBACKEND": "agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert "X3" in result.stdout
