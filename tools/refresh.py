"""Re-run notebooks and store their text outputs, which nbval then holds them to."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tools import prepare_kernels

# glue(display=False) hides a figure behind a prefix.
IMAGE_TYPES = tuple(
    prefix + kind
    for prefix in ["", "application/papermill.record/"]
    for kind in ["image/png", "image/jpeg", "image/svg+xml"]
)
# No version numbers, so that the file is the same on every machine.
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def execute(notebook, path):
    """Run a notebook in place, in the folder of `path`."""
    NotebookClient(
        notebook,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()


def refresh(path):
    """Run the notebook at `path` and rewrite it; leave it as it was if a cell fails."""
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata = nbformat.from_dict(METADATA)
    notebook.cells = [cell for cell in notebook.cells if cell.source.strip()]
    execute(notebook, path)
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                print(f"{path} wrote to stderr, which fails `make test`:\n{output.text}")
            for kind in IMAGE_TYPES:
                output.get("data", {}).pop(kind, None)
    nbformat.write(notebook, path)


def main():
    prepare_kernels()
    for path in map(Path, sys.argv[1:]):
        print(f"Running {path}", flush=True)
        try:
            refresh(path)
        except CellExecutionError as error:
            sys.exit(f"{error}\n{path} failed, and keeps its old outputs.")


if __name__ == "__main__":
    main()
