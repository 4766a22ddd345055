"""Keep the cache of notebook outputs true to the code that made them.

jupyter-cache keys an entry on the notebook's cells alone, so it would go on serving old outputs
after a change to srlib.
"""

import hashlib
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE_SUFFIXES = {".ipynb", ".md", ".bib", ".css"}


def cache_path(build):
    """Return the folder of the cache that belongs to the output folder `build`."""
    return Path(build).resolve() / ".jupyter_cache"


def inputs(root):
    """Yield the files, other than the notebook itself, that a notebook's outputs can depend on."""
    for folder, skipped in [
        ("srlib", set()),
        ("book", PAGE_SUFFIXES),
        ("benchmarks/results", set()),
    ]:
        for path in sorted((root / folder).rglob("*")):
            parts = path.relative_to(root).parts
            generated = any(part.startswith(".") or part == "__pycache__" for part in parts)
            if path.is_file() and not generated and path.suffix not in skipped:
                yield path


def fingerprint(root):
    """Hash those files, the version of Python and the version of every installed package."""
    files = [
        (path.relative_to(root).as_posix(), hashlib.sha256(path.read_bytes()).hexdigest())
        for path in inputs(root)
    ]
    packages = sorted({f"{package.name} {package.version}" for package in distributions()})
    return hashlib.sha256(repr((files, packages, sys.version)).encode()).hexdigest()


def drop_if_stale(build, root=ROOT):
    """Empty the cache unless it was filled under the present fingerprint."""
    cache = cache_path(build)
    stamp, current = cache / "fingerprint", fingerprint(root)
    if stamp.exists() and stamp.read_text() == current:
        return
    if cache.exists():
        shutil.rmtree(cache)
    cache.mkdir(parents=True)
    stamp.write_text(current)
