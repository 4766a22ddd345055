"""Build the HTML book, running only the notebooks that have no valid outputs in the cache."""

import argparse
import copy
import json
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from jupyter_book.sphinx import build_sphinx
from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from nbclient.exceptions import CellExecutionError
from sphinx.util.console import nocolor

from tools import prepare_kernels
from tools.cache import ROOT, cache_path, drop_if_stale
from tools.downloads import publish
from tools.refresh import execute


def restrict_to(pages, build):
    """Return the Sphinx settings for a book made of `pages` and the bibliography."""
    names = [page.resolve().relative_to(ROOT).as_posix() for page in pages]
    names = list(dict.fromkeys([*names, "book/references.md"]))
    toc = build / "preview_toc.yml"
    chapters = [{"file": name} for name in names[1:]]
    toc.write_text(json.dumps({"format": "jb-book", "root": names[0], "chapters": chapters}))
    return {"external_toc_path": str(toc), "include_patterns": names}


def executed(path):
    """Return the notebook at `path` with fresh outputs; or None, and Sphinx reports the fault."""
    notebook = nbformat.read(path, as_version=4)
    metadata = copy.deepcopy(notebook.metadata)
    try:
        execute(notebook, path)
    except CellExecutionError:
        return None
    notebook.metadata = metadata  # which is part of its key in the cache
    return notebook


def fill_cache(paths, build):
    """Run the notebooks that the cache lacks on all cores; Sphinx would take them one by one."""
    cache, missing = get_cache(cache_path(build)), []
    for path in paths:
        try:
            cache.match_cache_file(path)
        except KeyError:
            missing.append(path)
    with ProcessPoolExecutor(min(os.process_cpu_count(), 8), initializer=prepare_kernels) as pool:
        for path, notebook in zip(missing, pool.map(executed, missing), strict=True):
            print(f"Ran {path.relative_to(ROOT)}", flush=True)
            if notebook:
                cache.cache_notebook_bundle(CacheBundleIn(notebook, str(path)), overwrite=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "build", nargs="?", type=Path, default=ROOT / "_build", help="output folder"
    )
    parser.add_argument("--strict", action="store_true", help="treat warnings as errors")
    parser.add_argument("--only", nargs="+", type=Path, metavar="PAGE", help="preview these pages")
    args = parser.parse_args()
    build = args.build.resolve()
    site = build / ("preview" if args.only else "html")

    if not sys.stdout.isatty():
        nocolor()
    prepare_kernels()
    drop_if_stale(build)
    pages = [page.resolve() for page in args.only or sorted(ROOT.glob("book/**/*.ipynb"))]
    notebooks = [page for page in pages if page.suffix == ".ipynb"]
    fill_cache([path for path in notebooks if ".ipynb_checkpoints" not in path.parts], build)
    # Sphinx would keep deleted pages, and skip unchanged ones along with their warnings.
    for folder in [site, build / ".doctrees", build / "jupyter_execute"]:
        if folder.exists():
            shutil.rmtree(folder)

    settings = {
        "external_toc_path": str(ROOT / "_toc.yml"),
        "latex_individualpages": False,  # build_sphinx requires the key
        "nb_execution_cache_path": str(cache_path(build)),
    }
    if args.only:
        settings |= restrict_to(args.only, build)
    # The command `jupyter-book build` would insist on a folder named _build.
    failed = build_sphinx(
        ROOT,
        site,
        noconfig=True,
        path_config=ROOT / "_config.yml",
        confoverrides=settings,
        warningiserror=args.strict,
        keep_going=True,
    )
    if failed:
        sys.exit("The build failed: see the warnings and errors above.")
    publish(cache_path(build), site)
    print(f"\nOpen the book at {(site / 'index.html').as_uri()}")


if __name__ == "__main__":
    main()
