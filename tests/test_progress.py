"""Progress bars go to terminals and notebooks, and to nothing else."""

import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tools import prepare_kernels
from tools.cache import ROOT

BAR = """
from srlib.progress import progress_bar

assert list(progress_bar("Counting", range(3), delay=0)) == [0, 1, 2]
"""


def run(stderr, **variables):
    env = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    command = [sys.executable, "-c", BAR]
    return subprocess.run(command, stderr=stderr, env=env | variables, check=True).stderr


def test_a_pipe_gets_no_bar():
    assert run(subprocess.PIPE) == b""


@pytest.mark.parametrize(("variables", "shown"), [({}, True), ({"TQDM_DISABLE": "1"}, False)])
def test_a_terminal_gets_one_unless_the_user_declines(variables, shown):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    run(terminal, **variables)
    os.write(terminal, b"end")
    written = b""
    while not written.endswith(b"end"):
        written += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (b"Counting" in written) == shown


def test_a_notebook_gets_one(monkeypatch):
    prepare_kernels()
    monkeypatch.delenv("TQDM_DISABLE")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(BAR)])
    assert "Counting" in str(NotebookClient(notebook).execute().cells[0].outputs)


def test_no_module_makes_a_bar_of_its_own():
    modules = (ROOT / "srlib").rglob("*.py")
    assert [path.name for path in modules if "tqdm" in path.read_text("utf-8")] == ["progress.py"]
